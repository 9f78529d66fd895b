"""The arguments that all FFT kernels have in common."""

import math

from portable_kernels.ops.spectral.planner.context import Context
from portable_kernels.ops.spectral.planner.fft_pass import FftPass
from portable_kernels.ops.spectral.planner.problem import MOST_RANK, Problem
from portable_kernels.planning.plan import Scalar, whole

LINE_AXES = MOST_RANK + 1
"""The most axes that number the lines: the batch, the channels, and all but one of the grid's."""


def axis(context: Context, fft: FftPass) -> list[Scalar]:
    """AXIS_PARAMETERS of `twiddles.cl`."""
    problem = context.problem
    length = (problem.target_grid if fft.is_inverse else problem.source_grid)[fft.axis]
    doubled = problem.is_real and fft.axis == problem.rank - 1 and fft.is_grid_of_y
    nyquist = 0 if length % 2 else length // 2
    return [
        *whole(length, fft.lowest, fft.modes, nyquist, doubled),
        *context.builder.reals(1 if fft.is_grid_of_y else 1 / length, math.pi / 2 / length),
        *context.builder.indices(fft.step),
    ]


def lines(context: Context, fft: FftPass) -> list[Scalar]:
    """LINES_PARAMETERS of `lines.cl`."""
    sizes = (*fft.line_sizes, *[1] * LINE_AXES)[: LINE_AXES - 1]
    strides = (*fft.line_strides, *[0] * LINE_AXES)[:LINE_AXES]
    return context.builder.indices(fft.signal.start, fft.lines, *sizes, *strides)


def bias(context: Context, adds: bool) -> tuple[str, int, list[Scalar]]:
    """As `bias_of`, with all of BIAS_PARAMETERS. The spectrum is [*modes, batch, channels]."""
    problem = context.problem
    dtype, reals, stride = bias_of(problem, adds)
    count = problem.batch * problem.outputs
    first = problem.zero_mode(slice(1, None)) * count
    return dtype, reals, context.builder.indices(stride, problem.outputs, first, count)


def bias_of(problem: Problem, adds: bool) -> tuple[str, int, int]:
    """The dtype of the bias's real numbers, BIAS_REALS of `bias.cl`, and the bias's stride."""
    if not adds or not problem.has("bias"):
        return problem.real, 0, 0
    array = problem.arrays["bias"]
    return array.dtype, array.reals, array.strides[0]
