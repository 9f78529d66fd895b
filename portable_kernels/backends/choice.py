"""Picks the backend for a call's arrays, and imports it only then."""

import importlib
from collections.abc import Collection, Mapping
from typing import Any

from portable_kernels.backends.arrays.operands import Operand, is_tensor
from portable_kernels.backends.arrays.view import KIND_NAMES
from portable_kernels.backends.resident import Resident
from portable_kernels.backends.target import Target
from portable_kernels.device import sycl_runtime
from portable_kernels.device.discovery import Device, DeviceLike, select
from portable_kernels.device.forks import claim_driver
from portable_kernels.errors import DeviceError, InputError, UnsupportedError

BACKENDS = ("opencl", "sycl", "cuda")
_BACKEND_OF = {"opencl": "opencl", "usm": "sycl", "xpu": "sycl", "cuda": "cuda"}
_INSTALL = {
    "torch": 'pip install "portable-kernels[torch]"',
    "cuda": "pip install cuda-bindings",
}


class NoCompilerError(DeviceError):
    """A backend has the device, but nothing to build kernels with."""


def check_backend(backend: object) -> None:
    """Raises `InputError` unless this is None or a backend's name."""
    if backend is not None and (not isinstance(backend, str) or backend not in BACKENDS):
        raise InputError(
            f"backend={backend!r} is unknown; use 'opencl', 'sycl' or 'cuda', or leave it out"
        )


def find_target(
    operands: Collection[Operand], device: DeviceLike, backend: str | None, has_spirv: bool = False
) -> Target:
    """The queue or stream of the first array that is on a device, or else one of `device`.

    `has_spirv` says that the call's kernels for SYCL are compiled already.
    """
    check_one_device({o.name: o.origin for o in operands if o.origin is not None})
    resident = [o for o in operands if o.kind in _BACKEND_OF and o.array is not None]
    name = _backend_of(resident, backend) if resident else backend or host_backend(device)
    options = {"has_spirv": has_spirv} if name == "sycl" else {}
    target: Target = load_backend(name).find_target(resident, device, **options)
    return target


def host_backend(device: DeviceLike) -> str:
    """The backend that host arrays take by default."""
    return "opencl" if select(device)._opencl else "sycl"


def device_for(device: DeviceLike, backend: str | None, has_spirv: bool = False) -> Device:
    """The device on which a backend runs host arrays, if it runs the kernels itself."""
    check_backend(backend)
    backend = backend or host_backend(device)
    if backend == "opencl":
        (named := select(device))._check_opencl()
        return named
    chosen: Device = load_backend(backend).select(device)
    if reason := getattr(find_target([], chosen, backend, has_spirv), "reason", None):
        raise NoCompilerError(
            f"the {backend} backend would only copy, and run no kernels: {reason}"
        )
    return chosen


def tensor_backend(device: Device) -> str | None:
    """The backend that a GPU's tensors and dpnp arrays take, if it is installed and works."""
    backend = {"nvidia": "cuda", "intel": "sycl"}.get(device.profile.vendor)
    if backend is None or not device.profile.is_gpu:
        return None
    try:
        device_for(device, backend)
    except DeviceError:
        return None
    return backend


def resident_for(device: DeviceLike) -> Resident:
    """For a solver: on CUDA where that has the device, and else on OpenCL."""
    from portable_kernels.backends.cuda.resident import CudaResident, card_of
    from portable_kernels.backends.opencl.resident import OpenCLResident

    chosen = select(device)
    card = card_of(chosen) if chosen.profile.subgroups == "ptx" else None
    return CudaResident(card) if card else OpenCLResident(device)


def load_backend(name: str) -> Any:
    """The backend's module. Raises an error that says what to install if it lacks a package."""
    claim_driver()
    try:
        return importlib.import_module(f"portable_kernels.backends.{name}.target")
    except ImportError as error:
        missing = (error.name or "").partition(".")[0]
        advice = _INSTALL.get(missing, "reinstall that package")
        if missing == "dpctl":
            advice = sycl_runtime.install_command()
        elif name == "sycl":  # a wrong runtime shows as a library that does not load
            advice = sycl_runtime.mismatch() or advice
        raise UnsupportedError(f"the {name} backend cannot start ({error}); {advice}") from error


def _backend_of(resident: list[Operand], wanted: str | None) -> str:
    first = resident[0]
    for other in resident[1:]:
        if other.kind != first.kind:
            raise InputError(
                f"{other.name} is {KIND_NAMES[other.kind]} and {first.name} is "
                f"{KIND_NAMES[first.kind]}, which live on different devices or queues; make "
                f"{other.name} {KIND_NAMES[first.kind]} too, or pass pk.to_numpy({other.name})"
            )
    name = _BACKEND_OF[first.kind]
    if wanted not in (None, name):
        raise InputError(
            f"backend={wanted!r} cannot reach {first.name}, which is {KIND_NAMES[first.kind]}; "
            f"use {name!r} or leave it out, or pass pk.to_numpy({first.name})"
        )
    return name


def check_one_device(arrays: Mapping[str, Any]) -> None:
    """Raises `InputError` unless the torch tensors among these share their device."""
    places = [(name, array.device) for name, array in arrays.items() if is_tensor(array)]
    for name, there in places[1:]:
        first, here = places[0]
        if there != here:
            raise InputError(
                f"{name} is on {there} and {first} on {here}, which are different devices; move "
                f"it with {name}.to('{here}')"
            )
