"""Moves arrays between the host and a device."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.arrays import host_memory
from portable_kernels.backends.arrays.operands import (
    is_opencl_array,
    is_tensor,
    is_usm_array,
    view_of,
)
from portable_kernels.backends.choice import load_backend
from portable_kernels.device.discovery import DeviceLike
from portable_kernels.device.forks import claim_driver
from portable_kernels.errors import InputError, reporting_memory

if TYPE_CHECKING:
    import pyopencl.array


@reporting_memory
def to_device(array: Any, device: DeviceLike = None) -> "pyopencl.array.Array":
    """The array as a pyopencl array on `device`, for chains of calls that stay there.

    A pyopencl array is returned as it is, unless `device` is another one. Others are copied.
    """
    claim_driver()
    from portable_kernels.backends.opencl import runtime as opencl_runtime
    from portable_kernels.backends.opencl import target as opencl

    if is_opencl_array(array) and (
        device is None or opencl_runtime.runtime_for(device).context == array.context
    ):
        resident: pyopencl.array.Array = array
        return resident
    host = on_host(array)
    if host.dtype.hasobject or hasattr(host, "mask"):
        raise InputError("array is masked or holds Python objects; pass a plain array of numbers")
    return opencl.upload(host, device)


@reporting_memory
def to_numpy(array: Any) -> NDArray[Any]:
    """A copy in host memory, once the work on the array is done. A NumPy array is not copied."""
    return array if isinstance(array, np.ndarray) else host_memory.owned(on_host(array))


def on_host(array: Any) -> NDArray[Any]:
    """As `to_numpy`, but memory on the host is shared, so the result must not be kept."""
    if isinstance(array, np.ndarray):
        return array
    if is_tensor(array):
        from portable_kernels.backends.arrays import torch_arrays

        return torch_arrays.on_host("array", array)
    if not is_opencl_array(array) and not is_usm_array(array):
        if not hasattr(array, "__dlpack__"):
            raise InputError(
                f"array is a {type(array).__name__}; pass a NumPy, pyopencl or dpnp array, a torch "
                "tensor, or a host array with DLPack"
            )
        shared: NDArray[Any] = view_of("array", array).array
        return shared
    backend = load_backend("opencl" if is_opencl_array(array) else "sycl")
    host: NDArray[Any] = backend.download(array)
    return host
