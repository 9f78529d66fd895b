"""The spectral convolution with `torch.fft`, on which a constructed layer falls back."""

from typing import Any

import torch

from portable_kernels.ops.spectral.planner.problem import windows_of


def convolve(x: Any, weight: Any, bias: Any, shape: Any, separable: bool) -> Any:
    """As `pk.spectral_conv`, for a weight with all its modes."""
    grid, is_real = [int(n) for n in x.shape[2:]], not x.is_complex()
    shape, axes = list(shape or grid), list(range(2, x.ndim))
    windows = windows_of(
        [int(n) for n in weight.shape[-len(grid) :]], grid, shape, is_real, "numpy"
    )
    signal = x if x.element_size() > 2 else x.float()
    spectrum = (torch.fft.rfftn if is_real else torch.fft.fftn)(signal, dim=axes, norm="forward")
    frequencies = [torch.arange(w.lowest, w.lowest + w.modes, device=x.device) for w in windows]
    for axis, window, kept in zip(axes, windows, frequencies, strict=True):
        spectrum = spectrum.index_select(axis, kept % spectrum.shape[axis])
        weight = weight.narrow(axis - x.ndim, window.skipped, window.modes)
    weight = weight.to(spectrum.dtype)
    y = spectrum * weight if separable else torch.einsum("bi...,io...->bo...", spectrum, weight)
    for axis, n, kept in zip(axes, shape, frequencies, strict=True):
        if is_real and axis == axes[-1]:
            # cuFFT does not always ignore the imaginary parts that a real result cannot have.
            y = y - 1j * y.imag * (2 * kept % n == 0)
            y = torch.fft.irfft(y, n, norm="forward")
        else:
            padded = y.new_zeros(*y.shape[:axis], n, *y.shape[axis + 1 :])
            y = torch.fft.ifft(padded.index_copy(axis, kept % n, y), dim=axis, norm="forward")
    return (y if bias is None else y + bias.view(-1, *[1] * len(grid))).to(x.dtype).contiguous()
