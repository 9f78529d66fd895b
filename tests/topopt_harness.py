"""Problems for the optimiser's tests, and SIMP in NumPy and SciPy, in float64."""

import io
import itertools

import harness
import numpy as np
from fem_harness import nodal, reference

from portable_kernels import topopt
from portable_kernels.topopt.io import formats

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


def displacements(problem, density, penalty=3.0):
    """By a direct solve. They come with the loads, self-weight included."""
    ke, dofs = reference.cube_stiffness(problem.poisson), reference.grid_dofs(problem.shape)
    entries = moduli(problem, density, penalty).reshape(-1, 1, 1) * ke
    places = np.repeat(dofs, 24, axis=1).ravel(), np.tile(dofs, 24).ravel()
    free, loads = ~problem.fixed.ravel(), np.array(cases(problem, problem.loads))
    faint = np.minimum(density / 0.25, 1)
    masses = np.bincount(
        dofs[:, ::3].ravel() // 3, (density * faint**3 * (4 - 3 * faint)).repeat(8)
    )
    for load, case in zip(loads, problem._cases, strict=True):
        load += np.outer(masses / 8, case.cube_weight * case.unit).reshape(load.shape)
    matrix = sparse.csc_matrix((entries.ravel(), places))[free][:, free]
    u = np.zeros((len(loads), free.size))
    u[:, free] = linalg.splu(matrix).solve(loads.reshape(u.shape)[:, free].T).T
    return u.reshape(loads.shape), loads


def analyse(problem, density, penalty=3.0):
    """The compliance, and its derivative for each density."""
    ke, dofs = reference.cube_stiffness(problem.poisson), reference.grid_dofs(problem.shape)
    u, loads = displacements(problem, density, penalty)
    corners = u.reshape(len(u), -1)[:, dofs]
    energies = np.einsum("cei,ij,cej->e", corners, ke, corners).reshape(problem.shape)
    rate = penalty * density ** (penalty - 1) * (1 - 1e-9) * problem.young * problem.element_size
    return np.sum(loads * u), -rate * energies


def von_mises(problem, u):
    """Of solid cubes, at their centres, for `[cases, ...]`."""
    slopes = []
    for axis in (1, 2, 3):
        slope = np.diff(u, axis=axis) / problem.element_size
        for other in {1, 2, 3} - {axis}:
            slope = (np.delete(slope, 0, other) + np.delete(slope, -1, other)) / 2
        slopes.append(slope)
    gradient = np.stack(slopes, axis=-1)
    strains = np.linalg.eigvalsh(gradient + gradient.swapaxes(-1, -2)) / 2
    gaps = (strains - np.roll(strains, 1, axis=-1)) * problem.young / (1 + problem.poisson)
    return np.sqrt(np.sum(gaps**2, axis=-1) / 2)


def filter_matrix(shape, radius):
    centres = np.indices(shape).reshape(3, -1).T
    weights = np.maximum(radius - np.linalg.norm(centres[:, None] - centres, axis=2), 0)
    return weights / weights.sum(axis=1, keepdims=True)


def physical(problem, variables, stage):
    matrix = filter_matrix(problem.shape, stage.filter_radius)
    covered = matrix @ ~problem.void.ravel() if problem._has_design_space else 1
    density = (matrix @ variables.ravel() / covered).reshape(problem.shape)
    if stage.beta:
        density = 0.5 + np.tanh(stage.beta * (density - 0.5)) / (2 * np.tanh(stage.beta / 2))
    for value, region in ((1, problem.solid), (0, problem.void)):
        if region is not None:
            density[region] = value
    if (rules := problem._manufacturing).can_overhang:
        layers = np.moveaxis(density, rules.print_axis, 0)[:: rules.print_sign]
        for below, layer in itertools.pairwise(layers):
            t = np.pad(below, 1, "edge") ** 32
            held = t[1:-1, 1:-1] + t[2:, 1:-1] + t[:-2, 1:-1] + t[1:-1, 2:] + t[1:-1, :-2]
            layer *= (held / (0.8 * held + layer**32)) ** (1 / 32)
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


def stl_of(problem, part):
    file = io.BytesIO()
    formats.write_stl(file, part._surface, problem.element_size, problem.origin)
    file.seek(0)
    return harness.need("trimesh").load(file, "stl")


def is_inside(mesh, points):
    """By the winding number: the solid angles of all triangles add up to a whole sphere."""
    angles = []
    for point in points:
        a, b, c = np.moveaxis(mesh.triangles - point, 1, 0)
        la, lb, lc = (np.linalg.norm(v, axis=1) for v in (a, b, c))
        below = la * lb * lc + (a * b).sum(1) * lc + (b * c).sum(1) * la + (c * a).sum(1) * lb
        angles.append(2 * np.arctan2((a * np.cross(b, c)).sum(1), below).sum())
    return np.array(angles) > 2 * np.pi
