"""Runs cases against their NumPy references."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from portable_kernels.accuracy import TOLERANCE, random_arguments
from portable_kernels.backends.arrays.operands import is_tensor
from portable_kernels.backends.choice import device_for
from portable_kernels.core.case import Case, Shape
from portable_kernels.core.operator import Operator
from portable_kernels.core.registry import cases_of, find, plan
from portable_kernels.core.selection import supported_dtypes
from portable_kernels.device.discovery import Device, DeviceLike
from portable_kernels.errors import DeviceError
from portable_kernels.planning.layout import ALL_DTYPES
from portable_kernels.transfer import to_numpy

_SIZE = 2**21  # bytes: enough for several work-groups and for split rows
_ODD_SIZE, _ROOM = 100_003, 2**16


class Outcome(NamedTuple):
    """The result of one case in one dtype."""

    op: str
    case: str
    shape: Shape
    dtype: str
    error: float | None
    tolerance: float
    seconds: float | None
    """Of a second call, until its result is in host memory."""
    passed: bool
    fault: str | None = None
    """What the device reported if the call failed, or what else is wrong."""
    first_seconds: float | None = None
    """Of the first call, which compiles whatever no cache has."""
    origin: str | None = None
    config: dict[str, Any] | None = None
    """These two are its plan's."""

    def __str__(self) -> str:
        found = self.fault or f"error {self.error:.1e}, limit {self.tolerance:.0e}"
        return f"{'pass' if self.passed else 'FAIL'}: {self.op}, {self.case}, {self.dtype}: {found}"


def check(op: Operator, *, device: DeviceLike = None, backend: str | None = None) -> list[Outcome]:
    """Runs each case of an operator against its reference, in every dtype that the device has."""
    chosen = device_for(device, backend, op.has_sycl_kernels)
    return [
        check_case(case, dtype, chosen, backend)
        for case in cases_of([op.name], typical=False)
        for dtype in supported_dtypes(chosen)
        if dtype in case.dtypes
    ]


def check_case(
    case: Case,
    dtype: str,
    device: Device,
    backend: str | None = None,
    move: Callable[[Any], Any] | None = None,
) -> Outcome:
    """One case in one dtype. `move` makes another kind of array of each NumPy array of floats."""
    operator, tolerance = find(case.op), TOLERANCE[dtype]
    arrays = case.arguments(dtype, _SIZE, random_arguments)
    about = (case.op, case.name, arrays[0].shape, dtype)
    keywords = {**case.keywords, "device": device, "backend": backend}
    passed_arrays = [move(a) if move and a.dtype.kind not in "iub" else a for a in arrays]
    planned = plan(case.op, *passed_arrays, **keywords)
    choice: dict[str, Any] = {"origin": planned.origin, "config": planned.config}
    try:
        start = time.perf_counter()
        first = _outputs(operator.function(*passed_arrays, **keywords))
        middle = time.perf_counter()
        second = _outputs(operator.function(*passed_arrays, **keywords))
        seconds = time.perf_counter() - middle
    except DeviceError as failure:
        return Outcome(*about, None, tolerance, None, False, str(failure), **choice)
    found, fault = _error(case, operator, arrays, first, second)
    if found <= tolerance and not move and not operator.declaration.is_built_in:
        found, fault = _error_between_gaps(case, operator, dtype, keywords)
    passed = found <= tolerance and not fault
    return Outcome(*about, found, tolerance, seconds, passed, fault, middle - start, **choice)


def _error(case: Case, op: Operator, arrays: list[Any], *results: Any) -> tuple[float, str | None]:
    """The largest error against the reference, and what is wrong if they cannot be compared."""
    wanted = _present(op.reference(*arrays, **case.keywords))
    shapes = [[np.shape(y) for y in outputs] for outputs in (results[0], wanted)]
    if shapes[0] != shapes[1]:
        return math.inf, f"{op.name} gives the shapes {shapes[0]}, and its reference {shapes[1]}"
    return max(case.error(found, wanted) for found in results), None


def _error_between_gaps(
    case: Case, op: Operator, dtype: str, keywords: dict[str, Any]
) -> tuple[float, str | None]:
    """The same at an odd size, on arrays whose elements lie apart, amid bytes that must stay."""
    arrays = case.arguments(dtype, _ODD_SIZE, random_arguments)
    requested = op.request(*arrays, **case.keywords).outputs
    inputs = [_between_gaps(array) for array in arrays]
    blanks = {key: np.zeros(o.shape, ALL_DTYPES[o.dtype]) for key, o in requested.items()}
    outputs = {key: _between_gaps(blank) for key, blank in blanks.items()}
    out = [outputs.get(key) for key in op.declaration.outputs]
    whole = [view.base for view in (*inputs, *outputs.values())]
    before = [memory.tobytes() for memory in whole]
    found, _ = _error(case, op, arrays, _outputs(op.function(*inputs, **keywords, out=out)))
    for view in outputs.values():
        view[...] = 0
    if before != [memory.tobytes() for memory in whole]:
        return found, f"with strided arrays, {op.name} writes outside its outputs' elements"
    if found > TOLERANCE[dtype]:
        return found, f"{op.name} is wrong with strided arrays of shape {arrays[0].shape}"
    return found, None


def _between_gaps(array: Any) -> Any:
    """A copy in every other element of a larger array, with room behind it for an overrun."""
    memory = np.ones(2 * array.size + _ROOM, array.dtype)
    view = memory[: 2 * array.size : 2].reshape(array.shape)
    view[...] = array
    return view


def _outputs(result: Any) -> tuple[Any, ...]:
    """Those that a call has, in host memory. Among tensors, one that it lacks is empty."""
    return tuple(to_numpy(y) for y in _present(result) if not (is_tensor(y) and y.shape == (0,)))


def _present(result: Any) -> tuple[Any, ...]:
    return tuple(y for y in result if y is not None) if isinstance(result, tuple) else (result,)
