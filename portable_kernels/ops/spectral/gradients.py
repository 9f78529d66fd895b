"""The gradients of both passes of the spectral convolution.

The backward pass reads x only through its kept spectrum, so second derivatives reach x that way.
"""

import math
from collections.abc import Sequence
from typing import Any

from portable_kernels.extend import Operator
from portable_kernels.ops.spectral.op import spectral_conv, spectral_conv_backward


def attach_gradients(forward: Operator, backward: Operator, *more: str) -> None:
    """Joins two such operators, whose last settings are those named `more`."""

    @forward.gradient(_saves)
    def first(saved: Any, wanted: set[str], dy: Any, dspectrum: Any) -> dict[str, Any]:
        dx = dweight = dbias = None
        rest, place = [getattr(saved, name) for name in more], saved.placement
        if dy is not None:
            weight, spectrum = saved.weight, saved.spectrum if "weight" in wanted else None
            if "weight" in wanted and spectrum is None:
                again = (None, saved.modes, list(dy.shape[2:]), saved.separable, True, *rest)
                spectrum = forward(saved.x, weight, *again, **place)[1]
            bias_dtype = saved.bias_dtype if "bias" in wanted else None
            settings = (saved.grid, saved.modes, saved.separable, "x" in wanted, bias_dtype, *rest)
            dx, dweight, dbias = backward(dy, weight, spectrum, *settings, **place)
        if dspectrum is not None and saved.keeps_spectrum and "x" in wanted:
            part = adjoint_fft(dspectrum, saved.grid, saved.is_complex, place)
            dx = part if dx is None else dx + part
        return {"x": dx, "weight": dweight, "bias": dbias}

    @backward.gradient()
    def second(saved: Any, wanted: set[str], ddx: Any, ddweight: Any, ddbias: Any) -> Any:
        dy, weight, spectrum, place = saved.dy, saved.weight, saved.spectrum, saved.placement
        # The backward pass is the adjoint of a forward pass that has no leak.
        rest = [None if name == "irfft_dtype" else getattr(saved, name) for name in more]

        def convolved(x: Any, weight: Any, keeps: bool) -> Any:
            settings = (saved.modes, list(dy.shape[2:]), saved.separable, keeps, *rest)
            return forward(x, weight, None, *settings, **place)

        def pulled(weight: Any, spectrum: Any) -> Any:
            settings = (saved.grid, saved.modes, saved.separable, spectrum is None, None, *rest)
            return backward(dy, weight, spectrum, *settings, **place)

        found, terms = {}, []
        if ddx is not None and wanted & {"dy", "weight"}:
            term, kept = convolved(ddx, weight, "weight" in wanted)
            terms.append(term)
            if "weight" in wanted:
                found["weight"] = pulled(weight, kept)[1]
        if ddweight is not None:
            factors = _inverting_factors(spectrum, saved.grid, dy.is_complex())
            if "dy" in wanted:
                x = adjoint_fft(spectrum * factors, saved.grid, dy.is_complex(), place)
                terms.append(convolved(x, ddweight, False)[0])
            if "spectrum" in wanted:
                found["spectrum"] = convolved(pulled(ddweight, None)[0], weight, True)[1] * factors
        if ddbias is not None:
            terms.append(ddbias.reshape(-1, *[1] * len(saved.grid)).to(dy.dtype).expand(dy.shape))
        return found | {"dy": sum(terms[1:], terms[0]) if terms else None}


def _saves(call: Any) -> dict[str, Any]:
    """x itself is needed only if the call could not foresee the weight's gradient."""
    needs_x = call.weight.requires_grad and not call.keeps_spectrum
    return {
        "weight": call.weight,
        "spectrum": call.spectrum if call.keeps_spectrum else None,
        "x": call.x if needs_x else None,
        "grid": list(call.x.shape[2:]),
        "is_complex": call.x.is_complex(),
        "bias_dtype": None if call.bias is None else call.bias.dtype,
    }


def _mirrored_columns(spectrum: Any, grid: Sequence[int]) -> slice:
    """Those frequencies of a real last axis whose negatives are implied, and not kept."""
    return slice(1, min(spectrum.shape[-3], (grid[-1] + 1) // 2))


def adjoint_fft(spectrum: Any, grid: Sequence[int], is_complex: bool, place: Any) -> Any:
    """The adjoint of the truncated FFT: the response to an impulse, with the spectrum as weight."""
    import torch

    *modes, batch, channels = spectrum.shape
    dtype = spectrum.dtype if is_complex else spectrum.real.dtype
    impulse = torch.eye(1, math.prod(grid), dtype=dtype, device=spectrum.device)
    factors = torch.ones(modes[-1], dtype=spectrum.real.dtype, device=spectrum.device)
    if not is_complex:
        factors[_mirrored_columns(spectrum, grid)] = 0.5
    weight = spectrum.permute(-2, -1, *range(len(modes))).reshape(1, batch * channels, *modes)
    arrays = impulse.view(1, 1, *grid), weight * factors, None
    y, _ = spectral_conv(*arrays, None, None, False, False, **place)
    return y.reshape(batch, channels, *grid)


def _inverting_factors(spectrum: Any, grid: Sequence[int], is_complex: bool) -> Any:
    """Times these, a spectrum's adjoint FFT is an array that has this spectrum.

    Of a real array, a frequency counts twice unless its negative is kept too.
    """
    import torch

    modes, points = spectrum.shape[:-2], math.prod(grid)
    factors = torch.full(modes, points, dtype=spectrum.real.dtype, device=spectrum.device)
    if not is_complex and spectrum.numel():
        factors[..., _mirrored_columns(spectrum, grid)] = 2 * points
        for axis, count in enumerate(modes[:-1]):
            if count % 2 == 0 and count < grid[axis]:
                factors.select(axis, 0).fill_(2 * points)
    return factors[..., None, None]


attach_gradients(spectral_conv, spectral_conv_backward)
