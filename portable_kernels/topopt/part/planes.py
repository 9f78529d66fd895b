"""Puts the vertices of kept faces, such as a bolt hole's, on their true surface.

Each goes to the planes that touch that surface in the faces around it, as in dual contouring. So a
vertex can slide on a smooth face and along a sharp edge, and stays in a corner.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.topopt.geometry.kept_faces import KeptFaces
from portable_kernels.topopt.geometry.rays import Floats, Integers
from portable_kernels.topopt.part.corners import Mask
from portable_kernels.topopt.part.nets import Net

_SHARP = (
    0.25  # the least sum of squared normals that holds a direction: an edge of about 30 degrees
)


class Planes:
    """For one part's net. `walls` bound its design space, and `solids` its solid regions."""

    def __init__(self, cubes: Mask, net: Net, walls: KeptFaces, solids: KeptFaces) -> None:
        faces = KeptFaces.joined([walls, solids]).innermost()
        is_on = faces.between(cubes, ~cubes)
        is_on[is_on] = ~_only_graze(faces.chosen(is_on), net, cubes.shape)
        kept = faces.chosen(is_on)
        self.gain = float(kept.offsets.sum())
        """About what the part's volume has beyond that of its cubes."""
        vertices, normals, heights = _planes_of(kept, net, cubes.shape)
        self.counts = np.bincount(vertices, minlength=len(net.nodes))
        """The kept faces at each vertex."""
        self._held, owners = np.unique(vertices, return_inverse=True)
        squares = _sums(owners, normals[:, :, None] * normals[:, None], len(self._held))
        sizes, axes = np.linalg.eigh(squares)
        axes *= (sizes > _SHARP)[:, None]
        self._across = axes @ axes.swapaxes(1, 2)
        pulls = _sums(owners, normals * heights[:, None], len(self._held))
        self._anchors = np.einsum("vik,vjk,vj->vi", axes / sizes.clip(_SHARP)[:, None], axes, pulls)
        is_wall = np.isin(faces.keys(cubes.shape), walls.keys(cubes.shape))
        self._walls = _planes_of(faces.chosen(is_wall & ~is_on), net, cubes.shape)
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


def _vertices_of(faces: KeptFaces, net: Net, shape: Any) -> Integers:
    """`[faces, 4]`: the vertex at each corner, or -1 if that has none or several."""
    numbers = np.ravel_multi_index(tuple(np.moveaxis(faces.corners, -1, 0)), np.add(shape, 1))
    vertices = np.searchsorted(net.numbers, numbers).clip(max=len(net.numbers) - 1)
    return np.where((net.numbers[vertices] == numbers) & ~net.is_shared[vertices], vertices, -1)


def _only_graze(faces: KeptFaces, net: Net, shape: Any) -> Mask:
    """Lone cubes that reach a slanted surface would be drawn out to it as pimples."""
    vertices = _vertices_of(faces, net, shape)
    counts = np.bincount(vertices.ravel() + 1, minlength=len(net.nodes) + 1)[1:]
    is_amid = np.append(counts == np.bincount(net.quads.ravel()), False)
    is_slanted = np.abs(faces.normals).max(axis=1) < 0.99
    return np.asarray(is_slanted & (is_amid[vertices].sum(axis=1) < 2))


def _planes_of(faces: KeptFaces, net: Net, shape: Any) -> tuple[Integers, Floats, Floats]:
    """For each vertex at a face's corner: its number, the normal, and the height above its node."""
    vertices = _vertices_of(faces, net, shape)
    owners, vertices = np.nonzero(vertices >= 0)[0], vertices[vertices >= 0]
    normals = faces.normals[owners]
    heights = np.einsum("vi,vi->v", faces.points[owners] - net.nodes[vertices], normals)
    return vertices, normals, heights


def _sums(owners: NDArray[Any], values: Floats, count: int) -> Floats:
    sums = np.zeros((count, *values.shape[1:]))
    np.add.at(sums, owners, values)
    return sums
