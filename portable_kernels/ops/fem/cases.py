"""The finite elements' arguments, for the options of `plan` and for `cases.toml`.

In both, a shape counts the cubes of a grid.
"""

import math
from dataclasses import dataclass
from itertools import permutations
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.core.case import Case, Shape, StandIns, read_cases
from portable_kernels.errors import InputError, check_among
from portable_kernels.ops.fem import reference
from portable_kernels.ops.fem.arguments import check_grid, unknowns_shape
from portable_kernels.ops.fem.cells import EDGES, HEXAHEDRON
from portable_kernels.planning.layout import Spec

FULL_SIZE = 2**28
"""The budget at which a grid has 200 x 100 x 50 cubes, and the targets hold on a GPU."""
_SMALL_SIZE = 2**24
# The six tetrahedra around a cube's diagonal, as its corners.
_TETRAHEDRA = np.array([np.cumsum((0, *steps)) for steps in permutations((1, 2, 4))])


def grid_stand_ins(shape: Shape, dtype: str, backward: bool) -> StandIns:
    """u, and the scale or the result's gradient."""
    u = Spec(unknowns_shape(check_grid(shape)), dtype)
    return [u, u if backward else Spec(shape, dtype)], {}


def mesh_stand_ins(
    shape: Shape,
    dtype: str,
    backward: bool,
    *,
    atomics: Annotated[bool, "Not deterministic"] = False,
) -> StandIns:
    """The same, and then ke and dofs."""
    if atomics and backward:
        raise InputError("--atomics is for the product of element_operator")
    keywords = {"deterministic": False} if atomics else {}
    return _mesh_specs(check_grid(shape), dtype, backward, corners=8), keywords


def cell_stand_ins(
    shape: Shape,
    dtype: str,
    backward: bool,
    *,
    cell_nodes: Annotated[int, "The nodes of each cell: 4, 8 or 10"] = 8,
) -> StandIns:
    """The same, and then the points and the cells."""
    check_among("--cell-nodes", cell_nodes, (4, 8, 10))
    counts = _cubes_of(check_grid(shape), cell_nodes)
    elements = math.prod(counts) * (1 if cell_nodes == 8 else 6)
    nodal = math.prod(n * (2 if cell_nodes == 10 else 1) + 1 for n in counts), 3
    u, scale, cells = Spec(nodal, dtype), Spec(elements, dtype), (elements, cell_nodes)
    return [u, u if backward else scale, Spec(nodal, "float64"), Spec(cells, "int32")], {}


def _cubes_of(grid: Shape, corners: int) -> Shape:
    """Quadratic cells span two steps of the grid."""
    return tuple(max(n // 2, 1) for n in grid) if corners == 10 else grid


def _mesh_specs(grid: Shape, dtype: str, backward: bool, corners: int) -> list[Spec]:
    elements, width = math.prod(grid) * (6 if corners == 4 else 1), 3 * corners
    u, scale = Spec(math.prod(unknowns_shape(grid)), dtype), Spec(elements, dtype)
    ke, dofs = Spec((width, width), dtype), Spec((elements, width), "int32")
    return [u, u if backward else scale, ke, dofs]


@dataclass(frozen=True)
class FemCase(Case):
    """A grid, taken as it is or as a mesh."""

    corners: int = 0
    """Of each element of the mesh, or 0 for the grid itself."""

    @property
    def has_cells(self) -> bool:
        """Whether its mesh is given by points and cells, and not by matrices."""
        return self.forward_op == "mesh_elasticity"

    def shape(self, dtype: str, size: int) -> Shape:
        if size < _SMALL_SIZE:
            return max(size // 2**16, 2), *((11, 7) if self.has_cells else (20, 11))
        return 200 * size // FULL_SIZE, 100, 50

    def specs(self, dtype: str, size: int) -> list[Spec]:
        if self.has_cells:
            shape = self.shape(dtype, size)
            return cell_stand_ins(shape, dtype, self.is_backward, cell_nodes=self.corners)[0]
        if self.corners:
            return _mesh_specs(self.shape(dtype, size), dtype, self.is_backward, self.corners)
        return grid_stand_ins(self.shape(dtype, size), dtype, self.is_backward)[0]

    def arguments(self, dtype: str, size: int, random: Any) -> list[NDArray[Any]]:
        """Any displacement, and moduli from 0 to 1."""
        u, scale = random([spec.shape for spec in self.specs(dtype, size)[:2]], dtype)
        make = arch_of if self.has_cells else mesh_of
        mesh = make(self.shape(dtype, size), self.corners) if self.corners else ()
        return [u, scale % 1, *mesh]


def mesh_of(grid: Shape, corners: int = 8) -> tuple[NDArray[Any], NDArray[Any]]:
    """ke and dofs. The tetrahedra all get one matrix, which is only a part of the cube's."""
    ke, dofs = reference.cube_stiffness(0.3), reference.grid_dofs(grid).astype(np.int32)
    if corners == 8:
        return ke, dofs
    return ke[:12, :12] / 2, dofs.reshape(-1, 8, 3)[:, _TETRAHEDRA].reshape(-1, 12)


def arch_of(grid: Shape, corners: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The points and the cells of the grid, bent into an arch and shaken so that none are alike."""
    counts, span = _cubes_of(grid, corners), 2 if corners == 10 else 1
    nodes = np.multiply(counts, span) + 1
    cube = np.array(list(np.ndindex(2, 2, 2))) * span
    places = cube[np.argsort(HEXAHEDRON)][None]
    if corners != 8:
        places = cube[_TETRAHEDRA]
        is_inverted = np.linalg.det(places[:, 1:] - places[:, :1]) < 0
        places[is_inverted] = places[is_inverted][:, [0, 2, 1, 3]]
        places = np.hstack([places, places[:, EDGES].sum(axis=2) // 2])[:, :corners]
    strides = nodes[1] * nodes[2], nodes[2], 1
    firsts = np.indices(counts).reshape(3, -1).T @ strides * span
    cells = (firsts[:, None, None] + places @ strides).reshape(-1, corners).astype(np.int32)
    x, y, z = np.indices(nodes.tolist()) + np.random.default_rng(0).uniform(
        -0.05, 0.05, (3, *nodes)
    )
    radius = nodes[0] + 2 * nodes[1]
    points = np.stack([(radius + y) * np.sin(x / radius), (radius + y) * np.cos(x / radius), z], -1)
    return points.reshape(-1, 3) / 4, cells


CASES = read_cases(__package__, FemCase)
