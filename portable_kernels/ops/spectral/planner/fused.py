"""The launch that fuses the CGEMM with the FFTs of the last axis. See `fused.cl`."""

import math
from dataclasses import replace
from typing import NamedTuple

from portable_kernels.errors import InputError
from portable_kernels.ops.spectral.planner import axis_arguments, fft_tiling, radix, weights
from portable_kernels.ops.spectral.planner.config import MEASURED, SMALL_GROUP, WARP, Config
from portable_kernels.ops.spectral.planner.context import Context
from portable_kernels.ops.spectral.planner.fft_pass import BATCH, CHANNEL, GRID, FftPass
from portable_kernels.ops.spectral.planner.fft_tile import FftTile, padded
from portable_kernels.ops.spectral.planner.problem import MOST_RANK, Array, Problem
from portable_kernels.planning.arithmetic import (
    ceil_div,
    ceil_power_of_two,
    even_share,
    floor_power_of_two,
    round_up,
)
from portable_kernels.planning.plan import whole
from portable_kernels.planning.prelude import Team

_ITEM_OUTPUTS = 8
_MOST_LINES = 64
_LEAST_FOR_MMA = 24  # channels


class _FusedTile(NamedTuple):
    """A work-group's FFT tile, and how its work-items divide the CGEMM."""

    fft: FftTile
    outputs: int
    """The output channels of a work-group."""
    item_modes: int
    item_outputs: int
    uses_mma: bool
    items: int = 1
    """The items of the batch in a work-group."""

    @property
    def matrix_pitch(self) -> int:
        """From the weights of one input channel to those of the next."""
        return padded(self.outputs, 2) if self.uses_mma else self.outputs

    @property
    def mode_pitch(self) -> int:
        """From the modes of one line to those of the next."""
        return padded(self.fft.modes, 2)

    def local_numbers(self, problem: Problem, config: Config) -> int:
        """Complex numbers in local memory, with room to align them."""
        fft = self.fft
        matrix = fft.lines // self.items * self.matrix_pitch if problem.weights == "shared" else 1
        modes = max(fft.size if config.fuses_fft else 0, fft.lines * self.mode_pitch)
        return sum(round_up(n, 4) for n in (modes, fft.twiddle_numbers, matrix))

    @property
    def register_cap(self) -> int:
        """On NVIDIA, in float32, four or five work-groups in a compute unit are worth a spill."""
        if self.fft.is_long or self.item_outputs > _ITEM_OUTPUTS:
            return 0
        has_few = self.items * self.item_modes * self.item_outputs <= _ITEM_OUTPUTS
        return int(MEASURED["registers"]["fused_with_few_accumulators" if has_few else "fused"])


def check_fusable(problem: Problem, config: Config) -> None:
    """Raises `InputError` unless the configuration's fusion applies to the problem."""
    modes = problem.windows[-1].modes
    if problem.weights == "corners":
        raise InputError("a weight for each corner takes a launch for each; use fusion='none'")
    if problem.weights == "separable":
        raise InputError("a separable weight has no sum over channels to fuse; use fusion='none'")
    if modes > config.group_size:
        raise InputError(
            f"fusion={config.fusion!r} needs a work-item for each of the last axis's {modes} "
            f"modes, and group_size is {config.group_size}; raise it, or use fusion='none'"
        )


def launch(context: Context, source: Array, target: Array, saved: str | None) -> None:
    """Each signal has the last axis's points if its FFT is fused, and is otherwise a spectrum."""
    problem, config, builder = context.problem, context.config, context.builder
    last = problem.rank - 1
    others = (*range(GRID, GRID + last), BATCH, CHANNEL)
    x = FftPass(problem, source, last, others, is_inverse=False)
    y = FftPass(problem, target, last, others, is_inverse=True)
    transformed = {"input": [x], "output": [y], "full": [x, y]}[config.fusion]
    tile = _tile_for(problem, config, transformed)
    bias_dtype, bias_reals, bias_stride = axis_arguments.bias_of(problem, adds=True)
    weight = weights.weight_matrix(problem, "weight")
    if problem.is_backward:
        weight = weight.transposed()

    longest = max(fft.length for fft in transformed)
    paired = all(fft.is_paired(tile.fft.radix) for fft in transformed)
    constants = {
        **tile.fft.constants(longest, problem.windows[last].lowest, paired=paired),
        "ROOTS": radix.roots_text([tile.fft.radix], problem.real),
        "BIAS_REALS": bias_reals,
        "MODE_PITCH": tile.mode_pitch,
        "UNIT_STEP": all(fft.has_unit_step for fft in transformed),
        "ITEMS": tile.items,
        "MODE_AXES": max(last, 2) if config.specialised else MOST_RANK - 1,
        "ITEM_MODES": tile.item_modes,
        "ITEM_OUTPUTS": tile.item_outputs,
        "GROUP_OUTPUTS": tile.outputs,
        "MATRIX_PITCH": tile.matrix_pitch,
        "LEAKS": problem.leaks and config.fuses_ifft,
        "FUSES_FFT": config.fuses_fft,
        "FUSES_IFFT": config.fuses_ifft,
        "SAVES_SPECTRUM": saved is not None,
        "ONE_MATRIX": problem.weights == "shared",
        "CONJUGATE": problem.is_backward,
    }
    files = ["fused_lines", "signal", "truncated_fft", "padded_ifft", "bias", "modes", "fused"]
    dtypes = {"x": source.dtype, "y": target.dtype, "weight": weight.dtype, "bias": bias_dtype}
    program = context.program(
        [*radix.fft_files(tile.fft.radix), *files],
        constants,
        dtypes | {"spectrum": problem.real},
        Team(tile.fft.group_size),
        mma_tiles=(tile.item_modes, tile.item_outputs) if tile.uses_mma else None,
        registers=tile.register_cap if problem.real == "float32" else 0,
    )

    scalars = axis_arguments.axis(context, x) + axis_arguments.axis(context, y)
    scalars += builder.indices(problem.batch) + whole(problem.inputs, problem.outputs)
    for signal in (source, target):
        strides = signal.strides
        scalars += builder.indices(strides[GRID + max(last - 1, 0)], *strides[:GRID])
    scalars += builder.indices(weight.start)
    scalars += whole(*(1, 1, *(window.modes for window in problem.windows[:-1]))[-2:])
    scalars += builder.indices(*weight.strides())
    scalars += builder.indices(bias_stride, problem.zero_mode(slice(last)))
    tiles = ceil_div(problem.batch, tile.items) * ceil_div(problem.outputs, tile.outputs)
    arrays = source.name, "weight", "bias", target.name, saved or target.name
    numbers = tile.local_numbers(problem, config)
    context.launch("spectral_fused", program, problem.outer_modes * tiles, arrays, scalars, numbers)


def _tile_for(problem: Problem, config: Config, transformed: list[FftPass]) -> _FusedTile:
    """The largest that fits local memory. One radix serves the lines of both FFTs."""
    modes, size = problem.windows[-1].modes, config.group_size
    has_few_sums = problem.weights == "shared" or modes * problem.outputs <= 8 * SMALL_GROUP
    if has_few_sums and 2 * modes <= SMALL_GROUP:
        size = min(size, SMALL_GROUP)
    common = math.gcd(*(fft.length for fft in transformed))
    leaks = problem.leaks and config.fuses_ifft
    rows = radix.best_radix(common, modes, transformed[0].signal.is_real, config.radix, leaks)
    longest = max(transformed, key=lambda fft: fft.length)
    item_columns = max(fft_tiling.item_points(config, problem.complex_bytes) // rows, 1)
    columns = min(config.columns, 32)
    while columns >= 4:
        fft = fft_tiling.outline(longest, rows, columns, modes)
        if longest.length != common:
            fft = replace(fft, chunked=True, width=2 * fft.columns)
        most = min(floor_power_of_two(size * item_columns // fft.columns), _MOST_LINES)
        for lines in (most >> halvings for halvings in range(most.bit_length())):
            tile = _divide_work(problem, config, replace(fft, lines=lines, group_size=size))
            if tile.local_numbers(problem, config) * problem.complex_bytes <= config.local_memory:
                return tile
        columns //= 2
    raise InputError(
        f"local_memory={config.local_memory} holds no fused tile of {modes} modes; allow more, "
        "or use fusion='none'"
    )


def _divide_work(problem: Problem, config: Config, fft: FftTile) -> _FusedTile:
    size, is_shared = fft.group_size, problem.weights == "shared"
    with_tasks = fft_tiling.with_sum_tasks(fft, max(fft.lines * fft.modes // size, 1))
    if with_tasks.modes <= size:
        fft = with_tasks
    fft = fft_tiling.with_column_tasks(fft, fft.radix * fft.lines * fft.columns // size)
    sums = config.sum_bytes // problem.complex_bytes
    channels = min(problem.inputs, problem.outputs)
    may_use_mma = config.matrix_units and is_shared and problem.real == "float32"
    tile = None
    if may_use_mma and channels >= _LEAST_FOR_MMA and fft.lines >= 8 and fft.modes % 16 == 0:
        tile = _with_mma(fft, problem.outputs, sums)
    tile = tile or _with_fma(fft, problem.outputs, sums, is_shared)
    most_items = min(
        config.items,
        problem.batch,
        sums // (tile.item_modes * tile.item_outputs),
        fft.lines // (8 if tile.uses_mma else 1),
        problem.batch * problem.outer_modes // (config.groups // 4 or 1),
    )
    if is_shared:  # the matrix is cheap to read again, so only few channels need more items
        most_items = min(most_items, fft.lines // ceil_power_of_two(channels))
    return tile._replace(items=floor_power_of_two(most_items))


def _with_fma(fft: FftTile, outputs: int, sums: int, is_shared: bool) -> _FusedTile:
    """With one matrix, a work-item takes more modes rather than more than eight outputs."""
    item_modes = 1
    while (
        is_shared
        and fft.modes % (2 * item_modes) == 0
        and 2 * item_modes * _ITEM_OUTPUTS <= sums
        and outputs > _ITEM_OUTPUTS * (fft.group_size // (fft.modes // item_modes))
    ):
        item_modes *= 2
    sets = fft.group_size // (fft.modes // item_modes)
    each = ceil_div(even_share(outputs, sets * (sums // item_modes)), sets)
    return _FusedTile(fft, min(sets * each, round_up(outputs, each)), item_modes, each, False)


def _with_mma(fft: FftTile, outputs: int, sums: int) -> _FusedTile | None:
    """A warp takes 16 or 32 modes by a multiple of eight outputs. None if the warps are too few."""
    warps, modes, eights = fft.group_size // WARP, fft.modes, ceil_div(outputs, 8)
    is_tall = modes % 32 == 0 and (modes // 16 > warps or modes // 32 * eights >= 2 * warps)
    item_modes = 4 if is_tall else 2
    sets = warps // (modes // (8 * item_modes))
    if not sets:
        return None
    each = ceil_div(even_share(eights, sets * (sums // item_modes // 2)), sets)
    return _FusedTile(fft, 8 * min(sets * each, round_up(eights, each)), item_modes, 2 * each, True)
