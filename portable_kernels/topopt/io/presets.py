"""The built-in problems. Their elements are unit cubes, y is up, and any shape works."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from portable_kernels.ranks import Ranks
from portable_kernels.topopt.io.domain import Shape, spread
from portable_kernels.topopt.optimizer.optimize import Job
from portable_kernels.topopt.optimizer.stages import Rules
from portable_kernels.topopt.part.corners import Mask
from portable_kernels.topopt.slabs.devices import Seat
from portable_kernels.topopt.slabs.slab import Slab
from portable_kernels.topopt.solver import memory
from portable_kernels.topopt.solver.problem import Problem

_LEAST_FREE = 0.1  # of the domain: on a coarse grid a solid part alone could use up the volume


def _ends(slab: Slab, *ends: int) -> list[int]:
    """Those of the grid's first and last plane of nodes, 0 and -1, that the slab has."""
    return [end for end in ends if (slab.is_last if end else slab.start == 0)]


def _cantilever(slab: Slab, fixed: Mask, loads: NDArray[np.float64]) -> None:
    """Clamped at x = 0, and pulled down along the lower edge of the other end, as in top3d."""
    fixed[_ends(slab, 0)] = True
    loads[_ends(slab, -1), 0, :, 1] = -1


def _mbb(slab: Slab, fixed: Mask, loads: NDArray[np.float64]) -> None:
    """Half of a beam that is pressed down in the middle, x = 0, and rolls at its ends."""
    fixed[_ends(slab, 0), :, :, 0] = True
    fixed[_ends(slab, -1), 0, :, 1:] = True
    loads[_ends(slab, 0), -1, :, 1] = -1


def _bridge(slab: Slab, fixed: Mask, loads: NDArray[np.float64]) -> None:
    """An even load on a deck at the top, and pins along the lower edge of each end."""
    fixed[_ends(slab, 0, -1), 0] = True
    loads[:, -1, :, 1] = -1 / slab.nodes[0]


def _torsion(slab: Slab, fixed: Mask, loads: NDArray[np.float64]) -> None:
    """A shaft that is clamped at x = 0 and twisted by a plate at its other end."""
    fixed[_ends(slab, 0)] = True
    end, area = np.argwhere(np.ones((1, *slab.nodes[1:]))), slab.shape[1] * slab.shape[2]
    loads[_ends(slab, -1)] = spread(end, 1.0, (0, 0, 0), (area, 0, 0)).reshape(loads.shape[1:])


class Preset(NamedTuple):
    """A problem for any shape, with its default shape and settings."""

    set_conditions: Callable[[Slab, Mask, NDArray[np.float64]], None]
    shape: Shape
    volume_fraction: float
    filter_radius: float
    plate_axis: int | None = None
    """The axis at whose far end there is a solid plate."""
    is_top3d: bool = False
    """Whether it runs by top3d's rules alone, and without projection."""

    def job(self, shape: Shape | None, ranks: Ranks, seat: Seat | None) -> Job:
        """On this shape, or else on its own."""
        shape, solid = shape or self.shape, None
        memory.check_limit(shape, ranks.size)
        ranks.check_alike("problem", (shape, self.set_conditions.__name__))
        slab = Slab(shape, ranks)
        if seat is not None:
            memory.require(slab, memory.Needs(), seat)
        unknowns = (*(n + 1 for n in slab.own), 3)
        fixed, loads = np.zeros(unknowns, bool), np.zeros(unknowns)
        self.set_conditions(slab, fixed, loads)
        if self.plate_axis is not None:
            solid, count = np.zeros(slab.own, bool), shape[self.plate_axis]
            plate = [slice(None)] * 3
            plate[self.plate_axis] = slice(
                count - (0 if count == 1 else max(1, count // 32)), count
            )
            solid[slab.within(plate)[1]] = True
        problem = Problem(shape, fixed, loads, solid=solid, _slab=slab)
        options = {
            "filter_radius": self.filter_radius,
            "projection": not self.is_top3d,
            "penalty": 3.0,
            "max_iterations": 2000 if self.is_top3d else 400,
            "_rules": Rules() if self.is_top3d else Rules(stops_on_plateau=True, keeps_loads=True),
        }
        least = problem._solid_count / problem._domain_volume + _LEAST_FREE
        return Job(problem, max(self.volume_fraction, least), options)


PRESETS = {
    "cantilever": Preset(_cantilever, (64, 32, 16), 0.3, 1.5, is_top3d=True),
    "mbb": Preset(_mbb, (96, 32, 16), 0.2, 2.0),
    "bridge": Preset(_bridge, (96, 32, 16), 0.2, 2.0, plate_axis=1),
    "torsion": Preset(_torsion, (64, 24, 24), 0.25, 1.5, plate_axis=0),
}
