"""Checks the points and the cells of a solid's mesh."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.core.case import Shape
from portable_kernels.errors import InputError
from portable_kernels.ops.fem.arguments import MOST_ENTRIES, host_array

HEXAHEDRON = np.array([0, 4, 3, 7, 1, 5, 2, 6])
"""VTK's number of the corner at (x, y, z), in place 4x + 2y + z."""
EDGES = np.array([(0, 1), (1, 2), (0, 2), (0, 3), (1, 3), (2, 3)])
"""The corners between which nodes 4 to 9 of a quadratic tetrahedron lie."""
_AT_ONCE = 2**13  # cells
_SIZES = 1e-30, 1e30  # of a cell, which float32 then has room for


def check_shapes(points: Shape, cells: Shape) -> None:
    """Raises `InputError` unless arrays of these shapes can be a mesh."""
    if len(points) != 2 or points[1] != 3:
        raise InputError(f"points has shape {points}; it must be [nodes, 3]")
    if len(cells) != 2 or cells[1] not in (4, 8, 10):
        raise InputError(
            f"cells has shape {cells}; it must be [elements, 4], [elements, 8] or [elements, 10], "
            "as meshio's tetra, hexahedron and tetra10 are"
        )
    if max(3 * points[0], cells[0] * (cells[1] + 1)) > MOST_ENTRIES // 2:
        raise InputError(
            f"the mesh has {points[0]:,} nodes and {cells[0]:,} cells, and its tables may have "
            f"{MOST_ENTRIES // 2:,} entries; make an operator for each part of it"
        )


def checked(points: Any, cells: Any) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    """Both as arrays, if the cells name finite points."""
    places = host_array("points", points, "fiu", "real numbers")
    numbers = host_array("cells", cells, "iu", 'whole numbers, such as cells_dict["tetra"]')
    check_shapes(places.shape, numbers.shape)
    if not np.isfinite(places).all():
        node = np.isfinite(places).all(axis=1).argmin()
        raise InputError(f"points[{node}] is {places[node].tolist()}; it must be finite")
    if numbers.size and not 0 <= int(numbers.min()) <= int(numbers.max()) < len(places):
        cell, column = np.argwhere((numbers < 0) | (numbers >= np.int64(len(places))))[0]
        raise InputError(
            f"cells[{cell}, {column}] is {numbers[cell, column]}, which is out of range; the "
            f"{len(places)} points count from 0"
        )
    return places.astype(np.float64), numbers.astype(np.int32)


def survey(
    points: NDArray[np.float64], cells: NDArray[np.int32], dtype: str
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each cell's centre, `[3, cells]`, and how far it reaches from its first node along an axis.

    Raises `InputError` for a cell that is inverted or flat at a Gauss point.
    """
    slopes, coordinates = _slopes(cells.shape[1]), np.ascontiguousarray(points.T)
    centres, (sizes, heights, noise) = np.empty((3, len(cells))), np.empty((3, len(cells)))
    for start in range(0, len(cells), _AT_ONCE):
        some = slice(start, start + _AT_ONCE)
        places = coordinates.take(cells[some].T, axis=1)
        apart = places - places[:, :1]
        centres[:, some], sizes[some] = places.mean(axis=1), np.abs(apart).max(axis=(0, 1))
        noise[some] = np.spacing(np.abs(places[:, 0]).max(axis=0))
        sides = slopes[:, None] @ (apart / sizes[some].clip(_SIZES[0]))
        faces = np.cross(sides[[1, 2, 0]], sides[[2, 0, 1]], axis=1)
        areas = np.sqrt(np.sum(faces**2, axis=1).max(axis=0)).clip(1e-300)
        heights[some] = (np.sum(sides[0] * faces[0], axis=0) / areas).min(axis=0) * sizes[some]
    least = 4 * (np.finfo(dtype).eps * sizes + noise)
    if (faulty := np.flatnonzero(heights <= least)).size:
        cell = faulty[0]
        fault = "inverted; number its nodes in VTK's order, or mesh that place again"
        fault += ". gmsh's own order swaps the last two" * (cells.shape[1] == 10)
        if heights[cell] >= -least[cell]:
            fault = f"flat, within the rounding of {dtype}; mesh that place again"
        others = f". In all, {len(faulty)} cells are inverted or flat" * (len(faulty) > 1)
        raise InputError(f"{_name(cell, centres)} is {fault}{others}")
    if (faulty := np.flatnonzero(sizes != sizes.clip(*_SIZES))).size:
        raise InputError(
            f"{_name(faulty[0], centres)} measures {sizes[faulty[0]]:.3g}; use a unit of length in "
            f"which that is from {_SIZES[0]:g} to {_SIZES[1]:g}"
        )
    return centres, sizes


def _name(cell: int, centres: NDArray[np.float64]) -> str:
    return f"cell {cell}, at ({', '.join(f'{length:.7g}' for length in centres[:, cell])}),"


def _slopes(nodes: int) -> NDArray[np.float64]:
    """`[axis, Gauss point, node]`: those of the shape functions, on a cell whose sides are 1."""
    if nodes == 8:
        signs = 2 * np.array(list(np.ndindex(2, 2, 2))) - 1
        factors = (1 + signs[:, None] * signs / np.sqrt(3)) / 2
        slopes = signs * factors.prod(axis=2, keepdims=True) / factors
        return np.asarray(slopes[:, np.argsort(HEXAHEDRON)].transpose(2, 0, 1))
    linear = np.hstack([-np.ones((3, 1)), np.eye(3)])[:, None]
    if nodes == 4:
        return linear
    shares, (one, other) = (5 - np.sqrt(5)) / 20 + np.eye(4) / np.sqrt(5), EDGES.T
    edges = linear[..., one] * shares[:, other] + linear[..., other] * shares[:, one]
    return np.concatenate([linear * (4 * shares - 1), 4 * edges], axis=2)
