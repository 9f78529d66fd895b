"""The measurements that need `mpiexec`, which runs this module. Each rank is bound to a core."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from portable_kernels import topopt
from portable_kernels.backends.choice import resident_for
from portable_kernels.backends.resident import run
from portable_kernels.device.discovery import Device, located, locator_of
from portable_kernels.errors import DeviceError
from portable_kernels.topopt.solver.cg import Solver

_ITERATIONS, _EXCHANGES = 4, 50
_WARM_UP = (48, 12, 12)


def launcher() -> str | None:
    """The path of `mpiexec`, if there is one and mpi4py too."""
    paths = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    is_able = sys.platform == "linux" and importlib.util.find_spec("mpi4py")
    return shutil.which("mpiexec", path=paths) if is_able else None


def measure(job: str, shape: Sequence[int], device: Device, ranks: int) -> dict[str, float]:
    """The figures of `_optimize` or `_exchange`; the largest, where ranks differ."""
    start = [str(launcher()), "-n", str(ranks), "-bind-to", "core", sys.executable, "-m", __name__]
    arguments = json.dumps([job, shape, locator_of(device._handle), ranks])
    done = subprocess.run([*start, arguments], capture_output=True, text=True)
    if done.returncode:
        raise DeviceError(f"mpiexec failed: {(done.stderr or done.stdout).strip()}")
    figures: dict[str, float] = json.loads(done.stdout)
    return figures


def _peak_memory() -> int:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))


def _optimize(shape: Sequence[int], device: Device, comm: Any) -> dict[str, float]:
    """The memory is that beyond a tiny run's, which is Python's and the driver's."""
    marks: list[float] = []
    for size in (_WARM_UP, shape):
        idle, job = _peak_memory(), topopt.load("cantilever", size, comm=comm)
        topopt.optimize(
            job.problem,
            job.volume_fraction,
            max_iterations=_ITERATIONS,
            callback=lambda _: marks.append(time.perf_counter()),
            device=device,
        )
    seconds = (marks[-1] - marks[-_ITERATIONS]) / (_ITERATIONS - 1)
    return {"seconds": seconds, "memory": _peak_memory() - idle, "process": _peak_memory()}


def _exchange(shape: Sequence[int], device: Device, comm: Any) -> dict[str, float]:
    """One halo of a vector on the finest level, from one device to the other."""
    problem = topopt.load("cantilever", shape, comm=comm).problem
    with closing(resident_for(device)) as resident, resident.using():
        level = Solver(problem, resident)._level
        run(halo := level.exchange(level.p))
        start = time.perf_counter()
        run(halo * _EXCHANGES)
        return {
            "seconds": (time.perf_counter() - start) / _EXCHANGES,
            "bytes": 12 * level.grid.plane,
        }


def _main() -> None:
    from mpi4py import MPI

    (job, shape, locator, ranks), comm = json.loads(sys.argv[1]), MPI.COMM_WORLD
    if comm.size != ranks:
        sys.exit("mpi4py uses another MPI than the first mpiexec on the PATH")
    own = {"optimize": _optimize, "exchange": _exchange}[job](shape, located(locator), comm)
    largest = {name: comm.allreduce(value, MPI.MAX) for name, value in own.items()}
    if comm.rank == 0:
        print(json.dumps(largest))


if __name__ == "__main__":
    _main()
