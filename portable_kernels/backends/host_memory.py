"""NumPy arrays as the bytes that a driver reads and writes."""

import ctypes
import mmap
from collections import deque
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.planning.layout import ALL_DTYPES, Layout

_CACHE_LINE = 64
# The page faults of a fresh block cost more than a kernel that fills it, so the last few blocks
# that were freed are kept. Smaller ones the C library reuses by itself.
RECYCLED_SIZES = range(2**22, 2**27 + 1)
_spare_blocks: deque[NDArray[np.uint8]] = deque(maxlen=4)


class _Lease:
    """The base of a result and of all its views. When the last is gone, the block is spare."""

    def __init__(self, size: int) -> None:
        self._give_back = _spare_blocks.append  # still there while the interpreter shuts down
        self._block = _take_block(size + _CACHE_LINE)
        start = address(self._block) + -address(self._block) % _CACHE_LINE
        self.__array_interface__ = _bytes_interface(start, size)

    def __del__(self) -> None:
        if hasattr(self, "_block"):
            self._give_back(self._block)


def _take_block(size: int) -> NDArray[np.uint8]:
    for _ in range(len(_spare_blocks)):
        try:
            block = _spare_blocks.popleft()  # atomic, so no two threads get one block
        except IndexError:
            break
        if size <= block.size <= size + size // 4:
            return block
        _spare_blocks.append(block)
    return np.empty(size, np.uint8)


def empty(layout: Layout) -> NDArray[Any]:
    """A new array with a layout that has no gaps."""
    size = layout.size * layout.itemsize
    memory = np.asarray(_Lease(size)) if size in RECYCLED_SIZES else None
    strides = [stride * layout.itemsize for stride in layout.strides]
    return np.ndarray(layout.shape, ALL_DTYPES[layout.dtype], memory, strides=strides)


def prefer_huge_pages(start: int, size: int) -> None:
    """Asks Linux for them in a fresh block, as NumPy does, which saves most of its page faults."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -start % mmap.PAGESIZE
        pages = (size - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
        arguments = ctypes.c_void_p(start + skipped), ctypes.c_size_t(pages), mmap.MADV_HUGEPAGE
        ctypes.CDLL(None).madvise(*arguments)


def packed_copy(array: NDArray[Any], layout: Layout) -> NDArray[Any]:
    """A copy with native bytes, in a layout that has no gaps."""
    copy = empty(layout)
    np.copyto(copy, array)
    return copy


def address(array: NDArray[Any]) -> int:
    """Where the array's first element is."""
    first: int = array.__array_interface__["data"][0]
    return first


def span_bytes(array: NDArray[Any], start: int, size: int) -> NDArray[np.uint8]:
    """`size` bytes from address `start`, which lie within `array` and keep it alive."""
    return np.asarray(
        SimpleNamespace(__array_interface__=_bytes_interface(start, size), owner=array)
    )


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """The memory of an array whose elements fill their span from the first one upwards."""
    return span_bytes(array, address(array), array.nbytes)


def mirror(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any
) -> tuple[NDArray[Any], NDArray[np.uint8], int]:
    """A new array with these byte strides, the bytes that it spans, and their offset from it."""
    if 0 in shape:
        return np.empty(shape, dtype), np.empty(0, np.uint8), 0
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    low = sum(reach for reach in reaches if reach < 0)
    memory = np.empty(sum(map(abs, reaches)) + dtype.itemsize, np.uint8)
    return np.ndarray(shape, dtype, memory, -low, strides), memory, low


def without_gaps(array: NDArray[Any], memory: NDArray[np.uint8]) -> NDArray[Any]:
    """An array from `mirror`, copied unless it fills its memory from the first element upwards."""
    is_full = memory.size == array.nbytes and address(memory) == address(array)
    return array if is_full else array.copy(order="K")


def _bytes_interface(start: int, size: int) -> dict[str, Any]:
    return {"shape": (size,), "typestr": "|u1", "data": (start, False), "version": 3}


def is_packed(layout: Layout) -> bool:
    """Whether the elements fill their span, from the first one upwards."""
    return layout.span() == (0, layout.size * layout.itemsize) and not layout.may_repeat()


def collide(low: int, layout: Layout, other_low: int, other: Layout) -> bool:
    """Whether two layouts, whose spans start at these offsets of one buffer, share a byte."""

    def phantom(low: int, layout: Layout) -> NDArray[Any]:  # NumPy only computes with its address
        interface = _bytes_interface(_CACHE_LINE + low - layout.span()[0], 0) | {
            "shape": layout.shape,
            "typestr": f"|V{layout.itemsize}",
            "strides": tuple(stride * layout.itemsize for stride in layout.strides),
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    return bool(np.shares_memory(phantom(low, layout), phantom(other_low, other)))
