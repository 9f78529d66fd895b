"""Cuts a grid's nodes into tiles for the two product kernels, and makes their launch.

Both kernels sweep a tile along x, with no index table and no atomics. They multiply in the basis of
a cube's mirror symmetries, in which its 24 x 24 matrix has 45 entries (see `cl/fem/cube.cl`).
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, NamedTuple

from portable_kernels.device.profile import Profile
from portable_kernels.errors import InputError
from portable_kernels.ops.fem import cube
from portable_kernels.ops.fem.planner.launching import chooser, group_within, team_of
from portable_kernels.planning import prelude
from portable_kernels.planning.arithmetic import ceil_div, clamp, even_share
from portable_kernels.planning.builder import LaunchBuilder
from portable_kernels.planning.layout import DTYPES
from portable_kernels.planning.plan import Launch, Scalar, whole
from portable_kernels.planning.planner import AtLeast, Count
from portable_kernels.planning.program import Constants
from portable_kernels.planning.space import Entries

_LOADS = 4  # as in grid_tiled.cl
_LOCAL_VALUES = 2 * _LOADS + 12  # for each work-item
_LEAST_GROUP = 8  # which has room for the cubes and nodes around a tile of one node
_CAPACITY = 2048 + 48  # of grid_vector.cl; the odd part spreads its arrays over the cache's sets
_TILE_SIZES = range(1, 2**20 + 1)
_LARGE_GROUP = 512
_LARGE_GRF_GROUP = 512  # the largest work-group of an Intel GPU in its large register mode


@dataclass(frozen=True)
class GridConfig:
    """The keys of `config=` for `GridElasticity`. Only `group_size` affects the diagonal."""

    kernel: Annotated[str, ("tiled", "vector")]
    """`"tiled"` gives each tile a work-group, which stages it in local memory; GPUs use it.
    `"vector"` gives each tile one work-item, which uses SIMD; CPUs use it if a row fits."""
    group_size: Count
    """Work-items in a work-group: 1 for `vector`, and for `tiled` at least one for each cube that
    touches a plane of the tile."""
    tile_x: Annotated[int, _TILE_SIZES]
    """The planes of nodes that a tile sweeps. Shorter sweeps give more tiles, and repeat more."""
    tile_y: Annotated[int, _TILE_SIZES]
    """A tile's nodes along y."""
    tile_z: Annotated[int, _TILE_SIZES]
    """A tile's nodes along z. For `vector` it must be the whole row, nz + 1."""
    vector: int
    """The SIMD width in cubes: 2, 4, 8 or 16 for the `vector` kernel, and 1 for `tiled`."""
    lead: Annotated[int, range(33)]
    """How many planes ahead `tiled` prefetches, up to 32. 0 means none, and saves registers."""
    registers: Annotated[int, AtLeast(0)]
    """The register cap per work-item on NVIDIA's GPUs. 0 leaves it to the compiler."""


class GridArguments(NamedTuple):
    """A product's arrays and scalars, and the files that read and write them as a `Grid`."""

    files: Sequence[str]
    constants: Constants
    accesses: Sequence[prelude.ArrayAccess]
    arrays: Iterable[str]
    scalars: Sequence[Scalar]
    moduli: int = 1
    """Those of a cube. With more, the files define `octant_forces`."""


def default(shape: Sequence[int], dtype: str, profile: Profile, fixed: Entries) -> GridConfig:
    """The usual work-group, or a larger one where that fills the compute units much better."""
    usual = _tiles(shape, dtype, profile, fixed)
    cost = chooser(profile, fixed).fitted("large_group_cost")
    largest = min(profile.max_group_size, profile.local_memory // (4 * _LOCAL_VALUES))
    if fixed or cost is None or dtype != "float32" or largest < _LARGE_GROUP:
        return usual
    large = _tiles(shape, dtype, profile, {"group_size": _LARGE_GROUP})
    return large if cost * _steps(shape, large, profile) < _steps(shape, usual, profile) else usual


def _steps(shape: Sequence[int], config: GridConfig, profile: Profile) -> int:
    """The steps of all work-items on the busiest compute unit. A sweep has two extra ones."""
    groups = math.prod(_counts(shape, config))
    return ceil_div(groups, profile.compute_units) * config.group_size * (config.tile_x + 2)


def _counts(shape: Sequence[int], config: GridConfig) -> list[int]:
    tile = (config.tile_x, config.tile_y, config.tile_z)
    return [ceil_div(n + 1, size) for n, size in zip(shape, tile, strict=True)]


def _tiles(shape: Sequence[int], dtype: str, profile: Profile, fixed: Entries) -> GridConfig:
    """Tiles with the least halo, cut along x until there are enough for the device."""
    planes, rows, row = (n + 1 for n in shape)
    itemsize, choices = DTYPES[dtype].itemsize, chooser(profile, fixed)
    choose, fitted = choices.choose, choices.fitted
    is_vector = not profile.is_gpu and _most_rows(row) >= 1
    kernel = choose("kernel", "vector" if is_vector else "tiled")
    if kernel == "vector":
        choose("vector", clamp(profile.vector_bytes // itemsize, 2, 16))
        choose("group_size", 1)
        most = min(max(fitted("cached_nodes") // row, 8), _most_rows(row))
        tile_y, tile_z = even_share(rows, most), row
        wanted = 4 * profile.compute_units
    else:
        choose("vector", 1)
        fitting = profile.local_memory // (_LOCAL_VALUES * itemsize) // 64 * 64
        group = choose("group_size", group_within(clamp(fitting, 64, 256), profile))
        tile_y, tile_z = _best_tile(rows, row, group, fitted("row_cost"))
        # About as many as the device runs at once. Intel counts vector engines as compute units.
        items = 128 if profile.vendor == "intel" else 2048 // itemsize
        wanted = profile.compute_units * items // group
    tiles = ceil_div(rows, choose("tile_y", tile_y)) * ceil_div(row, choose("tile_z", tile_z))
    sweep = clamp(ceil_div(planes, max(wanted // tiles, 1)), 2, fitted("longest_sweep"))
    choose("tile_x", even_share(planes, sweep))
    choose("lead", fitted("lead") if kernel == "tiled" and profile.subgroups == "ptx" else 0)
    choose("registers", 0)
    return GridConfig(**choices.entries)


def _most_rows(row: int) -> int:
    """Beside its own, a tile holds a row before it, one after it, and one of zeros."""
    return (_CAPACITY - 64) // row - 3


@lru_cache
def _best_tile(rows: int, row: int, group: int, row_cost: int) -> tuple[int, int]:
    options = [(float("inf"), 1, 1)]
    for tile_z in {even_share(row, most) for most in range(1, min(row, group // 2, 512) + 1)}:
        most = min(group // (tile_z + 1) - 1, _LOADS * group // (3 * (tile_z + 2)) - 2)
        if most >= 1:
            tile_y = even_share(rows, most)
            tiles = ceil_div(rows, tile_y) * ceil_div(row, tile_z)
            options.append((tiles * (1 + row_cost / tile_z), tile_y, tile_z))
    return min(options)[1:]


def _check(config: GridConfig, row: int) -> None:
    if config.kernel == "tiled":
        y, z, group = config.tile_y, config.tile_z, config.group_size
        fits = (y + 1) * (z + 1) <= group and 3 * (y + 2) * (z + 2) <= _LOADS * group
        if config.vector != 1 or not fits:
            raise InputError(
                "kernel='tiled' needs vector=1, (tile_y + 1) * (tile_z + 1) <= group_size and "
                f"3 * (tile_y + 2) * (tile_z + 2) <= 4 * group_size, so at least {_LEAST_GROUP}"
            )
    elif (config.group_size, config.tile_z) != (1, row) or config.vector not in (2, 4, 8, 16):
        raise InputError(
            f"kernel='vector', the default on a CPU, needs group_size=1, tile_z={row} and vector "
            "2 to 16; kernel='tiled' takes other groups and tiles"
        )
    elif config.tile_y > _most_rows(row):
        raise InputError(
            f"kernel='vector' has room for {max(_most_rows(row), 0)} rows of {row} nodes, not "
            f"tile_y={config.tile_y}"
        )


def product(
    builder: LaunchBuilder,
    shape: Sequence[int],
    poisson: float,
    arguments: GridArguments,
    config: GridConfig,
) -> Launch:
    """Adds the launch that multiplies by the grid's stiffness matrix."""
    team = team_of(config.group_size, builder.profile)
    _check(config, shape[2] + 1)
    kernel, is_double = f"grid_{config.kernel}", builder.real == "double"
    is_cramped = (is_double and team.subgroup == 16) or (arguments.moduli > 1 and team.subgroup > 0)
    spills = is_cramped and team.lanes <= _LARGE_GRF_GROUP
    constants = {"CAPACITY": _CAPACITY, "LEAD": config.lead, "MORE_REGISTERS": spills}
    constants["MODULI"] = arguments.moduli
    program = builder.program(
        ["fem/cube.cl", *arguments.files, f"fem/{kernel}.cl"],
        {**arguments.constants, **constants},
        team,
        arrays=arguments.accesses,
        vector=config.vector,
        registers=config.registers,
    )
    counts = _counts(shape, config)
    sizes = whole(*shape, config.tile_x, config.tile_y, config.tile_z, *counts[1:])
    scalars = [*arguments.scalars, *sizes, *builder.reals(*cube.lame(poisson))]
    values = _LOCAL_VALUES * team.lanes if config.kernel == "tiled" else 0
    memory = values * (8 if is_double else 4)
    return builder.launch(kernel, program, math.prod(counts), arguments.arrays, scalars, memory)
