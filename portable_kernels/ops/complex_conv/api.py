"""The complex convolutions, with the arguments of `torch.nn.functional`'s."""

import operator
from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any

from portable_kernels.backends.arrays.operands import describe
from portable_kernels.device.discovery import DeviceLike
from portable_kernels.errors import InputError
from portable_kernels.extend import Operator
from portable_kernels.ops.complex_conv import geometry, op
from portable_kernels.ops.complex_conv.geometry import Form

Sizes = int | Sequence[int]

_DOC = """`torch.nn.functional.{}` of complex arrays, as an implicit GEMM.

`input`, `weight` and `bias` may each be a `(real, imag)` pair, and the result is one if `input`
is. `precision="tf32"` lets tensor cores round the factors to 11 bits, where there are any.
"""


def _interface(form: Form) -> Callable[..., Any]:
    """The function that users call. That of the backward pass is for `check` and `bench`."""
    forward, backward = op.PASSES[form]

    def plain(
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        *,
        precision: str = "float32",
        device: DeviceLike = None,
        backend: str | None = None,
        out: Any = None,
        config: Mapping[str, Any] | None = None,
    ) -> Any:
        settings = geometry.check_settings(form, stride, padding, dilation, groups, precision)
        return _convolve(forward, input, weight, bias, settings, out, device, backend, config)

    def transposed(
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
        *,
        precision: str = "float32",
        device: DeviceLike = None,
        backend: str | None = None,
        out: Any = None,
        config: Mapping[str, Any] | None = None,
    ) -> Any:
        rest = (groups, precision, output_padding)
        settings = geometry.check_settings(form, stride, padding, dilation, *rest)
        return _convolve(forward, input, weight, bias, settings, out, device, backend, config)

    @backward.interface
    def gradients(
        input: Any,
        dy: Any,
        weight: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        *,
        precision: str = "float32",
        output_padding: Any = 0,
        wanted: Sequence[str] = ("input", "weight"),
        bias_parts: int = 1,
        **common: Any,
    ) -> Any:
        """Those of the input, the weight and a bias, each as two parts that may be None."""
        arrays = (*parts_of("input", input), *parts_of("dy", dy), *parts_of("weight", weight))
        rest = (groups, precision, output_padding)
        settings = geometry.check_settings(form, stride, padding, dilation, *rest)
        wants = ("input" in wanted, "weight" in wanted, bias_parts)
        return backward(*arrays, *settings.passed(), *wants, **common)

    function: Callable[..., Any] = transposed if form.is_transposed else plain
    function.__name__ = function.__qualname__ = form.name
    function.__doc__ = _DOC.format(form.name.removeprefix("complex_"))
    return forward.interface(function)


def _convolve(
    forward: Operator,
    input: Any,
    weight: Any,
    bias: Any,
    settings: geometry.Settings,
    out: Any,
    device: DeviceLike,
    backend: str | None,
    config: Any,
) -> Any:
    if weight is None:
        describe("weight", weight)  # which refuses it
    arrays = (*parts_of("input", input), *parts_of("weight", weight), *parts_of("bias", bias))
    is_pair = arrays[1] is not None
    if out is not None and is_pair != isinstance(out, tuple | list):
        raise InputError("out must be a (real, imag) pair if input is one, and not otherwise")
    if is_pair and out is not None and operator.is_(*parts_of("out", out)):
        raise InputError("out[1] overlaps out[0]; pass separate arrays")
    results = forward(
        *arrays, *settings.passed(), device=device, backend=backend, out=out, config=config
    )
    return results if is_pair else results[0]


def parts_of(name: str, value: Any) -> tuple[Any, Any]:
    """The two arrays of a pair, or a complex array and None."""
    if not isinstance(value, tuple | list):
        return value, None
    if len(value) != 2 or value[0] is None or value[1] is None:
        raise InputError(
            f"{name} is a {type(value).__name__} of {len(value)} entries; pass a complex array, or "
            "the two arrays (real, imag)"
        )
    for number, part in enumerate(value):
        if isinstance(part, Number | Sequence):
            describe(f"{name}[{number}]", part)  # which refuses it, by the name that users know
    return value[0], value[1]


complex_conv1d = _interface(Form(1))
complex_conv2d = _interface(Form(2))
complex_conv3d = _interface(Form(3))
complex_conv_transpose1d = _interface(Form(1, is_transposed=True))
complex_conv_transpose2d = _interface(Form(2, is_transposed=True))
complex_conv_transpose3d = _interface(Form(3, is_transposed=True))
