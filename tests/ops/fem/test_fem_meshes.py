"""MeshElasticity, and ElementOperator with a matrix for each element, on real meshes."""

import pickle
from functools import cache

import harness
import numpy as np
import pytest
from fem_harness import DTYPES, assert_close, random_mesh, reference, verify
from hypothesis import given, settings
from hypothesis import strategies as st

import portable_kernels as pk
from portable_kernels.accuracy import norm_error
from portable_kernels.ops.fem.baselines import stiffness_matrix
from portable_kernels.ops.fem.cases import arch_of

each_cell = pytest.mark.parametrize("corners", [4, 8, 10])
POISSON = 0.27


@cache
def elbow(corners):
    """A bent pipe, as gmsh meshes it. The sides of its quadratic cells are curved."""
    gmsh = harness.need("gmsh", x86_only=True)
    gmsh.initialize(interruptible=False)
    try:
        options = {"General.Terminal": 0, "Mesh.MeshSizeMax": 5, "Mesh.MeshSizeMin": 3}
        options |= {"Mesh.ElementOrder": 1 + (corners == 10), "Mesh.RecombineAll": corners == 8}
        options |= {"Mesh.SubdivisionAlgorithm": 2 * (corners == 8)}
        for name, value in options.items():
            gmsh.option.setNumber(name, value)
        shapes = gmsh.model.occ
        outer, inner = ([(2, shapes.addDisk(30, 0, 0, r, r))] for r in (12, 6))
        layers = {"numElements": [4], "recombine": True} if corners == 8 else {}
        shapes.revolve(shapes.cut(outer, inner)[0], 0, 0, 0, 0, 1, 0, 1.3, **layers)
        shapes.synchronize()
        gmsh.model.mesh.generate(3)
        tags, places, _ = gmsh.model.mesh.getNodes()
        _, _, (nodes,) = gmsh.model.mesh.getElements(3)
    finally:
        gmsh.finalize()
    cells = np.argsort(tags)[nodes.astype(int) - 1].reshape(-1, corners)
    return places.reshape(-1, 3), cells[:, [*range(8), 9, 8]] if corners == 10 else cells


@cache
def assembly(corners):
    """scikit-fem's matrix, its elements' own at a modulus of 1, their dofs, and the moduli."""
    skfem, (points, cells) = harness.need("skfem"), elbow(corners)
    from skfem.helpers import ddot, div, sym_grad
    from skfem.io import from_meshio
    from skfem.models.elasticity import lame_parameters

    kind = {4: "tetra", 8: "hexahedron", 10: "tetra10"}[corners]
    mesh = from_meshio(harness.need("meshio").Mesh(points, [(kind, cells)]))
    basis = skfem.Basis(mesh, skfem.ElementVector(mesh.elem()), intorder=2)
    first, mu = lame_parameters(1.0, POISSON)

    @skfem.BilinearForm
    def stiffness(u, v, w):
        return w.modulus * (2 * mu * ddot(sym_grad(u), sym_grad(v)) + first * div(u) * div(v))

    moduli = np.random.default_rng(0).random(len(cells))
    nodes = harness.need("scipy.spatial").KDTree(points).query(mesh.doflocs.T)[1]
    ours = (3 * nodes[:, None] + np.arange(3)).ravel()
    matrix = stiffness.assemble(basis, modulus=moduli[:, None] + 0 * basis.dx)
    matrices = stiffness.elemental(basis, modulus=1.0).tolocal()
    return (
        matrix[np.argsort(ours)][:, np.argsort(ours)],
        matrices,
        ours[basis.element_dofs.T],
        moduli,
    )


def supported(matrix, u, fixed):
    """The product and the diagonal, with the identity's rows and columns."""
    y = (matrix @ np.where(fixed, 0, u).astype(float).ravel()).reshape(u.shape)
    return np.where(fixed, u, y), np.where(fixed, 1, matrix.diagonal().reshape(u.shape))


@each_cell
@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
def test_a_curved_part_against_scikit_fem(corners, dtype, device):
    harness.needs_dtype(device, dtype)
    (points, cells), (matrix, _, _, moduli) = elbow(corners), assembly(corners)
    u, fixed = harness.random(points.shape, dtype), harness.random(points.shape, seed=1) > 2
    op = pk.MeshElasticity(points, cells, poisson=POISSON, fixed=fixed, dtype=dtype, device=device)
    found = op(u, moduli), op.diagonal(moduli)
    assert norm_error(found, supported(matrix, u, fixed)) < (3e-7 if dtype == "float32" else 2e-14)


@pytest.mark.parametrize("corners", [4, pytest.param(10, marks=pytest.mark.slow)])
def test_scikit_fems_own_matrices(corners, device):
    matrix, matrices, dofs, moduli = assembly(corners)
    u = harness.random(size := matrix.shape[0])
    op = pk.ElementOperator(matrices, dofs, size, fixed=(fixed := u > 2), device=device)
    assert_close((op(u, moduli), op.diagonal(moduli)), supported(matrix, u, fixed))


@pytest.mark.parametrize(
    ("each", "deterministic", "corners", "block"),
    [(True, False, 3, 1), (False, True, 4, 3), (False, False, 4, 3), (True, True, 32, 3)],
)
def test_elements_with_supports_and_their_transpose(each, deterministic, corners, block, best):
    ke, dofs, size = random_mesh(37, corners, block, 10 * corners)
    ke = ke * harness.random((37, *ke.shape)) if each else ke
    u, scale, fixed = harness.random(size), harness.random(37), harness.random(size, seed=1) > 1
    op = pk.ElementOperator(ke, dofs, size, fixed=fixed, deterministic=deterministic, device=best)
    free = np.where(fixed, 0, u)
    y, transposed = (
        reference.element_operator(free, scale, k, dofs) for k in (ke, ke.swapaxes(-1, -2))
    )
    verify(op, u, scale, np.where(fixed, u, y), best)
    assert_close(op.as_linear_operator(scale).T @ u, np.where(fixed, u, transposed))
    assert np.isfinite(op(np.where(fixed, np.nan, u), scale)[~fixed]).all()


@settings(max_examples=12)
@given(st.sampled_from([4, 8, 10]), st.tuples(*[st.integers(1, 9)] * 3), st.integers(0, 99))
def test_any_numbering_and_any_strides(best, corners, shape, seed):
    """Some cells are left out, which leaves some nodes without one."""
    rng, (points, cells) = np.random.default_rng(seed), arch_of(shape, corners)
    numbers = rng.permutation(len(points))
    points, cells = points[np.argsort(numbers)], numbers[rng.permutation(cells)[seed % 5 :]]
    u, scale = harness.random((3, len(points)), seed=seed).T, harness.random(2 * len(cells))[::-2]
    op = pk.MeshElasticity(points, cells, fixed=(fixed := rng.random(points.shape) < 0.1))
    verify(op, u, scale, reference.mesh_elasticity(u, scale, points, cells, fixed=fixed), best)


@pytest.mark.parametrize(("shift", "size"), [(1e9, 1), (-3e4, 1e-5), (0, 1e-20), (0, 1e15)])
def test_no_place_or_unit_costs_digits(shift, size, best):
    """Nor does a body of other cells that lies far from the first, or a large translation."""
    points, cells = arch_of((5, 4, 3), 10)
    cells = np.vstack([cells, cells + len(points)])
    points = np.vstack([points * size + shift, points * size * 1e5 + 1e9 * size])
    u, fixed = harness.random(points.shape) + np.float32(1e4), np.zeros(points.shape, bool)
    y = pk.MeshElasticity(points, cells, fixed=fixed, device=best)(u)
    wanted = reference.mesh_elasticity(u, None, points, cells)
    assert norm_error(tuple(np.split(y, 2)), tuple(np.split(wanted, 2))) < 3e-7


def test_a_wedge_as_a_hexahedron_that_names_two_nodes_twice(best):
    points = np.array([(x, y, z) for z in (0, 1) for x, y in ((0, 0), (1, 0), (0, 1))])
    op = pk.MeshElasticity(points, cells := [[0, 1, 2, 2, 3, 4, 5, 5]], device=best)
    columns = [
        reference.mesh_elasticity(u, None, points, cells) for u in np.eye(18).reshape(-1, 6, 3)
    ]
    assert_close(op.diagonal().ravel(), np.reshape(columns, (18, 18)).diagonal())


@each_cell
def test_it_repeats_its_bits_in_a_third_of_a_matrixs_memory(corners, best):
    points, cells = arch_of((20, 20, 20), corners)
    u, scale = harness.random(points.shape), harness.random(len(cells))
    op, matrix = pk.MeshElasticity(points, cells), stiffness_matrix([u, scale, points, cells])
    assert_close(
        first := op(u, scale, device=best), (matrix @ u.ravel().astype(float)).reshape(-1, 3)
    )
    points[:], cells[:] = np.nan, -1  # the operator has its own copies
    assert np.array_equal(pickle.loads(pickle.dumps(op))(u, scale, device=best), first)
    ours = sum(table.array.nbytes for table in op._tables) + op.plan(u).scratch_memory
    assert ours + scale.nbytes <= (matrix.data.nbytes + matrix.indices.nbytes) / 3


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_mesh_without_cells(dtype, best):
    op = pk.MeshElasticity(np.eye(3), np.zeros((0, 4), int), dtype=dtype, device=best)
    assert (
        op(np.ones((3, 3), dtype), np.ones(0)).tolist() == op.diagonal().tolist() == [[0] * 3] * 3
    )


CORNERS = np.vstack([np.zeros(3), np.eye(3), [0.3, 0.7, 0]])
BENT = np.vstack([CORNERS[:4], CORNERS[[0, 1, 0, 0, 1, 2]] / 2 + CORNERS[[1, 2, 2, 3, 3, 3]] / 2])
BENT[4] = 0.5, 0.9, 0.9


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cells": [[0, 1, 2, 3], [1, 0, 2, 3]]}, r"cell 1, at \(0.25, 0.25, 0.25\), is inverted"),
        ({"cells": [[0, 1, 2, 4], [0, 0, 0, 0]]}, "cell 0.* is flat.* 2 cells are"),
        ({"cells": [[0, 1, 2, 4]], "points": CORNERS @ (np.eye(3) + 0.1) + 1e12}, "is flat"),
        ({"cells": [range(10)], "points": BENT}, "cell 0.* is inverted"),
        ({"cells": [[1, 2, 3, 5]]}, r"cells\[0, 3\] is 5"),
        ({"cells": [[0, 1, 2]]}, r"\[elements, 4\]"),
        ({"cells": [[0.0, 1, 2, 3]]}, "whole numbers"),
        ({"cells": np.broadcast_to(np.arange(4), (2**40, 4))}, "an operator for each part"),
        ({"points": CORNERS[:, :2]}, r"\[nodes, 3\]"),
        ({"points": CORNERS * [1, np.nan, 1]}, r"points\[0\] is .* finite"),
        ({"points": CORNERS * 1e40}, "unit of length"),
        ({"fixed": np.zeros(5, bool)}, r"fixed has shape \(5,\)"),
        ({"poisson": 0.5}, "poisson=0.5"),
    ],
)
def test_bad_meshes(changes, message):
    with pytest.raises(pk.InputError, match=message):
        pk.MeshElasticity(**{"points": CORNERS, "cells": [[0, 1, 2, 3]]} | changes)
