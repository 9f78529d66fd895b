"""CUDA's driver: its errors, its contexts and capture modes, and the programs loaded into it."""

import ctypes
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from cuda.bindings import driver

from portable_kernels.errors import DeviceError
from portable_kernels.planning.program import Program

_RECENT = 512
_UNLOADED_TOGETHER = 64  # since that waits for the GPU
_captured: "set[Module]" = set()


def check(answer: tuple[Any, ...]) -> Any:
    """The value that a driver call gave, if it succeeded."""
    if answer[0]:
        raise DeviceError(f"the CUDA driver failed with {answer[0].name}")
    return answer[-1]


@cache
def launch_function() -> Callable[..., int]:
    """`cuLaunchKernelEx`, without the objects that the bindings make for each launch."""
    legacy_stream = int(driver.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM)
    address = check(driver.cuGetProcAddress(b"cuLaunchKernelEx", 12000, legacy_stream)[:2])
    return ctypes.CFUNCTYPE(ctypes.c_int)(address)


@contextmanager
def entered(context: Any) -> Iterator[None]:
    """Makes a context this thread's current one."""
    check(driver.cuCtxPushCurrent(context))
    try:
        yield
    finally:
        driver.cuCtxPopCurrent()


@contextmanager
def outside_capture() -> Iterator[None]:
    """Lets this thread allocate, as building does, without spoiling a graph that it captures."""
    relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    before = check(driver.cuThreadExchangeStreamCaptureMode(relaxed))
    try:
        yield
    finally:
        driver.cuThreadExchangeStreamCaptureMode(before)


class Module:
    """A program, which stays loaded for as long as this object lives."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle

    def pin(self) -> None:
        """Keeps it for good, since nothing tells when a graph that launches it is gone."""
        _captured.add(self)


class Modules:
    """Those of a context that a kernel refers to, or that came last. For one thread at a time."""

    def __init__(self, source: Callable[[Program], bytes]) -> None:
        self._ptx = source
        self._loaded: dict[Program, tuple[Any, weakref.ref[Module]]] = {}
        self._recent = deque[Module](maxlen=_RECENT)

    def get(self, program: Program) -> Module:
        """The program's module, in the context that is current."""
        if program in self._loaded:
            handle, reference = self._loaded[program]
            if module := reference():
                return module
        else:
            self._unload()
            handle = check(driver.cuModuleLoadData(self._ptx(program)))
        module = Module(handle)
        self._loaded[program] = handle, weakref.ref(module)
        self._recent.append(module)
        return module

    def _unload(self) -> None:
        # These are listed first: a module that is dropped during the wait may still be running.
        unused = [program for program, (_, module) in self._loaded.items() if module() is None]
        if len(unused) < _UNLOADED_TOGETHER or torch.cuda.is_current_stream_capturing():
            return
        if driver.cuCtxSynchronize()[0]:  # another thread captures; the next load tries again
            return
        for program in unused:
            check(driver.cuModuleUnload(self._loaded.pop(program)[0]))
