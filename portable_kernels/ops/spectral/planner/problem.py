"""A spectral convolution as its planner sees it. The backward pass is one too, from dy to dx."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from portable_kernels.planning.arithmetic import ceil_div
from portable_kernels.planning.layout import ALIGNMENT, COMPONENTS, Layout

MOST_RANK = 4
"""The axes of a grid."""
Weights = Literal["per mode", "shared", "separable", "corners"]
"""With "corners", the arrays weight0, weight1 and so on each have one corner of the spectrum. Bit a
of the number says that the frequencies along axis a are the negative ones."""
Convention = Literal["numpy", "neuralop", "neuralop shifted"]
"""Where the frequencies lie. Of a weight with more modes than the grid holds, neuraloperator takes
the middle, rounded down. Its release 2.0.0 is also shifted: along a full axis of odd length, each
frequency of the result is one too low."""


class Window(NamedTuple):
    """The consecutive frequencies that the truncated FFT keeps along an axis."""

    lowest: int
    modes: int
    skipped: int
    """The index of the lowest frequency in the weight."""
    shift: int = 0
    """What is added to each frequency in the forward pass's result."""


def windows_of(
    modes: Sequence[int],
    grid: Sequence[int],
    output_shape: Sequence[int],
    is_real: bool,
    convention: Convention,
) -> tuple[Window, ...]:
    """The frequencies of a weight with these modes that both grids hold."""
    windows = []
    for axis, (count, *lengths) in enumerate(zip(modes, grid, output_shape, strict=True)):
        shorter = min(lengths)
        if is_real and axis == len(modes) - 1:
            windows.append(Window(0, min(count, shorter // 2 + 1 if shorter else 0), 0))
        else:
            kept = min(count, shorter)
            skipped = count // 2 - kept // 2 if convention == "numpy" else (count - kept) // 2
            is_shifted = convention == "neuralop shifted" and shorter > 1 and shorter % 2 == 1
            windows.append(Window(-(kept // 2), kept, skipped, -1 if is_shifted else 0))
    return tuple(windows)


def spectrum_dtype(dtype: str) -> str:
    """The dtype of the spectrum of an array of this dtype."""
    return "complex128" if dtype in ("float64", "complex128") else "complex64"


class Settings(NamedTuple):
    """What a call has besides its arrays."""

    windows: tuple[Window, ...]
    weights: Weights
    grid: tuple[int, ...]
    """The grid of the forward pass's x."""
    leaks: bool = False
    """The inverse FFT imitates cuFFT (see `pruned_fft.cl`). Both last axes must be even."""


class Array:
    """One of the call's arrays, or a spectrum. The kernels see each as real numbers."""

    def __init__(self, name: str, layout: Layout, start: int = 0) -> None:
        self.name, self.layout = name, layout
        self.is_real = layout.dtype not in COMPONENTS
        self.dtype = COMPONENTS.get(layout.dtype, layout.dtype)
        self.reals = 1 if self.is_real else 2
        """The real numbers in an element. `strides` and `start` count them."""
        self.strides = [stride * self.reals for stride in layout.strides]
        self.start = start

    def sliced(self, first: int, count: int) -> "Array":
        """So many items of the batch."""
        layout = self.layout
        address = layout.misalignment + first * layout.strides[0] * layout.itemsize
        layout = layout._replace(shape=(count, *layout.shape[1:]), misalignment=address % ALIGNMENT)
        return Array(self.name, layout, first * self.strides[0])


class Problem:
    """The source goes through a truncated FFT, the CGEMM and an inverse FFT into the target."""

    def __init__(self, settings: Settings, layouts: Mapping[str, Layout]) -> None:
        self.layouts, self.weights, self.leaks = layouts, settings.weights, settings.leaks
        self.is_backward = "dy" in layouts
        self.source, target = ("dy", "dx") if self.is_backward else ("x", "y")
        source = layouts[self.source]
        self.target = target if target in layouts and layouts[target].size else None
        """None if there is nothing to write."""
        self.batch, self.inputs = source.shape[:2]
        self.outputs = layouts[target].shape[1] if target in layouts else 0
        self.source_grid = source.shape[2:]
        self.target_grid = settings.grid if self.is_backward else layouts[target].shape[2:]
        self.is_real = source.dtype not in COMPONENTS
        self.real = COMPONENTS[spectrum_dtype(source.dtype)]
        """The dtype of the arithmetic."""
        self.complex_bytes = 16 if self.real == "float64" else 8
        self.has_modes = source.size > 0 and all(window.modes for window in settings.windows)
        """False if nothing of the source reaches the target."""
        self.rank = len(settings.grid)
        self.windows = settings.windows if self.has_modes else (Window(0, 1, 0),) * self.rank
        """Always with frequency zero, which carries the bias."""
        self.modes = math.prod(window.modes for window in self.windows)
        self.outer_modes = self.modes // self.windows[-1].modes
        """Those of all axes but the last."""
        self.arrays = {name: Array(name, layout) for name, layout in layouts.items()}
        """In a slice, x and y are cut to its items. `layouts` always has the whole call's."""

    @property
    def may_be_sliced(self) -> bool:
        """Whether x and y are all that spans the batch, and only FFT passes touch them."""
        is_forward = not self.is_backward and "spectrum" not in self.layouts
        return is_forward and self.has_modes and self.target is not None and self.rank > 1

    def slices(self, count: int) -> list["Problem"]:
        """The problem on up to `count` parts of the batch, the largest first."""
        if count == 1 or not self.may_be_sliced:
            return [self]
        slices, size = [], ceil_div(self.batch, count)
        for first in range(0, self.batch, size):
            part = copy.copy(self)
            part.batch = min(size, self.batch - first)
            sliced = {name: self.arrays[name].sliced(first, part.batch) for name in ("x", "y")}
            part.arrays = self.arrays | sliced
            slices.append(part)
        return slices

    def zero_mode(self, axes: slice = slice(None)) -> int:
        """The flat index of y's frequency zero among the modes of these axes."""
        flat = 0
        for window in self.windows[axes]:
            flat = flat * window.modes - window.lowest - window.shift
        return flat

    def has(self, name: str) -> bool:
        """Whether the call has this array, and that has elements."""
        return name in self.layouts and self.layouts[name].size > 0
