"""A limit on the stress or the displacement, as one smooth constraint over all cubes and cases."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.resident import Pinned, Region
from portable_kernels.ops.fem import cube
from portable_kernels.topopt.optimizer.design import Design
from portable_kernels.topopt.optimizer.stages import FIGURES, Stage
from portable_kernels.topopt.solver.cg import LEAST_MODULUS, Solver
from portable_kernels.topopt.solver.kernels import Index
from portable_kernels.topopt.solver.problem import Problem

_IDLE = 1e-3  # a case with less than this share of the p-norm needs no adjoint


class Aggregate(NamedTuple):
    """The values of a design, as multiples of their limit."""

    peak: float
    norm: float
    """Their p-norm."""
    unit: float
    """`Limit.gradient` over this is the gradient of the norm's logarithm."""
    cg_steps: int


class _Case(NamedTuple):
    scale: float
    """From the length of the kernels' vector to a multiple of the limit."""
    adjoint: int
    measure: Pinned
    load: Pinned
    add_gradient: Pinned
    add_weight: Pinned | None


class Limit:
    """Measures the displacements that the solver has for the design's density."""

    def __init__(
        self, problem: Problem, solver: Solver, design: Design, name: str, value: float
    ) -> None:
        self.name, self.value = name, value
        self._solver, self._design, space = solver, design, solver.space
        self.gradient, self._values = design.field(), design.field()
        self._count = count = math.prod(space.kernels.shape)
        self.factors: Region = space.device.upload(np.ones(count, np.float32))
        """Each cube's value counts so many times."""
        self._partials, self._groups = space.partials(), space.kernels.groups(count, sums=True)
        arrays, numbers = [design.regions, self._values, self._partials], (Index(count), 0.0, 0.0)
        self._raise = space.bind_groups("limits.raise_values", self._groups, arrays, *numbers)
        self._cases = [self._bind(problem, number) for number in range(len(problem._cases))]

    def _bind(self, problem: Problem, number: int) -> _Case:
        solver, design, space = self._solver, self._design, self._solver.space
        shape, lame, adjoint = space.kernels.shape, cube.lame(problem.poisson), solver.add_adjoint()
        u, v, kind = solver.cases[number].u, solver.cases[adjoint].u, list(FIGURES).index(self.name)
        von_mises = math.sqrt(6) * problem.young * lame[1] / problem.element_size
        scale = (von_mises, 1)[kind] * problem._travel(number) / self.value
        measured = [u, design.density, self.factors, self._values, self._partials]
        loaded = [u, self._values, solver.dense_loads]
        added = [u, v, design.density, self._values, design.gradient]
        return _Case(
            scale,
            adjoint,
            space.bind_groups("limits.measure_cubes", self._groups, measured, *shape, kind, scale),
            space.bind("limits.adjoint_loads", self._count, loaded, *shape, kind, 0.0),
            space.bind("limits.add_limit_gradient", design.packs, added, *shape, *lame, *[0.0] * 3),
            solver.bind_weight_gradient(problem._cases[number], v, design.density, design.gradient),
        )

    def peak(self) -> float:
        """The largest value."""
        peaks = []
        for case in self._cases:
            case.measure()
            peaks.append(self._solver.space.largest(self._partials, self._groups))
        return float(max(peaks))

    def values(self) -> NDArray[np.float32]:
        """Each cube's largest value among the load cases, in host memory."""
        largest = np.zeros(1, np.float32)
        for case in self._cases:
            case.measure()
            largest = np.maximum(largest, self._design.read(self._values))
        return np.asarray(largest)

    def differentiate(self, stage: Stage, power: float, tol: float) -> Aggregate:
        """Sets `gradient`, by an adjoint solve for each load case that matters."""
        space = self._solver.space
        peak, total, steps, size = self.peak(), 0.0, 0, float(math.prod(space.slab.shape))
        space.device.clear(self._design.gradient)
        for case in self._cases if peak > 0 else ():
            case.measure()
            self._raise(peak, power)
            total += (share := float(space.sums(self._partials, self._groups)[0]))
            if share < _IDLE:
                continue
            length = peak / case.scale  # which keeps the adjoint's loads near 1
            case.load(length)
            steps += self._solver.solve(case.adjoint, tol).steps
            case.add_gradient(stage.penalty, size, size / length * (1 - LEAST_MODULUS))
            if case.add_weight:
                case.add_weight(0, size / length)
        self._design.pull_back(stage, self.gradient)
        return Aggregate(peak, peak * total ** (1 / power), size * max(total, 1), steps)
