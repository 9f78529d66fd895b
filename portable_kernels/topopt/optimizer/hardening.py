"""From a grey design within its limits to a solid part within them.

The cut leaves steps, whose corners are more stressed than the grey edge was. So the part is
analysed, and gets more cubes where it needs them, until it holds.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import scipy
from numpy.typing import NDArray

from portable_kernels.errors import ConvergenceError
from portable_kernels.topopt.part.corners import Mask
from portable_kernels.topopt.part.load_paths import Pieces, bearing_cubes
from portable_kernels.topopt.part.solid import mended, offers_of
from portable_kernels.topopt.slabs.ranking import largest
from portable_kernels.topopt.slabs.slab import Slab
from portable_kernels.topopt.solver.problem import Problem

_Field = NDArray[np.float32]
_Ratios = Callable[[Mask], Mapping[str, _Field]]

_ENOUGH = 1.01  # times a limit
_SLACK, _TRIMS = 0.95, 5  # a part that stays below this share of its limits is cut smaller
_FAR = 1.5  # from so many times the stress, a whole member is missing or too thin
_MOST_ROUNDS, _PATIENCE, _GAIN = 40, 5, 0.995
_GROWTH = (0.005, 0.15)  # the least and the most share that a round adds all over
_REACH, _BLUR = 3, 6  # cubes


def hardened(problem: Problem, density: _Field, ratios: _Ratios) -> Mask:
    """The first part that meets the limits, or else the one that comes nearest.

    `ratios` gives each cube's figure for each limit, as a multiple of it.
    """
    slab, blur = problem._slab, partial(scipy.ndimage.gaussian_filter, sigma=1.5, radius=_BLUR)
    blurred: _Field = slab.near(blur, _BLUR, density)  # which ranks equal densities
    offers, least, idle = offers_of(problem, density + blurred / np.float32(4)), math.inf, 0
    volume = round(slab.sum(density))

    def cut(share: float) -> Mask:
        cubes = bearing_cubes(problem)
        _add_densest(slab, cubes, offers, round(share * volume) - slab.count(cubes))
        return mended(problem, offers, cubes, volume)

    best = cubes = cut(1)
    for _ in range(_MOST_ROUNDS):
        found = _analysed(problem, cubes, ratios)
        peaks = {name: slab.max(field) for name, field in found.items()}
        worst = max(peaks.values(), default=math.inf)
        if worst < _GAIN * least:
            best, least, idle = cubes, worst, 0
        idle += math.isfinite(worst)
        if worst <= _ENOUGH:
            return _trimmed(problem, cubes, cut, ratios) if worst < _SLACK else cubes
        if idle > _PATIENCE or not slab.max(offers[~cubes]):
            break
        count, cubes = slab.count(cubes), cubes.copy()
        sag = peaks.get("max_displacement", 0)
        if peaks.get("max_stress", 0) > _ENOUGH:
            cubes = slab.near(_reinforced, 2 * _REACH + 1, cubes, found["max_stress"] > 1, offers)
        if worst > _FAR or sag > _ENOUGH:
            share = np.clip((sag if sag > _ENOUGH else worst / _FAR) - 1, *_GROWTH)
            _add_densest(slab, cubes, offers, math.ceil(share * count))
        joined = mended(problem, offers, cubes, volume)
        # Cubes that are still loose may be the start of a member, so they stay while much is amiss.
        cubes = joined if slab.count(joined) > count or worst <= _FAR else joined | cubes
    return best


def _trimmed(problem: Problem, cubes: Mask, cut: Callable[[float], Mask], ratios: _Ratios) -> Mask:
    """Thin grey members are much softer than their cut, so a smaller share of it may hold."""
    low, high = 0.5, 1.0
    for _ in range(_TRIMS):
        smaller = cut(share := (low + high) / 2)
        peaks = [problem._slab.max(field) for field in _analysed(problem, smaller, ratios).values()]
        if max(peaks, default=math.inf) <= _ENOUGH:
            cubes, high = smaller, share
        else:
            low = share
    return cubes


def _add_densest(slab: Slab, cubes: Mask, offers: _Field, count: int) -> None:
    places = np.flatnonzero((offers > 0) & ~cubes)
    cubes.flat[places[largest(slab.ranks, offers.flat[places], count)]] = True


def _analysed(problem: Problem, cubes: Mask, ratios: _Ratios) -> Mapping[str, _Field]:
    """Nothing, if the part has a loose load or a loose piece."""
    pieces = Pieces(problem, cubes)
    if not pieces.is_carried.all() or not pieces.is_needed[1:].all():
        return {}
    try:
        return ratios(pieces.is_held[pieces.labels])
    except ConvergenceError:
        return {}


def _reinforced(cubes: Mask, overstressed: Mask, offers: _Field) -> Mask:
    """Each overstressed cube gets the densest of the nearest cubes that could join the part."""
    beside = scipy.ndimage.binary_dilation(cubes) & ~cubes
    values, places = np.pad(offers * beside, _REACH), np.argwhere(overstressed) + _REACH
    for reach in range(1, _REACH + 1):
        best, chosen = np.zeros(len(places), np.float32), places.copy()
        for offset in np.ndindex((2 * reach + 1,) * 3):
            others = places + offset - reach
            is_better = (value := values[tuple(others.T)]) > best
            best[is_better], chosen[is_better] = value[is_better], others[is_better]
        cubes[tuple(chosen[best > 0].T - _REACH)] = True
        places = places[best == 0]
    return cubes
