"""ElementOperator."""

from dataclasses import replace

import harness
import numpy as np
import pytest
from fem_harness import DTYPES, assert_close, random_mesh, reference, skfem_grid, verify
from hypothesis import given, settings
from hypothesis import strategies as st

import portable_kernels as pk
from portable_kernels.device.profile import stored_profiles
from portable_kernels.ops.fem.cases import mesh_of

modes = pytest.mark.parametrize("deterministic", [True, False], ids=["gather", "atomics"])


def dense(ke, dofs, scale, size):
    matrix = np.zeros((size, size))
    np.add.at(matrix, (dofs[:, :, None], dofs[:, None, :]), scale[:, None, None] * ke)
    return matrix


@modes
@pytest.mark.parametrize("dtype", DTYPES)
def test_hexahedra_against_scikit_fem(dtype, deterministic, device):
    harness.needs_dtype(device, dtype)
    scale = np.random.default_rng(0).random(shape := (9, 8, 7)).astype(dtype)
    matrix = skfem_grid(shape, scale.astype(float))
    u = harness.random(size := matrix.shape[0], dtype)
    op = pk.ElementOperator(*mesh_of(shape), size, dtype=dtype, deterministic=deterministic)
    verify(op, u, scale.ravel(), matrix @ u.astype(float), device)
    assert_close(op.diagonal(scale.ravel(), device=device), matrix.diagonal())


@modes
def test_unstructured_tetrahedra_against_scikit_fem(deterministic, device):
    """The mass matrices of linear tetrahedra differ only by their volumes."""
    skfem, spatial = harness.need("skfem"), harness.need("scipy.spatial")
    points = np.random.default_rng(1).random((400, 3)) * 12
    mesh = skfem.MeshTet(points.T.copy(), spatial.Delaunay(points).simplices.T.copy())
    basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementTetP1()))
    matrix = skfem.BilinearForm(lambda u, v, _: (u * v).sum(axis=0)).assemble(basis)
    ke = np.kron(np.ones((4, 4)) + np.eye(4), np.eye(3)) / 20
    volumes, u = basis.dx.sum(axis=1), harness.random(basis.N)
    op = pk.ElementOperator(ke, basis.element_dofs.T, basis.N, deterministic=deterministic)
    verify(op, u, volumes, matrix @ u.astype(float), device)
    assert_close(op.diagonal(volumes, device=device), matrix.diagonal())


@modes
@pytest.mark.parametrize(
    ("corners", "block", "dtype"),
    [
        (1, 1, "float32"),
        (7, 1, "float64"),
        (3, 2, "float32"),
        (3, 6, "float32"),
        (16, 4, "float64"),
    ],
)
def test_any_width(corners, block, dtype, deterministic, device):
    """The meshes name some nodes twice in one element, and leave others out."""
    harness.needs_dtype(device, dtype)
    ke, dofs, size = random_mesh(131, corners, block, 40 * corners)
    u, scale = harness.random(2 * size, dtype)[::-2], harness.random(131, dtype, 1)[::-1]
    op = pk.ElementOperator(ke, dofs, size, dtype=dtype, deterministic=deterministic)
    matrix = dense(ke.astype(dtype), dofs, scale.astype(float), size)
    verify(op, u, scale, matrix @ u, device)
    assert_close(op.diagonal(scale, device=device), matrix.diagonal())


@settings(max_examples=30)
@given(
    elements=st.integers(0, 1200),
    nodes=st.integers(1, 500),
    deterministic=st.booleans(),
    tuned=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_mesh(elements, nodes, deterministic, tuned, seed, best):
    ke, dofs, size = random_mesh(elements, 4, 3, max(nodes, elements // 20), seed)
    u = harness.random(size, seed=seed) - 0.5
    config = {"group_size": 48, "elements": 3, "local_matrix": True} if tuned else None
    op = pk.ElementOperator(ke, dofs, size, deterministic=deterministic)
    verify(op, u, None, reference.element_operator(u, None, ke, dofs), best, config=config)


def test_unknowns_that_only_look_like_nodes(best):
    ke, dofs, size = random_mesh(50, 4, 3, 30)
    dofs[-1, -1] = 0
    u = harness.random(size)
    verify(
        pk.ElementOperator(ke, dofs, size), u, None, dense(ke, dofs, np.ones(50), size) @ u, best
    )


def test_a_node_of_very_many_elements(device):
    scale = np.full(50_000, 0.1, np.float32)
    op = pk.ElementOperator([[1.0]], np.zeros((len(scale), 1), np.uint8), 1, device=device)
    assert op(np.ones(1, np.float32), scale) == pytest.approx(5000, rel=1e-5)


@modes
def test_empty(deterministic, device):
    for size in (0, 6):
        none = np.zeros((0, 3), int)
        op = pk.ElementOperator(np.eye(3), none, size, deterministic=deterministic, device=device)
        y = op(np.ones(size, np.float32), np.ones(0), out=np.full(size, np.nan, np.float32))
        assert y.tolist() == op.diagonal().tolist() == [0] * size


def test_the_default_is_one_launch_that_repeats_its_bits(device):
    ke, dofs, size = random_mesh(20_000, 4, 3, 3000)
    op, u = pk.ElementOperator(ke, dofs, size, device=device), harness.random(size)
    plan, first = op.plan(u), op(u)
    assert (len(plan.launches), plan.scratch_memory) == (1, 0)
    dofs[:], ke[:] = 10**9, np.nan  # the operator has its own copies
    assert all(np.array_equal(op(u), first) for _ in range(5))


def test_the_linear_operator_and_its_transpose(best):
    harness.need("scipy")
    ke, dofs, size = random_mesh(40, 4, 3, 30)
    scale, vectors = harness.random(40), harness.random((size, 2), "float64")
    op = pk.ElementOperator(ke, dofs, size, dtype="float64", device=best).as_linear_operator(scale)
    matrix = dense(ke, dofs, scale.astype(float), size)
    assert_close(op @ vectors, matrix @ vectors)
    assert_close(op.T @ vectors[:, 0], matrix.T @ vectors[:, 0])
    assert op @ (vectors @ [1, 1j]) == pytest.approx(matrix @ vectors @ [1, 1j])


@modes
@pytest.mark.parametrize("name", ["arc-a770", "max-1550", "h100", "rdna3"])
def test_profiles_plans_run(name, deterministic, disguise):
    profile = stored_profiles()[name]
    if profile.vendor != "intel":
        profile = replace(profile, subgroups="none")
    ke, dofs, size = random_mesh(700, 8, 3, 900)
    op, u = pk.ElementOperator(ke, dofs, size, deterministic=deterministic), harness.random(size)
    config = op.plan(u, device=name).config | {"registers": 0}
    y = op(u, device=disguise(replace(profile, large_buffer_option="")), config=config)
    assert_close(y, reference.element_operator(u, None, ke, dofs))


@given(
    st.integers(1, 96), st.sampled_from(DTYPES), st.booleans(), st.sampled_from(["h100", "mi250"])
)
def test_every_width_has_a_plan(width, dtype, deterministic, name):
    arrays = (
        pk.Spec(3000, dtype),
        None,
        pk.Spec((width, width), dtype),
        pk.Spec((99, width), "int64"),
    )
    plan = pk.plan("element_operator", *arrays, deterministic=deterministic, device=name)
    assert plan.launches[-1].local_memory <= stored_profiles()[name].local_memory


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dofs": [[0, 1], [2, 4]]}, r"dofs\[1, 1\] is 4"),
        ({"dofs": [[0, -1]]}, r"dofs\[0, 1\] is -1"),
        ({"dofs": [[0, 2**32 + 1]]}, "4294967297"),
        ({"dofs": np.array([[0, 2**63]], np.uint64)}, "out of range"),
        ({"dofs": [[0.0, 1.0]]}, "whole numbers"),
        ({"dofs": [[0, 1], [2]]}, "whole numbers"),
        ({"dofs": [0, 1]}, r"\[elements, 2\]"),
        ({"ke": np.eye(97)}, "from 1 to 96"),
        ({"ke": np.ones((3, 2, 2))}, r"it must be \[3, 2\]"),
        ({"fixed": [True]}, "fixed has shape"),
        ({"ke": np.ones((2, 3))}, r"\[d, d\]"),
        ({"ke": np.eye(2) * 1j}, "real numbers"),
        ({"ke": np.eye(2) * 1e300}, "not finite in float32"),
        ({"size": 4.0}, "size=4.0"),
        ({"size": 2**31}, "at most"),
        ({"dtype": "float16"}, "do not converge"),
        ({"deterministic": "no"}, "True or False"),
        ({"size": 5}, r"u has shape \(4,\); it must be \(5,\)"),
    ],
)
def test_bad_arguments(changes, message):
    arguments = {"ke": np.eye(2), "dofs": [[0, 1]], "size": 4} | changes
    with pytest.raises(pk.InputError, match=message):
        pk.ElementOperator(**arguments)(np.ones(4, np.float32))


def test_a_group_that_would_overflow_a_cpus_stack_is_refused(cpu):
    op = pk.ElementOperator(np.eye(64), [range(64)], 64, dtype="float64", deterministic=False)
    with pytest.raises(pk.InputError, match="smaller group_size"):
        op(np.ones(64), device=cpu, config={"group_size": 1024, "elements": 4})


def test_an_empty_list_is_a_mesh_without_elements():
    assert pk.ElementOperator(np.eye(2), [], 3)(np.ones(3, np.float32)).tolist() == [0, 0, 0]


def test_too_many_elements_are_refused_before_they_are_read():
    dofs = np.broadcast_to([0, 2], (2**50, 2))  # reading them would take days
    with pytest.raises(pk.InputError, match="the limit is 2,147,483,647"):
        pk.ElementOperator(np.eye(2), dofs, 3)
