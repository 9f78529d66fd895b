"""A plan with its kernels built for a SYCL device. All launches on SYCL go through here.

They use dpctl's C interface. Its Python one takes a microsecond for each argument, and wants an
object for each address.
"""

import ctypes
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import dpctl

from portable_kernels.backends.sycl.capsules import event_at
from portable_kernels.backends.target import C_TYPES
from portable_kernels.errors import DeviceError
from portable_kernels.planning.plan import Launch, LaunchSizes, Plan, Schedule

_LIBRARY = "DPCTLSyclInterface" if sys.platform == "win32" else dpctl._sycl_queue.__file__
_ADDRESS, _SIZE = ctypes.c_void_p, ctypes.c_size_t
_submit = ctypes.CFUNCTYPE(
    _ADDRESS, *[_ADDRESS] * 4, _SIZE, *[_ADDRESS] * 2, _SIZE, _ADDRESS, _SIZE
)(("DPCTLQueue_SubmitNDRange", ctypes.CDLL(_LIBRARY)))
_delete_event = ctypes.CFUNCTYPE(None, _ADDRESS)(("DPCTLEvent_Delete", ctypes.CDLL(_LIBRARY)))
ARGUMENT_TYPES = {"int": 4, "long": 6, "float": 8, "double": 9, "pointer": 10, "local": 12}
"""Values of dpctl's DPCTLKernelArgType."""
_NO_OFFSET = ctypes.c_int64(0)


class Kernel:
    """A kernel, and the arguments of its launch as C arrays."""

    def __init__(self, handle: Any, launch: Launch) -> None:
        self._name, self._slots = (
            launch.kernel,
            [(2 * k, name) for k, name in enumerate(launch.arrays)],
        )
        self._scalars = [C_TYPES[scalar.type]() for scalar in launch.scalars]
        # An array's entry is its address. That of any other argument points to its value.
        entries = [("pointer", 0), ("long", ctypes.addressof(_NO_OFFSET))] * len(launch.arrays)
        for scalar, value in zip(launch.scalars, self._scalars):
            entries.append((scalar.type, ctypes.addressof(value)))
        self._kept = [handle]
        if launch.program.module and launch.local_memory:  # a SYCL kernel's last argument
            self._kept.append(local := dpctl.WorkGroupMemory(launch.local_memory))
            entries.append(("local", local._ref))
        self._values = (_ADDRESS * len(entries))(*(value for _, value in entries))
        types = (ctypes.c_int * len(entries))(*(ARGUMENT_TYPES[kind] for kind, _ in entries))
        # SYCL's last dimension is OpenCL's first.
        self._global_size, local_size = (_SIZE * 3)(), (_SIZE * 3)(*reversed(launch.local_size))
        ranges = self._global_size, local_size, len(launch.local_size)
        self._handle, self._arguments = (
            handle.addressof_ref(),
            (self._values, types, len(entries), *ranges),
        )
        self._sizes: LaunchSizes | None = None

    def enqueue(
        self, queue: Any, arrays: Mapping[str, int], after: Sequence[Any], sizes: LaunchSizes
    ) -> int:
        """Launches it once the events `after` are done, and returns its own, to be deleted."""
        if sizes is not self._sizes:
            self._resize(sizes)
        for slot, name in self._slots:
            self._values[slot] = arrays[name]
        events = (_ADDRESS * len(after))(*[e.addressof_ref() for e in after]) if after else None
        done: int = _submit(
            self._handle, queue.addressof_ref(), *self._arguments, events, len(after)
        )
        if not done:
            raise DeviceError(f"{queue.name} refused {self._name}")
        return done

    def _resize(self, sizes: LaunchSizes) -> None:
        self._sizes = None  # until all is done, in case of an interrupt
        for axis, size in enumerate(reversed(sizes[0])):
            self._global_size[axis] = size
        for scalar, value in zip(self._scalars, sizes[1]):
            scalar.value = value
        self._sizes = sizes


class BoundPlan:
    """Launches a plan's kernels in turn at any addresses."""

    def __init__(self, plan: Plan | Schedule, kernels: Sequence[Kernel]) -> None:
        self.plan, self._kernels = plan, kernels
        self._sizes = [launch.sizes for launch in plan.launches]
        self._lock = threading.Lock()  # the runtime reads the arguments while other threads run

    def launch(
        self,
        queue: Any,
        arrays: Mapping[str, int],
        sizes: Sequence[LaunchSizes] = (),
        events: list[Any] | None = None,
    ) -> None:
        """On the arrays whose first elements are at these addresses.

        An in-order queue needs no `events`. Otherwise the first kernel waits for those, and each
        adds its own at once, so that the caller knows what runs even if a later launch fails.
        """
        after = list(events or ())
        with self._lock:
            for kernel, own in zip(self._kernels, sizes or self._sizes):
                done = kernel.enqueue(queue, arrays, after, own)
                if events is not None:
                    events += (after := [event_at(done)])
                _delete_event(done)
