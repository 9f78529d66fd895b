"""The plain normalisations as operators, each with its backward pass and its gradient.

A backward pass takes `x` and `dy`, the gradient of the result, and then the forward call's other
arguments. It gives `dx`, and the gradients of those parameters that are present and wanted.
"""

from collections.abc import Sequence
from typing import Any

from portable_kernels.core.family import Family
from portable_kernels.extend import Array, Call
from portable_kernels.ops.norm.arguments import (
    check_like,
    gradients,
    mvn_settings,
    trailing_settings,
)
from portable_kernels.ops.norm.planner import BACKWARD_PLANNER, PLANNER

_forward = Family(__package__, planner=PLANNER, in_place=("x", "residual"))
_backward = Family(__package__, planner=BACKWARD_PLANNER)


@_backward.operator(outputs=("dx", "dweight"))
def rms_norm_backward(
    x: Array,
    dy: Array,
    weight: Array | None = None,
    eps: float = 1e-6,
    axis: int = -1,
    wants_weight: bool = True,
) -> Call:
    """The gradients of `rms_norm`."""
    settings = trailing_settings(x, axis, eps, weight, centre=False)
    check_like(x, dy)
    return Call(gradients(x, [wants_weight], weight=weight), settings)


@_forward.operator(backward=rms_norm_backward)
def rms_norm(x: Array, weight: Array | None = None, *, eps: float = 1e-6, axis: int = -1) -> Call:
    """The RMS norm over the axes from `axis` on."""
    return Call({"y": x.like()}, trailing_settings(x, axis, eps, weight, centre=False))


@rms_norm.gradient()
def _rms_norm_gradient(saved: Any, wanted: set[str], dy: Any) -> dict[str, Any]:
    arguments = (saved.x, dy, saved.weight, saved.eps, saved.axis, "weight" in wanted)
    dx, dweight = rms_norm_backward(*arguments, **saved.placement)
    return {"x": dx, "weight": dweight}


@_backward.operator(outputs=("dx", "dweight"))
def add_rms_norm_backward(
    x: Array,
    dy: Array,
    dsum: Array | None = None,
    weight: Array | None = None,
    eps: float = 1e-6,
    wants_weight: bool = True,
) -> Call:
    """The gradients of `add_rms_norm`. `x` is the sum, and `dx` serves both its terms."""
    settings = trailing_settings(x, -1, eps, weight, centre=False)
    check_like(x, dy, dsum)
    return Call(gradients(x, [wants_weight], weight=weight), settings)


@_forward.operator(outputs=("y", "sum"), backward=add_rms_norm_backward)
def add_rms_norm(
    x: Array, residual: Array, weight: Array | None = None, *, eps: float = 1e-6
) -> Call:
    """The RMS norm of a sum over the last axis, and that sum."""
    check_like(x, residual)
    settings = trailing_settings(x, -1, eps, weight, centre=False)
    return Call({"y": x.like(), "sum": x.like()}, settings)


@add_rms_norm.gradient(saves=lambda call: {"sum": call.sum, "weight": call.weight})
def _add_rms_norm_gradient(saved: Any, wanted: set[str], dy: Any, dsum: Any) -> dict[str, Any]:
    if dy is None:
        return {"x": dsum, "residual": dsum, "weight": None}
    arguments = (saved.sum, dy, dsum, saved.weight, saved.eps, "weight" in wanted)
    dx, dweight = add_rms_norm_backward(*arguments, **saved.placement)
    return {"x": dx, "residual": dx, "weight": dweight}


@_backward.operator(outputs=("dx", "dweight", "dbias"))
def layer_norm_backward(
    x: Array,
    dy: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    axis: int = -1,
    wants: Sequence[bool] = (True, True),
) -> Call:
    """The gradients of `layer_norm`. `wants` is for the weight and the bias, which is not read."""
    settings = trailing_settings(x, axis, eps, weight, bias, centre=True)
    check_like(x, dy)
    outputs = gradients(x, wants, weight=weight, bias=bias)
    return Call(outputs, settings, {array.name: array for array in (x, dy, weight) if array})


@_forward.operator(backward=layer_norm_backward)
def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    axis: int = -1,
) -> Call:
    """The layer norm over the axes from `axis` on."""
    return Call({"y": x.like()}, trailing_settings(x, axis, eps, weight, bias, centre=True))


@layer_norm.gradient()
def _layer_norm_gradient(saved: Any, wanted: set[str], dy: Any) -> dict[str, Any]:
    wants = ["weight" in wanted, "bias" in wanted]
    arguments = (saved.x, dy, saved.weight, saved.bias, saved.eps, saved.axis, wants)
    dx, dweight, dbias = layer_norm_backward(*arguments, **saved.placement)
    return {"x": dx, "weight": dweight, "bias": dbias}


@_backward.operator(outputs=("dx",))
def mvn_backward(
    x: Array,
    dy: Array,
    axes: int | Sequence[int] = -1,
    eps: float = 1e-9,
    eps_mode: str = "inside_sqrt",
) -> Call:
    """The gradient of an `mvn` that normalises the variance."""
    settings = mvn_settings(x, axes, eps, eps_mode, normalize_variance=True)
    check_like(x, dy)
    return Call({"dx": x.like()}, settings)


@_forward.operator(backward=mvn_backward)
def mvn(
    x: Array,
    axes: int | Sequence[int],
    *,
    eps: float = 1e-9,
    eps_mode: str = "inside_sqrt",
    normalize_variance: bool = True,
) -> Call:
    """Mean-variance normalisation over any `axes`."""
    return Call({"y": x.like()}, mvn_settings(x, axes, eps, eps_mode, normalize_variance))


@mvn.gradient(saves=lambda call: {"x": call.x} if call.normalize_variance else {})
def _mvn_gradient(saved: Any, wanted: set[str], dy: Any) -> dict[str, Any]:
    settings = {"eps": saved.eps, "eps_mode": saved.eps_mode, **saved.placement}
    if saved.normalize_variance:
        return {"x": mvn_backward(saved.x, dy, saved.axes, **settings)}
    # Subtracting the mean is its own adjoint.
    return {"x": mvn(dy, saved.axes, normalize_variance=False, **settings)}
