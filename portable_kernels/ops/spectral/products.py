"""The launches that multiply and sum at each mode. See `product.cl`."""

import math
from typing import NamedTuple

from portable_kernels.ops.spectral.config import Config
from portable_kernels.ops.spectral.launching import Launcher
from portable_kernels.ops.spectral.tiles import BANK_PAIRS, padded
from portable_kernels.planning.arithmetic import ceil_div, clamp, floor_power_of_two, round_up
from portable_kernels.planning.plan import Scalar
from portable_kernels.planning.prelude import Team
from portable_kernels.planning.program import Constants, Part, Program

_DEPTH = 8  # terms that a GPU's work-group stages at a time
_SHORTEST_RUN, _LONGEST_RUN = 64, 4096  # terms; a longer sum would lose accuracy
_SERIAL_DEPTH, _SERIAL_ROWS = 64, 256
_CONTRACT_GROUP, _CONTRACT_LANES = 128, 32
_BY_MODE, _BY_OUTER, _BY_DEPTH = range(3)
_RUNS = "runs"
_ITEM_SHAPES = [(4, 4), (4, 2), (2, 2), (2, 1)]


class Factor(NamedTuple):
    """An operand of a product, with strides in real numbers."""

    name: str
    part: str
    """The dtype of its real numbers."""
    modes: tuple[int, ...]
    outer: int
    inner: int
    start: int = 0
    conjugate: bool = False

    def turned(self) -> "Factor":
        """The transpose at each mode."""
        return self._replace(outer=self.inner, inner=self.outer)


class Product(NamedTuple):
    """c[m, i, j] = sum over l of a[m, i, l] b[m, l, j]."""

    a: Factor
    b: Factor
    c: Factor
    modes: tuple[int, ...]
    rows: int
    columns: int
    depth: int


class MixTile(NamedTuple):
    """A work-group's part of a product, and a work-item's."""

    modes: int
    rows: int
    columns: int
    item_rows: int
    item_columns: int

    @property
    def group_size(self) -> int:
        """On a GPU."""
        return self.modes * (self.rows // self.item_rows) * (self.columns // self.item_columns)

    def count_for(self, product: Product) -> int:
        """How many tiles the product has."""
        sizes = (math.prod(product.modes), product.rows, product.columns)
        return math.prod(map(ceil_div, sizes, self))

    def pitches(self, outers: int) -> tuple[int, int]:
        """From mode to mode and from term to term, in the tile of an operand. Both are even."""
        mode = padded(outers, max(BANK_PAIRS // self.modes, 2)) if self.modes > 1 else outers
        return mode, padded(mode * self.modes, 2)

    @property
    def local_pairs(self) -> int:
        """Complex numbers in the tiles of both operands."""
        return _DEPTH * (self.pitches(self.rows)[1] + self.pitches(self.columns)[1])


def multiply(launcher: Launcher, product: Product, *, may_split: bool = False) -> None:
    """With `may_split`, a long sum is split into runs, which a second launch joins."""
    config, pair_bytes = launcher.config, launcher.problem.pair_bytes
    tile = (_serial_tile if config.is_serial else _tile)(product, config, pair_bytes)
    groups, run = tile.count_for(product), product.depth
    if may_split:
        wanted = ceil_div(product.depth, ceil_div(config.groups, groups))
        run = round_up(clamp(wanted, _SHORTEST_RUN, _LONGEST_RUN), _DEPTH)
    runs, result = ceil_div(product.depth, run), product.c
    size = math.prod(product.modes) * product.rows * product.columns
    if runs > 1:
        launcher.reserve(_RUNS, runs * size)
        sizes = (product.modes, product.rows, product.columns)
        product = product._replace(c=spectrum_factor(_RUNS, launcher.problem.real, *sizes))
    (_add_serial if config.is_serial else _add_tiled)(
        launcher, product, tile, groups * runs, _arguments(launcher, product, run, 2 * size)
    )
    if runs > 1:
        contract(launcher, product._replace(a=product.c, c=result, depth=runs), (2 * size,))


def spectrum_factor(name: str, part: str, modes: tuple[int, ...], rows: int, width: int) -> Factor:
    """An array of [*modes, rows, width]."""
    strides = tuple(2 * rows * width * math.prod(modes[axis + 1 :]) for axis in range(len(modes)))
    return Factor(name, part, strides, 2 * width, 2)


def contract(
    launcher: Launcher, product: Product, depths: tuple[int, ...], *, is_real: bool = False
) -> None:
    """The sums of `contract.cl`. `depths` has the stride of l in a, and in b if that takes part."""
    config, count = launcher.config, math.prod(product.modes) * product.rows * product.columns
    size = _CONTRACT_GROUP if config.is_serial else min(config.group_size, _CONTRACT_GROUP)
    is_long = product.depth >= _CONTRACT_LANES and count < config.groups * size
    lanes = _CONTRACT_LANES if is_long and not config.is_serial else 1
    team = Team(lanes, size // lanes, "local" if lanes > 1 else "serial", interleaved=True)
    if len(depths) == 1:
        product = product._replace(b=product.a)
    program = _program(launcher, "contract", product, {"HAS_B": len(depths) > 1, "REAL_C": is_real}, team)
    launcher.add(
        *("spectral_contract", program, ceil_div(count, team.per_group), size, _names(product)),
        [*_arguments(launcher, product, 0, 0), *launcher.indices(*(*depths, 0)[:2])],
        team.local_values(2, 2) // 2,
    )


def _tile(product: Product, config: Config, pair_bytes: int) -> MixTile:
    """The largest tile that leaves enough work-groups."""
    if not config.specialised:
        return MixTile(1, 8, config.group_size // 4, 2, 1)
    modes = math.prod(product.modes)
    shapes = _ITEM_SHAPES[pair_bytes == 16 :]
    for item_rows, item_columns in shapes:
        columns = _even_share(product.columns, config.tile_columns, item_columns)
        sets = min(columns // item_columns, config.group_size)
        together = min(floor_power_of_two(modes), 4, floor_power_of_two(config.group_size // sets))
        most_rows = max(config.group_size // (sets * together), 1) * item_rows
        rows = _even_share(product.rows, min(config.tile_rows, most_rows), item_rows)
        more = config.group_size // (sets * rows // item_rows)
        together = floor_power_of_two(min(more, modes, BANK_PAIRS))
        tile = MixTile(together, rows, sets * item_columns, item_rows, item_columns)
        while tile.local_pairs * pair_bytes > config.local_memory and tile.modes > 1:
            tile = tile._replace(modes=tile.modes // 2)
        if tile.count_for(product) * max(product.depth // _SHORTEST_RUN, 1) >= config.groups // 2:
            break
    return tile


def _even_share(total: int, most: int, multiple: int) -> int:
    return round_up(ceil_div(total, ceil_div(total, most)), multiple)


def _serial_tile(product: Product, config: Config, pair_bytes: int) -> MixTile:
    vector = config.vector
    is_wide = config.specialised and product.columns > vector and vector * pair_bytes == 128
    packs = 2 if is_wide else 1  # 32 registers of 64 bytes have room for more sums
    modes = vector // 2 if math.prod(product.modes) > 1 or not config.specialised else 1
    tile = MixTile(modes, product.rows, packs * vector, 4, packs)
    shares = ceil_div(config.groups, tile.count_for(product))
    rows = round_up(max(ceil_div(product.rows, shares), min(product.rows, _SERIAL_ROWS)), 4)
    return tile._replace(rows=rows)


def _add_serial(
    launcher: Launcher, product: Product, tile: MixTile, groups: int, scalars: list[Scalar]
) -> None:
    constants = {
        "TILE_MODES": tile.modes,
        "TILE_DEPTH": _SERIAL_DEPTH,
        "ITEM_ROWS": tile.item_rows,
        "ITEM_COLUMNS": tile.item_columns,
    }
    program = _program(launcher, "mix_cpu", product, constants, Team(1), launcher.config.vector)
    scalars += launcher.indices(tile.rows)
    launcher.add("spectral_mix_serial", program, groups, 1, _names(product), scalars)


def _add_tiled(
    launcher: Launcher, product: Product, tile: MixTile, groups: int, scalars: list[Scalar]
) -> None:
    constants = {
        "TILE_MODES": tile.modes,
        "TILE_ROWS": tile.rows,
        "TILE_COLUMNS": tile.columns,
        "TILE_DEPTH": _DEPTH,
        "ITEM_ROWS": tile.item_rows,
        "ITEM_COLUMNS": tile.item_columns,
        "C_ORDER": _order(product.c.turned(), tile),
    }
    for key, factor, outers in (("A", product.a, tile.rows), ("B", product.b, tile.columns)):
        constants[f"{key}_MODE_PITCH"], constants[f"{key}_DEPTH_PITCH"] = tile.pitches(outers)
        constants[f"{key}_ORDER"] = _order(factor, tile) if launcher.config.specialised else _BY_OUTER
    program = _program(launcher, "mix", product, constants, Team(tile.group_size))
    launcher.add(
        "spectral_mix", program, groups, tile.group_size, _names(product), scalars, tile.local_pairs
    )


def _order(factor: Factor, tile: MixTile) -> int:
    """Which of the operand's axes is the closest in memory."""
    mode = next((stride for stride in reversed(factor.modes) if stride), 0) * (tile.modes > 1)
    strides = {_BY_OUTER: factor.outer, _BY_DEPTH: factor.inner, _BY_MODE: mode}
    return min(strides, key=lambda order: abs(strides[order]) or math.inf)


def _names(product: Product) -> list[str]:
    return [product.a.name, product.b.name, product.c.name]


def _program(
    launcher: Launcher,
    file: str,
    product: Product,
    constants: Constants,
    team: Team,
    vector: int = 1,
) -> Program:
    conjugates = {"CONJUGATE_A": product.a.conjugate, "CONJUGATE_B": product.b.conjugate}
    arrays = {"a": product.a.part, "b": product.b.part, "c": product.c.part}
    files: list[str | Part] = ["product", file]
    return launcher.program(files, {**constants, **conjugates}, arrays, team, vector)


def _arguments(launcher: Launcher, product: Product, run: int, run_stride: int) -> list[Scalar]:
    """PRODUCT_PARAMETERS."""
    sizes = (1, 1, *product.modes)[-2:]
    values = [math.prod(product.modes), *sizes, product.rows, product.columns, product.depth, run]
    for factor in product[:3]:
        values += [factor.start, *(0, 0, 0, *factor.modes)[-3:], factor.outer, factor.inner]
    return launcher.indices(*values, run_stride)
