"""Turns the use of a driver in a forked child into an error.

A driver's threads do not survive a fork, so a child that used the driver would wait for ever. It
still shares the parent's connection to a GPU, so what it releases there, the parent loses.
"""

import ctypes
import gc
import os
import sys

from portable_kernels.device.libraries import any_driver_loaded
from portable_kernels.errors import DeviceError

_driver_started = False
_driver_inherited = False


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


def _before_fork() -> None:
    global _driver_started
    if not _driver_started and "pyopencl" in sys.modules:
        _driver_started = any_driver_loaded()


def _in_child() -> None:
    global _driver_inherited
    _driver_inherited = _driver_started
    if _driver_inherited:
        _keep_driver_objects()


def _keep_driver_objects() -> None:
    """Gives each of pyopencl's objects a reference that is never dropped, not even at exit."""
    held = gc.get_referents(*gc.get_objects())
    modules = {kind: str(getattr(kind, "__module__", "")) for kind in set(map(type, held))}
    kinds = {kind for kind, module in modules.items() if module.startswith("pyopencl")}
    ctypes.pythonapi.Py_IncRef(ctypes.py_object([item for item in held if type(item) in kinds]))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
