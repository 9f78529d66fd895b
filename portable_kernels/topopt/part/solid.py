"""Chooses the cubes of the solid part: as many as a grey design has material for.

They are its densest ones. But grey cubes carry what a cut would leave in the air, so the cubes
under each load are always taken, cubes that touch at an edge or a corner are joined, and a light
load gets a strut. Fragments that carry nothing are dropped, and small sealed cavities filled.
Cubes that must be alike are taken together, and one that hangs in the air gets another below it.
"""

import itertools
import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from portable_kernels.topopt.part.corners import BLOCKS, Mask, around, codes_of, mark
from portable_kernels.topopt.part.load_paths import Pieces, bearing_cubes, printable_cubes
from portable_kernels.topopt.part.struts import add_struts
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
    density = density.astype(np.float32)
    density[problem._solid], density[problem._void] = 1, 0
    if ((density == 0) | (density == 1)).all():
        return Solid(density == 1, 0.5)
    volume = max(round(density.sum(dtype=np.float64)), 1)
    density = offers_of(problem, density)
    kept = bearing_cubes(problem)
    if np.count_nonzero(kept) > volume:
        kept = problem._solid
    ranked = np.sort(density[(density > 0) & ~kept])[::-1]

    # Mending changes the volume, so this looks for the longest cut that still fits afterwards.
    # The rules of manufacturing must hold even if none does, so with them it takes the nearest.
    low, high, count = -1, len(ranked) + 1, volume - int(np.count_nonzero(kept))
    best, nearest = Solid(kept.copy(), 1.0), math.inf
    for _ in range(_MOST_CUTS):
        level = ranked[count - 1] if count else np.float32(1)
        cubes = mended(problem, density, kept | _densest(density, ~kept, level, count), volume)
        spare = volume - int(np.count_nonzero(cubes))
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
    offers = np.maximum(problem._manufacturing.tied(density), np.float32(_FAINTEST))
    offers[~printable_cubes(problem)[0]] = 0
    return np.asarray(offers)


def _densest(density: _Density, among: Mask, level: np.float32, count: int) -> Mask:
    """`count` cubes, the last of which has this density. Of equals, the enclosed come first."""
    cubes = among & (density > level)
    ties = np.flatnonzero(among & (density == level))
    wanted = count - np.count_nonzero(cubes)
    if wanted < len(ties):
        means = scipy.ndimage.uniform_filter(density, mode="nearest").flat[ties]
        ties = ties[np.argsort(-means, kind="stable")[:wanted]]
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
        cubes = problem._manufacturing.tied(pieces.is_needed[pieces.labels])
    _fill_cavities(cubes, density == 0, _SMALL_CAVITY * volume)
    return cubes


def _makeable(problem: Problem, density: _Density, cubes: Mask) -> Mask:
    """Each repair adds cubes, which may call for another."""
    rules = problem._manufacturing
    for repair in itertools.count():
        before, cubes = np.count_nonzero(cubes), rules.tied(cubes)
        if rules.can_overhang:
            rules.support(cubes, density, thickens=not repair)
        _join_contacts(cubes, density)
        if np.count_nonzero(cubes) == before or not rules.adds_cubes:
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


def _join_contacts(cubes: Mask, density: _Density) -> None:
    """Elements pass forces through a shared node, and a printed part does not."""
    joiners = _joiners()
    while True:
        codes = codes_of(cubes)
        numbers = np.flatnonzero(np.asarray(joiners.any(axis=1)).take(codes))
        nodes = np.stack(np.unravel_index(numbers, codes.shape), axis=1)
        offers = around(density, nodes) * joiners[codes[tuple(nodes.T)]]
        if not offers.any():
            return
        mark(cubes, nodes, (np.arange(8) == offers.argmax(axis=1)[:, None]) & (offers > 0))


def _fill_cavities(cubes: Mask, void: Mask, largest: float) -> None:
    labels = scipy.ndimage.label(np.pad(~cubes, 1, constant_values=True))[0]
    is_small = np.bincount(labels.ravel()) <= largest
    is_small[labels[0, 0, 0]], labels = False, labels[1:-1, 1:-1, 1:-1]
    is_small[labels[void]] = False
    cubes |= is_small[labels]


def _grow(problem: Problem, cubes: Mask, density: _Density, volume: int) -> None:
    """Adds the densest neighbours of the part, until it has its volume."""
    while (spare := volume - np.count_nonzero(cubes)) > 0:
        free = (density > 0) & ~cubes
        beside = free & scipy.ndimage.binary_dilation(cubes)
        if problem._manufacturing.can_overhang:  # only those that stand on the part
            layers, under = map(problem._manufacturing.layers, (beside, cubes))
            layers[1:] &= under[:-1]
            if not beside.any():
                return
        places = np.flatnonzero(beside if beside.any() else free)
        cubes.flat[places[np.argsort(-density.flat[places], kind="stable")[:spare]]] = True
