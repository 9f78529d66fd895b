"""The device memory that a problem needs, and the refusal of one that does not fit."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from portable_kernels.errors import InputError, UnsupportedError
from portable_kernels.topopt.slabs.devices import Seat
from portable_kernels.topopt.slabs.slab import Slab
from portable_kernels.topopt.solver import grids
from portable_kernels.topopt.solver.kernels import sizes_for

MOST_NODES = 2**30
_USABLE = 0.95  # of the device's memory; its driver takes some
_VECTORS = 6  # on each level
_CUBE_BYTES = 8 + 4 + 1 + 9 * 4 + 1  # two moduli, a flag, the design's nine fields and its region
_USUAL_BYTES = 170  # for a node
_HELD_SHARE = 0.55  # coarse nodes that keep their rows, for each node of a fixed face
_ROW_BYTES = 4 + 27 * 9 * 4
_HALO_BYTES = 600  # of staging, for each node of a plane
_SMALL = 2**20  # bytes for tables, margins and sums


class Needs(NamedTuple):
    """What a problem has, beside its grid."""

    cases: int = 1
    limits: int = 0
    has_design_space: bool = False
    has_gravity: bool = False
    can_overhang: bool = False
    fixed_nodes: int = 0
    reach: int = 0
    """The filter's, in cubes."""


def needed(slab: Slab, needs: Needs, sizes: grids.Sizes) -> tuple[int, int]:
    """A rank's bytes for an optimisation with few loaded nodes, and those of its largest buffer."""
    levels = grids.hierarchy(slab.shape, slab.cuts, slab.ranks.rank, needs.reach, sizes)[0]
    finest, *stored = levels
    wide_vector, cubes = 24 * finest.pitch, math.prod(n - 1 for n in finest.nodes)
    vectors = needs.cases * (1 + needs.limits) + bool(needs.limits or needs.has_gravity)
    fields = needs.has_design_space + needs.has_gravity + needs.can_overhang
    fields += 3 * needs.limits - 1 if needs.limits else needs.has_gravity
    total = vectors * wide_vector + finest.count + cubes * (_CUBE_BYTES + 4 * fields)
    total += sum(_VECTORS * 4 * (3 * grid.pitch + 2 * grid.margin) for grid in levels)
    pitches = [grid.pitch for grid in stored]
    if grids.has_octants(levels, sizes, held := needs.fixed_nodes * _HELD_SHARE):
        pitches[0] = stored[0].chunk_pitch
        total += 32 * math.prod(n - 1 for n in stored[0].nodes) + int(held * _ROW_BYTES)
    stencils = [
        4 * (9 * grids.SLOTS * n + 2 * g.margin) for n, g in zip(pitches, stored, strict=True)
    ]
    patches = [36 * grid.count * n for grid in stored if (n := math.prod(grid.across)) > 1]
    dense = stored[-1].dense_size * (8 * (stored[-1].dense_size + 2 * grids.PANEL) + 4)
    halos = _HALO_BYTES * finest.plane * finest.is_split
    total += sum(stencils) + sum(patches) + dense + halos + _SMALL
    return total, max(wide_vector + 12 * finest.margin, *stencils)


def check_limit(shape: Sequence[int], ranks: int = 1) -> None:
    """Raises `InputError` for a grid that no devices can take."""
    nodes = math.prod(n + 1 for n in shape)
    if nodes > MOST_NODES * ranks:
        raise InputError(
            f"{_about(shape)} needs {format_size(nodes * _USUAL_BYTES)} of device memory, and has "
            f"more than the limit of {MOST_NODES:,} nodes for each rank; use fewer elements"
        )


def require(slab: Slab, needs: Needs, seat: Seat) -> None:
    """Raises `UnsupportedError` unless the device has room."""
    check_limit(slab.shape, slab.ranks.size)
    profile, capacity = seat.device.profile, int(seat.device._handle.global_mem_size)
    total, largest = needed(slab, needs, sizes_for(profile))
    if total * seat.sharers > _USABLE * capacity:
        fault = f"and {profile.name} has {format_size(capacity)}"
        fault += f" for {seat.sharers} ranks" * (seat.sharers > 1)
    elif largest > profile.max_allocation:
        fault = (
            f"{format_size(largest)} of it in one buffer, and the largest buffer of "
            f"{profile.name} is {format_size(profile.max_allocation)}"
        )
    else:
        return
    each = f" on each of {slab.ranks.size} ranks" * (slab.ranks.size > 1)
    raise UnsupportedError(
        f"{_about(slab.shape)} needs {format_size(total)} of device memory{each}, {fault}; use "
        "fewer elements, or more or larger devices"
    )


def _about(shape: Sequence[int]) -> str:
    return f"a problem of {' x '.join(map(str, shape))} elements"


def format_size(size: int) -> str:
    """Bytes, for a person."""
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"
