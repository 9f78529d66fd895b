"""A normalisation as its kernel sees it: axes that are kept and axes that are reduced."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from portable_kernels.errors import InputError
from portable_kernels.planning.layout import Layout

ARRAYS = ("x", "residual", "weight", "bias", "y", "sum")
"""The kernel's arrays, in the order of its parameters and of its `Offsets`."""
PARAMETERS = ("weight", "bias")
"""The arrays that span only the reduced axes."""

_MOST_AXES = 16  # each costs up to 56 of the 1024 bytes of arguments that OpenCL guarantees


class Settings(NamedTuple):
    """The arguments of a call other than its arrays."""

    axes: tuple[int, ...]
    centre: bool
    divisor: Literal["INSIDE_SQRT", "OUTSIDE_SQRT", "NO_DIVISOR"]
    eps: float


class Axis(NamedTuple):
    """An axis and the stride of each array along it, in elements."""

    size: int
    strides: Mapping[str, int]


@dataclass(frozen=True)
class Problem:
    """A call with its axes merged where possible and sorted by x's strides, outermost first."""

    settings: Settings
    layouts: Mapping[str, Layout]
    kept: tuple[Axis, ...]
    reduced: tuple[Axis, ...]
    across: bool
    """Neighbours in memory belong to different rows, as when the channels of NCHW are reduced."""

    @property
    def rows(self) -> int:
        """How many sets of elements are normalised."""
        return math.prod(axis.size for axis in self.kept)

    @property
    def width(self) -> int:
        """How many elements are normalised together."""
        return math.prod(axis.size for axis in self.reduced)

    @property
    def inner(self) -> Axis:
        """The axis along which packs are loaded."""
        return self.kept[-1] if self.across else self.reduced[-1]

    @property
    def is_plain(self) -> bool:
        """Whether a row is one run of evenly spaced elements that packs go along."""
        return not self.across and len(self.reduced) == 1

    @property
    def itemsize(self) -> int:
        """Bytes in an element of x."""
        return self.layouts["x"].itemsize

    def teams(self, vector: int) -> int:
        """How many teams the rows need, if a pack has `vector` elements."""
        if not self.across:
            return self.rows
        return math.prod(axis.size for axis in self.kept[:-1]) * -(-self.inner.size // vector)

    def packs(self, vector: int) -> int:
        """The most whole packs that a team has to read."""
        return self.width if self.across else self.width // vector


def make_problem(settings: Settings, layouts: Mapping[str, Layout]) -> Problem:
    """Sorts and merges the axes of a call."""
    x = layouts["x"]
    strides = {
        name: (0,) * (len(x.shape) - len(layout.shape)) + layout.strides
        for name, layout in layouts.items()
    }
    # Axes along which x is broadcast go outermost; those of size 1 need no index at all.
    order = [axis for axis in x.order() if x.shape[axis] != 1]
    order.sort(key=lambda axis: x.strides[axis] != 0)
    kept: list[Axis] = []
    reduced: list[Axis] = []
    for number in order:
        axis = Axis(x.shape[number], {name: steps[number] for name, steps in strides.items()})
        _append(reduced if number in settings.axes else kept, axis)
    if len(kept) + len(reduced) > _MOST_AXES:
        raise InputError(
            f"x of shape {x.shape} has {len(kept) + len(reduced)} axes that cannot be merged, and "
            f"the limit is {_MOST_AXES}; make the normalised axes adjacent and contiguous"
        )
    # Stand-ins for missing axes get the strides of a matrix, so one row shares many rows' program.
    reduced = reduced or [Axis(1, dict.fromkeys(layouts, 1))]
    width = math.prod(axis.size for axis in reduced)
    kept = kept or [Axis(1, {name: 0 if name in PARAMETERS else width for name in layouts})]
    across = bool(order) and order[-1] not in settings.axes and width > 1
    return Problem(settings, layouts, tuple(kept), tuple(reduced), across)


def _append(axes: list[Axis], inner: Axis) -> None:
    """Adds an axis, merged into the one before if every array runs through both evenly."""
    if axes and all(axes[-1].strides[k] == inner.size * step for k, step in inner.strides.items()):
        inner = Axis(axes.pop().size * inner.size, inner.strides)
    axes.append(inner)
