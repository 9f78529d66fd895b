"""Chooses a normalisation's launch parameters from its shape and the device's profile."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from portable_kernels.device.profile import Profile
from portable_kernels.ops.norm.config import VECTORS, Config, check_entry, why_no_block_io
from portable_kernels.ops.norm.problem import Problem
from portable_kernels.planning.arithmetic import (
    ceil_div,
    ceil_power_of_two,
    clamp,
    floor_power_of_two,
    round_up,
)
from portable_kernels.planning.prelude import Team


class _Style(NamedTuple):
    """The constants of one family of devices."""

    items: int
    """Elements that a work-item should get."""
    register_items: int
    """The most 32-bit elements that a work-item can cache."""
    group: int
    """Work-items in a work-group that several rows share."""
    resident: int
    """Work-items that keep one compute unit busy."""
    batch: int
    """Packs in flight per work-item, when a row is read twice."""


_INTEL = _Style(items=8, register_items=32, group=128, resident=128, batch=2)
_NVIDIA = _Style(items=16, register_items=32, group=128, resident=2048, batch=4)
_OTHER_GPU = _Style(items=16, register_items=32, group=256, resident=1024, batch=4)
_CPU = _Style(items=0, register_items=0, group=1, resident=8, batch=8)

_INTEL_SUBGROUP = 16
_STREAMING_BYTES = 2**24


def _style(profile: Profile) -> _Style:
    if not profile.is_gpu:
        return _CPU
    return {"intel": _INTEL, "nvidia": _NVIDIA}.get(profile.vendor, _OTHER_GPU)


def default(problem: Problem, profile: Profile, fixed: Mapping[str, Any]) -> Config:
    for key, value in fixed.items():
        check_entry(key, value)
    style = _style(profile)
    width = problem.width
    sizes = profile.subgroup_sizes
    subgroup = fixed.get("subgroup") or (_INTEL_SUBGROUP if _INTEL_SUBGROUP in sizes else max(sizes, default=0))
    vector = fixed.get("vector") or min(VECTORS[-1], profile.vector_bytes // problem.itemsize)
    if "vector" not in fixed:
        while vector > 1 and (problem.inner.size < vector or (not problem.across and not problem.is_plain and problem.inner.size % vector)):
            vector //= 2
    lanes = fixed.get("lanes") or (clamp(floor_power_of_two(width // style.items), 1, profile.max_group_size) if profile.is_gpu else 1)
    splits = fixed.get("splits", 1)
    items = max(1, ceil_div(width, lanes * splits))
    reduction = fixed.get("reduction") or ("serial" if lanes == 1 else "local" if problem.across or not subgroup else "subgroup" if lanes <= subgroup else "subgroup+local")
    if not reduction.startswith("subgroup"):
        subgroup = 0
    rows = fixed.get("rows_per_group") or (1 if reduction == "subgroup+local" else max(1, style.group // lanes))
    return Config(lanes, items, fixed.get("cache", splits == 1 and items <= style.register_items), reduction, subgroup, rows, vector, fixed.get("batch", style.batch), splits, fixed.get("block_io", False), fixed.get("streaming", False))


def candidates(problem: Problem, profile: Profile) -> Iterator[Mapping[str, Any]]:
    yield {"reduction": "serial"}


def explain(problem: Problem, config: Config) -> str:
    return ""
