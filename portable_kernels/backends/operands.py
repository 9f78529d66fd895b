"""Recognises the caller's arrays and describes them in one way, without touching a driver."""

import sys
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from portable_kernels.errors import InputError
from portable_kernels.planning.layout import ALIGNMENT, DTYPES, Layout, Spec

_REMEMBERED_LAYOUTS = 4096
_DTYPE_NAMES = {dtype.type: name for name, dtype in DTYPES.items()}
_KIND_NAMES = {"host": "a NumPy array", "opencl": "a pyopencl array", "spec": "a pk.Spec"}


class Operand(NamedTuple):
    """An array argument, or a result that is still to be allocated."""

    name: str
    """What the caller calls it, for messages."""
    kind: Literal["host", "opencl", "spec"]
    array: Any
    """None for a new result."""
    layout: Layout
    address: int = 0
    """Of the first element: in host memory, or within its buffer."""
    native: bool = True
    """False if the bytes are swapped or misaligned; `layout` is then that of a mended copy."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The array's shape."""
        return self.layout.shape

    @property
    def dtype(self) -> str:
        """The name of the array's dtype."""
        return self.layout.dtype


def is_opencl_array(array: object) -> bool:
    """Whether this is a `pyopencl.array.Array`, without importing pyopencl to find out."""
    return isinstance(array, getattr(sys.modules.get("pyopencl.array"), "Array", ()))


def describe(name: str, array: Any) -> Operand:
    """The operand for an argument. Raises `InputError` if it is no array of floats."""
    kind: Literal["host", "opencl"]
    if isinstance(array, np.ndarray):
        if hasattr(array, "mask"):
            raise InputError(
                f"{name} is a masked array, whose mask would be ignored; fill it first"
            )
        kind, address = "host", array.__array_interface__["data"][0]
    elif is_opencl_array(array):
        kind, address = "opencl", int(array.offset)
    elif isinstance(array, Spec):
        return Operand(name, "spec", array, Layout.packed(array.shape, _dtype_name(name, array)))
    else:
        raise InputError(
            f"{name} is a {type(array).__module__}.{type(array).__qualname__}; pass a NumPy array "
            "or a pyopencl array"
        )
    dtype, is_native = _dtype_name(name, array), array.dtype.isnative
    layout, native = _layout(array.shape, array.strides, dtype, address % ALIGNMENT, is_native)
    if kind == "opencl" and not native:
        raise InputError(
            f"{name} has swapped or misaligned bytes on the device; make it with pk.to_device"
        )
    return Operand(name, kind, array, layout, address, native)


@lru_cache(_REMEMBERED_LAYOUTS)
def _layout(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: str, phase: int, is_native: bool
) -> tuple[Layout, bool]:
    """The layout, and False if that has to be the layout of a mended copy."""
    shape, itemsize = tuple(map(int, shape)), DTYPES[dtype].itemsize
    # The stride of an axis of size 1 means nothing, and NumPy lets it be anything.
    steps = tuple(int(step) if size > 1 else 0 for size, step in zip(shape, strides, strict=True))
    if is_native and not any(offset % itemsize for offset in (phase, *steps)):
        return Layout(shape, tuple(step // itemsize for step in steps), dtype, phase), True
    return Layout(shape, steps, dtype).compacted(), False


_compacted = lru_cache(_REMEMBERED_LAYOUTS)(Layout.compacted)
_may_repeat = lru_cache(_REMEMBERED_LAYOUTS)(Layout.may_repeat)


def describe_output(name: str, out: Any, like: Operand) -> Operand:
    """The operand for a result with the shape and dtype of `like`: `out`, or else a new array."""
    if out is None:
        return Operand(name, like.kind, None, _compacted(like.layout))
    operand = describe(name, out)
    if operand.kind != like.kind and "spec" not in (operand.kind, like.kind):
        raise InputError(
            f"{name} is {_KIND_NAMES[operand.kind]}; it must be {_KIND_NAMES[like.kind]}, "
            f"as {like.name} is"
        )
    if (operand.shape, operand.dtype) != (like.shape, like.dtype):
        raise InputError(
            f"{name} is {operand.dtype} of shape {operand.shape}; the result is {like.dtype} of "
            f"shape {like.shape}"
        )
    if operand.kind == "host" and not out.flags.writeable:
        raise InputError(f"{name} is read-only; pass a writeable array or leave it out")
    # Bytes serve as the unit here, since a misaligned array has no strides in elements.
    strides = getattr(out, "strides", operand.layout.strides)
    if _may_repeat(Layout(operand.shape, strides, like.dtype)):
        raise InputError(
            f"{name} has strides {out.strides}, by which elements may share memory; "
            "pass a contiguous array"
        )
    return operand


def _dtype_name(name: str, array: Any) -> str:
    found = _DTYPE_NAMES.get(array.dtype.type)
    if found is None:
        raise InputError(
            f"{name} has dtype {array.dtype}; convert it to one of {', '.join(DTYPES)}"
        )
    return found
