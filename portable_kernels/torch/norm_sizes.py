"""The sizes from which the norms' kernels save more than Python's share of a call costs."""

import math
from collections.abc import Sequence
from typing import Any

from portable_kernels.torch.fallback import is_forced, local_elements

LEAST = 2**23
"""No call with fewer elements beats a fused norm."""
_LEAST_ON_GPU = (2**25, 2**26)  # without and with a gradient
_MANY_ROWS_ON_GPU = 2**16  # torch gives each a work-group, however short it is
_NARROWEST_ON_CPU = 512
_CONTESTED_ON_CPU = range(2**15 + 1, 2**21)
"""Elements for which our threads would have to take the cores from torch's, which still spin."""
_LEAST_TO_LOOK = 2**20
_LEAST_GROUPS = {"group": (2**24, 2**24), "silu": (2**22, 2**22), "instance": (2**20, 2**20)}
_LEAST_GROUPS_ON_GPU = {"group": (2**23, 2**24), "silu": (2**23, 2**24), "instance": (0, 0)}
_LEAST_MODULATED = (2**21, 2**21)
_LEAST_MODULATED_ON_GPU = (0, 3 * 2**22)


def is_small_on_cpu(x: Any) -> bool:
    """Whether a call is not worth a look at its trace or its neighbours.

    Between a model's matrix products, Python finds nothing in the caches, and is ten times slower.
    """
    return bool(x.is_cpu and x.numel() < _LEAST_TO_LOOK) and not is_forced()


def width(x: Any, axes: Sequence[int]) -> int:
    """The elements of a row."""
    return math.prod([x.shape[axis] for axis in axes])


def beats_composed(x: Any) -> bool:
    """Against a norm that is made of several of torch's operators."""
    return not x.is_cpu or local_elements(x) not in _CONTESTED_ON_CPU


def beats_fused(x: Any, width: int, is_training: bool) -> bool:
    """Against torch's fused layer norm, or its RMS norm on a GPU."""
    if (count := local_elements(x)) < LEAST:
        return False
    if x.is_cpu:
        return width >= _NARROWEST_ON_CPU
    has_many_rows = count >= width * _MANY_ROWS_ON_GPU and not is_training
    return count >= _LEAST_ON_GPU[is_training] or has_many_rows


def beats_group_norm(x: Any, is_training: bool, kind: str) -> bool:
    """Against torch's "group" norm, that norm and "silu", or its "instance" norm."""
    least = _LEAST_GROUPS if x.is_cpu else _LEAST_GROUPS_ON_GPU
    return local_elements(x) >= least[kind][is_training]


def beats_modulated(x: Any, is_training: bool) -> bool:
    """Against any norm with a scale and a shift after it."""
    return (
        local_elements(x)
        >= (_LEAST_MODULATED if x.is_cpu else _LEAST_MODULATED_ON_GPU)[is_training]
    )
