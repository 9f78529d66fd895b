"""Checks and times the trials of any operator, beside its family's baselines."""

import importlib.metadata
import math
from collections.abc import Collection
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

from portable_kernels.accuracy import random_arguments
from portable_kernels.backends.choice import tensor_backend
from portable_kernels.backends.opencl.runtime import runtime_for
from portable_kernels.bench import timers
from portable_kernels.bench.candidates import Candidate, Candidates
from portable_kernels.bench.ceiling import Copier
from portable_kernels.bench.measurements import Measurements, Result
from portable_kernels.bench.selection import Trial, baselines_of
from portable_kernels.bench.timers import OpenCLTimer, Timer
from portable_kernels.core import registry
from portable_kernels.core.baselines import Arrays, Baseline
from portable_kernels.core.case import FASTEST
from portable_kernels.core.selection import default_size
from portable_kernels.device.discovery import Device
from portable_kernels.errors import InputError

_TINY = 2**11  # bytes in the first argument of a call whose time is all the host's


@cache
def installed(module: str) -> Any:
    """The module, or None if it does not load."""
    try:
        return importlib.import_module(module)
    except (ImportError, RuntimeError, OSError):  # the last two if it was built for another torch
        return None


def tensor_timer(device: Device) -> Any:
    """The timer for torch's tensors on the device, or None if there are none."""
    if not installed("torch"):
        return None
    from portable_kernels.bench import tensors

    return tensors.timer_for(device)


class Runner:
    """Measures trials on one device, and collects their results."""

    def __init__(
        self, device: Device, backend: str | None, peers: Collection[str], size: int | None
    ) -> None:
        self.device, self._peers, is_gpu = device, peers, device.profile.is_gpu
        if size:
            runtime_for(device).check_size(f"x of --mib {size >> 20}", size)
        self.tensors = tensor_timer(device)
        if is_gpu and backend is None:
            backend = self.tensors and tensor_backend(device)
        if is_gpu and backend in ("cuda", "sycl") and not self.tensors:
            raise InputError(f"--backend {backend} times torch's tensors, and {device} has none")

        copied = default_size(device)
        if not is_gpu:
            timers.keep_freed_memory()
            copied = min(copied, size or copied)
        copier = Copier(runtime_for(device), min(copied, device.profile.max_allocation))
        self._timer = self.tensors or Timer()
        if is_gpu and backend in (None, "opencl"):
            self._timer = OpenCLTimer(device, copier.queue, copier.backlog)
        # On a GPU the arrays decide where a call runs.
        self._placement = {} if is_gpu else {"device": device, "backend": backend}

        seconds = dict(copier.seconds)
        if self.tensors:
            seconds["torch"] = self.tensors.copy_seconds(copier.data)
        copies = {name: 2 * copier.data.nbytes / time for name, time in seconds.items()}
        self.run = Measurements(str(device), is_gpu, device.driver, {}, copies, {}, [])
        self.run.backend = backend or "opencl"

    @property
    def is_on_tensors(self) -> bool:
        """Whether our calls take torch's tensors, as backward passes and whole networks must."""
        return self._timer is self.tensors

    def _can_run(self, baseline: Baseline, trial: Trial) -> bool:
        """Whether the baseline is wanted, fits the device, and is installed."""
        is_gpu = self.device.profile.is_gpu
        if baseline.on_numpy:
            fits = not is_gpu and not trial.case.is_backward
        else:
            fits = bool(self.tensors) and (not baseline.compiled or (is_gpu and trial.compiles))
        is_wanted = (baseline.peer or baseline.name) in self._peers
        return is_wanted and fits and installed(baseline.library) is not None

    def measure(self, trial: Trial) -> Result:
        """Checks and times one trial."""
        entries = [b for b in baselines_of(trial.case).entries if self._can_run(b, trial)]
        if any(baseline.compiled for baseline in entries):
            self.tensors.forget_compiled()
        tf32 = trial.case.keywords.get("precision") == "tf32"
        with self.tensors.settings(tuned=True, tf32=tf32) if self.tensors else nullcontext():
            candidates = Candidates(trial, self.tensors, self.device.profile.fp64)
            ours, *variants = candidates.ours(self._timer, self._placement, trial.has_variants)
            peers, failures = self._baselines(entries, candidates)
            timed = [ours, *peers, *variants]
            walls = timers.wall_seconds([c.finished for c in timed], on_cpu=not self.run.is_gpu)
        for candidate, seconds in zip(timed, walls, strict=True):
            candidate.wall_seconds = seconds
        result = self._result(trial, candidates.arrays, ours, variants)
        _compare(result, peers)
        result.peer_failures = failures
        self.run.results.append(result)
        return result

    def measure_overheads(self, trial: Trial) -> None:
        """On a GPU's tensors, the host's time for the family's tiny call and for torch's."""
        baselines = baselines_of(trial.case)
        case = baselines.host_case
        if case and self.run.is_gpu and self.is_on_tensors and not self.run.overheads:
            arrays = case.arguments("float32", _TINY, random_arguments)
            tensors = self.tensors.on_device(arrays)
            ours = partial(registry.find(case.op).function, *tensors, **case.keywords)
            torchs: Any = baselines.entries[0].make(case, arrays, self.tensors.place)
            self.run.overheads = self.tensors.overheads(ours, partial(torchs, *tensors))

    def _baselines(
        self, entries: list[Baseline], candidates: Candidates
    ) -> tuple[list[Candidate], dict[str, str]]:
        """Those that ran, and the errors of the others, which must not end the run."""
        ran, failures = [], {}
        for baseline in entries:
            try:
                if candidate := candidates.baseline(baseline):
                    ran.append(candidate)
                    self.run.peers[baseline.peer or baseline.name] = _version(baseline.library)
            except Exception as error:
                failures[baseline.name] = summary(error)
        return ran, failures

    def _result(
        self, trial: Trial, arrays: Arrays, ours: Candidate, variants: list[Candidate]
    ) -> Result:
        """Our own figures, and their targets."""
        case, dtype, is_gpu = trial.case, trial.dtype, self.run.is_gpu
        error = max(c.error for c in (ours, *variants))
        result = Result(
            op=case.op,
            case=case.name,
            shape=case.shape(dtype, trial.size),
            dtype=dtype,
            bytes=sum(array.nbytes for array in arrays) + ours.result_bytes,
            error=error,
            passed=error <= baselines_of(case).tolerance(case, dtype, self.device.profile),
            seconds=ours.seconds,
            wall_seconds=ours.wall_seconds,
            copy_bandwidth=max(self.run.copy_bandwidths.values()),
            target=None,
            peak_memory={ours.name: ours.peak_memory} if ours.peak_memory else {},
            variant_seconds={variant.name: variant.seconds for variant in variants},
            series=case.series and f"{case.op}, {case.series}",
            model=trial.model,
        )
        if trial.size >= default_size(self.device):
            if dtype == "float32" or (is_gpu and dtype != "float64"):
                result.target = case.gpu_target if is_gpu else case.cpu_target
            speedup = case.gpu_speedup if is_gpu else case.cpu_speedup
            if speedup and dtype == case.keywords.get("precision", dtype) == "float32":
                result.speedup_target, result.speedup_over = speedup
        return result


def _version(library: str) -> str:
    own = getattr(installed(library), "__version__", None) or importlib.metadata.version(library)
    return str(own).partition("-")[0]


def _compare(result: Result, peers: list[Candidate]) -> None:
    """Adds the baselines' figures. Of several with one name, the fastest counts."""
    for peer in peers:
        if peer.seconds < result.peer_seconds.get(peer.name, math.inf):
            result.peer_seconds[peer.name] = peer.seconds
            result.peer_wall_seconds[peer.name] = peer.wall_seconds
            result.peer_errors[peer.name] = peer.error
            result.speedups[peer.name] = peer.seconds / result.seconds
            if peer.peak_memory:
                result.peak_memory[peer.name] = peer.peak_memory
    if peers:
        result.speedups[FASTEST] = min(result.speedups.values())


def summary(error: Exception) -> str:
    """The error's type and the first line of its message."""
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
