"""A run of `portable-kernels topopt`, from the checks before it to its files."""

import contextlib
import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from portable_kernels.cli import output
from portable_kernels.cli.topopt.report import Outcome
from portable_kernels.errors import Error, InputError
from portable_kernels.ranks import Ranks
from portable_kernels.topopt import Job, Result, Step, optimize
from portable_kernels.topopt.io import schema, toml_file
from portable_kernels.topopt.io.export import write_results
from portable_kernels.topopt.io.folder import CHECKPOINT, adopt
from portable_kernels.topopt.io.load import read_job
from portable_kernels.topopt.io.presets import PRESETS
from portable_kernels.topopt.io.problem_file import radius_in_elements, radius_notes
from portable_kernels.topopt.optimizer.stages import FIGURES
from portable_kernels.topopt.slabs.devices import Seat, seat_of

_SECONDS_BETWEEN_LINES = 5.0
_TYPES = {
    "volume_fraction": schema.Fraction,
    "filter_radius": schema.Positive,
    "penalty": schema.Penalty,
    "tol": schema.Tolerance,
}


def prepare(
    ranks: Ranks, source: str, shape: Sequence[int] | None, device: str | None, **overrides: Any
) -> tuple[Job, Seat]:
    """Checks the options and the problem's size, and makes the arrays.

    `overrides` replace a preset's or a file's settings, unless they are None.
    """
    given = {name: value for name, value in overrides.items() if value is not None}
    for name, kind in _TYPES.items():
        if name in given and not toml_file.fits(given[name], kind):
            wanted = toml_file.description(kind)
            raise InputError(f"{_option(name)} {given[name]:g} must be {wanted}")
    chosen = seat_of(ranks, device)
    (problem, volume_fraction, options), notes = read_job(source, shape, chosen, ranks)
    for name in ("filter_radius", "penalty", "projection"):
        if name in given and "schedule" in options:
            raise InputError(f"{_option(name)} cannot change the stages of {source}; edit them")
    if (radius := given.get("filter_radius")) is not None:
        given["filter_radius"] = radius_in_elements(radius, problem.element_size)
        notes = [note for note in notes if "[optimize]: filter_radius" not in note]
        if source not in PRESETS:
            notes += radius_notes("--filter-radius", radius, problem.element_size)
    for note in notes:
        print(f"warning: {note}", file=sys.stderr)
    if "volume_fraction" in given:  # which takes the place of a file's limits
        options = {name: value for name, value in options.items() if name not in FIGURES}
    volume_fraction = given.pop("volume_fraction", volume_fraction)
    return Job(problem, volume_fraction, options | given), chosen


def execute(source: str, job: Job, seat: Seat, checkpoint: Path) -> Outcome:
    """Optimises, and exports beside the checkpoint: after a failure, the best design so far."""
    slab, device = job.problem._slab, seat.device
    grid, ranks = f"{output.format_shape(slab.shape)} elements", slab.ranks
    resumed, team = (
        ranks.first(checkpoint.exists()),
        f", with {ranks.size} ranks" * (ranks.size > 1),
    )
    print(f"{'Resuming' if resumed else 'Optimising'} {grid} on {device}{team}", file=sys.stderr)
    start, best, failure = time.perf_counter(), deque[Result](maxlen=1), None
    try:
        with _progress(job.options["max_iterations"]) as callback:
            result = optimize(
                job.problem,
                job.volume_fraction,
                **job.options,
                callback=callback,
                checkpoint=checkpoint,
                device=device,
                _keep_best=best.append,
            )
    except (Error, OSError) as error:
        # Without its own checkpoint, a run must leave the results of the one before.
        if ranks.max(not best) or (
            checkpoint.name != CHECKPOINT and not ranks.first(checkpoint.exists())
        ):
            raise
        result, failure = best.pop(), error.with_traceback(None)  # which frees the device
    seconds, folder = time.perf_counter() - start, checkpoint.parent
    figures = resumed, seconds, slab.sum(result.density) / job.problem._domain_volume
    part = write_results(job.problem, result, folder, Path(source).stem, device)
    if checkpoint.name != CHECKPOINT and ranks.rank == 0:
        adopt(checkpoint)
    return Outcome(source, job.problem, device, folder, *figures, result, part, failure)


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[Step], None]]:
    """A callback for `optimize` that moves a bar on a terminal, and else prints a few lines."""
    console, last = Console(stderr=True), -math.inf

    def print_line(step: Step) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            print(f"iteration {step.iteration}/{total}: {_figures(step)}", file=sys.stderr)

    if not console.is_interactive:
        yield print_line
        return
    text = TextColumn("{task.description}", markup=False)
    columns = BarColumn(14), MofNCompleteColumn(), TimeElapsedColumn(), text
    with Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("building the kernels", total=total)
        yield lambda step: bar.update(task, completed=step.iteration, description=_figures(step))


def _figures(step: Step) -> str:
    figures = {"stress": step.max_von_mises, "displacement": step.max_displacement}
    limited = "".join(f", {name} {value:.4g}" for name, value in figures.items() if value)
    objective = f"volume {step.volume:.3f}" if limited else f"compliance {step.compliance:.5g}"
    return f"{objective}{limited}, change {step.change:.3f}, {step.cg_steps} CG steps"


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")
