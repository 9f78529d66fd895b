"""The device memory that a problem needs, and the refusal of one that does not fit."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from portable_kernels.device.discovery import DeviceLike, select
from portable_kernels.errors import InputError, UnsupportedError
from portable_kernels.topopt.solver import grids
from portable_kernels.topopt.solver.kernels import direct_limit

MOST_NODES = 2**30
_USABLE = 0.95  # of the device's memory; its driver takes some
_VECTORS = 6  # on each level
_CUBE_BYTES = 8 + 4 + 1 + 9 * 4 + 1  # two moduli, a flag, the design's nine fields and its region
_SMALL = 2**20  # bytes for tables, margins and sums


class Needs(NamedTuple):
    """What a problem has, beside its grid."""

    cases: int = 1
    limits: int = 0
    has_design_space: bool = False
    has_gravity: bool = False
    can_overhang: bool = False


def needed(shape: Sequence[int], needs: Needs, direct: int) -> tuple[int, int]:
    """The bytes for an optimisation with few loaded nodes, and those of its largest buffer."""
    finest, *coarse = grids.hierarchy(shape, direct)
    wide_vector = 24 * finest.pitch
    vectors = 1 + needs.cases * (1 + needs.limits) + bool(needs.limits or needs.has_gravity)
    fields = needs.has_design_space + needs.has_gravity + needs.can_overhang
    fields += 3 * needs.limits - 1 if needs.limits else needs.has_gravity
    total = vectors * wide_vector + finest.count + math.prod(shape) * (_CUBE_BYTES + 4 * fields)
    for grid in (finest, *coarse):
        total += _VECTORS * 4 * (3 * grid.pitch + 2 * grid.margin)
    stencils = [4 * (9 * grids.SLOTS * grid.pitch + 2 * grid.margin) for grid in coarse]
    patches = [36 * grid.count * n for grid in coarse if (n := math.prod(grid.across)) > 1]
    dense = coarse[-1].dense_size * (8 * (coarse[-1].dense_size + 2 * grids.PANEL) + 4)
    return total + sum(stencils) + sum(patches) + dense + _SMALL, max(wide_vector, *stencils)


def check_limit(shape: Sequence[int]) -> None:
    """Raises `InputError` for a grid that no device can take."""
    if math.prod(n + 1 for n in shape) > MOST_NODES:
        size = format_size(needed(shape, Needs(), 1000)[0])
        raise InputError(
            f"{_about(shape)} needs {size} of device memory, and has more than the limit of "
            f"{MOST_NODES:,} nodes; use fewer elements"
        )


def require(shape: Sequence[int], needs: Needs, device: DeviceLike) -> None:
    """Raises `UnsupportedError` unless the device has room."""
    check_limit(shape)
    chosen = select(device)
    profile, capacity = chosen.profile, int(chosen._handle.global_mem_size)
    total, largest = needed(shape, needs, direct_limit(profile))
    if total > _USABLE * capacity:
        fault = f"and {profile.name} has {format_size(capacity)}"
    elif largest > profile.max_allocation:
        fault = (
            f"{format_size(largest)} of it in one buffer, and the largest buffer of "
            f"{profile.name} is {format_size(profile.max_allocation)}"
        )
    else:
        return
    raise UnsupportedError(
        f"{_about(shape)} needs {format_size(total)} of device memory, {fault}; use fewer "
        "elements, or another device"
    )


def _about(shape: Sequence[int]) -> str:
    return f"a problem of {' x '.join(map(str, shape))} elements"


def format_size(size: int) -> str:
    """Bytes, for a person."""
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"
