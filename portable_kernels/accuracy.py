"""Random arguments for a case, and the error of a result against its reference."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from portable_kernels.planning.layout import DTYPES

TOLERANCE = {"float64": 1e-14, "float32": 2e-6, "float16": 5e-4, "bfloat16": 4e-3}
"""The largest `error` that passes. For the half types it is that of rounding the result once."""

_PERIOD = 2**22 + 15  # a prime: the numbers repeat, which is quick to make, but no two rows do
_STAGGER = 1_000_003  # how far apart in the period two arguments start


def random_arguments(
    shapes: Sequence[tuple[int, ...]], dtype: str, *, gradient: bool = False
) -> list[NDArray[Any]]:
    """Arrays of normal random numbers with a mean of a half, the same on every call.

    For a `gradient` in float16 the mean is zero, or a sum over many rows would overflow.
    """
    numbers = _numbers(dtype, 0.0 if gradient and dtype == "float16" else 0.5)
    sizes = map(math.prod, shapes)
    return [
        np.resize(np.roll(numbers, -k * _STAGGER)[:size], shape)
        for k, (shape, size) in enumerate(zip(shapes, sizes, strict=True))
    ]


@lru_cache(len(DTYPES))
def _numbers(dtype: str, mean: float) -> NDArray[Any]:
    return np.random.default_rng(0).normal(mean, 1.0, _PERIOD).astype(DTYPES[dtype])


def norm_error(result: Any, reference: Any) -> float:
    """The norm of the difference, relative to that of the reference. NaN never passes."""
    if isinstance(reference, tuple):
        return max(norm_error(a, b) for a, b in zip(result, reference, strict=True))
    if result.shape != reference.shape:
        return math.inf
    found, wanted = (array.astype(np.complex128).ravel() for array in (result, reference))
    with np.errstate(divide="ignore", invalid="ignore"):
        difference = np.linalg.norm(found - wanted)
        relative = float(difference and difference / np.linalg.norm(wanted))
    return math.inf if math.isnan(relative) else relative


def error(result: Any, reference: Any, *, gradient: bool = False) -> float:
    """The largest difference, relative to the reference where that is above 1. NaN never passes.

    Tuples are compared entry by entry. A `gradient` is a sum whose terms cancel in some elements
    and not in others, so there the floor is the reference's root mean square if that is larger.
    """
    if isinstance(reference, tuple):
        return max(error(a, b, gradient=gradient) for a, b in zip(result, reference, strict=True))
    if result.shape != reference.shape:
        return math.inf
    usual = math.sqrt(np.mean(np.square(np.abs(reference)))) if gradient and reference.size else 0
    scale = np.maximum(np.abs(reference), max(usual, 1))
    difference = (
        np.abs(result.astype(complex if np.iscomplexobj(result) else float) - reference) / scale
    )
    worst = float(np.max(difference, initial=0))
    return math.inf if math.isnan(worst) else worst


def quantised_error(q: Any, unrounded: Any) -> float:
    """The same, beyond the half step that rounding to the dtype of `q` may cost."""
    if q.shape != unrounded.shape:
        return math.inf
    step = 1.0
    if q.dtype.kind != "i":
        facts = ml_dtypes.finfo(q.dtype)  # type: ignore[no-untyped-call]
        size = np.maximum(np.abs(unrounded), float(facts.smallest_normal))
        step = 2 ** np.floor(np.log2(size)) * float(facts.eps)
    nearest = np.clip(q.astype(float), unrounded - step / 2, unrounded + step / 2)
    return error(q, nearest)
