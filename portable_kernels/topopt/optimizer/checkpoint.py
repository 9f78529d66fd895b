"""The file from which an optimisation goes on, bit for bit.

Version 3 is a NumPy `.npz` archive without pickles. `header` is JSON with `format`, `version`,
`problem` (a digest), `settings`, `converged`, `pairs`, `rules`, `retreats` (the rollbacks), `best`
and `memory`, as in `Run`. `history` is float64 with a row for each `Step`, and NaN for None.
`variables`, `reaches` (the move limits) and `best_variables` are the float32 fields of
`cl/topopt/design.cl`, and each limit has one more, such as `max_stress_factors`.
`displacement0` and so on are those of each load case and then each adjoint,
in the solver's units, as doubles or, with `pairs`, as two floats in each 8 bytes.

Version 2 lacks `memory`, the limits among the `settings`, and the last two columns of `history`.
Version 1 also lacks `rules`, which were all false, `retreats`, `best` and `best_variables`.
"""

import hashlib
import json
import math
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.opencl.resident import Region
from portable_kernels.errors import InputError
from portable_kernels.files import replace_files
from portable_kernels.topopt.geometry.manufacturing import Manufacturing
from portable_kernels.topopt.optimizer.run import Best, Run, Settings
from portable_kernels.topopt.optimizer.stages import FIGURES, Rules, Stage, Step
from portable_kernels.topopt.solver.problem import Problem
from portable_kernels.topopt.solver.workspace import joined

_FORMAT, _VERSION = "portable-kernels topopt checkpoint", 3
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_MALFORMED = (KeyError, ValueError, TypeError)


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
        self._digest = _digest(problem)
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
        arrays: dict[str, Any] = {"header": json.dumps(header)}
        arrays["history"] = np.array(run.history, np.float64)
        with run.resident.using():
            for name, field in run.fields.items():
                arrays[name] = run.design.read(field)
            for number in range(len(run.solver.cases)):
                arrays[f"displacement{number}"] = run.solver.read(number)
        replace_files({self.path: lambda file: np.savez(file, **arrays)})

    def restore(self, run: Run) -> None:
        """Brings a new run to where the file ends, if any. One that does not fit is left alone."""
        if not self.path.exists():
            return
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                writes = self._read(archive, run)
        except InputError:
            raise
        except PermissionError:
            raise self._refusal("may not be read") from None
        except _UNREADABLE + _MALFORMED:
            raise self._refusal("is damaged, or is no checkpoint") from None
        with run.resident.using():
            for region, array in writes:
                run.resident.write(region, array)

    def _read(self, archive: Any, run: Run) -> list[tuple[Region, NDArray[Any]]]:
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
        writes = [
            (field, _checked(archive[name], run.problem.shape, "float32"))
            for name, field in run.fields.items()
            if run.best or name != "best_variables"
        ]
        for number, case in enumerate(run.solver.cases):
            u = _checked(archive[f"displacement{number}"], run.problem.fixed.shape, "float64")
            if header["pairs"] == run.resident.profile.fp64:  # it is of the other kind of device
                u = run.solver.space.to_wide(joined(u) if header["pairs"] else u)
            writes.append((case.u, u))
        return writes

    def _refusal(self, fault: str) -> InputError:
        return InputError(
            f"the checkpoint {self.path} {fault}; it was left as it is. Use another path, or "
            "remove it to start again"
        )


def _checked(array: NDArray[Any], shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    if array.shape != shape or array.dtype != dtype:
        raise ValueError
    return array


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
    digest.update(problem._fixed_bits.data)
    for case in problem._cases:
        digest.update(case.unknowns.data)
        digest.update(case.forces.data)
    for region in (problem._solid, problem._void):
        digest.update(np.packbits(region).data)
    gravity = [case.cube_weight.tolist() for case in problem._cases]
    later = [problem._has_design_space, problem._has_gravity, set(problem.weights) != {1}]
    if any(later) or problem._manufacturing != Manufacturing():  # none of which version 2 has
        digest.update(
            json.dumps([later, gravity, problem.weights, problem._manufacturing]).encode()
        )
    return digest.hexdigest()
