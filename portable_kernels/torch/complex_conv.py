"""Modules for the complex convolution, and the calls in which they take the kernels."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from portable_kernels.backends.arrays import torch_internals
from portable_kernels.core.arguments import whole_number
from portable_kernels.errors import InputError
from portable_kernels.ops.complex_conv import geometry
from portable_kernels.ops.complex_conv.api import complex_conv2d, parts_of
from portable_kernels.torch import fallback

_PARTS = (torch.float32, torch.float64)
_SETTINGS = ("kernel_size", "stride", "padding", "dilation", "groups", "padding_mode")
# The kernels save traffic, and the vendors' real ones have faster arithmetic. So these limit the
# intensity: the products for each number that is read or written.
_MOST_INTENSITY_ON_CPU, _MOST_INTENSITY_ON_GPU = 64, 320
_FEW_PRODUCTS = 2**31  # which take a GPU less time than torch needs for its many launches


def _is_faster(layer: Any, x: Any, precision: str) -> bool:
    """For a layer with the settings of a `torch.nn.Conv2d`."""
    inputs, outputs = layer.in_channels // layer.groups, layer.out_channels // layer.groups
    taps = layer.kernel_size[0] * layer.kernel_size[1]
    intensity = inputs * outputs * taps / max(inputs + outputs, 1)
    if fallback.is_transformed():
        return False
    if x.is_cpu:
        is_depthwise = inputs == 1 and layer.groups > 1
        return bool(intensity <= _MOST_INTENSITY_ON_CPU and not is_depthwise)
    if intensity <= _MOST_INTENSITY_ON_GPU or precision == "tf32":
        return True
    if x.is_cuda and x.dtype in (torch.complex64, torch.float32) and not _rounds_to_tf32():
        return True
    products = fallback.local_elements(x) * outputs * taps // (layer.stride[0] * layer.stride[1])
    return bool(products <= _FEW_PRODUCTS)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _rounds_to_tf32() -> bool:
    """Whether cuDNN may, as it does by default."""
    return bool(torch.backends.cudnn.conv.fp32_precision == "tf32")


def _on_kernels(layer: Any, x: Any, weight: Any, bias: Any, precision: str) -> Any:
    """With the settings of a `torch.nn.Conv2d`. None if the call falls back."""
    is_pair, tensors = _is_pair(x), []
    for argument in (x, weight, bias):
        dtypes = _PARTS if _is_pair(argument) else fallback.COMPLEXES
        own = [part for part in parts_of("input", argument) if part is not None]
        if not all(isinstance(part, torch.Tensor) and part.dtype in dtypes for part in own):
            return None
        tensors += own

    def kernels(device: str | None) -> Any:
        parts, padding = tensors[: 1 + is_pair], layer.padding
        if layer.padding_mode != "zeros":
            margins, padding = layer._reversed_padding_repeated_twice, 0
            parts = [functional.pad(part, margins, layer.padding_mode) for part in parts]
        settings = (layer.stride, padding, layer.dilation, layer.groups)
        x = parts if is_pair else parts[0]
        return complex_conv2d(x, weight, bias, *settings, precision=precision, device=device)

    return fallback.attempt(kernels, tensors)


def _is_wanted(layer: Any, x: Any, precision: str) -> bool:
    return fallback.is_wanted(parts_of("input", x)[0], lambda x: _is_faster(layer, x, precision))


def _is_pair(x: Any) -> bool:
    return isinstance(x, tuple | list)


class ComplexConv2d(nn.Conv2d):  # type: ignore[misc]
    """A complex `torch.nn.Conv2d` on the library's kernels. It also takes a `(real, imag)` pair."""

    precision = "float32"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
        *,
        precision: str = "float32",
    ) -> None:
        """Without a `dtype`, the parameters have the complex form of torch's default."""
        if dtype is None:
            dtype = fallback.COMPLEXES[torch.get_default_dtype() == torch.float64]
        if dtype not in fallback.COMPLEXES:
            raise InputError(f"dtype={dtype} must be torch.complex64 or torch.complex128")
        steps, margins, gaps, groups, _ = geometry.check_settings(
            stride, padding, dilation, groups, precision
        )
        taps = geometry.check_pair("kernel_size", kernel_size, 1)
        for name, count in (("in_channels", in_channels), ("out_channels", out_channels)):
            if whole_number(count) < 0:
                raise InputError(f"{name}={count!r} must be a whole number, and not negative")
        padding = padding if margins is None or isinstance(padding, str) else tuple(margins)
        sizes = (in_channels, out_channels, tuple(taps), tuple(steps), padding, tuple(gaps), groups)
        try:
            super().__init__(*sizes, bias, padding_mode, device, dtype)
        except ValueError as error:
            raise InputError(str(error)) from None
        self.precision = precision

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """The convolution, in the form that the input has."""
        if not torch.jit.is_scripting():
            return self._convolved(input, self.weight, self.bias)
        return self._conv_forward(input, self.weight, self.bias)

    def _convolved(self, x: Any, weight: Any, bias: Any) -> Any:
        if _is_wanted(self, x, self.precision) and "_conv_forward" not in vars(self):
            y = _on_kernels(self, x, weight, bias, self.precision)
            if y is not None:
                return y
        if not _is_pair(x):
            return self._conv_forward(x, weight, bias)
        y = self._conv_forward(x[0] + 1j * x[1], weight, bias)
        return y.real.clone(), y.imag.clone()

    def extra_repr(self) -> str:
        """The constructor's arguments."""
        return f"{super().extra_repr()}, precision={self.precision!r}"


class PairedConv2d(nn.Module):  # type: ignore[misc]
    """What complexPyTorch's `ComplexConv2d` becomes. It keeps that layer's two real ones."""

    precision = "float32"

    def __init__(self, conv_r: Any, conv_i: Any) -> None:
        super().__init__()
        if not are_alike(conv_r, conv_i):
            raise InputError(
                "conv_r and conv_i must be torch.nn.Conv2d layers without hooks, in float32 or "
                "float64, with the same sizes and settings"
            )
        self.conv_r, self.conv_i = conv_r, conv_i

    def forward(self, input: Any) -> Any:
        """As there, each bias acts on both parts, and the result is always complex64."""
        real, imag = self.conv_r, self.conv_i
        first = parts_of("input", input)[0]
        if fallback.is_wanted(first, self._is_faster) and are_alike(real, imag):
            bias = None if real.bias is None else (real.bias - imag.bias, real.bias + imag.bias)
            y = _on_kernels(real, input, (real.weight, imag.weight), bias, self.precision)
            if y is not None:
                return y if _is_pair(input) else y.to(torch.complex64)
        x, y = input if _is_pair(input) else (input.real, input.imag)
        parts = real(x) - imag(y), real(y) + imag(x)
        return parts if _is_pair(input) else parts[0].float() + 1j * parts[1].float()

    def _is_faster(self, x: Any) -> bool:
        """Under autocast the real layers work in a half type."""
        is_usual = type(self.conv_r) is nn.Conv2d and (x.is_cpu or x.is_cuda or x.is_xpu)
        if not is_usual or torch.is_autocast_enabled(x.device.type):
            return False
        return _is_faster(self.conv_r, x, self.precision)


def _is_watched(layer: Any) -> bool:
    """Whether something depends on the layer's being called."""
    forward = layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer)
    backward = layer._backward_hooks or layer._backward_pre_hooks
    return bool(forward or backward or torch_internals.has_global_module_hooks())


def are_alike(real: Any, imag: Any) -> bool:
    """Whether two layers are the parts of one, without hooks."""
    if type(real) is not nn.Conv2d or type(imag) is not nn.Conv2d:
        return False

    def traits(layer: Any) -> list[Any]:
        arrays = [(p.shape, p.dtype) for p in (layer.weight, layer.bias) if p is not None]
        return [*arrays, *(getattr(layer, name) for name in _SETTINGS)]

    is_able = real.weight.dtype in _PARTS
    return is_able and not (_is_watched(real) or _is_watched(imag)) and traits(real) == traits(imag)
