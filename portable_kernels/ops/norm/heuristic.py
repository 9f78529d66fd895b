"""Chooses a normalisation's launch parameters from its shape and the device's profile.

Each entry is the caller's if they fixed it, and otherwise follows from those chosen before it.
"""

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

Fixed = Mapping[str, Any]


class _Style(NamedTuple):
    """The constants of one family of devices."""

    items: int
    """Elements that a work-item should get."""
    register_bytes: int
    """How much of a row, in the arithmetic type, a work-item can cache without spilling."""
    group: int
    """Work-items in a work-group that narrow rows share."""
    wave: int
    """Work-items that fill one compute unit."""
    batch: int
    """Packs in flight per work-item, when a row is read twice."""
    fits_lanes: bool = False
    """Lanes may be any multiple of the sub-group, so that no work-item idles."""


# Intel's rule is OpenVINO's. NVIDIA's and the CPU's constants are measured; see docs/norms.md.
_INTEL = _Style(items=8, register_bytes=64, group=128, wave=512, batch=2)
_NVIDIA = _Style(items=16, register_bytes=128, group=128, wave=2048, batch=4, fits_lanes=True)
_OTHER_GPU = _Style(items=8, register_bytes=128, group=256, wave=1024, batch=2)
_CPU = _Style(items=0, register_bytes=0, group=16, wave=4, batch=8)

_INTEL_SUBGROUP = 16  # every Intel GPU has it, and it leaves more registers than 32
_GPU_PACK_BYTES = 16
_ACROSS_VECTOR = 4  # each element of such a pack has statistics of its own, in registers
_WIDE_GROUP = 256  # for split rows and for work across rows; every GPU allows it
_LINE_BYTES = 128  # across rows, a work-group reads whole cache lines
_PACKS_PER_CHUNK = 16  # at least, per lane: below that the partial sums are too large a share
_CPU_CHUNK = 2**15  # elements that are worth handing to another thread
_CPU_COLUMN = 512
_CPU_STRETCH_BYTES = 2**17
_STREAMING_BYTES = 2**24  # a result this large would not stay in a CPU's own caches anyway


def default(problem: Problem, profile: Profile, fixed: Fixed) -> Config:
    """The heuristic's configuration around the `fixed` entries."""
    for key, value in fixed.items():
        check_entry(key, value)
    style = _style(profile, fixed)
    subgroup = fixed.get("subgroup") or _subgroup(profile)
    vector = fixed.get("vector") or _vector(problem, profile, style, subgroup)
    lanes = fixed.get("lanes") or _lanes(problem, profile, style, subgroup, vector, fixed)
    reduction = fixed.get("reduction") or _reduction(problem, lanes, subgroup)
    # Left to itself, Intel's GPU compiler may take the widest sub-group and spill.
    if not reduction.startswith("subgroup") and not (style is _INTEL and profile.is_gpu):
        subgroup = 0
    subgroup = fixed.get("subgroup", subgroup)
    fits = _held_bytes(problem, lanes, vector) <= style.register_bytes
    splits = fixed.get("splits") or (
        1 if fixed.get("cache", fits) else _splits(problem, profile, style, lanes, vector, fixed)
    )
    team = Team(lanes, 1, reduction, subgroup)
    rows = fixed.get("rows_per_group") or _rows_per_group(problem, profile, style, team, vector)
    blocks = profile.is_gpu and not why_no_block_io(problem, profile, team, vector)
    return Config(
        lanes=lanes,
        items=fixed.get("items") or max(1, ceil_div(problem.width, lanes * splits)),
        cache=fixed.get("cache", fits and splits == 1),
        reduction=reduction,
        subgroup=subgroup,
        rows_per_group=rows,
        vector=vector,
        batch=fixed.get("batch", style.batch),
        splits=splits,
        block_io=fixed.get("block_io", blocks),
        streaming=fixed.get("streaming", style is _CPU and _streams(problem)),
    )


def candidates(problem: Problem, profile: Profile) -> Iterator[Fixed]:
    """Ever smaller work-groups, then plain OpenCL 1.2, and last a work-item per row."""
    lanes = floor_power_of_two(default(problem, profile, {}).lanes - 1)
    while lanes > 1:
        yield {"lanes": lanes}
        yield {"lanes": lanes, "reduction": "local", "rows_per_group": 1}
        lanes //= 2
    yield {"reduction": "serial", "rows_per_group": 1, "cache": False}


def explain(problem: Problem, config: Config) -> str:
    """One sentence on what the configuration does."""
    if config.splits > 1:
        rows = f"Each row of {problem.width} is split {config.splits} ways, and each part"
    else:
        rows = f"Each row of {problem.width}"
    lanes = "one work-item"
    if config.lanes > 1:
        lanes = f"{config.lanes} work-items of {config.items} elements"
    if problem.across and config.vector > 1:
        lanes += f" together with {config.vector - 1} rows next to it in memory"
    reads = "stays in registers" if config.cache else "is read twice"
    reduction = {
        "serial": "needs no reduction between work-items",
        "subgroup": "is reduced within one sub-group, with no barrier",
        "subgroup+local": "is reduced in sub-groups and then through local memory",
        "local": "is reduced by a tree in local memory",
    }[config.reduction]
    return f"{rows} goes to {lanes}, {reads}, and {reduction}."


def _style(profile: Profile, fixed: Fixed) -> _Style:
    if profile.is_gpu:
        return {"intel": _INTEL, "nvidia": _NVIDIA}.get(profile.vendor, _OTHER_GPU)
    # A CPU that is told to share a row among work-items does it as an Intel GPU would.
    shares = "items" in fixed or fixed.get("reduction", "serial") != "serial"
    return _INTEL if fixed.get("lanes", 2 if shares else 1) > 1 else _CPU


def _subgroup(profile: Profile) -> int:
    sizes = profile.subgroup_sizes
    return _INTEL_SUBGROUP if _INTEL_SUBGROUP in sizes else max(sizes, default=0)


def _vector(problem: Problem, profile: Profile, style: _Style, subgroup: int) -> int:
    """The widest pack that the innermost axis has room for."""
    length = problem.inner.size
    widest = profile.vector_bytes if style is _CPU else _GPU_PACK_BYTES
    vector = min(widest // problem.itemsize, VECTORS[-1])
    dividing = min(vector, length & -length or vector)
    if style is _CPU:
        fitting = floor_power_of_two(length) if problem.is_plain else ceil_power_of_two(length)
        return min(vector, fitting) if problem.is_plain or problem.across else dividing
    if problem.inner.strides["x"] != 1:
        return 1
    if not problem.is_plain:
        return min(dividing, _ACROSS_VECTOR) if problem.across else dividing
    # Every lane should have a pack, and an odd row should have more packs than edges.
    room = floor_power_of_two(length // max(_least_lanes(style, subgroup), 1))
    return min(vector, room, max(dividing, floor_power_of_two(length // 8)))


def _least_lanes(style: _Style, subgroup: int) -> int:
    """Built-in reductions take a whole sub-group, whereas shuffles can take a part of one."""
    return 1 if style is _NVIDIA else subgroup


def _lanes(
    problem: Problem, profile: Profile, style: _Style, subgroup: int, vector: int, fixed: Fixed
) -> int:
    reduction = fixed.get("reduction")
    if style is _CPU or reduction == "serial":
        return 1
    most = max(1, profile.max_group_size // fixed.get("rows_per_group", 1))
    width = ceil_div(problem.width, fixed.get("splits", 1))
    if "items" in fixed:
        lanes = ceil_power_of_two(ceil_div(width, fixed["items"]))
    elif problem.across:
        room = min(_WIDE_GROUP, most) // _line_teams(problem, vector)
        lanes = clamp(ceil_power_of_two(ceil_div(width, 4)), 1, floor_power_of_two(room))
    elif style.fits_lanes:
        lanes = ceil_div(max(width // vector, 1), max(style.items // vector, 1))
        lanes = round_up(lanes, subgroup) if lanes > subgroup > 0 else ceil_power_of_two(lanes)
        lanes = min(lanes, most)
    else:
        lanes = floor_power_of_two(width // style.items)
        lanes = clamp(lanes, max(_least_lanes(style, subgroup), 1), floor_power_of_two(most))
    if reduction == "subgroup" and subgroup:
        return min(ceil_power_of_two(lanes), subgroup)
    if reduction == "subgroup+local" and subgroup:
        return round_up(max(lanes, 2 * subgroup), subgroup)
    return lanes


def _line_teams(problem: Problem, vector: int) -> int:
    """Across rows, the teams that share a cache line, or all of them if the axis is shorter."""
    return clamp(
        ceil_div(problem.inner.size, vector), 1, _LINE_BYTES // (vector * problem.itemsize)
    )


def _reduction(problem: Problem, lanes: int, subgroup: int) -> str:
    if lanes == 1:
        return "serial"
    if problem.across or not subgroup:
        return "local"
    if subgroup % lanes == 0:
        return "subgroup"
    return "local" if lanes % subgroup else "subgroup+local"


def _held_bytes(problem: Problem, lanes: int, vector: int) -> int:
    """The registers that a work-item needs to cache its share of the row."""
    packs = max(1, ceil_div(problem.packs(vector), lanes))
    return packs * vector * max(problem.itemsize, 4)


def _splits(
    problem: Problem, profile: Profile, style: _Style, lanes: int, vector: int, fixed: Fixed
) -> int:
    """As many as fill the device, while each part stays worth a work-group."""
    if "items" in fixed:
        return 1
    if style is _CPU and problem.across and problem.width > _CPU_COLUMN:
        # A column this long leaves the cache before its neighbour starts, so take it in stretches.
        row_bytes = max(1, abs(problem.reduced[-1].strides["x"])) * problem.itemsize
        stretch = max(_CPU_STRETCH_BYTES // row_bytes, _LINE_BYTES // min(problem.itemsize, 4))
        return ceil_div(problem.width, stretch)
    wanted = profile.compute_units * style.wave // max(1, problem.teams(vector) * lanes)
    least = _CPU_CHUNK // vector if style is _CPU else lanes * _PACKS_PER_CHUNK
    return max(1, min(wanted, problem.packs(vector) // least))


def _rows_per_group(
    problem: Problem, profile: Profile, style: _Style, team: Team, vector: int
) -> int:
    if team.reduction == "subgroup+local":
        return 1
    if style is _CPU:  # long rows go singly, so that a few of them still reach every thread
        short = problem.across or problem.width * style.group <= _CPU_CHUNK
        return style.group if short else 1
    group = min(_WIDE_GROUP if problem.across else style.group, profile.max_group_size)
    rows = max(1, group // team.lanes)
    if team.reduction == "subgroup":
        return round_up(rows, max(1, team.subgroup // team.lanes))
    if problem.across:  # a short axis is not shared with the next image, which lies far away
        columns = ceil_div(problem.inner.size, vector)
        return rows - rows % columns if 0 < columns < rows else rows
    return rows


def _streams(problem: Problem) -> bool:
    return problem.is_plain and problem.rows * problem.width * problem.itemsize >= _STREAMING_BYTES
