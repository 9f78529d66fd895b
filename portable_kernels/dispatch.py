"""From a checked call to its plan and its results. What is worked out for a call is kept."""

from collections.abc import Hashable, Mapping
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends import host_memory
from portable_kernels.backends.operands import Operand, is_opencl_array
from portable_kernels.device.discovery import DeviceLike, stored_profile
from portable_kernels.device.forks import claim_driver
from portable_kernels.device.profile import Profile
from portable_kernels.errors import InputError
from portable_kernels.planning.layout import Layout
from portable_kernels.planning.plan import Plan
from portable_kernels.planning.planner import Layouts, Overrides, Planner

if TYPE_CHECKING:
    import pyopencl.array

    from portable_kernels.backends.opencl import Compiled
    from portable_kernels.backends.opencl_runtime import Runtime

_REMEMBERED_CALLS = 4096


class Call(NamedTuple):
    """An operator's checked arguments."""

    op: str
    planner: Planner[Any, Any]
    settings: Hashable
    """Everything but the arrays."""
    inputs: Mapping[str, Operand]
    outputs: Mapping[str, Operand]
    in_place: tuple[str, ...] = ()
    """The inputs that an output may be."""

    @property
    def operands(self) -> dict[str, Operand]:
        """The inputs, then the outputs."""
        return {**self.inputs, **self.outputs}


def plan(call: Call, device: DeviceLike, backend: str | None, config: object) -> Plan:
    """The plan that `run` would try first."""
    _check_backend(backend)
    fixed = call.planner.overrides(config)
    profile = stored_profile(device)
    if profile is None:
        claim_driver()
        from portable_kernels.backends import opencl

        profile = opencl.find_target(call.operands.values(), device).runtime.profile
    layouts = tuple((key, _staged_layout(o, profile)) for key, o in call.operands.items())
    return next(call.planner.plans(call.op, call.settings, layouts, profile, fixed))


def run(call: Call, device: DeviceLike, backend: str | None, config: object) -> list[Any]:
    """Runs a call and returns its outputs."""
    _check_backend(backend)
    fixed = call.planner.overrides(config)
    operands = call.operands
    for operand in operands.values():
        if operand.kind == "spec":
            raise InputError(
                f"{operand.name} is a pk.Spec, which only pk.plan takes; pass an array"
            )
    _check_outputs_apart(call)
    claim_driver()
    from portable_kernels.backends import opencl

    target = opencl.find_target(operands.values(), device)
    prepare = partial(_prepare, target.runtime, call.op, call.planner, call.settings, fixed)
    if all(0 in output.shape for output in call.outputs.values()):
        prepare(tuple((key, operand.layout) for key, operand in operands.items()), False)
        return [opencl.empty_result(target, output) for output in call.outputs.values()]
    return opencl.run(target, call.inputs, call.outputs, call.in_place, prepare)


@lru_cache(_REMEMBERED_CALLS)
def _prepare(
    runtime: "Runtime",
    op: str,
    planner: Planner[Any, Any],
    settings: Hashable,
    fixed: Overrides,
    layouts: Layouts,
    large_buffers: bool,
) -> "Compiled":
    from portable_kernels.backends import opencl

    plans = planner.plans(op, settings, layouts, runtime.profile, fixed)
    return opencl.compile_first(runtime, plans, large_buffers)


def _check_backend(backend: object) -> None:
    if backend is not None and (not isinstance(backend, str) or backend != "opencl"):
        raise InputError(f"backend={backend!r} is not available; use 'opencl' or leave it out")


def _check_outputs_apart(call: Call) -> None:
    given = [o for o in call.outputs.values() if o.kind == "host" and o.array is not None]
    for number, output in enumerate(given):
        for other in given[:number]:
            if np.shares_memory(output.array, other.array):
                raise InputError(f"{output.name} overlaps {other.name}; pass separate arrays")


def _staged_layout(operand: Operand, profile: Profile) -> Layout:
    """The layout that kernels see: a host array goes to a GPU without its gaps."""
    if operand.kind != "host" or profile.host_pointers:
        return operand.layout
    packed = host_memory.is_packed(operand.layout)
    return operand.layout._replace(phase=0) if packed else operand.layout.compacted()


def to_device(array: Any, device: DeviceLike = None) -> "pyopencl.array.Array":
    """The array as a pyopencl array on `device`, for chains of calls that stay there.

    A NumPy array is copied. A pyopencl array is returned as it is, unless `device` is another one.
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
    """The array in host memory, once the work on it is done. A NumPy array is returned as it is."""
    if isinstance(array, np.ndarray):
        return array
    if not is_opencl_array(array):
        raise InputError(
            f"array is a {type(array).__name__}; pass a NumPy array or a pyopencl array"
        )
    claim_driver()
    from portable_kernels.backends import opencl

    return opencl.download(array)
