"""Svanberg's method of moving asymptotes (MMA), for the least volume within one or two limits.

The device moves the variables for given multipliers, and the host searches for those.
"""

import math
from collections.abc import Sequence

from portable_kernels.backends.resident import Region
from portable_kernels.topopt.optimizer.design import Damping, Design
from portable_kernels.topopt.optimizer.roots import find_root
from portable_kernels.topopt.optimizer.stages import Stage
from portable_kernels.topopt.solver.kernels import Index
from portable_kernels.topopt.solver.workspace import Workspace

_DAMPING = Damping(0.7, 1.2, 0.01)
_REACH = 1.5  # the farthest asymptotes, in move limits
# The logarithm of a multiplier: of the share of the volume that a share of a limit is worth.
_BOUNDS = (-10.0, 4.0)
_TOLERANCE = 1e-4


class Asymptotes:
    """Moves one design. Its `move_limits` hold the asymptotes."""

    def __init__(self, space: Workspace, design: Design, gradients: Sequence[Region]) -> None:
        self._space, self._design, self._partials = space, design, space.partials()
        count = math.prod(space.kernels.shape)
        self._groups = space.kernels.groups(count, sums=True)
        inputs = [design.variables, design.volume_gradient, gradients[0], gradients[-1]]
        arrays = [*inputs, design.regions, design.move_limits, design.next, self._partials]
        numbers = (Index(count), *[0.0] * 4)
        self._move = space.bind_groups("limits.move_asymptotes", self._groups, arrays, *numbers)
        self.logarithms = [0.0] * len(gradients)
        """Of the last multipliers."""

    def update(
        self, stage: Stage, cubes: float, excesses: Sequence[float], units: Sequence[float]
    ) -> float:
        """Moves a design of so many cubes, so that no excess stays above 0. Returns the change.

        Each excess has its limit's gradient, divided by its unit.
        """
        logarithms, left = self.logarithms, list(excesses)

        def settle(limit: int) -> None:
            """Finds the multipliers from this limit's on, for those before it."""
            if limit == len(excesses):
                pairs = zip(logarithms, units, strict=True)
                first, second, *_ = *(math.exp(y) * cubes / unit for y, unit in pairs), 0.0
                self._move(_REACH * stage.move, stage.move, first, second)
                changes = self._space.sums(self._partials, self._groups, 2)
                left[:] = [excesses[k] + changes[k] / unit for k, unit in enumerate(units)]
                return

            def slack(logarithm: float) -> float:
                logarithms[limit] = logarithm
                settle(limit + 1)
                return -left[limit]

            find_root(slack, logarithms[limit], _BOUNDS, _TOLERANCE)

        settle(0)
        self._design.remember_density()
        self._design.filter(stage, of_next=True)
        return self._design.advance(stage, _DAMPING)
