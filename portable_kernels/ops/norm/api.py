"""The normalisations as users call them.

The schemas of the plain operators are fixed, since exported programs hold them. So a call with
further steps goes to an operator of `fused.py`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from portable_kernels.core.parameters import as_list
from portable_kernels.device.discovery import DeviceLike
from portable_kernels.errors import InputError
from portable_kernels.ops.norm import fused, op

Array = TypeVar("Array")
_NUMBERS = (float, int)


def _common(device: Any, backend: Any, out: Any, config: Any) -> dict[str, Any]:
    """The keywords of every operator. Most calls have none, and each takes time to pass on."""
    if device is backend is out is config is None:
        return {}
    return {"device": device, "backend": backend, "out": out, "config": config}


@op.rms_norm.interface
def rms_norm(
    x: Array,
    weight: Any = None,
    *,
    eps: float = 1e-6,
    axis: int = -1,
    weight_offset: float = 0.0,
    scale: Any = None,
    shift: Any = None,
    gate: Any = None,
    device: DeviceLike = None,
    backend: str | None = None,
    out: Any = None,
    config: Mapping[str, Any] | None = None,
) -> Array:
    """`x / sqrt(mean(x**2) + eps) * (weight_offset + weight)`, over the axes from `axis` on.

    Then come `y * (1 + scale) + shift` and `y * silu(gate)`, as far as those are given. `weight`
    has the shape `x.shape[axis:]`, and `gate` that of `x`. `scale` and `shift` broadcast.
    """
    common = _common(device, backend, out, config)
    y: Array
    if scale is shift is gate is None and type(weight_offset) in _NUMBERS and not weight_offset:
        y = op.rms_norm(x, weight, eps=eps, axis=axis, **common)
    else:
        settings = (False, axis, None, eps, "inside_sqrt", True, weight_offset)
        y = fused.fused_norm(x, weight, None, scale, shift, gate, *settings, **common)
    return y


@op.layer_norm.interface
def layer_norm(
    x: Array,
    weight: Any = None,
    bias: Any = None,
    *,
    eps: float = 1e-5,
    axis: int = -1,
    weight_offset: float = 0.0,
    scale: Any = None,
    shift: Any = None,
    device: DeviceLike = None,
    backend: str | None = None,
    out: Any = None,
    config: Mapping[str, Any] | None = None,
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * (weight_offset + weight) + bias`, from `axis` on.

    Then comes `y * (1 + scale) + shift`, as far as those are given. `weight` and `bias` have the
    shape `x.shape[axis:]`, and `scale` and `shift` broadcast. `out` may be `x`.
    """
    common = _common(device, backend, out, config)
    y: Array
    if scale is shift is None and type(weight_offset) in _NUMBERS and not weight_offset:
        y = op.layer_norm(x, weight, bias, eps=eps, axis=axis, **common)
    else:
        settings = (True, axis, None, eps, "inside_sqrt", True, weight_offset)
        y = fused.fused_norm(x, weight, bias, scale, shift, None, *settings, **common)
    return y


@op.add_rms_norm.interface
def add_rms_norm(
    x: Array,
    residual: Any,
    weight: Any = None,
    *,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    device: DeviceLike = None,
    backend: str | None = None,
    out: Any = None,
    config: Mapping[str, Any] | None = None,
) -> tuple[Array, Array]:
    """`(rms_norm(x + residual, weight), x + residual)` in one pass, over the last axis.

    The sum has the dtype of `residual`, which may be float32 beside halves. `out` takes the first
    result, or both as a pair; `out=(x, residual)` works in place.
    """
    common = _common(device, backend, out, config)
    is_alike = getattr(x, "dtype", None) == getattr(residual, "dtype", None)
    results: tuple[Array, Array]
    if is_alike and type(weight_offset) in _NUMBERS and not weight_offset:
        results = op.add_rms_norm(x, residual, weight, eps=eps, **common)
    else:
        settings = {"eps": eps, "weight_offset": weight_offset, "centre": False}
        results = fused.add_layer_norm(x, residual, weight, **settings, **common)
    return results  # type: ignore[no-any-return]


def add_layer_norm(
    x: Array,
    residual: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    device: DeviceLike = None,
    backend: str | None = None,
    out: Any = None,
    config: Mapping[str, Any] | None = None,
) -> tuple[Array, Array]:
    """`(layer_norm(x + residual, weight, bias), x + residual)` in one pass. See `add_rms_norm`."""
    common = _common(device, backend, out, config)
    results: tuple[Array, Array] = fused.add_layer_norm(
        x, residual, weight, bias, eps, weight_offset, True, **common
    )
    return results


@op.mvn.interface
def mvn(
    x: Array,
    axes: int | Sequence[int],
    *,
    eps: float = 1e-9,
    eps_mode: str = "inside_sqrt",
    normalize_variance: bool = True,
    weight: Any = None,
    bias: Any = None,
    device: DeviceLike = None,
    backend: str | None = None,
    out: Any = None,
    config: Mapping[str, Any] | None = None,
) -> Array:
    """Mean-variance normalisation over any `axes`, as OpenVINO's MVN-6, times `weight` plus `bias`.

    The divisor is `sqrt(variance + eps)`, or `sqrt(variance) + eps` with `eps_mode="outside_sqrt"`;
    the variance is biased. `weight` and `bias` broadcast. `out` may be `x`.
    """
    common = _common(device, backend, out, config)
    y: Array
    if weight is bias is None:
        y = op.mvn(
            x, axes, eps=eps, eps_mode=eps_mode, normalize_variance=normalize_variance, **common
        )
    else:
        settings = (True, -1, as_list(axes), eps, eps_mode, normalize_variance, 0.0)
        y = fused.fused_norm(x, weight, bias, None, None, None, *settings, **common)
    return y


def group_norm(
    x: Array,
    groups: int,
    weight: Any = None,
    bias: Any = None,
    *,
    eps: float = 1e-5,
    activation: str | None = None,
    device: DeviceLike = None,
    backend: str | None = None,
    out: Any = None,
    config: Mapping[str, Any] | None = None,
) -> Array:
    """Torch's `group_norm` of `[N, C, ...]`, followed by SiLU if `activation="silu"`.

    `weight` and `bias` have the shape `[C]`. Channels-last stays channels-last. `out` may be `x`.
    """
    common = _common(device, backend, out, config)
    y: Array = fused.group_norm(x, weight, bias, groups, eps, activation, **common)
    return y


@fused.rms_norm_quant.interface
def rms_norm_quant(
    x: Array,
    weight: Any = None,
    *,
    dtype: Any = "int8",
    group: int | None = None,
    residual: Any = None,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    device: DeviceLike = None,
    backend: str | None = None,
    out: Any = None,
    config: Mapping[str, Any] | None = None,
) -> tuple[Array, ...]:
    """The RMS norm as `(q, scales)`, whose product is about its result. It has no gradient.

    `q` is "int8" or "float8_e4m3fn". `scales` is float32, with one for each row or for each `group`
    of its elements. With a `residual`, the norm is that of the sum, which is a third result.
    """
    if not isinstance(dtype, str):
        is_numpys = isinstance(dtype, type)
        dtype = str(np.dtype(dtype) if is_numpys else dtype).removeprefix("torch.")
    if residual is None and isinstance(out, tuple | list):
        if len(out) < 2 or any(own is not None for own in out[2:]):
            raise InputError(
                f"out has {len(out)} entries; pass one array, or one each for q and scales"
            )
        out = (*out[:2], None)
    common = _common(device, backend, out, config)
    results: tuple[Array, ...] = fused.rms_norm_quant(
        x, weight, residual, dtype, group, eps, weight_offset, **common
    )
    return results[:2] if residual is None else results


# The commands pass all arrays of a call by position, and the other arguments by name.


@fused.group_norm.interface
def _group_norm_either_way(x: Any, *others: Any, **keywords: Any) -> Any:
    if "groups" in keywords:
        others = (keywords.pop("groups"), *others)
    return group_norm(x, *others, **keywords)


@fused.fused_norm.interface
def _fused_norm_of(x: Any, *arrays: Any, given: str, **keywords: Any) -> Any:
    return fused.fused_norm(x, **dict(zip(given.split(), arrays, strict=True)), **keywords)


@fused.fused_norm_backward.interface
def _fused_backward_of(x: Any, dy: Any, *arrays: Any, given: str, **keywords: Any) -> Any:
    return fused.fused_norm_backward(
        x, dy, **dict(zip(given.split(), arrays, strict=True)), **keywords
    )
