"""A call on a dpctl queue, ordered with dpnp's work and with other users of the queue."""

from collections.abc import Mapping, Sequence
from typing import Any

import dpctl
import dpctl.memory
import dpctl.utils
import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.arrays import usm_arrays
from portable_kernels.backends.arrays.operands import Operand
from portable_kernels.backends.bound_call import BoundCall
from portable_kernels.backends.request import Request
from portable_kernels.backends.stream import Block, Stream
from portable_kernels.backends.sycl.bound_call import UsmCall
from portable_kernels.backends.sycl.compiler import Compiler, as_memory
from portable_kernels.backends.sycl.queues import queue_of
from portable_kernels.backends.target import Prepare
from portable_kernels.errors import DeviceError
from portable_kernels.planning.plan import LaunchSizes

_ALIGNMENT = 64
_MEMORY = {
    "device": dpctl.memory.MemoryUSMDevice,
    "shared": dpctl.memory.MemoryUSMShared,
    "host": dpctl.memory.MemoryUSMHost,
}


class SyclStream(Stream):
    """The commands of one call, chained by events, since dpnp's queues are out of order.

    dpnp records its events in dpctl's order manager, one for each queue. Other libraries record
    nothing, so on the queues of their arrays the call stands between two barriers.
    """

    def __init__(self, compiler: Compiler, queue: Any, arrays: Sequence[Any]) -> None:
        super().__init__(compiler)
        self._compiler, self._queue = compiler, queue
        users = [(queue_of(array), usm_arrays.is_ordered(array)) for array in arrays]
        queues = {queue, *(queue for queue, _ in users)}
        self._managers = [dpctl.utils.SequentialOrderManager[queue] for queue in queues]
        self._fenced = {
            q for q, is_ordered in users if not is_ordered or (q.is_in_order and q != queue)
        }
        self._events: list[Any] | None = None
        self._has_submitted = False

    def renewed(self) -> "SyclStream":
        """The stream of another call, whose arrays are dpnp's or dpctl's and all on this queue."""
        return SyclStream(self._compiler, self._queue, [])

    def bind(self, request: Request, prepare: Prepare, passed: Sequence[str]) -> BoundCall | None:
        if any(operand.kind not in ("usm", "constant") for operand in request.operands.values()):
            return None
        return UsmCall(self.renewed(), prepare(request.layouts, False), request, passed)

    def _after(self) -> list[Any]:
        """What the next command must wait for."""
        if self._events is None:
            self._events = [e for manager in self._managers for e in manager.submitted_events]
            self._events += [queue.submit_barrier() for queue in self._fenced]
        return self._events

    def _chain(self, event: Any) -> None:
        self._events, self._has_submitted = [event], True

    def _memory(self, size: int, usm_type: str) -> Any:
        try:
            return _MEMORY[usm_type](max(size, 1), alignment=_ALIGNMENT, queue=self._queue)
        except dpctl.memory.USMAllocationError:
            raise DeviceError(
                f"{self._queue.name} could not allocate {size:,} bytes; free some arrays, or pass "
                "the array in parts"
            ) from None

    def allocate(self, size: int) -> Block:
        memory = self._memory(size, "device")
        return Block(memory, memory._pointer)

    def new_array(self, output: Operand) -> Any:
        like, layout = output.origin, output.layout
        usm_type = like.usm_type if usm_arrays.is_ordered(like) else "device"
        return usm_arrays.wrap(self._memory(layout.span()[1], usm_type), layout, like)

    def span(self, array: Any, address: int, size: int) -> Block:
        return Block(as_memory(self._queue, address, size), address)

    def write(self, block: Block, data: NDArray[np.uint8], *, fresh: bool = True) -> None:
        self._queue.memcpy_async(
            block.owner, data, data.size, [] if fresh else self._after()
        ).wait()

    def read(self, block: Block, data: NDArray[np.uint8]) -> None:
        self._queue.memcpy_async(data, block.owner, data.size, self._after()).wait()
        self._events, self._has_submitted = [], False

    def copy(self, target: Block, source: Block, size: int) -> None:
        self._chain(self._queue.memcpy_async(target.owner, source.owner, size, self._after()))

    def launch(
        self, bound: Any, arrays: Mapping[str, int], sizes: Sequence[LaunchSizes] = ()
    ) -> None:
        events = list(self._after())
        try:
            bound.launch(self._queue, arrays, sizes, events)
        finally:
            if len(events) > len(self._after()):
                self._chain(events[-1])

    def finish(self, used: Sequence[Any]) -> None:
        if not self._has_submitted:
            return
        (done,) = self._after()
        # This task needs the GIL. On the caller's queue, later commands would depend on it, and a
        # thread that submits one while it holds the GIL can then wait for ever.
        released = self._compiler.queue._submit_keep_args_alive(used, [done])
        for manager in self._managers:
            manager.add_event_pair(released, done)
        for queue in self._fenced:
            queue.submit_barrier([done])
