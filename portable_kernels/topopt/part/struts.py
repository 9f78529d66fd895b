"""Joins light loads and solid regions to the part.

The optimiser gives a load material in proportion to its force, so a light one hangs on a thread
that is too faint to be cut out. Its strut is one cube thick, and follows that thread.
"""

import math
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from portable_kernels.topopt.part.corners import Mask
from portable_kernels.topopt.part.load_paths import Pieces
from portable_kernels.topopt.slabs.slab import Slab

_MOST_FORCE = 0.5  # of all loads. If more is in the air, the design has fallen apart
_MOST_VOLUME = 0.1  # of the part's, for all struts
_ROUNDING = 1e-9
_STEP = 0.1  # what a solid cube costs a path, where an empty one costs 1 more


def add_struts(
    cubes: Mask, pieces: Pieces, density: NDArray[np.float32], void: Mask, volume: int
) -> bool:
    """Adds a strut for each piece that is needed but not held. Says whether there were any."""
    loose = np.flatnonzero(pieces.is_needed & ~pieces.is_held)
    in_the_air = pieces.forces[:, ~pieces.is_carried].sum()
    all_loads = pieces.forces.sum() + sum(pieces.cube_weights) * volume
    if not loose.size or in_the_air >= _MOST_FORCE * all_loads:
        return False
    held, struts = pieces.is_held[pieces.labels], np.zeros_like(cubes)
    slab, budget = pieces.slab, _MOST_VOLUME * volume
    for number in loose.tolist():
        reach, is_found = 4, False
        while not is_found and reach < 4 * max(slab.shape):
            inner, block = slab.within(
                [slice(max(s.start - reach, 0), s.stop + reach) for s in pieces.blocks[number]]
            )
            costs = _STEP + np.where(cubes[block], 0, 1 - density[block].clip(max=1).astype(float))
            costs[void[block]] = np.inf
            piece = pieces.labels[block] == number
            path = _cheapest_path(inner, costs, piece, held[block])
            is_found, reach = inner.count(path) > 0, 2 * reach
        budget -= inner.count(path & ~cubes[block])
        if budget < 0:
            return False
        struts[block] |= path
        held[block] |= path | (piece & is_found)
    cubes |= struts
    return slab.count(struts) > 0


def _cheapest_path(slab: Slab, costs: NDArray[Any], starts: Mask, ends: Mask) -> Mask:
    """The cubes on the way, from face to face. None is marked if there is no way."""
    path = np.zeros(costs.shape, bool)
    if not slab.count(ends):
        return path
    lengths, previous = _distances(slab, costs, starts)
    if not slab.count(ends := ends & np.isfinite(lengths)):
        return path
    here, plane = slab.argmax(np.where(ends, -lengths, -np.inf)), math.prod(slab.shape[1:])
    number, first = int(np.ravel_multi_index(tuple(here), slab.shape)), slab.start * plane
    while number >= 0:  # each rank follows it as far as its slab goes
        was_own = False
        while 0 <= number - first < path.size:
            path.flat[number - first], was_own = True, True
            number = int(previous.flat[number - first])
        number = int(slab.ranks.max(number if was_own else -1))
    return path


def _distances(slab: Slab, costs: NDArray[Any], starts: Mask) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each cube's from the starts, and the number of the cube before it or -1.

    Each rank searches its slab from the starts and from its neighbours' planes, until none gains.
    One more vertex has an edge to each of those, which is 1 longer than their own distance.
    """
    wide, first = slab.widened(costs, 1)
    numbers, source = np.arange(wide.size, dtype=np.int32).reshape(wide.shape), wide.size
    before, after = (
        np.concatenate([np.moveaxis(numbers, axis, 0)[part].ravel() for axis in range(3)])
        for part in (np.s_[:-1], np.s_[1:])
    )
    steps, own = wide.flat[before] + wide.flat[after], slice(slab.start - first, slab.stop - first)
    lengths, gains = np.where(starts, 0, np.inf), True
    while gains:
        known = slab.widened(lengths, 1)[0].copy()
        known[own][~starts] = np.inf
        seeds = numbers[np.isfinite(known)]
        edges = np.append(before, np.full_like(seeds, source)), np.append(after, seeds)
        graph = scipy.sparse.csr_matrix(
            (np.append(steps, known.flat[seeds] + 1), edges), (source + 1, source + 1)
        )
        searched = scipy.sparse.csgraph.dijkstra(graph, False, source, return_predecessors=True)
        found, previous = (array[:-1].reshape(wide.shape)[own] for array in searched)
        gains = slab.ranks.size > 1 and slab.count(found - 1 < lengths - _ROUNDING) > 0
        lengths = found - 1
    return lengths, np.where(starts, -1, previous + np.int64(first * math.prod(wide.shape[1:])))
