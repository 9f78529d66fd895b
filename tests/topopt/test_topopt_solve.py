"""`topopt.solve`, its multigrid hierarchy, and the checks of a `Problem`."""

from dataclasses import replace

import numpy as np
import pytest
from fem_harness import nodal, skfem_grid
from hypothesis import given, settings
from hypothesis import strategies as st
from topopt_harness import analyse, cantilever, linalg, moduli, true_residual

import portable_kernels as pk
from portable_kernels import topopt
from portable_kernels.backends.opencl.resident import OpenCLResident
from portable_kernels.device.profile import stored_profiles
from portable_kernels.topopt.optimizer import optimize as optimizer
from portable_kernels.topopt.slabs.slab import Slab
from portable_kernels.topopt.solver import grids, kernels, memory


@pytest.fixture
def many_levels(monkeypatch):
    """Small grids get the deep hierarchy of large ones."""
    monkeypatch.setattr(kernels, "sizes_for", lambda profile: grids.Sizes(40, 0, 0))


def assert_solved(problem, density, tol=1e-6, most=25, penalty=3.0, **keywords):
    solution = topopt.solve(problem, density, tol=tol, penalty=penalty, **keywords)
    residual = true_residual(problem, density, solution.displacement, penalty)
    assert residual <= tol
    assert solution.residual == pytest.approx(residual, rel=1e-3, abs=3e-11)
    assert solution.iterations <= most
    assert not solution.displacement[..., problem.fixed].any()
    return solution


def truss(shape, slits=False):
    """Black and white: two chords, joined by thin diagonal plates."""
    x, y, z = np.indices(shape)
    webs = (((x + y) % 16 < 2) | ((x - y) % 16 < 2)) & ~(slits & (z % 6 == 3))
    return (webs | (y < 2) | (y >= shape[1] - 2)).astype(np.float32)


def test_known_compliances(device):
    small = assert_solved(cantilever((8, 4, 2)), 0.5, device=device)
    assert small.compliance == pytest.approx(1394.841464, abs=1e-6)
    slender = assert_solved(cantilever((60, 20, 4)), 0.3, device=device)
    assert slender.compliance == pytest.approx(28354.77986, abs=1e-5)


def test_a_published_compliance(best):
    loads = np.zeros(nodal(shape := (120, 60, 30)))
    loads[-1, 27:34, 12:19, 1] = -1 / 49
    solution = assert_solved(cantilever(shape, loads=loads), 0.5, device=best)
    assert solution.compliance == pytest.approx(10.88750308, abs=1e-8)


def test_units_and_load_cases_against_scikit_fem(device):
    rng, shape = np.random.default_rng(0), (9, 6, 5)
    loads = rng.normal(size=(3, *nodal(shape))) * np.reshape([1e7, 0, 1e5], (3, 1, 1, 1, 1))
    problem = cantilever(shape, loads=loads, young=2e11, poisson=0.42, element_size=0.004)
    density, free = rng.uniform(0.1, 1, shape), ~problem.fixed.ravel()
    solution = assert_solved(problem, density, 1e-9, 60, 2.7, device=device)
    matrix = skfem_grid(shape, moduli(problem, density, 2.7) / 0.004, 0.42, 0.004)
    forces = loads.reshape(3, -1)[:, free]
    wanted = linalg.spsolve(matrix[free][:, free].tocsc(), forces.T).T
    found = solution.displacement.reshape(3, -1)[:, free]
    assert found == pytest.approx(wanted, abs=1e-8 * np.abs(wanted).max())
    assert solution.compliance == pytest.approx(np.sum(wanted * forces), rel=1e-10)


@pytest.mark.parametrize("shape", [(61, 33, 7), (150, 51, 1), (1, 47, 90), (200, 2, 2), (3, 90, 1)])
def test_odd_and_thin_grids(shape, best):
    assert_solved(cantilever(shape), 0.5, device=best)


@pytest.mark.parametrize("shape", [(400, 2, 2), (500, 1, 1), (1000, 2, 2), (1000, 2, 20)])
def test_a_slender_beam_takes_few_steps(shape, best):
    assert_solved(cantilever(shape), 1.0, 1e-5, device=best)


@pytest.mark.slow
@pytest.mark.parametrize("axis", [1, 2])
def test_a_slender_beam_along_any_axis_with_any_supports(axis, device):
    rng, shape = np.random.default_rng(0), np.roll((330, 3, 2), axis)
    fixed = np.zeros(nodal(shape), bool)
    beam = np.moveaxis(fixed, axis, 0)
    beam[0], beam[100, 0, 0, 0], beam[:, 0, :, 1] = True, True, True
    problem = topopt.Problem(shape.tolist(), fixed, rng.normal(size=fixed.shape))
    assert_solved(problem, rng.uniform(0.5, 1, shape), 1e-5, device=device)


@pytest.mark.slow
def test_a_beam_whose_rounding_exceeds_the_tolerance_is_still_analysed():
    with pytest.raises(pk.ConvergenceError, match="what rounding leaves"):
        topopt.solve(problem := cantilever((2000, 4, 4)), 1, tol=1e-6)
    assert 1e-6 < topopt.solve(problem, 1).residual < 1e-5
    tip = topopt.analyse(problem, 1).cases[0].max_displacement
    assert tip == pytest.approx(5 * 2000**3 / (3 * 4**4 / 12), rel=0.05)


@pytest.mark.slow
def test_a_black_and_white_design(device):
    shape = (64, 32, 12)
    assert_solved(cantilever(shape), truss(shape), most=60, device=device)


def test_designs_that_no_coarse_grid_resolves_are_still_solved(best):
    """The steps have no target here: plates are slit by one cube, or a beam is cut through."""
    problem = cantilever(shape := (32, 16, 12))
    for density in (truss(shape, slits=True), np.indices(shape)[0] != 14, 0):
        solution = topopt.solve(problem, density, tol=1e-4, device=best)
        assert true_residual(problem, density, solution.displacement) <= 1e-4


@settings(max_examples=25)
@given(st.tuples(*[st.integers(1, 11)] * 3), st.integers(0, 999), st.sampled_from([0.02, 0.3, 0.9]))
def test_any_grid_and_any_supports(best, shape, seed, share):
    rng = np.random.default_rng(seed)
    fixed = rng.random(nodal(shape)) < share
    fixed[0, :2, :2] = True
    problem, density = topopt.Problem(shape, fixed, rng.normal(size=fixed.shape)), rng.random(shape)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "sizes_for", lambda profile: grids.Sizes(40, 0, 0))
        solution = assert_solved(problem, 0.2 + 0.8 * density, most=40, device=best)
    if not fixed.all():
        assert solution.compliance == pytest.approx(analyse(problem, 0.2 + 0.8 * density)[0])


@pytest.mark.parametrize(
    "name", ["cpu", *(pytest.param(n, marks=pytest.mark.slow) for n in ("arc-a770", "rdna3"))]
)
def test_other_devices_kernels(name, disguise, intel, many_levels):
    """The first two have no float64, and the last no sub-groups."""
    profile = replace(intel.profile, fp64=False) if name == "cpu" else stored_profiles()[name]
    if name == "rdna3":
        profile = replace(profile, subgroups="none")
    device = disguise(replace(profile, large_buffer_option=""))
    problem, rng = cantilever(shape := (17, 9, 2)), np.random.default_rng(0)
    density = rng.uniform(0.3, 1, shape)
    density[3, 3] = 0
    solution = assert_solved(problem, density, 1e-9, 40, 3.7, device=device)
    assert solution.compliance == pytest.approx(analyse(problem, density, 3.7)[0], rel=1e-10)
    ours, usual = (
        topopt.optimize(problem, 0.4, max_iterations=2, device=d) for d in (device, intel)
    )
    assert ours.density == pytest.approx(usual.density, abs=1e-4)


@pytest.mark.parametrize("shape", [(12, 6, 8), (11, 7, 5)])
def test_octants_give_the_cycle_that_a_stencil_gives(shape, device, many_levels, monkeypatch):
    """In chunks of two planes, beside supports between the coarse nodes."""
    fixed, rng = np.zeros(nodal(shape), bool), np.random.default_rng(0)
    fixed[0, :3], fixed[7, 3, 1, 1] = True, True
    loads = rng.normal(size=fixed.shape)
    density, steps = rng.random(shape) ** 2 + 0.01, []
    monkeypatch.setattr(grids, "_THINNEST_CHUNK", 2)
    for most in (0, 1):
        monkeypatch.setattr(grids, "_MOST_HELD", most)
        problem = topopt.Problem(shape, fixed, loads)
        steps.append(
            topopt.solve(problem, density.clip(max=1), tol=0.3, device=device).displacement
        )
    assert 0 < np.abs(steps[0] - steps[1]).max() < 1e-4 * np.abs(steps[0]).max()


def test_a_solver_that_is_used_again_remembers_nothing(best, monkeypatch):
    more = {"material_density": 1, "gravity": [0, 1, 0]}
    problem, density = (
        cantilever((9, 5, 4), **more),
        np.random.default_rng(0).uniform(0.3, 1, (9, 5, 4)),
    )
    first = topopt.solve(cantilever((9, 5, 4), **more), density, device=best)
    topopt.solve(problem, 1, penalty=2, device=best)
    monkeypatch.delattr("portable_kernels.topopt.solver.analysis.Solver")
    again = topopt.solve(problem, density, device=best)
    assert np.array_equal(again.displacement, first.displacement)


def test_no_double_is_left_without_float64():
    program = kernels.Kernels(Slab((40, 40, 40)), 0, 0.3, stored_profiles()["arc-a770"]).programs[
        ""
    ]
    assert "prelude/wide_pair.cl" in [part.file for part in program.parts]
    assert dict(program.constants)["HAS_FP64"] is False


@pytest.mark.parametrize(("shape", "index"), [((640, 320, 320), "int"), ((800, 400, 400), "long")])
def test_indices_have_32_bits_while_the_largest_stencil_fits(shape, index):
    program = kernels.Kernels(Slab(shape), 0, 0.3, stored_profiles()["h100"]).programs[""]
    assert dict(program.constants)["INDEX"] == index


def test_no_load(device):
    loads = np.zeros(nodal(shape := (4, 3, 2)))
    loads[0] = 5  # the supports take these
    solution = topopt.solve(cantilever(shape, loads=loads), 0.5, device=device, start=loads + 1)
    assert not solution.displacement.any()
    assert (solution.compliance, solution.residual, solution.iterations) == (0, 0, 0)


def test_a_warm_start_saves_steps_and_the_bits_repeat(best):
    problem, density = cantilever(shape := (32, 16, 8), young=7.0), 0.1 + 0.9 * truss((32, 16, 8))
    first = topopt.solve(problem, density, device=best)
    assert np.array_equal(
        topopt.solve(problem, density, device=best).displacement, first.displacement
    )
    assert topopt.solve(problem, density, device=best, start=first.displacement).iterations == 0
    near = density * np.random.default_rng(0).uniform(0.9999, 1, shape)
    assert_solved(problem, near, most=first.iterations - 2, device=best, start=first.displacement)


def test_a_tolerance_out_of_reach(device):
    with pytest.raises(pk.ConvergenceError, match=r"tol=1e-20: after \d\d? steps"):
        topopt.solve(cantilever((16, 8, 4)), 0.5, tol=1e-20, device=device)


@given(st.tuples(*[st.integers(1, 300)] * 3))
def test_every_level_interpolates_linear_functions(shape):
    places = [np.arange(n + 1.0) for n in shape]
    for transfer in grids.hierarchy(shape, [0, shape[0]], 0, 0, grids.Sizes(40, 0, 0))[1]:
        for axis, (hat, parent) in enumerate(zip(*transfer, strict=True)):
            kept = places[axis][hat["centre"]]
            low, high = kept[parent["below"]], kept[parent["below"] + 1]
            assert low + parent["share"] * (high - low) == pytest.approx(places[axis], abs=1e-4)
            assert np.diff(kept).max() <= 3 * np.diff(kept).min()
            places[axis] = kept


@given(st.sets(st.tuples(*[st.integers(0, 2)] * 4), min_size=3, max_size=9))
def test_supports_hold_exactly_if_no_rigid_motion_fits(held):
    fixed = np.zeros((3, 3, 3, 3), bool)
    fixed[tuple(np.transpose(list(held)))] = True
    motions = [[*np.eye(3)[c], *np.cross(point, np.eye(3)[c])] for *point, c in held]
    if np.linalg.matrix_rank(motions) == 6:
        assert topopt.Problem((2, 2, 2), fixed, fixed * 0.0).shape == (2, 2, 2)
    else:
        with pytest.raises(pk.InputError, match="rigid motion"):
            topopt.Problem((2, 2, 2), fixed, fixed * 0.0)


ON_CPU, ON_GPU = (grids.Sizes(*limits) for limits in ((640, 0, 0), (2048, 0, 50_000)))


@pytest.mark.parametrize(("sizes", "limits"), [(ON_CPU, 0), (ON_GPU, 0), (ON_CPU, 2)])
def test_the_memory_stated_is_the_memory_taken(sizes, limits, best, monkeypatch):
    monkeypatch.setattr(kernels, "sizes_for", lambda profile: sizes)
    more = {"material_density": 1, "gravity": [0, 1, 0], "print_direction": "z"}
    more["design_space"] = np.ones(shape := (80, 41, 40), bool)
    problem, resident = cantilever(shape, **more if limits else {}), OpenCLResident(best)
    both = {"max_stress": 1, "max_displacement": 1}
    settings = optimizer.Settings(0.3, [topopt.Stage(1)], 0.01, 1e-5, optimizer.Rules(), both)
    (optimizer.Lightest if limits else optimizer.Stiffest)(problem, settings, resident)
    stated = memory.needed(Slab(shape), problem._needs(limits), sizes)[0]
    assert resident.allocated <= stated <= resident.allocated + 2**20
    assert memory.needed(Slab((640, 320, 320)), memory.Needs(), ON_GPU)[0] <= 190 * 640 * 320 * 320


def test_a_problem_that_does_not_fit(disguise, intel):
    small = disguise(replace(intel.profile, max_allocation=2**20))
    with pytest.raises(pk.DeviceError, match=r"needs \d+ MiB .* largest buffer"):
        topopt.solve(cantilever((60, 40, 20)), 0.5, device=small)
    with pytest.raises(pk.InputError, match="GiB of device memory"):
        topopt.Problem((5000, 5000, 5000), None, None)


def test_a_problem_does_not_change():
    problem = cantilever((2, 2, 2))
    for name in ("shape", "fixed", "loads", "young", "poisson", "element_size", "solid", "void"):
        with pytest.raises(AttributeError, match=f"make a new one with another {name}"):
            setattr(problem, name, None)


HINGE = np.zeros((3, 3, 3, 3), bool)
HINGE[0, 0] = True


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fixed": HINGE}, "rotation about an axis along z"),
        ({"fixed": HINGE & [True, False, True]}, "nothing is fixed along y"),
        ({"fixed": HINGE[0]}, "fixed has shape"),
        ({"loads": np.zeros((0, 3, 3, 3, 3))}, "at least one load case"),
        ({"loads": np.where(HINGE, np.nan, 0)}, r"loads is nan at \[0, 0, 0, 0\]"),
        ({"young": 0}, "young=0"),
        ({"element_size": np.inf}, "element_size=inf"),
        ({"poisson": "0.3"}, "poisson='0.3'"),
        ({"solid": HINGE[:2, :2, :2, 0], "void": np.ones((2, 2, 2), bool)}, "overlap"),
        ({"density": 1.5}, "density is 1.5"),
        ({"density": np.where(HINGE[:2, :2, :2, 0], np.nan, 1)}, r"density\[0, 0, 0\] is nan"),
        ({"density": np.ones(8)}, "density has shape"),
        ({"tol": 0}, "tol=0"),
        ({"penalty": -1}, "penalty=-1"),
        ({"start": np.zeros(81)}, "start has shape"),
    ],
)
def test_bad_arguments(changes, message):
    solving = {"density": 0.5} | {k: v for k, v in changes.items() if k in SOLVE_KEYS}
    making = {k: v for k, v in changes.items() if k not in SOLVE_KEYS}
    with pytest.raises(pk.InputError, match=message):
        topopt.solve(cantilever((2, 2, 2), **making), **solving)


SOLVE_KEYS = ("density", "tol", "penalty", "start")
