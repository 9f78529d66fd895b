"""The solid part: its cubes, its surface, its figures and its files."""

import io
import math

import harness
import numpy as np
import pytest
from fem_harness import nodal, skfem_grid
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from topopt_harness import cantilever, is_inside, linalg

import portable_kernels as pk
from portable_kernels import topopt
from portable_kernels.topopt.io import formats
from portable_kernels.topopt.part.solid import solid_of
from portable_kernels.topopt.part.surface import surface_of
from portable_kernels.topopt.slabs.slab import Slab
from portable_kernels.topopt.solver.cg import Solver

trimesh, ndimage = harness.need("trimesh"), harness.need("scipy.ndimage")
harness.need("matplotlib")


def mesh_of(cubes, element_size=1.0):
    """The STL in elements, once it is known to be closed, and to have the cubes' volume."""
    surface, file = (
        surface_of(Slab(cubes.shape), cubes, np.zeros(np.add(cubes.shape, 1), bool)),
        io.BytesIO(),
    )
    formats.write_stl(file, surface, element_size)
    facets = np.frombuffer(file.getvalue(), "(4,3)<f4, <u2", offset=84)["f0"]
    file.seek(0)
    mesh = trimesh.load(file, "stl").apply_scale(1 / element_size)
    assert (mesh.is_volume, mesh.body_count) == (True, surface.pieces)
    assert np.einsum("tx,tx->t", mesh.face_normals, facets[:, 0]).min() > 0.9
    assert mesh.volume == pytest.approx(cubes.sum(), rel=0.02)
    return mesh


@settings(max_examples=60)
@given(
    arrays(bool, array_shapes(min_dims=3, max_dims=3, max_side=5), fill=st.nothing()).filter(
        np.any
    ),
    st.sampled_from([1e-3, 1, 250]),
)
def test_the_surface_holds_just_its_cubes(cubes, element_size):
    mesh = mesh_of(cubes, element_size)
    assert (mesh.bounds[0] >= 0).all()
    assert (mesh.bounds[1] <= np.add(cubes.shape, 1e-5)).all()
    assert np.array_equal(is_inside(mesh, np.argwhere(cubes | ~cubes) + 0.5), cubes.ravel())


@pytest.mark.parametrize("share", [0.2, 0.5, 0.8])
def test_the_surface_of_noise_is_a_manifold(share):
    mesh = mesh_of(np.random.default_rng(0).random((14, 14, 14)) < share)
    assert len(mesh.split(only_watertight=False)) == mesh.body_count


def test_cubes_that_only_touch_are_separate_pieces():
    assert mesh_of(np.indices((3, 3, 3)).sum(axis=0) % 2 == 0).body_count == 14


def test_steps_are_smoothed_and_a_thin_member_keeps_its_section():
    ball = np.linalg.norm(np.indices((20, 20, 20)) - 9.5, axis=0) < 8
    assert mesh_of(ball).area < 1.08 * 4 * np.pi * 8**2  # its cubes' faces have 1.5 times that
    ball[10, 10] = True
    ball = np.pad(ball, [(0, 0), (0, 0), (0, 12)], "edge")
    corners = (v := mesh_of(ball).vertices)[abs(v[:, 2] - 26) < 0.5]
    assert np.ptp(corners[:, 0]) * np.ptp(corners[:, 1]) == pytest.approx(1, rel=0.1)


def skfem_figures(problem, cubes, loads):
    """The displacement, and the stress at each centre, on a mesh of just these cubes."""
    skfem, size = harness.need("skfem"), problem.element_size
    from skfem.helpers import sym_grad
    from skfem.models.elasticity import lame_parameters, linear_stress

    matrix = skfem_grid(problem.shape, problem.young * cubes, problem.poisson, size).tocsc()
    free, u = (matrix.diagonal() > 0) & ~problem.fixed.ravel(), np.zeros(loads.size)
    u[free] = linalg.spsolve(matrix[free][:, free], loads.ravel()[free])
    mesh = skfem.MeshHex.init_tensor(*(size * np.arange(n + 1.0) for n in problem.shape))
    centre = (np.full((3, 1), 0.5), np.ones(1))
    basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementHex1()), quadrature=centre)
    own = np.zeros(u.size)
    own[basis.nodal_dofs.T[np.lexsort(mesh.p[::-1])].ravel()] = u
    law = linear_stress(*lame_parameters(problem.young, problem.poisson))
    low, middle, high = np.linalg.eigvalsh(law(sym_grad(basis.interpolate(own)))[..., 0].T).T
    stress = np.zeros(problem.shape)
    stress[tuple((mesh.p[:, mesh.t].mean(axis=1) / size).astype(int))] = np.sqrt(
        ((high - middle) ** 2 + (middle - low) ** 2 + (high - low) ** 2) / 2
    )
    return u.reshape(loads.shape), stress * cubes


def bracket():
    """An L with a hole, under two load cases."""
    shape = (10, 6, 3)
    cubes, loads = np.ones(shape, bool), np.zeros((2, *nodal(shape)))
    cubes[4:, 3:], cubes[1:3, 2:4] = False, False
    loads[0, -1, 0, :, 1], loads[1, -1, 2, 1] = -30, (5, 0, 7)
    return cantilever(shape, loads=loads, young=7e4, poisson=0.33, element_size=2.5), cubes


def test_the_figures_and_the_fields_against_scikit_fem(device, tmp_path):
    problem, cubes = bracket()
    part = topopt.export(problem, topopt.Result(1.0 * cubes, 1, [], True), tmp_path, device=device)
    assert (part.volume_fraction, part.pieces, part.carries_loads) == (cubes.mean(), 1, True)
    vtk = harness.need("meshio").read(tmp_path / "design.vtk")
    cells = tuple((vtk.points[vtk.cells[0].data].mean(axis=1) / 2.5).astype(int).T)
    nodes = tuple(np.rint(vtk.points / 2.5).astype(int).T)
    for name in ("density", "part"):
        np.testing.assert_array_equal(vtk.cell_data[name][0].ravel(), cubes[cells])
    for case, loads in zip(part.cases, problem.loads, strict=True):
        u, stress = skfem_figures(problem, cubes, loads)
        wanted = [np.sum(u * loads), np.linalg.norm(u, axis=-1).max(), stress.max()]
        found = [case.compliance, case.max_displacement, case.max_von_mises]
        assert found == pytest.approx(wanted, rel=1e-5)
        field = vtk.cell_data[f"von_mises_{case.name}"][0].ravel()
        assert field == pytest.approx(stress[cells], abs=1e-5 * stress.max())
        field = vtk.point_data[f"displacement_{case.name}"]
        assert field == pytest.approx(u[nodes], abs=1e-5 * abs(u).max())


def test_vtk_reads_every_field_whatever_the_cases_are_called(tmp_path):
    problem, cubes = bracket()
    names = ("side wind\n50% é", "x" * 300)
    problem._case_names = list(names)
    part = topopt.export(problem, topopt.Result(0.9 * cubes, 1, [], True), tmp_path / "new")
    reader = harness.need("vtkmodules.vtkIOLegacy").vtkDataSetReader()
    reader.SetFileName(str(tmp_path / "new" / "design.vtk"))
    reader.Update()
    image = reader.GetOutput()
    assert image.GetBounds() == (0, 25, 0, 15, 0, 7.5)
    assert image.GetCellData().GetArray("density").GetRange() == pytest.approx((0, 0.9))
    for case, suffix in zip(part.cases, (names[0], "2"), strict=True):
        stress = image.GetCellData().GetArray(f"von_mises_{suffix}")
        travel = image.GetPointData().GetArray(f"displacement_{suffix}")
        assert stress.GetRange()[1] == case.max_von_mises
        assert travel.GetMaxNorm() == pytest.approx(case.max_displacement)


@pytest.mark.parametrize("joint", ["gap", "edge", "corner"])
def test_only_faces_carry_a_load(joint):
    cubes = np.zeros((6, 2, 2))
    cubes[:3, 1, 1 if joint == "corner" else slice(None)] = 1
    cubes[3 + (joint == "gap") :, 0, 0 if joint == "corner" else slice(None)] = 1
    loads = np.zeros((2, *nodal(cubes.shape)))
    loads[0, 2, 2, 2, 1] = loads[1, -1, 0, 0, 1] = 1
    part = topopt.analyse(cantilever(cubes.shape, loads=loads), cubes)
    assert (part.pieces, part.carries_loads) == (2, False)
    assert part._loose_loads == "case 2 at (6, 0, 0)"
    assert [math.isinf(case["compliance"]) for case in part.cases] == [False, True]


def test_a_piece_that_can_turn_about_its_support_carries_nothing():
    cubes = np.ones((4, 3, 2))
    cubes[0, 1:], fixed = 0, np.zeros(nodal(cubes.shape), bool)
    fixed[0, 0] = fixed[0, -1] = True
    assert not topopt.analyse(cantilever(cubes.shape, fixed=fixed), cubes).carries_loads


@settings(max_examples=25)
@given(st.integers(0, 999), st.floats(0.1, 0.9), st.floats(0.3, 2))
def test_any_grey_design_gives_a_part_of_its_volume(seed, share, blur):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(12, 7, 5)), blur)
    density = 1 / (1 + np.exp((np.quantile(noise, 1 - share) - noise) / noise.std() * 4))
    solid, void = np.zeros((2, *density.shape), bool)
    solid[0, :2], void[4:7, 2:5] = True, True
    cubes = solid_of(cantilever(density.shape, solid=solid, void=void), density).cubes
    assert abs(cubes.sum() - np.where(solid, 1, density)[~void].sum()) <= 0.501
    assert (cubes[solid].all(), cubes[void].any(), cubes[-1, 0].all()) == (True, False, True)


def test_a_light_load_gets_a_strut_and_a_heavy_one_does_not():
    density = np.full((16, 8, 4), 1e-4)
    density[:, :3] = 0.99
    for force, is_carried in ((0.01, True), (100, False)):
        loads = np.array(cantilever(density.shape).loads)
        loads[8, -1, 2, 1] = force
        part = topopt.analyse(cantilever(density.shape, loads=loads), density)
        assert (part.carries_loads, part.pieces) == (is_carried, 2 - is_carried)


def test_crumbs_and_small_cavities_go():
    density = np.full((16, 8, 5), 0.1)
    density[:, :5], density[8, 7, 2], density[5, 2, 2] = 0.95, 0.99, 0.01
    part = topopt.analyse(cantilever(density.shape), density)
    assert (part.pieces, part.carries_loads) == (1, True)


def test_a_part_whose_solve_fails_is_still_exported(tmp_path, monkeypatch):
    def fail(*arguments):
        raise pk.ConvergenceError("the solve stalled")

    problem, cubes = bracket()
    monkeypatch.setattr(Solver, "solve", fail)
    with pytest.raises(pk.ConvergenceError, match="stalled"):
        topopt.export(problem, topopt.Result(1.0 * cubes, 1, [], True), tmp_path)
    assert trimesh.load(tmp_path / "design.stl").volume == pytest.approx(cubes.sum() * 2.5**3)


def test_an_empty_design(tmp_path):
    result = topopt.Result(np.zeros((4, 2, 2)), 1, [], False)
    part = topopt.export(cantilever((4, 2, 2)), result, tmp_path)
    assert (part.volume_fraction, part.pieces, part.carries_loads) == (0, 0, False)


def test_bad_arguments(tmp_path):
    problem, cubes = bracket()
    result = topopt.Result(1.0 * cubes, 1, [], True)
    for call, message in [
        (lambda: topopt.analyse("hook.toml", cubes), "pass a topopt.Problem"),
        (lambda: topopt.analyse(problem, cubes[1:]), "density has shape"),
        (lambda: topopt.analyse(problem, cubes * np.nan), "from 0 to 1"),
        (lambda: topopt.analyse(problem, cubes, device=3.5), "device"),
        (lambda: topopt.export(problem, cubes, tmp_path), "what topopt.optimize returned"),
        (lambda: topopt.export(problem, result, None), "path of a folder"),
        (lambda: topopt.export(problem, result, __file__), "is a file"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            call()
    assert not any(tmp_path.iterdir())
