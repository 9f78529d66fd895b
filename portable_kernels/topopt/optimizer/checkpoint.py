"""The file from which an optimisation goes on, bit for bit.

Version 3 is a NumPy `.npz` archive without pickles. `header` is JSON with `format`, `version`,
`problem` (a digest), `settings`, `converged`, `pairs`, `rules`, `retreats` (the rollbacks), `best`
and `memory`, as in `Run`. `history` is float64 with a row for each `Step`, and NaN for None.
`variables`, `reaches` (the move limits) and `best_variables` are the float32 fields of
`cl/topopt/design.cl`, and each limit has one more, such as `max_stress_factors`.
`displacement0` and so on are those of each load case and then each adjoint,
in the solver's units, as doubles or, with `pairs`, as two floats in each 8 bytes.
All are those of the whole grid, whatever ranks shared it. They pass through memory in pieces.

Version 2 lacks `memory`, the limits among the `settings`, and the last two columns of `history`.
Version 1 also lacks `rules`, which were all false, `retreats`, `best` and `best_variables`.
"""

import hashlib
import json
import math
import os
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.resident import Region
from portable_kernels.errors import InputError
from portable_kernels.topopt.geometry.manufacturing import Manufacturing
from portable_kernels.topopt.optimizer.run import Best, Run, Settings
from portable_kernels.topopt.optimizer.stages import FIGURES, Rules, Stage, Step
from portable_kernels.topopt.slabs.slab import Slab
from portable_kernels.topopt.solver.problem import Problem
from portable_kernels.topopt.solver.workspace import joined

_FORMAT, _VERSION = "portable-kernels topopt checkpoint", 3
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_MALFORMED = (KeyError, ValueError, TypeError)
_Arrays = list[tuple[Region, NDArray[Any]]]


class Checkpoint:
    """The file of one run. Its path is checked before the run is made."""

    def __init__(self, path: object, problem: Problem, settings: Settings) -> None:
        if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
            raise InputError(f"checkpoint={path!r} must be the path of a file")
        self.path = Path(os.fsdecode(path))
        if self.path.is_dir() or not self.path.parent.is_dir():
            raise InputError(
                f"checkpoint={str(self.path)!r} must be a file in a folder that exists"
            )
        self._slab, self._digest = problem._slab, _digest(problem)
        self.existed = problem._slab.ranks.first(self.path.exists())
        self._settings = {
            "volume_fraction": settings.volume,
            **{name: settings.limits.get(name) for name in FIGURES},
            "schedule": [list(stage) for stage in settings.stages],
            "stop_change": settings.stop_change,
        }

    def save(self, run: Run) -> None:
        """Replaces the file, which is whole at every moment."""
        header = {"format": _FORMAT, "version": _VERSION, "problem": self._digest}
        header |= {"settings": self._settings, "pairs": not run.resident.profile.fp64}
        header |= {"converged": run.converged, "rules": run.rules}
        header |= {"retreats": run.rollbacks, "best": run.best, "memory": run.memory}

        def write(file: BinaryIO) -> None:
            with zipfile.ZipFile(file, "w") as archive:
                small: dict[str, Any] = {
                    "header": json.dumps(header),
                    "history": np.array(run.history, np.float64),
                }
                for name, array in small.items():
                    with archive.open(f"{name}.npy", "w") as entry:
                        np.save(entry, array)
                for name, field in run.fields.items():
                    _write(archive, name, self._slab, run.design.read(field))
                for number in range(len(run.solver.cases)):
                    _write(archive, f"displacement{number}", self._slab, run.solver.read(number))

        with run.resident.using():
            self._slab.ranks.write_files({self.path: write})

    def restore(self, run: Run) -> None:
        """Brings a new run to where the file ends, if any. One that does not fit is left alone."""
        if not self.existed:
            return
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                fields, displacements = self._read(archive, run)
        except FileNotFoundError:
            raise self._refusal("is not on a file system that all ranks share") from None
        except InputError:
            raise
        except PermissionError:
            raise self._refusal("may not be read") from None
        except _UNREADABLE + _MALFORMED:
            raise self._refusal("is damaged, or is no checkpoint") from None
        with run.resident.using():
            for region, field in fields:
                run.design.write(region, field)
            for region, u in displacements:
                run.solver.write(region, u)

    def _read(self, archive: Any, run: Run) -> tuple[_Arrays, _Arrays]:
        """Sets what the run keeps on the host, and returns what is to go to its device."""
        header = json.loads(str(archive["header"]))
        if header["format"] != _FORMAT:
            raise ValueError
        if header["version"] not in range(1, _VERSION + 1):
            raise self._refusal(
                f"has format version {header['version']}, and this release reads up to {_VERSION}"
            )
        if header["version"] == 1:
            header |= {"rules": Rules(), "retreats": [], "best": None}
        if header["version"] < 3:
            header |= {"memory": {}, "settings": header["settings"] | dict.fromkeys(FIGURES)}
        if header["problem"] != self._digest:
            raise self._refusal("belongs to another problem")
        for name, value in self._settings.items():
            if header["settings"][name] != value:
                raise self._refusal(
                    f"was made with {_difference(name, header['settings'][name], value)}"
                )
        for row in archive["history"].tolist():
            step = Step(*(None if math.isnan(value) else value for value in row))  # type: ignore
            run.history.append(step._replace(iteration=int(row[0]), cg_steps=int(step.cg_steps)))
        run.memory = header["memory"]
        run.converged, run.rules = bool(header["converged"]), Rules(*header["rules"])
        run.rollbacks = [Stage(*stage) for stage in header["retreats"]]
        run.best = header["best"] and Best(float(header["best"][0]), Stage(*header["best"][1]))
        slab, displacements = self._slab, []
        fields = [
            (field, _read(archive.zip, name, slab, slab.shape, "float32"))
            for name, field in run.fields.items()
            if run.best or name != "best_variables"
        ]
        for number, case in enumerate(run.solver.cases):
            u = _read(archive.zip, f"displacement{number}", slab, (*slab.nodes, 3), "float64")
            if header["pairs"] == run.resident.profile.fp64:  # it is of the other kind of device
                u = run.solver.space.to_wide(joined(u) if header["pairs"] else u)
            displacements.append((case.u, u))
        return fields, displacements

    def _refusal(self, fault: str) -> InputError:
        return InputError(
            f"the checkpoint {self.path} {fault}; it was left as it is. Use another path, or "
            "remove it to start again"
        )


def _write(archive: zipfile.ZipFile, name: str, slab: Slab, field: NDArray[Any]) -> None:
    shape = (slab.shape[0] + len(field) - slab.own[0], *field.shape[1:])
    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
        header = {"descr": field.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(entry, header)
        for piece in slab.pieces(field):
            entry.write(piece.data)


def _read(
    archive: zipfile.ZipFile, name: str, slab: Slab, shape: Sequence[int], dtype: str
) -> NDArray[Any]:
    """The slab's part. The rest is read too, or the checksum would go unchecked."""
    field = np.empty((slab.own[0] + shape[0] - slab.shape[0], *shape[1:]), dtype)
    with archive.open(f"{name}.npy") as entry:
        np.lib.format.read_magic(entry)
        if np.lib.format.read_array_header_1_0(entry) != (tuple(shape), False, field.dtype):
            raise ValueError
        for x in range(shape[0]):
            plane = np.frombuffer(entry.read(field[0].nbytes), dtype).reshape(shape[1:])
            if 0 <= x - slab.start < len(field):
                field[x - slab.start] = plane
    return field


def _difference(name: str, saved: Any, given: Any) -> str:
    """The first setting that differs, with both its values."""
    if name != "schedule":
        return f"{name}={saved}, not {given}"
    if len(saved) != len(given):
        return f"{len(saved)} stage(s), not {len(given)}, so with another projection or schedule"
    return next(
        f"{field}={old}, not {new}" + (f", in stage {number}" if len(saved) > 1 else "")
        for number, stages in enumerate(zip(saved, given, strict=True), 1)
        for field, old, new in zip(Stage._fields, *stages, strict=True)
        if old != new
    )


def _digest(problem: Problem) -> str:
    numbers = [problem.shape, problem.young, problem.poisson, problem.element_size]
    numbers += problem._size
    sizes = [(len(case.unknowns), case.unit) for case in problem._cases]
    digest = hashlib.sha256(json.dumps([numbers, sizes]).encode())
    for piece in problem._slab.pieces(problem._fixed_bits):
        digest.update(piece.data)
    for case in problem._cases:
        digest.update(case.unknowns.data)
        digest.update(case.forces.data)
    for region in (problem._solid, problem._void):
        for piece in problem._slab.pieces(region):
            digest.update(np.packbits(piece).data)
    gravity = [case.cube_weight.tolist() for case in problem._cases]
    later = [problem._has_design_space, problem._has_gravity, set(problem.weights) != {1}]
    if any(later) or problem._manufacturing != Manufacturing():  # none of which version 2 has
        digest.update(
            json.dumps([later, gravity, problem.weights, problem._manufacturing]).encode()
        )
    return problem._slab.ranks.first(digest.hexdigest())
