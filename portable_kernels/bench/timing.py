"""Clocks: wall time for anything, and device time from OpenCL's events."""

import statistics
import time
from collections.abc import Callable, Mapping

import pyopencl as cl

_ROUNDS, _WARM_UPS, _WALL_REPEATS, _PAUSE = 4, 2, 5, 0.05
_DEVICE_ROUNDS, DEVICE_REPEATS = 3, 10


def wall_seconds(calls: Mapping[str, Callable[[], object]], *, on_cpu: bool) -> dict[str, float]:
    """The median time of each call, which must return only when its work is done.

    The calls take turns, so that a slow spell of the machine hits all alike. On a CPU a turn
    starts with a pause, in which the spinning threads of the library before it go to sleep.
    """
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            time.sleep(_PAUSE if on_cpu else 0)
            for _ in range(_WARM_UPS):
                call()
            for _ in range(_WALL_REPEATS):
                start = time.perf_counter()
                call()
                samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in samples.items()}


def device_seconds(call: Callable[[], cl.Event], backlog: Callable[[], object]) -> float:
    """The device's time for a call that returns its last event, with every launch and gap counted.

    `backlog` keeps the device busy while the calls are enqueued, so that it never waits for Python.
    """
    call().wait()
    samples = []
    for _ in range(_DEVICE_ROUNDS):
        backlog()
        events = [call() for _ in range(DEVICE_REPEATS + 1)]
        events[-1].wait()
        samples.append((events[-1].profile.end - events[0].profile.end) * 1e-9 / DEVICE_REPEATS)
    return statistics.median(samples)
