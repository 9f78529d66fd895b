"""The sizes at which a spectral layer's kernels are faster than `torch.fft`."""

from collections.abc import Sequence
from typing import Any

_FEW_MODES = 129  # along an axis, which the pruned FFT wins at any length
_LONGEST_ON_GPU, _LONGEST_ON_CPU = 5700, 2**17
"""Complex numbers in a line, up to which the full FFT wins: on a GPU, they fit local memory."""
_MANY_POINTS = 2**17  # from which any CPU runtime wins


def is_faster(x: Any, modes: Sequence[int]) -> bool:
    """For a layer that keeps so many modes along each axis."""
    longest = _LONGEST_ON_CPU if x.is_cpu else _LONGEST_ON_GPU
    limits = [longest] * (len(modes) - 1) + [longest if x.is_complex() else 2 * longest]
    axes = zip(modes, x.shape[2:], limits, strict=True)
    return all(count <= _FEW_MODES or length <= limit for count, length, limit in axes)


def suits_any_cpu(x: Any) -> bool:
    """Whether that holds even on a runtime that is slow to start a call."""
    return bool(x.ndim > 3 and x.numel() >= _MANY_POINTS)
