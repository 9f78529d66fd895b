"""The tuner's timer for SYCL."""

from collections.abc import Iterator
from typing import Any

import dpctl

from portable_kernels.backends.sycl.compiler import Compiler
from portable_kernels.backends.sycl.stream import SyclStream
from portable_kernels.backends.timer import Places, addresses, seconds_of


class DeviceTimer(SyclStream):
    """For the device of this filter string."""

    def __init__(self, locator: str) -> None:
        queue = dpctl.SyclQueue(locator, property=("in_order", "enable_profiling"))
        super().__init__(Compiler(queue.sycl_context, queue.sycl_device), queue, [])

    def times(self, bound: Any, places: Places, repeats: int) -> Iterator[float]:
        arrays = addresses(places)
        while True:
            rounds: list[list[Any]] = [[] for _ in range(repeats)]
            for events in rounds:
                bound.launch(self._queue, arrays, events=events)
            self._queue.wait()
            durations = [e.profiling_info_end - e.profiling_info_start for r in rounds for e in r]
            yield seconds_of(durations, self.compiler.profile) / repeats
