"""How much of a surface lies within a shape, which is where a pressure acts.

Each face of a cube stands for the true surface beside it, as seen along the face's own axis.
Areas and lengths are in elements.
"""

import numpy as np

from portable_kernels.topopt.geometry.kept_faces import KeptFaces
from portable_kernels.topopt.geometry.rays import Floats
from portable_kernels.topopt.geometry.voxels import NUDGE, voxelise
from portable_kernels.topopt.slabs.slab import Slab

_MARGIN = 2  # elements beyond a face's cube, within which its samples lie
_SAMPLES = 6  # along each side of a face
_DEPTHS = np.linspace(-0.25, 0.25, 5)  # so that a shape which only touches the surface holds it
_FINEST, _MOST_POINTS = 8, 2**24  # of the grid on which a shape is looked up


def _rectangles(faces: KeptFaces) -> tuple[Floats, Floats]:
    """The lower and upper corner of each, which reach to the true edges of flat sides."""
    reaches, is_across = faces.flat_offsets(faces.cubes), faces.steps == 0
    low, high = faces.cubes - reaches[:, ::2], faces.cubes + 1 + reaches[:, 1::2]
    return np.where(is_across, low, faces.points), np.where(is_across, high, faces.points)


def areas_in_box(faces: KeptFaces, first: Floats, last: Floats) -> Floats:
    """A flat face counts if it is within half an element of the box."""
    low, high = _rectangles(faces)
    overlaps = np.minimum(high, last) - np.maximum(low, first)
    is_level = overlaps > -NUDGE - 0.5 * faces.is_flat[:, None]
    return np.asarray(np.where(faces.steps == 0, overlaps.clip(0), is_level).prod(axis=1))


def areas_in_mesh(slab: Slab, faces: KeptFaces, triangles: Floats) -> Floats:
    """By samples on each face's tangent plane. Each rank takes the faces of its slab."""
    low, high = _rectangles(faces)
    first, last = triangles.min(axis=(0, 1)) - 1, triangles.max(axis=(0, 1)) + 1
    is_near, areas = ((high > first) & (low < last)).all(axis=1), np.zeros(len(low))
    if not is_near.any():
        return areas
    first, last = np.floor(low[is_near].min(axis=0)) - 1, np.ceil(high[is_near].max(axis=0)) + 1
    fineness = int(np.clip(np.cbrt(_MOST_POINTS / np.prod(last - first)), 1, _FINEST))
    is_near &= (faces.cubes[:, 0] >= slab.start) & (faces.cubes[:, 0] < slab.stop)
    faces, low, high = faces.chosen(is_near), low[is_near], high[is_near]
    first[0], last[0] = np.clip([first[0], last[0]], slab.start - _MARGIN, slab.stop + _MARGIN)
    shape = ((last - first) * fineness).astype(int)
    inside = voxelise((triangles - first) * fineness - 0.5, shape.tolist()).inside
    counts, axes = np.zeros(len(low)), (np.arange(3) - faces.sides[:, None] // 2) % 3
    for sample in np.ndindex(1, _SAMPLES, _SAMPLES):
        points = low + (high - low) * ((np.array(sample) + 0.5) / _SAMPLES)[axes]
        heights = np.sum((points - faces.points) * faces.normals, axis=1)
        is_held = np.zeros(len(low), bool)
        for depth in _DEPTHS:
            places = (points + (depth - heights[:, None]) * faces.normals - first) * fineness
            is_held |= inside[tuple(places.astype(int).clip(0, shape - 1).T)]
        counts += is_held
    areas[is_near] = counts / _SAMPLES**2 * np.where(axes, high - low, 1).prod(axis=1)
    return np.asarray(slab.ranks.sum(areas))
