"""The spectral convolution and its gradients with `numpy.fft`, in float64."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def _widened(array: Array) -> Array:
    return array.astype(np.complex128 if np.iscomplexobj(array) else np.float64)


def _places(modes: Sequence[int], grids: Sequence[Sequence[int]], is_real: bool) -> list[Any]:
    """Where the frequencies that every grid holds are: in the weight, then in each spectrum."""
    places: list[list[Array]] = [[] for _ in range(len(grids) + 1)]
    for axis, count in enumerate(modes):
        is_half = is_real and axis == len(modes) - 1
        frequencies = np.arange(count) - (0 if is_half else count // 2)
        held = np.ones(count, bool)
        for grid in grids:
            n = grid[axis]
            listed = (np.fft.rfftfreq if is_half else np.fft.fftfreq)(n) if n else np.empty(0)
            held &= np.isin(frequencies, np.rint(listed * n))
        places[0].append(np.flatnonzero(held))
        for own in places[1:]:
            own.append(frequencies[held])
    return [(Ellipsis, *np.ix_(*own)) for own in places]


def _dense(weight: Array, modes: Any, rank: int, separable: bool) -> Array:
    """The weight as `[Cin, Cout, *modes]`."""
    weight = weight.astype(np.complex128)
    if separable:
        return np.asarray(np.einsum("io,i...->io...", np.eye(len(weight)), weight))
    if weight.ndim > 2:
        return weight
    counts = tuple(np.broadcast_to(modes, rank))
    return np.broadcast_to(weight.reshape(weight.shape + (1,) * rank), weight.shape + counts)


def spectral_conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    modes: Any = None,
    output_shape: Any = None,
    separable: bool = False,
) -> Array:
    """Transforms, mixes the channels at each kept frequency, and transforms back."""
    x, grid = _widened(x), x.shape[2:]
    axes, is_real = tuple(range(2, x.ndim)), not np.iscomplexobj(x)
    shape = grid if output_shape is None else tuple(np.broadcast_to(output_shape, len(grid)))
    weight = _dense(weight, modes, len(grid), separable)
    y = np.zeros((len(x), weight.shape[1], *shape), x.dtype)
    if x.size and y.size:
        kept, source, target = _places(weight.shape[2:], (grid, shape), is_real)
        spectrum = (np.fft.rfftn if is_real else np.fft.fftn)(x, axes=axes, norm="forward")
        last = shape[-1] // 2 + 1 if is_real else shape[-1]
        padded = np.zeros((*y.shape[:-1], last), np.complex128)
        padded[target] = np.einsum("bi...,io...->bo...", spectrum[source], weight[kept])
        y = (np.fft.irfftn if is_real else np.fft.ifftn)(padded, shape, axes, norm="forward")
    return y if bias is None else y + _widened(bias).reshape(-1, *(1,) * len(grid))


def spectral_conv_backward(
    x: Array,
    dy: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    modes: Any = None,
    separable: bool = False,
) -> tuple[Array, ...]:
    """The gradients of x, weight and any bias, by torch's conjugate convention."""
    x, dy = _widened(x), _widened(dy)
    grid, shape = x.shape[2:], dy.shape[2:]
    axes, is_real = tuple(range(2, x.ndim)), not np.iscomplexobj(x)
    dense = _dense(weight, modes, len(grid), separable)
    dx, dweight = np.zeros_like(x), np.zeros(dense.shape, np.complex128)
    if x.size and dy.size:
        kept, source, target = _places(dense.shape[2:], (grid, shape), is_real)
        pulled = np.fft.fftn(dy, axes=axes)
        if is_real:  # irfftn counts twice what has a mirror image
            pulled[..., 1 : (shape[-1] + 1) // 2] *= 2
        spectrum = np.fft.fftn(x, axes=axes, norm="forward")
        dweight[kept] = np.einsum("bi...,bo...->io...", spectrum[source].conj(), pulled[target])
        padded = np.zeros(x.shape, np.complex128)
        padded[source] = np.einsum("bo...,io...->bi...", pulled[target], dense[kept].conj())
        dx = np.fft.ifftn(padded, axes=axes)
        dx = dx.real if is_real else dx
    if separable:
        dweight = np.einsum("ii...->i...", dweight)
    elif weight.ndim == 2:
        dweight = dweight.sum(axes)
    if bias is None:
        return dx, dweight
    dbias = dy.sum((0, *axes))
    return dx, dweight, dbias if np.iscomplexobj(bias) else dbias.real
