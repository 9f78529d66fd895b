"""Moves arrays between the host and a device."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.choice import load_backend
from portable_kernels.backends.operands import is_opencl_array, is_tensor, is_usm_array
from portable_kernels.device.discovery import DeviceLike
from portable_kernels.device.forks import claim_driver
from portable_kernels.errors import InputError

if TYPE_CHECKING:
    import pyopencl.array


def to_device(array: Any, device: DeviceLike = None) -> "pyopencl.array.Array":
    """The array as a pyopencl array on `device`, for chains of calls that stay there.

    A pyopencl array is returned as it is, unless `device` is another one. Others are copied.
    """
    claim_driver()
    from portable_kernels.backends import opencl, opencl_runtime

    if is_opencl_array(array) and (
        device is None or opencl_runtime.runtime_for(device).context == array.context
    ):
        resident: pyopencl.array.Array = array
        return resident
    host = to_numpy(array)
    if host.dtype.hasobject or hasattr(host, "mask"):
        raise InputError("array is masked or holds Python objects; pass a plain array of numbers")
    return opencl.upload(host, device)


def to_numpy(array: Any) -> NDArray[Any]:
    """The array in host memory, once the work on it is done. One that is there is not copied."""
    if isinstance(array, np.ndarray):
        return array
    if is_tensor(array):
        from portable_kernels.backends import torch_arrays

        return torch_arrays.to_numpy("array", array)
    if not is_opencl_array(array) and not is_usm_array(array):
        raise InputError(
            f"array is a {type(array).__name__}; pass a NumPy, pyopencl or dpnp array, or a torch "
            "tensor"
        )
    host: NDArray[Any] = load_backend("opencl" if is_opencl_array(array) else "sycl").download(
        array
    )
    return host
