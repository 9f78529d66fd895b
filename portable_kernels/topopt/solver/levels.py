"""The levels of the multigrid hierarchy: each one's matrix, its vectors and its smoother."""

import math
from abc import ABC, abstractmethod
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.resident import Command, Pinned, Region
from portable_kernels.ops.fem import cube
from portable_kernels.planning.arithmetic import ceil_div, round_up
from portable_kernels.topopt.solver import halo
from portable_kernels.topopt.solver.grids import PANEL, SLOTS, Grid
from portable_kernels.topopt.solver.kernels import Index
from portable_kernels.topopt.solver.workspace import FLOAT, WIDE, Workspace

PRODUCT, RESIDUAL, SMOOTHED = range(3)  # as in epilogue.cl


class Stencil(NamedTuple):
    """Where a level's blocks go, and the planes of nodes to make them for."""

    grid: Grid
    region: Region
    pitch: Index
    planes: range

    def numbers(self) -> tuple[int, ...]:
        """As the kernels of `galerkin.cl` take them."""
        return *self.grid.nodes, self.pitch, *nodes_in(self.grid, self.planes)


def nodes_in(grid: Grid, planes: range) -> tuple[Index, Index]:
    """The number of their first node, and that after their last."""
    return Index(planes.start * grid.plane), Index(planes.stop * grid.plane)


class Level(ABC):
    """A grid with a right side `b`, and four more vectors for a solver on it."""

    def __init__(self, space: Workspace, depth: int) -> None:
        self.grid = grid = space.kernels.grids[depth]
        self.space, self.depth, self.pitch = space, depth, Index(grid.pitch)
        self.b, self.weights, self.p, self.q = (space.vector(grid) for _ in range(4))
        self.spare = space.device.zeros(2 * self.b.size + grid.margin * FLOAT, grid.margin * FLOAT)
        """The room of `guess` and `z`, which is enough for a wide vector."""
        self.guess = self.spare._replace(size=self.b.size)
        self.z = self.guess.shifted(self.b.size + grid.margin * FLOAT)
        self.along, self.next = space.partials(), space.partials()
        self.packs = grid.pitch // space.kernels.vector
        self.groups = space.kernels.groups(self.packs, sums=True)
        self.inverses: Region | None = None
        """The inverse of each patch's matrix, if the smoother is block Jacobi."""
        self.setup: list[Command] = []
        """What brings the level up to date, once the finer ones are."""
        self._halos: dict[int, list[Command]] = {}

    @abstractmethod
    def _multiply(self, x: Region, y: Region, kind: int, omega: float) -> list[Command]:
        """The product of an x whose ghosts are up to date."""

    @abstractmethod
    def coarsen(self, hats: Region, target: Stencil) -> list[Command]:
        """What makes the next level's matrix from this one's."""

    def product(
        self, x: Region, y: Region, kind: int = PRODUCT, omega: float = 0.0
    ) -> list[Command]:
        """y = K x, or another kind of epilogue."""
        return [*self.exchange(x), *self._multiply(x, y, kind, omega)]

    def exchange(self, x: Region) -> list[Command]:
        """What fetches the nearest ghosts of one of its vectors."""
        if id(x) not in self._halos and self.grid.is_split:
            self._halos[id(x)] = halo.of_vector(self.space, self.grid, x)
        return self._halos.get(id(x), [])

    def bind(self, kernel: str, arrays: list[Region], *numbers: float) -> Pinned:
        """A kernel that goes through whole vectors. Its first number is their pitch."""
        return self.space.bind_groups(kernel, self.groups, arrays, self.pitch, *numbers)

    def first_guess(self, omega: float) -> Pinned:
        """`guess` from b."""
        return self.bind("first_guess", [self.b, self.weights, self.guess], omega)

    def cg_step(self, x: Region, partials: Region, omega: float) -> Pinned:
        """Moves x along p, and leaves the new residual in b. On the finest level x is wide."""
        arrays = [self.p, self.q, self.weights, self.along, self.b, self.guess, x, partials]
        return self.bind("cg_step", arrays, self.groups, omega, int(self.grid.is_finest))

    def dot_products(self, partials: Region, left: Region, *rights: Region) -> list[Command]:
        """The dot products of one vector with up to three others."""
        arrays = [left, *rights, *[left] * (3 - len(rights)), partials]
        own = self.bind("dot_products", arrays, *nodes_in(self.grid, self.grid.own), len(rights))
        share = partial(self.space.share_sums, partials, self.groups)
        return [own, share] if self.grid.is_split else [own]

    def relax(self, residual: Region, x: Region, omega: float, *, is_first: bool) -> Pinned:
        """A step of the smoother on patches."""
        assert self.inverses is not None
        numbers = (*self.grid.nodes, self.pitch, *self.grid.across, omega, int(is_first))
        arrays = [self.inverses, residual, x]
        return self.space.bind("relax_patches", self.grid.count, arrays, *numbers)

    def _multiply_cubes(
        self, x: Region, y: Region, scale: Region, kind: int, omega: float
    ) -> Pinned:
        """`scale` starts at the grid's window."""
        before = self.grid.window.start * self.grid.plane * FLOAT
        vectors = [vector.shifted(before) for vector in (x, self.b, self.weights, y)]
        launch = self.space.kernels.cube_product(self.grid, kind, omega)
        return self.space.device.bind(launch, [*vectors, scale])

    def _runs(self, target: Stencil) -> int:
        """Its nodes, rounded up to whole runs."""
        return round_up(len(target.planes) * target.grid.plane, self.space.kernels.run)


class Finest(Level):
    """The problem's own cubes, whose matrix is never stored."""

    def __init__(self, space: Workspace, fixed_bits: NDArray[np.uint8]) -> None:
        super().__init__(space, 0)
        grid, cubes = self.grid, math.prod(space.kernels.shape)
        self.scale = space.device.zeros(cubes * FLOAT)
        self._fixed, self._held = space.device.upload(fixed_bits), space.device.zeros(cubes)
        space.bind("mark_held_cubes", cubes, [self._fixed, self._held], *grid.nodes)()
        bound = float(np.linalg.eigvalsh(cube.stiffness(space.kernels.poisson))[-1])
        numbers = (*grid.nodes, self.pitch, *nodes_in(grid, grid.own), bound)
        arrays = [self.scale, self._fixed, self.weights]
        self.setup = [space.bind("finest_weights", grid.count, arrays, *numbers)]

    def _multiply(self, x: Region, y: Region, kind: int, omega: float) -> list[Command]:
        before = self.grid.window.start * math.prod(self.space.kernels.shape[1:]) * FLOAT
        return [self._multiply_cubes(x, y, self.scale.shifted(before), kind, omega)]

    def coarsen(self, hats: Region, target: Stencil) -> list[Command]:
        arrays = [self.scale, self._fixed, self._held, self.space.ke, hats, target.region]
        numbers = (*self.grid.nodes, *target.numbers(), *cube.lame(self.space.kernels.poisson))
        return [self.space.bind("coarsen_cubes", SLOTS * self._runs(target), arrays, *numbers)]


class Coarse(Level):
    """A level whose matrix is the Galerkin product of the finer one's."""

    def __init__(self, finer: Level) -> None:
        super().__init__(finer.space, finer.depth + 1)
        self._finer, tables = finer, finer.space.kernels.transfers[finer.depth]
        self._hats, self._parents = (self.space.device.upload(np.concatenate(t)) for t in tables)

    def restrict(self, residual: Region, omega: float) -> list[Command]:
        """b from the finer level's residual, and `guess` for it."""
        arrays = [residual, self._hats, self.weights, self.b, self.guess]
        own = self._transfer("restrict_residual", self.grid, self.grid.share, arrays, omega)
        commands = [*self._finer.exchange(residual), own]
        if self.grid.share != self.grid.own:
            commands += [*halo.of_vector(self.space, self.grid, self.b), self.first_guess(omega)]
        return commands

    def prolong(self, x: Region) -> Pinned:
        """Adds z to the finer level's x."""
        arrays, finer = [self.z, self._parents, self._finer.weights, x], self._finer.grid
        return self._transfer("prolong", finer, finer.own, arrays)

    def _transfer(
        self, kernel: str, target: Grid, planes: range, arrays: list[Region], *last: float
    ) -> Pinned:
        item_nodes, (_, ny, nz) = self.space.kernels.item_nodes, target.nodes
        grids = (*self._finer.grid.nodes, self._finer.pitch, *self.grid.nodes, self.pitch)
        items = len(planes) * ny * ceil_div(nz, item_nodes)
        return self.space.bind(kernel, items, arrays, *grids, planes.start, planes.stop, *last)

    def _weigh(self, stencil: Stencil, planes: range) -> Pinned:
        """The smoother's weights in these planes."""
        numbers = (*self.grid.nodes, stencil.pitch, self.pitch, *nodes_in(self.grid, planes))
        items = ceil_div(len(planes) * self.grid.plane, self.space.kernels.vector)
        return self.space.bind("stencil_weights", items, [stencil.region, self.weights], *numbers)

    def _coarsen(self, stencil: Stencil, hats: Region, target: Stencil) -> Pinned:
        numbers = (*self.grid.nodes, stencil.pitch, *target.numbers())
        arrays = [stencil.region, hats, target.region]
        return self.space.bind("coarsen_stencil", 9 * self._runs(target), arrays, *numbers)


class Stored(Coarse):
    """One that keeps its matrix as a stencil."""

    def __init__(self, finer: Level) -> None:
        super().__init__(finer)
        space, grid = self.space, self.grid
        self._stencil = stencil = Stencil(
            grid, space.vector(grid, 9 * SLOTS), self.pitch, grid.share
        )
        self.setup = finer.coarsen(self._hats, stencil)
        self.setup += halo.of_vector(space, grid, stencil.region, 2, 9 * SLOTS)
        if grid is space.kernels.grids[-1]:  # which needs no smoother
            return
        self.setup.append(self._weigh(stencil, grid.own))
        if (members := math.prod(grid.across)) > 1:
            self.inverses = space.device.zeros(9 * members * grid.count * FLOAT)
            arrays, numbers = (
                [stencil.region, self.inverses],
                (*grid.nodes, self.pitch, *grid.across),
            )
            self.setup.append(space.bind("invert_patches", grid.count // members, arrays, *numbers))

    def _multiply(self, x: Region, y: Region, kind: int, omega: float) -> list[Command]:
        kernels, grid = self.space.kernels, self.grid
        first, last = nodes_in(grid, grid.own)
        items = round_up(ceil_div(last - first, kernels.vector), kernels.run)
        whole = x, self.b, self.weights, y, self._stencil.region
        arrays = [array.shifted(first * FLOAT) for array in whole]
        numbers = (len(grid.own), *grid.nodes[1:], self.pitch, kind, omega)
        if self.grid.count < kernels.sizes.small:
            return [self.space.bind("stencil_rows", 3 * items, arrays, *numbers)]
        return [self.space.bind("stencil_nodes", items, arrays, *numbers)]

    def coarsen(self, hats: Region, target: Stencil) -> list[Command]:
        return [self._coarsen(self._stencil, hats, target)]


class Coarsest(Stored):
    """The last level, which is solved directly."""

    def __init__(self, finer: Level) -> None:
        super().__init__(finer)
        space, device, grid, size = self.space, self.space.device, self.grid, self.grid.dense_size
        matrix, floors = device.zeros(size * size * WIDE), device.zeros(size * FLOAT)
        rows, columns = (device.zeros(PANEL * size * WIDE) for _ in range(2))
        arrays, numbers = [self._stencil.region, matrix, floors], (*grid.nodes, self.pitch, size)
        self.setup += [
            partial(device.clear, matrix),
            space.bind("assemble", 9 * grid.count, arrays, *numbers),
        ]
        factor = space.bind("factor_panel", PANEL * size, [matrix, floors, rows, columns], size, 0)
        items = size * size // (4 * min(space.kernels.vector, 4))
        eliminate = space.bind("eliminate", items, [rows, columns, matrix], size, 0)
        for first in range(0, size, PANEL):
            self.setup += [partial(factor, first), partial(eliminate, first)]
        items = 3 * grid.count * space.kernels.lanes
        arrays = [matrix, self.b, self.z]
        self.solve = space.bind("apply_inverse", items, arrays, grid.count, self.pitch, size)
        """z from b."""
