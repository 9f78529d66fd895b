"""Turns the use of a driver in a forked child into an error.

A driver's threads do not survive a fork, so a child that used the driver would wait for ever. It
still shares the parent's connection to a GPU, so what it releases there, the parent loses.
"""

import ctypes
import gc
import os
import sys
from collections.abc import Callable

from portable_kernels.device.libraries import any_driver_loaded
from portable_kernels.errors import DeviceError

_driver_started = False
_driver_inherited = False
_arrays_exist = False
_kept: list[tuple[object, Callable[[], None]]] = []


def claim_driver() -> None:
    """Call this before any use of a driver, and before taking any lock that guards one."""
    global _driver_started
    if _driver_inherited:
        raise DeviceError(
            "this process was forked after its parent had started an OpenCL driver, and drivers "
            'do not survive a fork; use multiprocessing.get_context("spawn"), or fork before '
            "the first call"
        )
    _driver_started = True


def is_driver_inherited() -> bool:
    """Whether this process is a forked child that cannot use a driver."""
    return _driver_inherited


def protect(owner: object, settle: Callable[[], None]) -> None:
    """Has a forked child keep this owner of driver objects for good, and settles it beforehand."""
    _kept.append((owner, settle))


def note_device_array() -> None:
    """Call this when a caller has a pyopencl array, which a child then has to search for."""
    global _arrays_exist
    _arrays_exist = True


def _before_fork() -> None:
    global _driver_started
    if not _driver_started and "pyopencl" in sys.modules:
        _driver_started = any_driver_loaded()
    for _, settle in _kept if not _driver_inherited else ():
        settle()


def _in_child() -> None:
    global _driver_inherited
    _driver_inherited = _driver_started
    if _driver_inherited:
        # This reference is never dropped, not even at exit.
        found = _find_driver_objects() if _arrays_exist else []
        ctypes.pythonapi.Py_IncRef(ctypes.py_object([*_kept, *found]))


def _find_driver_objects() -> list[object]:
    """All of pyopencl's. The search makes the child copy most of its parent's heap."""
    held = gc.get_referents(*gc.get_objects())
    modules = {kind: str(getattr(kind, "__module__", "")) for kind in set(map(type, held))}
    kinds = {kind for kind, module in modules.items() if module.startswith("pyopencl")}
    return [item for item in held if type(item) in kinds]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
