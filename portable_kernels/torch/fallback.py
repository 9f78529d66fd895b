"""Whether a module's call takes the kernels, or falls back on the arithmetic of the replaced layer.

The choice follows from the call's signature and never from a timing, so results repeat to the bit.
"""

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

from portable_kernels.backends.arrays import torch_internals
from portable_kernels.backends.arrays.torch_internals import is_dtensor, is_plain
from portable_kernels.backends.choice import device_for
from portable_kernels.device import discovery, forks
from portable_kernels.errors import BatchIndexError, DeviceError, Error, InputError

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
COMPLEXES = (torch.complex64, torch.complex128)

_ALWAYS = "PORTABLE_KERNELS_ALWAYS"
_BACKENDS = {"cuda": "cuda", "xpu": "sycl"}
_NOWHERE = ""
_read_always = discovery.variable_reader(_ALWAYS)


def is_wanted(x: Any, is_faster: Callable[[Any], bool], in_exports: bool = False) -> bool:
    """Whether a call on `x` should take the kernels if it can.

    A trace or an export gets torch's operators, which ONNX and OpenVINO know.
    """
    if not isinstance(x, torch.Tensor) or torch.jit.is_tracing():
        return False
    if torch_internals.is_exporting():
        return (in_exports or is_forced()) and not _is_for_onnx()
    return is_forced() or is_faster(x)


def attempt(
    kernels: Callable[[str | None], Any], tensors: Sequence[Any], on_any_cpu: bool = False
) -> Any:
    """What `kernels` gives for a `device` argument, or None if the call is beyond them.

    A CPU runtime that cannot take host addresses, such as PoCL, needs half a millisecond for any
    call. So it gets only those that are worth it `on_any_cpu`.
    """
    for tensor in tensors:
        # Other subclasses give their own meaning to each operator.
        if not (tensor is None or is_plain(tensor) or is_dtensor(tensor)):
            return None
    if (device := _device(kind_of(tensors[0]), on_any_cpu or is_forced())) == _NOWHERE:
        return None
    if torch.compiler.is_compiling():
        return None if torch_internals.is_in_forward_mode() else kernels(device)
    try:
        return kernels(device)
    except Error as error:
        if isinstance(error, BatchIndexError):  # the replaced layer would read beyond its array
            raise
        # For bad input, the replaced layer has its own result, or its own error.
        if not isinstance(error, InputError):
            warnings.warn(f"a layer falls back on torch's operators: {error}", stacklevel=2)
        return None


def own_device(x: Any) -> str | None:
    """The `device` argument of a call that has nothing to fall back on."""
    return _device(kind_of(x), True) or None


def is_transformed() -> bool:
    """Whether `torch.func` or forward mode is active, which cost our calls more than torch's."""
    return torch_internals.is_transformed() or torch_internals.is_in_forward_mode()


def is_eager() -> bool:
    """Whether nothing compiles, traces or transforms the call."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing() or is_transformed())


def is_training(*tensors: Any) -> bool:
    """Whether a backward pass may follow."""
    return bool(torch.is_grad_enabled()) and any(t is not None and t.requires_grad for t in tensors)


def local_elements(x: Any) -> int:
    """Those of one rank, which all ranks must count alike."""
    count: int = x.numel()
    return count // x.device_mesh.size() if is_dtensor(x) else count


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_forced() -> bool:
    """Whether the kernels are to run wherever they are able."""
    if not _read_always():
        return False
    if (value := os.environ[_ALWAYS].strip()) not in ("0", "1", ""):
        raise InputError(f"{_ALWAYS}={value!r} must be 1 or 0")
    return value == "1"


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_for_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def kind_of(x: Any) -> str:
    """`x.device.type`, which takes a microsecond."""
    return "cpu" if x.is_cpu else "cuda" if x.is_cuda else str(x.device.type)


def _device(kind: str, on_any_cpu: bool) -> str | None:
    """The `device` argument for tensors of this kind, or `_NOWHERE`."""
    found: str | None = _find_device(kind, on_any_cpu)
    return "cpu" if found == "cpu" else found  # `torch.compile` cannot ask the type of that result


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _find_device(kind: str, on_any_cpu: bool) -> str | None:
    if forks.is_driver_inherited():
        return _NOWHERE
    if kind == "cpu":
        return _host_device(discovery.read_variable(), on_any_cpu)
    return None if kind in _BACKENDS and _has_backend(_BACKENDS[kind]) else _NOWHERE


@cache
def _host_device(_variable: object, on_any_cpu: bool) -> str | None:
    if not discovery.is_unspecified(None):
        discovery.select(None)  # which refuses a name that fits no device
        return None
    devices = discovery.opencl_devices()
    cpu = next((device for device in devices if device.kind == "cpu"), None)
    if cpu is None or not (on_any_cpu or cpu.profile.host_pointers):
        return _NOWHERE
    return None if cpu is devices[0] else "cpu"


@cache
def _has_backend(backend: str) -> bool:
    if backend == "cuda" and torch.version.hip:  # ROCm's tensors are called cuda too
        return False
    try:
        device_for("gpu", backend)
    except (DeviceError, InputError) as error:
        warnings.warn(f"converted layers keep torch's operators on the GPU: {error}", stacklevel=2)
        return False
    return True
