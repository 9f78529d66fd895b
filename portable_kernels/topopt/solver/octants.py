"""The first coarse level without its stencil, which would be the largest array of all."""

import math

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.resident import Command, Region
from portable_kernels.planning.arithmetic import round_up
from portable_kernels.topopt.solver.grids import SLOTS
from portable_kernels.topopt.solver.kernels import Index
from portable_kernels.topopt.solver.levels import Coarse, Finest, Stencil, nodes_in
from portable_kernels.topopt.solver.workspace import FLOAT


class Octants(Coarse):
    """Its product is that of `cl/topopt/octants.cl`.

    Its stencil is still made for each design, a chunk of planes at a time. That gives its weights,
    the rows of its `held` nodes, and the next level's matrix.
    """

    def __init__(self, finer: Finest, held: NDArray[np.int32]) -> None:
        super().__init__(finer)
        space, grid, self._held = self.space, self.grid, held
        cubes = (len(grid.window) - 1, *(n - 1 for n in grid.whole[1:]))
        self._octants = space.device.zeros(8 * math.prod(cubes) * FLOAT)
        self._rows = space.device.upload(held)
        self._room = round_up(len(held), space.kernels.run)
        self._blocks = space.device.zeros(27 * 9 * self._room * FLOAT)
        arrays = [finer.scale, self._hats, self._octants]
        numbers = (*finer.grid.nodes, *grid.nodes, *cubes, grid.window.start)
        self.setup = [space.bind("gather_octants", math.prod(cubes), arrays, *numbers)]

    def _multiply(self, x: Region, y: Region, kind: int, omega: float) -> list[Command]:
        commands: list[Command] = [self._multiply_cubes(x, y, self._octants, kind, omega)]
        if count := len(self._held):
            arrays = [x, self.b, self.weights, y, self._rows, self._blocks]
            numbers = (*self.grid.nodes, self.pitch, Index(count), kind, omega)
            commands.append(self.space.bind("multiply_rows", 3 * self._room, arrays, *numbers))
        return commands

    def coarsen(self, hats: Region, target: Stencil) -> list[Command]:
        space, grid, commands = self.space, self.grid, list[Command]()
        room = space.device.zeros(9 * SLOTS * grid.chunk_pitch * FLOAT, grid.margin * FLOAT)
        centres = space.kernels.transfers[self.depth].hats[0]["centre"]
        for start in grid.own[:: grid.chunk]:
            planes = range(start, min(start + grid.chunk, grid.own.stop))
            made = range(max(start - 2, 0), min(planes.stop + 1, len(grid.planes)))
            whole = room.shifted(-made.start * grid.plane * FLOAT)
            chunk = Stencil(grid, whole, Index(grid.chunk_pitch), made)
            commands += [*self._finer.coarsen(self._hats, chunk), self._weigh(chunk, planes)]
            first, last = map(Index, self._held.searchsorted(nodes_in(grid, planes)))
            if first < last:
                arrays = [whole, self._rows, self._blocks]
                numbers = (*grid.nodes, chunk.pitch, first, last)
                commands.append(space.bind("keep_rows", 27 * (last - first), arrays, *numbers))
            if coarser := range(*centres.searchsorted([start, planes.stop]).tolist()):
                commands.append(self._coarsen(chunk, hats, target._replace(planes=coarser)))
        return commands
