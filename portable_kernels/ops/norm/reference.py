"""The normalisations in plain NumPy and float64. They share no code with the kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def rms_norm(x: Array, weight: Array | None = None, *, eps: float = 1e-6, **others: Any) -> Array:
    """x / sqrt(mean(x^2) + eps) * weight, and any further steps."""
    return _fused(x, weight=weight, centre=False, eps=eps, **others)


def layer_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, **others: Any
) -> Array:
    """(x - mean) / sqrt(variance + eps) * weight + bias, and any further steps."""
    return _fused(x, weight=weight, bias=bias, **others)


def mvn(x: Array, axes: int | Sequence[int], *, eps: float = 1e-9, **others: Any) -> Array:
    """OpenVINO's MVN-6, with any weight and bias."""
    return _fused(x, axes=(axes,) if isinstance(axes, int) else axes, eps=eps, **others)


def add_layer_norm(
    x: Array, residual: Array, weight: Array | None = None, bias: Array | None = None, **others: Any
) -> tuple[Array, Array]:
    """The layer norm of x + residual, and that sum, which is rounded to residual's dtype first."""
    total = (x.astype(np.float64) + residual.astype(np.float64)).astype(residual.dtype)
    return layer_norm(total, weight, bias, **others), total.astype(np.float64)


def add_rms_norm(
    x: Array, residual: Array, weight: Array | None = None, *, eps: float = 1e-6, **others: Any
) -> tuple[Array, Array]:
    """The same with an RMS norm."""
    return add_layer_norm(x, residual, weight, centre=False, eps=eps, **others)


def fused_norm(x: Array, *arrays: Array, given: str, **settings: Any) -> Array:
    """A norm and the steps that follow it. `given` names the arrays."""
    named: dict[str, Any] = dict(zip(given.split(), arrays, strict=True))
    return _fused(x, **named, **settings)


def group_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    groups: int,
    eps: float = 1e-5,
    activation: str | None = None,
) -> Array:
    """Torch's, with any SiLU."""
    grouped, parameters = _in_groups(x, groups, weight, bias)
    y = _fused(grouped, **parameters, axis=2, eps=eps).reshape(x.shape)
    return y * _sigmoid(y) if activation else y


def rms_norm_quant(
    x: Array,
    weight: Array | None = None,
    *,
    dtype: str = "int8",
    group: int | None = None,
    residual: Array | None = None,
    **settings: Any,
) -> tuple[Array, ...]:
    """The result over its scales, not yet rounded; those scales; and any sum."""
    y, *total = (
        (rms_norm(x, weight, **settings),)
        if residual is None
        else add_rms_norm(x, residual, weight, **settings)
    )
    size = group or x.shape[-1]
    parts = y.reshape(*x.shape[:-1], x.shape[-1] // size, size)
    largest = np.abs(parts).max(axis=-1)
    if dtype == "int8":
        scales = np.where(largest == 0, 1, largest / 127)
    else:
        scales = np.maximum(largest / 448, 1 / (448 * 512))
    return (parts / scales[..., None]).reshape(x.shape), scales, *total


def _sigmoid(x: Array) -> Array:
    result: Array = np.exp(-np.logaddexp(0, -x))
    return result


def _silu_slope(x: Array) -> Array:
    result: Array = _sigmoid(x) * (1 + x * _sigmoid(-x))
    return result


def _wide(array: Array | None, default: float = 0) -> Any:
    return default if array is None else array.astype(np.float64)


def _in_groups(x: Array, groups: int, *parameters: Array | None) -> tuple[Array, dict[str, Any]]:
    """x as [N, groups, channels of a group, the rest], and the weight and bias to go with it."""
    shape = (groups, x.shape[1] // groups)
    named = zip(("weight", "bias"), parameters, strict=True)
    given = {name: own.reshape(*shape, 1) for name, own in named if own is not None}
    return x.reshape(len(x), *shape, int(np.prod(x.shape[2:]))), given


def _axes(x: Array, axis: int, axes: Sequence[int] | None) -> tuple[int, ...]:
    return tuple(range(axis % x.ndim, x.ndim) if axes is None else axes)


def _normalised(
    x: Array,
    over: tuple[int, ...],
    centre: bool = True,
    eps: float = 1e-5,
    eps_mode: str = "inside_sqrt",
    normalize_variance: bool = True,
) -> Array:
    centred = x.astype(np.float64)
    if centre:
        centred = centred - np.mean(centred, axis=over, keepdims=True)
        centred -= np.mean(centred, axis=over, keepdims=True)  # what rounding left of the mean
    if not normalize_variance:
        return centred
    variance = np.mean(centred * centred, axis=over, keepdims=True)
    divisor = np.sqrt(variance + eps) if eps_mode == "inside_sqrt" else np.sqrt(variance) + eps
    y: Array = centred / divisor
    return y


def _fused(
    x: Array,
    *,
    weight: Array | None = None,
    bias: Array | None = None,
    scale: Array | None = None,
    shift: Array | None = None,
    gate: Array | None = None,
    axis: int = -1,
    axes: Sequence[int] | None = None,
    weight_offset: float = 0,
    **settings: Any,
) -> Array:
    y = _normalised(x, _axes(x, axis, axes), **settings)
    if weight is not None:
        y = y * (weight_offset + _wide(weight))
    if bias is not None:
        y = y + _wide(bias)
    if scale is not None or shift is not None:
        y = y * (1 + _wide(scale)) + _wide(shift)
    return y if gate is None else y * _wide(gate) * _sigmoid(_wide(gate))


def _through_norm(
    x: Array,
    dy: Array,
    over: tuple[int, ...],
    centre: bool = True,
    eps: float = 1e-5,
    eps_mode: str = "inside_sqrt",
    normalize_variance: bool = True,
) -> Array:
    """The gradient of x, by the chain rule through the variance and the mean."""
    dx = dy
    if normalize_variance:
        deviation = _normalised(x, over, centre, normalize_variance=False)
        variance = np.mean(deviation**2, axis=over, keepdims=True)
        root = np.sqrt(variance + eps) if eps_mode == "inside_sqrt" else np.sqrt(variance)
        divisor = root if eps_mode == "inside_sqrt" else root + eps
        pull = np.mean(dy * (deviation / divisor), axis=over, keepdims=True)
        dx = (dy - deviation / np.where(root == 0, 1, root) * pull) / divisor
    return _normalised(dx, over, centre, normalize_variance=False)


def _gradients(
    x: Array,
    dy: Array,
    arrays: dict[str, Any],
    axis: int = -1,
    axes: Sequence[int] | None = None,
    weight_offset: float = 0,
    **settings: Any,
) -> tuple[Array, ...]:
    """Of x, and of those `arrays` that are not None."""
    over, dy = _axes(x, axis, axes), _wide(dy)
    unit, weight = _normalised(x, over, **settings), arrays.get("weight")
    factor = 1 if weight is None else weight_offset + _wide(weight)
    affine, modulation = unit * factor + _wide(arrays.get("bias")), 1 + _wide(arrays.get("scale"))
    terms = {}
    if arrays.get("gate") is not None:
        gate = _wide(arrays["gate"])
        terms["gate"] = dy * (affine * modulation + _wide(arrays.get("shift"))) * _silu_slope(gate)
        dy = dy * gate * _sigmoid(gate)
    terms |= {"shift": dy, "scale": dy * affine, "bias": dy * modulation}
    terms["weight"] = dy * modulation * unit
    sums = [_summed(terms[name], own.shape) for name, own in arrays.items() if own is not None]
    return _through_norm(x, dy * modulation * factor, over, **settings), *sums


def _summed(terms: Array, shape: tuple[int, ...]) -> Array:
    """Over the axes along which an array of this shape is broadcast."""
    sizes = (1,) * (terms.ndim - len(shape)) + shape
    over = tuple(axis for axis, size in enumerate(sizes) if size == 1)
    total: Array = np.sum(terms, axis=over, keepdims=True).reshape(shape)
    return total


def rms_norm_backward(
    x: Array, dy: Array, weight: Array | None = None, *, eps: float = 1e-6, axis: int = -1
) -> tuple[Array, ...]:
    """The gradient of x, and of the weight if there is one."""
    return _gradients(x, dy, {"weight": weight}, axis, centre=False, eps=eps)


def layer_norm_backward(
    x: Array, dy: Array, weight: Array | None = None, bias: Array | None = None, **settings: Any
) -> tuple[Array, ...]:
    """The gradient of x, and of those of weight and bias that there are."""
    return _gradients(x, dy, {"weight": weight, "bias": bias}, **settings)


def mvn_backward(
    x: Array, dy: Array, axes: int | Sequence[int], *, eps: float = 1e-9, **settings: Any
) -> Array:
    """The gradient of x."""
    over = (axes,) if isinstance(axes, int) else tuple(axes)
    return _through_norm(x, _wide(dy), over, eps=eps, **settings)


def add_layer_norm_backward(
    x: Array,
    dy: Array,
    dsum: Array | None = None,
    weight: Array | None = None,
    bias: Array | None = None,
    **settings: Any,
) -> tuple[Array, ...]:
    """The gradient of the terms of the sum x, twice if their dtypes differ, and the parameters'."""
    dx, *others = layer_norm_backward(x, dy, weight, bias, **settings)
    dx = dx + _wide(dsum)
    return (dx, *others) if x.dtype == dy.dtype else (dx, dx, *others)


def add_rms_norm_backward(
    x: Array,
    dy: Array,
    dsum: Array | None = None,
    weight: Array | None = None,
    *,
    eps: float = 1e-6,
) -> tuple[Array, ...]:
    """The same with an RMS norm."""
    dx, *dweight = rms_norm_backward(x, dy, weight, eps=eps)
    return dx + _wide(dsum), *dweight


def fused_norm_backward(
    x: Array, dy: Array, *arrays: Array, given: str, **settings: Any
) -> tuple[Array, ...]:
    """The gradients of x and of the arrays."""
    return _gradients(x, dy, dict(zip(given.split(), arrays, strict=True)), **settings)


def group_norm_backward(
    x: Array,
    dy: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    groups: int,
    eps: float = 1e-5,
    activation: str | None = None,
) -> tuple[Array, ...]:
    """The gradient of x, and of those of weight and bias that there are."""
    if activation:
        dy = _wide(dy) * _silu_slope(group_norm(x, weight, bias, groups=groups, eps=eps))
    grouped, parameters = _in_groups(x, groups, weight, bias)
    dx, *others = _gradients(grouped, dy.reshape(grouped.shape), parameters, axis=2, eps=eps)
    return dx.reshape(x.shape), *(own.reshape(-1) for own in others)
