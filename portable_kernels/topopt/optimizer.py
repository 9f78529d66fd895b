"""`optimize`: the stiffest design of a given volume, by SIMP with optimality criteria."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from os import PathLike

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.opencl_resident import Resident
from portable_kernels.device.discovery import DeviceLike
from portable_kernels.errors import ConvergenceError, InputError
from portable_kernels.topopt.analysis import open_device
from portable_kernels.topopt.checkpoint import Checkpoint, State
from portable_kernels.topopt.design import Design
from portable_kernels.topopt.equilibrium import Balance, Equilibrium
from portable_kernels.topopt.first_design import even_design, fit_volume
from portable_kernels.topopt.load_paths import check_around_void
from portable_kernels.topopt.problem import Problem, check_number, check_tolerance
from portable_kernels.topopt.stages import Stage, Step, check_schedule, continuation
from portable_kernels.topopt.workspace import joined

_SETTLED = 0.01  # the relative change of the compliance at which a run may stop
_LEAST_INTERVAL = 2.0  # seconds between two checkpoints
_WORK_PER_SAVE = 20  # so that saving takes a twentieth of the time at most


@dataclass(frozen=True, eq=False)
class Result:
    """An optimised design."""

    density: NDArray[np.float32]
    """`[nx, ny, nz]`, after the filter and the projection."""
    compliance: float
    """Of that density, at the last iteration's penalty."""
    history: list[Step]
    converged: bool
    """Whether it stopped because the design had settled, and not at `max_iterations`."""


def optimize(
    problem: Problem,
    volume_fraction: float,
    *,
    filter_radius: float = 1.5,
    penalty: float = 3.0,
    projection: bool = False,
    max_iterations: int = 200,
    callback: Callable[[Step], object] | None = None,
    checkpoint: str | PathLike[str] | None = None,
    device: DeviceLike = None,
    move: float = 0.2,
    stop_change: float = 0.01,
    tol: float = 1e-5,
    schedule: Sequence[Stage] | None = None,
) -> Result:
    """Minimises the compliance at a mean density of `volume_fraction`, solid regions included.

    It stops once no variable changes by more than `stop_change` in the last stage. `projection`
    sharpens the design in stages; a `schedule` sets the stages itself, in place of `projection`,
    `penalty`, `move` and `filter_radius`. `tol` is each solve's. `callback` gets each new `Step`.
    The run is saved in the file `checkpoint`, and goes on from there if that exists.
    """
    volume = check_number("volume_fraction", volume_fraction, 0, 1)
    tol = check_tolerance(tol)
    stop_change = 0.0 if stop_change == 0 else check_number("stop_change", stop_change, 0)
    _check_switches(projection, max_iterations, callback)
    stages = _stages(Stage(1, penalty, 0.0, move, filter_radius), projection, schedule)
    resident = open_device(problem, device)
    state, file = State([], False, even_design(problem, volume)), None
    check_around_void(problem)
    if checkpoint is not None:
        settings = {"volume_fraction": volume, "schedule": stages, "stop_change": stop_change}
        file = Checkpoint(checkpoint, problem, settings)
        state = file.load() or state
    with resident.using():
        run = _Run(problem, volume, stages, tol, resident, state)
    saver = _Saver(file, run, resident)
    while not run.converged and len(run.history) < max_iterations:
        with resident.using():
            step = run.iterate(stop_change)
        saver.save_if_due()
        try:
            if callback is not None:
                callback(step)
        except BaseException:
            saver.save()
            raise
    saver.save()
    with resident.using():
        return run.finish()


def _stages(plain: Stage, projection: bool, schedule: object) -> list[Stage]:
    (plain,) = check_schedule([plain])
    if schedule is None:
        return continuation(plain) if projection else [plain]
    if projection or plain != Stage(1):
        raise InputError(
            "a schedule replaces projection, penalty, move and filter_radius; leave those out, "
            "and set them in each topopt.Stage"
        )
    return check_schedule(schedule)


def _check_switches(projection: object, max_iterations: object, callback: object) -> None:
    if not isinstance(projection, bool | np.bool_):
        raise InputError(f"projection={projection!r} must be True or False")
    is_whole = isinstance(max_iterations, Integral) and not isinstance(max_iterations, bool)
    if not is_whole or max_iterations < 0:  # type: ignore[operator]
        raise InputError(f"max_iterations={max_iterations!r} must be a whole number, at least 0")
    if callback is not None and not callable(callback):
        raise InputError(f"callback={callback!r} must be a function that takes a topopt.Step")


class _Run:
    """An optimisation on its device."""

    def __init__(
        self,
        problem: Problem,
        volume: float,
        stages: Sequence[Stage],
        tol: float,
        resident: Resident,
        state: State,
    ) -> None:
        self._problem, self._volume, self._stages, self._tol = problem, volume, stages, tol
        self.history, self.converged = list(state.history), state.converged
        self._pairs = not resident.profile.fp64
        self.equilibrium = equilibrium = Equilibrium(problem, resident)
        self.design = Design(problem, equilibrium, state.variables)
        if not self.history:
            fit_volume(self.design, problem, stages, volume)
        self._stiffen = equilibrium.stiffener(self.design.density, is_wide=False)
        if state.reaches is not None:
            resident.write(self.design.reaches, state.reaches)
        for case, u in zip(equilibrium.cases, state.displacements, strict=False):
            if state.pairs != self._pairs:
                u = equilibrium.space.to_wide(joined(u) if state.pairs else u)
            resident.write(case.u, u)

    def _stage(self, iteration: int) -> Stage:
        return next(s for s in reversed(self._stages) if s.start <= max(iteration, 1))

    def _analyse(self, stage: Stage) -> tuple[float, list[Balance]]:
        volume = self.design.filter(stage)
        self._stiffen(stage.penalty)
        cases = range(len(self.equilibrium.cases))
        try:
            return volume, [self.equilibrium.solve(number, self._tol) for number in cases]
        except ConvergenceError as error:
            raise ConvergenceError(
                f"after {len(self.history)} iteration(s), {error}. A design falls apart if its "
                "volume is too small for its grid, or its projection sharpens too soon"
            ) from None

    def iterate(self, stop_change: float) -> Step:
        """Analyses the design, and moves it."""
        iteration = len(self.history) + 1
        stage, problem = self._stage(iteration), self._problem
        volume, balances = self._analyse(stage)
        compliances, change, is_met = [balance.compliance for balance in balances], 0.0, True
        if any(compliances):  # or else every design is as good as this one
            self.design.differentiate(stage, self._weights(stage, compliances))
            change, is_met = self.design.update(stage, self._volume)
        steps, residual = sum(b.steps for b in balances), max(b.residual for b in balances)
        found = (problem._compliance(compliances), volume, change, steps, residual)
        self.history.append(Step(iteration, *found, stage.penalty, stage.beta))
        is_still = change <= min(stop_change, stage.move / 2)  # and not just held by the limit
        self.converged = stage is self._stages[-1] and is_still and is_met and self._has_settled()
        return self.history[-1]

    def _has_settled(self) -> bool:
        """At a small volume, small changes of the variables still change the compliance much."""
        before, now = [0.0, *(step.compliance for step in self.history[-2:])][-2:]
        return abs(now - before) <= _SETTLED * now

    def _weights(self, stage: Stage, compliances: Sequence[float]) -> list[float]:
        """Each load case's, scaled so that an optimal design's gains are about its costs."""
        units = [case.unit if case.forces.size else 0 for case in self._problem._cases]
        squares = [(unit / max(units)) ** 2 for unit in units]
        total = sum(square * c for square, c in zip(squares, compliances, strict=True))
        material = self._volume * math.prod(self._problem.shape)
        return [square * material / (stage.penalty * total) for square in squares]

    def state(self) -> State:
        """All that the next iteration depends on."""
        displacements = [self.equilibrium.read(k) for k in range(len(self.equilibrium.cases))]
        variables, reaches = map(self.design.read, (self.design.variables, self.design.reaches))
        return State(self.history, self.converged, variables, reaches, displacements, self._pairs)

    def finish(self) -> Result:
        """Analyses the last design."""
        balances = self._analyse(self._stage(len(self.history)))[1]
        compliance = self._problem._compliance([balance.compliance for balance in balances])
        return Result(
            self.design.read(self.design.density), compliance, self.history, self.converged
        )


class _Saver:
    """Writes the checkpoint, if there is one, after the first iteration and then now and again."""

    def __init__(self, file: Checkpoint | None, run: _Run, resident: Resident) -> None:
        self._file, self._run, self._resident = file, run, resident
        self._saved, self._due = len(run.history), 0.0

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        if self._file is None or self._saved == len(self._run.history):
            return
        start = time.monotonic()
        with self._resident.using():
            state = self._run.state()
        self._file.save(state)
        end = time.monotonic()
        self._saved = len(state.history)
        self._due = end + max(_LEAST_INTERVAL, _WORK_PER_SAVE * (end - start))
