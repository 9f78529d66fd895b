"""Arrays as planners see them: shape, strides, dtype and alignment, but no data."""

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from portable_kernels.errors import InputError

DTYPES: dict[str, np.dtype[Any]] = {
    "float32": np.dtype(np.float32),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float64": np.dtype(np.float64),
}
REAL_DTYPES = DTYPES | {
    name: np.dtype(name) for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")
}
"""What an array of coordinates may have."""
COMPONENTS = {"complex64": "float32", "complex128": "float64"}
"""The complex dtypes, each with that of its two parts."""
QUANTISED = ("int8", "float8_e4m3fn")
"""What a quantised result may have."""
ALL_DTYPES = REAL_DTYPES | {name: np.dtype(name) for name in (*COMPONENTS, *QUANTISED)}
ALIGNMENT = 16
"""No kernel needs an address that is a multiple of more bytes than this."""


@dataclass(frozen=True, init=False)
class Spec:
    """Stands in for an array in `plan`: a C-contiguous one, or one with its second axis last."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    channels_last: bool = field(default=False, repr=False)

    def __init__(
        self, shape: int | Iterable[int], dtype: Any, *, channels_last: bool = False
    ) -> None:
        try:
            sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        except TypeError:
            raise InputError(f"shape={shape!r} must be whole numbers, such as (8, 512)") from None
        if any(size < 0 for size in sizes):
            raise InputError(f"shape={shape!r} must have no negative size")
        try:
            parsed = np.dtype(dtype)
        except (TypeError, ValueError, SyntaxError):
            raise InputError(f"dtype={dtype!r} is unknown; use {', '.join(DTYPES)}") from None
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", parsed)
        object.__setattr__(self, "channels_last", bool(channels_last))

    def _order(self) -> list[int]:
        axes = list(range(len(self.shape)))
        return axes[:1] + axes[2:] + axes[1:2] if self.channels_last else axes


class Layout(NamedTuple):
    """Where an array's elements lie, relative to the first."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    dtype: str
    """A key of `ALL_DTYPES`."""
    misalignment: int = 0
    """The first element's address modulo `ALIGNMENT`."""

    @classmethod
    def packed(
        cls, shape: tuple[int, ...], dtype: str, order: Iterable[int] | None = None
    ) -> "Layout":
        """A layout without gaps whose axes lie in `order`, outermost first; by default C's."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(list(range(len(shape)) if order is None else order)):
            strides[axis] = step
            step *= max(shape[axis], 1)
        return cls(shape, tuple(strides), dtype)

    @property
    def itemsize(self) -> int:
        """Bytes in an element."""
        return ALL_DTYPES[self.dtype].itemsize

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def order(self) -> list[int]:
        """The axes, outermost in memory first. Those with no step of their own keep their place."""
        moving = [a for a, n in enumerate(self.shape) if n > 1 and self.strides[a]]
        order = list(range(len(self.shape)))
        for place, axis in zip(
            moving, sorted(moving, key=lambda a: -abs(self.strides[a])), strict=True
        ):
            order[place] = axis
        return order

    def compacted(self) -> "Layout":
        """The layout of a new array with the same shape and the same order of axes in memory."""
        return Layout.packed(self.shape, self.dtype, self.order())

    def is_contiguous(self, first_axis: int = 0) -> bool:
        """Whether the axes from `first_axis` on lie in C's order without gaps."""
        shape, strides = self.shape[first_axis:], self.strides[first_axis:]
        steps = zip(shape, strides, Layout.packed(shape, self.dtype).strides, strict=True)
        return all(stride == packed for size, stride, packed in steps if size > 1)

    def span(self) -> tuple[int, int]:
        """The bytes that the elements lie within, as offsets [low, high) from the first."""
        low = high = 0
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size == 0:
                return 0, 0
            if stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        itemsize = self.itemsize
        return low * itemsize, (high + 1) * itemsize

    def reach(self) -> int:
        """The elements that an index has to count: its own, or those of its span."""
        low, high = self.span()
        return max(self.size, (high - low) // self.itemsize)

    def may_repeat(self) -> bool:
        """False if every element certainly has an address of its own."""
        reach = 0
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride <= reach:
                return self.size > 0
            reach += max(size - 1, 0) * stride
        return False
