"""Where parallel rays cross triangles, by scan lines. The voxeliser and the picture both use it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_AT_ONCE = 2**18  # scan lines and crossings


class Crossings(NamedTuple):
    """An entry for each ray and each triangle that it passes through."""

    rows: Integers
    columns: Integers
    depths: Floats
    triangles: Integers
    signs: Integers
    """1 or -1, by the side from which the ray meets the triangle."""


def crossings(corners: Floats, rows: int, columns: int) -> Iterator[Crossings]:
    """For `[triangles, 3, (row, column, depth)]`, and a ray at each whole row and column.

    Two triangles compute the edge that they share alike, so no ray slips between them.
    """
    order = np.argsort(corners[..., 0], axis=1)
    corners = np.take_along_axis(corners, order[..., None], axis=1)
    turns = np.where((order[:, 0] + 1) % 3 == order[:, 1], 1, -1)
    first, last = (_ceiling(corners[:, k, 0], rows) for k in (0, 2))
    one, other = (corners[:, k, :2] - corners[:, 0, :2] for k in (1, 2))
    areas = np.abs(one[:, 0] * other[:, 1] - one[:, 1] * other[:, 0]) / 2
    work = np.cumsum(last - first + np.minimum(areas, rows * columns)) // _AT_ONCE
    for some in np.split(np.arange(len(corners)), np.flatnonzero(np.diff(work)) + 1):
        owners, row = _ranges(first[some], last[some])
        triangles = some[owners]
        low, middle, high = corners[triangles].swapaxes(0, 1)
        is_early = (row < middle[:, 0])[:, None]
        long = _on_edge(low, high, row)
        short = _on_edge(np.where(is_early, low, middle), np.where(is_early, middle, high), row)
        ends = _ceiling(long[:, 0], columns), _ceiling(short[:, 0], columns)
        lines, column = _ranges(np.minimum(*ends), np.maximum(*ends))
        start, span, triangles = long[lines], (short - long)[lines], triangles[lines]
        depths = start[:, 1] + (column - start[:, 0]) / span[:, 0] * span[:, 1]
        signs = np.where(span[:, 0] > 0, 1, -1) * turns[triangles]
        yield Crossings(row[lines], column, depths, triangles, signs)


def normals_of(corners: Floats) -> Floats:
    """Each triangle's normal, whose length is twice its area."""
    return np.asarray(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))


def unit(vectors: Floats) -> Floats:
    """The directions of the vectors along the last axis. Zeros stay zeros."""
    lengths: Floats = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.maximum(lengths, 1e-300)


def _ceiling(values: Floats, most: int) -> Integers:
    return np.asarray(np.ceil(values).clip(0, most), np.int64)


def _ranges(starts: Integers, stops: Integers) -> tuple[Integers, Integers]:
    """All numbers of these ranges, after the index of the range that each is from."""
    counts = stops - starts
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (stops - np.cumsum(counts))[owners]


def _on_edge(start: Floats, end: Floats, row: Integers) -> Floats:
    """The column and the depth at which each edge meets its row."""
    span = end - start
    return np.asarray(start[:, 1:] + ((row - start[:, 0]) / span[:, 0])[:, None] * span[:, 1:])
