"""A batched CGEMM, and its tile within the limits of a configuration. See `cgemm.cl`."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from portable_kernels.ops.spectral.planner.config import MEASURED, SMALL_GROUP, WARP, Config
from portable_kernels.ops.spectral.planner.fft_tile import BANK_NUMBERS, padded
from portable_kernels.ops.spectral.planner.problem import MOST_RANK
from portable_kernels.planning.arithmetic import (
    ceil_div,
    clamp,
    even_share,
    floor_power_of_two,
    round_up,
)

_K_STEP, _MOST_K_STEPS = 8, 4
_SHORTEST_SPLIT, _LONGEST_SPLIT = 64, 2048  # along K; a longer sum would lose accuracy
_MOST_PARTIALS = 2**28  # in the split-K workspace, whose offsets then fit 32 bits
_SERIAL_LEAST_M = 256  # which pays for packing the weight
_SECTOR_MODES = 4  # the weight's modes in one sector of a GPU's memory
_LEAST_FOR_MMA = 2**15  # multiplications for each work-group that the device holds
TALL_K, TALL_N, _TALL_M = 16, 32, 64  # one step of `cgemm_tall.cl`
_TALL_MEMORY = 2**15  # bytes; a longer K would take too many registers
_LEAST_TALL_SIDE = 24
FMA_ITEM_TILES = ((8, 4), (4, 4), (4, 2), (2, 2), (2, 1))
_MMA_ITEM_TILES = ((4, 8), (4, 4), (2, 4))


class Matrix(NamedTuple):
    """An operand, with a matrix at each mode. Its strides and its start count real numbers."""

    name: str
    dtype: str
    """That of its real numbers."""
    modes: tuple[int, ...]
    outer: int
    inner: int
    start: int = 0
    conjugate: bool = False

    @classmethod
    def packed(cls, name: str, dtype: str, modes: Sequence[int], m: int, n: int) -> "Matrix":
        """A complex array of [*modes, m, n]."""
        strides = tuple(2 * m * n * math.prod(modes[axis + 1 :]) for axis in range(len(modes)))
        return cls(name, dtype, strides, 2 * n, 2)

    def is_flat(self, modes: tuple[int, ...]) -> bool:
        """Whether the flat index of these modes, times the last stride, is their offset."""
        spans = (stride * size for stride, size in zip(self.modes[1:], modes[1:], strict=True))
        return self.modes[:-1] == tuple(spans)

    def strides(self) -> tuple[int, ...]:
        """As the kernels take them, which is always with four axes of modes."""
        return (*[0] * MOST_RANK, *self.modes, self.outer, self.inner)[-MOST_RANK - 2 :]

    def starting_at(self, mode: Sequence[int]) -> "Matrix":
        """From this mode on."""
        return self._replace(start=sum(map(operator.mul, mode, self.modes), self.start))

    def transposed(self) -> "Matrix":
        """The transpose at each mode."""
        return self._replace(outer=self.inner, inner=self.outer)


class Cgemm(NamedTuple):
    """c[mode, m, n] = the sum over k of a[mode, m, k] b[mode, k, n]."""

    a: Matrix
    b: Matrix
    c: Matrix
    modes: tuple[int, ...]
    m: int
    n: int
    k: int
    may_split: bool = False
    """A long K is always split, for accuracy. This also allows split-K to fill the device."""

    @property
    def mode_count(self) -> int:
        """The modes of all axes together."""
        return math.prod(self.modes)

    @property
    def results(self) -> int:
        """The elements of c."""
        return self.mode_count * self.m * self.n

    @property
    def complex_bytes(self) -> int:
        """The size of a sum. a is a spectrum, and so has the dtype of the arithmetic."""
        return 16 if self.a.dtype == "float64" else 8


class CgemmTile(NamedTuple):
    """A work-group's part of a CGEMM, and a work-item's."""

    modes: int
    m: int
    n: int
    item_m: int
    item_n: int
    uses_mma: bool = False
    k_steps: int = 1

    @property
    def group_size(self) -> int:
        """Work-items in a work-group on a GPU."""
        return self.modes * (self.m // self.item_m) * (self.n // self.item_n)

    @property
    def prefetched(self) -> int:
        """The complex numbers of one K step that a work-item prefetches into registers."""
        counts = (self.modes * outers * _K_STEP for outers in (self.m, self.n))
        return sum(ceil_div(count, self.group_size) for count in counts)

    @property
    def local_numbers(self) -> int:
        """Complex numbers in the tiles of both operands."""
        return self.k_steps * _K_STEP * (self.pitches(self.m)[1] + self.pitches(self.n)[1])

    def pitches(self, outers: int) -> tuple[int, int]:
        """The strides along the modes and along K in the tile of an operand. Both are even."""
        mode = padded(outers, max(BANK_NUMBERS // self.modes, 2)) if self.modes > 1 else outers
        return mode, padded(mode * self.modes, 2)

    def tile_count(self, gemm: Cgemm) -> int:
        """How many such tiles the CGEMM has."""
        per_mode = ceil_div(gemm.m, self.m) * ceil_div(gemm.n, self.n)
        return ceil_div(gemm.mode_count, self.modes) * per_mode

    def split_size(self, gemm: Cgemm, config: Config) -> int:
        """The part of K that a work-group sums."""
        if not gemm.may_split and gemm.k <= _LONGEST_SPLIT:
            return gemm.k
        wanted = ceil_div(gemm.k, ceil_div(config.groups, self.tile_count(gemm)))
        least = ceil_div(gemm.k, max(_MOST_PARTIALS // (gemm.results), 1))
        size = max(clamp(wanted, _SHORTEST_SPLIT, _LONGEST_SPLIT), least)
        return round_up(size, _K_STEP * self.k_steps)


def tile_for(gemm: Cgemm, config: Config) -> CgemmTile:
    """On a GPU, the tile with the most accumulators that leaves enough work-groups."""
    if config.is_serial:
        return _serial(gemm, config)
    if not config.specialised:
        return CgemmTile(1, 8, config.group_size // 4, 2, 1)
    for tile in _candidates(gemm, config):
        groups = tile.tile_count(gemm) * ceil_div(gemm.k, tile.split_size(gemm, config))
        is_enough = groups * tile.group_size >= config.groups * SMALL_GROUP // 3
        is_full = tile.group_size >= min(2 * WARP, config.group_size)
        if is_enough and is_full and tile.prefetched * gemm.complex_bytes <= config.sum_bytes:
            break
    # Work-items with few accumulators have registers to prefetch more of K, and so wait less.
    most_steps = min(
        _MOST_K_STEPS,
        config.sum_bytes // 2 // (tile.prefetched * gemm.complex_bytes),
        config.local_memory // (tile.local_numbers * gemm.complex_bytes),
    )
    return tile._replace(k_steps=even_share(ceil_div(gemm.k, _K_STEP), most_steps))


def tall_rows(gemm: Cgemm, config: Config) -> int:
    """The M of a work-group that keeps its part of the weight in local memory, or else 0."""
    has_mma = config.matrix_units and gemm.complex_bytes == 8 and config.specialised
    fits = 2 * round_up(gemm.k, TALL_K) * TALL_N * gemm.complex_bytes <= min(
        config.local_memory, _TALL_MEMORY
    )
    if (
        not (has_mma and fits and config.group_size >= SMALL_GROUP)
        or gemm.may_split
        or gemm.k % 2
        or gemm.n % 2
    ):
        return 0
    if min(gemm.k, gemm.n) < _LEAST_TALL_SIDE or gemm.m < _TALL_M * config.tile_rows // 64:
        return 0
    parts = max(config.groups // 2 // (gemm.mode_count * ceil_div(gemm.n, TALL_N)), 1)
    return round_up(ceil_div(gemm.m, parts), _TALL_M)


def _candidates(gemm: Cgemm, config: Config) -> Iterator[CgemmTile]:
    # MMA fragments would scatter a weight's gradient in single elements, unless K is split.
    scatters = gemm.may_split and gemm.mode_count > 1 and gemm.k <= _SHORTEST_SPLIT
    is_large = gemm.results * gemm.k >= _LEAST_FOR_MMA * config.groups
    if config.matrix_units and gemm.complex_bytes == 8 and is_large and not scatters:
        for m, n in _MMA_ITEM_TILES:
            if gemm.m > 6 * m and gemm.n > 3 * n:
                yield _group_tile(gemm, config, m, n, uses_mma=True)
    for m, n in FMA_ITEM_TILES:
        if m * n * gemm.complex_bytes <= config.sum_bytes and m <= max(gemm.m, 2):
            yield _group_tile(gemm, config, m, n, uses_mma=False)


def _group_tile(gemm: Cgemm, config: Config, item_m: int, item_n: int, uses_mma: bool) -> CgemmTile:
    """Teams, which are warps or work-items, form a square at a few modes, or else take more."""
    size = config.group_size
    if [item_m, item_n] not in MEASURED["cgemm_item_tiles_with_largest_group"]:
        size = min(size, SMALL_GROUP)
    teams, team_m, team_n = size, item_m, item_n
    if uses_mma:
        teams, team_m, team_n = size // WARP, 8 * item_m, 4 * item_n
    per_mode = teams // min(floor_power_of_two(gemm.mode_count), _SECTOR_MODES, teams)
    rows, columns = ceil_div(gemm.m, team_m), ceil_div(gemm.n, team_n)
    side = min(rows, math.isqrt(per_mode))
    across = even_share(columns, min(config.tile_columns // team_n, per_mode // side))
    down = even_share(rows, min(config.tile_rows // team_m, per_mode // across))
    modes = floor_power_of_two(min(teams // (across * down), gemm.mode_count, BANK_NUMBERS))
    tile = CgemmTile(modes, down * team_m, across * team_n, item_m, item_n, uses_mma)
    while tile.local_numbers * gemm.complex_bytes > config.local_memory and tile.modes > 1:
        tile = tile._replace(modes=tile.modes // 2)
    return tile


def _serial(gemm: Cgemm, config: Config) -> CgemmTile:
    vector = config.vector
    is_wide = config.specialised and gemm.n > vector and vector * gemm.complex_bytes == 128
    packs = 2 if is_wide else 1  # 32 registers of 64 bytes have room for more accumulators
    modes = vector // 2 if gemm.mode_count > 1 or not config.specialised else 1
    tile = CgemmTile(modes, gemm.m, packs * vector, 4, packs)
    m_tiles = ceil_div(config.groups, tile.tile_count(gemm))
    m = max(ceil_div(gemm.m, m_tiles), min(gemm.m, _SERIAL_LEAST_M))
    return tile._replace(m=round_up(m, tile.item_m))
