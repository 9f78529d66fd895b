"""Modules for the complex convolutions."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from portable_kernels.core.arguments import whole_number
from portable_kernels.errors import InputError
from portable_kernels.ops.complex_conv import geometry
from portable_kernels.ops.complex_conv.geometry import Form
from portable_kernels.torch import conv_calls, fallback
from portable_kernels.torch.conv_calls import is_pair


class _Complex(nn.Module):  # type: ignore[misc]
    """What the six share. Each has it as a base before torch's layer."""

    precision = "float32"
    _form: Form

    def _construct(
        self, channels: tuple[int, int], kernel_size: Any, given: dict[str, Any], **rest: Any
    ) -> None:
        """Checks the settings that are `given`, and calls torch's constructor."""
        if rest["dtype"] is None:
            rest["dtype"] = fallback.COMPLEXES[torch.get_default_dtype() == torch.float64]
        if rest["dtype"] not in fallback.COMPLEXES:
            raise InputError(f"dtype={rest['dtype']} must be torch.complex64 or torch.complex128")
        settings = geometry.check_settings(self._form, **given)
        taps = geometry.check_sizes("kernel_size", kernel_size, self._form.rank, 1)
        for name, count in zip(("in_channels", "out_channels"), channels, strict=True):
            if whole_number(count) < 0:
                raise InputError(f"{name}={count!r} must be a whole number, and not negative")
        for name, value in given.items():
            if name not in ("groups", "precision"):
                rest[name] = value if isinstance(value, str) else tuple(getattr(settings, name))
        try:
            super().__init__(*channels, tuple(taps), groups=settings.groups, **rest)
        except ValueError as error:
            raise InputError(str(error)) from None
        self.precision = settings.precision

    def _convolved(self, x: Any, output_padding: list[int] | None) -> Any:
        weight, bias = self.weight, self.bias  # a parametrisation computes them on each access
        if conv_calls.is_wanted(self, x, self.precision) and "_conv_forward" not in vars(self):
            y = conv_calls.on_kernels(self, x, weight, bias, self.precision, output_padding)
            if y is not None:
                return y
        y = self._in_torch(x[0] + 1j * x[1] if is_pair(x) else x, weight, bias, output_padding)
        return (y.real.clone(), y.imag.clone()) if is_pair(x) else y

    def extra_repr(self) -> str:
        """The constructor's arguments."""
        return f"{super().extra_repr()}, precision={self.precision!r}"


class _Plain(_Complex):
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
        given = {"stride": stride, "padding": padding, "dilation": dilation}
        given |= {"groups": groups, "precision": precision}
        rest = {"bias": bias, "padding_mode": padding_mode, "device": device, "dtype": dtype}
        self._construct((in_channels, out_channels), kernel_size, given, **rest)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """The convolution, in the form that the input has."""
        if not torch.jit.is_scripting():
            return self._convolved(input, None)
        return self._conv_forward(input, self.weight, self.bias)

    def _in_torch(self, x: Any, weight: Any, bias: Any, _: None) -> Any:
        return self._conv_forward(x, weight, bias)


class _Transposed(_Complex):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Any = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
        *,
        precision: str = "float32",
    ) -> None:
        """Without a `dtype`, the parameters have the complex form of torch's default."""
        given = {"stride": stride, "padding": padding, "output_padding": output_padding}
        given |= {"dilation": dilation, "groups": groups, "precision": precision}
        rest = {"bias": bias, "padding_mode": padding_mode, "device": device, "dtype": dtype}
        self._construct((in_channels, out_channels), kernel_size, given, **rest)

    def forward(self, input: torch.Tensor, output_size: list[int] | None = None) -> torch.Tensor:
        """The transposed convolution, in the form that the input has."""
        first = input
        if not torch.jit.is_scripting():
            first = input[0] if is_pair(input) else input
        extras = self._output_padding(
            first,
            output_size,
            self.stride,
            self.padding,
            self.kernel_size,
            len(self.stride),
            self.dilation,
        )
        if not torch.jit.is_scripting():
            return self._convolved(input, extras)
        return self._in_torch(input, self.weight, self.bias, extras)

    def _in_torch(
        self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, extras: list[int]
    ) -> torch.Tensor:
        """TorchScript compiles this."""
        if self.padding_mode != "zeros":
            raise ValueError("a transposed convolution takes only padding_mode='zeros'")
        settings = (self.stride, self.padding, extras, self.groups, self.dilation)
        if len(self.stride) == 1:
            return functional.conv_transpose1d(x, weight, bias, *settings)
        if len(self.stride) == 2:
            return functional.conv_transpose2d(x, weight, bias, *settings)
        return functional.conv_transpose3d(x, weight, bias, *settings)


class ComplexConv1d(_Plain, nn.Conv1d):  # type: ignore[misc]
    """A complex `torch.nn.Conv1d`, which also takes a `(real, imag)` pair."""

    _form = Form(1)


class ComplexConv2d(_Plain, nn.Conv2d):  # type: ignore[misc]
    """A complex `torch.nn.Conv2d`, which also takes a `(real, imag)` pair."""

    _form = Form(2)


class ComplexConv3d(_Plain, nn.Conv3d):  # type: ignore[misc]
    """A complex `torch.nn.Conv3d`, which also takes a `(real, imag)` pair."""

    _form = Form(3)


class ComplexConvTranspose1d(_Transposed, nn.ConvTranspose1d):  # type: ignore[misc]
    """A complex `torch.nn.ConvTranspose1d`, which also takes a `(real, imag)` pair."""

    _form = Form(1, is_transposed=True)


class ComplexConvTranspose2d(_Transposed, nn.ConvTranspose2d):  # type: ignore[misc]
    """A complex `torch.nn.ConvTranspose2d`, which also takes a `(real, imag)` pair."""

    _form = Form(2, is_transposed=True)


class ComplexConvTranspose3d(_Transposed, nn.ConvTranspose3d):  # type: ignore[misc]
    """A complex `torch.nn.ConvTranspose3d`, which also takes a `(real, imag)` pair."""

    _form = Form(3, is_transposed=True)


class PairedConv2d(nn.Module):  # type: ignore[misc]
    """What complexPyTorch's `ComplexConv2d` becomes. It keeps that layer's two real ones."""

    precision = "float32"

    def __init__(self, conv_r: Any, conv_i: Any) -> None:
        super().__init__()
        if type(conv_r) is not nn.Conv2d or not conv_calls.are_alike(conv_r, conv_i):
            raise InputError(
                "conv_r and conv_i must be torch.nn.Conv2d layers without hooks, in float32 or "
                "float64, with the same sizes and settings"
            )
        self.conv_r, self.conv_i = conv_r, conv_i

    def forward(self, input: Any) -> Any:
        """As there, each bias acts on both parts, and the result is always complex64."""
        real, imag = self.conv_r, self.conv_i
        if (y := conv_calls.paired_on_kernels(real, imag, input, self.precision)) is not None:
            return y if is_pair(input) else y.to(torch.complex64)
        x, y = input if is_pair(input) else (input.real, input.imag)
        parts = real(x) - imag(y), real(y) + imag(x)
        return parts if is_pair(input) else parts[0].float() + 1j * parts[1].float()
