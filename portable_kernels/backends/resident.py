"""Memory that stays on a device, and launches that are bound to it once and run often.

A solver makes thousands of small launches on the same arrays. It cannot afford to check and stage
them each time, as an operator's call does.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.arrays import host_memory
from portable_kernels.device.profile import Profile
from portable_kernels.planning.arithmetic import round_up
from portable_kernels.planning.layout import Layout
from portable_kernels.planning.plan import Launch

Command: TypeAlias = Callable[[], object]

WORD = 4  # bytes


class Pinned(Protocol):
    """A launch with its arguments."""

    def __call__(self, *scalars: float) -> None:
        """Enqueues it, after replacing its last scalars with any that are given."""


class Region(NamedTuple):
    """Bytes of a buffer. Kernels may also read the margins that it was made with."""

    buffer: Any
    offset: int
    size: int

    def shifted(self, distance: int) -> "Region":
        """As many bytes, so much further on."""
        return self._replace(offset=self.offset + distance)


def run(commands: Iterable[Command]) -> None:
    """Each in turn."""
    for command in commands:
        command()


class Resident(ABC):
    """One device's queue, which runs commands in order. Use it within `using()`."""

    profile: Profile
    allocated = 0
    """The bytes of all regions so far."""

    @abstractmethod
    def using(self) -> AbstractContextManager[None]:
        """Takes the driver's turn, and makes its failures the library's errors."""

    @abstractmethod
    def _allocate(self, size: int) -> Any:
        """A buffer."""

    @abstractmethod
    def _upload(self, region: Region, data: NDArray[np.uint8]) -> None:
        """The bytes are free again when this returns."""

    @abstractmethod
    def _download(self, region: Region, data: NDArray[np.uint8]) -> None:
        """The bytes are there when this returns."""

    @abstractmethod
    def clear(self, region: Region) -> None:
        """Zeroes a region of whole 32-bit words."""

    @abstractmethod
    def copy(self, target: Region, source: Region) -> None:
        """Copies all of `source`."""

    @abstractmethod
    def bind(self, launch: Launch, regions: Sequence[Region]) -> Pinned:
        """The launch on these arrays."""

    def close(self) -> None:  # noqa: B027
        """Gives back what Python does not, once the last result has been read."""

    def record(self, commands: Sequence[Command]) -> Command:
        """One command for many, none of which reads or writes the host's memory."""
        return partial(run, commands)

    def zeros(self, size: int, margin: int = 0) -> Region:
        """A new region, with as many zero bytes on each side as `margin` says."""
        whole = max(round_up(size + 2 * margin, WORD), WORD)
        buffer = self._allocate(whole)
        self.allocated += whole
        self.clear(Region(buffer, 0, whole))
        return Region(buffer, margin, size)

    def upload(self, array: NDArray[Any], margin: int = 0) -> Region:
        """A new region that holds the array in C order."""
        region = self.zeros(array.nbytes, margin)
        self.write(region, array)
        return region

    def write(self, region: Region, array: NDArray[Any]) -> None:
        """Copies the array to the region's start."""
        if array.size:
            self._upload(region, np.ascontiguousarray(array).reshape(-1).view(np.uint8))

    def read(self, region: Region, shape: Sequence[int], dtype: str) -> NDArray[Any]:
        """An array from the region's start, once all earlier commands are done."""
        array = host_memory.empty(Layout.packed(tuple(shape), dtype))
        self._download(region, array.reshape(-1).view(np.uint8))
        return array
