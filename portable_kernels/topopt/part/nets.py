"""The faces between a part's cubes and the empty ones, joined into closed sheets."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from portable_kernels.topopt.part.corners import BLOCKS, CORNERS, Mask, codes_of
from portable_kernels.topopt.slabs.slab import Slab

_QUAD = ((0, 0), (1, 0), (1, 1), (0, 1))


class Net(NamedTuple):
    """A node has a vertex for each sheet that passes through it."""

    numbers: NDArray[np.int64]
    """Each vertex's node, by its flat number. They are in order."""
    nodes: NDArray[np.int64]
    """The same as `[vertices, 3]`."""
    is_shared: Mask
    """Whether its node has other vertices."""
    quads: NDArray[np.int64]
    """The four vertices of each face."""


def net_of(slab: Slab, own: Mask) -> Net:
    """The net around the marked cubes. The first rank gets all of it, and the others none."""
    cubes, start = slab.widened(own, 2)
    sheets, codes, padded = _sheets(), codes_of(cubes), np.pad(cubes, 1)
    is_flipped, keys = _flipped(codes), [np.empty((0, 4), np.int64)]
    planes = slice(slab.start - start, slab.stop + slab.is_last - start)
    for axis in range(3):
        across = [(axis + 1) % 3, (axis + 2) % 3]
        inner = tuple(slice(None) if a == axis else slice(1, -1) for a in range(3))
        steps = np.diff(padded[inner].view(np.int8), axis=axis)
        firsts, corners = np.argwhere(steps[planes]) + np.array([planes.start, 0, 0]), []
        for offset in _QUAD:
            nodes = firsts.copy()
            nodes[:, across] += offset
            number = np.ravel_multi_index(tuple(nodes.T), codes.shape)
            behind = sum((1 - n) << (2 - a) for a, n in zip(across, offset, strict=True))
            table = sheets[..., axis, behind]
            corners.append(
                4 * number + table[is_flipped.flat[number].astype(int), codes.flat[number]]
            )
        quads = np.stack(corners, axis=1) + 4 * start * codes[0].size
        keys += slab.ranks.collect(
            np.where(steps[tuple(firsts.T)][:, None] < 0, quads, quads[:, ::-1])
        )
    unique, places = np.unique(np.concatenate(keys).ravel(), return_inverse=True)
    numbers = unique // 4
    is_shared = np.isin(numbers, numbers[1:][numbers[1:] == numbers[:-1]])
    return Net(numbers, slab.nodes_at(numbers), is_shared, places.reshape(-1, 4))


@cache
def _sheets() -> NDArray[np.int64]:
    """`[flipped, code, axis, cube]`: the sheet at a node of the face after a cube along an axis.

    A sheet parts one group of solid cubes from one of empty ones. A shared edge joins empty cubes,
    and at a flipped node solid ones.
    """
    table, joins = np.zeros((2, 256, 3, 8), np.int64), scipy.ndimage.generate_binary_structure
    for flipped, code in np.ndindex(2, 256):
        block, seen = BLOCKS[code], dict[tuple[Any, ...], int]()
        solid = scipy.ndimage.label(block, joins(3, 1 + flipped))[0].ravel()
        empty = scipy.ndimage.label(~block, joins(3, 2 - flipped))[0].ravel()
        for cube, axis in np.argwhere(CORNERS == 0):
            pair = [cube, cube + (4 >> axis)]
            if all(groups := (solid[pair].max(), empty[pair].max())):
                table[flipped, code, axis, cube] = seen.setdefault(groups, len(seen))
    return table


def _flipped(codes: NDArray[np.uint8]) -> Mask:
    """Both ends of each edge that would otherwise have four faces between the same two vertices."""
    sheets, is_flipped = _sheets()[0], np.zeros(codes.shape, bool)
    for axis in range(3):
        across, is_tied = (axis + 1) % 3, np.zeros((2, 256), bool)
        for side in range(2):
            square = np.take(BLOCKS, side, axis + 1).reshape(256, 4)
            is_crossed = (square == (1, 0, 0, 1)).all(axis=1) | (square == (0, 1, 1, 0)).all(axis=1)
            one, other = np.flatnonzero((CORNERS[:, axis] == side) & (CORNERS[:, across] == 0))
            is_tied[side] = is_crossed & (sheets[:, across, one] == sheets[:, across, other])
        layers, marks = np.moveaxis(codes, axis, 0), np.moveaxis(is_flipped, axis, 0)
        edges = is_tied[1][layers[:-1]] & is_tied[0][layers[1:]]
        marks[:-1] |= edges
        marks[1:] |= edges
    return is_flipped
