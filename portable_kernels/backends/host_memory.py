"""NumPy arrays as the bytes that a driver reads and writes."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.planning.layout import DTYPES, Layout


def empty(layout: Layout) -> NDArray[Any]:
    """A new array with a layout that has no gaps."""
    strides = [stride * layout.itemsize for stride in layout.strides]
    return np.ndarray(layout.shape, DTYPES[layout.dtype], strides=strides)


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
    interface = {"shape": (size,), "typestr": "|u1", "data": (start, False), "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def is_packed(layout: Layout) -> bool:
    """Whether the elements fill their span, from the first one upwards."""
    return layout.span() == (0, layout.size * layout.itemsize) and not layout.may_repeat()
