"""Sorts a mesh's cells into batches of neighbours, and makes the tables of `cell_batches.cl`.

A batch has its own list of nodes, so no number of the user's changes. It holds their places as
ticks: whole multiples of a length that suits its cells, of which only the low bits are kept. The
difference of two such is exact, however far the cell is from the origin.
"""

from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from portable_kernels.ops.fem.cells import HEXAHEDRON, survey
from portable_kernels.ops.fem.planner.mesh_planner import TICKS, batch_of
from portable_kernels.planning.arithmetic import ceil_div
from portable_kernels.planning.layout import Spec

_Table = TypeVar("_Table")
_OCTAVES = 6  # by which the cells of a batch may differ in size


class Tables(NamedTuple, Generic[_Table]):
    """A slot is the place of one cell's force on one node. Those of a node are consecutive."""

    cells: _Table
    """`[batches, 1 + nodes, batch]`: each cell's number, or -1 for none, and then for each of its
    nodes the number within the batch, with the slot in the high 16 bits."""
    batches: _Table
    """`[batches + 1, 2]`: where its nodes start, and the power of two that its cells fit in."""
    nodes: _Table
    """For each node of each batch, its number, and in 16 bits each the ends of its slots."""
    places: _Table
    """Their ticks along each axis, and a spare row."""
    starts: _Table
    entries: _Table
    """From `starts[n]` to `starts[n + 1]`, the rows of `nodes` that have node n."""


def tables_of(
    points: NDArray[np.float64], cells: NDArray[np.int32], dtype: str
) -> Tables[NDArray[Any]]:
    """For a mesh in VTK's order."""
    centres, sizes = survey(points, cells, dtype)
    corners, powers = cells.shape[1], np.frexp(sizes)[1]
    numbers = _batched(centres, powers, batch := batch_of(corners, dtype))
    members = np.where(numbers < 0, numbers[:, :1], numbers)  # a gap repeats the first cell
    nodes = (cells[:, HEXAHEDRON] if corners == 8 else cells)[members].swapaxes(1, 2)
    nodes = nodes.reshape(len(numbers), corners * batch)

    order = np.argsort(nodes, axis=1, kind="stable")
    nodes, slots = np.take_along_axis(nodes, order, axis=1), np.arange(corners * batch, dtype="i4")
    opens = np.diff(nodes, prepend=np.int32(-1)) > 0
    entries = np.empty_like(nodes)
    np.put_along_axis(entries, order, opens.cumsum(axis=1, dtype="i4") - 1 | slots << 16, axis=1)
    table = np.concatenate([numbers, entries], axis=1).reshape(-1, 1 + corners, batch)

    counts, powers = opens.sum(axis=1), powers[members].max(axis=1)
    batches = np.stack([np.cumsum([0, *counts]), np.append(powers, 0)], axis=1).astype(np.int32)
    firsts, nodes = np.nonzero(opens)[1], nodes[opens]
    ends = (np.roll(firsts, -1) - 1) % len(slots) + 1
    ranges = np.stack([nodes, firsts | ends << 16], axis=1).astype(np.int32)
    starts = np.append(0, np.bincount(nodes, minlength=len(points)).cumsum()).astype(np.int32)
    places = np.pad(_ticks(points[nodes], powers.repeat(counts)[:, None], dtype), [(0, 1), (0, 0)])
    rows = np.argsort(nodes, kind="stable").astype(np.int32)
    return Tables(table, batches, ranges, places, starts, rows)


def stand_ins(nodes: int, elements: int, corners: int, dtype: str) -> Tables[Spec]:
    """For a plan, with each node in two batches."""
    count = ceil_div(elements, batch := batch_of(corners, dtype))
    shapes = (count, 1 + corners, batch), (count + 1, 2), (2 * nodes, 2), nodes + 1, 2 * nodes
    cells, batches, ranges, starts, entries = (Spec(shape, "int32") for shape in shapes)
    places = Spec((2 * nodes + 1, 3), TICKS[dtype].dtype)
    return Tables(cells, batches, ranges, places, starts, entries)


def _ticks(places: NDArray[np.float64], powers: NDArray[Any], dtype: str) -> NDArray[Any]:
    ticks = np.rint(np.ldexp(places, TICKS[dtype].bits - powers))
    low = np.fmod(ticks, 2.0 ** (8 * np.dtype(TICKS[dtype].dtype).itemsize))
    words = np.abs(low).astype(np.uint64)
    return np.asarray(np.where(low < 0, -words, words).astype(TICKS[dtype].dtype))


def _batched(centres: NDArray[np.float64], powers: NDArray[Any], batch: int) -> NDArray[np.int32]:
    """`[batches, batch]`: the cells' numbers, and -1 where a batch is not full."""
    classes, rows = (powers.max(initial=-(2**16)) - powers) // _OCTAVES, [np.empty(0, np.int32)]
    for kind in np.flatnonzero(np.bincount(classes)):
        numbers = np.flatnonzero(classes == kind).astype(np.int32)
        own = centres[:, numbers]
        _bisect((own - own[:, :1]).astype(np.float32, "C"), numbers, batch)
        rows.append(np.pad(numbers, (0, -len(numbers) % batch), constant_values=-1))
    return np.concatenate(rows).reshape(-1, batch)


def _bisect(centres: NDArray[np.float32], numbers: NDArray[np.int32], batch: int) -> None:
    """Sorts the numbers in place, by halving their widest axis into whole batches."""
    if len(numbers) <= batch:
        numbers.sort()  # so that their scales are read in order
        return
    half = ceil_div(len(numbers), batch) // 2 * batch
    order = np.argpartition(centres[np.ptp(centres, axis=1).argmax()], half)
    centres, numbers[:] = centres.take(order, axis=1), numbers[order]
    _bisect(centres[:, :half], numbers[:half], batch)
    _bisect(centres[:, half:], numbers[half:], batch)
