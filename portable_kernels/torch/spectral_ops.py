"""The operators of a converted spectral layer, which imitate neuraloperator's arithmetic."""

from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

from portable_kernels.core.parameters import DType, Size
from portable_kernels.errors import InputError, check_among
from portable_kernels.extend import Call, ComplexArray, operator
from portable_kernels.ops.spectral.batching import attach_batching
from portable_kernels.ops.spectral.gradients import attach_gradients
from portable_kernels.ops.spectral.op import spectral_conv, spectral_conv_backward
from portable_kernels.ops.spectral.planner import PLANNER
from portable_kernels.ops.spectral.planner.problem import Convention, windows_of
from portable_kernels.planning.layout import COMPONENTS
from portable_kernels.torch.neuralop_probe import irfft_leaks

_operator = partial(operator, planner=PLANNER, internal=True)


@_operator(outputs=spectral_conv.declaration.outputs, planned_as="spectral_conv")
def _converted_spectral_conv(
    x: ComplexArray,
    weight: ComplexArray,
    bias: ComplexArray | None,
    modes: Sequence[int] | None,
    output_shape: Sequence[Size] | None,
    separable: bool,
    keeps_spectrum: bool,
    convention: str,
    irfft_dtype: DType | None,
) -> Call:
    """`irfft_dtype` is that of any spectrum which the layer gave to `irfftn` unmended."""
    own = (modes, output_shape, separable, keeps_spectrum)
    call = spectral_conv.declaration.function(x, weight, bias, *own)
    y = call.outputs["y"]
    settings = _placed(call.settings, y, weight, modes, bias is not None, convention)
    if irfft_dtype is not None and x.kind in ("cuda", "xpu"):
        settings = settings._replace(leaks=irfft_leaks(y.shape, irfft_dtype, x.array.device))
    return Call(call.outputs, settings)


@_operator(outputs=spectral_conv_backward.declaration.outputs, planned_as="spectral_conv_backward")
def _converted_spectral_conv_backward(
    dy: ComplexArray,
    weight: ComplexArray,
    spectrum: ComplexArray | None,
    grid: Sequence[Size],
    modes: Sequence[int] | None,
    separable: bool,
    wants_x: bool,
    bias_dtype: DType | None,
    convention: str,
    irfft_dtype: DType | None,
) -> Call:
    own = (grid, modes, separable, wants_x, bias_dtype)
    call = spectral_conv_backward.declaration.function(dy, weight, spectrum, *own)
    settings = _placed(call.settings, dy, weight, modes, bias_dtype is not None, convention)
    return Call(call.outputs, settings)


def _placed(
    settings: Any,
    y: ComplexArray,
    weight: ComplexArray,
    modes: Any,
    has_bias: bool,
    convention: Any,
) -> Any:
    """The settings with the frequencies where `convention` has them. A traced call has none."""
    if settings is None:
        return None
    check_among("convention", convention, get_args(Convention))
    counts = modes or weight.shape[-len(settings.grid) :]
    windows = windows_of(counts, settings.grid, y.shape[2:], y.dtype not in COMPONENTS, convention)
    if has_bias and any(w.shift and w.lowest + w.shift + w.modes <= 0 for w in windows):
        raise InputError(
            "a shifted axis of fewer than three modes takes no bias; add it afterwards"
        )
    return settings._replace(windows=windows)


attach_batching(_converted_spectral_conv, _converted_spectral_conv_backward)
attach_gradients(
    _converted_spectral_conv, _converted_spectral_conv_backward, "convention", "irfft_dtype"
)
