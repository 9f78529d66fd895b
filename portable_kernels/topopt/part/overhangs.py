"""The facets of a surface that overhang, and the moves that steepen them."""

import math

import numpy as np

from portable_kernels.topopt.geometry.manufacturing import Manufacturing
from portable_kernels.topopt.geometry.rays import Floats, Integers, normals_of, unit

_LIMIT = math.radians(45)  # from the vertical
_AIM = math.radians(43)
_TOLERANCE = math.radians(1)


def upwards(rules: Manufacturing) -> Floats:
    """The print direction."""
    return np.asarray(rules.print_sign * np.eye(3)[rules.print_axis])


def overhang_of(vertices: Floats, triangles: Integers, rules: Manufacturing) -> float:
    """The share of the area that passes the limit, and does not lie on the base plate."""
    corners, up = vertices[triangles], upwards(rules)
    normals, heights = normals_of(corners), corners @ up
    areas = np.linalg.norm(normals, axis=1)
    hangs = -normals @ up > math.sin(_LIMIT + _TOLERANCE) * areas
    return float(areas[hangs & (heights.max(axis=1) > heights.min() + 0.5)].sum() / areas.sum())


def steepening(vertices: Floats, triangles: Integers, up: Floats) -> Floats:
    """Each vertex's mean move, if every facet that overhangs turned about its centre."""
    corners = vertices[triangles]
    normals = unit(normals_of(corners))
    hangs = -normals @ up > math.sin(_AIM)
    corners, normals, numbers = corners[hangs], normals[hangs], triangles[hangs].ravel()
    wanted = math.cos(_AIM) * unit(normals - np.outer(normals @ up, up)) - math.sin(_AIM) * up
    arms = corners - corners.mean(axis=1, keepdims=True)
    moves = np.cross(np.cross(normals, wanted)[:, None], arms).reshape(-1, 3)
    sums = [np.bincount(numbers, along, len(vertices)) for along in moves.T]
    counts = np.bincount(numbers, minlength=len(vertices)).clip(1)
    return np.asarray(np.stack(sums, axis=1) / counts[:, None])
