"""The PyOpenCL backend: runs any plan on NumPy and pyopencl arrays."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.tools
from numpy.typing import NDArray

from portable_kernels.backends import host_memory
from portable_kernels.backends.opencl_compiler import Kernel, UnlaunchableError
from portable_kernels.backends.opencl_runtime import Runtime, runtime_for, runtime_of
from portable_kernels.backends.opencl_staging import Staging, new_array
from portable_kernels.backends.operands import Operand
from portable_kernels.device import discovery
from portable_kernels.device.discovery import DeviceLike
from portable_kernels.errors import DeviceError, InputError
from portable_kernels.planning.plan import Plan
from portable_kernels.planning.planner import Layouts

_LARGE_BUFFER = 2**32


class Compiled(NamedTuple):
    """A plan with its kernels built."""

    plan: Plan
    kernels: list[Kernel]


class Target(NamedTuple):
    """Where a call runs."""

    runtime: Runtime
    queue: cl.CommandQueue


def find_target(operands: Iterable[Operand], device: DeviceLike) -> Target:
    """The queue of the first array that is on a device, or else that of `device`."""
    resident = [o for o in operands if o.kind == "opencl" and o.array is not None]
    if not resident:
        runtime = runtime_for(device)
        return Target(runtime, runtime.queue)
    first = resident[0]
    queue = _queue_of(first.name, first.array)
    runtime = runtime_of(queue)
    for other in resident[1:]:
        if other.array.context != first.array.context:
            raise InputError(
                f"{other.name} and {first.name} are on different devices or in different contexts; "
                f"pass {other.name} as a NumPy array, or put it on the queue of {first.name} with "
                "pyopencl.array.to_device"
            )
    if device is not None and discovery.select(device)._handle != runtime.device:
        raise InputError(
            f"device={device!r} is not where {first.name} is, on {runtime.profile.name}; leave "
            "device out, or move the array with pk.to_device"
        )
    return Target(runtime, queue)


def compile_first(runtime: Runtime, plans: Iterable[Plan], large_buffers: bool) -> Compiled:
    """Builds the first of the plans whose kernels can launch."""
    faults = []
    for plan in plans:
        try:
            kernels = [runtime.compiler.kernel(launch, large_buffers) for launch in plan.launches]
        except UnlaunchableError as fault:
            if plan.origin == "override":
                raise InputError(f"config is impossible: {fault}") from None
            faults.append(fault)
        else:
            return Compiled(plan, kernels)
    raise DeviceError(f"no configuration can launch: {faults[0]}")


def run(
    target: Target,
    inputs: Mapping[str, Operand],
    outputs: Mapping[str, Operand],
    in_place: Collection[str],
    prepare: Callable[[Layouts, bool], Compiled],
) -> list[Any]:
    """Stages the arrays, launches what `prepare` plans for them, and returns the results."""
    runtime, queue = target
    waits = any(output.kind == "host" for output in outputs.values())
    staging = Staging(runtime, queue, waits)
    with _using_driver(runtime):
        try:
            staging.stage(inputs, outputs, in_place)
            layouts = tuple((key, staging.bound[key].layout) for key in (*inputs, *outputs))
            large = bool(runtime.profile.large_buffer_option) and any(
                bound.buffer.size >= _LARGE_BUFFER for bound in staging.bound.values()
            )
            compiled = prepare(layouts, large)
            buffers = {key: bound[:2] for key, bound in staging.bound.items()}
            for name, size in compiled.plan._scratch.items():
                buffers[name] = (runtime.allocate(name, size, queue), 0)
            events = staging.order.wait_for
            for kernel in compiled.kernels:
                arrays = [part for name in kernel.launch._arrays for part in buffers[name]]
                events = [kernel.enqueue(queue, arrays, events)]
            if queue != runtime.queue and any(
                isinstance(bound.buffer, cl.tools.PooledBuffer) for bound in staging.bound.values()
            ):
                runtime.hold_reuse(queue, events[0])
            return staging.collect(events[0])
        except BaseException:
            if waits:  # a kernel may still be using host memory that is about to be freed
                queue.finish()
            raise


def empty_result(target: Target, output: Operand) -> Any:
    """The result of a call that has no elements."""
    if output.array is not None:
        return output.array
    if output.kind == "host":
        return host_memory.empty(output.layout)
    return new_array(*target, output.layout)


def upload(array: NDArray[Any], device: DeviceLike) -> cl.array.Array:
    """A copy on the device, in C order and with native bytes."""
    runtime = runtime_for(device)
    runtime.check_size("array", array.nbytes)
    packed = np.asarray(
        array, array.dtype.newbyteorder("=") if not array.dtype.isnative else None, "C"
    )
    with _using_driver(runtime):
        data = None
        if packed.nbytes:
            data = runtime.allocate("array", packed.nbytes, runtime.queue)
            cl.enqueue_copy(runtime.queue, data, packed.reshape(-1).view(np.uint8))
        return cl.array.Array(runtime.queue, packed.shape, packed.dtype, data=data)


def download(array: Any) -> NDArray[Any]:
    """A copy in host memory, of an array with any strides."""
    if array.size == 0:
        return np.empty(array.shape, array.dtype)
    queue = _queue_of("array", array)
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    low = sum(reach for reach in reaches if reach < 0)
    span = np.empty(sum(map(abs, reaches)) + array.dtype.itemsize, np.uint8)
    with _using_driver(runtime_of(queue)):
        cl.enqueue_copy(
            queue, span, array.base_data, src_offset=array.offset + low, wait_for=array.events
        )
    view: NDArray[Any] = np.ndarray(array.shape, array.dtype, span, -low, array.strides)
    return view if span.size == view.nbytes and not low else view.copy(order="K")


def _queue_of(name: str, array: Any) -> cl.CommandQueue:
    queue: cl.CommandQueue | None = array.queue
    if queue is None:
        raise InputError(f"{name} has no queue; pass {name}.with_queue(queue)")
    return queue


@contextmanager
def _using_driver(runtime: Runtime) -> Iterator[None]:
    try:
        with runtime.turn:
            yield
    except cl.MemoryError as error:
        raise DeviceError(
            f"{runtime.profile.name} is out of memory ({error}); free some arrays, or pass the "
            "array in parts"
        ) from error
    except cl.Error as error:
        raise DeviceError(f"the driver of {runtime.profile.name} failed: {error}") from error
