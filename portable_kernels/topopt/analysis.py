"""`solve`: the displacement and the compliance of one design."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.opencl_resident import Resident
from portable_kernels.device.discovery import DeviceLike
from portable_kernels.errors import InputError
from portable_kernels.ops.fem.arguments import host_array
from portable_kernels.topopt import memory
from portable_kernels.topopt.equilibrium import Equilibrium
from portable_kernels.topopt.problem import Problem, check_number, check_tolerance


@dataclass(frozen=True, eq=False)
class Solution:
    """A design in equilibrium."""

    displacement: NDArray[np.float64]
    """In the shape of the loads."""
    compliance: float
    """f . u, summed over the load cases."""
    residual: float
    """The true |f - K u| / |f| on the free unknowns; the largest, of several load cases."""
    iterations: int
    """The preconditioned CG steps of all load cases."""


def open_device(problem: Problem, device: DeviceLike) -> Resident:
    """The device, once the problem is known to fit it."""
    if not isinstance(problem, Problem):
        raise InputError(f"problem is a {type(problem).__name__}; pass a topopt.Problem")
    resident = Resident(device)
    memory.check_fit(problem.shape, len(problem._cases), resident.profile, resident.capacity)
    return resident


def solve(
    problem: Problem,
    density: Any,
    *,
    penalty: float = 3.0,
    tol: float = 1e-6,
    device: DeviceLike = None,
    start: Any = None,
) -> Solution:
    """Solves K u = f until the true relative residual is within `tol`.

    `density` is a number or `[nx, ny, nz]`, from 0 to 1, and an element's modulus is
    `young * (1e-9 + density**penalty * (1 - 1e-9))`. `start` is a displacement to start from, such
    as that of a similar design. Raises `ConvergenceError` if `tol` is not reached.
    """
    penalty, tol = check_number("penalty", penalty, 0, 100), check_tolerance(tol)
    resident = open_device(problem, device)
    densities = _check_density(density, problem.shape)
    starts = None if start is None else _check_start(start, problem)
    stiffness = problem.young * problem.element_size
    with resident.using():
        equilibrium = Equilibrium(problem, resident)
        space = equilibrium.space
        resident.write(equilibrium.moduli, space.to_wide(densities))
        equilibrium.stiffener(equilibrium.moduli, is_wide=True)(penalty)
        balances, displacements = [], []
        for number, case in enumerate(problem._cases):
            if starts is not None:
                own = np.where(problem.fixed, 0, starts[number] * (stiffness / case.unit))
                resident.write(equilibrium.cases[number].u, space.to_wide(own))
            balances.append(equilibrium.solve(number, tol))
            displacements.append(u := space.from_wide(equilibrium.read(number)))
            if case.unit != stiffness:
                u *= case.unit / stiffness
    return Solution(
        np.stack(displacements) if len(problem._loads_shape) == 5 else displacements[0],
        problem._compliance([balance.compliance for balance in balances]),
        max(balance.residual for balance in balances),
        sum(balance.steps for balance in balances),
    )


def _check_density(density: Any, shape: tuple[int, ...]) -> NDArray[Any]:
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
