"""Makes a call's `Problem`: its axes are sorted by the strides of x, and merged where possible."""

import math
from collections.abc import Mapping

from portable_kernels.errors import InputError
from portable_kernels.ops.norm.planner.problem import (
    PARAMETERS,
    Axis,
    Problem,
    Settings,
    continues,
    modulates_elements,
)
from portable_kernels.planning.layout import Layout

_MOST_AXES = 16
_MOST_STRIDES = 16 * 7  # each costs up to 8 of the 1024 bytes of arguments that OpenCL guarantees


def make_problem(settings: Settings, layouts: Mapping[str, Layout]) -> Problem:
    """The problem for whole rows."""
    shape = layouts["x"].shape
    summed = ["dweight", "dbias"] + ([] if modulates_elements(layouts) else ["dscale", "dshift"])
    for name in summed:
        if name in layouts and layouts[name].size and not layouts[name].is_contiguous():
            raise InputError(f"the array for {name} must be contiguous and in C order")
    if settings.groups:
        layouts = {
            name: _grouped(own, settings.groups, len(shape)) for name, own in layouts.items()
        }
    x = layouts["x"]
    strides = {name: _broadcast_strides(layout, len(x.shape)) for name, layout in layouts.items()}
    # Axes along which x is broadcast go outermost; those of size 1 need no index at all.
    order = [axis for axis in x.order() if x.shape[axis] != 1]
    order.sort(key=lambda axis: x.strides[axis] != 0)
    kept: list[Axis] = []
    reduced: list[Axis] = []
    for number in order:
        axis = Axis(x.shape[number], {name: steps[number] for name, steps in strides.items()})
        _append(reduced if number in settings.axes else kept, axis)
    most = min(_MOST_AXES, _MOST_STRIDES // (len(layouts) + 1))
    if len(kept) + len(reduced) > most:
        raise InputError(
            f"x of shape {shape} has {len(kept) + len(reduced)} axes that cannot be merged, and "
            f"the limit is {most}; make the normalised axes adjacent and contiguous"
        )
    # Stand-ins for missing axes get the strides of a matrix, so one row shares many rows' program.
    reduced = reduced or [Axis(1, dict.fromkeys(layouts, 1))]
    width = math.prod(axis.size for axis in reduced)
    shared = (*PARAMETERS, *summed)
    kept = kept or [Axis(1, {name: 0 if name in shared else width for name in layouts})]
    across = bool(order) and order[-1] not in settings.axes and width > 1 and "q" not in layouts
    wanted = {name: layouts[name] for name in summed if name in layouts}
    others = {name: layout for name, layout in layouts.items() if name not in summed}
    problem = Problem(settings, others, kept, reduced, across, wanted)
    if settings.groups == 1 and len(reduced) > 1 and not (across or problem.has_channels):
        # Columns need an axis of groups, though there is only one.
        inner = problem.inner
        group = Axis(1, {name: inner.size * step for name, step in inner.strides.items()})
        return Problem(settings, others, [*kept, group], reduced, across, wanted)
    return problem


def _grouped(layout: Layout, groups: int, rank: int) -> Layout:
    """With its channels as two axes. A parameter is broadcast along all others."""
    shape, strides = layout.shape, layout.strides
    if len(shape) == 1:
        shape, strides = (1, *shape, *[1] * (rank - 2)), (0, *strides, *[0] * (rank - 2))
    each = shape[1] // groups
    return layout._replace(
        shape=(shape[0], groups, each, *shape[2:]),
        strides=(strides[0], each * strides[1], *strides[1:]),
    )


def _broadcast_strides(layout: Layout, rank: int) -> tuple[int, ...]:
    own = (
        0 if size == 1 else step for size, step in zip(layout.shape, layout.strides, strict=True)
    )
    return (0,) * (rank - len(layout.shape)) + tuple(own)


def _append(axes: list[Axis], inner: Axis) -> None:
    """Adds an axis, merged into the one before if every array runs through both evenly."""
    if axes and continues(axes[-1], inner):
        inner = Axis(axes.pop().size * inner.size, inner.strides)
    axes.append(inner)
