"""One problem's place on a device: its kernels, and the kinds of array that they take."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.opencl.bound_plan import PinnedPlan
from portable_kernels.backends.opencl.resident import Region, Resident
from portable_kernels.ops.fem import cube
from portable_kernels.topopt.solver.grids import Grid
from portable_kernels.topopt.solver.kernels import MOST_PARTIALS, Kernels

FLOAT, WIDE = 4, 8  # bytes
_MOST_SUMS = 3


class Workspace:
    """Makes arrays and binds kernels to them."""

    def __init__(self, shape: Sequence[int], poisson: float, device: Resident) -> None:
        self.device = device
        self.kernels = Kernels(shape, poisson, device.profile)
        self.ke = device.upload(self.to_wide(cube.stiffness(poisson)))

    def vector(self, grid: Grid, components: int = 3) -> Region:
        """Zeros on a grid."""
        return self.device.zeros(components * grid.pitch * FLOAT, grid.margin * FLOAT)

    def partials(self) -> Region:
        """Room for the partial sums of a kernel's work-groups."""
        return self.device.zeros(_MOST_SUMS * MOST_PARTIALS * FLOAT)

    def read_partials(self, partials: Region, groups: int, sums: int = 1) -> NDArray[np.float64]:
        """The partial sums in host memory, as `[sums, groups]`."""
        values = self.device.read(partials, (sums, MOST_PARTIALS), "float32")
        return values[:, :groups].astype(np.float64)

    def bind(self, kernel: str, items: int, arrays: list[Region], *numbers: float) -> PinnedPlan:
        """A kernel, with work-groups for that many items."""
        return self.bind_groups(kernel, self.kernels.groups(items), arrays, *numbers)

    def bind_groups(
        self, kernel: str, groups: int, arrays: list[Region], *numbers: float
    ) -> PinnedPlan:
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
