"""Where the true surface of a design space, a void or a solid lies, beside the faces of its cubes.

This is the Hermite data of dual contouring (Ju, Losasso, Schaefer and Warren). Lengths are in
elements.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from portable_kernels.topopt.geometry.rays import Floats, Integers
from portable_kernels.topopt.slabs.slab import Slab

_PARALLEL = 0.9999
_STEPS = np.array([sign * np.eye(3, dtype=np.int64)[axis] for axis in range(3) for sign in (-1, 1)])
_CORNERS = np.array([[c for c in np.ndindex(2, 2, 2) if c[k // 2] == k % 2] for k in range(6)])


class KeptFaces(NamedTuple):
    """An entry for each face between an inner cube and an outer one."""

    cubes: Integers
    """`[faces, 3]`: the inner cube."""
    sides: Integers
    """Its side, from 0 to 5: -x, +x, -y and so on."""
    offsets: Floats
    """How far beyond the face's centre the surface lies, up to a half each way."""
    normals: Floats
    """`[faces, 3]`: the surface's outward normal there."""

    @staticmethod
    def joined(parts: Sequence["KeptFaces"]) -> "KeptFaces":
        """The entries of all parts."""
        return KeptFaces(*map(np.concatenate, zip(NO_FACES, *parts, strict=True)))

    @property
    def steps(self) -> Integers:
        """From each inner cube to its outer one."""
        return np.asarray(_STEPS[self.sides])

    @property
    def corners(self) -> Integers:
        """`[faces, 4, 3]`: the nodes of each face."""
        return np.asarray(self.cubes[:, None] + _CORNERS[self.sides])

    @property
    def points(self) -> Floats:
        """The points on the surface, in the coordinates of the nodes."""
        return np.asarray(self.cubes + 0.5 + self.steps * (0.5 + self.offsets[:, None]))

    @property
    def is_flat(self) -> NDArray[np.bool_]:
        """Whether the surface is parallel to the face. Other offsets cancel among neighbours."""
        return np.asarray(np.sum(self.normals * self.steps, axis=1) > _PARALLEL)

    def flat_offsets(self, cubes: Integers) -> Floats:
        """`[cubes, 6]`: the offset of each side of these cubes that is a flat face, and else 0."""
        flat = self.chosen(self.is_flat)
        both = np.concatenate([cubes, flat.cubes]) + 1
        numbers = np.ravel_multi_index(tuple(both.T), both.max(axis=0, initial=0) + 1)
        owners = np.unique(numbers, return_inverse=True)[1]
        offsets = np.zeros((len(both), 6))
        offsets[owners[len(cubes) :], flat.sides] = flat.offsets
        return np.asarray(offsets[owners[: len(cubes)]])

    def chosen(self, which: NDArray[Any]) -> "KeptFaces":
        """Some of the entries."""
        return KeptFaces(*(array[which] for array in self))

    def bound(self, slab: Slab, cubes: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Whether each has its inner cube marked, and its outer one not or beyond the grid."""
        return np.asarray(slab.at(cubes, self.cubes) & ~slab.at(cubes, self.cubes + self.steps))

    def inverted(self) -> "KeptFaces":
        """The faces of what lies outside."""
        return KeptFaces(self.cubes + self.steps, self.sides ^ 1, -self.offsets, -self.normals)

    def mirrored(self, axis: int, length: int) -> "KeptFaces":
        """Their mirror images, in a grid that is `length` cubes long on this axis."""
        cubes, normals = self.cubes.copy(), self.normals.copy()
        cubes[:, axis], normals[:, axis] = length - 1 - cubes[:, axis], -normals[:, axis]
        return KeptFaces(cubes, self.sides ^ (self.sides // 2 == axis), self.offsets, normals)

    def outermost(self) -> "KeptFaces":
        """One entry for each face: that of the union of the shapes."""
        return self._first_by(-self.offsets)

    def innermost(self) -> "KeptFaces":
        """One entry for each face: that of the intersection of the shapes."""
        return self._first_by(self.offsets)

    def earliest(self) -> "KeptFaces":
        """One entry for each face: its first."""
        return self._first_by(np.zeros(len(self.sides)))

    def _first_by(self, ranks: Floats) -> "KeptFaces":
        places = np.column_stack([self.cubes + 1, self.sides])
        keys = np.ravel_multi_index(tuple(places.T), places.max(axis=0, initial=0) + 1)
        order = np.lexsort((ranks, keys))
        return self.chosen(order[np.diff(keys[order], prepend=-1) > 0])


NO_FACES = KeptFaces(
    np.empty((0, 3), np.int64), np.empty(0, np.int64), np.empty(0), np.empty((0, 3))
)


def faces_of(slab: Slab, cubes: NDArray[np.bool_]) -> KeptFaces:
    """The surface of the marked cubes themselves."""

    def exposed(marks: NDArray[np.bool_], step: Integers) -> Any:
        return marks & ~np.pad(marks, 1)[tuple(map(slice, 1 + step, 1 + step + marks.shape))]

    parts = []
    for side, step in enumerate(_STEPS):
        inner = slab.where(slab.near(partial(exposed, step=step), 1, cubes))
        sides = np.full(len(inner), side)
        parts.append(KeptFaces(inner, sides, np.zeros(len(inner)), 1.0 * _STEPS[sides]))
    return KeptFaces.joined(parts)
