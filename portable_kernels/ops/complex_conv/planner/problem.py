"""The forward pass and each gradient as implicit GEMMs."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from portable_kernels.ops.complex_conv.planner.gemm import Axis, Gemm, Matrix, Offset, ordered
from portable_kernels.planning.arithmetic import ceil_div
from portable_kernels.planning.layout import COMPONENTS, Layout

IMAG = "_imag"
"""Ends the name of a pair's second array."""
Sizes = Sequence[int]


class Settings(NamedTuple):
    """What a call has besides its arrays. Each tuple has a number for each axis of the image."""

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    """Before the image. What follows it shows in the size of the result."""
    dilation: tuple[int, ...]
    groups: int
    precision: str
    is_transposed: bool


class _View(NamedTuple):
    """One group of a complex array or of a pair. It is a batch of 2-D or 3-D images."""

    names: tuple[str, ...]
    shape: tuple[int, ...]
    strides: tuple[Offset, ...]
    group: Offset
    """The stride from one group to the next."""
    start: Offset = Offset()

    def transposed(self) -> "_View":
        """With its first two axes exchanged."""
        shape = (self.shape[1], self.shape[0], *self.shape[2:])
        strides = (self.strides[1], self.strides[0], *self.strides[2:])
        return self._replace(shape=shape, strides=strides)

    def sliced(self, first: Sizes, step: Sizes) -> "_View":
        """Its pixels from the `first` on, `step` apart."""
        shape, strides, start = list(self.shape), list(self.strides), self.start
        for axis in range(2, len(shape)):
            start += strides[axis] * first[axis - 2]
            shape[axis] = ceil_div(shape[axis] - first[axis - 2], step[axis - 2])
            strides[axis] *= step[axis - 2]
        return self._replace(shape=tuple(shape), strides=tuple(strides), start=start)


class Problem:
    """One call, forward or backward. An image of one axis is a single row here."""

    def __init__(self, settings: Settings, layouts: Mapping[str, Layout]) -> None:
        self.settings, self.layouts = settings, layouts
        self.is_backward = "dy" in layouts
        dtype = layouts["input"].dtype
        self.is_double = COMPONENTS.get(dtype, dtype) == "float64"
        self.complex_bytes = 16 if self.is_double else 8
        self.output = layouts["dy" if self.is_backward else "y"]
        self.workspace = layouts["weight"].size + self.output.size
        """The complex numbers that the split-K workspace may hold."""
        self._rank = len(settings.stride)
        row = 2 - min(self._rank, 2)
        self._stride, self._dilation = (1,) * row + settings.stride, (1,) * row + settings.dilation
        self._origin = (0,) * row + tuple(-margin for margin in settings.padding)

    @property
    def is_one_gemm(self) -> bool:
        """Whether it is the forward pass of a convolution that is not transposed."""
        return not (self.is_backward or self.settings.is_transposed)

    @property
    def multiplications(self) -> int:
        """Those of the forward pass."""
        windows = self.layouts["input"] if self.settings.is_transposed else self.output
        return windows.size * math.prod(self.layouts["weight"].shape[1:])

    def gemms(self) -> list[Gemm]:
        """All that the call computes, in order. A GEMM without x is a plain sum over w."""
        x, w, gemms = self._view("input"), self._view("weight"), list[Gemm]()
        forward, adjoint = self._gathering, self._scattering
        if self.settings.is_transposed:
            forward, adjoint = adjoint, forward
        if not self.is_backward:
            gemms += (replace(gemm, bias=self._bias()) for gemm in forward(x, w, self._view("y")))
        if "dinput" in self.layouts:
            parts = adjoint(self._view("dy"), w, self._view("dinput"))
            gemms += (replace(gemm, conjugates="w") for gemm in parts)
        if "dweight" in self.layouts:
            gemms.append(self._weight_gradient())
        if "dbias" in self.layouts:  # each channel is a group with M = N = 1
            dy, (names, (step,)) = self._view("dy"), self._parts("dbias")
            pixels, sums = Matrix(dy.names, group=dy.strides[1]), Matrix(names, group=step)
            channels = self.layouts["dbias"].size
            gemms.append(self._without_x(pixels, sums, [], _pixels(dy), channels, 1))
        return [part for gemm in gemms for part in gemm.in_parts()]

    def _parts(self, name: str) -> tuple[tuple[str, ...], tuple[Offset, ...]]:
        """The names and the strides of a complex array or of a pair."""
        names = (name, name + IMAG) if name + IMAG in self.layouts else (name,)
        real, imag = self.layouts[name], self.layouts[names[-1]]
        steps = zip(real.shape, real.strides, imag.strides, strict=True)
        return names, tuple(Offset(one, other) if n > 1 else Offset() for n, one, other in steps)

    def _view(self, name: str) -> _View:
        (names, strides), shape = self._parts(name), list(self.layouts[name].shape)
        if len(shape) == self._rank + 1:  # an image without a batch
            shape, strides = [1, *shape], (Offset(), *strides)
        if self._rank == 1:
            shape, strides = [*shape[:2], 1, shape[2]], (*strides[:2], Offset(), strides[2])
        grouped = 0 if name in ("weight", "dweight") else 1
        shape[grouped] //= self.settings.groups
        return _View(names, tuple(shape), strides, strides[grouped] * shape[grouped])

    def _bias(self) -> Matrix:
        """The kernels read even a complex bias as two arrays of real numbers."""
        if "bias" not in self.layouts:
            return Matrix()
        names, (step,) = self._parts("bias")
        if len(names) == 2:
            return Matrix(names, n_stride=step)
        return Matrix(names, Offset(0, 1), n_stride=step * 2)

    def _correlation(
        self, x: _View, w: _View, y: _View, origin: tuple[int, ...], stride: Sizes, dilation: Sizes
    ) -> Gemm:
        """M is y's pixels, and K is w's channels and taps. The first tap starts at `origin`."""
        pixels, taps = _spanning(0, x, y, stride), _spanning(1, x, w, dilation)
        if 0 in x.shape:  # there is only padding to read
            taps = ordered([Axis(0)], len(taps))
        x_start = sum((step * at for step, at in zip(x.strides[2:], origin, strict=True)), Offset())
        matrices = (
            Matrix(x.names, x_start, x.group),
            Matrix(w.names, w.start, w.group, w.strides[0]),
            Matrix(y.names, y.start, y.group, y.strides[1]),
        )
        return Gemm(*matrices, pixels, taps, self.settings.groups, w.shape[0], origin, x.shape[2:])

    def _without_x(
        self, w: Matrix, y: Matrix, m: list[Axis], k: list[Axis], groups: int, n: int
    ) -> Gemm:
        rank = len(self._origin)
        axes = ordered(m, rank + 1), ordered(k, rank + 1)
        return Gemm(Matrix(), w, y, *axes, groups, n, (0,) * rank, (1,) * rank)

    def _gathering(self, x: _View, w: _View, y: _View) -> Iterator[Gemm]:
        """Each pixel of y sums a window of x."""
        yield self._correlation(x, w, y, self._origin, self._stride, self._dilation)

    def _scattering(self, x: _View, w: _View, y: _View) -> Iterator[Gemm]:
        """The transpose of that: a GEMM for each phase of the stride. None multiplies a zero.

        Tap t of x's pixel i reaches y's pixel `i * stride + t * dilation - padding`. So along an
        axis, a phase is y's pixels `first`, `first + stride`, ..., and the taps that reach those.
        """
        w, tap_steps, x_steps, phases, has_gaps = w.transposed(), [], [], [], False
        for stride, dilation, origin, taps, size in zip(
            self._stride, self._dilation, self._origin, w.shape[2:], y.shape[2:], strict=True
        ):
            tap_steps.append(stride // math.gcd(stride, dilation))
            x_steps.append(-dilation // math.gcd(stride, dilation))
            own = []
            for tap in range(min(tap_steps[-1], taps)):
                shift, first = divmod(tap * dilation + origin, stride)
                if first < size:
                    own.append((first, tap, -shift))
            phases.append(own)
            has_gaps |= len(own) < min(stride, size)
        if has_gaps:  # no tap reaches some pixels, which a GEMM with K = 0 writes
            zeros, groups = Matrix(y.names, Offset(), y.group, y.strides[1]), self.settings.groups
            yield self._without_x(Matrix(), zeros, _pixels(y), [Axis(0)], groups, y.shape[1])
        for phase in itertools.product(*phases):
            first_pixel, first_tap, start = zip(*phase, strict=True)
            own_w, own_y = w.sliced(first_tap, tap_steps), y.sliced(first_pixel, self._stride)
            yield self._correlation(x, own_w, own_y, start, [1] * len(phases), x_steps)

    def _weight_gradient(self) -> Gemm:
        """The array that has a pixel for each window is the filter. The sum is over the batch."""
        names = ("dy", "input") if self.settings.is_transposed else ("input", "dy")
        x, w, y = (self._view(name).transposed() for name in (*names, "dweight"))
        gemm = self._correlation(x, w, y, self._origin, self._dilation, self._stride)
        return replace(gemm, conjugates="w" if self.settings.is_transposed else "x")


def _pixels(array: _View) -> list[Axis]:
    axes = (0, *range(2, len(array.shape)))
    return [Axis(array.shape[axis], array.strides[axis], array.strides[axis]) for axis in axes]


def _spanning(axis: int, x: _View, other: _View, steps: Sizes) -> tuple[Axis, ...]:
    """This axis of both arrays, and the other's pixels, which lie `steps` apart in x."""
    axes = [Axis(other.shape[axis], x.strides[axis], other.strides[axis])]
    for along, step in enumerate(steps):
        own = along + 2
        axes.append(Axis(other.shape[own], x.strides[own] * step, other.strides[own], along, step))
    return ordered(axes, len(axes))
