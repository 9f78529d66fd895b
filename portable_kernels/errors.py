"""How the library tells of a fault: its exceptions, and warnings that are given once."""

import functools
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_warned: set[Hashable] = set()


class Error(Exception):
    """Base of every error raised by portable-kernels."""


class InputError(Error, ValueError):
    """An argument is wrong. The message names it, its value and what would work."""


class DeviceError(Error, RuntimeError):
    """A device or its driver cannot do what was asked."""


class UnsupportedError(InputError, DeviceError):
    """The device lacks what an argument needs, so either of the two may be changed."""


class BatchIndexError(InputError, IndexError):
    """A box names an image that the batch does not have."""


class HostMemoryError(DeviceError, MemoryError):
    """The host has no room for an array."""


class ConvergenceError(Error):
    """An iterative solver stopped short of its tolerance."""


def host_memory_error(error: MemoryError) -> HostMemoryError:
    """The library's error for a lack of host memory."""
    if isinstance(error, HostMemoryError):
        return error
    return HostMemoryError(
        f"the host is out of memory ({str(error) or 'an allocation failed'}); free some arrays, or "
        "use smaller ones"
    )


def reporting_memory(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Makes a lack of host memory within the function one of the library's errors."""

    @functools.wraps(function)
    def reporting(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        try:
            return function(*arguments, **keywords)
        except MemoryError as error:
            raise host_memory_error(error) from None

    return reporting


def check_among(key: str, value: object, known: Sequence[object], when: str = "") -> None:
    """Raises `InputError` unless `value` is one of these. `when` ends the message."""
    if value in known:
        return
    if isinstance(known, range):
        raise InputError(f"{key}={value!r} must be from {known[0]} to {known[-1]}{when}")
    choice = "one of " if len(known) > 1 else ""
    raise InputError(f"{key}={value!r} must be {choice}{', '.join(map(repr, known))}{when}")


def warn_once(message: str, topic: Hashable = None, stacklevel: int = 1) -> None:
    """Warns, unless this process has had the message or the topic before."""
    if (topic := topic or message) not in _warned:
        _warned.add(topic)
        warnings.warn(message, stacklevel=stacklevel + 1)
