"""`portable-kernels topopt`, from its arguments to its files."""

import json
import os
import signal
import subprocess
import sys
import time

import harness
import numpy as np
import pytest

harness.need("matplotlib")

import portable_kernels as pk  # noqa: E402
from portable_kernels import topopt  # noqa: E402
from portable_kernels.cli.main import main  # noqa: E402
from portable_kernels.cli.topopt import run as topopt_run  # noqa: E402
from portable_kernels.topopt.io.folder import CHECKPOINT, RESULTS, claimed  # noqa: E402
from portable_kernels.topopt.io.load import load  # noqa: E402
from portable_kernels.topopt.io.presets import PRESETS  # noqa: E402

SMALL = "cantilever --shape 8,4,2 --iterations 3"
BRACKET = harness.ROOT / "examples" / "bracket.toml"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's signals")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "new [red]" / "out"


@pytest.fixture
def cli(monkeypatch, capsys, out):
    def cli(line, *more):
        words = ["topopt", "--out", out, *line.split(), *more]
        monkeypatch.setattr(sys, "argv", ["portable-kernels", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return cli


def contents(folder, names=None):
    return {name: (folder / name).read_bytes() for name in names or os.listdir(folder)}


def density_in(folder):
    return harness.need("meshio").read(folder / "design.vtk").cell_data["density"][0].ravel()


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset(cli, out, name):
    status, text, errors = cli(name, "--shape", "8,4,2", "--iterations", 3, "--json")
    report = json.loads(text)
    assert (status, report["iterations"], report["converged"]) == (0, 3, False)
    assert "iteration 1/3" in errors
    assert sorted(report["files"].values()) == sorted(map(str, out.iterdir()))
    assert density_in(out).mean() == pytest.approx(report["volume_fraction"])
    assert harness.need("trimesh").load(out / "design.stl").is_volume
    assert (out / "design.png").read_bytes().startswith(b"\x89PNG")
    assert len((out / "history.csv").read_text().splitlines()) == 4


def test_options_replace_a_files_settings(cli, out):
    line = "--shape 15,10,6 --iterations 2 --volume-fraction 0.3 --filter-radius 16 --penalty 2"
    status, text, _ = cli(line, "--no-projection", BRACKET)
    assert (status, "Not converged after 2 iterations" in text) == (0, True)
    problem = load(BRACKET, shape=(15, 10, 6)).problem
    wanted = topopt.optimize(problem, 0.3, filter_radius=2, penalty=2, max_iterations=2)
    np.testing.assert_array_equal(density_in(out), wanted.density.ravel("F"))
    assert harness.need("trimesh").load(out / "design.stl").bounds[1].tolist() == [120, 80, 48]


def test_stages(cli, out, tmp_path):
    path = tmp_path / "staged.toml"
    stages = "[[stage]]\nstart = 2\npenalty = 4\nbeta = 2\n"
    path.write_text(BRACKET.read_text().replace("projection = true", "") + stages)
    status, _, errors = cli("--shape 15,10,6 --penalty 2", path)
    assert (status, "--penalty cannot change the stages" in errors) == (2, True)
    assert cli("--shape 15,10,6 --iterations 2", path)[0] == 0
    history = np.genfromtxt(out / "history.csv", delimiter=",", names=True)
    assert history[["penalty", "beta"]].tolist() == [(3, 0), (4, 2)]


def test_a_terminal_gets_a_bar(cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    status, text, errors = cli(SMALL, "--json")
    assert (status, json.loads(text)["iterations"]) == (0, 3)
    assert ("3/3" in errors, "iteration 1/3" in errors) == (True, False)


def test_results_are_replaced_only_when_asked(cli, out):
    assert cli(SMALL, "--resume")[0] == 0
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    for more in ["", "--resume --penalty 2", "--overwrite --filter-radius 99"]:
        assert cli(f"{SMALL} {more}")[0] == 2
        assert contents(out) == before
    assert json.loads(cli(SMALL, "--resume", "--iterations", 5, "--json")[1])["resumed"]
    assert (out / "history.csv").read_bytes().startswith(before["history.csv"])
    assert cli(SMALL, "--overwrite", "--penalty", 2)[0] == 0
    assert contents(out)["design.vtk"] != before["design.vtk"]
    assert contents(out)["notes.txt"] == b"mine"


def test_a_run_that_fails_at_once_overwrites_nothing(cli, out):
    assert cli(SMALL)[0] == 0
    before = contents(out)
    status, _, errors = cli(SMALL, "--overwrite", "--tol", 1e-30)
    assert (status, "after 0 iteration" in errors, contents(out)) == (1, True, before)
    assert cli(SMALL, "--resume", "--tol", 1e-3, "--iterations", 4)[0] == 0


def test_a_surface_in_pieces_is_reported(cli, out, tmp_path):
    path = tmp_path / "islands.toml"
    path.write_text(
        "[domain]\nsize = [16, 4, 4]\nelement_size = 1\n[optimize]\nvolume_fraction = 0.28\n"
        "move = 0.01\nfilter_radius_in_elements = 1\n"
        "[[support]]\nbox = { x = 0 }\n[[load]]\nbox = { x = 16 }\nforce = [1, 0, 0]\n"
        "[[solid]]\nbox = { x = [0, 2] }\n[[solid]]\nbox = { x = [14, 16] }\n"
    )
    status, text, _ = cli("--iterations 1", path)
    pieces = harness.need("trimesh").load(out / "design.stl").body_count
    assert (status, f"in {pieces} separate pieces" in text) == (0, True)
    assert "It does not carry [[load]] 1 at (16, 0, 0)" in text


def test_resume_keeps_results_that_have_no_checkpoint(cli, out):
    out.mkdir(parents=True)
    (out / "design.stl").write_text("mine")
    status, _, errors = cli(SMALL, "--resume")
    assert (status, "design.stl" in errors, contents(out)) == (2, True, {"design.stl": b"mine"})


def test_two_runs_do_not_share_a_folder(cli, out):
    with claimed(out, resume=False, overwrite=False):
        for _ in range(2):  # a refused run leaves the lock as it is
            status, _, errors = cli(SMALL, "--overwrite")
            assert (status, "in use by another run" in errors) == (2, True)
    assert not out.exists()


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", pytest.param("SIGKILL", marks=pytest.mark.slow)])
def test_a_stopped_run_resumes_to_the_same_design(cli, out, tmp_path, name):
    line = "cantilever --shape 16,8,4 --iterations 25"
    assert cli(line, "--out", tmp_path / "whole")[0] == 0
    with subprocess.Popen(
        [sys.executable, "-m", "portable_kernels", "topopt", *line.split(), "--out", out],
        cwd=harness.ROOT,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        deadline = time.monotonic() + 200
        while child.poll() is None and time.monotonic() < deadline:
            if (out / CHECKPOINT).exists():
                break
            time.sleep(0.002)
        child.send_signal(signal.Signals[name])
        errors = child.communicate(timeout=60)[1]
    assert child.returncode == (130 if name == "SIGINT" else -9), errors
    assert ("--resume" in errors, "Traceback" in errors) == (name == "SIGINT", False)
    status, _, errors = cli(line, "--resume")
    assert (status, "Resuming" in errors) == (0, True)
    assert contents(out, RESULTS.values()) == contents(tmp_path / "whole", RESULTS.values())


def test_a_problem_too_large_is_refused_up_front(cli, out):
    status, text, errors = cli("mbb --shape 20000,20000,20000")
    assert (status != 0, text, "iB" in errors, out.parent.exists()) == (True, "", True, False)


def test_a_failed_solve(cli, monkeypatch, out):
    def fail(*arguments, **keywords):
        raise pk.ConvergenceError("the solve stalled")

    monkeypatch.setattr(topopt_run, "optimize", fail)
    status, text, errors = cli(SMALL, "--json")
    assert (status, text, "the solve stalled" in errors, out.exists()) == (1, "", True, False)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cantilver", "did you mean 'cantilever'?"),
        ("absent.toml", "absent.toml: it cannot be read"),
        (".", "cannot be read"),
        ("mbb --shape 8,4", "--shape '8,4'"),
        ("mbb --shape 8,0,4", "--shape '8,0,4'"),
        ("mbb --iterations 0", "--iterations"),
        ("mbb --volume-fraction nan", "--volume-fraction nan"),
        ("mbb --filter-radius -1", "--filter-radius -1"),
        ("mbb --penalty 0.5", "--penalty 0.5"),
        ("mbb --resume --overwrite", "only one"),
        ("mbb --device nothing", "nothing"),
        ("bridge --shape 8,4,2 --volume-fraction 0.1", "solid"),
    ],
)
def test_bad_input(cli, out, line, message):
    status, text, errors = cli(line)
    assert (status, text, out.exists()) == (2, "", False)
    assert message in errors


def test_out_is_a_file(cli):
    status, _, errors = cli(SMALL, "--out", __file__)
    assert (status, "is a file" in errors) == (2, True)


def test_only_this_command_needs_the_optional_packages(out):
    code = f"""
        import sys
        from portable_kernels.cli.main import main
        assert not {{"trimesh", "matplotlib", "portable_kernels.topopt"}} & set(sys.modules)
        sys.modules["matplotlib"] = None
        sys.argv[1:], sys.stderr = ["topopt", "mbb", "--out", {str(out)!r}], sys.stdout
        try:
            main()
        except SystemExit as stop:
            assert stop.code == 2
    """
    assert 'pip install "portable-kernels[topopt]"' in harness.python(code)
    assert not out.exists()
