"""What `portable-kernels topopt` says at its end."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from portable_kernels.cli import output
from portable_kernels.device.discovery import Device
from portable_kernels.errors import ConvergenceError
from portable_kernels.topopt import Problem, Result
from portable_kernels.topopt.io.folder import CHECKPOINT, RESULTS
from portable_kernels.topopt.optimizer.optimize import missed_limits
from portable_kernels.topopt.part.analyse import FIGURES, Case, Part

_SOFT = 2  # a sound part is about as stiff as its design, or stiffer
_REMEDY = (
    "Its members are too thin for the grid: raise the volume fraction, or use smaller elements"
)


class Outcome(NamedTuple):
    """A run whose files have been written."""

    source: str
    problem: Problem
    device: Device
    folder: Path
    resumed: bool
    seconds: float
    volume_fraction: float
    result: Result
    part: Part
    failure: Exception | None
    """What ended the run, whose result is then the best design before it."""

    @property
    def converged(self) -> bool:
        """Whether the design has settled, and its part is known to carry the loads."""
        return bool(self.result.converged) and self.part._failure is None

    def to_json(self) -> dict[str, Any]:
        """The report for a program."""
        problem, result, part = self.problem, self.result, self.part
        names = RESULTS | {"checkpoint": CHECKPOINT}
        return {
            "problem": self.source,
            "title": problem._title,
            "material": problem._material,
            "device": str(self.device),
            "ranks": problem._slab.ranks.size,
            "shape": list(problem.shape),
            "element_size": problem.element_size,
            "resumed": self.resumed,
            "iterations": len(result.history),
            "converged": self.converged,
            "compliance": float(result.compliance),
            "volume_fraction": self.volume_fraction,
            "surface_level": part._solid.level,
            "pieces": part.pieces,
            "meets_limits": not missed_limits(part.cases, result._limits)
            if result._limits
            else None,
            "warnings": part.warnings,
            "part": {
                "volume_fraction": part.volume_fraction,
                "pieces": part.pieces,
                "carries_loads": part.carries_loads,
                "cases": [_json_of(case) for case in part.cases],
                "mass": part.mass,
                "overhang": part.overhang,
            },
            "seconds": self.seconds,
            "files": {kind: str(self.folder / name) for kind, name in names.items()},
        }

    def show(self) -> None:
        """Prints the report for a person."""
        result, part, count = self.result, self.part, len(self.result.history)
        run = (
            f"after {count} {'iteration' if count == 1 else 'iterations'}, in {self.seconds:.1f} s"
        )
        if self.converged and not count:
            output.show(f"Analysed the whole design space, in {self.seconds:.1f} s.")
        elif self.converged:
            output.show(f"Converged {run}.")
        elif self.failure is not None:
            output.show(f"Not converged: the run failed {run}. These are its best design's files.")
        elif result._has_settled:
            output.show(f"Not converged: the run ended {run}, without a sound part.")
        else:
            output.show(f"Not converged {run}; --resume with more --iterations goes on.")
        if result._rollbacks:
            stage = result._rollbacks[0]
            output.show(
                f"At iteration {stage.start} a stage ruined the design, so the run went back to "
                f"its best one, and stayed at penalty {stage.penalty:g} and beta {stage.beta:g}."
            )
        pieces = "one piece" if part.pieces == 1 else f"{part.pieces} separate pieces"
        if part.pieces > 1:
            pieces += ", counting the walls of sealed cavities"
        output.show(f"The part has a volume fraction of {part.volume_fraction:.3f}, in {pieces}.")
        if part.mass is not None:
            material = self.problem._material
            output.show(f"Its mass is {part.mass:.5g}{f' in {material}' if material else ''}.")
        if part.overhang is not None:
            output.show(f"Of its surface, {part.overhang:.1%} overhangs beyond 45 degrees.")
        for case in part.cases:
            if math.isfinite(case.compliance):
                output.show(
                    f"Load case {case.name}: compliance {case.compliance:.6g}, largest "
                    f"displacement {case.max_displacement:.4g}, largest von Mises stress "
                    f"{case.max_von_mises:.4g}."
                )
        if result._limits:
            limits = " and ".join(f"{name} = {value:g}" for name, value in result._limits.items())
            output.show(f"It {self._missed() or f'meets {limits}, within 5%'}.")
        softening = np.dot(self.problem.weights, [case.compliance for case in part.cases]) / (
            result.compliance or math.inf
        )
        if _SOFT < softening < math.inf:
            output.show(f"The part is {softening:.3g} times as soft as its grey design. {_REMEDY}.")
        if not part.carries_loads and not result._has_settled:
            output.show(f"It does not carry {part._loose_loads}.")
        folder = os.fsencode(self.folder).decode(errors="replace")
        output.show(f"In {folder}: {', '.join(RESULTS.values())}")

    def _missed(self) -> str:
        """The limits that the part does not meet, and where its stress peaks."""
        limits, faults = self.result._limits, []
        for name, value in missed_limits(self.part.cases, limits).items():
            faults.append(f"does not meet {name} = {limits[name]:g}, with {value:.4g}")
            worst = max(self.part.cases, key=lambda case: case.max_von_mises)
            if name == "max_stress" and worst._peak:
                faults[-1] += f" at {worst._peak}"
        return ", and ".join(faults)

    def raise_if_failed(self) -> None:
        """Using up its iterations is no failure."""
        if self.failure is not None:
            raise self.failure
        if self.result._has_settled and not self.part.carries_loads:
            raise ConvergenceError(f"the part does not carry {self.part._loose_loads}. {_REMEDY}")
        if self.part._failure is not None:
            raise ConvergenceError(f"the part could not be analysed: {self.part._failure}")
        if self.result._has_settled and (missed := self._missed()):
            raise ConvergenceError(
                f"the part {missed}. Raise the limit or enlarge the design space; at a load or a "
                "support, spread that over a larger face"
            )


def _json_of(case: Case) -> dict[str, Any]:
    figures = {name: case[name] if math.isfinite(case[name]) else None for name in FIGURES}
    return {"name": case.name, **figures}
