"""A plan with its kernels loaded into a CUDA context. All launches on CUDA go through here."""

import ctypes
import struct
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from operator import floordiv, itemgetter
from typing import Any

import torch
from cuda.bindings import driver

from portable_kernels.backends.cuda.driver import Module, check, entered, launch_function
from portable_kernels.planning.plan import Launch, LaunchSizes, Plan, Schedule

_SLOT = 8  # bytes that each argument has in a kernel's parameter block
_CODES = {"int": "i4x", "long": "q", "float": "f4x", "double": "d"}
# A CUlaunchConfig starts with the sizes of the grid and of a block, and has its stream at byte 32.
_GRID, _STREAM_AT, _CONFIG_SIZE = struct.Struct("6I"), 32, 56


class Kernel:
    """A function, and one piece of memory with its launch's `CUlaunchConfig` and parameters."""

    def __init__(self, module: Module, function: Any, launch: Launch) -> None:
        self.module, self._local_size = module, (*launch.local_size, 1, 1)[:3]
        self._first_scalar = _CONFIG_SIZE + _SLOT * 2 * len(launch.arrays)
        self._block = ctypes.create_string_buffer(self._first_scalar + _SLOT * len(launch.scalars))
        self._scalars = struct.Struct("".join(_CODES[s.type] for s in launch.scalars))
        start = ctypes.addressof(self._block)
        places = range(start + _CONFIG_SIZE, start + len(self._block), _SLOT)
        parameters = (ctypes.c_void_p * len(places))(*places)
        arrays = struct.Struct("Q16x" + "Q8x" * len(launch.arrays))  # each offset is zero
        pick = itemgetter(*launch.arrays)
        self.steps = (
            pick if launch.arrays[1:] else lambda addresses: (pick(addresses),),
            partial(arrays.pack_into, self._block, _STREAM_AT),
            partial(
                launch_function(), self._block, ctypes.c_void_p(int(function)), parameters, None
            ),
        )
        """What picks its arrays' addresses, what stores a stream and those, and what launches."""

    def resize(self, sizes: LaunchSizes) -> None:
        """Takes the grid and the scalars of the next launches."""
        global_size, scalars = sizes
        groups = (*map(floordiv, global_size, self._local_size), 1, 1)[:3]
        _GRID.pack_into(self._block, 0, *groups, *self._local_size)
        self._scalars.pack_into(self._block, self._first_scalar, *scalars)


class BoundPlan:
    """Launches a plan's kernels in turn at any addresses. `index` is torch's number for the GPU."""

    def __init__(
        self, plan: Plan | Schedule, kernels: Sequence[Kernel], index: int, context: Any
    ) -> None:
        self.plan, self._kernels, self._index = plan, kernels, index
        self._context, self._context_id = context, int(context)
        self._steps = [kernel.steps for kernel in kernels]
        self._sizes: Sequence[LaunchSizes] | None = None
        self._is_captured = False
        self._lock = threading.Lock()  # the driver reads a parameter block while other threads run

    def launch(
        self, stream: int, arrays: Mapping[str, int], sizes: Sequence[LaunchSizes] = ()
    ) -> None:
        """On the arrays whose first elements are at these addresses. By default, as planned."""
        if (current := int(driver.cuCtxGetCurrent()[1])) != self._context_id:
            if current or torch.cuda.current_device() != self._index:
                with entered(self._context):
                    return self.launch(stream, arrays, sizes)
            check(driver.cuCtxSetCurrent(self._context))  # as CUDA's runtime does in a new thread
        # The default stream, which is 0, cannot be captured.
        if stream and not self._is_captured and check(driver.cuStreamIsCapturing(stream)):
            for kernel in self._kernels:
                kernel.module.pin()
            self._is_captured = True
        with self._lock:
            if sizes is not self._sizes:
                self._sizes = None  # until all is done, in case of an interrupt
                for kernel, own in zip(self._kernels, sizes or _planned(self.plan)):
                    kernel.resize(own)
                self._sizes = sizes
            for pick, store, start in self._steps:
                store(stream, *pick(arrays))
                if error := start():
                    check((driver.CUresult(error),))


def _planned(plan: Plan | Schedule) -> list[LaunchSizes]:
    return [launch.sizes for launch in plan.launches]
