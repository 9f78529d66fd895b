"""The closed surface of a part: the faces of its cubes, with their steps smoothed.

Vertices stay near their nodes, as in Gibson's constrained surface nets, so the surface holds the
centres of the part's cubes and of no others. Smoothing gives back nearby what volume it takes, so
thin members keep their section. Lengths are in elements.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from portable_kernels.topopt.geometry.kept_faces import NO_FACES, KeptFaces
from portable_kernels.topopt.geometry.manufacturing import Manufacturing
from portable_kernels.topopt.geometry.rays import Floats, Integers, normals_of, unit
from portable_kernels.topopt.part.corners import Mask
from portable_kernels.topopt.part.nets import Net, net_of
from portable_kernels.topopt.part.overhangs import steepening, upwards
from portable_kernels.topopt.part.planes import Planes
from portable_kernels.topopt.slabs.slab import Slab

_PLAY = 0.4  # how far a vertex may go from its node, along each axis
_CELL = 0.49  # and how far for a kept face or an overhang
_GAP = 0.01  # keeps the vertices apart that several sheets have at one node
_PARTING = 0.25  # how far those may go apart, where they pinch a thin wall
_SWEEPS, _STEEPENINGS = 12, 120
_ANY_WAY = Manufacturing()


class Surface(NamedTuple):
    """A watertight mesh, whose triangles run anticlockwise as seen from outside."""

    vertices: Floats
    triangles: Integers
    pieces: int
    """Its connected shells. The wall of a sealed cavity is one, as in any mesh library."""

    @property
    def volume(self) -> float:
        """What it encloses."""
        return float(np.sum(self.vertices * _areas(self.vertices, self.triangles)) / 3)


class _Rails:
    """Where each vertex may go: near its centre, on its kept faces, and as its mirror images do."""

    def __init__(
        self, net: Net, gaps: Floats, shape: Any, planes: Planes, rules: Manufacturing
    ) -> None:
        self._planes, self._groups = planes, None
        self.centres, self.play = net.nodes + gaps, np.zeros(gaps.shape)
        self._away = np.sign(gaps)
        if not rules.ties_cubes:
            return
        folded, self._signs = net.nodes.copy(), np.ones(gaps.shape)
        for axis in rules.mirrors:
            folded[:, axis] = np.minimum(folded[:, axis], shape[axis] - folded[:, axis])
            self._signs[:, axis] = np.sign(2 * net.nodes[:, axis] - shape[axis])
        if rules.extrusion is not None:
            along = folded[:, rules.extrusion]
            self._signs[:, rules.extrusion] = 1.0 * (along == shape[rules.extrusion]) - (along == 0)
            along[:] = 0
        sheets = np.sign(gaps * self._signs).astype(int) + 1
        keys = np.ravel_multi_index((*folded.T, *sheets.T), (*np.add(shape, 1), 3, 3, 3))
        self._groups = np.unique(keys, return_inverse=True)[1]

    def settled(self, vertices: Floats) -> Floats:
        """The nearest places that are allowed."""
        offsets = vertices - self.centres
        for _ in range(2):
            self._planes.project(offsets)
            offsets.clip(-self.play, self.play, out=offsets)
        offsets[offsets * self._away < 0] = 0
        if self._groups is not None:
            for along, signs in zip(offsets.T, self._signs.T, strict=True):
                counts = np.bincount(self._groups, np.abs(signs)).clip(1)
                along[:] = signs * (np.bincount(self._groups, signs * along) / counts)[self._groups]
        return np.asarray(self.centres + offsets)


def surface_of(
    slab: Slab,
    cubes: Mask,
    pinned: Mask,
    walls: KeptFaces = NO_FACES,
    solids: KeptFaces = NO_FACES,
    rules: Manufacturing = _ANY_WAY,
) -> Surface:
    """The surface with the volume of these cubes.

    It lies on the true surfaces of the design space and the solid regions where it has their
    faces, and else goes through the `pinned` nodes. Only the first rank gets it.
    """
    net, volume, kept = (
        net_of(slab, cubes),
        slab.count(cubes),
        KeptFaces.joined([walls, solids]).innermost(),
    )
    kept, walls = kept.chosen(kept.bound(slab, cubes)), walls.chosen(~walls.bound(slab, cubes))
    is_pinned = slab.sampled(lambda marks, at: marks[tuple(at.T)], pinned, net.nodes)
    if not len(net.nodes):
        return Surface(np.empty((0, 3)), np.empty((0, 3), np.int64), 0)
    nodes, quads, planes = net.nodes, net.quads, Planes(slab.shape, net, kept, walls)
    is_inner, is_kept = (nodes > 0) & (nodes < slab.shape), (planes.counts > 0)[:, None]
    is_rim = (planes.counts < np.bincount(quads.ravel()))[:, None]  # or has no kept face at all
    slides = ~(is_pinned[:, None] & is_rim)
    is_shared, mean = net.is_shared[:, None], neighbour_mean(quads, len(nodes))
    free = (is_inner | is_kept) & slides & is_rim & ~is_shared
    gaps = _GAP * (mean @ nodes - nodes).round(9) * (is_shared & is_inner)
    rails = _Rails(net, gaps, slab.shape, planes, rules)
    is_pinched = np.sum(gaps * _areas(rails.centres, quads), axis=1, keepdims=True) > 0
    play = np.where(is_shared, _PARTING * (gaps != 0) * is_pinched, _PLAY * is_inner) * slides
    rails.play = np.where(is_kept | planes.is_walled[:, None], _CELL, play)
    vertices = rails.settled(rails.centres)
    for _ in range(_SWEEPS):
        smoothed = rails.settled(vertices + (mean @ vertices - vertices) / 2 * slides)
        areas = planes.flatten(_areas((vertices + smoothed) / 2, quads) * free)
        lost, sizes = np.sum((vertices - smoothed) * areas, axis=1), np.linalg.norm(areas, axis=1)
        depths = mean @ (mean @ lost) / np.maximum(mean @ (mean @ sizes), 1e-9)
        vertices = rails.settled(smoothed + (depths / np.maximum(sizes, 1e-9))[:, None] * areas)

    triangles = _halved(vertices, quads)
    for _ in range(4):  # Newton's method, for what is still missing of the volume
        areas = _areas(vertices, triangles)
        missing = volume + planes.gain - np.sum(vertices * areas) / 3
        areas = planes.flatten(areas * free)
        areas *= np.sign(areas * missing) * (vertices - rails.centres) < rails.play - 1e-9
        vertices = rails.settled(vertices + missing / max(np.sum(areas**2), 1e-9) * areas)
    if rules.can_overhang:
        rails.play[is_inner & ~is_shared] = _CELL
        vertices = _steepened(vertices, triangles, rails, upwards(rules))
    return Surface(vertices, triangles, int(scipy.sparse.csgraph.connected_components(mean)[0]))


def _steepened(vertices: Floats, triangles: Integers, rails: _Rails, up: Floats) -> Floats:
    corners = vertices[triangles]
    heights, faces_down = corners @ up, unit(normals_of(corners)) @ up < -0.1
    triangles = triangles[faces_down & (heights.max(axis=1) > heights.min() + 0.5)]
    for _ in range(_STEEPENINGS):
        vertices = rails.settled(vertices + 1.5 * steepening(vertices, triangles, up))
    return vertices


def neighbour_mean(faces: NDArray[Any], count: int) -> Any:
    """The sparse matrix that takes the mean over the neighbours of each of `count` vertices."""
    starts, ends = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    weights = 1 / np.bincount(starts)[starts]
    return scipy.sparse.csr_matrix((weights, (starts, ends)), (count, count))


def _areas(vertices: Floats, faces: Integers) -> Floats:
    """Each vertex's share of its faces' area vectors: the derivative of the volume."""
    sides = faces.shape[1]
    one, other = (vertices[faces[:, (k + 2) % sides]] - vertices[faces[:, k]] for k in range(2))
    shares = np.cross(one, other) / (2 * sides)
    sums = [np.bincount(faces.ravel(), share.repeat(sides), len(vertices)) for share in shares.T]
    return np.stack(sums, axis=1)


def _halved(vertices: Floats, quads: Integers) -> Integers:
    """Two triangles for each face: along its shorter diagonal, unless that folds it."""
    costs = []
    for k in range(2):
        corners = vertices[np.roll(quads, k, axis=1)]
        fold = np.sum(unit(normals_of(corners[:, :3])) * unit(normals_of(corners[:, [0, 2, 3]])), 1)
        costs.append(np.linalg.norm(corners[:, 2] - corners[:, 0], axis=1) - 9 * fold.clip(max=0.3))
    turned = np.where((costs[0] <= costs[1])[:, None], quads, np.roll(quads, 1, axis=1))
    return turned[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
