"""The optimiser on several MPI ranks of this machine, against one rank."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import harness
import numpy as np
import pytest
from topopt_harness import cantilever

import portable_kernels as pk
from portable_kernels import topopt
from portable_kernels.topopt.benchmark import on_ranks

harness.need("mpi4py")
MPIEXEC = on_ranks.launcher() or harness.missing("mpiexec")
COMMAND = [sys.executable, "-m", "portable_kernels", "topopt", "cantilever", "--shape", "21,8,4"]
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("count", "checks"),
    [
        pytest.param(2, "problems solves designs more_designs interrupts", marks=slow),
        pytest.param(3, "fields parts solves files checkpoints failures", marks=slow),
        pytest.param(4, "fields solves designs host_memory", marks=slow),
    ],
)
def test_ranks_match_one(count, checks, tmp_path):
    script = [sys.executable, "-m", "mpi4py", Path(__file__).with_name("on_ranks.py"), tmp_path]
    done = harness.run([MPIEXEC, "-n", str(count), *script, *checks.split()], timeout=600)
    assert done.returncode == 0, done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines()] == checks.split()


def started(count, folder, *options):
    """A run that has a checkpoint, and the process of each rank."""
    marked = ["sh", "-c", f'echo $$ > "{folder}.$PMI_RANK"; exec "$@"', "sh", *COMMAND]
    command = [MPIEXEC, "-n", str(count), *marked, "--out", folder, *options]
    job = subprocess.Popen(command, cwd=harness.ROOT, stderr=subprocess.PIPE, text=True)
    while not (folder / "checkpoint.npz").exists():
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.01)
    return job, [int(Path(f"{folder}.{rank}").read_text()) for rank in range(count)]


@slow
@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_loses_a_rank_resumes_on_other_ranks(end, tmp_path):
    job, processes = started(2, folder := tmp_path / "run")
    os.kill(processes[1], end)
    errors = job.communicate(timeout=60)[1]
    if end == signal.SIGINT:
        assert (job.returncode, errors.count("--resume"), "Traceback" in errors) == (130, 1, False)
    assert job.returncode != 0
    with np.load(folder / "checkpoint.npz") as saved:
        count = len(saved["history"]) + 2
    options = ["--out", folder, "--resume", "--iterations", str(count), "--json"]
    done = harness.run([MPIEXEC, "-n", "3" if end == signal.SIGKILL else "1", *COMMAND, *options])
    report = json.loads(done.stdout)
    assert (report["ranks"], report["resumed"]) == (3 if end == signal.SIGKILL else 1, True)
    alone = topopt.optimize(cantilever((21, 8, 4)), 0.3, max_iterations=count)
    assert report["compliance"] == pytest.approx(alone.compliance, rel=1e-4)


@slow
def test_a_mistake_gets_one_message(tmp_path):
    (tmp_path / "design.stl").touch()
    done = harness.run([MPIEXEC, "-n", "2", *COMMAND, "--out", tmp_path])
    assert (done.returncode, done.stdout, done.stderr.count("error:")) == (2, "", 1)


@pytest.mark.parametrize("rank", [0, 1])
def test_ranks_that_cannot_talk_do_not_each_run_the_job(rank, cli, monkeypatch, tmp_path):
    from portable_kernels.cli.topopt.launcher import launched_ranks

    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setenv("PMI_RANK", str(rank))
    monkeypatch.setenv("PMI_SIZE", "2")
    launched_ranks.cache_clear()
    status, _, errors = cli("topopt cantilever --out", tmp_path / "run")
    assert (status, "portable-kernels[mpi]" in errors) == ((2, True), (0, False))[rank]
    assert not (tmp_path / "run").exists()


def test_only_a_communicator_will_do():
    with pytest.raises(pk.InputError, match="comm=4 must be an mpi4py communicator"):
        topopt.solve(cantilever((2, 2, 2)), 1, comm=4)
