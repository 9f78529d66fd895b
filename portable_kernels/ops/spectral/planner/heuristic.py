"""The default configuration of a spectral convolution."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from portable_kernels.device.profile import Profile
from portable_kernels.ops.spectral.planner.config import (
    FUSIONS,
    MEASURED,
    SMALL_GROUP,
    WARP,
    Config,
)
from portable_kernels.ops.spectral.planner.fft_pass import may_vary, passes_over
from portable_kernels.ops.spectral.planner.passes import chosen_full_fft
from portable_kernels.ops.spectral.planner.problem import Problem
from portable_kernels.planning.arithmetic import clamp, floor_power_of_two
from portable_kernels.planning.prelude import has_tensor_cores

_SMALL = 2**19  # multiplications in direct DFTs, which then take less time than their launches
_GPU_GROUP, _GPU_MEMORY = 256, 48 * 2**10
_ALIGNMENT_ROOM = 64  # bytes that a compiler may put between local arrays
_LARGE_TEMPORARY = 2**25  # bytes
_VERY_LONG = 2**20  # points
_SHAPING = {"radix", "columns", "staged", "tile_rows", "tile_columns", "sum_bytes", "matrix_units"}


def default(problem: Problem, profile: Profile, fixed: Mapping[str, Any]) -> Config:
    """The entries that the caller has not fixed."""
    is_tiled = profile.is_gpu or fixed.get("fusion", "none") != "none"
    is_tiled |= fixed.get("group_size", 1) != 1 or fixed.get("vector") == 1
    kernel = fixed.get("kernel", "tiled" if is_tiled else "serial")
    is_large = _dft_multiplications(problem) > _SMALL
    entries = _serial(problem, profile) if kernel == "serial" else _tiled(problem, profile)
    entries["specialised"] = is_large or bool(fixed.keys() & _SHAPING)
    entries |= {"any_length": not fixed.keys() & _SHAPING, "fft": "auto"}
    config = Config(**{"kernel": kernel, "slices": _slices(problem), **entries, **fixed})
    # A fixed entry might make fusion impossible, so only the plain heuristic tries it.
    if kernel == "tiled" and not fixed and is_large and _fuses(problem, config):
        return replace(config, fusion="full")
    return config


def _dft_multiplications(problem: Problem) -> int:
    arrays = (problem.layouts[name] for name in (problem.source, problem.target) if name)
    most_modes = max(window.modes for window in problem.windows)
    return max(array.size for array in arrays) * max(most_modes, problem.outputs // 4)


def _slices(problem: Problem) -> int:
    """With few modes, enough to keep a large temporary to a quarter of what `torch.fft` takes.

    That is the whole spectrum, and twice so for real data.
    """
    points = math.prod(problem.target_grid) // (2 if problem.is_real else 1)
    if not problem.may_be_sliced or 4 * problem.modes > points:
        return 1
    shares = [w.modes / n for w, n in zip(problem.windows, problem.target_grid, strict=True)]
    kept = shares[-1] if problem.is_real else max(shares[-2:])  # by the first pass
    is_large = kept * problem.layouts["y"].size * problem.complex_bytes >= _LARGE_TEMPORARY
    return math.ceil(4 * kept) if is_large else 1


def _radix(problem: Problem) -> int:
    """A longer FFT takes more registers, which pays only where it halves many sums."""
    table: dict[str, int] = MEASURED["radix"]
    has_many = max(window.modes for window in problem.windows) > table["long_above_modes"]
    return table["long" if has_many else "usual"]


def _serial(problem: Problem, profile: Profile) -> dict[str, Any]:
    vector = clamp(2 * profile.vector_bytes // problem.complex_bytes, 4, 16)
    if max(problem.source_grid + problem.target_grid) > _VERY_LONG:
        vector = 4  # such lines are few, and a full FFT's tile holds one in each lane
    entries = {"radix": _radix(problem), "vector": vector, "groups": 8 * profile.compute_units}
    return {**MEASURED["config"]["serial"], **entries}


def _tiled(problem: Problem, profile: Profile) -> dict[str, Any]:
    radix = MEASURED["radix"]["intel_gpu"] if profile.has_intel_threads else _radix(problem)
    return {
        **MEASURED["config"]["tiled"],
        "radix": radix * 8 // problem.complex_bytes,
        "group_size": min(_GPU_GROUP, floor_power_of_two(profile.max_group_size)),
        "sum_bytes": MEASURED["accumulator_bytes"][profile.vendor],
        "matrix_units": has_tensor_cores(profile) and problem.real == "float32",
        "groups": 4 * profile.cores,
        "local_memory": min(profile.local_memory, _GPU_MEMORY) - _ALIGNMENT_ROOM,
    }


def _fuses(problem: Problem, config: Config) -> bool:
    """Fusing saves the spectra's traffic, but a work-group reads the whole weight for few items."""
    if (
        not problem.has_modes
        or problem.target is None
        or problem.weights in ("separable", "corners")
    ):
        return False
    most: dict[str, int] = MEASURED["fuse_up_to"]
    modes, length = problem.windows[-1].modes, problem.source_grid[-1]
    for layout in (problem.layouts[problem.source], problem.layouts[problem.target]):
        if layout.shape[-1] != length or layout.strides[-1] != 1:
            return False
    if may_vary(length, problem.rank):  # each length would have a program of its own
        return False
    complex_length = length // 2 if problem.is_real else length
    if modes > most["modes"] or length % WARP or complex_length > most["complex_length"]:
        return False
    has_few_groups = problem.batch * problem.outer_modes < config.groups // 4
    if has_few_groups and problem.inputs * length > most["item_points"]:
        return False
    if problem.rank > 1 and (problem.is_real or 4 * modes < length):
        return False  # the passes along the other axes would gain less than they lose
    if problem.weights == "per mode":
        return problem.inputs * problem.outputs <= most["weights_per_mode"]
    # Outputs beyond a work-group's accumulators repeat the FFT, which tensor cores can afford once.
    sums = SMALL_GROUP * config.sum_bytes // problem.complex_bytes
    return modes * problem.outputs <= (2 * sums if config.matrix_units else sums)


def candidates(problem: Problem, profile: Profile) -> Iterator[Mapping[str, Any]]:
    """Each fusion, and then smaller and smaller work-groups."""
    if profile.is_gpu:
        yield from ({"fusion": fusion} for fusion in FUSIONS)
        yield from ({"group_size": size, "radix": 8} for size in (128, 64, 32))
    else:
        yield from ({"radix": radix} for radix in (8, 32))


def explain(problem: Problem, config: Config) -> str:
    """The plan's reason."""
    if not problem.has_modes:
        return "No mode is kept, so nothing of the input reaches the result."
    modes = " x ".join(str(window.modes) for window in problem.windows)
    passes = passes_over(problem, problem.source, config.fuses_fft)[1]
    full = next(filter(None, (chosen_full_fft(fft, config) for fft in passes)), None)
    if not (full or config.specialised) and config.fusion == "none":
        return f"Direct DFTs, whose programs serve every shape, give the {modes} kept modes."
    ffts = f"Truncated FFTs of radix up to {config.radix} give the {modes} kept modes"
    if full:
        method = " in Bluestein's method" if full.is_bluestein else ""
        ffts = f"Full FFTs of length {full.length}{method} give the {modes} kept modes"
    if config.is_serial:
        return f"{ffts}, for {config.vector} lines at once in the lanes of a vector."
    cgemm = {
        "none": "the CGEMM has a launch of its own, in which many items share each weight",
        "input": "the last axis's FFT is fused with the CGEMM",
        "output": "the CGEMM is fused with the last axis's inverse FFT",
        "full": "the last axis's FFT, the CGEMM and the inverse FFT are one launch",
    }
    return f"{ffts}; {cgemm[config.fusion]}."
