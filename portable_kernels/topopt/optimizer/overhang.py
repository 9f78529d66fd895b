"""The overhang filter of `cl/topopt/manufacturing.cl`, which takes a launch for each layer."""

import math

from portable_kernels.backends.opencl.resident import Region
from portable_kernels.topopt.geometry.manufacturing import Manufacturing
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
        count, self._layers = math.prod(shape), shape[up]
        axes = [up, *(axis for axis in range(3) if axis != up)]
        strides = [math.prod(shape[axis + 1 :]) for axis in axes]
        strides[0] *= manufacturing.print_sign
        numbers, items = (*(shape[axis] for axis in axes), *strides, 0), count // self._layers
        supports = space.device.zeros(density.size)
        arrays = [regions, density, supports, slopes]
        self._print = space.bind("manufacturing.print_layer", items, arrays, *numbers)
        arrays = [density, supports, gradient]
        self._unprint = space.bind("manufacturing.unprint_layer", items, arrays, *numbers)
        self._space, self._partials = space, space.partials()
        self._groups = groups = space.kernels.groups(count, sums=True)
        arrays = [density, regions, self._partials]
        self._sum = space.bind_groups("manufacturing.sum_printed", groups, arrays, Index(count))
        arrays = [regions, gradient]
        self.mark_designed = space.bind("manufacturing.mark_designed", count, arrays, Index(count))
        """Makes `gradient` that of the volume."""

    def apply(self) -> float:
        """Leaves what can be printed of the density, and returns its volume in cubes."""
        for layer in range(1, self._layers):
            self._print(layer)
        self._sum()
        return float(self._space.read_partials(self._partials, self._groups).sum())

    def pull_back(self) -> None:
        """Adds to each cube's gradient what it gains by holding others."""
        for layer in reversed(range(self._layers - 1)):
            self._unprint(layer)
