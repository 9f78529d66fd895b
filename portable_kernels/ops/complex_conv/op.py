"""Both passes of the complex convolution, as torch takes them.

Each argument is a complex array and None, or the two arrays of a pair. A padding of None is "same".
"""

from collections.abc import Sequence
from typing import Any

from portable_kernels.core.family import Family
from portable_kernels.errors import InputError
from portable_kernels.extend import Call, ComplexArray
from portable_kernels.ops.complex_conv import cases, geometry
from portable_kernels.ops.complex_conv.planner import PLANNER
from portable_kernels.ops.complex_conv.planner.problem import IMAG, Settings
from portable_kernels.planning.layout import COMPONENTS

_WHOLES = {part: whole for whole, part in COMPONENTS.items()}
_GRADIENTS = ("dinput", "dinput_imag", "dweight", "dweight_imag", "dbias", "dbias_imag")

_family = Family(__package__, planner=PLANNER)


@_family.operator(outputs=_GRADIENTS)
def complex_conv2d_backward(
    input: ComplexArray,
    input_imag: ComplexArray | None,
    dy: ComplexArray,
    dy_imag: ComplexArray | None,
    weight: ComplexArray,
    weight_imag: ComplexArray | None,
    stride: Sequence[int],
    padding: Sequence[int] | None,
    dilation: Sequence[int],
    groups: int,
    precision: str,
    wants_input: bool,
    wants_weight: bool,
    bias_parts: int,
) -> Call:
    """The gradients that are wanted, and that of a bias of so many arrays, each in its form."""
    inputs = _checked((input, input_imag), (dy, dy_imag), (weight, weight_imag))
    settings, shape = _geometry(input, weight, stride, padding, dilation, groups, precision)
    if not dy.has_shape(shape):
        raise InputError(f"dy has shape {dy.shape}, and the result has {shape}")
    outputs = {}
    for name, is_wanted in (("input", wants_input), ("weight", wants_weight)):
        model = inputs[name]
        for key in (name, name + IMAG):
            if is_wanted and key in inputs:
                outputs[f"d{key}"] = input.like(
                    model.shape, model.dtype, _order(model.shape, model)
                )
    whole = _WHOLES.get(input.dtype, input.dtype)
    for key in ("dbias", "dbias" + IMAG)[:bias_parts]:
        outputs[key] = input.like(weight.shape[:1], whole if bias_parts == 1 else COMPONENTS[whole])
    return Call(outputs, settings, inputs)


@_family.operator(outputs=("y", "y_imag"), backward=complex_conv2d_backward, flags=cases.stand_ins)
def complex_conv2d(
    input: ComplexArray,
    input_imag: ComplexArray | None,
    weight: ComplexArray,
    weight_imag: ComplexArray | None,
    bias: ComplexArray | None,
    bias_imag: ComplexArray | None,
    stride: Sequence[int],
    padding: Sequence[int] | None,
    dilation: Sequence[int],
    groups: int,
    precision: str,
) -> Call:
    """The result is a pair if the input is one."""
    inputs = _checked((input, input_imag), (weight, weight_imag), (bias, bias_imag))
    settings, shape = _geometry(input, weight, stride, padding, dilation, groups, precision)
    if bias is not None and not bias.has_shape(weight.shape[:1]):
        raise InputError(
            f"bias has shape {bias.shape}; it must be {weight.shape[:1]}, one for each output "
            "channel"
        )
    keys = ("y",) if input_imag is None else ("y", "y_imag")
    order = _order(shape, input, weight)
    return Call({key: inputs["input"].like(shape, order=order) for key in keys}, settings, inputs)


def _saves(call: Any) -> dict[str, Any]:
    kept = {name: getattr(call, name) for name in ("input", "input_imag", "weight", "weight_imag")}
    return kept | {"bias_parts": (call.bias is not None) + (call.bias_imag is not None)}


@complex_conv2d.gradient(_saves)
def _gradient(saved: Any, wanted: set[str], dy: Any, dy_imag: Any) -> dict[str, Any]:
    if not (parts := filled((dy, dy_imag), saved.input_imag is not None)):
        return dict.fromkeys(wanted)
    tensors = (saved.input, saved.input_imag, *parts, saved.weight, saved.weight_imag)
    settings = (saved.stride, saved.padding, saved.dilation, saved.groups, saved.precision)
    wholes = {name.removesuffix(IMAG) for name in wanted}
    wants = ("input" in wholes, "weight" in wholes, saved.bias_parts if "bias" in wholes else 0)
    found = complex_conv2d_backward(*tensors, *settings, *wants, **saved.placement)
    return {key.removeprefix("d"): found[number] for number, key in enumerate(_GRADIENTS)}


def filled(gradients: Sequence[Any], is_pair: bool) -> tuple[Any, ...]:
    """The gradient of a pair or a complex array as an argument, or nothing if it was not used."""
    real, imag = gradients[0], gradients[1] if is_pair else None
    if real is None:
        return () if imag is None else (imag.new_zeros(imag.shape), imag)
    return real, real.new_zeros(real.shape) if is_pair and imag is None else imag


def _checked(*pairs: tuple[ComplexArray | None, ComplexArray | None]) -> dict[str, ComplexArray]:
    """The arrays by name, once each argument is complex or a pair, of the first one's precision."""
    inputs: dict[str, ComplexArray] = {}
    for real, imag in pairs:
        if real is None:
            continue
        name = real.name
        if imag is None and real.dtype not in COMPONENTS:
            raise InputError(
                f"{name} has dtype {real.dtype}; convert it to complex64 or complex128, or pass a "
                "(real, imag) pair"
            )
        if imag is None:
            inputs[name] = real
        elif real.dtype in _WHOLES and real.dtype == imag.dtype and imag.has_shape(real.shape):
            inputs[name] = real._replace(name=f"{name}[0]")
            inputs[name + IMAG] = imag._replace(name=f"{name}[1]")
        else:
            raise InputError(
                f"{name} pairs {real.dtype} of shape {real.shape} with {imag.dtype} of shape "
                f"{imag.shape}; they must have one shape, and both be float32 or float64"
            )
        array, first = inputs[name], inputs["input"]
        wanted = COMPONENTS.get(first.dtype, first.dtype)
        if COMPONENTS.get(array.dtype, array.dtype) != wanted:
            raise InputError(
                f"{array.name} is {array.dtype} and {first.name} is {first.dtype}; convert it to "
                f"{_WHOLES[wanted] if imag is None else wanted}"
            )
    return inputs


def _geometry(
    x: ComplexArray, weight: ComplexArray, stride: Any, padding: Any, *rest: Any
) -> tuple[Settings | None, tuple[int, ...]]:
    """The settings, unless torch traces the call, and the shape of the result."""
    checked = geometry.check_settings(stride, "same" if padding is None else padding, *rest)
    stride, padding, dilation, groups, precision = checked
    shape = geometry.result_shape(x.shape, weight.shape, stride, padding, dilation, groups)
    if x.is_traced:
        return None, shape
    before = geometry.padding_before(weight.shape, padding, dilation)
    padded = [size + 2 * margin for size, margin in zip(x.shape[-2:], before, strict=True)]
    if max(*padded, x.shape[-3], shape[-3]) > geometry.LONGEST_AXIS:
        raise InputError(
            f"input is {padded[0]:,} x {padded[1]:,} with its padding, and goes from "
            f"{x.shape[-3]:,} to {shape[-3]:,} channels; the limit for each is "
            f"{geometry.LONGEST_AXIS:,}"
        )
    return Settings(tuple(stride), before, tuple(dilation), groups, precision), shape


def _order(shape: tuple[int, ...], *models: ComplexArray) -> tuple[int, ...] | None:
    """A result of this shape is channels-last if one of the models is."""
    is_last = any(geometry.is_channels_last(model.shape, model.layout.strides) for model in models)
    return geometry.CHANNELS_LAST if is_last and len(shape) > 3 else None
