"""Brings the ghosts of an array on the device up to date, from the ranks that own those planes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from portable_kernels.backends.resident import WORD, Command, Pinned, Region, run
from portable_kernels.topopt.solver.grids import Grid
from portable_kernels.topopt.solver.kernels import Index
from portable_kernels.topopt.solver.workspace import FLOAT, WIDE, Workspace


class Rows(NamedTuple):
    """Where the words to be sent lie. Each of `number` rows, `pitch` apart, has `words` a plane."""

    words: int
    number: int = 1
    pitch: int = 0


class Halo:
    """A command. Its planes go through the host in one piece, each way."""

    def __init__(
        self,
        space: Workspace,
        region: Region,
        cuts: Sequence[int],
        widths: tuple[int, int],
        step: int,
        rows: Rows,
    ) -> None:
        """`region` starts at plane 0, were it whole, and its planes are `step` words apart.

        `widths` counts the planes that a rank needs before and after its own.
        """
        self._space, self._ranks, self._rows, self._step = space, space.slab.ranks, rows, step

        def planes(owner: int, reader: int) -> range:
            low, high = cuts[reader] - widths[0], cuts[reader + 1] + widths[1]
            return range(max(cuts[owner], low), min(cuts[owner + 1], high))

        own, others = self._ranks.rank, self._ranks.others()
        sent = {k: planes(own, k) for k in others if planes(own, k)}
        received = [planes(k, own) for k in others if planes(k, own)]
        distinct = list(dict.fromkeys(sent.values()))
        size = rows.words * rows.number * max(sum(map(len, distinct)), sum(map(len, received)))
        self._staging = space.staging(size * WORD)
        self._packs, ends = self._bind(region, distinct, is_packing=True)
        self._unpacks, self._words = self._bind(region, received, is_packing=False)[0], ends[-1]
        places = {k: distinct.index(part) for k, part in sent.items()}
        self._parts = {k: slice(ends[place], ends[place + 1]) for k, place in places.items()}

    def _bind(
        self, region: Region, parts: list[range], *, is_packing: bool
    ) -> tuple[list[Pinned], list[int]]:
        """A launch for each run of planes, and the words at which they start in the staging."""
        launches, ends, (words, count, pitch) = [], [0], self._rows
        for part in parts:
            length = words * len(part)
            arrays = [region.shifted(part.start * self._step * WORD)]
            arrays.append(self._staging.shifted(ends[-1] * WORD))
            way = 1 if is_packing else -1
            numbers = (count, *map(Index, (length, *(pitch, length)[::way])))
            items = count * length // self._space.kernels.item_nodes + 1
            launches.append(self._space.bind("halo.copy_rows", items, arrays[::way], *numbers))
            ends.append(ends[-1] + count * length)
        return launches, ends

    def __call__(self) -> None:
        device = self._space.device
        run(self._packs)
        words = device.read(self._staging, [max(self._words, 1)], "int32")
        incoming = self._ranks.trade({k: words[part] for k, part in self._parts.items()})
        if incoming:
            device.write(self._staging, np.concatenate(list(incoming.values())))
        run(self._unpacks)


def of_vector(
    space: Workspace, grid: Grid, region: Region, width: int = 1, components: int = 3
) -> list[Command]:
    """Of a vector or a stencil. A gathered level gets all its planes."""
    if len(grid.cuts) == 2:
        return []
    whole = region.shifted(-grid.planes.start * grid.plane * FLOAT)
    rows, width = (
        Rows(grid.plane, components, grid.pitch),
        width if grid.is_split else grid.whole[0],
    )
    return [Halo(space, whole, grid.cuts, (width, width), grid.plane, rows)]


def of_displacement(space: Workspace, region: Region) -> list[Command]:
    """Of a wide vector on the finest level, with all its ghosts."""
    grid = space.kernels.grids[0]
    if not grid.is_split or grid.ghosts is None:
        return []
    words = 3 * grid.plane * WIDE // WORD
    whole = region.shifted(-grid.planes.start * words * WORD)
    return [Halo(space, whole, grid.cuts, (grid.ghosts, grid.ghosts), words, Rows(words))]


def of_field(space: Workspace, region: Region) -> list[Command]:
    """Of a float for each cube, with all its ghosts."""
    grid, (_, ny, nz) = space.kernels.grids[0], space.kernels.shape
    if not grid.is_split or grid.ghosts is None:
        return []
    whole = region.shifted(-grid.planes.start * ny * nz * FLOAT)
    return [
        Halo(space, whole, space.slab.cuts, (grid.ghosts, grid.ghosts - 1), ny * nz, Rows(ny * nz))
    ]


def of_layer(space: Workspace, region: Region, axis: int, layer: int) -> list[Command]:
    """Of one layer of such a field across y or z, one plane deep."""
    grid, (_, ny, nz) = space.kernels.grids[0], space.kernels.shape
    if not grid.is_split:
        return []
    first, rows = (layer * nz, Rows(nz)) if axis == 1 else (layer, Rows(1, ny, nz))
    whole = region.shifted((first - grid.planes.start * ny * nz) * FLOAT)
    return [Halo(space, whole, space.slab.cuts, (1, 1), ny * nz, rows)]
