"""Torch tensors as operands, and as results."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.autograd import forward_ad

from portable_kernels.backends.arrays import host_memory, torch_internals, torch_storages
from portable_kernels.backends.arrays.view import View
from portable_kernels.errors import InputError
from portable_kernels.planning.layout import ALL_DTYPES


def view_of(name: str, tensor: Any) -> View:
    """The tensor's memory. A lazy negation or conjugation is carried out in a copy."""
    kind = tensor.device.type
    if kind not in ("cpu", "cuda", "xpu"):
        raise InputError(f"{name} is on {tensor.device}; move it to cpu, cuda or xpu")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise InputError(f"{name} is a sparse or nested tensor; pass a dense one")
    dtype = _numpy_dtype(name, tensor)
    actual = tensor.resolve_conj().resolve_neg()
    shape, address = tuple(actual.shape), _address(name, actual)
    strides = tuple(stride * dtype.itemsize for stride in actual.stride())
    view = View(kind, actual, shape, strides, dtype, address, actual is tensor, tensor)
    if kind != "cpu":
        return view
    if not address:
        return replace(view, kind="host", array=np.empty(shape, dtype))
    # `Tensor.numpy()` is avoided, because it forbids resizing the tensor ever after.
    array = host_memory.array_at(address, shape, strides, dtype, actual.untyped_storage())
    return replace(view, kind="host", array=array)


def _numpy_dtype(name: str, tensor: Any) -> np.dtype[Any]:
    try:
        return np.dtype(str(tensor.dtype).removeprefix("torch."))
    except TypeError:
        wider = "complex64" if tensor.is_complex() else "float32"
        raise InputError(f"{name} has dtype {tensor.dtype}; convert it to {wider}") from None


def _address(name: str, tensor: Any) -> int:
    """Of the first element, once all of them are known to lie within the tensor's storage."""
    if tensor.numel() == 0:
        return 0
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = tensor.storage_offset() + sum((size - 1) * stride for size, stride in steps)
    try:
        storage = tensor.untyped_storage()
        if storage.data_ptr() and last * tensor.element_size() < storage.nbytes():
            return int(tensor.data_ptr())
    except RuntimeError:
        pass
    raise InputError(
        f"{name} has no memory for its elements: its storage was freed, or it wraps other "
        "tensors; pass a plain tensor"
    )


address: Callable[[Any], int] = torch.Tensor.data_ptr


def allocator(dtype: str, device: Any = "cpu") -> Callable[[Any, Any], Callable[[], Any]]:
    """Takes a shape and strides that leave no gaps, and gives what makes such tensors."""
    kind, device = getattr(torch, dtype), torch.device(device)
    if device.type == "cuda":
        on_gpu = torch_internals.cuda_allocator(device, kind)
        return lambda shape, strides: partial(on_gpu, (*map(int, shape),), (*map(int, strides),))
    if device.type != "cpu":
        return partial(partial, torch.empty_strided, dtype=kind, device=device)

    def maker(shape: Sequence[int], strides: Sequence[int]) -> Callable[[], Any]:
        if (size := math.prod(shape) * kind.itemsize) < torch_storages.KEPT_SIZES.start:
            return partial(
                torch_internals.empty_on_cpu, (*map(int, shape),), (*map(int, strides),), kind
            )
        # Unlike a view, a tensor that is set on a storage may be changed in place under autograd.
        return lambda: torch_internals.empty_on_cpu((0,), (1,), kind).set_(
            torch_storages.allocate(size), 0, shape, strides
        )

    return maker


def from_numpy(array: NDArray[Any], dtype: str, device: Any) -> Any:
    """A copy of the array as a tensor."""
    tensor = torch.empty(array.shape, dtype=getattr(torch, dtype), device="cpu")
    np.copyto(view_of("array", tensor).array, array.astype(ALL_DTYPES[dtype], copy=False))
    return tensor.to(device)


def on_host(name: str, tensor: Any) -> NDArray[Any]:
    """The tensor in host memory. A CPU tensor's is shared, and valid until that is resized."""
    on_device = tensor.device.type in ("cuda", "xpu")
    array: NDArray[Any] = view_of(name, tensor.detach().cpu() if on_device else tensor).array
    return array


def wants_gradient(tensor: Any) -> bool:
    """Whether autograd would follow this tensor into a result, in either mode."""
    return bool(tensor.requires_grad and torch.is_grad_enabled()) or has_tangent(tensor)


def has_tangent(tensor: Any) -> bool:
    """Whether forward-mode differentiation follows this tensor."""
    return forward_ad.unpack_dual(tensor).tangent is not None
