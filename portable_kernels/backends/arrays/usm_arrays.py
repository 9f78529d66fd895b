"""Arrays with `__sycl_usm_array_interface__` as operands, and as results."""

import importlib
import importlib.util
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from portable_kernels.backends.arrays.view import View
from portable_kernels.errors import InputError
from portable_kernels.planning.layout import ALL_DTYPES, Layout


def view_of(name: str, array: Any) -> View:
    """The array's memory. The interface counts strides and the offset in elements."""
    if is_ordered(array):
        inner = getattr(array, "__usm_ndarray__", array)
        steps = tuple(step * inner.itemsize for step in inner.strides)
        facts = (inner.shape, steps, inner.dtype, inner._pointer, inner.flags.writable)
        return View("usm", array, *facts, array)
    try:
        interface = array.__sycl_usm_array_interface__
        dtype, (start, read_only) = np.dtype(interface["typestr"]), interface["data"]
        shape = tuple(map(operator.index, interface["shape"]))
        steps = interface.get("strides") or Layout.packed(shape, dtype.name).strides
        strides = tuple(step * dtype.itemsize for _, step in zip(shape, steps, strict=True))
        address = operator.index(start + interface.get("offset", 0) * dtype.itemsize)
        if interface["version"] != 1 or "syclobj" not in interface or min((address, *shape)) < 0:
            raise ValueError("it needs version 1, a syclobj, and no negative size or address")
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{name} has a malformed __sycl_usm_array_interface__ ({error!r}); pass a dpnp array"
        ) from None
    return View("usm", array, shape, strides, dtype, address, not read_only, array)


def is_ordered(array: Any) -> bool:
    """Whether the array is dpnp's or dpctl's, whose work goes through dpctl's order manager.

    Such an array's interface must not be read: that waits for its queue.
    """
    return any(base.__name__ in ("dpnp_array", "usm_ndarray") for base in type(array).__mro__)


class UsmArray:
    """A result in unified shared memory, where dpnp is not installed to hold it."""

    def __init__(self, layout: Layout, memory: Any) -> None:
        self.shape, self.dtype, self._memory = layout.shape, ALL_DTYPES[layout.dtype], memory
        self.__sycl_usm_array_interface__ = {
            "version": 1,
            "syclobj": memory.sycl_queue,
            "data": (memory._pointer, False),
            "shape": layout.shape,
            "strides": layout.strides,
            "typestr": f"|{self.dtype.kind if self.dtype.kind in 'ci' else 'f'}{layout.itemsize}",
        }


def allocator(like: Any, dtype: str) -> Callable[[Sequence[int], Sequence[int]], tuple[Any, int]]:
    """What makes an array beside one of dpnp's or dpctl's, and gives that and its address."""
    inner = getattr(like, "__usm_ndarray__", like)
    kind, outer, memory = type(inner), type(like), inner.usm_type
    options, number = {"queue": inner.sycl_queue, "alignment": 64}, ALL_DTYPES[dtype]

    def allocate(shape: Sequence[int], strides: Sequence[int]) -> tuple[Any, int]:
        array = kind(shape, number, strides, memory, buffer_ctor_kwargs=options)
        return array if outer is kind else outer._create_from_usm_ndarray(array), array._pointer

    return allocate


def wrap(memory: Any, layout: Layout, like: Any) -> Any:
    """An array over `memory`: of the same class as `like` if that is dpnp's or dpctl's."""
    if is_ordered(like) and not hasattr(like, "get_array"):
        return type(like)(layout.shape, layout.dtype, layout.strides, memory)
    if not is_ordered(like) and importlib.util.find_spec("dpnp") is None:
        return UsmArray(layout, memory)
    dpnp, order = importlib.import_module("dpnp"), layout.order()
    # Versions of dpnp differ in the unit of their strides, so the axes are transposed instead.
    inner = getattr(dpnp, "tensor", None) or importlib.import_module("dpctl.tensor")
    shape = [layout.shape[axis] for axis in order]
    packed = dpnp.asarray(inner.usm_ndarray(shape, layout.dtype, buffer=memory), copy=False)
    return packed if order == sorted(order) else packed.transpose(np.argsort(order).tolist())
