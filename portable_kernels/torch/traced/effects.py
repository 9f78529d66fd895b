"""Stops a traced `forward` before it prints, draws a number, stores one or calls an extension.

None of that is a function of torch's, so a profiling hook watches for it.
"""

import dis
import pickle
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from portable_kernels.torch.traced.algebra import Unknown

_PURE_BUILTINS = {"isinstance", "issubclass", "len", "getattr", "hasattr", "callable", "iter"}
_PURE_BUILTINS |= {"next", "min", "max", "abs", "all", "any", "sum", "round", "sorted"}
_PURE_METHODS = {"get", "keys", "items", "values", "__getitem__"}
_STORES = {"STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR"}


def can_watch() -> bool:
    """Whether the thread's hook is free, which it is not under a profiler."""
    return sys.getprofile() is None


def call_without_effects(
    forward: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    """Raises `Unknown` before the first effect. NumPy's draws escape the hook, and are undone."""
    numpy_generator = np.random.get_bit_generator()  # type: ignore[attr-defined]
    before = pickle.dumps(state := numpy_generator.state)
    sys.setprofile(_watch)
    try:
        return forward(*arguments, **keywords)
    finally:
        sys.setprofile(None)
        if pickle.dumps(numpy_generator.state) != before:
            numpy_generator.state = state
            raise Unknown("a draw of random numbers")


def _watch(frame: Any, event: str, function: Any) -> None:
    if event not in ("call", "c_call") or not _is_the_layers(frame):
        return
    if event == "call":
        if frame.f_code.co_name != "__init__" and _stores(frame.f_code):
            raise Unknown("an assignment that outlasts the call")
        return
    owner, name = getattr(function, "__self__", None), function.__name__
    packages = {str(own.__module__).partition(".")[0] for own in (function, type(owner))}
    is_pure = name in (_PURE_BUILTINS if function.__module__ == "builtins" else _PURE_METHODS)
    if not (is_pure or packages & {"torch", "math"} or isinstance(owner, tuple | str)):
        raise Unknown(f"a call of {name}")


def _is_the_layers(frame: Any) -> bool:
    """Whether the frame does the work of the `forward`, and not that of torch or of the tracer."""
    while frame and _package(frame) in sys.stdlib_module_names:
        frame = frame.f_back
    if not frame or _package(frame) in ("torch", "portable_kernels"):
        return False
    while frame and _package(frame) != "portable_kernels":
        frame = frame.f_back
    return frame is not None and frame.f_code is call_without_effects.__code__


def _package(frame: Any) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


@cache
def _stores(code: Any) -> bool:
    for step in dis.get_instructions(code):
        if step.opname in _STORES or (
            step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        ):
            return True
    return False
