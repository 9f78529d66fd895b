"""A normalisation as its kernel sees it: axes that are kept and axes that are reduced."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from portable_kernels.errors import InputError
from portable_kernels.planning.arithmetic import ceil_div
from portable_kernels.planning.layout import Layout
from portable_kernels.planning.prelude import SHIFTED_PIECE
from portable_kernels.planning.space import Entries

PARTIAL_GRAD = "partial_grad"
"""The array of the parameters' partial gradients, each of which sums some of the rows."""
PARAMETERS = ("weight", "bias", "scale", "shift", PARTIAL_GRAD)
"""The arrays that may be broadcast."""
STATISTICS = "statistics"
"""The array of the forward pass's transforms, which the gradient of an activation needs."""
_FORWARD_EXTRAS = ("scale", "shift", "gate", "scales")
_BACKWARD_EXTRAS = ("bias", "scale", "shift", "gate", "dterm", "dscale", "dshift", "dgate")
WHOLE: Entries = {"runs": False, "fold": 1, "columns": False}
"""The entries of `config` that leave the rows uncut."""

_MOST_INTERLEAVED = 2**13  # runs in a row


class Settings(NamedTuple):
    """The arguments of a call other than its arrays."""

    axes: tuple[int, ...]
    centre: bool
    divisor: Literal["INSIDE_SQRT", "OUTSIDE_SQRT", "NO_DIVISOR"]
    eps: float
    weight_offset: float = 0
    groups: int = 0
    """For a group norm. Its second axis then counts as two: the groups, and their channels."""
    silu: bool = False
    quantised_group: int = 0
    """The elements that share a quantisation scale, or 0 for a whole row."""


class Axis(NamedTuple):
    """An axis and the stride of each array along it, in elements."""

    size: int
    strides: Mapping[str, int]


class Problem:
    """A call with its axes merged where possible and sorted by x's strides, outermost first."""

    def __init__(
        self,
        settings: Settings,
        layouts: Mapping[str, Layout],
        kept: list[Axis],
        reduced: list[Axis],
        across: bool,
        wanted: Mapping[str, Layout],
        whole: "Problem | None" = None,
    ) -> None:
        self.settings, self.layouts, self.kept, self.reduced = settings, layouts, kept, reduced
        self.across = across
        """Neighbours in memory belong to different rows, as when NCHW's channels are reduced."""
        self.wanted = wanted
        """The gradients that are sums. The axes have their strides too."""
        self.whole = whole
        """If the rows are only pieces, the problem whose rows they make up."""
        self.is_backward, self.quantises = "dy" in layouts, "q" in layouts
        self.result = next(name for name in ("dx", "q", "y") if name in layouts)
        """The output whose alignment decides where packs begin."""
        self.itemsize = layouts["x"].itemsize
        self.real_bytes = max(self.itemsize, 4)
        """Bytes in a number of the kernels' arithmetic."""

        self.modulates_elements = modulates_elements(layouts)
        self.has_row_parameters = not any(map(self.varies, reduced))
        """The parameters, if there are any, are the same all along a row."""
        takes_dy = (
            "dbias" in wanted or "dshift" in wanted or ("dscale" in wanted and "bias" in layouts)
        )
        sums = {"dweight": "dweight" in wanted or "dscale" in wanted, "dbias": takes_dy}
        self.partial_sums = tuple(name for name, is_needed in sums.items() if is_needed)
        """Of dy * x_hat and of dy. They are named for the gradients that they plainly give."""
        self.gradients = () if self.has_row_parameters else self.partial_sums
        """Those of them for which the kernel is a persistent grid."""
        self.segments = math.prod(a.size for a in kept if self.varies(a)) if self.gradients else 1
        """How many sets of rows have parameters, and so a persistent grid, of their own."""

        self.rows = math.prod(axis.size for axis in kept)
        self.width = math.prod(axis.size for axis in reduced)
        """How many elements are normalised together."""
        self.inner = kept[-1] if across else reduced[-1]
        """The axis along which packs are loaded."""
        self.is_plain = not across and len(reduced) == 1
        """A row is one run of evenly spaced elements that packs go along."""

        is_scattered = not across and len(reduced) > 1
        self.has_runs = is_scattered and not self.varies(self.inner)
        """A row is several runs that packs go along, and no parameter varies within one."""
        self.has_columns = is_scattered and continues(kept[-1], self.inner)
        """The next row's runs continue those of a row, which no parameter tells apart."""
        self.has_columns = self.has_columns and not any(map(self.varies, reduced[:-1]))
        can_fold = across and self.has_row_parameters and continues(reduced[-1], self.inner)
        self.foldable = reduced[-1].size if can_fold else 1
        """The length of the reduced axis that continues the innermost kept one in memory, or 1."""

    @property
    def arrays(self) -> tuple[str, ...]:
        """The kernel's, in the order of its parameters and of its `Offsets`."""
        if not self.is_backward:
            extras = filter(self.layouts.__contains__, _FORWARD_EXTRAS)
            return ("x", "residual", "weight", "bias", self.result, "sum", *extras)
        extras = filter(self.layouts.__contains__, _BACKWARD_EXTRAS)
        usual = ("x", "dy", "dsum", "weight", "dx", PARTIAL_GRAD, *extras)
        return (*usual, STATISTICS) if self.settings.silu else usual

    def varies(self, axis: Axis) -> bool:
        """Whether a broadcast parameter, or its gradient, moves along an axis."""
        names = (
            ["weight", "bias"] if self.modulates_elements else ["weight", "bias", "scale", "shift"]
        )
        return any(axis.strides.get(own, 0) for name in names for own in (name, f"d{name}"))

    @property
    def has_channels(self) -> bool:
        """Whether parameters vary within a row, but not within its runs or its columns."""
        return not self.has_row_parameters and (self.has_runs or self.has_columns)

    @property
    def has_factor(self) -> bool:
        """Whether something multiplies the normalised value."""
        return "weight" in self.layouts or "scale" in self.layouts

    @property
    def has_plain_sums(self) -> bool:
        """Whether the gradients are just the sums over all rows of the partial ones."""
        if (
            not self.gradients
            or self.segments > 1
            or not self.wanted.keys() <= {"dweight", "dbias"}
        ):
            return False
        is_scaled = "scale" in self.layouts and not self.modulates_elements
        steps = [[axis.strides[name] for axis in self.reduced] for name in self.wanted]
        return not is_scaled and all(steps[0]) and steps[0] == steps[-1]

    @property
    def has_rows_in_order(self) -> bool:
        """Whether the result holds each row in one piece, straight after the row before."""
        step = self.width
        for axis in reversed(self.kept):
            if axis.strides[self.result] != step:
                return False
            step *= axis.size
        return True

    @property
    def interleaves_runs(self) -> bool:
        """Whether `as_runs` numbers the runs as they lie in memory, and not row after row.

        Runs that share a cache line are then written at the same time. But a row's partial sums
        lie apart, which slows its one merging work-group if they are very many.
        """
        return self.has_columns and self.width <= self.inner.size * _MOST_INTERLEAVED

    def in_pieces(self, entries: Entries) -> "Problem":
        """The problem that the entries of `config` describe, with its partial gradients."""
        pieces = self._cut(entries)
        return pieces._with_sums() if self.wanted else pieces

    def forward(self) -> "Problem":
        """The same rows for a forward pass's statistics."""
        layouts, whole = {name: self.layouts[name] for name in ("x", "dx")}, self.whole
        own = (self.kept, self.reduced, self.across)
        return Problem(
            self.settings._replace(silu=False), layouts, *own, {}, whole and whole.forward()
        )

    def _with_sums(self) -> "Problem":
        """Partial gradients have an element for each row, or else for each element of a row.

        In the second case, the axes that number the segments go outermost.
        """
        kept, reduced, across = self.kept, self.reduced, self.across
        kept_steps, reduced_steps = _packed(kept), (0,) * len(reduced)
        if self.gradients:
            across = across and not self.varies(self.inner)
            kept = sorted(kept, key=lambda axis: not self.varies(axis))
            kept_steps, reduced_steps = (0,) * len(kept), _packed(reduced)
        if self.has_plain_sums:
            reduced_steps = tuple(axis.strides[next(iter(self.wanted))] for axis in reduced)
        real = "float64" if self.real_bytes == 8 else "float32"
        layouts = {**self.layouts, PARTIAL_GRAD: Layout.packed((self.width,), real)}
        axes = _with_partial_grad(kept, kept_steps), _with_partial_grad(reduced, reduced_steps)
        return Problem(self.settings, layouts, *axes, across, self.wanted, self.whole)

    def _pieces(self, kept: list[Axis], reduced: list[Axis], across: bool) -> "Problem":
        return Problem(self.settings, self.layouts, kept, reduced, across, self.wanted, whole=self)

    def _cut(self, entries: Entries) -> "Problem":
        runs, fold, columns = entries["runs"], entries["fold"], entries["columns"]
        if runs and not self.has_runs:
            raise InputError(
                "runs=True needs rows of several runs along the innermost axis, and no weight or "
                "bias that varies within a run"
            )
        if self.foldable % fold:
            raise InputError(
                f"fold={fold} must divide a normalised axis that continues the innermost one in "
                "memory, and needs a call with no weight or bias that varies within a row"
            )
        if columns and (runs or not self.has_columns):
            raise InputError(
                "columns=True needs runs=False, rows of several runs that those of the next row "
                "continue in memory (axes of size 1 do not count), and no weight or bias that "
                "differs between those runs"
            )
        if columns:
            return self.as_columns()
        if runs:
            return self.as_runs()
        return self._folded(fold) if fold > 1 else self

    def as_runs(self) -> "Problem":
        """With a row for each run."""
        position = len(self.kept) - 1 if self.interleaves_runs else len(self.kept)
        kept = self.kept[:position] + self.reduced[:-1] + self.kept[position:]
        return self._pieces(kept, [self.inner], across=False)

    def as_columns(self) -> "Problem":
        """With a row for each position in a run. Those of one row are numbered in succession."""
        *kept, rows = self.kept
        kept.append(Axis(rows.size * self.inner.size, self.inner.strides))
        reduced = self.reduced[:-1]
        return self._pieces(kept, reduced, across=True)

    def _folded(self, fold: int) -> "Problem":
        """With so many steps of the foldable axis side by side. A row is dealt out to as many."""
        (*kept, columns), (*reduced, outer) = self.kept, self.reduced
        strides = {name: fold * step for name, step in outer.strides.items()}
        kept.append(Axis(fold * columns.size, columns.strides))
        reduced.append(Axis(outer.size // fold, strides))
        return self._pieces(kept, reduced, across=True)

    @property
    def shiftable(self) -> tuple[str, ...]:
        """The parameters of a forward pass in halves that are contiguous halves from a boundary."""
        if self.is_backward or not self.is_plain or self.itemsize != 2:
            return ()
        return tuple(
            name
            for name, layout in self.layouts.items()
            if name in ("weight", "bias") and layout.itemsize == 2 and self.inner.strides[name] == 1
            if not any(axis.strides[name] for axis in self.kept)
            if layout.misalignment % (2 * SHIFTED_PIECE) == 0
        )

    def teams(self, vector: int) -> int:
        """How many teams the rows need, if a pack has `vector` elements."""
        if not self.across:
            return self.rows
        return math.prod(axis.size for axis in self.kept[:-1]) * ceil_div(self.inner.size, vector)

    def packs(self, vector: int) -> int:
        """The most whole packs that a team has to read."""
        return self.width if self.across else self.width // vector

    def held(self, lanes: int, vector: int) -> int:
        """The elements that each of so many lanes would hold of a cached row."""
        return max(1, ceil_div(self.packs(vector), lanes)) * vector


def modulates_elements(layouts: Mapping[str, Layout]) -> bool:
    """Whether there is a scale or a shift, and none that is broadcast."""
    sizes = [layouts[name].size for name in ("scale", "shift") if name in layouts]
    return bool(sizes) and all(size == layouts["x"].size for size in sizes)


def continues(outer: Axis, inner: Axis) -> bool:
    """Whether every array runs through both axes evenly."""
    return all(outer.strides[name] == inner.size * step for name, step in inner.strides.items())


def _with_partial_grad(axes: Sequence[Axis], steps: Iterable[int]) -> list[Axis]:
    pairs = zip(axes, steps, strict=True)
    return [Axis(axis.size, {**axis.strides, PARTIAL_GRAD: step}) for axis, step in pairs]


def _packed(axes: Sequence[Axis]) -> tuple[int, ...]:
    return Layout.packed(tuple(axis.size for axis in axes), "float32").strides
