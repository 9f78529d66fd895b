"""The normalisations in plain NumPy and float64. They share no code with the kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def rms_norm(x: Array, weight: Array | None = None, *, eps: float = 1e-6, axis: int = -1) -> Array:
    """x / sqrt(mean(x^2) + eps) * weight."""
    x = x.astype(np.float64)
    axes = tuple(range(axis % x.ndim, x.ndim))
    y: Array = x / np.sqrt(np.mean(x * x, axis=axes, keepdims=True) + eps)
    return y if weight is None else y * weight.astype(np.float64)


def add_rms_norm(
    x: Array, residual: Array, weight: Array | None = None, *, eps: float = 1e-6
) -> tuple[Array, Array]:
    """The RMS norm of x + residual, and that sum, which is rounded to x's dtype first."""
    total = (x.astype(np.float64) + residual.astype(np.float64)).astype(x.dtype)
    return rms_norm(total, weight, eps=eps), total.astype(np.float64)


def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    axis: int = -1,
) -> Array:
    """(x - mean) / sqrt(variance + eps) * weight + bias."""
    y = mvn(x, range(axis % x.ndim, x.ndim), eps=eps)
    if weight is not None:
        y = y * weight.astype(np.float64)
    return y if bias is None else y + bias.astype(np.float64)


def mvn(
    x: Array,
    axes: int | Sequence[int],
    *,
    eps: float = 1e-9,
    eps_mode: str = "inside_sqrt",
    normalize_variance: bool = True,
) -> Array:
    """OpenVINO's MVN-6."""
    over = (axes,) if isinstance(axes, int) else tuple(axes)
    x = x.astype(np.float64)
    centred: Array = x - np.mean(x, axis=over, keepdims=True)
    centred -= np.mean(centred, axis=over, keepdims=True)  # what rounding left of the mean
    if not normalize_variance:
        return centred
    variance = np.mean(centred * centred, axis=over, keepdims=True)
    divisor = np.sqrt(variance + eps) if eps_mode == "inside_sqrt" else np.sqrt(variance) + eps
    y: Array = centred / divisor
    return y
