"""The spectral convolution as users of torch have it: a lean layer, and neuraloperator's."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import torch

Layer = Callable[[Any, Any], Any]


def _blocks(modes: Sequence[int], is_real: bool) -> list[tuple[Any, Any]]:
    """The corners of the spectrum that are kept, each with its place among the modes."""
    halves = [
        [(slice(-(m // 2), None), slice(m // 2)), (slice(m - m // 2), slice(m // 2, None))][m < 2 :]
        for m in modes
    ]
    if is_real:
        halves[-1] = [(slice(modes[-1]), slice(None))]
    return [
        ((..., *(pair[0] for pair in corner)), (..., *(pair[1] for pair in corner)))
        for corner in product(*halves)
    ]


def lean(modes: Sequence[int], is_real: bool) -> Layer:
    """`torch.fft` and one `einsum` for each corner, with no shift and no pass for the scaling."""
    axes, blocks = tuple(range(2, 2 + len(modes))), _blocks(modes, is_real)
    forward, inverse = (
        (torch.fft.rfftn, torch.fft.irfftn) if is_real else (torch.fft.fftn, torch.fft.ifftn)
    )

    def layer(x: Any, weight: Any) -> Any:
        spectrum, grid = forward(x, dim=axes), x.shape[2:]
        shape, weight = (len(x), weight.shape[1], *spectrum.shape[2:]), weight / math.prod(grid)
        mixed = [
            torch.einsum("bi...,io->bo...", spectrum[corner], weight)
            if weight.ndim == 2
            else torch.einsum("bi...,io...->bo...", spectrum[corner], weight[place])
            for corner, place in blocks
        ]
        del spectrum
        padded = weight.new_zeros(shape)
        for corner, _ in blocks:
            padded[corner] = mixed.pop(0)
        return inverse(padded, s=grid, dim=axes, norm="forward")

    return layer


def stock(modes: Sequence[int], channels: int) -> Layer:
    """neuraloperator's layer for real data, without a bias, on the weight that it is given."""
    from neuralop.layers.spectral_convolution import SpectralConv

    counted = (*modes[:-1], 2 * modes[-1] - 2)  # it keeps n // 2 + 1 of the last axis
    module = SpectralConv(1, 1, counted, bias=False)
    module.in_channels = module.out_channels = channels

    def layer(x: Any, weight: Any) -> Any:
        return torch.func.functional_call(module, {"weight.tensor": weight}, x)

    return layer
