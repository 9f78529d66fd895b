"""A solver's memory and launches on an OpenCL device."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from portable_kernels.backends.opencl.bound_plan import PinnedPlan
from portable_kernels.backends.opencl.runtime import runtime_for
from portable_kernels.backends.resident import Pinned, Region, Resident
from portable_kernels.backends.target import LARGE_BUFFER
from portable_kernels.device import forks
from portable_kernels.device.discovery import DeviceLike
from portable_kernels.planning.plan import Launch, Schedule

_ZERO = np.zeros(1, np.uint32)


class OpenCLResident(Resident):
    """On the device's own queue."""

    def __init__(self, device: DeviceLike) -> None:
        forks.claim_driver()
        forks.note_device_array()
        self._runtime = runtime_for(device)
        self._queue, self.profile = self._runtime.queue, self._runtime.profile

    def using(self) -> AbstractContextManager[None]:
        return self._runtime.using()

    def _allocate(self, size: int) -> Any:
        return self._runtime.allocate("an array of the solver", size, self._queue)

    def _upload(self, region: Region, data: NDArray[np.uint8]) -> None:
        cl.enqueue_copy(self._queue, region.buffer, data, dst_offset=region.offset)

    def _download(self, region: Region, data: NDArray[np.uint8]) -> None:
        cl.enqueue_copy(self._queue, data, region.buffer, src_offset=region.offset)

    def clear(self, region: Region) -> None:
        cl.enqueue_fill_buffer(self._queue, region.buffer, _ZERO, region.offset, region.size)

    def copy(self, target: Region, source: Region) -> None:
        cl.enqueue_copy(
            self._queue,
            target.buffer,
            source.buffer,
            byte_count=source.size,
            src_offset=source.offset,
            dst_offset=target.offset,
        )

    def bind(self, launch: Launch, regions: Sequence[Region]) -> Pinned:
        large = bool(self.profile.large_buffer_option) and any(
            region.offset + region.size >= LARGE_BUFFER // 2 for region in regions
        )
        arrays = {str(number): region for number, region in enumerate(regions)}
        plan = Schedule((replace(launch, arrays=tuple(arrays)),), {})
        bound = self._runtime.compiler.bind(plan, large, exclusive=True)
        return PinnedPlan(bound, self._queue, arrays)
