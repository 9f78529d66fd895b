"""The run that finds the stiffest design of a given volume."""

import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.resident import Resident
from portable_kernels.errors import ConvergenceError
from portable_kernels.topopt.optimizer.criteria import Criteria
from portable_kernels.topopt.optimizer.run import WINDOW, Analysed, Best, Run, Settings
from portable_kernels.topopt.optimizer.stages import Stage, Step
from portable_kernels.topopt.optimizer.start import Earlier, even_share, variables_of
from portable_kernels.topopt.part.load_paths import bearing_cubes
from portable_kernels.topopt.solver.cg import CaseResult
from portable_kernels.topopt.solver.problem import Problem

_SETTLED = 0.01  # the relative change of the compliance at which a run may stop
_PLATEAU = 0.003  # the relative range of the compliance over a window
# Multiples of the best compliance. A sharper projection raises it for a while, and mostly recovers.
_RUINED, _STILL_RUINED = 10, 2
_MOST_ROLLBACKS = 3
_FORMED = 25  # iterations. Cubes that are solid before the members have formed lead them astray
# Those under the loads become solid if they lack over 5% of the material, and take under 70% of it.
_LACKING, _AFFORDABLE = 0.05, 0.7
_OFF_VOLUME = 0.01  # relative; a design that misses its volume by more is never exported


class Stiffest(Run):
    """SIMP with optimality criteria. It backs off from a stage that ruins its design."""

    def __init__(self, problem: Problem, settings: Settings, resident: Resident) -> None:
        assert settings.volume is not None
        self._volume, self._even = settings.volume, even_share(problem, settings.volume)
        super().__init__(problem, settings, resident)
        self.criteria = Criteria(problem, self.solver, self.design)

    def begin(self, earlier: Earlier | None) -> None:
        stages, has_regions = self.settings.stages, self.design.has_regions
        self.design.write(self.design.variables, variables_of(self.problem, earlier or self._even))
        for stage in stages if has_regions else ():
            self.criteria.check_volume(stage, self._volume)
        if has_regions or stages[0].beta or earlier:  # each of which changes the volume
            self.criteria.scale_to(stages[0], self._volume)

    def resume(self) -> None:
        if self.rules.keeps_loads and len(self.history) >= _FORMED:
            self.design.keep_solid(bearing_cubes(self.problem))

    def _is_off(self, volume: float) -> bool:
        return abs(volume / self._volume - 1) > _OFF_VOLUME

    def iterate(self) -> Step:
        iteration = len(self.history) + 1
        stage, _, _, results = analysed = self._analyse_or_roll_back(iteration)
        self._keep_if_best(analysed)
        self.criteria.differentiate(stage, self._weights(stage, results))
        change, is_met = self.criteria.update(stage, self._volume)
        self.history.append(step := analysed.step(iteration, change))
        self.converged = stage is self.stages[-1] and is_met and self._has_settled(stage)
        if self.rules.keeps_loads and iteration == _FORMED:
            self._keep_loads(stage)
        return step

    def _keep_loads(self, stage: Stage) -> None:
        """A loaded face that has stayed grey would take its material from the part's members."""
        cubes, slab = bearing_cubes(self.problem), self.problem._slab
        material = self._volume * self.problem._domain_volume
        lacking = slab.sum(1 - self.design.read_density()[cubes])
        if lacking > _LACKING * material and slab.count(cubes) < _AFFORDABLE * material:
            self.design.keep_solid(cubes)
            self.criteria.scale_to(stage, self._volume)
            self.best, self.converged = None, False
        else:
            self.rules = self.rules._replace(keeps_loads=False)

    def _analyse_or_roll_back(self, iteration: int) -> Analysed:
        """If a later stage has ruined the design, the best one returns, and its stage stays."""
        stage, best = self.stage_of(iteration), self.best
        if best is None or stage.start == 1:
            return self.analyse(stage)
        try:
            analysed = self.analyse(stage)
            if analysed.compliance <= self._ruinous(best, stage, iteration):
                return analysed
        except ConvergenceError:
            if len(self.rollbacks) == _MOST_ROLLBACKS:
                raise
        if len(self.rollbacks) == _MOST_ROLLBACKS:
            raise ConvergenceError(
                f"after {len(self.history)} iterations the design has fallen apart, although the "
                f"run went back {_MOST_ROLLBACKS} times; raise its volume, or use a finer grid"
            )
        move = min(best.stage.move, stage.move if self.rollbacks else 1) / 2
        self.resident.copy(self.design.variables, self.design.best)
        for field in (self.design.move_limits, *(case.u for case in self.solver.cases)):
            self.resident.clear(field)
        analysed = self.analyse(best.stage._replace(start=iteration, move=move))
        self.rollbacks.append(analysed.stage)
        return analysed

    def _ruinous(self, best: Best, stage: Stage, iteration: int) -> float:
        """The compliance from which a design is ruined. A higher penalty softens what is grey."""
        factor = _RUINED if iteration < stage.start + WINDOW else _STILL_RUINED
        softening: float = self._volume ** min(best.stage.penalty - stage.penalty, 0)
        return factor * softening * best.compliance

    def _keep_if_best(self, analysed: Analysed) -> None:
        """Compliances compare only at the same penalty and filter, so another starts afresh."""
        stage, best = analysed.stage, self.best
        kind = operator.attrgetter("penalty", "filter_radius")
        is_beaten = (
            best and kind(stage) == kind(best.stage) and best.compliance < analysed.compliance
        )
        if is_beaten or self._is_off(analysed.volume):
            return
        self.best = Best(analysed.compliance, stage)
        self.resident.copy(self.design.best, self.design.variables)

    def _has_settled(self, stage: Stage) -> bool:
        last, stop_change = self.history[-1], self.settings.stop_change
        recent = [step.compliance for step in self.history[stage.start - 1 :][-WINDOW:]]
        is_flat = len(recent) == WINDOW and max(recent) - min(recent) <= _PLATEAU * recent[-1]
        if is_flat and self.rules.stops_on_plateau:
            return True
        # At a small volume, small changes of the variables still change the compliance much.
        before = self.history[-2].compliance if len(self.history) > 1 else 0
        is_still = last.change <= min(stop_change, stage.move / 2)  # and not held by the limit
        return is_still and abs(last.compliance - before) <= _SETTLED * last.compliance

    def _weights(self, stage: Stage, results: Sequence[CaseResult]) -> list[float]:
        """Each load case's weight, scaled so that the optimum's Lagrange multiplier is about 1."""
        units = [case.unit if case.acts else 0 for case in self.problem._cases]
        pairs = zip(units, self.problem.weights, strict=True)
        squares = [weight * (unit / max(units)) ** 2 for unit, weight in pairs]
        total = sum(square * b.compliance for square, b in zip(squares, results, strict=True))
        material = self._volume * self.problem._domain_volume
        return [square * material / (stage.penalty * total) for square in squares]

    def last_design(self) -> tuple[NDArray[np.float32], float]:
        iteration = max(len(self.history), 1)
        # The move limit may keep a new stage from its volume for some iterations.
        if self._is_off(self.design.filter(stage := self.stage_of(iteration))):
            self.criteria.scale_to(stage, self._volume)
        compliance = self._analyse_or_roll_back(iteration).compliance
        density = self.design.read_density()
        if self.problem._manufacturing.can_overhang:  # whose solid regions have been made whole
            compliance = self.solve_for(density, self.stage_of(iteration).penalty)
        return density, compliance
