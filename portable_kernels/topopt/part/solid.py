"""Chooses the cubes of the solid part: as many as a grey design has material for.

They are its densest ones. But grey cubes carry what a cut would leave in the air, so the cubes
under each load are always taken, cubes that touch at an edge or a corner are joined, and a light
load gets a strut. Fragments that carry nothing are dropped, and small sealed cavities filled.
Cubes that must be alike are taken together, and one that hangs in the air gets another below it.
"""

import itertools
import math
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from portable_kernels.topopt.part.corners import BLOCKS, Mask, around, codes_of, mark
from portable_kernels.topopt.part.load_paths import Pieces, bearing_cubes, printable_cubes
from portable_kernels.topopt.part.struts import add_struts
from portable_kernels.topopt.slabs.labels import label
from portable_kernels.topopt.slabs.ranking import Ranking, largest
from portable_kernels.topopt.slabs.slab import Slab
from portable_kernels.topopt.solver.problem import Problem

_Density = NDArray[np.float32]
_FAINTEST = 1e-30
_MOST_CUTS = 12
_NEAR = 0.002  # of the volume: what may be left for the last cubes to make up
_SMALL_CAVITY = 0.02  # of the volume


class Solid(NamedTuple):
    """The cubes of a part."""

    cubes: Mask
    level: float
    """The density at which the design was cut."""


def solid_of(problem: Problem, density: NDArray[Any]) -> Solid:
    """A density of zeros and ones is taken as it is, but for the solid and void regions."""
    slab, density = problem._slab, density.astype(np.float32)
    density[problem._solid], density[problem._void] = 1, 0
    if not slab.count((density != 0) & (density != 1)):
        return Solid(density == 1, 0.5)
    volume = max(round(slab.sum(density)), 1)
    density = offers_of(problem, density)
    kept = bearing_cubes(problem)
    if slab.count(kept) > volume:
        kept = problem._solid
    ranked = Ranking(slab.ranks, density[(density > 0) & ~kept])

    # Mending changes the volume, so this looks for the longest cut that still fits afterwards.
    # The rules of manufacturing must hold even if none does, so with them it takes the nearest.
    low, high, count = -1, ranked.size + 1, min(volume - slab.count(kept), ranked.size)
    best, nearest = Solid(kept.copy(), 1.0), math.inf
    for _ in range(_MOST_CUTS):
        level = ranked.level(count) if count > 0 else np.float32(1)
        cubes = mended(
            problem, density, kept | _densest(slab, density, ~kept, level, count), volume
        )
        spare = volume - slab.count(cubes)
        low, high = (count, high) if spare >= 0 else (low, count)
        if abs(spare) < nearest if problem._manufacturing.adds_cubes else spare >= 0:
            best, nearest = Solid(cubes, float(level)), abs(spare)
        if 0 <= spare <= _NEAR * volume or high - low <= 1:
            break
        count = count + spare if low < count + spare < high else (low + high) // 2
    if not problem._manufacturing.ties_cubes:
        _grow(problem, best.cubes, density, volume)
    return best


def offers_of(problem: Problem, density: _Density) -> _Density:
    """The density, changed so that it is zero in just the cubes that the part may not have."""
    offers = np.maximum(problem._manufacturing.tied(problem._slab, density), np.float32(_FAINTEST))
    offers[~printable_cubes(problem)[0]] = 0
    return np.asarray(offers)


def _densest(slab: Slab, density: _Density, among: Mask, level: np.float32, count: int) -> Mask:
    """`count` cubes, the last of which has this density. Of equals, the enclosed come first."""
    cubes = among & (density > level)
    ties = np.flatnonzero(among & (density == level))
    if (wanted := count - slab.count(cubes)) < slab.ranks.sum(len(ties)):
        means = slab.near(partial(scipy.ndimage.uniform_filter, mode="nearest"), 1, density)
        ties = ties[largest(slab.ranks, np.abs(means.flat[ties]), wanted)]
    cubes.flat[ties] = True
    return cubes


def mended(problem: Problem, density: _Density, cubes: Mask, volume: int) -> Mask:
    """The part that these cubes make, with others from the densest that `offers_of` has left."""
    cubes = _makeable(problem, density, cubes)
    pieces = Pieces(problem, cubes)
    if add_struts(cubes, pieces, density, density == 0, volume):
        cubes = _makeable(problem, density, cubes)
        pieces = Pieces(problem, cubes)
    if pieces.is_held.any() and pieces.is_carried.all():  # or else the fragments show what failed
        cubes = problem._manufacturing.tied(problem._slab, pieces.is_needed[pieces.labels])
    _fill_cavities(problem._slab, cubes, density == 0, _SMALL_CAVITY * volume)
    return cubes


def _makeable(problem: Problem, density: _Density, cubes: Mask) -> Mask:
    """Each repair adds cubes, which may call for another."""
    slab, rules = problem._slab, problem._manufacturing
    for repair in itertools.count():
        before, cubes = slab.count(cubes), rules.tied(slab, cubes)
        if rules.can_overhang:
            rules.support(slab, cubes, density, thickens=not repair)
        cubes = _joined_at_faces(slab, cubes, density)
        if slab.count(cubes) == before or not rules.adds_cubes:
            break
    return cubes


@cache
def _joiners() -> Mask:
    """`[256, 8]`: where a node's cubes are not joined by faces, those that would help."""
    counts = np.array([scipy.ndimage.label(block)[1] for block in BLOCKS])
    after = counts[np.arange(256)[:, None] | 1 << np.arange(8)]
    is_empty = ~BLOCKS.reshape(256, 8)
    fewest = np.where(is_empty, after, 8).min(axis=1, keepdims=True)
    return np.asarray(is_empty & (after == fewest) & (counts > 1)[:, None])


def _joined_at_faces(slab: Slab, cubes: Mask, density: _Density) -> Mask:
    """Elements pass forces through a shared node, and a printed part does not."""
    before = -1
    while before < (before := slab.count(cubes)):
        cubes = slab.near(_with_joiners, 1, cubes, density)
    return cubes


def _with_joiners(cubes: Mask, density: _Density) -> Mask:
    joiners, codes, block = _joiners(), codes_of(cubes), Slab(cubes.shape)
    nodes = block.nodes_at(np.flatnonzero(np.asarray(joiners.any(axis=1)).take(codes)))
    offers = around(block, density, nodes) * joiners[codes[tuple(nodes.T)]]
    mark(block, cubes, nodes, (np.arange(8) == offers.argmax(axis=1)[:, None]) & (offers > 0))
    return cubes


def _fill_cavities(slab: Slab, cubes: Mask, void: Mask, most: float) -> None:
    labels, count = label(slab, ~cubes)
    is_open, ends = np.zeros(count + 1, bool), [0] * (slab.start == 0) + [-1] * slab.is_last
    for side in (labels[ends], labels[:, [0, -1]], labels[..., [0, -1]], labels[void]):
        is_open[side] = True
    sizes = slab.ranks.sum(np.bincount(labels.ravel(), minlength=count + 1))
    cubes |= ((sizes <= most) & ~slab.ranks.max(is_open))[labels]


def _grow(problem: Problem, cubes: Mask, density: _Density, volume: int) -> None:
    """Adds the densest neighbours of the part, until it has its volume."""
    slab, rules = problem._slab, problem._manufacturing

    def neighbours(part: Mask) -> Mask:
        beside: Mask = scipy.ndimage.binary_dilation(part)
        if rules.can_overhang:  # only those that stand on the part
            rules.layers(beside)[1:] &= rules.layers(part)[:-1]
        return beside

    while (spare := volume - slab.count(cubes)) > 0:
        free = (density > 0) & ~cubes
        if not slab.count(beside := free & slab.near(neighbours, 1, cubes)):
            if rules.can_overhang:
                return
            beside = free
        places = np.flatnonzero(beside)
        cubes.flat[places[largest(slab.ranks, density.flat[places], spare)]] = True
