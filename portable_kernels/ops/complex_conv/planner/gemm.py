"""The implicit GEMM, the one form that the kernels compute. See `implicit_gemm.cl`."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from portable_kernels.planning.arithmetic import ceil_div, clamp, round_up

MOST_COUNTED = 2**30
"""The largest M or K of one launch. It leaves 32 bits room for a tile that overshoots."""
MOST_SPLITS = 1024
_LONGEST = 2**14  # the K that a kernel sums, a block at a time, within float32's usual error


@dataclass(frozen=True)
class Offset:
    """An offset in elements. For a pair of arrays, that of the imaginary parts may differ."""

    real: int = 0
    imag: int = 0

    def __add__(self, other: "Offset") -> "Offset":
        return Offset(self.real + other.real, self.imag + other.imag)

    def __mul__(self, count: int) -> "Offset":
        return Offset(self.real * count, self.imag * count)

    def __abs__(self) -> int:
        return max(abs(self.real), abs(self.imag))


class Axis(NamedTuple):
    """An axis of M or of K. Both have one more than x's image."""

    size: int
    x: Offset = Offset()
    other: Offset = Offset()
    """The stride in y for an axis of M, and in w for an axis of K."""
    along: int = 0
    step: int = 0
    """A step of its own passes so many pixels, `along` that axis of x's image."""

    def step_along(self, image_axis: int) -> int:
        """The pixels that a step passes along any axis of the image."""
        return self.step if self.along == image_axis else 0


class Matrix(NamedTuple):
    """x, w, y or the bias: its first element, and its strides along the groups and along N."""

    names: tuple[str, ...] = ()
    """One complex array, or two real ones. Without any, x is all ones."""
    start: Offset = Offset()
    group: Offset = Offset()
    n_stride: Offset = Offset()


def ordered(axes: Iterable[Axis], count: int) -> tuple[Axis, ...]:
    """Exactly so many axes, with the smallest stride in x last."""
    kept = sorted((axis for axis in axes if axis.size != 1), key=lambda axis: -abs(axis.x))
    return (*[Axis(1)] * (count - len(kept)), *kept)


def is_flat(axes: Iterable[Axis], stride: str) -> bool:
    """Whether a flat index times the last axis's `stride`, "x" or "other", is the offset."""
    steps = [(axis.size, getattr(axis, stride)) for axis in axes if axis.size > 1]
    return all(outer == inner * size for (_, outer), (size, inner) in pairwise(steps))


@dataclass(frozen=True)
class Gemm:
    """y[m, n] = bias[n] + the sum over k of x[m, k] w[k, n], in each group."""

    x: Matrix
    w: Matrix
    y: Matrix
    m_axes: tuple[Axis, ...]
    k_axes: tuple[Axis, ...]
    groups: int
    n: int
    origin: tuple[int, ...]
    """The pixel of x's image at m = k = 0."""
    image: tuple[int, ...]
    """That image's size. It has two axes or three."""
    conjugates: str = ""
    """The matrix whose conjugate is taken: "x", "w" or none."""
    bias: Matrix = Matrix()  # noqa: RUF009
    adds: bool = False
    """The result is added to y, which holds the sum over an earlier part of K."""

    @property
    def m(self) -> int:
        """The rows of y in a group."""
        return math.prod(axis.size for axis in self.m_axes)

    @property
    def k(self) -> int:
        """The length of each sum."""
        return math.prod(axis.size for axis in self.k_axes)

    @property
    def results(self) -> int:
        """Elements of y."""
        return self.groups * self.n * self.m

    @property
    def is_padded(self) -> bool:
        """Whether some element of x lies outside the image."""
        for along, (first, size) in enumerate(zip(self.origin, self.image, strict=True)):
            moves = [axis.step_along(along) * (axis.size - 1) for axis in self.m_axes + self.k_axes]
            low = first + sum(move for move in moves if move < 0)
            high = first + sum(move for move in moves if move > 0)
            if low < 0 or high >= size:
                return True
        return False

    @property
    def reach(self) -> int:
        """The largest offset that a kernel computes, even for an element outside the image."""
        reaches = []
        for matrix, steps in (
            (self.x, [(axis.size, axis.x) for axis in self.m_axes + self.k_axes]),
            (self.w, [(axis.size, axis.other) for axis in self.k_axes]),
            (self.y, [(axis.size, axis.other) for axis in self.m_axes]),
            (self.bias, [(self.groups * self.n, self.bias.n_stride)]),
        ):
            steps += [(self.groups, matrix.group), (self.n, matrix.n_stride)]
            reaches.append(abs(matrix.start) + sum(max(n - 1, 1) * abs(s) for n, s in steps))
        return max(reaches)

    @property
    def has_groups_inner(self) -> bool:
        """Whether the groups have the smallest stride, as in channels-last depthwise layers."""
        first = next(matrix for matrix in (self.x, self.w, self.y) if matrix.names)
        axes = [axis for axis in self.m_axes + self.k_axes if axis.size > 1]
        strides = [abs(axis.x) for axis in axes if axis.step or not self.x.names]
        return abs(first.group) > 0 and all(abs(first.group) < stride for stride in strides)

    def tile_count(self, tile_m: int, tile_n: int, tile_groups: int = 1) -> int:
        """The tiles of this size, at least one."""
        in_group = ceil_div(self.m, tile_m) * ceil_div(self.n, tile_n)
        return max(in_group * ceil_div(self.groups, tile_groups), 1)

    def splits_for(self, tiles: int, groups: int, shortest: int, longest: int = _LONGEST) -> int:
        """The split-K that makes so many work-groups of the tiles, with a K between the limits."""
        filling = min(groups // tiles, self.k // shortest)
        return clamp(max(filling, ceil_div(self.k, longest)), 1, MOST_SPLITS)

    def split(self, splits: int, tile_k: int, workspace: int) -> tuple[int, int]:
        """The K of one split, and the number of splits: `splits` if K and the workspace allow.

        The first split needs no workspace, since it writes to the result.
        """
        room = workspace // self.results if 0 < self.results <= MOST_COUNTED else 0
        k = max(self.k, 1)
        size = round_up(ceil_div(k, min(splits, room + 1)), tile_k)
        return size, ceil_div(k, size)

    def moved(self, axis: Axis, steps: int) -> tuple[int, ...]:
        """The origin, after so many steps of an axis."""
        return tuple(at + axis.step_along(along) * steps for along, at in enumerate(self.origin))

    def in_parts(self) -> list["Gemm"]:
        """The GEMM, halved as often as it takes for M and K to fit one launch."""
        if self.m > MOST_COUNTED:
            first, second = self._halves("m_axes", "y")
        elif self.k > MOST_COUNTED:
            first, second = self._halves("k_axes", "w")
            second = replace(second, adds=True)
        else:
            return [self]
        return first.in_parts() + second.in_parts()

    def _halves(self, side: str, other: str) -> Iterator["Gemm"]:
        """Cuts the outermost axis of this side, which runs through x and the other matrix."""
        axes, matrix = getattr(self, side), getattr(self, other)
        number, axis = next((number, axis) for number, axis in enumerate(axes) if axis.size > 1)
        half = axis.size // 2
        for start, size in ((0, half), (half, axis.size - half)):
            changes = {
                side: (*axes[:number], axis._replace(size=size), *axes[number + 1 :]),
                other: matrix._replace(start=matrix.start + axis.other * start),
                "x": self.x._replace(start=self.x.start + axis.x * start),
                "origin": self.moved(axis, start),
            }
            yield replace(self, **changes)
