"""Solves K u = f on the device, by flexible conjugate gradients around the multigrid cycle.

The steps are taken in float32 and added up in wide numbers. Whenever the recurrence says that the
residual is small enough, or has lost most of its digits, the true one takes its place.
"""

import math
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.resident import Command, Pinned, Region, Resident, run
from portable_kernels.errors import ConvergenceError
from portable_kernels.topopt.solver import halo
from portable_kernels.topopt.solver.kernels import MOST_PARTIALS, Index
from portable_kernels.topopt.solver.levels import nodes_in
from portable_kernels.topopt.solver.multigrid import Multigrid
from portable_kernels.topopt.solver.problem import LoadCase, Problem
from portable_kernels.topopt.solver.workspace import FLOAT, WIDE, Workspace, split

LEAST_MODULUS = 1e-9
MOST_STEPS = 2000
_TRUSTED_FALL = 1e-6  # of the recurrence's residual, from its largest since it was last true
_STEPS_PER_DIGIT = 100
_FRUITLESS_CHECKS = 4  # in a row that do not halve the true residual


class CaseResult(NamedTuple):
    """The result for one load case, at a modulus and a cube of 1 and its own unit of force."""

    compliance: float
    residual: float
    steps: int


class _Case(NamedTuple):
    u: Region
    size: float
    """The norm of the loads that are the same for every design."""
    fill: list[Command]
    """What puts the loads into `dense_loads`, if they follow the design."""
    check: list[Command]
    measure_loads: Command | None
    """What leaves the partial sums of f . f and f . u for such loads."""
    step: Command
    load_groups: int


class Solver:
    """The displacements of a problem's load cases. Each solve starts from the last."""

    def __init__(self, problem: Problem, device: Resident, reach: int = 0) -> None:
        """Among ranks, the device holds at least `reach` planes of cubes beyond its slab."""
        self.space = space = Workspace(problem._slab, reach, problem.poisson, device)
        self._multigrid = Multigrid(space, space.with_ghosts(problem._fixed_bits))
        self._level = level = self._multigrid.finest
        self._cubes = math.prod(space.kernels.shape)
        self.moduli = device.zeros(self._cubes * WIDE)
        self._forces = level.spare._replace(size=3 * level.pitch * WIDE)
        self._guess = [
            partial(device.clear, level.spare),
            level.first_guess(self._multigrid.first_omega),
        ]
        self._squares, self._work = space.partials(), device.zeros(MOST_PARTIALS * WIDE)
        cycle, direction = self._multigrid.cycle, [level.z, level.along, level.next, level.p]
        self._first: list[Command] = [*cycle, partial(device.copy, level.p, level.z)]
        self._later: list[Command] = [
            *cycle,
            *level.dot_products(level.next, level.z, level.q),
            level.bind("next_direction", direction, level.groups),
        ]
        self._measure = [
            *level.product(level.p, level.q),
            *level.dot_products(level.along, level.p, level.q, level.b),
        ]
        self._interpolations: dict[Region, tuple[Pinned | None, Pinned]] = {}
        self._masses = device.zeros(self._cubes * FLOAT) if problem._has_gravity else None
        self.cases = [self._prepare(case) for case in problem._cases]
        """The problem's load cases, and then the adjoints."""

    @cached_property
    def dense_loads(self) -> Region:
        """Minus the loads of a case that follows the design, laid out as a displacement."""
        return self.space.device.zeros(self._forces.size)

    def add_adjoint(self) -> int:
        """The number of a new case, whose loads the caller puts in `dense_loads` for each solve."""
        self.cases.append(self._prepare(None))
        return len(self.cases) - 1

    def _prepare(self, case: LoadCase | None) -> _Case:
        space, level, omega = self.space, self._level, self._multigrid.first_omega
        device, forces, grid = space.device, self._forces, level.grid
        u, start = device.zeros(forces.size), 3 * grid.plane * grid.planes.start
        ends = [start + 3 * node for node in nodes_in(grid, grid.own)]
        own = slice(*case.unknowns.searchsorted(ends)) if case else slice(0, 0)
        count = int(own.stop - own.start)
        if device.profile.fp64:
            product = device.bind(space.kernels.double_product(), [u, self.moduli, forces])
        else:
            arrays = [u, self.moduli, space.ke, forces]
            product = space.bind("wide_product", level.grid.count, arrays, *level.grid.nodes)
        groups = space.kernels.groups(count, sums=True)

        def subtract(case: LoadCase, target: Region) -> Command:
            loads = map(
                device.upload, (case.unknowns[own] - start, space.to_wide(case.forces[own]))
            )
            arrays = [*loads, u, target, self._work]
            return space.bind_groups("subtract_loads", groups, arrays, Index(count))

        def store(source: Region) -> Command:
            return level.bind("store_residual", [source, u, level.weights, level.b, self._squares])

        step, fill = level.cg_step(u, self._squares, omega), list[Command]()
        multiply = [*halo.of_displacement(space, u), product]
        if case is not None and not case.cube_weight.any():
            check = [*multiply, subtract(case, forces), store(forces), *self._guess]
            return _Case(u, float(np.linalg.norm(case.forces)), fill, check, None, step, groups)
        dense, unknowns = self.dense_loads, 3 * level.grid.count
        if case is not None and self._masses is not None:
            numbers = (*space.kernels.shape, *case.cube_weight.tolist())
            arrays = [self._masses, dense]
            fill += [space.bind("gravity.spread_weight", level.grid.count, arrays, *numbers)]
            fill += [subtract(case, dense)]
        add = space.bind("add_dense_loads", unknowns, [dense, forces], Index(unknowns))
        check = [*multiply, add, store(forces), *self._guess]
        return _Case(u, 0.0, fill, check, store(dense), step, groups)

    def set_density(self, density: Region, penalty: float, *, is_wide: bool) -> None:
        """Updates the matrix of every level, and the self-weight, from these densities."""
        if density not in self._interpolations:
            count, numbers = self._cubes, (Index(self._cubes), int(is_wide))
            arrays = [density, self.moduli, self._level.scale]
            interpolate = self.space.bind("interpolate", count, arrays, *numbers, *[0.0] * 4)
            weigh = self._masses and self.space.bind(
                "gravity.weigh_cubes", count, [density, self._masses], *numbers
            )
            self._interpolations[density] = weigh, interpolate
        weigh, interpolate = self._interpolations[density]
        if weigh:
            weigh()
        interpolate(*split(penalty), *split(LEAST_MODULUS))
        run(self._multigrid.setup)

    def bind_weight_gradient(
        self, case: LoadCase, u: Region, density: Region, gradient: Region
    ) -> Pinned | None:
        """`add_weight_gradient`, if the case has self-weight."""
        if not case.cube_weight.any():
            return None
        numbers = (*self.space.kernels.shape, *case.cube_weight.tolist(), 0, 0.0)
        arrays = [u, density, gradient]
        return self.space.bind("gravity.add_weight_gradient", self._cubes, arrays, *numbers)

    def read(self, number: int) -> NDArray[np.float64]:
        """The bytes of a load case's wide displacement in the slab."""
        u = self.space.device.read(self.cases[number].u, (*self._level.grid.nodes, 3), "float64")
        return self.space.without_ghosts(u)

    def write(self, region: Region, wides: NDArray[np.float64]) -> None:
        """Such bytes of a displacement, or of the `moduli`."""
        self.space.device.write(region, self.space.with_ghosts(wides))

    def solve(self, number: int, tol: float, enough: float = 0.0) -> CaseResult:
        """Brings a load case's true residual within `tol`, or raises `ConvergenceError`.

        A slow solve settles for less, step by step, and one that stalls for `enough`.
        """
        case = self.cases[number]
        if case.measure_loads:
            run((*case.fill, case.measure_loads))
            case = case._replace(size=math.sqrt(self._sums()[0]))
        if case.size == 0:
            self.space.device.clear(case.u)
            return CaseResult(0.0, 0.0, 0)
        residual, compliance = self._check(case)
        steps, fruitless, best = 0, 0, math.inf

        def goal() -> float:
            return max(tol, min(enough, tol * 10.0 ** (steps // _STEPS_PER_DIGIT)))

        while not residual <= goal():
            is_stalled = fruitless >= _FRUITLESS_CHECKS
            if is_stalled and residual <= enough:
                break
            if steps >= MOST_STEPS or is_stalled or not math.isfinite(residual):
                cause = ", which is what rounding leaves of so soft a part" if is_stalled else ""
                raise ConvergenceError(
                    f"the solve did not reach tol={tol:g}: after {steps} steps its best true "
                    f"residual is {min(best, residual):.2g}{cause}. Use a larger tol, and check "
                    "that material joins every load to the supports"
                )
            largest = residual
            while steps < MOST_STEPS and max(goal(), _TRUSTED_FALL * largest) < residual < math.inf:
                run((*(self._later if steps else self._first), *self._measure, case.step))
                steps, residual = steps + 1, math.sqrt(self._sums(1)[0]) / case.size
                largest = max(largest, residual)
            residual, compliance = self._check(case)
            fruitless = 0 if residual < best / 2 else fruitless + 1
            best = min(best, residual)
        return CaseResult(compliance, residual, steps)

    def _check(self, case: _Case) -> tuple[float, float]:
        """The true residual, and f . u + r . u, whose error is of second order in it."""
        if case.measure_loads:
            case.measure_loads()
            work = self._sums()[1]
        run(case.check)
        square, correction = self._sums()
        if not case.measure_loads:
            wides = self.space.device.read(self._work, [case.load_groups], "float64")
            work = self.space.slab.ranks.sum(self.space.from_wide(wides).sum())
        return math.sqrt(square) / case.size, float(work + correction)

    def _sums(self, count: int = 2) -> NDArray[np.float64]:
        return self.space.sums(self._squares, self._level.groups, count)
