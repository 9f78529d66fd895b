"""The compliance's sensitivities, and the update by optimality criteria, which holds the volume."""

import math
from collections.abc import Sequence

from portable_kernels.errors import InputError
from portable_kernels.ops.fem import cube
from portable_kernels.topopt.optimizer.design import Damping, Design
from portable_kernels.topopt.optimizer.roots import find_root
from portable_kernels.topopt.optimizer.stages import Stage
from portable_kernels.topopt.solver.cg import LEAST_MODULUS, Solver
from portable_kernels.topopt.solver.kernels import Index
from portable_kernels.topopt.solver.problem import Problem

_DAMPING = Damping(0.5, 1.1, 1e-3)
_MISSED_VOLUME = 1e-3  # relative
_FILLING = 1e30  # a factor that takes every variable to 1
_ROUNDING = 1e-5  # of a mean density


class Criteria:
    """Moves one design."""

    def __init__(self, problem: Problem, solver: Solver, design: Design) -> None:
        space, shape = solver.space, solver.space.kernels.shape
        self._problem, self._solver, self._design = problem, solver, design
        self._device = space.device
        self.sensitivities = design.field()
        """Minus the gradient of the weighted compliances, but for any `burdens`."""
        self.burdens = design.field() if problem._has_gravity else None
        """The part of that gradient by which more self-weight raises them."""
        fields, numbers = [design.density, design.gradient], (*shape, *cube.lame(problem.poisson))
        self._add_sensitivities = [
            space.bind("add_sensitivities", design.packs, [case.u, *fields], *numbers, 0.0, 0.0)
            for case in solver.cases
        ]
        self._add_weights = [
            solver.bind_weight_gradient(case, own.u, *fields)
            for case, own in zip(problem._cases, solver.cases, strict=True)
        ]
        gradients = [self.sensitivities, self.burdens or self.sensitivities, design.volume_gradient]
        arrays = [design.variables, *gradients, design.regions, design.move_limits, design.next]
        count = Index(math.prod(shape))
        self._move = space.bind("move_design", design.packs, arrays, count, 0, 0.0, 0.0)

    def differentiate(self, stage: Stage, weights: Sequence[float]) -> None:
        """Sets `sensitivities`, any `burdens`, and the design's `volume_gradient`."""
        design = self._design
        self._device.clear(design.gradient)
        for add, weight in zip(self._add_sensitivities, weights, strict=True):
            add(stage.penalty, weight * (1 - LEAST_MODULUS))
        self._add_self_weight(weights, -2)
        design.pull_back(stage, self.sensitivities)
        if self.burdens is not None:
            self._device.clear(design.gradient)
            self._add_self_weight(weights, 2)
            design.pull_back(stage, self.burdens)
        design.differentiate_volume(stage)

    def _add_self_weight(self, weights: Sequence[float], factor: float) -> None:
        for add, weight in zip(self._add_weights, weights, strict=True):
            if add:
                add(1, factor * weight)

    def _scaled_volume(self, stage: Stage, factor: float) -> float:
        """The volume fraction if the variables were multiplied by this, up to 1."""
        for field in (self.sensitivities, self._design.volume_gradient):  # whose ratio is then 1
            self._device.copy(field, self._design.variables)
        self._move(0, 1.0, factor)
        return self._design.filter(stage, of_next=True)

    def scale_to(self, stage: Stage, volume: float) -> None:
        """Scales the design, so that it has this volume after the filters and the projection."""
        self._device.clear(self._design.move_limits)
        find_root(lambda logarithm: self._scaled_volume(stage, math.exp(logarithm)) / volume - 1)
        self._device.copy(self._design.variables, self._design.next)

    def check_volume(self, stage: Stage, volume: float) -> None:
        """Raises `InputError` if the stage cannot reach it, as its filter blurs the regions."""
        least, most = (self._scaled_volume(stage, factor) for factor in (0.0, _FILLING))
        if least < volume <= most + _ROUNDING:
            return
        cause = (
            f"a filter radius of {stage.filter_radius:.4g} elements blurs the solid and void "
            "regions into their neighbours"
        )
        remedy = "use a smaller radius"
        if volume > most and self._problem._manufacturing.can_overhang:
            cause, remedy = "not all of the design space can be printed", "the print direction"
        raise InputError(
            f"volume_fraction={volume:g} cannot be met: {cause}, so it must be above {least:.4g} "
            f"and at most {most:.4g}. Change it, or {remedy}"
        )

    def update(self, stage: Stage, volume: float) -> tuple[float, bool]:
        """Moves the variables. Returns the largest change, and whether the volume is met.

        The sensitivities should have a mean near that of the volume's gradient.
        """
        design = self._design

        def excess(logarithm: float) -> float:
            self._move(int(self.burdens is not None), stage.move, math.exp(logarithm))
            return design.filter(stage, of_next=True) / volume - 1

        if not stage.damped:
            self._device.clear(design.move_limits)
        design.remember_density()
        is_met = abs(find_root(excess)[1]) <= _MISSED_VOLUME
        return design.advance(stage, _DAMPING if stage.damped else None), is_met
