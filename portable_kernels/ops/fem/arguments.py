"""Argument checks that the finite element operators and `topopt` share."""

import math
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.arrays.operands import (
    Operand,
    is_opencl_array,
    is_tensor,
    is_usm_array,
)
from portable_kernels.core.arguments import whole_numbers
from portable_kernels.core.case import Shape
from portable_kernels.errors import InputError
from portable_kernels.transfer import on_host

MOST_ENTRIES = 2**31 - 1
"""Of a table, since they hold 32-bit numbers."""

_NO_HALVES = (
    "a half type has too few digits for a stiffness product, and solvers do not converge on it; "
    "use float32 or float64"
)
_HALVES = ("float16", "bfloat16")


def check_dtype(dtype: object) -> str:
    """The name of float32 or float64, from NumPy's or torch's way to say it."""
    name = str(dtype).removeprefix("torch.")
    try:
        wanted: Any = dtype
        name = name if name in (*_HALVES, "float32", "float64") else np.dtype(wanted).name
    except (TypeError, ValueError, SyntaxError):
        pass
    if name in _HALVES:
        raise InputError(f"dtype is {name}: {_NO_HALVES}")
    if name not in ("float32", "float64") or dtype is None:
        raise InputError(f"dtype={dtype!r} must be 'float32' or 'float64'")
    return name


def check_grid(shape: object) -> tuple[int, int, int]:
    """The elements along x, y and z."""
    counts = whole_numbers(shape, 1, math.inf)
    if len(counts) != 3:
        raise InputError(
            f"shape={shape!r} must be the numbers of elements along x, y and z, each at least 1"
        )
    return counts[0], counts[1], counts[2]


def unknowns_shape(shape: Shape) -> Shape:
    """That of a displacement on a grid of this shape."""
    return (*(n + 1 for n in shape), 3)


def check_array(array: Operand | None, shape: Shape, dtype: str | None = None) -> None:
    """Raises `InputError` if there is an array, and it lacks this shape or any dtype given."""
    if array is None:
        return
    name = array.name
    if array.dtype in _HALVES:
        raise InputError(f"{name} is {array.dtype}: {_NO_HALVES}")
    if dtype not in (None, array.dtype):
        raise InputError(
            f"{name} is {array.dtype}, and the operator was made with dtype={dtype!r}; convert "
            f"{name}, or make the operator with its dtype"
        )
    if array.dtype not in ("float32", "float64"):
        raise InputError(f"{name} has dtype {array.dtype}; convert it to float32 or float64")
    if not array.has_shape(shape):
        raise InputError(f"{name} has shape {array.shape}; it must be {shape}")


def check_no_number(name: str, array: Any, shape: Shape) -> None:
    """Raises `InputError` for a scale that is the same for all elements, as users may try."""
    if isinstance(array, Number):
        raise InputError(f"{name} is one number; it must be an array of shape {shape}")


def host_array(name: str, array: Any, kinds: str, what: str) -> NDArray[Any]:
    """Any library's array, or nested lists, in host memory. `kinds` are NumPy's dtype kinds."""
    if is_tensor(array):
        from portable_kernels.backends.arrays.torch_arrays import has_tangent

        if array.requires_grad or has_tangent(array):
            raise InputError(
                f"{name} requires a gradient, which it cannot get; pass {name}.detach()"
            )
    if isinstance(array, np.ma.MaskedArray):
        raise InputError(f"{name} is a masked array, whose mask would be ignored; fill it first")
    is_foreign = hasattr(array, "__dlpack__") or is_opencl_array(array) or is_usm_array(array)
    try:
        host = np.asarray(on_host(array) if is_foreign else array)
    except ValueError as error:
        raise InputError(f"{name} must be an array of {what} ({error})") from None
    if host.dtype.kind not in kinds:
        raise InputError(f"{name} has dtype {host.dtype}; it must be an array of {what}")
    return host


def flags(name: str, array: Any, shape: Shape) -> NDArray[np.bool_]:
    """A boolean array of this shape, in host memory."""
    host = host_array(name, array, "b", f"booleans of shape {shape}")
    if host.shape != shape:
        raise InputError(f"{name} has shape {host.shape}; it must be {shape}")
    return host
