"""Picks the tile of one FFT pass, within the limits of a configuration."""

from dataclasses import replace
from functools import partial

from portable_kernels.errors import InputError
from portable_kernels.ops.spectral.planner.config import SMALL_GROUP, WARP, Config
from portable_kernels.ops.spectral.planner.fft_pass import FftPass
from portable_kernels.ops.spectral.planner.fft_tile import BANK_NUMBERS, FftTile
from portable_kernels.ops.spectral.planner.radix import best_radix
from portable_kernels.planning.arithmetic import (
    ceil_div,
    ceil_power_of_two,
    clamp,
    dividing_power_of_two,
    even_share,
    floor_power_of_two,
    round_up,
)
from portable_kernels.planning.layout import DTYPES

_SECTOR = 32  # bytes that a GPU's memory moves at the least
_CACHE_LINE = 128
_MOST_MODES, _MOST_SERIAL_MODES = 128, 512  # in a block
_CHUNK = 32  # columns, unless the lines are few and long
_PADDING = 1.15  # the most that larger tasks may add to the work
_SHARED_RADICES = (16, 10)
_SHARED_CHUNKS = 8  # in a line, for the choice of a shared tile
_NARROW_CHUNK = 8  # columns, in the shared tile for short lines
_GENERAL_SIDE = 16  # columns, modes and lines of the tile that serves every shape


def tile_for(fft: FftPass, config: Config) -> FftTile:
    """The largest tile that fits the memory and leaves enough work-groups."""
    if not config.specialised:
        return _general(fft, config)
    radix = _radix_for(fft, config, config.radix)
    most_modes = _MOST_SERIAL_MODES if config.is_serial else _MOST_MODES
    choose = _serial if config.is_serial else _tiled
    columns = config.columns
    while True:
        tile = choose(fft, config, radix, columns, most_modes)
        while tile.lines > 1 and not _fits(tile, fft, config):
            tile = choose(fft, config, radix, columns, most_modes, tile.lines // 2)
        is_crowded = tile.twiddle_numbers * fft.complex_bytes > config.local_memory // 2
        if _fits(tile, fft, config) and (not is_crowded or columns <= 8):
            return tile
        if columns > 8:
            columns = max(min(columns, tile.columns) // 2, 8)
        elif most_modes > radix:
            most_modes //= 2
        elif radix > 1:
            radix = _radix_for(fft, config, radix - 1)
        else:
            raise InputError(f"local_memory={config.local_memory} holds no tile; allow more")


def is_shared(fft: FftPass, config: Config) -> bool:
    """Whether the pass takes one of the few programs that serve all lengths."""
    return config.any_length and fft.may_vary


def _radix_for(fft: FftPass, config: Config, longest: int) -> int:
    """Shared programs have two radices, with whole pairs in a row, or else the direct DFT.

    Lengths with no prime factor above 5 are rare unless they were chosen, so they may have any.
    """
    line = (fft.length, fft.modes, fft.signal.is_real, longest)
    if is_shared(fft, config):
        radix = best_radix(*line, fft.signal.is_real, _SHARED_RADICES)
        if radix > 1 or pow(2 * 3 * 5, fft.length.bit_length(), fft.length):
            return radix
    return best_radix(*line, fft.leaks)


def _fits(tile: FftTile, fft: FftPass, config: Config) -> bool:
    return tile.local_numbers(is_inverse=fft.is_inverse) * fft.complex_bytes <= config.local_memory


def _general(fft: FftPass, config: Config) -> FftTile:
    """A direct DFT whose program serves every shape."""
    side = _GENERAL_SIDE * 8 // fft.complex_bytes
    tile = FftTile(fft.signal.is_real, 1, 2 * side, side, side, chunked=True, blocked=True)
    if config.is_serial:
        return replace(tile, vector=config.vector, staged=True, task_modes=4, task_columns=4)
    return replace(tile, lines=side, group_size=config.group_size)


def item_points(config: Config, complex_bytes: int) -> int:
    """The complex points that a GPU's work-item should have in flight."""
    return config.sum_bytes // complex_bytes // 2


def outline(
    fft: FftPass,
    radix: int,
    most_columns: int,
    most_modes: int,
    multiple: int = 4,
    shared: bool = False,
) -> FftTile:
    """The chunk and the block of modes, as a tile of one line for one work-item.

    A chunk that is no whole row has a `multiple` of columns. A `shared` one has one of two widths.
    """
    width = fft.length // radix * fft.signal.reals
    columns = ceil_div(width, 2)
    chunked = shared or columns > most_columns
    if chunked:
        wanted = even_share(columns, most_columns)
        if shared:
            is_short = columns <= 3 * _NARROW_CHUNK
            wide = _CHUNK if radix > 1 else most_columns
            wanted = min(most_columns, _NARROW_CHUNK if is_short else wide)
        columns = round_up(wanted, multiple)
        width = 2 * columns
    blocks = ceil_div(fft.modes, max(most_modes, radix))
    modes = fft.modes if blocks == 1 else round_up(ceil_div(fft.modes, blocks), radix)
    return FftTile(fft.signal.is_real, radix, width, columns, modes, chunked, blocks > 1)


def with_sum_tasks(tile: FftTile, per_item: int) -> FftTile:
    """The tile with tasks of about `per_item` sums, which share as many loads as they can."""
    rounds = ceil_div(tile.modes, tile.radix)
    even = [n for n in (4, 3, 2) if round_up(rounds, n) * tile.radix <= _PADDING * tile.modes]
    task_modes = next((n for n in even if n <= per_item), 1)
    modes = round_up(tile.modes, tile.radix * task_modes) if task_modes > 1 else tile.modes
    task_lines = min(floor_power_of_two(per_item // task_modes), tile.lines, 4)
    if tile.staged and tile.vector == 1 and tile.radix > 1 and tile.columns < BANK_NUMBERS:
        # No pitch suits both the staging and reads of several rows at once.
        task_lines = min(task_lines, ceil_div(tile.lines, BANK_NUMBERS))
    return replace(tile, modes=modes, task_modes=task_modes, task_lines=task_lines)


def with_column_tasks(tile: FftTile, points: int) -> FftTile:
    """The tile with inverse tasks of about this many points."""
    count = min(floor_power_of_two(points // tile.radix), 8)
    while round_up(tile.columns, count) > _PADDING * tile.columns or (
        tile.chunked and tile.columns % count
    ):
        count //= 2
    return replace(tile, task_columns=count, columns=round_up(tile.columns, count))


def _serial(
    fft: FftPass, config: Config, radix: int, columns: int, modes: int, most_lines: int = 8
) -> FftTile:
    tile = outline(fft, radix, columns, modes, config.vector // 2, is_shared(fft, config))
    packs = ceil_div(fft.lines, config.vector)
    # The inverse computes a block's twiddles again for each tile, which more lines make up for.
    wanted = most_lines if tile.blocked and fft.is_inverse else 2
    lines = min(wanted, most_lines, floor_power_of_two(packs // config.groups))
    tile = replace(tile, lines=lines, vector=config.vector, staged=True, across=fft.lies_across)
    return with_column_tasks(tile, 8) if fft.is_inverse else with_sum_tasks(tile, 8)


def _tiled(
    fft: FftPass, config: Config, radix: int, columns: int, modes: int, most_lines: int = 128
) -> FftTile:
    size = min(config.group_size, SMALL_GROUP)
    points = item_points(config, fft.complex_bytes)
    chunk = partial(outline, fft, shared=is_shared(fft, config))
    if fft.is_inverse:
        tile = chunk(radix, min(columns, _CHUNK), modes // 2)
        if tile.blocked:  # many lines should share each block's twiddles
            tile, size = chunk(radix, min(columns, 8), modes // 2), config.group_size
        tile = with_column_tasks(tile, points)
        iterations, tiles_per_line = 1, tile.chunks(fft.length)
        if is_shared(fft, config):
            tiles_per_line = _SHARED_CHUNKS
    else:
        if (
            radix % 16 == 0
            and fft.signal.layout.size < config.groups * size * radix
            and not is_shared(fft, config)
        ):
            radix //= 2  # for twice the work-items
        tile = chunk(radix, min(columns, _CHUNK), modes)
        if tile.chunked and fft.lines < config.groups * size // _CHUNK:
            tile, size = chunk(radix, columns, modes), config.group_size
        iterations, tiles_per_line = max(points // radix, 1), ceil_div(fft.modes, tile.modes)
    tile = replace(tile, across=fft.lies_across, staged=_is_staged(fft, config, radix))

    tasks = tile.columns // tile.task_columns  # in each line
    least = BANK_NUMBERS if tile.across or tile.staged else 1
    if tasks * max(least, 8) > size * iterations:  # too few lines would share twiddles or sectors
        size = config.group_size
    if not fft.is_inverse and not tile.staged and tasks * WARP == config.group_size * iterations:
        size = config.group_size  # each mode is then written for a warp's worth of lines
    enough = floor_power_of_two(fft.lines * tiles_per_line // config.groups)
    enough = max(enough, ceil_power_of_two(ceil_div(WARP, tasks)), least)
    count = min(floor_power_of_two(size * iterations // tasks), enough, most_lines)
    size = clamp(round_up(count * tasks, WARP), 2 * WARP if tile.staged else WARP, size)
    if config.has_few_registers:  # each work-item holds its share of the lines' modes
        is_tight = tile.needs_kahan(fft.length) or fft.complex_bytes == 16
        held = points if is_tight else 2 * points
        count = min(count, floor_power_of_two(size * held // tile.modes))
    tile = replace(tile, lines=count, group_size=size)
    return tile if fft.is_inverse else _with_parts(tile, points)


def _is_staged(fft: FftPass, config: Config, radix: int) -> bool:
    """Without staging, each access of a warp covers a row of a few lines."""
    if config.staged != "if narrow":
        return config.staged == "always"
    if is_shared(fft, config):
        return False
    row_bytes = fft.length // radix * fft.signal.reals * DTYPES[fft.signal.dtype].itemsize
    # The L1 cache merges partial reads of a sector, but not partial writes.
    if fft.is_inverse:
        return fft.has_unit_step and row_bytes % _SECTOR != 0
    # Lines that start on the same bank of that cache take turns.
    has_conflicts = row_bytes * radix % _CACHE_LINE == 0
    return fft.has_unit_step and row_bytes < (2 * _SECTOR if has_conflicts else _SECTOR // 2)


def _with_parts(tile: FftTile, most_sums: int) -> FftTile:
    """Where there are fewer sums than work-items, several work-items each take a part of one."""
    per_item = tile.lines * tile.modes // tile.group_size
    if per_item > 1 or tile.columns < BANK_NUMBERS:
        return with_sum_tasks(tile, clamp(per_item, 1, most_sums))
    tile = with_sum_tasks(tile, min(most_sums, 4))
    tasks = tile.lines // tile.task_lines * tile.modes // tile.task_modes
    most = floor_power_of_two(tile.group_size // tasks)
    return replace(tile, parts=dividing_power_of_two(tile.columns, most))
