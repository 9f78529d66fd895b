"""The normalisations with a prologue or an epilogue, as operators. All run the same kernels.

A backward pass takes `x` and `dy`, and then the forward call's other arguments. `wants` has a flag
for each of their arrays, in order.
"""

from collections.abc import Sequence
from typing import Annotated, Any

from portable_kernels.core.arguments import check_word
from portable_kernels.core.case import Shape, StandIns
from portable_kernels.core.family import Family
from portable_kernels.errors import InputError, check_among
from portable_kernels.extend import Array, Call
from portable_kernels.ops.norm import arguments
from portable_kernels.ops.norm.arguments import (
    check_like,
    gradients,
    trailing_settings,
    with_offset,
)
from portable_kernels.ops.norm.planner import BACKWARD_PLANNER, PLANNER
from portable_kernels.ops.norm.planner.problem import Settings
from portable_kernels.planning.layout import QUANTISED, Spec

PARAMETERS = ("weight", "bias", "scale", "shift", "gate")
SETTINGS = ("centre", "axis", "axes", "eps", "eps_mode", "normalize_variance", "weight_offset")
"""Those of `fused_norm`."""

_forward = Family(__package__, planner=PLANNER, in_place=("x", "residual"))
_backward = Family(__package__, planner=BACKWARD_PLANNER)


def _settings(x: Array, parameters: Sequence[Array | None], values: Sequence[Any]) -> Settings:
    weight, bias, scale, shift, gate = parameters
    centre, axis, axes, eps, eps_mode, normalize_variance, weight_offset = values
    if axes is None:
        settings = trailing_settings(x, axis, eps, weight, bias, centre=centre)
    else:
        settings = arguments.mvn_settings(x, axes, eps, eps_mode, normalize_variance)
    arguments.check_broadcast(x, weight, bias, scale, shift)
    check_like(x, gate)
    return with_offset(settings._replace(centre=centre), weight, weight_offset)


@_backward.operator(outputs=("dx", *(f"d{name}" for name in PARAMETERS)))
def fused_norm_backward(
    x: Array,
    dy: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    scale: Array | None = None,
    shift: Array | None = None,
    gate: Array | None = None,
    centre: bool = True,
    axis: int = -1,
    axes: Sequence[int] | None = None,
    eps: float = 1e-5,
    eps_mode: str = "inside_sqrt",
    normalize_variance: bool = True,
    weight_offset: float = 0.0,
    wants: Sequence[bool] = (True,) * len(PARAMETERS),
) -> Call:
    """The gradients of `fused_norm`."""
    values = (centre, axis, axes, eps, eps_mode, normalize_variance, weight_offset)
    settings = _settings(x, (weight, bias, scale, shift, gate), values)
    check_like(x, dy)
    outputs = gradients(x, wants[:-1], weight=weight, bias=bias, scale=scale, shift=shift)
    return Call(outputs | ({"dgate": x.like()} if gate and wants[-1] else {}), settings)


def _fused_flags(
    shape: Shape,
    dtype: str,
    backward: bool,
    given: Annotated[str, "the arrays besides x, as in 'weight gate'"] = "scale shift",
    centre: Annotated[bool, "a layer norm, and not an RMS norm"] = True,
) -> StandIns:
    for name in given.split():
        check_among("a word of --given", name, PARAMETERS)
    keywords = {"given": given, "centre": centre}
    op = fused_norm_backward if backward else fused_norm
    return [Spec(own, dtype) for own in op.cases[0].shapes(shape, keywords)], keywords


@_forward.operator(backward=fused_norm_backward, flags=_fused_flags)
def fused_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    scale: Array | None = None,
    shift: Array | None = None,
    gate: Array | None = None,
    centre: bool = True,
    axis: int = -1,
    axes: Sequence[int] | None = None,
    eps: float = 1e-5,
    eps_mode: str = "inside_sqrt",
    normalize_variance: bool = True,
    weight_offset: float = 0.0,
) -> Call:
    """A layer norm, or without `centre` an RMS norm, with any of the steps that may follow it.

    `axes` takes the place of `axis`, and lets the weight and the bias broadcast.
    """
    values = (centre, axis, axes, eps, eps_mode, normalize_variance, weight_offset)
    return Call({"y": x.like()}, _settings(x, (weight, bias, scale, shift, gate), values))


@fused_norm.gradient()
def _fused_gradient(saved: Any, wanted: set[str], dy: Any) -> dict[str, Any]:
    x, *others, placement = saved
    wants = [name in wanted for name in PARAMETERS]
    found = fused_norm_backward(x, dy, *others, wants, **placement)
    return dict(zip(("x", *PARAMETERS), found, strict=True))


@_backward.operator(outputs=("dx", "dterm", "dweight", "dbias"))
def add_layer_norm_backward(
    x: Array,
    dy: Array,
    dsum: Array | None = None,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    centre: bool = True,
    wants: Sequence[bool] = (True, True),
) -> Call:
    """The gradients of `add_layer_norm`. `x` is the sum, and `dx` serves both its terms.

    If the sum is wider than `dy`, then `dterm` is `dx` in the narrower type.
    """
    settings = trailing_settings(x, -1, eps, weight, bias, centre=centre)
    arguments.sum_dtype(dy, x)
    check_like(x, dsum)
    outputs = {"dx": x.like()} | ({"dterm": x.like(dtype=dy.dtype)} if dy.dtype != x.dtype else {})
    outputs |= gradients(x, wants, weight=weight, bias=bias)
    return Call(outputs, with_offset(settings, weight, weight_offset))


@_forward.operator(outputs=("y", "sum"), backward=add_layer_norm_backward)
def add_layer_norm(
    x: Array,
    residual: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    centre: bool = True,
) -> Call:
    """The layer norm of a sum, or without `centre` its RMS norm, and that sum."""
    total = x.like(dtype=arguments.sum_dtype(x, residual))
    settings = trailing_settings(x, -1, eps, weight, bias, centre=centre)
    return Call({"y": x.like(), "sum": total}, with_offset(settings, weight, weight_offset))


@add_layer_norm.gradient(
    saves=lambda call: {"sum": call.sum, "weight": call.weight, "bias": call.bias}
)
def _add_gradient(saved: Any, wanted: set[str], dy: Any, dsum: Any) -> dict[str, Any]:
    if dy is None:
        return {"x": dsum, "residual": dsum}
    total, *others, placement = saved
    wants = ["weight" in wanted, "bias" in wanted]
    dx, dterm, dweight, dbias = add_layer_norm_backward(
        total, dy, dsum, *others, wants, **placement
    )
    dterm = dx if dy.dtype == total.dtype else dterm
    return {"x": dterm, "residual": dx, "weight": dweight, "bias": dbias}


@_backward.operator(outputs=("dx", "dweight", "dbias"))
def group_norm_backward(
    x: Array,
    dy: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    groups: int = 32,
    eps: float = 1e-5,
    activation: str | None = None,
    wants: Sequence[bool] = (True, True),
) -> Call:
    """The gradients of `group_norm`."""
    settings = arguments.group_settings(x, groups, eps, activation, weight, bias)
    check_like(x, dy)
    return Call(gradients(x, wants, weight=weight, bias=bias), settings)


def _group_flags(
    shape: Shape,
    dtype: str,
    backward: bool,
    groups: int = 32,
    activation: Annotated[str | None, "silu"] = None,
    channels_last: bool = False,
) -> StandIns:
    x, parameter = Spec(shape, dtype, channels_last=channels_last), Spec(shape[1:2], dtype)
    arrays = [x, x, parameter, parameter] if backward else [x, parameter, parameter]
    return arrays, {"groups": groups, "activation": activation}


@_forward.operator(backward=group_norm_backward, flags=_group_flags)
def group_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    groups: int = 32,
    eps: float = 1e-5,
    activation: str | None = None,
) -> Call:
    """Normalises each group of channels in each item of the batch."""
    return Call({"y": x.like()}, arguments.group_settings(x, groups, eps, activation, weight, bias))


@group_norm.gradient()
def _group_gradient(saved: Any, wanted: set[str], dy: Any) -> dict[str, Any]:
    x, *others, placement = saved
    wants = ["weight" in wanted, "bias" in wanted]
    dx, dweight, dbias = group_norm_backward(x, dy, *others, wants, **placement)
    return {"x": dx, "weight": dweight, "bias": dbias}


def _quant_flags(
    shape: Shape,
    dtype: str,
    backward: bool,
    quantised: Annotated[str, " or ".join(QUANTISED)] = "int8",
    group: Annotated[int | None, "the elements that share a scale"] = None,
) -> StandIns:
    return [Spec(shape, dtype), Spec(shape[-1:], dtype)], {"dtype": quantised, "group": group}


@_forward.operator(outputs=("q", "scales", "sum"), flags=_quant_flags)
def rms_norm_quant(
    x: Array,
    weight: Array | None = None,
    residual: Array | None = None,
    dtype: str = "int8",
    group: int | None = None,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
) -> Call:
    """The RMS norm in one byte for each element, its scales, and any sum."""
    settings = trailing_settings(x, -1, eps, weight, centre=False)
    settings = arguments.with_group(with_offset(settings, weight, weight_offset), x, group)
    if x.kind == "usm" and dtype == "float8_e4m3fn":
        raise InputError("dpnp and dpctl have no float8_e4m3fn; use int8, or pass torch tensors")
    count = x.shape[-1] // settings.quantised_group if settings.quantised_group else 1
    outputs = {
        "q": x.like(x.shape, check_word("dtype", dtype, QUANTISED)),
        "scales": x.like((*x.shape[:-1], count), "float32"),
    }
    if residual:
        outputs["sum"] = x.like(dtype=arguments.sum_dtype(x, residual))
    return Call(outputs, settings)
