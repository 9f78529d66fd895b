"""`topopt.optimize`: its filter, its sensitivities, its designs and its checkpoints."""

import json
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from fem_harness import nodal
from hypothesis import given, settings
from hypothesis import strategies as st
from topopt_harness import analyse, cantilever, filter_matrix, physical, simp

import portable_kernels as pk
from portable_kernels import topopt
from portable_kernels.backends.opencl.resident import OpenCLResident
from portable_kernels.topopt import Stage
from portable_kernels.topopt.optimizer import stiffest
from portable_kernels.topopt.optimizer.criteria import Criteria
from portable_kernels.topopt.optimizer.design import Design
from portable_kernels.topopt.solver.cg import Solver


def design_of(problem, variables, device):
    solver = Solver(problem, OpenCLResident(device))
    design = Design(problem, solver.space)
    solver.space.device.write(design.variables, variables.astype(np.float32))
    return solver, design


def bracket(shape=(12, 6, 3)):
    """Two load cases of different sizes, a solid region and a hole."""
    loads, solid, void = np.zeros((2, *nodal(shape))), np.zeros(shape, bool), np.zeros(shape, bool)
    loads[0, -1, 0, :, 1], loads[1, -1, 1, 1, 2] = -30, 7
    solid[-1, :2], void[3:5, 2:4] = True, True
    return cantilever(shape, loads=loads, solid=solid, void=void, young=70.0, element_size=2.0)


def test_the_filter_stops_at_the_edge(device):
    impulse = np.zeros((3, 3, 3))
    impulse[0, 0, 0] = 1
    design = design_of(cantilever((3, 3, 3)), impulse, device)[1]
    design.filter(Stage(1))
    assert design.read(design.density)[0, 0, 0] == pytest.approx(0.460496, abs=1e-6)


@settings(max_examples=20)
@given(st.tuples(st.integers(1, 5), st.integers(1, 5), st.integers(1, 19)), st.floats(0.5, 6))
def test_the_filter_and_its_adjoint(best, shape, radius):
    x, y = np.random.default_rng(0).random((2, *shape))
    design, matrix = design_of(cantilever(shape), x, best)[1], filter_matrix(shape, radius)
    volume = design.filter(Stage(1, filter_radius=radius))
    assert design.read(design.density).ravel() == pytest.approx(matrix @ x.ravel(), abs=2e-6)
    assert volume == pytest.approx(np.mean(matrix @ x.ravel()), abs=2e-6)
    design._device.write(design.gradient, y.astype(np.float32))
    design.pull_back(Stage(1, filter_radius=radius), design.next)
    assert design.read(design.next).ravel() == pytest.approx(y.ravel() @ matrix, abs=2e-6)


@pytest.mark.parametrize(
    "stage", [Stage(1), Stage(1, 2.5, 6.0, 0.2, 2.2)], ids=["plain", "projected"]
)
def test_sensitivities_against_finite_differences(stage, device):
    problem, rng = bracket(), np.random.default_rng(0)
    x = rng.uniform(0.3, 0.8, problem.shape).astype(np.float32).astype(float)
    solver, design = design_of(problem, x, device)
    design.filter(stage)
    solver.set_density(design.density, stage.penalty, is_wide=False)
    for number in range(2):
        solver.solve(number, 1e-9)
    criteria = Criteria(problem, solver, design)
    criteria.differentiate(stage, [case.unit**2 / 140 for case in problem._cases])
    sensitivities, volume_gradient = (
        design.read(criteria.sensitivities),
        design.read(design.volume_gradient),
    )
    for cube in [(0, 0, 0), (2, 3, 1), (10, 1, 2), (11, 5, 2), (6, 2, 0)]:
        step = np.zeros(problem.shape)
        step[cube] = 1e-4
        more, less = (physical(problem, x + sign * step, stage) for sign in (1, -1))
        slope = analyse(problem, more, stage.penalty)[0] - analyse(problem, less, stage.penalty)[0]
        assert -sensitivities[cube] == pytest.approx(slope / 2e-4, rel=1e-4)
        assert volume_gradient[cube] == pytest.approx(np.sum(more - less) / 2e-4, rel=1e-4)


def test_it_follows_simp_in_float64(device):
    problem, steps = cantilever((16, 7, 3)), []
    result = topopt.optimize(problem, 0.35, max_iterations=8, callback=steps.append, device=device)
    density, compliances = simp(problem, 0.35, 1.5, 8)
    assert [step.compliance for step in steps] == pytest.approx(compliances, rel=1e-4)
    assert result.density == pytest.approx(density, abs=1e-3)
    assert result.compliance == pytest.approx(analyse(problem, result.density.astype(float))[0])
    assert (result.history, result.converged) == (steps, False)
    assert [step.iteration for step in steps] == list(range(1, 9))


@pytest.mark.slow
def test_top3ds_cantilever(best):
    result = topopt.optimize(cantilever((60, 20, 4)), 0.3, device=best)
    assert result.compliance == pytest.approx(2416, rel=0.01)
    assert result.density.mean() == pytest.approx(0.3, abs=1e-5)
    assert max(step.residual for step in result.history) <= 1e-5
    assert topopt.solve(cantilever((60, 20, 4)), result.density, device=best).iterations <= 60


def test_projection_ends_black_and_white_and_keeps_the_regions(best):
    problem = bracket((24, 12, 4))
    result = topopt.optimize(problem, 0.4, projection=True, device=best)
    density = result.density
    assert result.converged
    assert result.history[-1].change <= 0.01
    assert density.mean() == pytest.approx(0.4, abs=1e-5)
    assert np.mean(4 * density * (1 - density)) < 0.05
    assert (density[problem.solid].min(), density[problem.void].max()) == (1, 0)


def test_a_load_must_act_on_a_free_unknown():
    for on_support in (0, 1):
        loads = np.zeros((5, 4, 3, 3))
        loads[0] = on_support
        with pytest.raises(pk.InputError, match="no load acts on a free unknown"):
            topopt.optimize(cantilever((4, 3, 2), loads=loads), 0.3)


RUINOUS = [Stage(1), Stage(9, beta=1024, move=0.1), Stage(12, beta=2)]


def test_a_ruinous_stage_is_backed_off_also_across_a_checkpoint(best, tmp_path):
    def run(iterations, **more):
        return topopt.optimize(
            cantilever((16, 8, 2)), 0.2, schedule=RUINOUS, max_iterations=iterations, **more
        )

    whole = run(14)
    assert [step.beta for step in whole.history] == [0] * 14
    assert whole.history[8].compliance == pytest.approx(whole.history[7].compliance)
    assert whole.compliance < whole.history[7].compliance
    for iterations in (8, 10, 14):
        resumed = run(iterations, checkpoint=tmp_path / "state")
    assert (resumed.history, resumed.compliance) == (whole.history, whole.compliance)


def test_a_higher_penalty_is_no_ruin(best):
    schedule = [Stage(1, penalty=1, move=0.01), Stage(3, penalty=4, move=0.01)]
    result = topopt.optimize(cantilever((12, 6, 3)), 0.1, schedule=schedule, max_iterations=4)
    assert [step.penalty for step in result.history] == [1, 1, 4, 4]
    assert result.history[2].compliance > 100 * result.history[1].compliance


@pytest.mark.parametrize("beta", [0, 1, 64])
def test_the_first_design_has_the_volume(beta, best):
    for problem in (bracket(), cantilever((12, 6, 3))):
        schedule = [Stage(1, beta=beta, filter_radius=2.5)]
        result = topopt.optimize(problem, 0.3, schedule=schedule, max_iterations=0, device=best)
        assert result.density.mean() == pytest.approx(0.3, rel=1e-4)


@pytest.mark.parametrize(("region", "volume"), [("solid", 0.27), ("void", 0.73)])
def test_a_volume_that_the_filter_puts_out_of_reach_is_refused(region, volume, best):
    layer = np.zeros((12, 8, 2), bool)
    layer[:8, 3:6] = True
    problem, stage = cantilever(layer.shape, **{region: layer}), Stage(3, filter_radius=3)
    bound = physical(problem, 1.0 * (layer if region == "solid" else ~layer), stage).mean()
    with pytest.raises(pk.InputError, match=f"radius of 3 elements.* {bound:.4g}"):
        topopt.optimize(problem, volume, schedule=[Stage(1, filter_radius=1), stage], device=best)


@pytest.mark.parametrize(
    ("hole", "message"),
    [
        (np.s_[3:5], r"cuts the load at \(16, 0, 0\) off from every support"),
        (np.s_[-1, 0], r"load at \(16, 0, 0\) has only void"),
        (np.s_[0, :, 1:], None),
        (np.s_[0, 1:], "a rotation about an axis along z"),
    ],
)
def test_a_load_needs_material_all_the_way_to_its_supports(hole, message):
    void, fixed = np.zeros((8, 4, 2), bool), np.zeros((9, 5, 3, 3), bool)
    void[hole], fixed[0, 1:] = True, True
    problem = cantilever(void.shape, fixed=fixed, void=void, element_size=2.0)
    with pytest.raises(pk.InputError, match=message) if message else nullcontext():
        assert topopt.optimize(problem, 0.4, max_iterations=1).compliance < 1e6


@pytest.mark.parametrize(("volume", "move"), [(0.3, 0.001), (0.005, 0.2)])
def test_small_steps_are_not_taken_for_convergence(volume, move, best):
    result = topopt.optimize(
        cantilever((12, 6, 3)), volume, move=move, max_iterations=3, device=best
    )
    assert result.history[0].change <= 0.01
    assert not result.converged


def test_a_run_off_its_volume_has_not_converged(best, monkeypatch):
    """Optimality criteria never raise a variable from zero."""
    stuck = np.ones((12, 6, 3), np.float32)
    stuck[:, 3:] = 0
    monkeypatch.setattr(stiffest, "variables_of", lambda *_: stuck)
    result = topopt.optimize(cantilever(stuck.shape), 0.7, max_iterations=3, device=best)
    assert (result.history[-1].change, result.converged) == (0, False)


SCHEDULE = [Stage(1, 2, 1, 0.2, 2.0), Stage(3, 3, 4, 0.1, 1.5, damped=True)]


def test_a_run_goes_on_from_its_checkpoint_bit_for_bit(device, tmp_path):
    def run(iterations, **more):
        return topopt.optimize(
            bracket(), 0.4, schedule=SCHEDULE, max_iterations=iterations, device=device, **more
        )

    def interrupt(step):
        if step.iteration == 5:
            raise KeyboardInterrupt

    whole, path, steps = run(7), tmp_path / "state", []
    run(2, checkpoint=path)
    with pytest.raises(KeyboardInterrupt):
        run(7, checkpoint=str(path), callback=interrupt)
    for _ in range(2):
        resumed = run(7, checkpoint=path, callback=steps.append)
        assert np.array_equal(resumed.density, whole.density)
        assert (resumed.history, resumed.compliance) == (whole.history, whole.compliance)
    assert [step.iteration for step in steps] == [6, 7]
    assert list(tmp_path.iterdir()) == [path]


def test_a_checkpoint_moves_between_doubles_and_pairs(intel, disguise, tmp_path):
    pairs, path = disguise(replace(intel.profile, fp64=False)), tmp_path / "state"
    for count, device in enumerate((intel, pairs, intel), 1):
        result = topopt.optimize(
            bracket(), 0.4, max_iterations=count, checkpoint=path, device=device
        )
    whole = topopt.optimize(bracket(), 0.4, max_iterations=3, device=intel)
    assert result.density == pytest.approx(whole.density, abs=1e-4)


@pytest.mark.parametrize(
    "later", [{}, {"version": 2, "rules": [True, True], "retreats": [], "best": None}]
)
def test_a_checkpoint_of_an_earlier_version_opens(tmp_path, later):
    """This writes each format from its description. It must keep passing as it is."""
    header = {"format": "portable-kernels topopt checkpoint", "version": 1, "converged": False}
    header |= later
    header |= {
        "pairs": False,
        "problem": "4e4b045e642ea144e4090fc46d9adccd966ed73c5a3d9bfd5db2cdeb74e84189",
    }
    header["settings"] = {"volume_fraction": 0.5, "schedule": [[1, 3.0, 0.0, 0.2, 1.5, False]]}
    header["settings"] |= {"stop_change": 0.01, "tol": 1e-5}
    np.savez(
        path := tmp_path / "old.npz",
        header=json.dumps(header),
        history=[[1.0, 9.5, 0.5, 0.2, 3.0, 1e-6, 3.0, 0.0]],
        variables=np.full((8, 4, 2), 0.5, np.float32),
        reaches=np.zeros((8, 4, 2), np.float32),
        displacement0=np.zeros((9, 5, 3, 3)),
    )
    first, second = topopt.optimize(
        cantilever((8, 4, 2)), 0.5, max_iterations=2, checkpoint=path
    ).history
    assert first == topopt.Step(1, 9.5, 0.5, 0.2, 3, 1e-6, 3.0, 0.0)
    assert second.compliance == pytest.approx(1394.841464)


def test_a_checkpoint_that_does_not_fit_is_left_alone(tmp_path):
    path = tmp_path / "state.npz"
    topopt.optimize(bracket(), 0.4, max_iterations=1, checkpoint=path)
    whole = path.read_bytes()
    with np.load(path) as archive:
        header = json.dumps(json.loads(str(archive["header"])) | {"version": 4})
        np.savez(tmp_path / "newer.npz", **dict(archive) | {"header": header})
    for content, problem, volume, message in [
        (whole, cantilever((12, 6, 3)), 0.4, "another problem"),
        (whole, bracket(), 0.5, "volume_fraction=0.4, not 0.5"),
        (whole[: len(whole) // 2], bracket(), 0.4, "damaged"),
        (whole[:3000] + bytes(99) + whole[3099:], bracket(), 0.4, "damaged"),
        (whole[:-3] + b"\x7f" + whole[-2:], bracket(), 0.4, "damaged"),
        (b"my notes", bracket(), 0.4, "no checkpoint"),
        ((tmp_path / "newer.npz").read_bytes(), bracket(), 0.4, "format version 4"),
    ]:
        path.write_bytes(content)
        with pytest.raises(pk.InputError, match=message):
            topopt.optimize(problem, volume, checkpoint=path)
        assert path.read_bytes() == content
    path.write_bytes(whole)
    with pytest.raises(pk.InputError, match=r"made with penalty=3\.0, not 4\.0;"):
        topopt.optimize(bracket(), 0.4, penalty=4, checkpoint=path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"volume_fraction": 0}, "volume_fraction=0"),
        ({"volume_fraction": 30}, "at most 1"),
        ({"volume_fraction": 0.01}, "must be above 0.027"),
        ({"volume_fraction": 1}, "at most 0.944"),
        ({"filter_radius": 1e9}, "at most 32"),
        ({"penalty": 0.5}, "at least 1"),
        ({"projection": "yes"}, "True or False"),
        ({"max_iterations": 2.5}, "whole number"),
        ({"callback": 3}, "function"),
        ({"penalty": 100}, "at most 10"),
        ({"tol": 1}, "at most 0.5"),
        ({"schedule": [Stage(1)], "penalty": 5}, "a schedule replaces"),
        ({"move": 0}, "move=0"),
        ({"schedule": [Stage(2)]}, "rise from 1"),
        ({"schedule": [(1, 3)]}, "list of topopt.Stage"),
        ({"schedule": [Stage(1, beta=-1)]}, "beta=-1"),
        ({"checkpoint": "/no/such/folder/file"}, "folder that exists"),
        ({"problem": "cantilever"}, "pass a topopt.Problem"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(pk.InputError, match=message):
        topopt.optimize(**{"problem": bracket(), "volume_fraction": 0.4} | changes)
