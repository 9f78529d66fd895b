"""Loads the PTX of a program into torch's CUDA context."""

import threading
from dataclasses import replace

import torch
from cuda.bindings import driver

from portable_kernels.backends.cuda import ptx
from portable_kernels.backends.cuda.bound_plan import BoundPlan, Kernel
from portable_kernels.backends.cuda.driver import Modules, check, entered, outside_capture
from portable_kernels.backends.target import ContextError, check_group_limit
from portable_kernels.device.profile import OLDEST_PTX_TARGET, Identity, stored_profiles
from portable_kernels.errors import UnsupportedError
from portable_kernels.planning.plan import Launch, Plan, Schedule
from portable_kernels.planning.program import Program


class Compiler:
    """The programs of one GPU."""

    def __init__(self, index: int) -> None:
        self._index = index
        card = torch.cuda.get_device_properties(index)
        self._pci = card.pci_domain_id, card.pci_bus_id
        capability = 10 * card.major + card.minor
        if capability < OLDEST_PTX_TARGET:
            raise UnsupportedError(
                f"the cuda backend needs compute capability 7.0, and {card.name} has "
                f"{card.major}.{card.minor}; pass arrays in host memory or those of pk.to_device"
            )
        # NVIDIA's OpenCL driver gives every card the same limits but for these.
        self.profile = replace(
            stored_profiles()["h100"],
            name=card.name,
            compute_units=card.multi_processor_count,
            compute_capability=capability,
            max_allocation=card.total_memory,
        )
        self._version = version = check(driver.cuDriverGetVersion())
        self.identity = Identity(
            "cuda", card.name, f"CUDA {version // 1000}.{version % 1000 // 10}"
        )
        self._context = check(driver.cuDevicePrimaryCtxRetain(check(driver.cuDeviceGet(index))))
        self._modules = Modules(self._ptx)
        self._lock = threading.Lock()

    def bind(self, plan: Plan | Schedule, large_buffers: bool = False) -> BoundPlan:
        """Builds the kernels. Raises `UnlaunchableError` if one cannot run as planned."""
        kernels = [self._kernel(launch) for launch in plan.launches]
        return BoundPlan(plan, kernels, self._index, self._context)

    def _kernel(self, launch: Launch) -> Kernel:
        most = driver.CUfunction_attribute
        with self._lock, outside_capture(), entered(self._context):
            module = self._modules.get(launch.program)
            function = check(driver.cuModuleGetFunction(module.handle, launch.kernel.encode()))
            limit = check(
                driver.cuFuncGetAttribute(most.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function)
            )
        check_group_limit(launch, self.profile, limit)
        return Kernel(module, function, launch)

    def locator(self) -> str:
        """Torch's number for the GPU."""
        return str(self._index)

    def _ptx(self, program: Program) -> bytes:
        try:
            return ptx.text(program, self.profile, self._version, self._pci) + b"\0"
        except ContextError:  # torch may hold all the free memory
            if torch.cuda.is_current_stream_capturing():
                raise
        torch.cuda.empty_cache()
        return ptx.text(program, self.profile, self._version, self._pci) + b"\0"
