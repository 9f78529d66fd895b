"""The built-in problems. Their elements are unit cubes, y is up, and any shape works."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from portable_kernels.device.discovery import Device
from portable_kernels.topopt.io.domain import Shape, spread
from portable_kernels.topopt.optimizer.optimize import Job
from portable_kernels.topopt.optimizer.stages import Rules
from portable_kernels.topopt.part.corners import Mask
from portable_kernels.topopt.solver import memory
from portable_kernels.topopt.solver.problem import Problem

_LEAST_FREE = 0.1  # of the domain: on a coarse grid a solid part alone could use up the volume


def _cantilever(fixed: Mask, loads: NDArray[np.float64]) -> None:
    """Clamped at x = 0, and pulled down along the lower edge of the other end, as in top3d."""
    fixed[0] = True
    loads[-1, 0, :, 1] = -1


def _mbb(fixed: Mask, loads: NDArray[np.float64]) -> None:
    """Half of a beam that is pressed down in the middle, x = 0, and rolls at its ends."""
    fixed[0, :, :, 0] = True
    fixed[-1, 0, :, 1:] = True
    loads[0, -1, :, 1] = -1


def _bridge(fixed: Mask, loads: NDArray[np.float64]) -> None:
    """An even load on a deck at the top, and pins along the lower edge of each end."""
    fixed[[0, -1], 0] = True
    loads[:, -1, :, 1] = -1 / len(loads)


def _torsion(fixed: Mask, loads: NDArray[np.float64]) -> None:
    """A shaft that is clamped at x = 0 and twisted by a plate at its other end."""
    fixed[0] = True
    end, area = np.ones_like(fixed[-1:, :, :, 0]), (loads.shape[1] - 1) * (loads.shape[2] - 1)
    loads[-1] = spread(end, 1.0, (0, 0, 0), (area, 0, 0)).reshape(loads.shape[1:])


class Preset(NamedTuple):
    """A problem for any shape, with its default shape and settings."""

    set_conditions: Callable[[Mask, NDArray[np.float64]], None]
    shape: Shape
    volume_fraction: float
    filter_radius: float
    plate_axis: int | None = None
    """The axis at whose far end there is a solid plate."""
    is_top3d: bool = False
    """Whether it runs by top3d's rules alone, and without projection."""

    def job(self, shape: Shape | None, device: Device | None) -> Job:
        """On this shape, or else on its own."""
        shape, solid = shape or self.shape, None
        if device is not None:
            memory.require(shape, memory.Needs(), device)
        unknowns = (*(n + 1 for n in shape), 3)
        fixed, loads = np.zeros(unknowns, bool), np.zeros(unknowns)
        self.set_conditions(fixed, loads)
        if self.plate_axis is not None:
            solid, count = np.zeros(shape, bool), shape[self.plate_axis]
            thickness = 0 if count == 1 else max(1, count // 32)
            solid.swapaxes(0, self.plate_axis)[count - thickness :] = True
        problem = Problem(shape, fixed, loads, solid=solid)
        options = {
            "filter_radius": self.filter_radius,
            "projection": not self.is_top3d,
            "penalty": 3.0,
            "max_iterations": 2000 if self.is_top3d else 400,
            "_rules": Rules() if self.is_top3d else Rules(stops_on_plateau=True, keeps_loads=True),
        }
        least = float(problem._solid.mean()) + _LEAST_FREE
        return Job(problem, max(self.volume_fraction, least), options)


PRESETS = {
    "cantilever": Preset(_cantilever, (64, 32, 16), 0.3, 1.5, is_top3d=True),
    "mbb": Preset(_mbb, (96, 32, 16), 0.2, 2.0),
    "bridge": Preset(_bridge, (96, 32, 16), 0.2, 2.0, plate_axis=1),
    "torsion": Preset(_torsion, (64, 24, 24), 0.25, 1.5, plate_axis=0),
}
