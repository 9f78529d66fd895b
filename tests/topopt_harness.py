"""Problems for the optimiser's tests, and SIMP in NumPy and SciPy, in float64."""

import harness
import numpy as np
from fem_harness import nodal, reference

from portable_kernels import topopt

sparse, linalg = harness.need("scipy.sparse"), harness.need("scipy.sparse.linalg")


def cantilever(shape, **keywords):
    """Clamped at x = 0, with Fy = -1 on each node of the far lower edge."""
    fixed, loads = np.zeros(nodal(shape), bool), np.zeros(nodal(shape))
    fixed[0], loads[-1, 0, :, 1] = True, -1
    return topopt.Problem(shape, **{"fixed": fixed, "loads": loads} | keywords)


def moduli(problem, density, penalty=3.0):
    powers = np.broadcast_to(np.asarray(density, float) ** penalty, problem.shape)
    return problem.young * problem.element_size * (1e-9 + powers * (1 - 1e-9))


def cases(problem, array):
    return np.reshape(array, (-1, *problem.fixed.shape))


def forces(problem, u, scale):
    """K u. Each cube is first moved back to its first corner, which changes no force.

    The tip of a thin beam travels so far that its strain would otherwise be lost in rounding.
    """
    dofs = reference.grid_dofs(problem.shape)
    corners = u.ravel()[dofs].reshape(-1, 8, 3)
    moved = (corners - corners[:, :1]).reshape(-1, 24)
    parts = scale.reshape(-1, 1) * (moved @ reference.cube_stiffness(problem.poisson))
    return np.bincount(dofs.ravel(), parts.ravel(), u.size).reshape(u.shape)


def true_residual(problem, density, displacement, penalty=3.0):
    scale, residuals = moduli(problem, density, penalty), [0]
    for f, u in zip(cases(problem, problem.loads), cases(problem, displacement), strict=True):
        rest = f - forces(problem, u, scale)
        if size := np.linalg.norm(f[~problem.fixed]):
            residuals.append(np.linalg.norm(rest[~problem.fixed]) / size)
    return max(residuals)


def analyse(problem, density, penalty=3.0):
    """The compliance by a direct solve, and its derivative for each density."""
    ke, dofs = reference.cube_stiffness(problem.poisson), reference.grid_dofs(problem.shape)
    entries = moduli(problem, density, penalty).reshape(-1, 1, 1) * ke
    places = np.repeat(dofs, 24, axis=1).ravel(), np.tile(dofs, 24).ravel()
    free, loads = ~problem.fixed.ravel(), problem.loads.reshape(-1, problem.fixed.size)
    matrix = sparse.csc_matrix((entries.ravel(), places))[free][:, free]
    u = np.zeros(loads.shape)
    u[:, free] = linalg.splu(matrix).solve(loads[:, free].T).T
    energies = np.einsum("cei,ij,cej->e", u[:, dofs], ke, u[:, dofs]).reshape(problem.shape)
    rate = penalty * density ** (penalty - 1) * (1 - 1e-9) * problem.young * problem.element_size
    return np.sum(loads * u), -rate * energies


def filter_matrix(shape, radius):
    centres = np.indices(shape).reshape(3, -1).T
    weights = np.maximum(radius - np.linalg.norm(centres[:, None] - centres, axis=2), 0)
    return weights / weights.sum(axis=1, keepdims=True)


def physical(problem, variables, stage):
    density = (filter_matrix(problem.shape, stage.filter_radius) @ variables.ravel()).reshape(
        problem.shape
    )
    if stage.beta:
        density = 0.5 + np.tanh(stage.beta * (density - 0.5)) / (2 * np.tanh(stage.beta / 2))
    for value, region in ((1, problem.solid), (0, problem.void)):
        if region is not None:
            density[region] = value
    return density


def simp(problem, volume, radius, iterations):
    """Optimality criteria with a density filter, as Liu and Tovar's top3d has them."""
    weights, history = filter_matrix(problem.shape, radius), []
    x = np.full(len(weights), volume)
    for _ in range(iterations):
        compliance, slopes = analyse(problem, (weights @ x).reshape(problem.shape))
        history.append(compliance)
        wanted = x * np.sqrt(-(slopes.ravel() @ weights) / weights.sum(axis=0))
        low, high = 1e-9, 1e9
        while high > low * (1 + 1e-10):
            middle = np.sqrt(low * high)
            moved = np.clip(wanted * middle, np.maximum(x - 0.2, 0), np.minimum(x + 0.2, 1))
            low, high = (low, middle) if np.mean(weights @ moved) > volume else (middle, high)
        x = moved
    return (weights @ x).reshape(problem.shape), history


def is_inside(mesh, points):
    """By the winding number: the solid angles of all triangles add up to a whole sphere."""
    angles = []
    for point in points:
        a, b, c = np.moveaxis(mesh.triangles - point, 1, 0)
        la, lb, lc = (np.linalg.norm(v, axis=1) for v in (a, b, c))
        below = la * lb * lc + (a * b).sum(1) * lc + (b * c).sum(1) * la + (c * a).sum(1) * lb
        angles.append(2 * np.arctan2((a * np.cross(b, c)).sum(1), below).sum())
    return np.array(angles) > 2 * np.pi
