"""Times the spectral convolution, at each fusion, beside torch's and neuraloperator's layers."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pyopencl as cl

from portable_kernels.backends.opencl_runtime import runtime_for
from portable_kernels.bench import timing
from portable_kernels.bench.accuracy import TOLERANCE, norm_error, random_arguments
from portable_kernels.bench.ceiling import Copier
from portable_kernels.bench.measure import installed
from portable_kernels.bench.result import FASTER_PEER, Result
from portable_kernels.device.discovery import Device
from portable_kernels.errors import InputError
from portable_kernels.ops.registry import plan
from portable_kernels.ops.spectral import reference
from portable_kernels.ops.spectral.api import spectral_conv
from portable_kernels.ops.spectral.calls import FORWARD
from portable_kernels.ops.spectral.cases import FULL_SIZE, SpectralCase
from portable_kernels.ops.spectral.config import FUSIONS
from portable_kernels.transfer import to_device, to_numpy

_OURS = "ours"
_CPU_COPY = 2**26  # bytes
_UNCACHED = 2**28  # bytes of arguments that no GPU's cache holds
_GPU_BACKLOGS = 24
_LEAST_SPEEDUP = 1.5  # of any listed layer's forward pass on an H100 or H200
Call = Callable[[], Any]


class SpectralBench:
    """Measures cases on one device. A backward case is the forward and the backward pass."""

    def __init__(
        self, device: Device, size: int, peers: Collection[str], backend: str | None
    ) -> None:
        self._device, self._size, self._backend = device, size, backend
        self._is_gpu = is_gpu = device.profile.is_gpu
        self._torch = installed("peer_torch", True)
        self._place = self._torch.same_device(device) if self._torch else None
        self._layers = installed("peer_spectral", self._place is not None)
        self.versions = self._layers.versions(peers) if self._layers else {}
        runtime = runtime_for(device)
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self._queue = cl.CommandQueue(runtime.context, properties=profiling)
        self._copier = Copier(runtime, self._queue, size if is_gpu else min(size, _CPU_COPY))
        self.copies = {k: 2 * self._copier.size / t for k, t in self._copier.seconds().items()}
        self.overheads: dict[str, float] = {}

    def measure(self, case: SpectralCase, dtype: str) -> Result:
        """Checks and times one case."""
        if case.is_backward and self._place is None:
            raise InputError(f"--backward times torch's tensors, of which {self._device} has none")
        arrays = case.arguments(dtype, self._size, random_arguments)
        x, traffic = arrays[0], sum(array.nbytes for array in arrays)
        count = min(-(-_UNCACHED // traffic), timing.DEVICE_REPEATS) if self._is_gpu else 1
        sets = [self._tensors(arrays) for _ in range(count) if self._place is not None]
        peers = {
            name: timing.in_turn(self._layers.whole(layer, case.is_backward), sets)
            for name in self.versions
            if (layer := self._layers.layer(name, case, dtype))
        }
        ours, clock = self._ours(case, arrays, sets, count)
        calls = {_OURS: ours(None), **peers}
        fusions = {name: ours(config) for name, config in self._fusions(case, arrays).items()}
        errors = self._errors(case, arrays, sets, calls | fusions)
        worst = max(errors.pop(name) for name in (_OURS, *fusions))
        waiting = {name: self._finished(call) for name, call in calls.items()}
        seconds = walls = timing.wall_seconds(waiting, on_cpu=not self._is_gpu)
        memory = {}
        if self._is_gpu:
            seconds = {n: self._torch.device_seconds(c, self._place) for n, c in peers.items()}
            seconds[_OURS] = clock(calls[_OURS])
            if self._backend in ("cuda", "sycl") and "torch" in peers:
                memory = {n: self._layers.extra_memory(calls[n]) for n in (_OURS, "torch")}
        speedups = {name: seconds[name] / seconds[_OURS] for name in peers}
        has_target = dtype == "float32" and self._size >= FULL_SIZE and self._is_gpu
        has_target &= not (case.is_backward or case.series)
        return Result(
            *(case.op, case.name, x.shape, dtype),
            bytes=traffic + x.nbytes * (1 + case.is_backward),
            error=worst,
            passed=worst <= TOLERANCE[dtype],
            seconds=seconds[_OURS],
            wall_seconds=walls[_OURS],
            copy_bandwidth=max(self.copies.values()),
            target=None,
            peer_seconds={name: seconds[name] for name in peers},
            peer_wall_seconds={name: walls[name] for name in peers},
            peer_errors=errors,
            peak_memory=memory,
            speedups=speedups | ({FASTER_PEER: min(speedups.values())} if peers else {}),
            speedup_target=_LEAST_SPEEDUP if has_target else None,
            variant_seconds={name: clock(call) for name, call in fusions.items()},
            series=case.series and f"{case.op}, {case.series}",
        )

    def _tensors(self, arrays: Sequence[Any]) -> list[Any]:
        return [self._torch.to_tensor(array, self._place) for array in arrays]

    def _ours(
        self, case: SpectralCase, arrays: Sequence[Any], sets: Sequence[Any], count: int
    ) -> tuple[Callable[[Any], Call], Callable[[Call], float]]:
        """What makes our call for a config, and the clock for such a call."""
        layer = partial(spectral_conv, **case.keywords, backend=self._backend)
        clock: Callable[[Call], float] = timing.one_wall_seconds
        if not self._is_gpu:
            layer, sets = partial(layer, device=self._device), sets or [arrays]
        elif self._place is not None and (case.is_backward or self._backend in ("cuda", "sycl")):
            clock = partial(self._torch.device_seconds, device=self._place)
        else:
            sets = [
                [to_device(array, self._device).with_queue(self._queue) for array in arrays]
                for _ in range(count)
            ]
            out = to_device(arrays[0], self._device).with_queue(self._queue)
            clock = partial(self._event_seconds, out=out)

        def make(config: Any) -> Call:
            turns, function = cycle(sets), partial(layer, config=config)
            if case.is_backward:
                function = self._layers.whole(function, True)
            return lambda **keywords: function(*next(turns), **keywords)

        return make, clock

    def _event_seconds(self, call: Callable[..., Any], out: Any) -> float:
        def backlog() -> None:
            for _ in range(_GPU_BACKLOGS):
                self._copier.backlog()

        return timing.device_seconds(lambda: call(out=out).events[-1], backlog)

    def _fusions(self, case: SpectralCase, arrays: Sequence[Any]) -> dict[str, dict[str, str]]:
        """The config of each fusion that is possible, for a forward case."""
        configs = {}
        for fusion in () if case.is_backward else FUSIONS:
            config = {"fusion": fusion}
            with contextlib.suppress(InputError):
                plan(FORWARD, *arrays, **case.keywords, device=self._device, config=config)
                configs[f"fusion {fusion}"] = config
        return configs

    def _errors(
        self, case: SpectralCase, arrays: Sequence[Any], sets: Sequence[Any], calls: dict[str, Call]
    ) -> dict[str, float]:
        """The weight's gradient spans the batch, so torch in float64 is its reference."""
        ends = [*(array[[0, -1]] for array in arrays[:-1]), arrays[-1]]
        if not case.is_backward:
            wanted = reference.spectral_conv(*ends, **case.keywords)
            return {name: norm_error(_ends(call()), wanted) for name, call in calls.items()}
        dx = reference.spectral_conv_backward(*ends, **case.keywords)[0]
        place = self._place if self._device.profile.fp64 else "cpu"
        exact = (dx, self._layers.exact_weight_gradient(case, sets[0], place))
        results = {name: call() for name, call in calls.items()}
        return {n: norm_error((_ends(y[0]), to_numpy(y[1])), exact) for n, y in results.items()}

    def _finished(self, call: Call) -> Call:
        def run() -> None:
            result = call()
            if hasattr(result, "finish"):
                result.finish()
            elif self._is_gpu:
                self._torch.finished(lambda: None, self._place)()

        return run


def _ends(array: Any) -> Any:
    """The first and the last item of the batch."""
    return np.concatenate([to_numpy(array[:1]), to_numpy(array[len(array) - 1 :])])
