"""Reads the numbers, flags and words among an operator's arguments. `torch.compile` traces this."""

import math
import operator
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from portable_kernels.errors import InputError


def whole_number(value: Any) -> int:
    """The value as an int, or -1 if it is a bool or no whole number."""
    try:
        return -1 if isinstance(value, bool) else operator.index(value)
    except TypeError:
        return -1


def whole_numbers(value: Any, least: int, most: float, repeat: int = 1) -> list[int]:
    """Those of a sequence or an array, or one number repeated. Empty if any is out of range."""
    is_ordered = isinstance(value, Iterable) and not isinstance(value, set | frozenset)
    is_listed = is_ordered and getattr(value, "ndim", 1) > 0
    numbers = [whole_number(n) for n in value] if is_listed else [whole_number(value)] * repeat
    return numbers if all(least <= n <= most for n in numbers) else []


def real_number(value: object) -> float:
    """The value as a float, or NaN, which is in no range, if it is a bool or no real number."""
    if isinstance(value, bool) or not isinstance(value, float | Real):
        return math.nan
    try:
        return float(value)
    except OverflowError:
        return math.nan


def check_flag(name: str, value: object) -> bool:
    """As in torch, a whole number may stand for it."""
    if not isinstance(value, int | Integral | np.bool_):
        raise InputError(f"{name}={value!r} must be True or False")
    return bool(value)


def check_word(name: str, value: object, words: Sequence[str]) -> str:
    """One of these, as a plain string."""
    if not isinstance(value, str) or value not in words:
        choices = filter(None, [", ".join(map(repr, words[:-1])), repr(words[-1])])
        raise InputError(f"{name}={value!r} must be {' or '.join(choices)}")
    return str(value)
