"""The default configuration of a complex convolution.

Each kernel has a rule, which fills in the tile and the split-K around the entries already set.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from portable_kernels.device.profile import Profile
from portable_kernels.ops.complex_conv.planner import mma_tiling, winograd
from portable_kernels.ops.complex_conv.planner.config import MEASURED, SERIAL_MOST_N, Config
from portable_kernels.ops.complex_conv.planner.gemm import Gemm
from portable_kernels.ops.complex_conv.planner.problem import Problem
from portable_kernels.planning.arithmetic import (
    ceil_div,
    ceil_power_of_two,
    clamp,
    even_share,
    floor_power_of_two,
    round_up,
)
from portable_kernels.planning.prelude import has_tensor_cores, has_wgmma

_SMALL = 2**22  # multiplications, which then take less time than their launch
SHORT_K = 24  # below it, the error of 3xTF32 would be twice float32's
_LONG_K = 4096
_HALF_MMA_TILE = 16  # half the N of the narrowest tile on tensor cores
_WINOGRAD_LONGEST = 2**13  # the K whose sum stays accurate without split-K
_DIRECT_MOST_N = 4
DIRECT_LONGEST_SPLIT = 2048  # the K of one work-item, whose blocks are short
_DIRECT_GPU_GROUP, _DIRECT_CPU_GROUP = 256, 128
_GREAT_SHORTAGE = 32  # the work-items that the device has for each result

_PLAIN_ENTRIES = {"design", "specialised", "warp_groups"}  # which no config leaves open

Entries = dict[str, Any]


def default(problem: Problem, profile: Profile, fixed: Mapping[str, Any]) -> Config:
    """The entries that the caller has not fixed. A call of several GEMMs leaves most to them."""
    is_large = problem.multiplications > _SMALL
    config = Config(**{"specialised": is_large, "warp_groups": has_wgmma(profile), **fixed})
    if not problem.is_one_gemm:
        return config
    return completed(problem.gemms()[0], problem, profile, config)


def completed(gemm: Gemm, problem: Problem, profile: Profile, config: Config) -> Config:
    """The configuration of one GEMM, around the entries that are not left open."""
    entries = config.fixed
    if not gemm.x.names or not gemm.k:
        entries = {"kernel": "direct", "specialised": config.specialised}
    kernel = entries.setdefault("kernel", _kernel(gemm, problem, profile, entries))
    if kernel == "winograd" and not winograd.in_pairs(gemm)[1]:
        kernel = entries["kernel"] = "serial"
    rules = {"matrix": _matrix, "tiled": _tiled, "direct": _direct, "serial": _serial}
    rules.get(kernel, _winograd)(gemm, problem, profile, entries)
    if kernel != "matrix" and has_wgmma(profile):  # so that the config runs elsewhere too
        entries["warp_groups"] = False
    _, entries["splits"] = gemm.split(entries["splits"], entries["depth"], problem.workspace)
    return Config(**{"tile_groups": 1, "lanes": 1, "vector": 1, **entries})


def _kernel(gemm: Gemm, problem: Problem, profile: Profile, entries: Entries) -> str:
    if not profile.is_gpu:  # with the groups innermost, a vector along M would gather every lane
        if gemm.n <= _DIRECT_MOST_N and gemm.has_groups_inner:
            return "direct"
        return "winograd" if _gains_by_pairs(gemm, profile, entries) else "serial"
    if gemm.n <= (_HALF_MMA_TILE if gemm.k < SHORT_K else _DIRECT_MOST_N):
        return "direct"
    if problem.is_double or not has_tensor_cores(profile) or gemm.k < SHORT_K:
        return "tiled"
    if problem.settings.precision == "tf32":
        return "matrix"
    fills_tile = gemm.n > (_HALF_MMA_TILE if gemm.k < _LONG_K else _HALF_MMA_TILE // 2)
    beats_fma = profile.compute_capability in MEASURED["mma"]["capabilities_with_fast_3xtf32"]
    return "matrix" if fills_tile and beats_fma else "tiled"


def _gains_by_pairs(gemm: Gemm, profile: Profile, entries: Entries) -> bool:
    """Many products must share each transform, and there must be tiles enough without split-K."""
    if entries.get("design") != "unified" or entries.keys() - _PLAIN_ENTRIES:
        return False
    pairs, axes = winograd.in_pairs(gemm)
    least: dict[str, int] = MEASURED["winograd_from"]
    is_large = min(pairs.k, pairs.n) >= least["channels"] and pairs.m >= least["m"]
    fills = pairs.tile_count(64, 64) >= profile.compute_units and pairs.k <= _WINOGRAD_LONGEST
    return bool(axes) and is_large and fills


def _matrix(gemm: Gemm, problem: Problem, profile: Profile, entries: Entries) -> None:
    tile_m, tile_n, splits = mma_tiling.choose(gemm, problem, profile.cores, entries)
    entries.setdefault("tile_places", tile_m)
    tile_n = entries.setdefault("tile_filters", tile_n)
    entries.setdefault("item_places", 2)
    entries.setdefault("item_filters", tile_n // 4)
    entries.setdefault("depth", mma_tiling.TILE_K)
    entries.setdefault("splits", splits)


def _tiled(gemm: Gemm, problem: Problem, profile: Profile, entries: Entries) -> None:
    """As many accumulators as the registers hold, or half as many where tiles would be too few."""
    table = MEASURED["tiled"]
    sums = table["accumulator_bytes"][profile.vendor] // problem.complex_bytes
    size = min(table["group_size"][profile.vendor], floor_power_of_two(profile.max_group_size))
    widest = 32 if problem.is_double else 64
    tile_n = entries.setdefault("tile_filters", clamp(ceil_power_of_two(gemm.n), 8, widest))
    if sums > 16 and gemm.tile_count(64, tile_n) < 2 * profile.cores:
        sums //= 2
    item_n = entries.setdefault("item_filters", clamp(sums // 4, 4, max(tile_n // 4, 4)))
    items_along_n = max(tile_n // item_n, 1)
    most_m = min(sums // item_n, 128 * items_along_n // size)
    item_m = entries.setdefault("item_places", clamp(most_m, 1, 4))
    tile_m = entries.setdefault("tile_places", clamp(size // items_along_n * item_m, 32, 128))
    tiles = gemm.tile_count(tile_m, tile_n)
    entries.setdefault("depth", 8)
    entries.setdefault("splits", gemm.splits_for(tiles, 4 * profile.cores, 32))


def _direct(gemm: Gemm, problem: Problem, profile: Profile, entries: Entries) -> None:
    """Work-items divide K among them only where the results are too few to fill the device."""
    size = min(_DIRECT_GPU_GROUP, floor_power_of_two(profile.max_group_size))
    if not profile.is_gpu:
        size = _DIRECT_CPU_GROUP if gemm.x.names else 1
    m, filling = max(gemm.m, 1), 4 * profile.cores
    tile_n = entries.setdefault("tile_filters", clamp(gemm.n, 1, _DIRECT_MOST_N))
    shortage = filling * size * tile_n / gemm.results if gemm.results else 1
    is_short = shortage > (1 if m < size else _GREAT_SHORTAGE)
    divides_k = profile.is_gpu and gemm.k >= size and is_short
    table: dict[str, int] = MEASURED["direct"]["item_m_by_row_bytes"]
    item_m = table.get(str(problem.complex_bytes * tile_n), 2)
    if profile.has_intel_threads and (len(gemm.image) > 2 or gemm.k > SHORT_K):
        item_m = min(item_m, 4)  # a third axis, or the sums of a block of K, would spill
    if divides_k:
        item_m = even_share(m, min(item_m, 4))
    elif shortage >= 1 / 2:
        item_m = 1
    item_m = int(entries.setdefault("item_places", item_m))
    groups = min(ceil_power_of_two(gemm.groups), 32, size) if gemm.has_groups_inner else 1
    lanes: int = entries.setdefault("lanes", size // groups if divides_k else 1)
    teams_along_m = max(size // (lanes * groups), 1)
    if profile.is_gpu and entries["specialised"]:  # a small M leaves its teams to further groups
        teams_along_m = min(teams_along_m, ceil_power_of_two(ceil_div(m, item_m)))
        groups = max(size // (lanes * teams_along_m), 1)
    tile_m = entries.setdefault("tile_places", teams_along_m * item_m)
    tiles = gemm.tile_count(tile_m, tile_n, entries.setdefault("tile_groups", groups))
    splits = gemm.splits_for(tiles, 2 * filling, 32 * lanes, DIRECT_LONGEST_SPLIT * lanes)
    entries.setdefault("item_filters", tile_n)
    entries.setdefault("depth", 1)
    entries.setdefault("splits", splits)


def _serial(gemm: Gemm, problem: Problem, profile: Profile, entries: Entries) -> None:
    """The largest N that leaves each core several tiles, since all of a tile's N shares x."""
    is_thin = gemm.n <= 2  # its few accumulators leave registers for a larger M
    size = profile.line_bytes if is_thin else profile.vector_bytes
    vector: int = entries.setdefault("vector", clamp(2 * size // problem.complex_bytes, 4, 16))
    tile_m = entries.setdefault("tile_places", vector * (4 if size == 64 else 2))
    item_n = entries.setdefault("item_filters", 1 if is_thin else 6)
    filling, n = 4 * profile.compute_units, max(gemm.n, 1)
    most_n = SERIAL_MOST_N[entries["kernel"]]
    n_tiles = min(ceil_div(filling, gemm.tile_count(tile_m, n)), ceil_div(n, 64))
    n_tiles = max(n_tiles, ceil_div(n, most_n))
    tile_n = min(round_up(ceil_div(n, n_tiles), item_n), most_n)
    tiles = gemm.tile_count(tile_m, entries.setdefault("tile_filters", tile_n))
    entries.setdefault("item_places", tile_m)
    entries.setdefault("depth", 128)
    entries.setdefault("splits", gemm.splits_for(tiles, filling, 1024))


def _winograd(gemm: Gemm, problem: Problem, profile: Profile, entries: Entries) -> None:
    """The packed x has 12 planes for one axis and 48 for two, which must fit the L2 cache."""
    pairs, axes = winograd.in_pairs(gemm)
    entries.setdefault("depth", 64 // len(axes))
    entries.setdefault("splits", 1)
    _serial(pairs, problem, profile, entries)


def candidates(problem: Problem, profile: Profile) -> Iterator[Mapping[str, Any]]:
    """Kernels that ask less and less of the device."""
    if profile.is_gpu:
        yield {"kernel": "tiled"}
        yield {"kernel": "tiled", "tile_places": 32, "tile_filters": 16, "item_filters": 4}
    size = min(32, profile.max_group_size)
    yield {"kernel": "direct", "tile_places": size, "tile_groups": 1, "item_places": 1, "lanes": 1}


def explain(problem: Problem, config: Config) -> str:
    """The plan's reason."""
    if problem.is_backward:
        return "Each gradient is an implicit GEMM with tiles of its own."
    if problem.settings.is_transposed:
        return "Each phase of the stride is an implicit GEMM with tiles of its own."
    tile = f"{config.tile_places} pixels by {config.tile_filters} output channels"
    arithmetic = "3xTF32" if problem.settings.precision == "float32" else "TF32"
    how = {
        "matrix": f"An implicit GEMM runs tiles of {tile} on tensor cores, in {arithmetic}",
        "tiled": f"An implicit GEMM takes tiles of {tile} through local memory",
        "direct": "A direct convolution reads through the caches, as suits few channels in a group",
        "serial": f"An implicit GEMM gives a work-item {tile}, {config.vector} pixels to a vector",
        "winograd": f"Winograd's F(2, 3) saves products, with {config.vector} tiles to a vector",
    }[config.kernel]
    if config.design != "unified":
        how += ", with a launch for each of the four real products"
    return f"{how}; split-K is {config.splits}." if config.splits > 1 else f"{how}."
