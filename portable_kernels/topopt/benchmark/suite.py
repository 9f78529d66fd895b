"""The optimiser's figures: solves beside Jacobi CG, their steps, whole runs and a large one."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from portable_kernels import topopt
from portable_kernels.core.baselines import Figure
from portable_kernels.core.case import Shape
from portable_kernels.device.discovery import Device
from portable_kernels.errors import UnsupportedError
from portable_kernels.ops.fem.api import GridElasticity
from portable_kernels.ops.fem.baselines import INDEX_WIDTHS, three_stages
from portable_kernels.ops.fem.cases import mesh_of
from portable_kernels.topopt.benchmark import on_ranks
from portable_kernels.topopt.geometry import meshes
from portable_kernels.topopt.slabs.devices import Seat
from portable_kernels.topopt.slabs.slab import Slab
from portable_kernels.topopt.solver import memory

CASES = ("schedule", "solves", "steps", "scale", "printed", "stress", "voxels", "ranks", "halo")

# The continuation of the fastest published run of the 160 x 80 x 80 cantilever that we know.
_SCHEDULE = [
    topopt.Stage(1, 1.5, 1, 0.2, 1.5),
    topopt.Stage(16, 3.5, 4, 0.15, 1.35),
    topopt.Stage(41, 4.5, 16, 0.08, 1.25),
    topopt.Stage(66, 4.5, 32, 0.05, 1.2),
]
_ITERATIONS, _VOLUME, _SOLVE_TOL = 76, 0.3, 1e-5
_CPU_SHRINK = 4  # each axis, on a CPU, where no target holds
_STEPS_PER_CHECK = 20  # of Jacobi CG, so that the host seldom waits for the GPU
_SPEEDUPS = {"uniform": 20, "finished": 25}
_ROUNDS = 3  # of one rank and of two, in turn
_MOST_STEPS = 100_000


def cantilever(shape: Shape) -> topopt.Problem:
    """Clamped at x = 0, with a load of 1 down on the edge at the far end."""
    fixed = np.zeros((*(n + 1 for n in shape), 3), bool)
    loads = np.zeros(fixed.shape, np.float32)
    fixed[0], loads[-1, 0, :, 1] = True, -1 / (shape[2] + 1)
    return topopt.Problem(shape, fixed, loads)


def bracket(**optimize: Any) -> dict[str, Any]:
    """The tables of a steel block on four bolts, with a pin that is pulled in three ways."""

    def cylinder(start: list[int], end: list[int], radius: int) -> dict[str, Any]:
        return {"cylinder": {"start": start, "end": end, "radius": radius}}

    def bolts(bottom: int, top: int, radius: int) -> list[dict[str, Any]]:
        return [cylinder([x, y, bottom], [x, y, top], radius) for x in (16, 184) for y in (16, 84)]

    pin, lug = (cylinder([100, 30, 76], [100, 70, 76], radius) for radius in (10, 18))
    forces = {"up": [0, 0, 40e3], "along": [30e3, 0, 0], "across": [0, 15e3, 0]}
    return {
        "domain": {"size": [200, 100, 100], "element_size": 1},
        "material": {"young": 210e3},
        "optimize": {"print_direction": "+z", **optimize},
        "support": bolts(0, 12, 6),
        "solid": [*bolts(0, 12, 13), lug],
        "void": [*bolts(0, 12, 6), *bolts(12, 100, 11), cylinder([100, 0, 76], [100, 100, 76], 10)],
        "load": [pin | {"case": case, "force": force} for case, force in forces.items()],
    }


def _jacobi_cg(product: Callable[..., Any], scale: Any, weights: Any, loads: Any) -> int:
    """Solves in torch, and counts the steps. `weights` is the inverse diagonal, 0 where fixed."""
    free, u, r = weights != 0, loads.new_zeros(loads.shape), loads.clone()
    p = weights * r
    rz, limit = r @ p, _SOLVE_TOL * float(loads.norm())
    for step in range(1, _MOST_STEPS):
        q = product(p, scale)
        alpha = rz / (p @ q)
        u.addcmul_(p, alpha)
        r.addcmul_(q, alpha, value=-1)
        z = weights * r
        last, rz = rz, r @ z
        p = z.addcmul_(p, rz / last)
        if step % _STEPS_PER_CHECK == 0 and float((r * free).norm()) <= limit:
            break
    return step


class Suite:
    """Measures the cases on one device."""

    def __init__(self, device: Device, place: Any, wall_seconds: Callable[[Any], float]) -> None:
        """`place` is the device as torch knows it, if the baseline is to run there."""
        self._device, self._is_gpu = device, device.profile.is_gpu
        self._place, self._seconds = place if device.profile.fp64 else None, wall_seconds
        self._finished, self._solve = cache(self._optimize), partial(topopt.solve, device=device)

    def measure(self, case: str) -> list[Figure]:
        """The figures of one of `CASES`."""
        figures: Iterator[Figure] = getattr(self, f"_{case}")()
        has_targets = self._is_gpu or case in ("voxels", "ranks")
        return [f if has_targets else f._replace(at_least=None, at_most=None) for f in figures]

    def _shape(self, *shape: int) -> Shape:
        return shape if self._is_gpu else tuple(n // _CPU_SHRINK for n in shape)

    def _optimize(self, shape: Shape, iterations: int = _ITERATIONS, **more: Any) -> topopt.Result:
        return topopt.optimize(
            cantilever(shape),
            _VOLUME,
            schedule=_SCHEDULE,
            max_iterations=iterations,
            stop_change=0,
            device=self._device,
            **more,
        )

    def _designs(self, shape: Shape) -> dict[str, tuple[Any, float]]:
        """Each with its penalty."""
        finished = self._finished(shape).density, _SCHEDULE[-1].penalty
        return {"uniform": (np.full(shape, _VOLUME), 3.0), "finished": finished}

    def _schedule(self) -> Iterator[Figure]:
        shape = self._shape(160, 80, 80)
        self._optimize(shape, 1)  # builds the programs
        start = time.perf_counter()
        result = self._finished(shape)
        yield Figure("schedule", shape, "seconds", time.perf_counter() - start, at_most=5)
        yield Figure("schedule", shape, "CG steps", sum(step.cg_steps for step in result.history))
        yield Figure("schedule", shape, "compliance", result.compliance)

    def _solves(self) -> Iterator[Figure]:
        shape = self._shape(200, 100, 50)
        problem, figure = cantilever(shape), partial(Figure, "solves", shape)
        for name, (density, penalty) in self._designs(shape).items():
            solve = partial(self._solve, problem, density, penalty=penalty, tol=_SOLVE_TOL)
            solution, seconds = solve(), self._seconds(solve)
            yield figure(f"{name}: seconds", seconds)
            yield figure(f"{name}: CG steps", solution.iterations)
            if self._place is not None:
                steps, slower, residual = self._jacobi(problem, density, penalty, solution)
                yield figure(f"{name}: torch's residual of ours", residual, at_most=_SOLVE_TOL)
                yield figure(f"{name}: Jacobi steps", steps)
                yield figure(f"{name}: Jacobi seconds", slower)
                yield figure(f"{name}: speed-up", slower / seconds, at_least=_SPEEDUPS[name])

    def _jacobi(
        self, problem: topopt.Problem, density: Any, penalty: float, ours: topopt.Solution
    ) -> tuple[int, float, float]:
        """The baseline's steps and seconds, with its arrays in place, and its residual of ours."""
        import torch

        moduli = 1e-9 + density.astype(np.float64) ** penalty * (1 - 1e-9)
        stiffness = GridElasticity(problem.shape, dtype="float64", device=self._device)
        inverse = ~problem.fixed / stiffness.diagonal(moduli)
        scale, weights, loads, u = (
            torch.from_numpy(np.array(array).reshape(-1)).to(self._place)
            for array in (moduli, inverse, problem.loads, ours.displacement)
        )
        ke, dofs = mesh_of(problem.shape)
        ways = [three_stages(ke, dofs, width, self._place) for width in INDEX_WIDTHS]
        product = min(ways, key=lambda way: self._seconds(partial(way, u, scale)))
        residual = float(((loads - product(u, scale)) * (weights != 0)).norm() / loads.norm())
        start = time.perf_counter()
        steps = _jacobi_cg(product, scale, weights, loads)
        return steps, time.perf_counter() - start, residual

    def _steps(self) -> Iterator[Figure]:
        for sizes in ((120, 60, 30), (200, 100, 50), (340, 170, 85)):
            shape = self._shape(*sizes)
            for name, (density, penalty) in self._designs(shape).items():
                steps = self._solve(cantilever(shape), density, penalty=penalty).iterations
                most = 25 if name == "uniform" else 60
                yield Figure("steps", shape, f"{name}: CG steps to 1e-6", steps, at_most=most)

    def _free_memory(self) -> int:
        """As the driver tells torch, or 0 where it does not."""
        if not self._is_gpu or self._place is None:
            return 0
        import torch

        try:
            return int(getattr(torch, self._place.type).mem_get_info(self._place)[0])
        except RuntimeError:  # as on Lunar Lake, and under WSL
            return 0

    def _scale(self) -> Iterator[Figure]:
        shape = self._shape(640, 320, 320)
        try:
            memory.require(Slab(shape), memory.Needs(), Seat(self._device, 1))
        except UnsupportedError:
            return
        self._optimize(self._shape(160, 80, 80), 1)  # builds the programs
        start, before, free = time.perf_counter(), self._free_memory(), list[int]()
        result = self._optimize(shape, callback=lambda _: free.append(self._free_memory()))
        yield Figure("scale", shape, "seconds", time.perf_counter() - start, at_most=35)
        yield Figure("scale", shape, "CG steps", sum(step.cg_steps for step in result.history))
        if before:
            used = (before - min(free)) / math.prod(shape)
            yield Figure("scale", shape, "bytes for an element", used, at_most=190)

    def _ranks(self) -> Iterator[Figure]:
        """Two ranks on a core each, beside one rank on one core."""
        if self._is_gpu or not on_ranks.launcher():
            return
        shape = self._shape(640, 320, 320)
        runs = [on_ranks.measure("optimize", shape, self._device, n) for n in (1, 2) * _ROUNDS]
        one, two = ({k: min(run[k] for run in runs[n::2]) for k in runs[0]} for n in range(2))
        figure = partial(Figure, "ranks", shape)
        yield figure("seconds for an iteration on one", one["seconds"])
        yield figure("speed-up on two", one["seconds"] / two["seconds"], at_least=1.6)
        yield figure("share of the memory", two["memory"] / max(one["memory"], 1), at_most=0.6)
        yield figure("share with Python's and the driver's", two["process"] / one["process"])

    def _halo(self) -> Iterator[Figure]:
        """Between two ranks that share the device, at the section of a billion elements."""
        if on_ranks.launcher():
            found = on_ranks.measure(
                "exchange", shape := self._shape(32, 720, 720), self._device, 2
            )
            yield Figure("halo", shape, "megabytes each way", found["bytes"] / 1e6)
            yield Figure("halo", shape, "milliseconds", found["seconds"] * 1e3)

    def _printed(self) -> Iterator[Figure]:
        return self._whole_job("printed", 60, volume_fraction=0.15, filter_radius_in_elements=2.5)

    def _stress(self) -> Iterator[Figure]:
        return self._whole_job("stress", 300, max_stress=150)

    def _whole_job(self, case: str, target: float, **optimize: Any) -> Iterator[Figure]:
        """From the tables to the result files."""
        start, shape = time.perf_counter(), self._shape(200, 100, 100)
        problem, volume, options = topopt.load(bracket(**optimize), shape)
        result = topopt.optimize(problem, volume, **options, device=self._device)
        with tempfile.TemporaryDirectory() as folder:
            part = topopt.export(problem, result, folder, device=self._device)
        yield Figure(case, shape, "seconds", time.perf_counter() - start, at_most=target)
        yield Figure(case, shape, "iterations", len(result.history))
        if limit := optimize.get("max_stress"):
            peak = max(one.max_von_mises for one in part.cases)
            yield Figure(case, shape, "stress over its limit", peak / limit, at_most=1.05)

    def _voxels(self) -> Iterator[Figure]:
        """A ball of 328,000 triangles. The host does this, so no device shrinks it."""
        tables = {
            "domain": {"mesh": SimpleNamespace(triangles=meshes.sphere((0, 0, 0), 108, 7))},
            "optimize": {"volume_fraction": 1},
            "support": [{"box": {"z": [-108, -100]}}],
            "load": [{"box": {"z": [100, 108]}, "force": [1, 0, 0]}],
        }
        start, shape = time.perf_counter(), (216, 216, 216)
        topopt.load(tables, shape)
        yield Figure("voxels", shape, "seconds", time.perf_counter() - start, at_most=20)
