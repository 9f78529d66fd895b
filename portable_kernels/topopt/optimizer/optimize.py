"""`optimize`: the stiffest design of a given volume, or the lightest within limits."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.resident import Resident
from portable_kernels.device.discovery import DeviceLike
from portable_kernels.errors import Error, InputError, reporting_memory
from portable_kernels.topopt.optimizer.checkpoint import Checkpoint
from portable_kernels.topopt.optimizer.lightest import Lightest
from portable_kernels.topopt.optimizer.run import Run, Settings, Whole
from portable_kernels.topopt.optimizer.stages import (
    FIGURES,
    Rules,
    Stage,
    Step,
    defaults_for,
    schedule_of,
)
from portable_kernels.topopt.optimizer.start import earlier_design
from portable_kernels.topopt.optimizer.stiffest import Stiffest
from portable_kernels.topopt.part.analyse import Case, carries_loads, cases_of
from portable_kernels.topopt.part.load_paths import Pieces, check_loads
from portable_kernels.topopt.solver.analysis import resident_of
from portable_kernels.topopt.solver.problem import LARGEST_TOL, Problem, check_number
from portable_kernels.topopt.solver.solve import ranks_for, share_of

_TOP3D = Rules()
_MARGIN = 1.05  # by which a part may pass a limit
_LEAST_INTERVAL = 2.0  # seconds between two checkpoints
_WORK_PER_SAVE = 20  # so that saving takes a twentieth of the time at most


class Job(NamedTuple):
    """The arguments of `optimize(job.problem, job.volume_fraction, **job.options)`."""

    problem: Problem
    volume_fraction: float | None
    options: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Result:
    """An optimised design."""

    density: NDArray[np.float32]
    """`[nx, ny, nz]`, after the filter and the projection. A split problem's has its `slab`."""
    compliance: float
    """Of that density, at the last iteration's penalty."""
    history: list[Step]
    converged: bool
    """Whether the design has settled, and its solid part carries the loads within any limits."""
    _has_settled: bool = field(default=False, repr=False)
    _rollbacks: Sequence[Stage] = field(default=(), repr=False)
    """The stages that the run went back to."""
    _limits: Mapping[str, float] = field(default_factory=dict, repr=False)


class _Control(NamedTuple):
    """The arguments of `optimize` that a checkpoint does not keep."""

    max_iterations: int
    callback: Callable[[Step], object] | None
    checkpoint: object
    start: object
    keep_best: Callable[[Result], object] | None


def missed_limits(cases: Sequence[Case], limits: Mapping[str, float]) -> dict[str, float]:
    """A part's largest figure for each limit that it does not meet."""
    largest = {name: np.max([case[FIGURES[name]] for case in cases]) for name in limits}
    return {name: float(v) for name, v in largest.items() if not v <= _MARGIN * limits[name]}


@reporting_memory
def optimize(
    problem: Problem,
    volume_fraction: float | None = None,
    *,
    max_stress: float | None = None,
    max_displacement: float | None = None,
    start: Any = None,
    filter_radius: float | None = None,
    penalty: float = 3.0,
    projection: bool | None = None,
    max_iterations: int | None = None,
    callback: Callable[[Step], object] | None = None,
    checkpoint: str | PathLike[str] | None = None,
    device: DeviceLike = None,
    move: float = 0.2,
    stop_change: float = 0.01,
    tol: float = 1e-5,
    schedule: Sequence[Stage] | None = None,
    comm: Any = None,
    _rules: Rules = _TOP3D,
    _keep_best: Callable[[Result], object] | None = None,
) -> Result:
    """Minimises the compliance at a mean density of `volume_fraction`, solid regions included.

    With `max_stress` or `max_displacement` in its place, it minimises the volume, and the result is
    a solid part. `start` is the folder of an earlier run, or its result or density on any grid.
    It stops once no variable changes by more than `stop_change` in the last stage. `projection`
    sharpens the design in stages; a `schedule` sets the stages itself, in place of `projection`,
    `penalty`, `move` and `filter_radius`. `tol` is each solve's. `callback` gets each new `Step`.
    The run is saved in the file `checkpoint`, and goes on from there if that exists.
    The ranks of `comm`, an mpi4py communicator, share the work.
    """
    with (ranks := ranks_for(problem, comm)).together():
        volume, limits = _check_targets(volume_fraction, max_stress, max_displacement)
        tol = check_number("tol", tol, 0, LARGEST_TOL)
        stop_change = 0.0 if stop_change == 0 else check_number("stop_change", stop_change, 0)
        own = share_of(problem, ranks)
        defaults = defaults_for(bool(limits), problem._manufacturing.print_axis is not None)
        if schedule is not None:
            defaults = defaults._replace(filter_radius=Stage(1).filter_radius, projection=False)
        filter_radius = defaults.filter_radius if filter_radius is None else filter_radius
        projection = defaults.projection if projection is None else projection
        max_iterations = defaults.max_iterations if max_iterations is None else max_iterations
        _check_switches(projection, max_iterations, callback)
        plain = Stage(1, penalty, 0.0, move, filter_radius)
        refines = start is not None
        stages = schedule_of(plain, projection, schedule, has_limits=bool(limits), refines=refines)
        rules = _rules._replace(stops_on_plateau=_rules.stops_on_plateau and stop_change > 0)
        settings = Settings(volume, stages, stop_change, tol, rules, limits)
        ranks.check_alike("settings", (settings, max_iterations, checkpoint is None, refines))
        control = _Control(max_iterations, callback, checkpoint, start, _keep_best)
        result = _optimize(own, settings, control, device)
        if own is not problem:
            return replace(result, density=own._slab.joined(result.density))
        return result


def _optimize(padded: Problem, settings: Settings, control: _Control, device: DeviceLike) -> Result:
    problem, slab, limits = padded._unpadded or padded, padded._slab, settings.limits

    def result(run: Run, density: NDArray[np.float32], compliance: float, settled: bool) -> Result:
        if padded is not problem:
            density = np.pad(density, [(0, n) for n in np.subtract(slab.own, density.shape)])
        converged = settled and carries_loads(padded, density)
        if converged and limits:
            cases = cases_of(padded, Pieces(padded, density > 0), device)[0]
            converged = not missed_limits(cases, limits)
        more = settled, run.rollbacks, limits
        return Result(density, compliance, run.history, converged, *more)

    def report_best() -> None:
        """Gives the command a design to export, even if the device is lost later."""
        if control.keep_best and (best := slab.ranks.first(run.best if run.history else None)):
            with run.resident.using():
                density = run.design.best_density(best.stage)
            control.keep_best(result(run, density, best.compliance, settled=False))

    needs = problem._needs(len(limits), settings.reach(problem))
    with contextlib.closing(resident_of(problem, needs, device)) as place:
        check_loads(problem)
        path = control.checkpoint
        file = None if path is None else Checkpoint(path, problem, settings)
        run = _started(problem, settings, place, file, control.start)
        try:
            with slab.ranks.together():
                _iterate(run, control, file, report_best)
                with place.using():
                    density, compliance = run.last_design()
        except Exception:
            with contextlib.suppress(Error, MemoryError), slab.ranks.together():  # it may be lost
                report_best()
            raise
    return result(run, density, compliance, run.converged)


def _started(
    problem: Problem, settings: Settings, resident: Resident, file: Checkpoint | None, start: object
) -> Run:
    """A run with its first design, or with that of its checkpoint."""
    is_needed = start is not None and not (file and file.existed)
    earlier = earlier_design(problem, start) if is_needed else None
    only_analyses = settings.volume == 1 and problem._has_design_space
    kind = Lightest if settings.limits else Whole if only_analyses else Stiffest
    with resident.using():
        run = kind(problem, settings, resident)
    if file is not None:
        file.restore(run)
    with resident.using():
        run.resume() if run.history else run.begin(earlier)
    return run


def _iterate(
    run: Run, control: _Control, file: Checkpoint | None, before_saving: Callable[[], None]
) -> None:
    """The run is saved after its first iteration, then now and again, and when it stops."""
    saved, due = len(run.history) - isinstance(run, Whole), 0.0
    ranks = run.problem._slab.ranks

    def save() -> None:
        nonlocal saved, due
        if file is not None and saved < len(run.history):
            start = time.monotonic()
            before_saving()
            file.save(run)
            saved, end = len(run.history), time.monotonic()
            due = end + max(_LEAST_INTERVAL, _WORK_PER_SAVE * (end - start))

    while not run.converged and len(run.history) < control.max_iterations:
        with run.resident.using():
            step = run.iterate()
        if ranks.first(time.monotonic() >= due):
            save()
        block = ranks.together()  # whose errors all ranks share, but only from here on
        try:
            with block:
                if control.callback is not None:
                    control.callback(step)
        except BaseException:
            save()
            raise
    save()


def _check_targets(volume: object, *values: object) -> tuple[float | None, dict[str, float]]:
    pairs = zip(FIGURES, values, strict=True)
    limits = {name: check_number(name, value, 0) for name, value in pairs if value is not None}
    if limits and volume is not None:
        raise InputError(f"give volume_fraction or {' and '.join(limits)}, not both")
    if not limits and volume is None:
        raise InputError("give a volume_fraction, or max_stress or max_displacement in its place")
    return None if limits else check_number("volume_fraction", volume, 0, 1), limits


def _check_switches(projection: object, max_iterations: object, callback: object) -> None:
    if not isinstance(projection, bool | np.bool_):
        raise InputError(f"projection={projection!r} must be True or False")
    is_whole = isinstance(max_iterations, Integral) and not isinstance(max_iterations, bool)
    if not is_whole or max_iterations < 0:  # type: ignore[operator]
        raise InputError(f"max_iterations={max_iterations!r} must be a whole number, at least 0")
    if callback is not None and not callable(callback):
        raise InputError(f"callback={callback!r} must be a function that takes a topopt.Step")
