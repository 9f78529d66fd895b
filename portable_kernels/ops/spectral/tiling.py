"""Picks the tile of one pass, within the limits of a configuration."""

from dataclasses import replace
from typing import NamedTuple

from portable_kernels.errors import InputError
from portable_kernels.ops.spectral.config import Config
from portable_kernels.ops.spectral.lines import Lines
from portable_kernels.ops.spectral.radix import best_radix
from portable_kernels.ops.spectral.tiles import Tile
from portable_kernels.planning.arithmetic import (
    ceil_div,
    ceil_power_of_two,
    clamp,
    dividing_power_of_two,
    floor_power_of_two,
    round_up,
)
from portable_kernels.planning.layout import DTYPES

_WARP = 32
_SECTOR = 32  # bytes that a GPU's memory moves at the least
_ITEM_POINTS = 16  # complex points that a work-item should have in flight
_MOST_MODES, _MOST_SERIAL_MODES = 128, 512  # in a block
_LEAST_PARTS = 8
_GENERAL_SIDE = 16  # columns, modes and lines of the tile that serves every shape


class Job(NamedTuple):
    """One pass."""

    lines: Lines
    modes: int
    analyses: bool
    pair_bytes: int


def tile_for(job: Job, config: Config) -> Tile:
    """The largest tile that fits the memory and leaves enough work-groups."""
    if not config.specialised:
        return _general(job, config)
    lines = job.lines
    radix = best_radix(lines.length, job.modes, lines.signal.is_real, config.radix)
    most_modes = _MOST_SERIAL_MODES if config.is_serial else _MOST_MODES
    choose = _serial if config.is_serial else _tiled
    columns = config.columns
    while True:
        tile = choose(job, config, radix, columns, most_modes)
        while tile.lines > 1 and not _fits(tile, job, config):
            tile = choose(job, config, radix, columns, most_modes, tile.lines // 2)
        is_crowded = tile.twiddle_pairs * job.pair_bytes > config.local_memory // 2
        if _fits(tile, job, config) and (not is_crowded or columns <= 8):
            return tile
        if columns > 8:
            columns //= 2
        elif most_modes > radix:
            most_modes //= 2
        elif radix > 1:
            radix = best_radix(lines.length, job.modes, lines.signal.is_real, radix - 1)
        else:
            raise InputError(f"local_memory={config.local_memory} holds no tile; allow more")


def _fits(tile: Tile, job: Job, config: Config) -> bool:
    return tile.pairs(analyses=job.analyses) * job.pair_bytes <= config.local_memory


def _general(job: Job, config: Config) -> Tile:
    side = _GENERAL_SIDE * 8 // job.pair_bytes
    tile = Tile(
        *(job.lines.signal.is_real, 1, 2 * side, side, True, side, True),
        lines=1 if config.is_serial else side,
        group_size=config.group_size,
        vector=config.vector,
        staged=config.is_serial or not job.analyses,
    )
    return replace(tile, task_modes=4, task_columns=4) if config.is_serial else tile


def outline(job: Job, radix: int, most_columns: int, most_modes: int, multiple: int = 4) -> Tile:
    """The chunk and the block of modes, as a tile of one line for one work-item.

    A chunk that is no whole row has a `multiple` of columns.
    """
    lines = job.lines
    width = lines.length // radix * lines.point_reals
    columns = ceil_div(width, 2)
    chunked = columns > most_columns
    if chunked:
        columns = round_up(ceil_div(columns, ceil_div(columns, most_columns)), multiple)
    blocks = ceil_div(job.modes, max(most_modes, radix))
    modes = job.modes if blocks == 1 else round_up(ceil_div(job.modes, blocks), radix)
    width = 2 * columns if chunked else width
    return Tile(lines.signal.is_real, radix, width, columns, chunked, modes, blocks > 1, 1, 1)


def with_sum_tasks(tile: Tile, per_item: int) -> Tile:
    """The tile with tasks of about `per_item` sums, which share as many loads as they can."""
    rounds = ceil_div(tile.modes, tile.radix)
    wasted = lambda count: round_up(rounds, count) * tile.radix > 1.15 * tile.modes  # noqa: E731
    task_modes = next((n for n in (4, 3, 2) if n <= per_item and not wasted(n)), 1)
    modes = round_up(tile.modes, tile.radix * task_modes) if task_modes > 1 else tile.modes
    task_lines = min(floor_power_of_two(per_item // task_modes), tile.lines, 4)
    return replace(tile, modes=modes, task_modes=task_modes, task_lines=task_lines)


def with_column_tasks(tile: Tile, points: int) -> Tile:
    """The tile with inverse tasks of about this many points."""
    count = min(floor_power_of_two(points // tile.radix), 8)
    while round_up(tile.columns, count) > 1.15 * tile.columns or (
        tile.chunked and tile.columns % count
    ):
        count //= 2
    return replace(tile, task_columns=count, columns=round_up(tile.columns, count))


def _serial(
    job: Job, config: Config, radix: int, columns: int, modes: int, most_lines: int = 8
) -> Tile:
    tile = outline(job, radix, columns, modes, multiple=config.vector // 2)
    packs = ceil_div(job.lines.number, config.vector)
    # The inverse computes a block's twiddles again for each tile, which more lines make up for.
    wanted = most_lines if tile.blocked and not job.analyses else 2
    lines = min(wanted, most_lines, floor_power_of_two(packs // config.groups))
    tile = replace(tile, lines=lines, vector=config.vector, staged=True)
    tile = replace(tile, across=job.lines.lies_across)
    return with_sum_tasks(tile, 8) if job.analyses else with_column_tasks(tile, 8)


def _tiled(
    job: Job, config: Config, radix: int, columns: int, modes: int, most_lines: int = 128
) -> Tile:
    tile, size = outline(job, radix, columns, modes), config.group_size
    across = job.lines.lies_across
    row_bytes = tile.width * DTYPES[job.lines.signal.part].itemsize
    is_narrow = not across and row_bytes % _SECTOR != 0 and job.lines.has_unit_step
    staged = config.staged == "always" or (config.staged == "if narrow" and is_narrow)
    tile = replace(tile, across=across, staged=staged or (tile.blocked and not job.analyses))
    if not job.analyses:
        tile = with_column_tasks(tile, _ITEM_POINTS)
    turns = max(_ITEM_POINTS // radix, 1) if job.analyses else 1
    sets = tile.columns // tile.task_columns
    spread = ceil_div(job.modes, tile.modes) if job.analyses else tile.chunks(job.lines.length)
    enough = floor_power_of_two(job.lines.number * spread // config.groups)
    enough = max(enough, ceil_power_of_two(ceil_div(_WARP, sets)), 8 if across else 1)
    lines = min(floor_power_of_two(size * turns // sets), enough, most_lines)
    tile = replace(tile, lines=lines, group_size=clamp(round_up(lines * sets, _WARP), _WARP, size))
    if tile.staged:
        tile = replace(tile, group_size=clamp(tile.group_size, 2 * _WARP, size))
    if not job.analyses:
        return tile
    per_item = lines * tile.modes // tile.group_size
    if per_item > 1 or tile.columns < _LEAST_PARTS * 2:
        return with_sum_tasks(tile, max(per_item, 1))
    # There are too few sums to go round, so each is shared.
    tile = with_sum_tasks(tile, 4)
    tasks = lines // tile.task_lines * tile.modes // tile.task_modes
    most = floor_power_of_two(tile.group_size // tasks)
    return replace(tile, parts=dividing_power_of_two(tile.columns, most))
