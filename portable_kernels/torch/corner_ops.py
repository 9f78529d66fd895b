"""The operators of a converted layer that has a weight for each corner of the spectrum.

Each weight is `[Cin, Cout, *modes]`, and is read where it lies. Bit a of its number says that it
has the negative frequencies of axis a. The grid must hold all corners side by side.
"""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch

from portable_kernels.core.parameters import DType
from portable_kernels.errors import InputError
from portable_kernels.extend import Call, ComplexArray, operator
from portable_kernels.ops.spectral import arguments
from portable_kernels.ops.spectral.gradients import adjoint_fft
from portable_kernels.ops.spectral.planner import PLANNER
from portable_kernels.torch.neuralop_probe import irfft_leaks
from portable_kernels.torch.spectral_ops import _converted_spectral_conv_backward

MOST_CORNERS = 8
_WEIGHTS = [f"weight{number}" for number in range(MOST_CORNERS)]
Corner = ComplexArray | None


@operator(planner=PLANNER, internal=True, outputs=("y", "spectrum"), planned_as="spectral_conv")
def _corner_spectral_conv(
    x: ComplexArray,
    weight0: ComplexArray,
    weight1: ComplexArray,
    weight2: Corner,
    weight3: Corner,
    weight4: Corner,
    weight5: Corner,
    weight6: Corner,
    weight7: Corner,
    keeps_spectrum: bool,
    irfft_dtype: DType | None,
) -> Call:
    """For a float32 x. `irfft_dtype` is that of `_converted_spectral_conv`."""
    _checked(x, (weight0, weight1, weight2, weight3, weight4, weight5, weight6, weight7))
    y, modes = x.like((x.shape[0], weight0.shape[1], *x.shape[2:])), _all_modes(weight0.shape)
    settings = None
    if not x.is_traced:
        arguments.check_channels(x, weight0.shape[0], "takes")
        settings = _settings(x, weight0)
        if irfft_dtype is not None and x.kind in ("cuda", "xpu"):
            settings = settings._replace(leaks=irfft_leaks(y.shape, irfft_dtype, x.array.device))
    kept = {"spectrum": x.like((*modes, *x.shape[:2]), "complex64")} if keeps_spectrum else {}
    return Call({"y": y, **kept}, settings)


@operator(
    planner=PLANNER,
    internal=True,
    outputs=("dx", *(f"d{name}" for name in _WEIGHTS)),
    planned_as="spectral_conv_backward",
)
def _corner_spectral_conv_backward(
    dy: ComplexArray,
    spectrum: ComplexArray | None,
    weight0: ComplexArray,
    weight1: ComplexArray,
    weight2: Corner,
    weight3: Corner,
    weight4: Corner,
    weight5: Corner,
    weight6: Corner,
    weight7: Corner,
    wants_x: bool,
) -> Call:
    """The gradient of x, and those of the weights if there is a spectrum."""
    weights = _checked(dy, (weight0, weight1, weight2, weight3, weight4, weight5, weight6, weight7))
    lines, settings = (dy.shape[0], weight0.shape[0]), None
    if not dy.is_traced:
        arguments.check_channels(dy, weight0.shape[1], "gives")
        settings = _settings(dy, weight0)
        if spectrum is not None:
            arguments.check_spectrum(spectrum, (*_all_modes(weight0.shape), *lines), dy.dtype)
    outputs = {"dx": dy.like((*lines, *dy.shape[2:]))} if wants_x else {}
    for weight in () if spectrum is None else weights:
        outputs[f"d{weight.name}"] = dy.like(weight.shape, weight.dtype)
    return Call(outputs, settings)


def _checked(signal: ComplexArray, corners: Sequence[Corner]) -> list[ComplexArray]:
    count = 2 ** (arguments.check_rank(signal.name, signal.shape) - 1)
    weights = [weight for weight in corners[:count] if weight is not None]
    first = weights[0]
    are_alike = all(w.dtype == "complex64" and w.has_shape(first.shape) for w in weights)
    is_complete = len(weights) == count == sum(weight is not None for weight in corners)
    if not (are_alike and is_complete and len(first.shape) == len(signal.shape)):
        raise InputError(f"{signal.name} needs {count} complex64 weights of one shape and its rank")
    if signal.dtype != "float32":
        raise InputError(f"{signal.name} is {signal.dtype}; convert it to float32")
    return weights


def _all_modes(weight: Sequence[int]) -> tuple[int, ...]:
    return (*(2 * count for count in weight[2:-1]), weight[-1])


def _settings(signal: ComplexArray, weight: ComplexArray) -> Any:
    modes, grid = _all_modes(weight.shape), signal.shape[2:]
    settings = arguments.settings_of("corners", weight.shape[:2], modes, grid, grid, signal.dtype)
    if 0 in (*signal.shape, *weight.shape) or tuple(w.modes for w in settings.windows) != modes:
        raise InputError(f"a grid of {grid} does not hold corners of shape {weight.shape}")
    return settings


def _saves(call: Any) -> dict[str, Any]:
    """x itself is needed only if the call could not foresee the weights' gradients."""
    weights = {name: getattr(call, name) for name in _WEIGHTS}
    is_trained = any(weight is not None and weight.requires_grad for weight in weights.values())
    return weights | {
        "spectrum": call.spectrum if call.keeps_spectrum else None,
        "x": call.x if is_trained and not call.keeps_spectrum else None,
        "grid": list(call.x.shape[2:]),
    }


@_corner_spectral_conv.gradient(_saves)
def _first(saved: Any, wanted: set[str], dy: Any, dspectrum: Any) -> dict[str, Any]:
    weights, place = [getattr(saved, name) for name in _WEIGHTS], saved.placement
    found = dict.fromkeys(["x", *_WEIGHTS])
    if dy is not None:
        spectrum = saved.spectrum if wanted - {"x"} else None
        if wanted - {"x"} and spectrum is None:
            spectrum = _corner_spectral_conv(saved.x, *weights, True, None, **place)[1]
        gradients = _corner_spectral_conv_backward(dy, spectrum, *weights, "x" in wanted, **place)
        found |= {name: own for name, own in zip(found, gradients, strict=True) if name in wanted}
    if dspectrum is not None and saved.keeps_spectrum and "x" in wanted:
        part = adjoint_fft(dspectrum, saved.grid, False, place)
        found["x"] = part if found["x"] is None else found["x"] + part
    return found


@_corner_spectral_conv_backward.gradient()
def _second(saved: Any, wanted: set[str], ddx: Any, *ddweights: Any) -> dict[str, Any]:
    """By the formula for one weight, for which the corners are joined."""
    weights = [getattr(saved, name) for name in _WEIGHTS[: 2 ** (saved.dy.ndim - 3)]]
    ddweight = None
    if saved.spectrum is not None and any(own is not None for own in ddweights[: len(weights)]):
        pairs = zip(weights, ddweights, strict=False)
        ddweight = joined([torch.zeros_like(w) if own is None else own for w, own in pairs])
    settings = {"grid": list(saved.dy.shape[2:]), "modes": None, "separable": False}
    arrays = {"dy": saved.dy, "weight": joined(weights), "spectrum": saved.spectrum}
    whole = SimpleNamespace(**settings, **arrays, convention="numpy", placement=saved.placement)
    gradient: Any = _converted_spectral_conv_backward.declaration.gradient
    names = {name.rstrip("01234567") for name in wanted}
    found: dict[str, Any] = gradient.formula(whole, names, ddx, ddweight, None)
    parts = [found.pop("weight")] if "weight" in found else []
    for axis in reversed(range(2, saved.dy.ndim - 1)):
        parts = [half for part in parts for half in reversed(part.chunk(2, axis))]
    return found | dict(zip(_WEIGHTS, parts, strict=False))


def joined(corners: Sequence[Any]) -> Any:
    """A copy of them as one weight of `spectral_conv`."""
    for axis in range(2, corners[0].ndim - 1):
        pairs = zip(corners[1::2], corners[::2], strict=True)
        corners = [torch.cat(pair, axis) for pair in pairs]
    return corners[0]
