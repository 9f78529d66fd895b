"""The correction that a slender grid needs after its multigrid cycle.

Coarse cubes that are much longer than thick cannot bend (shear locking), and float32 has too few
digits for a long beam's stiffness. So the grid is also solved as a beam, in float64 on the host.
Its sections are one cube apart, and bilinear between their four corners.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import scipy
from numpy.typing import NDArray

from portable_kernels.backends.resident import Command
from portable_kernels.ops.fem import cube
from portable_kernels.topopt.slabs.slab import Slab
from portable_kernels.topopt.solver.levels import RESIDUAL, Finest
from portable_kernels.topopt.solver.workspace import WIDE

_SLENDER, _NARROW = 100, 4  # the length over the thinner side, and over the other
_SECTION = 12  # unknowns
_CORNERS = np.array(list(np.ndindex(2, 2, 2)))


def is_slender(shape: Sequence[int]) -> bool:
    """Whether the grid is a beam or a strip that multigrid alone solves slowly."""
    thickness, width, length = sorted(shape)
    return length > _SLENDER * thickness and length >= _NARROW * width


class Beam:
    """Its `correction` improves the finest level's `z`, and overwrites its `guess`."""

    def __init__(self, level: Finest, fixed_bits: NDArray[np.uint8]) -> None:
        self._level, space, grid = level, level.space, level.grid
        self._axes = axes = np.roll(range(3), -np.argmax(grid.whole)).tolist()
        self._length = grid.whole[axes[0]] - 1
        self._kinds, self._matrices = _kinds_of_cubes(
            space.without_ghosts(fixed_bits), space.slab, axes, space.kernels.poisson
        )
        self._vector = space.device.zeros(_SECTION * (self._length + 1) * WIDE)
        self._factor = np.empty(0)
        strides, start = (grid.plane, grid.whole[2], 1), (grid.planes.start, 0, 0)
        sizes = [size[a] for size in (grid.nodes, strides, start, grid.whole) for a in axes]
        own, numbers = self._vector.shifted(_SECTION * start[axes[0]] * WIDE), (*sizes, level.pitch)
        restricted, prolonged = [level.guess, own], [own, level.weights, level.z]
        self.correction: list[Command] = [
            *level.product(level.z, level.guess, RESIDUAL),
            partial(space.device.clear, self._vector),
            space.bind("beam.restrict_to_beam", _SECTION * sizes[0], restricted, *numbers),
            self._solve,
            space.bind("beam.prolong_beam", grid.count, prolonged, *numbers),
        ]

    def setup(self) -> None:
        """Factors the beam's matrix for the finest level's `scale`."""
        space, length = self._level.space, self._length
        scale = space.device.read(self._level.scale, space.kernels.shape, "float32")
        moduli = space.without_ghosts(scale).transpose(self._axes).astype(np.float64)
        slices = np.repeat(
            np.arange(len(moduli)) + space.slab.corner[self._axes[0]], moduli[0].size
        )
        shape = length, len(self._matrices)
        sums = scipy.sparse.csr_matrix((moduli.ravel(), (slices, self._kinds)), shape)
        blocks = space.slab.ranks.sum(sums @ self._matrices)
        bands = np.zeros((2 * _SECTION, _SECTION * (length + 1)))
        for j, i in itertools.combinations_with_replacement(range(2 * _SECTION), 2):
            bands[i - j, j::_SECTION][:length] += blocks[:, 2 * _SECTION * i + j]
        bands[0, bands[0] == 0] = 1  # a corner that is fixed all around
        # Supports can make corners dependent, and a gap leaves a piece all but free.
        for shift in np.geomspace(2**-52, 1, 27):
            self._factor, fault = scipy.linalg.lapack.dpbtrf(bands, lower=True)
            if not fault:
                return
            bands[0] *= 1 + shift

    def _solve(self) -> None:
        space = self._level.space
        forces = space.from_wide(space.device.read(self._vector, self._factor.shape[1:], "float64"))
        moved = scipy.linalg.lapack.dpbtrs(self._factor, space.slab.ranks.sum(forces), lower=True)[
            0
        ]
        space.device.write(self._vector, space.to_wide(moved))


def _kinds_of_cubes(
    fixed_bits: NDArray[np.uint8], slab: Slab, axes: list[int], poisson: float
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Each cube's kind, by its place in the section and its supports, and each kind's matrix."""
    bits, corners = fixed_bits.transpose(axes).astype(np.int64), _CORNERS[:, axes]
    shape = np.subtract(bits.shape, 1)
    keys = np.arange(math.prod(shape[1:])).reshape(shape[1:]) << 24
    for k, corner in enumerate(corners):
        keys = keys | bits[tuple(map(slice, corner, corner + shape))] << 3 * k
    keys, kinds = np.unique(keys.ravel(), return_inverse=True)
    places = np.stack([0 * keys, *np.divmod(keys >> 24, shape[2])], axis=1)[:, None] + corners
    start, whole = slab.corner[axes], np.take(slab.shape, axes)
    ends = (np.add(places, [0, *start[1:]]) / [1, *whole[1:]])[:, :, None]
    shares = np.where(_CORNERS, ends, 1 - ends).prod(axis=3)
    is_free = ~keys[:, None] >> np.arange(24) & 1
    prolongation = np.kron(shares, np.eye(3)) * is_free[..., None]
    matrices = prolongation.swapaxes(1, 2) @ cube.stiffness(poisson) @ prolongation
    return kinds, matrices.reshape(len(keys), -1)
