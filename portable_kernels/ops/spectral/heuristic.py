"""The default configuration of a spectral convolution."""

from collections.abc import Iterator, Mapping
from typing import Any

from portable_kernels.device.profile import Profile
from portable_kernels.ops.spectral.config import FUSIONS, Config
from portable_kernels.ops.spectral.problem import Problem
from portable_kernels.planning.arithmetic import clamp, floor_power_of_two
from portable_kernels.planning.prelude import has_matrix_units

_SMALL = 2**19  # products in direct DFTs, which then take less time than their launches
_GPU_MEMORY, _CPU_MEMORY = 48 * 2**10, 2**18
_INTEL_UNITS = 8  # vector engines that do about the work of another vendor's compute unit


def default(problem: Problem, profile: Profile, fixed: Mapping[str, Any]) -> Config:
    """The entries that the caller has not fixed."""
    is_tiled = profile.is_gpu or fixed.get("fusion", "none") != "none"
    is_tiled |= fixed.get("group_size", 1) != 1 or fixed.get("vector") == 1
    kernel = fixed.get("kernel", "tiled" if is_tiled else "serial")
    entries = _serial(problem, profile) if kernel == "serial" else _tiled(problem, profile, fixed)
    is_tuned = bool(fixed.keys() & {"radix", "columns", "staged", "tile_rows", "tile_columns"})
    entries |= {"kernel": kernel, "specialised": is_tuned or _direct_products(problem) > _SMALL}
    return Config(**{**entries, **fixed})


def _direct_products(problem: Problem) -> int:
    arrays = (problem.layouts[name] for name in (problem.source, problem.target) if name)
    most_modes = max(window.modes for window in problem.windows)
    return max(array.size for array in arrays) * max(most_modes, problem.outputs // 4)


def _serial(problem: Problem, profile: Profile) -> dict[str, Any]:
    return {
        "fusion": "none",
        "radix": 16,
        "columns": 16,
        "staged": "always",
        "group_size": 1,
        "vector": clamp(2 * profile.vector_bytes // problem.pair_bytes, 4, 16),
        "tile_rows": 128,
        "tile_columns": 128,
        "sum_bytes": 256,
        "matrix_units": False,
        "items": 1,
        "groups": 8 * profile.compute_units,
        "local_memory": _CPU_MEMORY,
    }


def _tiled(problem: Problem, profile: Profile, fixed: Mapping[str, Any]) -> dict[str, Any]:
    is_intel = profile.is_gpu and profile.subgroups == "intel"
    units = max(profile.compute_units // (_INTEL_UNITS if is_intel else 1), 1)
    return {
        "fusion": "none",
        "radix": 17,
        "columns": 64,
        "staged": "if narrow",
        "group_size": min(256, floor_power_of_two(profile.max_group_size)),
        "vector": 1,
        "tile_rows": 64,
        "tile_columns": 64,
        "sum_bytes": 256 if profile.vendor == "nvidia" else 128,
        "matrix_units": has_matrix_units(profile) and problem.real == "float32",
        "items": 8,
        "groups": 4 * units,
        "local_memory": min(profile.local_memory, _GPU_MEMORY) - 64,
    }


def candidates(problem: Problem, profile: Profile) -> Iterator[Mapping[str, Any]]:
    """Each fusion, and then smaller and smaller work-groups."""
    if profile.is_gpu:
        yield from ({"fusion": fusion} for fusion in FUSIONS)
        yield from ({"fusion": "none", "group_size": size, "radix": 8} for size in (128, 64, 32))
    else:
        yield from ({"radix": radix} for radix in (8, 32))


def explain(problem: Problem, config: Config) -> str:
    """The plan's reason."""
    return "todo"
