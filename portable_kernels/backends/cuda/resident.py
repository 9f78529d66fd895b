"""A solver's memory and launches on an NVIDIA GPU, where a graph can replay hundreds of launches.

NVIDIA's OpenCL has no such graphs. This calls CUDA's driver through ctypes, so it needs no torch.
"""

import ctypes
import struct
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.cuda import ptx
from portable_kernels.backends.resident import WORD, Command, Pinned, Region, Resident, run
from portable_kernels.device import forks
from portable_kernels.device.discovery import Device
from portable_kernels.errors import DeviceError
from portable_kernels.planning.plan import Launch
from portable_kernels.planning.program import Program

# From cuda.h.
_OUT_OF_MEMORY, _NON_BLOCKING, _RELAXED_CAPTURE, _RELEASE_THRESHOLD = 2, 1, 2, 4
_PCI_BUS, _PCI_DOMAIN, _HAS_POOLS = 33, 50, 115
_POOL_ON_DEVICE = struct.Struct("4i72x")  # CUmemPoolProps
_TYPES: dict[str, Any] = {
    "int": c_int,
    "long": ctypes.c_int64,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
}
_POOL_SHARE = 8  # freed memory is kept for reuse up to this fraction of the card's


class Card:
    """A GPU's primary context, with a pool of memory and the programs that it has loaded."""

    def __init__(self, driver: Any, number: int, device: Device) -> None:
        self.driver, self.device, self._lock = driver, device, threading.Lock()
        self._modules: dict[Program, c_void_p] = {}
        self.context = self.make("cuDevicePrimaryCtxRetain", number)
        self.pool = self.make("cuMemPoolCreate", _POOL_ON_DEVICE.pack(1, 0, 1, number))
        kept = c_uint64(device._handle.global_mem_size // _POOL_SHARE)
        self.call("cuMemPoolSetAttribute", self.pool, _RELEASE_THRESHOLD, byref(kept))

    def check(self, status: int) -> None:
        """Raises `DeviceError` for a call that has failed."""
        if status == _OUT_OF_MEMORY:
            raise DeviceError(f"{self.device.name} is out of memory; free some arrays")
        if status:
            self.driver.cuGetErrorName(status, byref(name := ctypes.c_char_p(b"")))
            raise DeviceError(f"the CUDA driver failed with {(name.value or b'').decode()}")

    def call(self, function: str, *arguments: object) -> None:
        """One of the driver's functions."""
        self.check(getattr(self.driver, function)(*arguments))

    def make(self, function: str, *arguments: object) -> c_void_p:
        """One that gives a handle in its first argument."""
        self.call(function, byref(handle := c_void_p()), *arguments)
        return handle

    def kernel(self, launch: Launch) -> c_void_p:
        """The launch's function, in the context that is current."""
        with self._lock:
            if launch.program not in self._modules:
                self.call("cuDriverGetVersion", byref(version := c_int()))
                domain, bus = self.device._bus_address[:2]
                text = ptx.text(launch.program, self.device.profile, version.value, (domain, bus))
                self._modules[launch.program] = self.make("cuModuleLoadData", text)
        return self.make(
            "cuModuleGetFunction", self._modules[launch.program], launch.kernel.encode()
        )


@cache
def card_of(device: Device) -> Card | None:
    """None unless CUDA has the GPU too, with pools of memory."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    if not hasattr(driver, "cuGraphInstantiateWithFlags"):  # which came last, with CUDA 11.4
        return None
    if driver.cuInit(0) or driver.cuDeviceGetCount(byref(count := c_int())):
        return None
    for number in range(count.value):
        domain, bus, has_pools = values = c_int(), c_int(), c_int()
        for value, attribute in zip(values, (_PCI_DOMAIN, _PCI_BUS, _HAS_POOLS), strict=True):
            driver.cuDeviceGetAttribute(byref(value), attribute, number)
        if device._is_at(domain.value, bus.value) and has_pools.value:
            return Card(driver, number, device)
    return None


class _Launch:
    def __init__(
        self, card: Card, stream: c_void_p, launch: Launch, regions: Sequence[Region]
    ) -> None:
        self._card, self._values = card, list[Any]()
        for region in regions:
            self._values += c_uint64(region.buffer), ctypes.c_int64(region.offset)
        scalars = zip(launch.scalars, launch.sizes[1], strict=True)
        self._values += [_TYPES[scalar.type](value) for scalar, value in scalars]
        parameters = (c_void_p * len(self._values))(*map(ctypes.addressof, self._values))
        size = launch.local_size[0]
        sizes = launch.global_size[0] // size, 1, 1, size, 1, 1
        function = card.driver.cuLaunchKernel
        self._start = partial(function, card.kernel(launch), *sizes, 0, stream, parameters, None)

    def __call__(self, *scalars: float) -> None:
        for place, scalar in enumerate(scalars, len(self._values) - len(scalars)):
            self._values[place].value = scalar
        self._card.check(self._start())


class CudaResident(Resident):
    """On a stream of its own. Its memory and its graphs last until it is closed."""

    def __init__(self, card: Card) -> None:
        self._card, self.profile, driver = card, card.device.profile, card.driver
        with self.using():
            self._stream = stream = card.make("cuStreamCreate", _NON_BLOCKING)
        # A pool gives memory back to the system only when a stream is waited for.
        self._owned: list[Callable[[], object]] = [
            partial(driver.cuStreamDestroy_v2, stream),
            partial(driver.cuStreamSynchronize, stream),
        ]

    def close(self) -> None:
        with self.using():
            while self._owned:
                self._owned.pop()()

    @contextmanager
    def using(self) -> Iterator[None]:
        forks.claim_driver()
        self._card.call("cuCtxPushCurrent_v2", self._card.context)
        try:
            yield
        finally:
            self._card.driver.cuCtxPopCurrent_v2(byref(c_void_p()))

    def _allocate(self, size: int) -> Any:
        card = self._card
        address = card.make("cuMemAllocFromPoolAsync", c_size_t(size), card.pool, self._stream)
        self._owned.append(partial(card.driver.cuMemFreeAsync, address, self._stream))
        return address.value

    def _upload(self, region: Region, data: NDArray[np.uint8]) -> None:
        self._transfer("cuMemcpyHtoDAsync_v2", _address(region), c_void_p(data.ctypes.data), data)

    def _download(self, region: Region, data: NDArray[np.uint8]) -> None:
        self._transfer("cuMemcpyDtoHAsync_v2", c_void_p(data.ctypes.data), _address(region), data)

    def _transfer(self, function: str, target: c_void_p, source: c_void_p, data: Any) -> None:
        self._card.call(function, target, source, c_size_t(data.size), self._stream)
        self._card.call("cuStreamSynchronize", self._stream)

    def clear(self, region: Region) -> None:
        words = c_size_t(region.size // WORD)
        self._card.call("cuMemsetD32Async", _address(region), 0, words, self._stream)

    def copy(self, target: Region, source: Region) -> None:
        ends, size = (_address(target), _address(source)), c_size_t(source.size)
        self._card.call("cuMemcpyDtoDAsync_v2", *ends, size, self._stream)

    def bind(self, launch: Launch, regions: Sequence[Region]) -> Pinned:
        return _Launch(self._card, self._stream, launch, regions)

    def record(self, commands: Sequence[Command]) -> Command:
        card, graph = self._card, c_void_p()
        card.call("cuStreamBeginCapture_v2", self._stream, _RELAXED_CAPTURE)
        try:
            run(commands)
        finally:
            card.call("cuStreamEndCapture", self._stream, byref(graph))
            self._owned.append(partial(card.driver.cuGraphDestroy, graph))
        replay = card.make("cuGraphInstantiateWithFlags", graph, c_uint64(0))
        self._owned.append(partial(card.driver.cuGraphExecDestroy, replay))
        return partial(card.call, "cuGraphLaunch", replay, self._stream)


def _address(region: Region) -> c_void_p:
    return c_void_p(region.buffer + region.offset)
