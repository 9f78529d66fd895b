"""Recognises the caller's arrays and describes them in one way, without touching a driver."""

import sys
from typing import Any, Literal, NamedTuple

import numpy as np

from portable_kernels.errors import InputError
from portable_kernels.planning.layout import ALIGNMENT, DTYPES, Layout, Spec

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
    dtype, itemsize = _dtype_name(name, array), array.dtype.itemsize
    shape = tuple(map(int, array.shape))
    # The stride of an axis of size 1 means nothing, and NumPy lets it be anything.
    steps = [int(step) if size > 1 else 0 for size, step in zip(shape, array.strides, strict=True)]
    if array.dtype.isnative and not any(offset % itemsize for offset in (address, *steps)):
        strides = tuple(step // itemsize for step in steps)
        return Operand(
            name, kind, array, Layout(shape, strides, dtype, address % ALIGNMENT), address
        )
    if kind == "opencl":
        raise InputError(
            f"{name} has swapped or misaligned bytes on the device; make it with pk.to_device"
        )
    mended = Layout(shape, tuple(steps), dtype).compacted()
    return Operand(name, kind, array, mended, address, native=False)


def describe_output(name: str, out: Any, like: Operand) -> Operand:
    """The operand for a result with the shape and dtype of `like`: `out`, or else a new array."""
    if out is None:
        return Operand(name, like.kind, None, like.layout.compacted())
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
    if Layout(
        operand.shape, getattr(out, "strides", operand.layout.strides), like.dtype
    ).may_repeat():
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
