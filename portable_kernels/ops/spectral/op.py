"""Both passes of the spectral convolution, as torch takes them.

The forward pass can keep the truncated spectrum of x, as `[*modes, B, Cin]`, which is all that the
weight's gradient needs of x. A separable weight is `[C, *modes]`.
"""

from collections.abc import Sequence

from portable_kernels.backends.arrays.operands import least
from portable_kernels.core.family import Family
from portable_kernels.core.parameters import DType, Size
from portable_kernels.extend import Call, ComplexArray
from portable_kernels.ops.spectral import arguments, cases
from portable_kernels.ops.spectral.planner import PLANNER
from portable_kernels.ops.spectral.planner.problem import spectrum_dtype
from portable_kernels.planning.layout import COMPONENTS

_family = Family(__package__, planner=PLANNER)


@_family.operator(outputs=("dx", "dweight", "dbias"))
def spectral_conv_backward(
    dy: ComplexArray,
    weight: ComplexArray,
    spectrum: ComplexArray | None,
    grid: Sequence[Size],
    modes: Sequence[int] | None,
    separable: bool,
    wants_x: bool,
    bias_dtype: DType | None,
) -> Call:
    """The gradients of x on this grid, of the weight if there is a spectrum, and of a bias."""
    rank = arguments.check_rank("dy", dy.shape)
    kind, channels, counts = arguments.check_weight(weight, modes, rank, separable)
    batch, shape, bias = dy.shape[0], dy.shape[2:], str(bias_dtype).removeprefix("torch.")
    settings = None
    if not dy.is_traced:
        arguments.check_channels(dy, channels[1], "gives")
        grid = arguments.check_sizes("grid", grid, rank)
        settings = arguments.settings_of(kind, channels, counts, grid, shape, dy.dtype)
        if spectrum is not None:
            kept = _kept_modes(counts, grid, shape, dy.dtype)
            arguments.check_spectrum(spectrum, (*kept, batch, channels[0]), dy.dtype)
        if bias_dtype is not None:
            arguments.check_bias(channels[1:], bias, channels[1], dy.dtype)
    outputs = {}
    if wants_x:
        outputs["dx"] = dy.like((batch, channels[0], *grid))
    if spectrum is not None:
        outputs["dweight"] = dy.like(weight.shape, weight.dtype)
    if bias_dtype is not None:
        outputs["dbias"] = dy.like(channels[1:], bias)
    return Call(outputs, settings)


@_family.operator(outputs=("y", "spectrum"), backward=spectral_conv_backward, flags=cases.stand_ins)
def spectral_conv(
    x: ComplexArray,
    weight: ComplexArray,
    bias: ComplexArray | None,
    modes: Sequence[int] | None,
    output_shape: Sequence[Size] | None,
    separable: bool,
    keeps_spectrum: bool,
) -> Call:
    """The truncated FFT, the CGEMM and the padded inverse FFT."""
    rank = arguments.check_rank("x", x.shape)
    kind, channels, counts = arguments.check_weight(weight, modes, rank, separable)
    grid = x.shape[2:]
    shape = grid if output_shape is None else output_shape
    settings = None
    if not x.is_traced:
        arguments.check_channels(x, channels[0], "takes")
        shape = grid if output_shape is None else arguments.check_sizes("output_shape", shape, rank)
        settings = arguments.settings_of(kind, channels, counts, grid, shape, x.dtype)
        if bias is not None:
            arguments.check_bias(bias.shape, bias.dtype, channels[1], x.dtype)
    outputs = {"y": x.like((x.shape[0], channels[1], *shape))}
    if keeps_spectrum:
        kept = _kept_modes(counts, grid, shape, x.dtype)
        outputs["spectrum"] = x.like((*kept, *x.shape[:2]), spectrum_dtype(x.dtype))
    return Call(outputs, settings)


def _kept_modes(
    modes: Sequence[int], grid: Sequence[int], output_shape: Sequence[int], dtype: str
) -> list[int]:
    """Those that both grids hold. The sizes may be torch's symbols."""
    held = list(map(least, grid, output_shape))
    if dtype not in COMPONENTS:
        held[-1] = least(held[-1], held[-1] // 2 + 1)
    return list(map(least, modes, held))
