"""One problem's place on a device: its kernels, and the kinds of array that they take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.resident import Pinned, Region, Resident
from portable_kernels.ops.fem import cube
from portable_kernels.topopt.slabs.slab import Slab
from portable_kernels.topopt.solver.grids import Grid
from portable_kernels.topopt.solver.kernels import MOST_PARTIALS, Kernels

FLOAT, WIDE = 4, 8  # bytes
_MOST_SUMS = 3


class Workspace:
    """Makes arrays and binds kernels to them."""

    def __init__(self, slab: Slab, reach: int, poisson: float, device: Resident) -> None:
        self.slab, self.device = slab, device
        self.kernels = Kernels(slab, reach, poisson, device.profile)
        self.ke = device.upload(self.to_wide(cube.stiffness(poisson)))
        self._planes, self._stagings = self.kernels.grids[0].planes, dict[int, Region]()
        self.own = range(slab.start - self._planes.start, slab.stop - self._planes.start)
        """The planes of the slab's cubes, among those on the device."""

    def with_ghosts(self, field: NDArray[Any]) -> NDArray[Any]:
        """What the device holds of a slab's field of cubes or nodes."""
        stop = self._planes.stop - (len(field) == len(self.own))
        return self.slab.planes(field, self._planes.start, stop)

    def without_ghosts(self, field: NDArray[Any]) -> NDArray[Any]:
        """The reverse."""
        return field[self.own.start : self.own.stop + len(field) - self.kernels.shape[0]]

    def staging(self, size: int) -> Region:
        """Bytes that are used only within one command."""
        if size not in self._stagings:
            self._stagings[size] = self.device.zeros(size)
        return self._stagings[size]

    def vector(self, grid: Grid, components: int = 3) -> Region:
        """Zeros on a grid."""
        return self.device.zeros(components * grid.pitch * FLOAT, grid.margin * FLOAT)

    def partials(self) -> Region:
        """Room for the partial sums of a kernel's work-groups."""
        return self.device.zeros(_MOST_SUMS * MOST_PARTIALS * FLOAT)

    def sums(self, partials: Region, groups: int, count: int = 1) -> NDArray[np.float64]:
        """Each of so many sums, over all work-groups and ranks."""
        values = self.device.read(partials, (count, MOST_PARTIALS), "float32")
        return np.asarray(self.slab.ranks.sum(values[:, :groups].sum(axis=1, dtype=np.float64)))

    def largest(self, partials: Region, groups: int) -> float:
        """The same for a maximum."""
        return float(self.slab.ranks.max(self.device.read(partials, [groups], "float32").max()))

    def share_sums(self, partials: Region, groups: int) -> None:
        """Makes each rank's partial sums add up to those of all."""
        values = np.zeros((_MOST_SUMS, MOST_PARTIALS), np.float32)
        values[:, 0] = self.sums(partials, groups, _MOST_SUMS)
        self.device.write(partials, values)

    def bind(self, kernel: str, items: int, arrays: list[Region], *numbers: float) -> Pinned:
        """A kernel, with work-groups for that many items."""
        return self.bind_groups(kernel, self.kernels.groups(items), arrays, *numbers)

    def bind_groups(
        self, kernel: str, groups: int, arrays: list[Region], *numbers: float
    ) -> Pinned:
        """A kernel, with that many work-groups."""
        return self.device.bind(self.kernels.launch(kernel, groups, len(arrays), numbers), arrays)

    def to_wide(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """The bytes of the device's wide numbers, which may be pairs of floats."""
        doubles = np.asarray(values, np.float64, order="C")
        if self.device.profile.fp64:
            return doubles
        return np.stack(split(doubles), axis=-1).view(np.float64)[..., 0]

    def from_wide(self, wides: NDArray[np.float64]) -> NDArray[np.float64]:
        """The numbers that such bytes stand for."""
        return wides if self.device.profile.fp64 else joined(wides)


def joined(wides: NDArray[np.float64]) -> NDArray[np.float64]:
    """The sum of the two floats in each 8 bytes."""
    pairs = wides[..., None].view(np.float32)
    doubles: NDArray[np.float64] = np.add(pairs[..., 0], pairs[..., 1], dtype=np.float64)
    return doubles


def split(value: Any) -> tuple[Any, Any]:
    """Two floats whose sum is the double, to 48 bits."""
    high = np.float32(value)
    return high, np.float32(value - np.float64(high))
