"""Recognises the caller's arrays and describes them in one way, without touching a driver."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from portable_kernels.backends.arrays import host_memory
from portable_kernels.backends.arrays.view import KIND_NAMES, Kind, View
from portable_kernels.errors import InputError, check_among
from portable_kernels.planning.layout import ALIGNMENT, ALL_DTYPES, COMPONENTS, DTYPES, Layout, Spec
from portable_kernels.planning.symbolic import as_int

_DTYPE_NAMES = {dtype.type: name for name, dtype in DTYPES.items()}
_REAL_NAMES = _DTYPE_NAMES | {
    np.dtype(c).type: np.dtype(c).name for c in np.typecodes["AllInteger"]
}
_COMPLEX_NAMES = _DTYPE_NAMES | {ALL_DTYPES[name].type: name for name in COMPONENTS}


class Operand(NamedTuple):
    """An array argument, or a result that is still to be allocated."""

    name: str
    """What the caller calls it, for messages."""
    kind: Kind
    array: Any
    """None for a new result. A tensor in host memory is a NumPy array here."""
    layout: Layout
    address: int = 0
    """Of the first element; for a pyopencl array, within its buffer."""
    native: bool = True
    """False if the bytes are swapped or misaligned; `layout` is then that of a mended copy."""
    origin: Any = None
    """The caller's tensor or USM array. For a new result, the one that it takes after."""
    check: tuple[Callable[..., None], tuple[Any, ...]] | None = None
    """What checks the values of a host array on every call, and its other arguments."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The array's shape."""
        return self.layout.shape

    @property
    def dtype(self) -> str:
        """The name of the array's dtype."""
        return self.layout.dtype

    @property
    def is_traced(self) -> bool:
        """Whether torch is only asking for the results' shapes, with sizes that may be symbols."""
        return self.kind == "fake"

    @property
    def is_packed(self) -> bool:
        """Whether its bytes can be copied to or from a device in one piece, as they are."""
        return self.native and host_memory.is_packed(self.layout)

    def has_shape(self, shape: Sequence[int]) -> bool:
        """Unlike `==`, this also works on sizes that torch keeps symbolic."""
        return self.shape == tuple(shape)

    def like(
        self,
        shape: Iterable[int] | None = None,
        dtype: str | None = None,
        order: Iterable[int] | None = None,
    ) -> "Operand":
        """A new array of the same kind and dtype, with no gaps.

        Without a `shape`, it has this one's shape and order of axes in memory. With one, its axes
        lie in `order`, outermost first, which is C's by default.
        """
        if dtype is not None:
            check_among("dtype", dtype, list(ALL_DTYPES))
        if shape is None:
            layout = self.layout.compacted()
            layout = layout._replace(dtype=dtype) if dtype else layout
        else:
            layout = Layout.packed(tuple(shape), dtype or self.dtype, order)
        return Operand(self.name, self.kind, None, layout, origin=self.origin)


def is_opencl_array(array: object) -> bool:
    """Whether this is a `pyopencl.array.Array`, without importing pyopencl to find out."""
    return isinstance(array, getattr(sys.modules.get("pyopencl.array"), "Array", ()))


def is_usm_array(array: object) -> bool:
    """Whether this has the USM interface. The class is asked first, since reading it may wait."""
    name = "__sycl_usm_array_interface__"
    return hasattr(type(array), name) or hasattr(array, name)


def is_tensor(array: object) -> bool:
    """Whether this is a torch tensor, without importing torch to find out."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def least(a: int, b: int) -> int:
    """The smaller of two sizes. Unlike `min`, it keeps one that torch traces symbolic."""
    is_plain = isinstance(a, int) and isinstance(b, int)
    smaller: int = min(a, b) if is_plain else sys.modules["torch"].sym_min(a, b)
    return smaller


def view_of(name: str, array: Any) -> View:
    """What the array's own library says about it. Raises `InputError` if it is no array."""
    if isinstance(array, np.ndarray):
        address, read_only = array.__array_interface__["data"]
        return View("host", array, array.shape, array.strides, array.dtype, address, not read_only)
    if isinstance(array, View):  # with symbolic sizes
        return array
    if is_opencl_array(array):
        offset = int(array.offset)
        return View("opencl", array, array.shape, array.strides, array.dtype, offset, True)
    if is_tensor(array):
        from portable_kernels.backends.arrays import torch_arrays

        return torch_arrays.view_of(name, array)
    if is_usm_array(array):
        from portable_kernels.backends.arrays import usm_arrays

        return usm_arrays.view_of(name, array)
    if hasattr(array, "__dlpack__"):
        return view_of(name, _from_dlpack(name, array))
    raise InputError(
        f"{name} is a {type(array).__module__}.{type(array).__qualname__}; pass a NumPy, "
        "pyopencl or dpnp array, a torch tensor, or a host array with DLPack"
    )


def _from_dlpack(name: str, array: Any) -> np.ndarray[Any, Any]:
    """Another library's host array as NumPy's, on the same memory."""
    try:
        # NumPy's DLPack has no bfloat16, but JAX uses the same dtype for it as this package.
        is_bfloat16 = getattr(array, "dtype", None) is DTYPES["bfloat16"]
        return np.asarray(array) if is_bfloat16 else np.from_dlpack(array)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InputError(
            f"{name} is a {type(array).__module__}.{type(array).__qualname__} that NumPy cannot "
            f"read through DLPack ({error}); pass a plain array in host memory"
        ) from None


def describe(name: str, array: Any, *, integers: bool = False, complexes: bool = False) -> Operand:
    """The operand for an argument that holds floats, or else `integers` or `complexes`."""
    known = _REAL_NAMES if integers else _COMPLEX_NAMES if complexes else _DTYPE_NAMES
    return _describe(name, array, known)


def _describe(name: str, array: Any, known: Mapping[Any, str]) -> Operand:
    if isinstance(array, Spec):
        layout = Layout.packed(array.shape, _dtype_name(name, array, known), array._order())
        return Operand(name, "spec", array, layout)
    view = view_of(name, array)
    if view.kind == "host" and hasattr(view.array, "mask"):
        raise InputError(f"{name} is a masked array, whose mask would be ignored; fill it first")
    dtype, misalignment = _dtype_name(name, view, known), view.address % ALIGNMENT
    layout, native = _layout(view.shape, view.strides, dtype, misalignment, view.dtype.isnative)
    if view.kind != "host" and not native:
        raise InputError(
            f"{name} has swapped or misaligned bytes on the device; pass an aligned copy in the "
            "machine's byte order"
        )
    return Operand(name, view.kind, view.array, layout, view.address, native, view.origin)


def _layout(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: str, misalignment: int, is_native: bool
) -> tuple[Layout, bool]:
    """The layout, and False if that has to be the layout of a mended copy."""
    shape, itemsize = tuple(map(as_int, shape)), ALL_DTYPES[dtype].itemsize
    # The stride of an axis of size 1 means nothing, and NumPy lets it be anything.
    steps = tuple(as_int(step) if n > 1 else 0 for n, step in zip(shape, strides, strict=True))
    if is_native and not any(offset % itemsize for offset in (misalignment, *steps)):
        return Layout(shape, tuple(step // itemsize for step in steps), dtype, misalignment), True
    return Layout(shape, steps, dtype).compacted(), False


def describe_as(name: str, array: Any, dtype: str) -> Operand:
    """The operand for an array that holds the same kind of number as this dtype."""
    kind = ALL_DTYPES[dtype].kind
    if dtype == "float8_e4m3fn":
        return _describe(name, array, {ALL_DTYPES[dtype].type: dtype})
    return describe(name, array, integers=kind in "iu", complexes=kind == "c")


def describe_output(name: str, out: Any, like: Operand) -> Operand:
    """The operand for an array that the caller gives in place of the new one `like`."""
    view = None if isinstance(out, Spec) else view_of(name, out)
    operand = describe_as(name, out, like.dtype)
    if like.kind not in (operand.kind, "spec", "constant") and operand.kind != "spec":
        raise InputError(
            f"{name} is {KIND_NAMES[operand.kind]}; it must be {KIND_NAMES[like.kind]}, "
            f"as {like.name} is"
        )
    if view and like.kind != "spec" and is_tensor(view.origin) != is_tensor(like.origin):
        raise InputError(f"{name} must be a torch tensor if {like.name} is one, and not otherwise")
    if (operand.shape, operand.dtype) != (like.shape, like.dtype):
        raise InputError(
            f"{name} is {operand.dtype} of shape {operand.shape}; the result is {like.dtype} of "
            f"shape {like.shape}"
        )
    if view and not view.writeable:
        raise InputError(f"{name} is read-only; pass a writeable array or leave it out")
    # Bytes serve as the unit here, since a misaligned array has no strides in elements.
    if view and Layout(operand.shape, view.strides, like.dtype).may_repeat():
        raise InputError(
            f"{name} has strides of {view.strides} bytes, by which elements may share memory; "
            "pass a contiguous array"
        )
    return operand


def _dtype_name(name: str, array: View | Spec, known: Mapping[Any, str]) -> str:
    found = known.get(array.dtype.type)
    if found is None:
        names = ", ".join(dtype for dtype in ALL_DTYPES if dtype in known.values())
        raise InputError(f"{name} has dtype {array.dtype}; convert it to one of {names}")
    return found
