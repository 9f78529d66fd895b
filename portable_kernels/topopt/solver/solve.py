"""`solve`: the displacement and the compliance of one design."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.device.discovery import DeviceLike
from portable_kernels.errors import InputError, reporting_memory
from portable_kernels.ops.fem.arguments import host_array
from portable_kernels.ranks import ALONE, Ranks, ranks_of
from portable_kernels.topopt.slabs.slab import Slab
from portable_kernels.topopt.solver import beam
from portable_kernels.topopt.solver.analysis import analysis_of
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


def ranks_for(problem: object, comm: object) -> Ranks:
    """Those that a problem is split among, or else those of `comm`."""
    own, given = problem._slab.ranks if isinstance(problem, Problem) else ALONE, ranks_of(comm)
    if own.size > 1 and comm is not None and given is not own:
        raise InputError("the problem was loaded with another comm; pass that one, or none")
    return own if own.size > 1 else given


def share_of(problem: object, ranks: Ranks) -> Problem:
    """This rank's part of a problem: itself, unless it has yet to be split."""
    if not isinstance(problem, Problem):
        raise InputError(f"problem is a {type(problem).__name__}; pass a topopt.Problem")
    if ranks is problem._slab.ranks:
        return problem
    ranks.check_alike("problem", problem._fingerprint())
    return problem._split(Slab(problem.shape, ranks))


def density_of(density: Any, problem: Problem, own: Problem) -> NDArray[Any]:
    """A density that was given for the problem, in this rank's share of it."""
    checked = check_density(density, problem._slab)
    return checked if own is problem else own._slab.cut(checked)


@reporting_memory
def solve(
    problem: Problem,
    density: Any,
    *,
    penalty: float = 3.0,
    tol: float | None = None,
    device: DeviceLike = None,
    start: Any = None,
    comm: Any = None,
) -> Solution:
    """Solves K u = f until the true relative residual is within `tol`.

    `density` is a number or `[nx, ny, nz]`, from 0 to 1, and an element's modulus is
    `young * (1e-9 + density**penalty * (1 - 1e-9))`. `start` is a displacement to start from, such
    as that of a similar design. Raises `ConvergenceError` if `tol` is not reached. It is 1e-6 by
    default, or in a slender beam what rounding allows, up to 1e-3. The ranks of `comm`, an mpi4py
    communicator, share the work.
    """
    with (ranks := ranks_for(problem, comm)).together():
        penalty = check_number("penalty", penalty, 0, 100)
        own = share_of(problem, ranks)
        enough = 1e-3 if tol is None and beam.is_slender(problem.shape) else 0.0
        tol = check_number("tol", 1e-6 if tol is None else tol, 0, LARGEST_TOL)
        ranks.check_alike("penalty, tol and start", (penalty, tol, enough, start is None))
        densities, slab = density_of(density, problem, own), own._slab
        starts = [None] * len(own._cases) if start is None else _check_start(start, problem, slab)
        with analysis_of(own, device) as analysis:
            analysis.set_design(densities, penalty)
            solved = [analysis.solve(number, tol, u, enough) for number, u in enumerate(starts)]
        results = [result for result, _ in solved]
        displacements = [u if own is problem else slab.joined(u) for _, u in solved]
    return Solution(
        np.stack(displacements) if problem._has_case_axis else displacements[0],
        problem._compliance({k: result.compliance for k, result in enumerate(results)}),
        max(result.residual for result in results),
        sum(result.steps for result in results),
    )


def check_density(density: Any, slab: Slab) -> NDArray[Any]:
    """A number, a whole field or the slab's part of one, as that part."""
    values = host_array("density", density, "fiub", "numbers from 0 to 1")
    if values.shape not in ((), slab.shape, slab.own):
        raise InputError(f"density has shape {values.shape}; it must be a number, or {slab.shape}")
    if not 0 <= values.min() <= values.max() <= 1:
        where = np.argwhere(~((values >= 0) & (values <= 1)))[0].tolist()
        name = f"density{where}" if where else "density"
        raise InputError(f"{name} is {values[tuple(where)]}; it must be from 0 to 1")
    return slab.cut(values) if values.shape == slab.shape else np.broadcast_to(values, slab.own)


def _check_start(start: Any, problem: Problem, slab: Slab) -> list[NDArray[np.float64]]:
    values = host_array("start", start, "fiu", "displacements")
    if values.shape != problem._loads_shape:
        raise InputError(f"start has shape {values.shape}; it must be {problem._loads_shape}")
    if not math.isfinite(values.min()) or not math.isfinite(values.max()):
        raise InputError("start has a value that is not finite")
    cases = values.reshape(-1, *problem.fixed.shape)
    return [(u if slab is problem._slab else slab.cut(u)).astype(np.float64) for u in cases]
