"""Runs cases against their NumPy references."""

import time
from typing import NamedTuple

from portable_kernels.bench.accuracy import TOLERANCE, error, norm_error, random_arguments
from portable_kernels.device.discovery import Device
from portable_kernels.errors import DeviceError
from portable_kernels.ops.case import Case, Shape
from portable_kernels.ops.registry import find
from portable_kernels.planning.layout import DTYPES

_SIZE = 2**21  # bytes: enough for several work-groups and for split rows


class Outcome(NamedTuple):
    """The result of one case in one dtype."""

    op: str
    case: str
    shape: Shape
    dtype: str
    error: float | None
    tolerance: float
    seconds: float | None
    """Of a second call on NumPy arrays, transfers included."""
    passed: bool
    fault: str | None = None
    """What the device reported, if the call failed."""


def supported_dtypes(device: Device) -> list[str]:
    """The dtypes that the device can compute in."""
    return [dtype for dtype in DTYPES if dtype != "float64" or device.profile.fp64]


def check_case(case: Case, dtype: str, device: Device, backend: str | None = None) -> Outcome:
    """One case in one dtype."""
    operator, tolerance = find(case.op), TOLERANCE[dtype]
    arrays = case.arguments(dtype, _SIZE, random_arguments)
    about = (case.op, case.name, arrays[0].shape, dtype)
    try:
        result = operator.run(*arrays, **case.keywords, device=device, backend=backend)
        start = time.perf_counter()
        operator.run(*arrays, **case.keywords, device=device, backend=backend)
        seconds = time.perf_counter() - start
    except DeviceError as fault:
        return Outcome(*about, None, tolerance, None, passed=False, fault=str(fault))
    wanted = operator.reference(*arrays, **case.keywords)
    found = (
        norm_error(result, wanted)
        if case.in_norm
        else error(result, wanted, gradient=case.is_backward)
    )
    return Outcome(*about, found, tolerance, seconds, passed=found <= tolerance)
