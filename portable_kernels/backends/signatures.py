"""What a repeated call reads of its arrays: all that its bound call depends on, and where they are.

A signature has three entries for each array: its shape, its strides, and a tuple of the rest. This
is on the path of every call, so each kind of array has a plain loop of its own. Tensors have theirs
in `core/tensors/eager.py`.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from portable_kernels.backends.arrays import host_memory, usm_arrays
from portable_kernels.backends.arrays.operands import is_opencl_array
from portable_kernels.backends.tables import ConstantBuffer
from portable_kernels.backends.target import LARGE_BUFFER
from portable_kernels.planning.layout import ALIGNMENT

Description: TypeAlias = tuple[tuple[Any, ...], list[int], Sequence[int]]
"""The signature, the addresses, and where that can change, the bytes of memory from each on."""

ABSENT = (), (), None


def describe_arrays(arrays: Sequence[Any]) -> Description | None:
    """None unless the arrays are all of one plain kind, apart from constant buffers."""
    first = arrays[0] if arrays[0] is not None else next((a for a in arrays if a is not None), None)
    if type(first) is np.ndarray:
        return _describe_numpy(arrays)
    if is_opencl_array(first):
        return _describe_pyopencl(arrays, first)
    return _describe_dpnp(arrays, first) if usm_arrays.is_ordered(first) else None


def _describe_numpy(arrays: Sequence[Any]) -> Description | None:
    signature: list[Any] = []
    addresses = []
    for array in arrays:
        if type(array) is np.ndarray:
            address = host_memory.address(array)
            signature += (
                array.shape,
                array.strides,
                (address % ALIGNMENT, array.dtype, array.flags.writeable),
            )
        elif entries := _other(array):
            address = array.address if array else 0
            signature += entries
        else:
            return None
        addresses.append(address)
    return tuple(signature), addresses, ()


def _describe_dpnp(arrays: Sequence[Any], first: Any) -> Description | None:
    signature: list[Any] = []
    addresses, kind, home = [], type(first), (first.sycl_queue, first.usm_type)
    for array in arrays:
        if type(array) is kind:
            inner = getattr(array, "__usm_ndarray__", array)
            if array is not first and (inner.sycl_queue, inner.usm_type) != home:
                return None
            rest = (address := inner._pointer) % ALIGNMENT, inner.dtype, inner.flags.writable
            signature += inner.shape, inner.strides, (*rest, kind, home)
        elif entries := _other(array):
            address = 0
            signature += entries
        else:
            return None
        addresses.append(address)
    return tuple(signature), addresses, ()


def _describe_pyopencl(arrays: Sequence[Any], first: Any) -> Description | None:
    """Each buffer is an address space of its own, so its handle gives an address's high bits."""
    size_of = _buffer_sizer()
    if (queue := first.queue) is None:
        return None
    signature: list[Any] = []
    addresses, rooms, home = [], [], (first.context.int_ptr, queue.device.int_ptr)
    for array in arrays:
        if type(array) is type(first) and (array.queue is queue or array.queue == queue):
            buffer, offset = array.base_data, int(array.offset)
            if not 0 <= offset < (size := size_of(buffer)):
                return None
            address, room = (buffer.int_ptr << 64) + offset, size - offset
            rest = offset % ALIGNMENT, array.dtype, home, size >= LARGE_BUFFER
            signature += (*map(int, array.shape),), (*map(int, array.strides),), rest
        elif entries := _other(array):
            address, room = 0, array.array.nbytes if array else 0
            signature += entries
        else:
            return None
        addresses.append(address)
        rooms.append(room)
    return tuple(signature), addresses, rooms


@cache
def _buffer_sizer() -> Callable[[Any], int]:
    """Gives the bytes of a buffer that has memory of its own, and 0 for anything else."""
    import pyopencl as cl

    kinds, info = (cl.Buffer, cl._cl.PooledBuffer), cl.mem_info
    flags, parent, size = map(int, (info.FLAGS, info.ASSOCIATED_MEMOBJECT, info.SIZE))
    wraps_host = int(cl.mem_flags.USE_HOST_PTR)

    def size_of(buffer: Any) -> int:
        if type(buffer) not in kinds:
            return 0
        ask = buffer.get_info
        return 0 if ask(flags) & wraps_host or ask(parent) is not None else ask(size)

    return size_of


def _other(array: Any) -> tuple[Any, ...] | None:
    """The entries of an absent array or of a constant buffer."""
    if array is None:
        return ABSENT
    return ((), (), array.layout) if type(array) is ConstantBuffer else None
