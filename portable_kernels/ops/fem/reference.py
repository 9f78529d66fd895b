"""The finite element operators in plain NumPy and float64."""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_CORNERS = np.array(list(product((0, 1), repeat=3)))
_AT_ONCE = 4096  # cells
_AROUND = [(0, 0), (1, 0), (1, 1), (0, 1)]
_TETRAHEDRON = np.eye(4, 3, -1)
_REFERENCE_NODES = {
    4: _TETRAHEDRON,
    8: np.array([(x, y, z) for z in (0, 1) for x, y in _AROUND], np.float64),
    10: _TETRAHEDRON[[[0, 1, 2, 3, 0, 1, 2, 0, 1, 2], [0, 1, 2, 3, 1, 2, 0, 3, 3, 3]]].mean(axis=0),
}


def cube_stiffness(poisson: float) -> Floats:
    """The unit cube's matrix by Gauss quadrature of its strains, with corners in C order."""
    compliance = np.diag([1 + poisson] * 3 + [2 + 2 * poisson] * 3)
    compliance[:3, :3] -= poisson
    matrix = np.zeros((24, 24))
    for point in product(0.5 + np.array([-0.5, 0.5]) / np.sqrt(3), repeat=3):
        factors = np.where(_CORNERS, point, 1 - np.array(point))
        slopes = (2 * _CORNERS - 1) * factors.prod(axis=1, keepdims=True) / factors
        strains = np.zeros((6, 8, 3))
        for row, (i, j) in enumerate([(0, 0), (1, 1), (2, 2), (0, 1), (1, 2), (2, 0)]):
            strains[row, :, i], strains[row, :, j] = slopes[:, j], slopes[:, i]
        flat = strains.reshape(6, 24)
        matrix += flat.T @ np.linalg.solve(compliance, flat) / 8
    return matrix


def grid_dofs(shape: tuple[int, ...]) -> NDArray[np.int64]:
    """`[elements, 24]`, for elements and nodes in C order."""
    nx, ny, nz = shape
    nodes = np.arange((nx + 1) * (ny + 1) * (nz + 1)).reshape(nx + 1, ny + 1, nz + 1)
    corners = np.stack([nodes[x : x + nx, y : y + ny, z : z + nz] for x, y, z in _CORNERS], -1)
    return (3 * corners[..., None] + np.arange(3)).reshape(-1, 24)


def _applied(ke: Any, values: Floats) -> Floats:
    matrix = np.asarray(ke, np.float64)
    forces: Floats = values @ matrix.T if matrix.ndim == 2 else (matrix @ values[..., None])[..., 0]
    return forces


def element_operator(
    u: Any, scale: Any, ke: Any, dofs: Any, *, deterministic: bool = True
) -> Floats:
    """Gather, multiply and scatter."""
    forces = _applied(ke, np.asarray(u, np.float64)[dofs])
    if scale is not None:
        forces *= np.asarray(scale, np.float64)[:, None]
    return np.bincount(np.ravel(dofs), forces.ravel(), len(u)).astype(np.float64)


def grid_elasticity(
    u: Any, scale: Any = None, *, poisson: float = 0.3, fixed: Any = None
) -> Floats:
    """The same on a grid, with the identity's rows and columns for fixed unknowns."""
    u = np.asarray(u, np.float64)
    held = np.zeros(u.shape, bool) if fixed is None else fixed
    dofs = grid_dofs(tuple(n - 1 for n in u.shape[:3]))
    factors = None if scale is None else np.ravel(scale)
    y = element_operator(np.where(held, 0, u).ravel(), factors, cube_stiffness(poisson), dofs)
    return np.where(held, u, y.reshape(u.shape))


def element_operator_work(u: Any, dy: Any, ke: Any, dofs: Any) -> Floats:
    """The gradient of `element_operator` for its scale."""
    u, dy, ke = (np.asarray(array, np.float64) for array in (u, dy, ke))
    work: Floats = np.sum(dy[dofs] * _applied(ke, u[dofs]), axis=1)
    return work


def grid_elasticity_work(u: Any, dy: Any, *, poisson: float = 0.3, fixed: Any = None) -> Floats:
    """The gradient of `grid_elasticity` for its scale."""
    shape = tuple(n - 1 for n in u.shape[:3])
    u, dy = (np.ravel(array if fixed is None else np.where(fixed, 0, array)) for array in (u, dy))
    return element_operator_work(u, dy, cube_stiffness(poisson), grid_dofs(shape)).reshape(shape)


def shape_gradients(points: Any, cells: Any) -> tuple[Floats, Floats]:
    """`[cells, Gauss points, 3, nodes]`, and the volume that each Gauss point stands for."""
    nodes = _REFERENCE_NODES[count := np.shape(cells)[1]]
    if count == 8:
        powers, volume, gauss = _CORNERS, 1.0, 0.5 + (_CORNERS - 0.5) / np.sqrt(3)
    else:
        powers = np.array([p for p in product(range(3), repeat=3) if sum(p) <= count // 4])
        volume, gauss = 1 / 6, 0.25 + (_TETRAHEDRON - 0.25) / np.sqrt(5)
    coefficients = np.linalg.inv(np.prod(nodes[:, None] ** powers, axis=2)).round()
    monomials = np.prod(gauss[:, None] ** powers, axis=2)
    slopes = (powers.T * monomials[:, None] / gauss[..., None]) @ coefficients
    places = np.asarray(points, np.float64)[cells]
    jacobians = slopes @ (places - places[:, :1])[:, None]
    cofactors = np.cross(jacobians[..., [1, 2, 0], :], jacobians[..., [2, 0, 1], :])
    sizes = np.sum(jacobians[..., 0, :] * cofactors[..., 0, :], axis=-1)
    return cofactors.swapaxes(2, 3) @ slopes / sizes[..., None, None], sizes * volume / len(gauss)


def _cell_forces(u: Floats, points: Any, cells: Any, poisson: float) -> Floats:
    """`[cells, nodes, 3]`, by Hooke's law at each Gauss point."""
    forces = np.empty((*np.shape(cells), 3))
    for start in range(0, len(forces), _AT_ONCE):
        some = np.asarray(cells)[start : start + _AT_ONCE]
        gradients, volumes = shape_gradients(points, some)
        strains = gradients @ (u[some] - u[some[:, :1]])[:, None]
        strains = (strains + strains.swapaxes(2, 3)) / 2
        dilatations = np.trace(strains, axis1=2, axis2=3)[..., None, None] * np.eye(3)
        stresses = (strains + poisson / (1 - 2 * poisson) * dilatations) / (1 + poisson)
        stresses *= volumes[..., None, None]
        forces[start : start + _AT_ONCE] = np.sum(gradients.swapaxes(2, 3) @ stresses, axis=1)
    return forces


def mesh_elasticity(
    u: Any, scale: Any, points: Any, cells: Any, *, poisson: float = 0.3, fixed: Any = None
) -> Floats:
    """Isoparametric elements, with the identity's rows and columns for fixed unknowns."""
    u, held = np.asarray(u, np.float64), False if fixed is None else fixed
    forces = _cell_forces(np.where(held, 0, u), points, cells, poisson)
    if scale is not None:
        forces *= np.asarray(scale, np.float64)[:, None, None]
    y = [np.bincount(np.ravel(cells), part, len(u)) for part in forces.reshape(-1, 3).T]
    return np.where(held, u, np.stack(y, axis=1))


def mesh_elasticity_work(
    u: Any, dy: Any, points: Any, cells: Any, *, poisson: float = 0.3, fixed: Any = None
) -> Floats:
    """The gradient of `mesh_elasticity` for its scale."""
    held = False if fixed is None else fixed
    u, dy = (np.where(held, 0, np.asarray(array, np.float64)) for array in (u, dy))
    work: Floats = np.sum(dy[cells] * _cell_forces(u, points, cells, poisson), axis=(1, 2))
    return work
