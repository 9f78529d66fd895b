"""An FFT along one axis of an array, and the passes that make a whole spectrum.

A line is one 1-D transform of a pass's batch. In memory, a pass removes its axis and puts the modes
first: [modes, the other axes]. So the axis that is transformed next has consecutive points again,
and the last pass leaves [*modes, batch, channels], a matrix at each mode. Shapes and strides always
list the axes as [batch, channels, *grid].
"""

import math
from collections.abc import Sequence

from portable_kernels.ops.spectral.planner.problem import Array, Problem, spectrum_dtype
from portable_kernels.planning.layout import DTYPES, Layout

BATCH, CHANNEL, GRID = range(3)
_LONGEST_SIDE = 512  # of the usual grids


class FftPass:
    """The truncated FFT of a signal along an axis of the grid, or the padded inverse FFT into it.

    `others` are the signal's other axes, in the order that numbers the lines.
    """

    def __init__(
        self, problem: Problem, signal: Array, axis: int, others: Sequence[int], is_inverse: bool
    ) -> None:
        self.signal, self.axis, self.is_inverse = signal, axis, is_inverse
        window, shape = problem.windows[axis], list(signal.layout.shape)
        self.modes, self.complex_bytes = window.modes, problem.complex_bytes
        self.is_grid_of_y = is_inverse != problem.is_backward
        self.lowest = window.lowest + window.shift if self.is_grid_of_y else window.lowest
        self.leaks = problem.leaks and is_inverse and axis == problem.rank - 1
        """The rows must then have an even length, as `pruned_fft.cl` says."""
        self.lines = math.prod(shape[other] for other in others)
        self.length, self.step = shape[GRID + axis], signal.strides[GRID + axis]
        """The points in a line, and the stride between them."""
        self.may_vary = may_vary(self.length, problem.rank)
        self.has_unit_step = self.step == signal.reals or self.length == 1
        self.line_sizes, self.line_strides = _merged(signal, others)
        self.lies_across = not self.has_unit_step and 0 < abs(self.line_strides[0]) < abs(self.step)
        """Whether neighbouring lines are closer in memory than neighbouring points."""
        shape[GRID + axis] = self.modes
        layout = Layout.packed(tuple(shape), spectrum_dtype(problem.real), (GRID + axis, *others))
        self.spectrum = Array(f"{signal.name} after axis {axis}", layout)

    def is_paired(self, radix: int) -> bool:
        """Whether the two real numbers of each column can move as one."""
        signal, evens = self.signal, (self.length // radix, *self.line_strides)
        is_aligned = signal.layout.misalignment % (2 * DTYPES[signal.dtype].itemsize) == 0
        is_even = self.has_unit_step and is_aligned and not any(n % 2 for n in evens)
        return is_even or not signal.is_real


def may_vary(length: int, rank: int) -> bool:
    """Whether an axis looks like that of a recording, whose length changes from call to call."""
    is_round = (length // 3 if length % 3 == 0 else length).bit_count() <= 1
    return (rank == 1 or length > _LONGEST_SIDE) and not is_round


def _merged(signal: Array, axes: Sequence[int]) -> tuple[list[int], list[int]]:
    """The sizes and strides, innermost first, of the fewest axes that reach what these do."""
    sizes: list[int] = []
    strides: list[int] = []
    for axis in reversed(axes):
        size, stride = signal.layout.shape[axis], signal.strides[axis]
        if sizes and stride == sizes[-1] * strides[-1]:
            sizes[-1] *= size
        elif size > 1:
            sizes.append(size)
            strides.append(stride)
    return sizes or [1], strides or [0]


def passes_over(problem: Problem, name: str, is_last_fused: bool) -> tuple[Array, list[FftPass]]:
    """The final spectrum of the source or the target, and the passes there, last axis first.

    It is [*modes, batch, channels], and then the last axis if that is left to the fused kernel.
    """
    signal, passes = problem.arrays[name], []
    grid, order = range(GRID, GRID + problem.rank), signal.layout.order()
    rank = problem.rank - 1 if is_last_fused else problem.rank
    for axis in reversed(range(rank)):
        if axis == 0:
            order = [*grid[:rank], BATCH, CHANNEL, *grid[rank:]]
        others = [other for other in order if other != grid[axis]]
        passes.append(FftPass(problem, signal, axis, others, is_inverse=name == problem.target))
        signal, order = passes[-1].spectrum, [grid[axis], *others]
    return signal, passes
