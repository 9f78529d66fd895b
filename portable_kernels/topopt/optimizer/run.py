"""An optimisation on its device, from one iteration to the next."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.resident import Resident
from portable_kernels.errors import ConvergenceError
from portable_kernels.topopt.optimizer.design import Design, reach_of
from portable_kernels.topopt.optimizer.stages import Rules, Stage, Step
from portable_kernels.topopt.optimizer.start import Earlier
from portable_kernels.topopt.part.analyse import ENOUGH, fillings
from portable_kernels.topopt.part.corners import Mask
from portable_kernels.topopt.solver.cg import CaseResult, Solver
from portable_kernels.topopt.solver.problem import Problem

WINDOW = 20
"""The iterations over which a stage is judged."""


class Settings(NamedTuple):
    """What `optimize` has checked. It has a volume or limits."""

    volume: float | None
    stages: Sequence[Stage]
    stop_change: float
    tol: float
    rules: Rules
    limits: Mapping[str, float] = {}

    def reach(self, problem: Problem) -> int:
        """How far any stage's filter looks along x."""
        return max(reach_of(stage.filter_radius, problem.shape[0]) for stage in self.stages)


class Best(NamedTuple):
    """What is known of the best design so far."""

    compliance: float
    stage: Stage


class Analysed(NamedTuple):
    """A design in equilibrium."""

    stage: Stage
    volume: float
    compliance: float
    results: list[CaseResult]

    def step(self, iteration: int, change: float) -> Step:
        """Its record."""
        steps, residual = sum(b.steps for b in self.results), max(b.residual for b in self.results)
        figures = self.compliance, self.volume, change, steps, residual
        return Step(iteration, *figures, self.stage.penalty, self.stage.beta)


class Run(ABC):
    """The solver, the design and the history of one run. Use it within `resident.using()`."""

    def __init__(self, problem: Problem, settings: Settings, resident: Resident) -> None:
        self.problem, self.settings, self.resident = problem, settings, resident
        self.solver = Solver(problem, resident, settings.reach(problem))
        self.design = Design(problem, self.solver.space)
        self.history: list[Step] = []
        self.converged, self.rules = False, settings.rules
        self.best: Best | None = None
        self.rollbacks: list[Stage] = []
        """The stages that the run went back to, each time that its design was ruined."""
        self.memory: dict[str, Any] = {}
        """What else a checkpoint must keep, as JSON."""
        self.fields = {"variables": self.design.variables, "reaches": self.design.move_limits}
        """The fields that a checkpoint must keep, by their names in it."""
        self.fields["best_variables"] = self.design.best

    @abstractmethod
    def begin(self, earlier: Earlier | None) -> None:
        """Makes the first design."""

    @abstractmethod
    def resume(self) -> None:
        """Brings the device up to date with what a checkpoint has restored."""

    @abstractmethod
    def iterate(self) -> Step:
        """Analyses the design, and moves it."""

    @abstractmethod
    def last_design(self) -> tuple[NDArray[np.float32], float]:
        """The density that the last iteration has left, and its compliance."""

    @property
    def stages(self) -> Sequence[Stage]:
        """The schedule, which a rollback cuts short."""
        stages = self.settings.stages
        if not self.rollbacks:
            return stages
        return [*(s for s in stages if s.start < self.rollbacks[0].start), *self.rollbacks]

    def stage_of(self, iteration: int) -> Stage:
        """The stage that an iteration is in."""
        return next(stage for stage in reversed(self.stages) if stage.start <= iteration)

    def analyse(self, stage: Stage) -> Analysed:
        """Filters the variables, and solves for that density."""
        return Analysed(stage, self.design.filter(stage), *self.solve(stage.penalty))

    def solve(self, penalty: float, enough: float = 0.0) -> tuple[float, list[CaseResult]]:
        """The compliance of the design's density, and each load case's result."""
        self.solver.set_density(self.design.density, penalty, is_wide=False)
        cases, tol = range(len(self.problem._cases)), self.settings.tol
        try:
            results = [self.solver.solve(number, tol, enough) for number in cases]
        except ConvergenceError as error:
            raise ConvergenceError(
                f"after {len(self.history)} iteration(s), {error}. A design falls apart if its "
                "volume is too small for its grid, or its projection sharpens too soon"
            ) from None
        return self.problem._compliance({k: b.compliance for k, b in enumerate(results)}), results

    def solve_for(self, density: NDArray[Any], penalty: float, enough: float = 0.0) -> float:
        """The compliance of a density, which takes the place of the design's."""
        self.design.write(self.design.density, density)
        return self.solve(penalty, enough)[0]

    def solve_part(self, cubes: Mask) -> float:
        """The same for a solid part, as `analyse` solves it."""
        compliance = self.solve_for(fillings(self.problem, cubes), 1.0, ENOUGH)
        self.design.write(self.design.density, cubes)
        return compliance


class Whole(Run):
    """A run that only analyses the whole design space."""

    def begin(self, earlier: Earlier | None) -> None:
        self.converged = True

    def resume(self) -> None:
        """It has no state."""

    def iterate(self) -> Step:
        raise AssertionError("it has converged from the start")

    def last_design(self) -> tuple[NDArray[np.float32], float]:
        cubes = ~self.problem._void
        return cubes.astype(np.float32), self.solve_part(cubes)
