"""`solve`: the displacement and the compliance of one design."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.opencl.resident import Resident
from portable_kernels.device.discovery import DeviceLike
from portable_kernels.errors import InputError, reporting_memory
from portable_kernels.ops.fem.arguments import host_array
from portable_kernels.topopt.solver import beam, memory
from portable_kernels.topopt.solver.cg import CaseResult, Solver
from portable_kernels.topopt.solver.problem import LARGEST_TOL, Problem, check_number


@dataclass(frozen=True, eq=False)
class Solution:
    """A design in equilibrium."""

    displacement: NDArray[np.float64]
    """In the shape of the loads."""
    compliance: float
    """f . u, summed over the load cases with their weights."""
    residual: float
    """The true |f - K u| / |f| on the free unknowns; the largest, of several load cases."""
    iterations: int
    """The preconditioned CG steps of all load cases."""


def check_problem(problem: object) -> None:
    """Raises `InputError` for anything but a `Problem`."""
    if not isinstance(problem, Problem):
        raise InputError(f"problem is a {type(problem).__name__}; pass a topopt.Problem")


class Analysis:
    """One design on a device, whose load cases are solved one by one."""

    def __init__(
        self, problem: Problem, density: NDArray[Any], penalty: float, device: DeviceLike
    ) -> None:
        memory.require(problem.shape, problem._needs(), device)
        self._problem, self._resident = problem, Resident(device)
        with self._resident.using():
            self._solver = solver = Solver(problem, self._resident)
            self._resident.write(solver.moduli, solver.space.to_wide(density))
            solver.set_density(solver.moduli, penalty, is_wide=True)

    def solve(
        self, number: int, tol: float, start: NDArray[np.float64] | None = None, enough: float = 0.0
    ) -> tuple[CaseResult, NDArray[np.float64]]:
        """A load case's result, and its displacement in the problem's units."""
        problem, solver = self._problem, self._solver
        unit = problem._travel(number)
        with self._resident.using():
            if start is not None:
                own = np.where(problem.fixed, 0, start / unit)
                self._resident.write(solver.cases[number].u, solver.space.to_wide(own))
            result = solver.solve(number, tol, enough)
            u = solver.space.from_wide(solver.read(number))
        if unit != 1:
            u *= unit
        return result, u


@reporting_memory
def solve(
    problem: Problem,
    density: Any,
    *,
    penalty: float = 3.0,
    tol: float | None = None,
    device: DeviceLike = None,
    start: Any = None,
) -> Solution:
    """Solves K u = f until the true relative residual is within `tol`.

    `density` is a number or `[nx, ny, nz]`, from 0 to 1, and an element's modulus is
    `young * (1e-9 + density**penalty * (1 - 1e-9))`. `start` is a displacement to start from, such
    as that of a similar design. Raises `ConvergenceError` if `tol` is not reached. It is 1e-6 by
    default, or in a slender beam what rounding allows, up to 1e-3.
    """
    penalty = check_number("penalty", penalty, 0, 100)
    check_problem(problem)
    enough = 1e-3 if tol is None and beam.is_slender(problem.shape) else 0.0
    tol = check_number("tol", 1e-6 if tol is None else tol, 0, LARGEST_TOL)
    densities = check_density(density, problem.shape)
    starts = [None] * len(problem._cases) if start is None else _check_start(start, problem)
    analysis = Analysis(problem, densities, penalty, device)
    solved = [analysis.solve(number, tol, u, enough) for number, u in enumerate(starts)]
    results, displacements = zip(*solved, strict=True)
    return Solution(
        np.stack(displacements) if len(problem._loads_shape) == 5 else displacements[0],
        problem._compliance({k: result.compliance for k, result in enumerate(results)}),
        max(result.residual for result in results),
        sum(result.steps for result in results),
    )


def check_density(density: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    """A number or a field, as a field of this shape."""
    values = host_array("density", density, "fiub", "numbers from 0 to 1")
    if values.shape not in ((), shape):
        raise InputError(f"density has shape {values.shape}; it must be a number, or {shape}")
    if not 0 <= values.min() <= values.max() <= 1:
        where = np.argwhere(~((values >= 0) & (values <= 1)))[0].tolist()
        name = f"density{where}" if where else "density"
        raise InputError(f"{name} is {values[tuple(where)]}; it must be from 0 to 1")
    return np.broadcast_to(values, shape)


def _check_start(start: Any, problem: Problem) -> NDArray[np.float64]:
    values = host_array("start", start, "fiu", "displacements")
    if values.shape != problem._loads_shape:
        raise InputError(f"start has shape {values.shape}; it must be {problem._loads_shape}")
    if not math.isfinite(values.min()) or not math.isfinite(values.max()):
        raise InputError("start has a value that is not finite")
    return values.astype(np.float64).reshape(-1, *problem.fixed.shape)
