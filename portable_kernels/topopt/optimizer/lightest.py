"""The run that finds the lightest part within a stress and a displacement."""

import math
from functools import partial
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from portable_kernels.backends.resident import Resident
from portable_kernels.errors import InputError
from portable_kernels.topopt.optimizer.asymptotes import Asymptotes
from portable_kernels.topopt.optimizer.hardening import hardened
from portable_kernels.topopt.optimizer.limits import Limit
from portable_kernels.topopt.optimizer.run import WINDOW, Analysed, Best, Run, Settings
from portable_kernels.topopt.optimizer.stages import FIGURES, Stage, Step
from portable_kernels.topopt.optimizer.start import Earlier, check_designable, variables_of
from portable_kernels.topopt.part.corners import Mask, cubes_at, nodes_of
from portable_kernels.topopt.part.load_paths import bearing_cubes, loaded_nodes
from portable_kernels.topopt.solver.problem import Problem

_POWERS = (8.0, 24.0)  # of the p-norm, in the first stage and from the last on
_ADJOINT_TOL = 1e-3
_FOLLOWING = 0.5  # how fast the p-norm's scale follows the peak
_FAINTEST_START = 0.15
_PLATEAU = 0.02  # the relative range of the volume over a window, at the end
_NEAR_NODES = 2  # cubes
_OVERSHOOT, _MOST_HALVINGS = 1.15, 3  # a move that raises a peak by this factor is halved
_MOST_TRIALS = 7  # of the solid part, a window apart
_HOLDING = 1.04  # times a limit
_MARGINS = (1.02, 1.25)  # that a trial gives every cube, and at most those near its failures


class Lightest(Run):
    """Each limit holds a p-norm, which is scaled to follow the peak (Le, Norato and others)."""

    def __init__(self, problem: Problem, settings: Settings, resident: Resident) -> None:
        check_designable(problem)
        if not problem._solid_count and not any(case.unknowns.size for case in problem._cases):
            raise InputError(
                "under self-weight alone, the lightest part is none at all; add a load or a solid "
                "region for it to carry"
            )
        super().__init__(problem, settings, resident)
        self.design.keep_solid(bearing_cubes(problem))
        self.limits = [
            Limit(problem, self.solver, self.design, *limit) for limit in settings.limits.items()
        ]
        gradients = [limit.gradient for limit in self.limits]
        self._asymptotes = Asymptotes(self.solver.space, self.design, gradients)
        self.fields |= {f"{limit.name}_factors": limit.factors for limit in self.limits}

    def _survey(self) -> float:
        """Analyses the whole design space, and returns the even density that would just hold.

        No design helps the cubes at a load or a support that are overstressed even then. They
        would only drive the run to fill the design space, so it leaves them out.
        """
        problem, penalty, even = self.problem, self.settings.stages[0].penalty, _FAINTEST_START
        self.solve_part(~problem._void)
        for limit in self.limits:
            if limit.name == "max_stress":
                nodes = problem._fixed_bits > 0
                problem._slab.mark(nodes, loaded_nodes(problem)[0])
                near = self._spread(cubes_at(nodes), _NEAR_NODES - 1)
                self.design.write(limit.factors, ~near | (limit.values() <= 1))
            even = max(even, limit.peak() ** (1 / (penalty - 0.5)))
        return min(even, 1)

    def _spread(self, field: NDArray[Any], reach: int) -> NDArray[Any]:
        """The largest value within so many cubes along each axis."""
        widen = partial(scipy.ndimage.maximum_filter, size=2 * reach + 1)
        return self.problem._slab.near(widen, reach, field)

    def begin(self, earlier: Earlier | None) -> None:
        even = self._survey()
        self.design.write(self.design.variables, variables_of(self.problem, earlier or even))
        count = len(self.limits)
        self.memory = {"scales": [1.0] * count, "multipliers": [0.0] * count, "trials": []}

    def resume(self) -> None:
        """All is in the checkpoint."""

    def _power(self, stage: Stage) -> float:
        progress = self.stages.index(stage) / max(len(self.stages) - 1, 1)
        return float(_POWERS[0] * (_POWERS[1] / _POWERS[0]) ** progress)

    def iterate(self) -> Step:
        iteration, design, scales = len(self.history) + 1, self.design, self.memory["scales"]
        analysed = self._analyse_or_step_back(stage := self.stage_of(iteration))
        self.best = Best(analysed.compliance, stage)
        self.resident.copy(design.best, design.variables)
        tol = max(self.settings.tol, _ADJOINT_TOL)
        found = [limit.differentiate(stage, self._power(stage), tol) for limit in self.limits]
        design.differentiate_volume(stage)
        excesses = []
        for k, (peak, norm, _, _) in enumerate(found):
            scale = peak / norm if norm else 1
            scales[k] += (1 if iteration == stage.start else _FOLLOWING) * (scale - scales[k])
            excesses.append(math.log(max(scales[k] * norm, 1e-9)))
        self._asymptotes.logarithms = self.memory["multipliers"]
        cubes = analysed.volume * self.problem._domain_volume
        change = self._asymptotes.update(stage, cubes, excesses, [one.unit for one in found])
        step = analysed.step(iteration, change)
        peaks = {a.name: a.value * b.peak for a, b in zip(self.limits, found, strict=True)}
        step = step._replace(
            cg_steps=step.cg_steps + sum(one.cg_steps for one in found),
            max_von_mises=peaks.get("max_stress"),
            max_displacement=peaks.get("max_displacement"),
        )
        self.history.append(step)
        if stage is self.stages[-1] and self._is_trial_due(stage):
            self._try_part()
        return step

    def _analyse_or_step_back(self, stage: Stage) -> Analysed:
        """The p-norm hardly sees a member before it is overstressed, so a move can cut it."""
        design, analysed = self.design, self.analyse(stage)
        for _ in range(_MOST_HALVINGS if self.history else 0):
            allowed = _OVERSHOOT * max(1, self._excess(self.history[-1]))
            if max(one.peak() for one in self.limits) <= allowed:
                break
            halfway = (design.read(design.variables) + design.read(design.best)) / 2
            self.design.write(design.variables, halfway)
            analysed = self.analyse(stage)
        return analysed

    def _excess(self, step: Step) -> float:
        """Its largest figure, as a multiple of the limit."""
        return float(max(getattr(step, FIGURES[one.name]) / one.value for one in self.limits))

    def _is_trial_due(self, stage: Stage) -> bool:
        trials = self.memory["trials"]
        volumes = [step.volume for step in self.history[max([stage.start - 1, *trials]) :]]
        is_flat = np.ptp(volumes[-WINDOW:]) <= _PLATEAU * volumes[-1]
        wait = WINDOW if is_flat or trials else 2 * WINDOW
        return self.settings.stop_change > 0 and len(volumes) >= wait

    def _try_part(self) -> None:
        """Ends the run if its solid part holds. Or else the design gets a margin where it fails."""
        self.memory["trials"].append(len(self.history))
        cubes = hardened(self.problem, self.design.read_density(), self._ratios)
        is_met = True
        for limit, ratios in zip(self.limits, self._ratios(cubes).values(), strict=True):
            if self.problem._slab.max(ratios) > _HOLDING:
                factors, is_met = self.design.read(limit.factors), False
                margins = self._spread(ratios, 2).clip(*_MARGINS)
                self.design.write(limit.factors, factors * margins)
        is_hopeless = min(map(self._excess, self.history[-2 * WINDOW :])) > _OVERSHOOT
        if is_met or is_hopeless or len(self.memory["trials"]) == _MOST_TRIALS:
            self.converged = True
            self.design.write(self.design.variables, cubes)

    def last_design(self) -> tuple[NDArray[np.float32], float]:
        if self.converged:
            cubes = self.design.read(self.design.variables) > 0
        else:
            self.design.filter(self.stage_of(max(len(self.history), 1)))
            cubes = hardened(self.problem, self.design.read_density(), self._ratios)
        return cubes.astype(np.float32), self.solve_part(cubes)

    def _ratios(self, cubes: Mask) -> dict[str, NDArray[np.float32]]:
        """Without the margins."""
        self.solve_part(cubes)
        found = {
            limit.name: np.divide(limit.values(), self.design.read(limit.factors).clip(1))
            for limit in self.limits
        }
        centres = found.get("max_displacement")
        if centres is not None and (peak := self.problem._slab.max(centres)):
            centres *= self._travel(cubes) / self.settings.limits["max_displacement"] / peak
        return found

    def _travel(self, cubes: Mask) -> float:
        """The largest displacement of the part's nodes, which go further than its centres."""
        nodes, largest = nodes_of(cubes), 0.0
        for number in range(len(self.problem._cases)):
            u = self.solver.space.from_wide(self.solver.read(number)[nodes])
            travel = self.problem._slab.max(np.linalg.norm(u, axis=1))
            largest = max(largest, self.problem._travel(number) * travel)
        return largest
