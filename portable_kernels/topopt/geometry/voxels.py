"""The points of a grid that lie inside a surface, and where the surface passes between them.

Six rays leave each point along the axes, and each counts its signed crossings. A count other than
zero is a vote for the inside, so bodies may overlap. The majority decides, so a surface may have
gaps (Nooruddin and Turk). Lengths are in elements.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from portable_kernels.ranks import ALONE, Ranks
from portable_kernels.topopt.geometry.kept_faces import KeptFaces
from portable_kernels.topopt.geometry.rays import Crossings, Floats, crossings, normals_of, unit

Mask = NDArray[np.bool_]

NUDGE = 1e-3
"""A point on the surface counts as lying this much further along each axis."""
_RAYS = 6
_MARGIN = 2  # planes that decide those beside them


class Voxels(NamedTuple):
    """A surface on a grid."""

    inside: Mask
    faces: KeptFaces
    """Between the points inside and those outside, if the points are the centres of cubes."""
    dissent: float
    """The share of the inner points' rays that escape through gaps."""
    lost: float
    """The volume of the features that fall between the points, as a share of that inside."""


def voxelise(
    triangles: Floats, shape: Sequence[int], planes: range | None = None, ranks: Ranks = ALONE
) -> Voxels:
    """For `[triangles, 3, 3]` whose neighbours turn alike, and points at whole coordinates.

    `inside` has only these planes across x. The rest is of the planes of all these ranks.
    """
    planes = range(shape[0]) if planes is None else planes
    bounds = (
        [max(planes.start - _MARGIN, 0), 0, 0],
        [min(planes.stop + _MARGIN, shape[0]), *shape[1:]],
    )
    low = np.clip(np.floor(triangles.min(axis=(0, 1))) - 1, *bounds).astype(int)
    high = np.clip(np.ceil(triangles.max(axis=(0, 1))) + 2, *bounds).astype(int)
    corners, votes = triangles - (low + NUDGE), np.zeros(high - low, np.uint8)
    found = [_cast(corners, axis, votes) for axis in range(3)]
    within, is_tied = votes > _RAYS // 2, votes == _RAYS // 2
    first, last = np.clip([planes.start, planes.stop], low[0], high[0]) - low[0]
    counted = votes[first:last][(within | is_tied)[first:last]]
    if is_tied.any():
        within |= is_tied & (scipy.ndimage.uniform_filter(votes, output=np.float32) > _RAYS / 2)
    normals = unit(normals_of(corners))
    faces = KeptFaces.joined([_faces(within, axis, found[axis], normals) for axis in range(3)])
    faces = faces.chosen((faces.cubes[:, 0] >= first) & (faces.cubes[:, 0] < last))
    faces = KeptFaces.joined(ranks.gather(faces._replace(cubes=faces.cubes + low).outermost()))

    inside, start = (
        np.zeros((len(planes), *shape[1:]), bool),
        np.add(low, [first - planes.start, 0, 0]),
    )
    inside[tuple(map(slice, start, start + within[first:last].shape))] = within[first:last]
    lengths = [_between_points(found[axis], axis, votes.shape, first, last) for axis in range(3)]
    count, escaped, *lost = ranks.sum([counted.size, np.sum(_RAYS - counted), *lengths])
    return Voxels(inside, faces, escaped / _RAYS / max(count, 1), max(lost) / max(count, 1))


def _between_points(
    found: Crossings, axis: int, shape: Sequence[int], first: int, last: int
) -> float:
    """The length of the rays' ways in and out again, from one point to the next, in some planes."""
    planes = (np.ceil(found.depths), found.columns, found.rows)[axis]
    side, is_own = max(shape) + 2, (planes >= first) & (planes < last)
    found = Crossings._make(array[is_own] for array in found)
    steps = (found.rows * side + found.columns) * side + np.ceil(found.depths).clip(0, side - 1)
    owners = np.unique(steps, return_inverse=True)[1]
    lengths = np.bincount(owners, found.signs * found.depths)
    return float(np.abs(lengths[np.bincount(owners, found.signs) == 0]).sum())


def _last(axis: int) -> list[int]:
    return [(axis + 1) % 3, (axis + 2) % 3, axis]


def _cast(corners: Floats, axis: int, votes: NDArray[np.uint8]) -> Crossings:
    """Adds the votes of the two rays along an axis."""
    votes = votes.transpose(_last(axis))
    rows, columns, depth = votes.shape
    parts = crossings(corners[..., _last(axis)], rows, columns)
    found = Crossings(*map(np.concatenate, zip(*parts, strict=True)))
    windings = np.zeros((rows, columns, depth + 1), np.int16)
    after = np.ceil(found.depths).clip(0, depth).astype(int)
    np.add.at(windings, (found.rows, found.columns, after), found.signs.astype(np.int16))
    np.cumsum(windings, axis=2, out=windings)
    votes += windings[..., :-1] != 0
    votes += windings[..., :-1] != windings[..., -1:]
    return found


def _faces(inside: Mask, axis: int, found: Crossings, normals: Floats) -> KeptFaces:
    """The crossings between an inner and an outer point."""
    lines = inside.transpose(_last(axis))
    found = Crossings(
        *(a[(found.depths > 0) & (found.depths <= lines.shape[2] - 1)] for a in found)
    )
    before = np.ceil(found.depths).astype(int) - 1
    is_leaving = lines[found.rows, found.columns, before]
    chosen = is_leaving != lines[found.rows, found.columns, before + 1]
    outwards = np.where(is_leaving, 1, -1)
    cubes = np.empty((len(before), 3), np.int64)
    cubes[:, _last(axis)] = np.stack([found.rows, found.columns, before + ~is_leaving], axis=1)
    offsets = outwards * (found.depths + NUDGE - before - 0.5)
    normals = normals[found.triangles]
    normals *= np.copysign(1, normals[:, axis] * outwards)[:, None]
    return KeptFaces(cubes, 2 * axis + is_leaving, offsets, normals).chosen(chosen)
