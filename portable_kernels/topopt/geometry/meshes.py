"""The triangles of a mesh file, a cylinder, a sphere or a box, as `[triangles, 3, 3]`."""

import difflib
import importlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from portable_kernels.errors import InputError
from portable_kernels.topopt.geometry.rays import Floats, Integers, normals_of

_FORMATS = ("stl", "obj", "ply", "3mf")
_SECTIONS = 256  # of a circle, which is then true to 1e-4 of its radius
_SAME_VERTEX = 1e-6  # of the mesh's size


def _trimesh() -> Any:
    try:
        return importlib.import_module("trimesh")
    except ImportError as error:
        raise InputError(
            f'shapes cannot be read ({error}); pip install "portable-kernels[topopt]"'
        ) from None


def read(path: Path) -> Floats:
    """All bodies of a file, where it places them."""
    kind, trimesh = path.suffix[1:].lower(), _trimesh()
    if kind not in _FORMATS:
        raise InputError("it must be an STL, OBJ, PLY or 3MF file; export the part as one of those")
    try:
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise InputError(f"it cannot be read: {_reason(path, error)}") from None
    try:
        mesh = trimesh.load_mesh(io.BytesIO(data), kind, process=False, skip_materials=True)
        triangles = np.array(mesh.triangles, np.float64).reshape(-1, 3, 3)
    except MemoryError:
        raise
    except ImportError as error:
        raise InputError(f'{error}; pip install "portable-kernels[topopt]"') from None
    except Exception as error:  # each of trimesh's parsers has errors of its own
        raise InputError(
            f"it is damaged, or is no {kind.upper()} file ({error}); export it again"
        ) from None
    return checked(triangles)


def checked(triangles: Floats) -> Floats:
    """A mesh from outside, whose neighbouring triangles are made to turn alike."""
    if triangles.shape[1:] != (3, 3) or not len(triangles):
        raise InputError(
            "it has no triangles, so is empty, cut short or of another format; export the part "
            "again as a surface mesh"
        )
    if not np.isfinite(triangles).all():
        raise InputError("it has a coordinate that is not finite; export it again")
    return _oriented(triangles)


def _reason(path: Path, error: Exception) -> str:
    names = {other.name.lower(): other.name for other in path.parent.glob("*")}
    close = [] if path.exists() else difflib.get_close_matches(path.name.lower(), names, 1, 0.8)
    advice = f"; did you mean {names[close[0]]!r}?" if close else ""
    return f"{getattr(error, 'strerror', error)} ({str(path)!r}){advice}"


def _oriented(triangles: Floats) -> Floats:
    """Flips those that turn against the larger part of their sheet."""
    points = triangles.reshape(-1, 3) - triangles.min(axis=(0, 1))
    places = np.rint(points / (_SAME_VERTEX * (points.max() or 1))).astype(np.int64)
    faces = np.unique(places @ [2**40, 2**20, 1], return_inverse=True)[1].reshape(-1, 3)
    proper = np.flatnonzero((faces != np.roll(faces, 1, axis=1)).all(axis=1))
    (as_it_is, flipped), is_open = _sheets(faces[proper])
    areas = np.linalg.norm(normals_of(triangles[proper]), axis=1)
    totals = np.bincount(as_it_is, areas, 2 * len(proper))
    is_tied = totals[as_it_is] == totals[flipped]
    wrong = proper[np.where(is_tied, as_it_is > flipped, totals[as_it_is] < totals[flipped])]
    triangles[wrong] = triangles[wrong, ::-1]
    sheets = np.unique(np.minimum(as_it_is, flipped), return_inverse=True)[1]
    wrong = proper[_is_inside_out(triangles[proper], sheets, is_open)]
    triangles[wrong] = triangles[wrong, ::-1]
    return triangles


def _is_inside_out(triangles: Floats, sheets: Integers, is_open: NDArray[np.bool_]) -> Any:
    """Marks each closed body that turns against the largest, and sticks out, so is no cavity."""
    if not len(triangles):
        return is_open
    arms = triangles[:, 0] - triangles[0, 0]
    volumes = np.bincount(sheets, np.sum(arms * normals_of(triangles), axis=1))
    is_closed = np.bincount(sheets, is_open) == 0
    is_against = is_closed & (volumes * volumes[np.abs(volumes * is_closed).argmax()] < 0)
    others = triangles[~is_against[sheets]]
    is_out = (triangles < others.min(axis=(0, 1))) | (triangles > others.max(axis=(0, 1)))
    return (is_against & (np.bincount(sheets, is_out.any(axis=(1, 2))) > 0))[sheets]


def _sheets(faces: Integers) -> tuple[Integers, NDArray[np.bool_]]:
    """`[2, faces]`: the group that each face agrees with as it is, and when flipped. And
    whether it lacks a neighbour."""
    count, starts, ends = len(faces), faces.ravel(), np.roll(faces, -1, axis=1).ravel()
    edges = np.minimum(starts, ends) * 2**32 + np.maximum(starts, ends)
    order = np.argsort(edges)
    _, firsts, uses = np.unique(edges[order], return_index=True, return_counts=True)
    one, other = order[firsts[uses == 2]], order[firsts[uses == 2] + 1]
    partners = other // 3 + count * (starts[one] == starts[other])
    links = np.r_[one // 3, one // 3 + count], np.r_[partners, (partners + count) % (2 * count)]
    graph = scipy.sparse.coo_matrix((np.ones(len(links[0])), links), (2 * count, 2 * count))
    labels = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    neighbours = np.bincount(np.r_[one, other] // 3, minlength=count)
    return np.asarray(labels).reshape(2, count), neighbours < 3


def cylinder(start: Sequence[float], end: Sequence[float], radius: float) -> Floats:
    """Around the line between two points."""
    if tuple(start) == tuple(end):
        raise InputError("its cylinder has the same start and end; give the two ends of its axis")
    mesh = _trimesh().creation.cylinder(1.0, 1.0, _SECTIONS)
    axis = np.subtract(end, start)
    frame = np.vstack([radius * scipy.linalg.null_space(axis[None]).T, axis])
    return np.asarray(mesh.triangles @ frame + np.add(start, end) / 2)


def sphere(centre: Sequence[float], radius: float, subdivisions: int = 5) -> Floats:
    """True to 3e-4 of its radius, or better with more subdivisions."""
    return np.asarray(_trimesh().creation.icosphere(subdivisions).triangles * radius + centre)


def box(low: Floats, high: Floats) -> Floats:
    """Between two opposite corners."""
    return np.where(_trimesh().creation.box().triangles > 0, high, low).astype(np.float64)
