"""A problem's place on its device, and the solver that is kept there between calls of `solve`."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.choice import resident_for
from portable_kernels.backends.resident import Resident
from portable_kernels.device.discovery import Device, DeviceLike, select
from portable_kernels.topopt.slabs.devices import seat_of
from portable_kernels.topopt.solver import memory
from portable_kernels.topopt.solver.cg import CaseResult, Solver
from portable_kernels.topopt.solver.problem import Problem

_KEPT_SHARE = 8  # a solver is kept if it takes at most this fraction of its device's memory


class Analysis:
    """One design after another on a device, whose load cases are solved one by one."""

    def __init__(self, problem: Problem, resident: Resident) -> None:
        self.problem, self.resident = problem, resident
        with resident.using():
            self._solver = Solver(problem, resident)

    def set_design(self, density: NDArray[Any], penalty: float) -> None:
        """For the solves that follow."""
        solver = self._solver
        with self.resident.using():
            solver.write(solver.moduli, solver.space.to_wide(density))
            solver.set_density(solver.moduli, penalty, is_wide=True)

    def solve(
        self, number: int, tol: float, start: NDArray[np.float64] | None = None, enough: float = 0.0
    ) -> tuple[CaseResult, NDArray[np.float64]]:
        """A load case's result, and its displacement in the problem's units."""
        problem, solver = self.problem, self._solver
        unit = problem._travel(number)
        with self.resident.using():
            if start is None:
                self.resident.clear(solver.cases[number].u)
            else:
                own = np.where(problem.fixed, 0, start / unit)
                solver.write(solver.cases[number].u, solver.space.to_wide(own))
            result = solver.solve(number, tol, enough)
            u = solver.space.from_wide(solver.read(number))
        if unit != 1:
            u *= unit
        return result, u


class _Kept(NamedTuple):
    analysis: Analysis
    device: Device


_kept: deque[_Kept] = deque()  # the last one, or one for each thread that ran at the same time


def _take() -> _Kept | None:
    with suppress(IndexError):
        return _kept.pop()
    return None


def resident_of(problem: Problem, needs: memory.Needs, device: DeviceLike) -> Resident:
    """This rank's device, if it has room. What was kept makes way. The caller closes it."""
    while kept := _take():
        kept.analysis.resident.close()
    seat = seat_of(ranks := problem._slab.ranks, device)
    memory.require(problem._slab, needs, seat)
    return resident_for(seat.device if ranks.size > 1 else device)


def _reused(problem: Problem, device: Device) -> Analysis | None:
    kept = _take()
    if kept and (kept.analysis.problem is not problem or kept.device is not device):
        kept.analysis.resident.close()
        return None
    return kept.analysis if kept else None


@contextmanager
def analysis_of(problem: Problem, device: DeviceLike) -> Iterator[Analysis]:
    """The last call's, if that had the same problem. Making one can take as long as a solve."""
    analysis = _reused(problem, select(device))
    resident = analysis.resident if analysis else resident_of(problem, problem._needs(), device)
    with ExitStack() as stack:
        stack.callback(resident.close)
        yield (analysis := analysis or Analysis(problem, resident))
        room = (chosen := select(device))._handle.global_mem_size // _KEPT_SHARE
        if problem._slab.ranks.size == 1 and resident.allocated <= room:
            stack.pop_all()
            _kept.append(_Kept(analysis, chosen))
