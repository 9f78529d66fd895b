"""Puts the vertices of kept faces, such as a bolt hole's, on their true surface.

Each goes to the planes that touch that surface in the faces around it, as in dual contouring. So a
vertex can slide on a smooth face and along a sharp edge, and stays in a corner.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.topopt.geometry.kept_faces import KeptFaces
from portable_kernels.topopt.geometry.rays import Floats, Integers
from portable_kernels.topopt.part.nets import Net

_SHARP = (
    0.25  # the least sum of squared normals that holds a direction: an edge of about 30 degrees
)


class Planes:
    """For one part's net, whose faces are `kept`. It must not stray through the other `walls`."""

    def __init__(self, shape: Any, net: Net, kept: KeptFaces, walls: KeptFaces) -> None:
        self.gain = float(kept.offsets @ np.sum(kept.normals * kept.steps, axis=1) ** 2)
        """About what the part's volume has beyond that of its cubes."""
        vertices, normals, heights = _planes_of(kept, net, shape)
        self.counts = np.bincount(vertices, minlength=len(net.nodes))
        """The kept faces at each vertex."""
        self._held, owners = np.unique(vertices, return_inverse=True)
        squares = _sums(owners, normals[:, :, None] * normals[:, None], len(self._held))
        sizes, axes = np.linalg.eigh(squares)
        axes *= (sizes > _SHARP)[:, None]
        self._across = axes @ axes.swapaxes(1, 2)
        pulls = _sums(owners, normals * heights[:, None], len(self._held))
        self._anchors = np.einsum("vik,vjk,vj->vi", axes / sizes.clip(_SHARP)[:, None], axes, pulls)
        self._walls = _planes_of(walls, net, shape)
        self.is_walled = np.bincount(self._walls[0], minlength=len(net.nodes)) > 0
        """Whether a vertex could stray out of the design space."""

    def project(self, offsets: Floats) -> None:
        """Changes the vertices' offsets from their nodes."""
        vertices, normals, heights = self._walls
        depths = np.einsum("vi,vi->v", offsets[vertices], normals) - heights
        order = np.argsort(depths)[np.count_nonzero(depths <= 0) :]  # so the deepest counts
        offsets[vertices[order]] -= depths[order, None] * normals[order]
        self.flatten(offsets)[self._held] += self._anchors

    def flatten(self, moves: Floats) -> Floats:
        """Takes from each vertex's move, in place, what would leave its planes."""
        moves[self._held] -= np.einsum("vij,vj->vi", self._across, moves[self._held])
        return moves


def _planes_of(faces: KeptFaces, net: Net, shape: Any) -> tuple[Integers, Floats, Floats]:
    """For each vertex at a face's corner: its number, the normal, and the height above its node."""
    nodes = faces.corners.reshape(-1, 3)
    numbers = np.ravel_multi_index(tuple(nodes.T), np.add(shape, 1))
    vertices = np.searchsorted(net.numbers, numbers).clip(max=len(net.numbers) - 1)
    found = np.flatnonzero((net.numbers[vertices] == numbers) & ~net.is_shared[vertices])
    normals = faces.normals[found // 4]
    heights = np.einsum("vi,vi->v", faces.points[found // 4] - nodes[found], normals)
    return vertices[found], normals, heights


def _sums(owners: NDArray[Any], values: Floats, count: int) -> Floats:
    sums = np.zeros((count, *values.shape[1:]))
    np.add.at(sums, owners, values)
    return sums
