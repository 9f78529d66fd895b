"""Whole runs of the command on an engineer's files: what it says is true of the STL it writes."""

import errno
import json
import os

import harness
import numpy as np
import pytest
from topopt_harness import is_inside

import portable_kernels as pk
from portable_kernels import topopt
from portable_kernels.backends.resident import Resident
from portable_kernels.topopt.io import formats
from portable_kernels.topopt.optimizer.criteria import Criteria

trimesh, spatial = harness.need("trimesh"), harness.need("scipy.spatial")
harness.need("matplotlib")

pytestmark = pytest.mark.slow

PROBLEMS = harness.ROOT / "tests" / "problems"
SMALL = "topopt cantilever --shape 12,6,3 --iterations 8 --json --out"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("name", "compliance"), [("hook", 11.3), ("drone_arm", 37), ("shelf", 11), ("two_loads", 2800)]
)
def test_a_file_ends_as_one_part_that_carries_its_loads(cli, tmp_path, name, compliance):
    status, text, errors = cli("topopt --json --out", tmp_path, PROBLEMS / f"{name}.toml")
    report, (problem, volume, _) = json.loads(text), topopt.load(PROBLEMS / f"{name}.toml")
    part, size = report["part"], problem.element_size
    assert (status, report["converged"], f"{name}.toml:" in errors) == (0, True, False)
    assert (part["pieces"], part["carries_loads"]) == (1, True)
    assert 0.85 * compliance < part["cases"][0]["compliance"] < compliance

    mesh = trimesh.load(tmp_path / "design.stl").apply_scale(1 / size)
    assert (mesh.is_volume, mesh.body_count) == (True, 1)
    assert mesh.volume / problem.void.size == pytest.approx(volume, rel=0.002)
    assert part["volume_fraction"] == pytest.approx(volume, rel=0.002)
    loaded = np.argwhere((problem.loads * ~problem.fixed).any(axis=-1))
    assert spatial.KDTree(mesh.vertices).query(loaded)[0].max() < 0.02
    if problem.void.any():
        places = np.argwhere(problem.void)
        low, high = places.min(axis=0) + 1e-3, places.max(axis=0) + 1 - 1e-3
        points = np.concatenate([mesh.vertices, mesh.triangles_center])
        assert not ((low < points) & (points < high)).all(axis=1).any()
        assert not is_inside(mesh, [low, high]).any()


def test_a_loaded_face_that_stays_grey_becomes_solid(tmp_path):
    problem, _, options = topopt.load(PROBLEMS / "shelf.toml")
    whole = topopt.optimize(problem, 0.12, **options)
    assert (whole.converged, whole.density[:, -1].min()) == (True, 1)
    assert topopt.analyse(problem, whole.density).cases[0].compliance < whole.compliance
    for count in (24, 25, 27, 29):
        options["max_iterations"] = count
        resumed = topopt.optimize(problem, 0.12, **options, checkpoint=tmp_path / "state")
    assert resumed.history == whole.history[:29]


def test_a_part_that_does_not_carry_its_load_is_a_failure(cli, tmp_path):
    line = "topopt cantilever --shape 32,16,8 --volume-fraction 0.03 --projection --out"
    status, text, errors = cli(line, tmp_path, "--json")
    report = json.loads(text)
    assert (status, report["converged"], report["part"]["carries_loads"]) == (1, False, False)
    assert report["part"]["cases"][0]["compliance"] is None
    assert "not carry the load at (32, 0, " in errors
    assert "raise the volume fraction" in errors
    pieces = trimesh.load(tmp_path / "design.stl").split(only_watertight=False)
    assert report["pieces"] == report["part"]["pieces"] == len(pieces) > 1
    status, text, _ = cli(line, tmp_path, "--resume")
    assert (status, text.startswith("Not converged")) == (1, True)


def test_a_part_that_barely_joins_is_reported_as_its_stl_shows(cli, tmp_path):
    """With so little material, the device's rounding decides whether the part holds together."""
    line = "topopt cantilever --shape 32,16,8 --volume-fraction 0.05 --projection --json --out"
    status, text, _ = cli(line, tmp_path)
    report = json.loads(text)
    pieces = trimesh.load(tmp_path / "design.stl").split(only_watertight=False)
    assert report["pieces"] == report["part"]["pieces"] == len(pieces)
    at_the_load = [piece for piece in pieces if piece.bounds[1, 0] == 32]
    assert at_the_load
    is_carried = all(piece.bounds[0, 0] == 0 for piece in at_the_load)
    assert report["converged"] == report["part"]["carries_loads"] == is_carried
    assert status == (0 if is_carried else 1)


def test_a_stage_that_ruins_the_boom_is_backed_off(cli, tmp_path):
    status, text, _ = cli("topopt --iterations 63 --out", tmp_path, PROBLEMS / "boom.toml")
    assert (status, "At iteration 61 a stage ruined the design" in text) == (0, True)
    history = np.genfromtxt(tmp_path / "history.csv", delimiter=",", names=True)
    assert history["compliance"][-1] < history["compliance"][59] < 3300
    assert history["beta"][-1] == 8
    volume = trimesh.load(tmp_path / "design.stl").volume
    assert volume == pytest.approx(0.2 * 1500 * 20 * 20, rel=0.02)


@pytest.mark.parametrize("fault", [pk.ConvergenceError, pk.DeviceError, MemoryError, "lost"])
def test_the_best_design_is_exported_after_a_failure(cli, tmp_path, monkeypatch, fault):
    update, calls = Criteria.update, []

    def lost(*arguments):
        raise pk.DeviceError("it broke")

    def failing(*arguments):
        calls.append(None)
        if len(calls) < 5:
            return update(*arguments)
        if fault == "lost":
            monkeypatch.setattr(Resident, "read", lost)
            lost()
        raise fault("it broke")

    monkeypatch.setattr(Criteria, "update", failing)
    status, text, errors = cli(SMALL, tmp_path)
    report = json.loads(text)
    assert (status, report["converged"], "it broke" in errors) == (1, False, True)
    assert sorted(report["files"].values()) == sorted(map(str, tmp_path.iterdir()))
    assert trimesh.load(tmp_path / "design.stl").volume == pytest.approx(0.3 * 216, rel=0.02)
    monkeypatch.undo()
    history = topopt.optimize(topopt.load("cantilever", (12, 6, 3)).problem, 0.3, max_iterations=5)
    compliances = [step.compliance for step in history.history]
    assert report["compliance"] in (compliances[:4] if fault == "lost" else compliances[4:])


@pytest.mark.parametrize("where", ["checkpoint", "stl"])
def test_a_full_disk_leaves_the_old_results(cli, tmp_path, monkeypatch, where):
    def full(*arguments, **keywords):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    assert cli(SMALL, tmp_path)[0] == 0
    before = contents(tmp_path)
    monkeypatch.setattr(*((np, "save") if where == "checkpoint" else (formats, "write_stl")), full)
    status, _, errors = cli(SMALL, tmp_path, "--overwrite", "--penalty", 2)
    assert (status, "cannot be written: No space" in errors) == (1, True)
    assert contents(tmp_path).items() >= before.items()
    monkeypatch.undo()
    way = "--overwrite" if where == "checkpoint" else "--resume"
    assert cli(SMALL, tmp_path, way, "--penalty", 2)[0] == 0
    after = contents(tmp_path)
    assert after.keys() == before.keys()
    assert not after.items() & before.items()


def test_a_size_that_is_no_whole_number_of_elements(cli, tmp_path):
    (tmp_path / "a.toml").write_text(
        "[domain]\nsize = [41, 20, 12.7]\nelement_size = 4\n[optimize]\nvolume_fraction = 0.5\n"
        "[[support]]\nbox = { x = 0 }\n[[load]]\nbox = { x = 41, y = 0 }\nforce = [0, -9, 0]\n"
    )
    status, text, errors = cli("topopt --json --out", tmp_path, tmp_path / "a.toml")
    report, mesh = json.loads(text), trimesh.load(tmp_path / "design.stl")
    assert (status, report["shape"], report["part"]["carries_loads"]) == (0, [11, 5, 4], True)
    assert "padded with void and the part ends at x = 40 and z = 12" in errors
    assert mesh.bounds[1].tolist() == [40, 20, 12]
    assert mesh.volume / (41 * 20 * 12.7) == pytest.approx(report["part"]["volume_fraction"])
    assert report["part"]["volume_fraction"] == pytest.approx(0.5, rel=0.01)


@pytest.mark.filterwarnings("ignore:.*padded")
def test_the_padding_does_not_change_the_design(tmp_path):
    def run(thickness, **more):
        text = (PROBLEMS / "two_loads.toml").read_text().replace("24]", f"{thickness}]")
        (tmp_path / "a.toml").write_text(text)
        problem = topopt.load(tmp_path / "a.toml").problem
        return topopt.optimize(problem, 0.3 * 16 / thickness, max_iterations=5, **more).density

    padded = run(16.1, checkpoint=tmp_path / "state")
    assert padded == pytest.approx(np.pad(run(16), [(0, 0), (0, 0), (0, 1)]), abs=1e-4)
    with pytest.raises(pk.InputError, match="another problem"):
        run(17, checkpoint=tmp_path / "state")


def test_a_design_has_its_volume_wherever_the_run_stops(tmp_path):
    problem, _, options = topopt.load(PROBLEMS / "shelf.toml", (20, 10, 5))
    options |= {"projection": True, "checkpoint": tmp_path / "state"}
    for count in (25, 26, 31, 200):
        result = topopt.optimize(problem, 0.15, **options | {"max_iterations": count})
        assert result.density.mean() == pytest.approx(0.15, rel=0.01)
    assert result.converged


def test_a_radius_that_was_meant_in_elements(cli, tmp_path):
    line = "topopt --iterations 1 --filter-radius 1.5 --out"
    errors = cli(line, tmp_path, PROBLEMS / "two_loads.toml")[2]
    assert "warning: --filter-radius = 1.5 is a length, and with elements of 4" in errors
