"""`load`: the arguments of `optimize`, from a preset or a problem file."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from portable_kernels.errors import InputError, reporting_memory
from portable_kernels.ops.fem.arguments import check_grid
from portable_kernels.ranks import ALONE, Ranks, ranks_of
from portable_kernels.topopt.io.presets import PRESETS
from portable_kernels.topopt.optimizer.optimize import Job
from portable_kernels.topopt.slabs.devices import Seat


@reporting_memory
def load(
    path_or_preset: str | os.PathLike[str] | Mapping[str, Any],
    shape: Sequence[int] | None = None,
    *,
    comm: Any = None,
) -> Job:
    """The problem and the settings of a TOML file, of a dict of its tables, or of a preset.

    The presets are "cantilever", "mbb", "bridge" and "torsion". `shape` replaces the number of
    elements along x, y and z; a file's domain keeps its size, and its elements must stay cubes.
    What looks like a mistake in a file gets a warning. With `comm`, an mpi4py communicator, the
    problem is split: each rank makes only its own slab.
    """
    with (ranks := ranks_of(comm)).together():
        job, notes = read_job(path_or_preset, shape, None, ranks)
    for note in () if ranks.rank else notes:
        warnings.warn(note, stacklevel=3)
    return job


def read_job(
    source: object, shape: object, seat: Seat | None, ranks: Ranks = ALONE
) -> tuple[Job, list[str]]:
    """The job and its warnings. One too large for the `seat` is refused before it has arrays."""
    counts = None if shape is None else check_grid(shape)
    if not isinstance(source, str | os.PathLike | Mapping):
        raise InputError(f"path_or_preset={source!r} must be a path, a dict or a preset's name")
    if isinstance(source, str) and source in PRESETS:
        return PRESETS[source].job(counts, ranks, seat), []
    from portable_kernels.topopt.io import problem_file, toml_file  # which import msgspec

    if isinstance(source, Mapping):
        return problem_file.read(source, counts, ranks, seat)
    path = Path(source)
    if not path.suffix and not os.path.exists(path):
        advice = toml_file.suggestion(str(path), PRESETS)
        raise InputError(f"{str(path)!r} is neither a file nor a preset; {advice}")
    return problem_file.read(path, counts, ranks, seat)
