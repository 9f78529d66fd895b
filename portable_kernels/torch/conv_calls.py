"""The calls in which a complex convolution's layer takes the kernels.

A layer here is anything with the settings of one of torch's six convolutions.
"""

import math
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from portable_kernels.backends.arrays import torch_internals
from portable_kernels.ops.complex_conv import api
from portable_kernels.ops.complex_conv.planner.config import MEASURED
from portable_kernels.torch import fallback

PLAIN = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)

_FUNCTIONS = (
    (api.complex_conv1d, api.complex_conv2d, api.complex_conv3d),
    (api.complex_conv_transpose1d, api.complex_conv_transpose2d, api.complex_conv_transpose3d),
)
_PARTS = (torch.float32, torch.float64)
_SETTINGS = (
    "kernel_size",
    "stride",
    "padding",
    "output_padding",
    "dilation",
    "groups",
    "padding_mode",
)
# The kernels save traffic, and the vendors' real ones have faster arithmetic. So these limit the
# intensity: the products for each number that is read or written.
_MOST_INTENSITY_ON_CPU, _MOST_INTENSITY_ON_GPU = 64, 320
_WINOGRAD_CHANNELS = MEASURED["winograd_from"]["channels"]  # from which we have fewer products
_PRODUCTS_PER_THREAD = 2**27  # which outlast the spinning of torch's threads on a CPU
_FEW_PRODUCTS = 2**31  # which take a GPU less time than torch needs for its many launches


def _is_faster(layer: Any, x: Any, precision: str) -> bool:
    inputs, outputs = layer.in_channels // layer.groups, layer.out_channels // layer.groups
    taps, phases = math.prod(layer.kernel_size), math.prod(layer.stride)
    intensity = (
        inputs * outputs * taps / max(inputs + outputs * (phases if layer.transposed else 1), 1)
    )
    if fallback.is_transformed():
        return False
    products = fallback.local_elements(x) * outputs * taps // (1 if layer.transposed else phases)
    if x.is_cpu:
        if intensity <= _MOST_INTENSITY_ON_CPU:
            return bool(inputs > 1 or layer.groups == 1)
        axes = zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)
        takes_winograd = (3, 1, 1) in list(axes) and min(inputs, outputs) >= _WINOGRAD_CHANNELS
        return bool(takes_winograd and products >= _PRODUCTS_PER_THREAD * torch.get_num_threads())
    if intensity <= _MOST_INTENSITY_ON_GPU or precision == "tf32":
        return True
    if x.is_cuda and x.dtype in (torch.complex64, torch.float32) and not _rounds_to_tf32():
        return True
    return bool(products <= _FEW_PRODUCTS)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _rounds_to_tf32() -> bool:
    """Whether cuDNN may, as it does by default."""
    return bool(torch.backends.cudnn.conv.fp32_precision == "tf32")


def is_wanted(layer: Any, x: Any, precision: str) -> bool:
    """Whether a call on x, which may be a pair, should take the kernels."""
    return fallback.is_wanted(
        api.parts_of("input", x)[0], lambda x: _is_faster(layer, x, precision)
    )


def is_pair(x: Any) -> bool:
    """Whether it is `(real, imag)`."""
    return isinstance(x, tuple | list)


def on_kernels(
    layer: Any, x: Any, weight: Any, bias: Any, precision: str, output_padding: Any = None
) -> Any:
    """The layer's result with these parameters, or None if the call falls back."""
    tensors = []
    for argument in (x, weight, bias):
        dtypes = _PARTS if is_pair(argument) else fallback.COMPLEXES
        own = [part for part in api.parts_of("input", argument) if part is not None]
        if not all(isinstance(part, torch.Tensor) and part.dtype in dtypes for part in own):
            return None
        tensors += own
    if layer.transposed and layer.padding_mode != "zeros":  # which torch refuses
        return None

    def kernels(device: str | None) -> Any:
        parts, padding = tensors[: 1 + is_pair(x)], layer.padding
        if layer.padding_mode != "zeros":
            margins, padding = layer._reversed_padding_repeated_twice, 0
            parts = [functional.pad(part, margins, layer.padding_mode) for part in parts]
        settings = {"dilation": layer.dilation, "groups": layer.groups, "precision": precision}
        if layer.transposed:
            settings["output_padding"] = output_padding or layer.output_padding
        function = _FUNCTIONS[int(layer.transposed)][len(layer.kernel_size) - 1]
        arrays = (parts if is_pair(x) else parts[0], weight, bias)
        return function(*arrays, layer.stride, padding, **settings, device=device)

    return fallback.attempt(kernels, tensors)


def paired_on_kernels(real: Any, imag: Any, x: Any, precision: str) -> Any:
    """`real(x.real) - imag(x.imag) + i (real(x.imag) + imag(x.real))`, or None."""

    def is_faster(x: Any) -> bool:
        """Under autocast the real layers work in a half type."""
        is_usual = type(real) in PLAIN + TRANSPOSED and (x.is_cpu or x.is_cuda or x.is_xpu)
        if not is_usual or torch.is_autocast_enabled(x.device.type):
            return False
        return _is_faster(real, x, precision)

    if not (fallback.is_wanted(api.parts_of("input", x)[0], is_faster) and are_alike(real, imag)):
        return None
    bias = None if real.bias is None else (real.bias - imag.bias, real.bias + imag.bias)
    return on_kernels(real, x, (real.weight, imag.weight), bias, precision)


def _is_watched(layer: Any) -> bool:
    """Whether something depends on the layer's being called."""
    forward = layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer)
    backward = layer._backward_hooks or layer._backward_pre_hooks
    return bool(forward or backward or torch_internals.has_global_module_hooks())


def are_alike(real: Any, imag: Any) -> bool:
    """Whether two layers are the parts of one, without hooks."""
    if type(real) not in PLAIN + TRANSPOSED or type(imag) is not type(real):
        return False

    def traits(layer: Any) -> list[Any]:
        arrays = [(p.shape, p.dtype) for p in (layer.weight, layer.bias) if p is not None]
        return [*arrays, *(getattr(layer, name) for name in _SETTINGS)]

    is_able = real.weight.dtype in _PARTS
    return is_able and not (_is_watched(real) or _is_watched(imag)) and traits(real) == traits(imag)
