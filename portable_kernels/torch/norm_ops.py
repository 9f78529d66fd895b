"""The normalisations as torch operators, each with the formula that calls its backward pass."""

from typing import Any

from portable_kernels.ops.norm import backward, calls
from portable_kernels.torch.fakes import gradient_of, like
from portable_kernels.torch.operator import Operator
from portable_kernels.torch.placement import for_backward

_MVN_SETTINGS = "int[] axes, float eps, str eps_mode, bool normalize_variance"


def _wanted(weight: bool, bias: bool = False) -> list[str]:
    return ["weight"] * weight + ["bias"] * bias


_RMS_NORM_BACKWARD = Operator(
    "rms_norm_backward",
    "Tensor x, Tensor dy, Tensor? weight, float eps, int axis, bool wants_weight",
    lambda x, dy, weight, eps, axis, wants_weight, out: backward.rms_norm_call(
        x, dy, weight, eps=eps, axis=axis, wanted=_wanted(wants_weight)
    ),
    lambda x, dy, weight, eps, axis, wants_weight: (like(x), gradient_of(weight, wants_weight, x)),
    outputs=("dx", "dweight"),
)
_ADD_RMS_NORM_BACKWARD = Operator(
    "add_rms_norm_backward",
    "Tensor x, Tensor dy, Tensor? dsum, Tensor? weight, float eps, bool wants_weight",
    lambda x, dy, dsum, weight, eps, wants_weight, out: backward.add_rms_norm_call(
        x, dy, dsum, weight, eps=eps, wanted=_wanted(wants_weight)
    ),
    lambda x, dy, dsum, weight, eps, wants_weight: (like(x), gradient_of(weight, wants_weight, x)),
    outputs=("dx", "dweight"),
)
_LAYER_NORM_BACKWARD = Operator(
    "layer_norm_backward",
    "Tensor x, Tensor dy, Tensor? weight, Tensor? bias, float eps, int axis, bool[] wants",
    lambda x, dy, weight, bias, eps, axis, wants, out: backward.layer_norm_call(
        x, dy, weight, bias, eps=eps, axis=axis, wanted=_wanted(*wants)
    ),
    lambda x, dy, weight, bias, eps, axis, wants: (
        like(x),
        gradient_of(weight, wants[0], x),
        gradient_of(bias, wants[1], x),
    ),
    outputs=("dx", "dweight", "dbias"),
)
_MVN_BACKWARD = Operator(
    "mvn_backward",
    "Tensor x, Tensor dy, int[] axes, float eps, str eps_mode",
    lambda x, dy, axes, eps, eps_mode, out: backward.mvn_call(
        x, dy, axes, eps=eps, eps_mode=eps_mode
    ),
    lambda x, *rest: like(x),
    outputs=("dx",),
)


def _keep(context: Any, inputs: Any, count: int, *tensors: Any) -> None:
    """Saves these tensors, and the settings and the placement that follow `count` inputs."""
    context.save_for_backward(*tensors)
    context.settings, context.place = inputs[count:-1], for_backward(inputs[-1])


def _rms_norm_gradient(context: Any, dy: Any) -> tuple[Any, ...]:
    (x, weight), wants = context.saved_tensors, context.needs_input_grad[1]
    settings = (*context.settings, wants)
    dx, dweight = _RMS_NORM_BACKWARD.apply((x, dy, weight), settings, context.place)
    return dx, dweight if wants else None, None, None, None


def _save_add_rms_norm(context: Any, inputs: Any, output: Any) -> None:
    context.set_materialize_grads(False)  # a result that is not used should cost no traffic
    _keep(context, inputs, 3, output[1], inputs[2])


def _add_rms_norm_gradient(context: Any, dy: Any, dsum: Any) -> tuple[Any, ...]:
    if dy is None:
        return dsum, dsum, None, None, None
    (total, weight), wants = context.saved_tensors, context.needs_input_grad[2]
    settings = (*context.settings, wants)
    dx, dweight = _ADD_RMS_NORM_BACKWARD.apply((total, dy, dsum, weight), settings, context.place)
    return dx, dx, dweight if wants else None, None, None


def _layer_norm_gradient(context: Any, dy: Any) -> tuple[Any, ...]:
    (x, weight, bias), wants = context.saved_tensors, context.needs_input_grad[1:3]
    settings = (*context.settings, wants)
    dx, dweight, dbias = _LAYER_NORM_BACKWARD.apply((x, dy, weight, bias), settings, context.place)
    return dx, dweight if wants[0] else None, dbias if wants[1] else None, None, None, None


def _save_mvn(context: Any, inputs: Any, output: Any) -> None:
    _keep(context, inputs, 1, inputs[0] if inputs[4] else None)


def _mvn_gradient(context: Any, dy: Any) -> tuple[Any, ...]:
    *settings, normalize_variance = context.settings
    if normalize_variance:
        dx = _MVN_BACKWARD.apply((*context.saved_tensors, dy), settings, context.place)
    else:  # subtracting the mean is its own adjoint
        dx = MVN.apply((dy,), context.settings, context.place)
    return dx, None, None, None, None, None


RMS_NORM = Operator(
    "rms_norm",
    "Tensor x, Tensor? weight, float eps, int axis",
    lambda x, weight, eps, axis, out: calls.rms_norm_call(x, weight, eps=eps, axis=axis, out=out),
    lambda x, *rest: like(x),
    outputs=("y",),
    save=lambda context, inputs, output: _keep(context, inputs, 2, *inputs[:2]),
    gradient=_rms_norm_gradient,
)
ADD_RMS_NORM = Operator(
    "add_rms_norm",
    "Tensor x, Tensor residual, Tensor? weight, float eps",
    lambda x, residual, weight, eps, out: calls.add_rms_norm_call(
        x, residual, weight, eps=eps, out=out
    ),
    lambda x, *rest: (like(x), like(x)),
    outputs=("y", "sum"),
    save=_save_add_rms_norm,
    gradient=_add_rms_norm_gradient,
)
LAYER_NORM = Operator(
    "layer_norm",
    "Tensor x, Tensor? weight, Tensor? bias, float eps, int axis",
    lambda x, weight, bias, eps, axis, out: calls.layer_norm_call(
        x, weight, bias, eps=eps, axis=axis, out=out
    ),
    lambda x, *rest: like(x),
    outputs=("y",),
    save=lambda context, inputs, output: _keep(context, inputs, 3, *inputs[:3]),
    gradient=_layer_norm_gradient,
)
MVN = Operator(
    "mvn",
    f"Tensor x, {_MVN_SETTINGS}",
    lambda x, axes, eps, eps_mode, normalize_variance, out: calls.mvn_call(
        x, axes, eps=eps, eps_mode=eps_mode, normalize_variance=normalize_variance, out=out
    ),
    lambda x, *rest: like(x),
    outputs=("y",),
    save=_save_mvn,
    gradient=_mvn_gradient,
)
