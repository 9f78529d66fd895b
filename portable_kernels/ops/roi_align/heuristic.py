"""roi_align's configurations. Each entry follows from those before it, fixed ones included."""

from collections.abc import Iterator, Mapping
from typing import Any

from portable_kernels.device.profile import Profile
from portable_kernels.ops.roi_align.config import (
    BackwardConfig,
    Config,
    check_entries,
    local_memory,
)
from portable_kernels.ops.roi_align.problem import Problem, has_channels_last
from portable_kernels.planning.arithmetic import ceil_div, clamp, floor_power_of_two, round_up

_LONGEST_PATCH = 16


def default(problem: Problem, profile: Profile, fixed: Mapping[str, Any]) -> Config:
    check_entries(fixed)
    entries = dict(fixed)
    choose = entries.setdefault
    settings, channels = problem.settings, max(problem.channels, 1)
    serial = choose("kernel", "group" if profile.is_gpu or profile.through_sycl else "serial") == "serial"
    is_last = all(map(has_channels_last, problem.maps))
    transpose = choose("transpose", not is_last and problem.pooled.size / channels > problem.pixels / 4)
    choose("cache", "weights")
    height = choose("patch_height", _even_part(settings.bins[0]))
    width = choose("patch_width", _even_part(settings.bins[1]))
    widest = 16 // problem.pooled.itemsize if profile.is_gpu else min(16, profile.vector_bytes // problem.real_bytes)
    vector = choose("vector", min(widest, floor_power_of_two(channels)))
    lanes = choose("lanes", min(8 if profile.is_gpu and (transpose or is_last) else 1, floor_power_of_two(channels // vector)))
    choose("packs", clamp(channels // vector // lanes, 1, 2 if height * width < 100 else 1))
    tasks = height * width * lanes
    choose("group_size", 1 if serial else round_up(ceil_div(tasks, ceil_div(tasks, 256)), 32))
    longest = max((ceil_div(m.shape[2 + a], max(settings.bins[a], 1)) for m in problem.maps for a in (0, 1)))
    choose("taps", clamp(2 * settings.ratio or longest * 3 // 2 + 3, 1, 64))
    choose("columns", 4)
    choose("slices", 1)
    choose("copied_slices", 2**30)
    choose("registers", 0)
    return Config(**entries)


def default_backward(problem: Problem, profile: Profile, fixed: Mapping[str, Any]) -> BackwardConfig:
    check_entries(fixed)
    entries = dict(fixed)
    choose = entries.setdefault
    settings, channels = problem.settings, max(problem.channels, 1)
    serial = choose("kernel", "group" if profile.is_gpu or profile.through_sycl else "serial") == "serial"
    choose("patch_height", _even_part(settings.bins[0]))
    choose("patch_width", _even_part(settings.bins[1]))
    vector = choose("vector", min(16 if serial else 4, floor_power_of_two(channels)))
    lanes = choose("lanes", 1)
    choose("packs", clamp(channels // vector // lanes, 1, 2 if serial else 4))
    tile = choose("tile", 32 if serial else 16)
    choose("group_size", 1 if serial else round_up(tile * tile * lanes, 32))
    choose("batch", 32 if serial else 8)
    choose("registers", 0)
    return BackwardConfig(**entries)


def _even_part(bins: int) -> int:
    return ceil_div(bins, ceil_div(bins, _LONGEST_PATCH)) if bins else 1


def candidates(problem: Problem, profile: Profile) -> Iterator[Mapping[str, Any]]:
    yield {"lanes": 1}


def explain(problem: Problem, config: Any) -> str:
    return ""
