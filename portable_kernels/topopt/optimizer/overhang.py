"""The overhang filter of `cl/topopt/manufacturing.cl`, which takes a launch for each layer."""

import math
from collections.abc import Sequence
from functools import partial

from portable_kernels.backends.resident import Command, Pinned, Region, run
from portable_kernels.topopt.geometry.manufacturing import Manufacturing
from portable_kernels.topopt.solver import halo
from portable_kernels.topopt.solver.kernels import Index
from portable_kernels.topopt.solver.workspace import Workspace


class Overhang:
    """Works in place, on the fields of a `Design`."""

    def __init__(
        self,
        space: Workspace,
        manufacturing: Manufacturing,
        regions: Region,
        density: Region,
        slopes: Region,
        gradient: Region,
    ) -> None:
        shape, up = space.kernels.shape, manufacturing.print_axis
        assert up is not None
        count, layers = math.prod(shape), shape[up]
        self._space, self._up, self._sign = space, up, manufacturing.print_sign
        axes = [up, *(axis for axis in range(3) if axis != up)]
        strides = [math.prod(shape[axis + 1 :]) for axis in axes]
        strides[0] *= manufacturing.print_sign
        numbers, items = (*(shape[axis] for axis in axes), *strides, 0), count // layers
        supports = space.device.zeros(density.size)
        arrays = [regions, density, supports, slopes]
        printing = space.bind("manufacturing.print_layer", items, arrays, *numbers)
        self._print = self._sweep(printing, density, range(1, layers), 1)
        arrays = [density, supports, gradient]
        unprinting = space.bind("manufacturing.unprint_layer", items, arrays, *numbers)
        self._unprint = halo.of_field(space, supports)
        self._unprint += self._sweep(unprinting, gradient, range(layers - 1)[::-1], -1)
        self._partials = space.partials()
        self._groups = groups = space.kernels.groups(count, sums=True)
        arrays = [density, regions, self._partials]
        self._sum = space.bind_groups("manufacturing.sum_printed", groups, arrays, Index(count))
        arrays = [regions, gradient]
        self.mark_designed = space.bind("manufacturing.mark_designed", count, arrays, Index(count))
        """Makes `gradient` that of the volume."""

    def _sweep(
        self, launch: Pinned, field: Region, layers: Sequence[int], way: int
    ) -> list[Command]:
        """Each layer reads the one before it, which may be another rank's in part or in whole."""
        space, commands = self._space, list[Command]()
        places = range(space.kernels.shape[self._up])[:: self._sign]
        if self._up:
            for layer in layers:
                commands += halo.of_layer(space, field, self._up, places[layer - way])
                commands.append(partial(launch, layer))
            return commands
        exchange, ranks = halo.of_field(space, field), space.slab.ranks
        for turn in range(ranks.size)[:: self._sign * way]:
            if turn == ranks.rank:
                commands += [partial(launch, k) for k in layers if places[k] in space.own]
            commands += exchange
        return commands

    def apply(self) -> float:
        """Leaves what can be printed of the density, and returns its volume in cubes."""
        run((*self._print, self._sum))
        return float(self._space.sums(self._partials, self._groups)[0])

    def pull_back(self) -> None:
        """Adds to each cube's gradient what it gains by holding others."""
        run(self._unprint)
