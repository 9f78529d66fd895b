"""The finite element kernels with forced configs in Oclgrind, and in Intel's offline compiler."""

import harness
import numpy as np
import pytest
from compiler_harness import assert_no_spills, programs
from fem_harness import assert_close, grid_arguments, random_mesh, reference
from oclgrind_harness import assert_clean

import portable_kernels as pk
from portable_kernels.ops.fem.cases import arch_of

pytestmark = pytest.mark.slow


def grid(shape, **config):
    u, scale, fixed = grid_arguments(shape)
    op = pk.GridElasticity(shape, fixed=fixed)
    assert_close(op(u, scale, config=config), reference.grid_elasticity(u, scale, fixed=fixed))
    assert op.diagonal(scale).min() > 0
    work = harness.find("grid_elasticity_backward")
    assert_close(work.function(u, u, fixed=fixed), work.reference(u, u, fixed=fixed))


def mesh(count, corners, block, deterministic, **config):
    ke, dofs, size = random_mesh(count, corners, block, count)
    u, scale = harness.random(size), harness.random(count)
    op = pk.ElementOperator(ke, dofs, size, deterministic=deterministic)
    assert_close(op(u, scale, config=config), reference.element_operator(u, scale, ke, dofs))
    assert np.isfinite(op.diagonal(scale)).all()
    work = harness.find("element_operator_backward")
    assert_close(work.function(u, u, ke, dofs), work.reference(u, u, ke, dofs))


def cells(corners, **config):
    points, cells = arch_of((2, 2, 2), corners)
    u, scale = harness.random(points.shape), harness.random(len(cells))
    op = pk.MeshElasticity(points, cells, fixed=(fixed := u > 1))
    wanted = reference.mesh_elasticity(u, scale, points, cells, fixed=fixed)
    assert_close(op(u, scale, config=config), wanted)
    assert np.isfinite(op.diagonal(scale, config=config)).all()


def in_batches():
    cells(4, group_size=1, vector=4)
    ke, dofs, size = random_mesh(9, 2, 3, 5)
    op = pk.ElementOperator(ke + np.zeros((9, 1, 1)), dofs, size, fixed=np.arange(size) < 2)
    assert np.isfinite(op.as_linear_operator().T @ np.ones(size)).all()


def gathered():
    grid((3, 4, 5), group_size=16, lead=2)
    grid((3, 2, 9), kernel="vector", tile_y=2, tile_x=2)
    mesh(37, 4, 3, True, group_size=8)
    mesh(21, 5, 1, True, vector=True)


def with_atomics():
    mesh(530, 2, 3, False, group_size=8, elements=3)


@pytest.mark.parametrize("calls", [gathered, with_atomics, in_batches])
def test_the_log_is_empty(calls):
    assert_clean(calls, uninitialised=calls is not in_batches)  # whose vectors would crash it


@pytest.mark.parametrize(
    ("name", "dtype"), [("arc-a770", "float32"), ("max-1550", "float32"), ("max-1550", "float64")]
)
def test_a_grid_with_supports_does_not_spill(name, dtype):
    op = pk.GridElasticity((60, 60, 60), fixed=np.zeros((61, 61, 61, 3), bool), dtype=dtype)
    specs = pk.Spec((61, 61, 61, 3), dtype), pk.Spec((60, 60, 60), dtype)
    assert_no_spills(programs(op.plan(*specs, device=name)), name)
