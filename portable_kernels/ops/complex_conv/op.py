"""Both passes of each complex convolution, as torch takes them.

Each argument is a complex array and None, or the two arrays of a pair. A padding of None is "same".
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from portable_kernels.core.family import Family
from portable_kernels.errors import InputError
from portable_kernels.extend import Call, ComplexArray, Operator
from portable_kernels.ops.complex_conv import cases, geometry
from portable_kernels.ops.complex_conv.batching import attach_batching
from portable_kernels.ops.complex_conv.geometry import FORMS, Form
from portable_kernels.ops.complex_conv.gradients import GRADIENTS, attach_gradients
from portable_kernels.ops.complex_conv.planner import PLANNER
from portable_kernels.ops.complex_conv.planner.problem import IMAG, Settings
from portable_kernels.planning.layout import COMPONENTS

_WHOLES = {part: whole for whole, part in COMPONENTS.items()}

_family = Family(__package__, planner=PLANNER)


def _declare(form: Form) -> tuple[Operator, Operator]:
    """The forward and the backward pass."""

    @_family.operator(outputs=GRADIENTS)
    @_named(f"{form.name}_backward", form)
    def backward(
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
        output_padding: Sequence[int] = (),
        wants_input: bool = True,
        wants_weight: bool = True,
        bias_parts: int = 0,
    ) -> Call:
        """The gradients that are wanted, and that of a bias of so many arrays, each in its form."""
        inputs = _checked((input, input_imag), (dy, dy_imag), (weight, weight_imag))
        rest = (dilation, groups, precision, output_padding)
        settings, shape = _geometry(form, input, weight, stride, padding, *rest)
        if not dy.has_shape(shape):
            raise InputError(f"dy has shape {dy.shape}, and the result has {shape}")
        outputs = {}
        for name, is_wanted in (("input", wants_input), ("weight", wants_weight)):
            model = inputs[name]
            order = _order(form, model.shape, model)
            for key in (name, name + IMAG):
                if is_wanted and key in inputs:
                    outputs[f"d{key}"] = input.like(model.shape, model.dtype, order)
        whole = _WHOLES.get(input.dtype, input.dtype)
        for key in ("dbias", "dbias" + IMAG)[:bias_parts]:
            dtype = whole if bias_parts == 1 else COMPONENTS[whole]
            outputs[key] = input.like((shape[-form.rank - 1],), dtype)
        return Call(outputs, settings, inputs)

    @_family.operator(outputs=("y", "y_imag"), backward=backward, flags=cases.flags_of(form))
    @_named(form.name, form)
    def forward(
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
        output_padding: Sequence[int] = (),
    ) -> Call:
        """The result is a pair if the input is one."""
        inputs = _checked((input, input_imag), (weight, weight_imag), (bias, bias_imag))
        rest = (dilation, groups, precision, output_padding)
        settings, shape = _geometry(form, input, weight, stride, padding, *rest)
        channels = (shape[-form.rank - 1],)
        if bias is not None and not bias.has_shape(channels):
            raise InputError(
                f"bias has shape {bias.shape}; it must be {channels}, one for each output channel"
            )
        keys = ("y",) if input_imag is None else ("y", "y_imag")
        order = _order(form, shape, input, weight)
        outputs = {key: inputs["input"].like(shape, order=order) for key in keys}
        return Call(outputs, settings, inputs)

    attach_gradients(forward, backward, form)
    attach_batching(forward, backward, form)
    return forward, backward


def _named(name: str, form: Form) -> Callable[[Any], Any]:
    """Gives a function its operator's name and signature, which has no defaults.

    Only a transposed convolution has `output_padding`.
    """

    def rename(function: Any) -> Any:
        signature = inspect.signature(function)
        kept = [
            parameter.replace(default=parameter.empty)
            for parameter in signature.parameters.values()
            if form.is_transposed or parameter.name != "output_padding"
        ]
        function.__name__ = function.__qualname__ = name
        function.__signature__ = signature.replace(parameters=kept)
        return function

    return rename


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
    form: Form, x: ComplexArray, weight: ComplexArray, stride: Any, padding: Any, *rest: Any
) -> tuple[Settings | None, tuple[int, ...]]:
    """The planner's settings, unless torch traces the call, and the shape of the result."""
    own = geometry.check_settings(form, stride, "same" if padding is None else padding, *rest)
    shape, rank = geometry.result_shape(x.shape, weight.shape, own), form.rank
    if x.is_traced:
        return None, shape
    before = geometry.padding_before(weight.shape, own)
    name, image = ("the result", shape) if form.is_transposed else ("input", x.shape)
    padded = [size + 2 * margin for size, margin in zip(image[-rank:], before, strict=True)]
    inputs, outputs = x.shape[-rank - 1], shape[-rank - 1]
    if max(*padded, inputs, outputs) > geometry.LONGEST_AXIS:
        raise InputError(
            f"{name} is {' x '.join(f'{size:,}' for size in padded)} with its padding, and the "
            f"channels go from {inputs:,} to {outputs:,}; the limit for each is "
            f"{geometry.LONGEST_AXIS:,}"
        )
    steps = tuple(own.stride), before, tuple(own.dilation)
    return Settings(*steps, own.groups, own.precision, form.is_transposed), shape


def _order(form: Form, shape: tuple[int, ...], *models: ComplexArray) -> tuple[int, ...] | None:
    """A result of this shape is channels-last if one of the models is."""
    rank = form.rank
    is_last = any(geometry.is_channels_last(m.shape, m.layout.strides, rank) for m in models)
    return (0, *range(2, rank + 2), 1) if is_last and len(shape) > rank + 1 else None


PASSES = {form: _declare(form) for form in FORMS}
# A pickle finds an operator here by its name.
globals().update({op.name: op for passes in PASSES.values() for op in passes})
