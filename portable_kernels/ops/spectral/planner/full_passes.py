"""The launches of a pass that takes the full FFT, in either direction."""

import math
from collections.abc import Sequence

from portable_kernels.ops.spectral.planner import axis_arguments, radix
from portable_kernels.ops.spectral.planner.config import SMALL_GROUP
from portable_kernels.ops.spectral.planner.context import Context
from portable_kernels.ops.spectral.planner.fft_pass import FftPass
from portable_kernels.ops.spectral.planner.fft_tile import BANK_NUMBERS
from portable_kernels.ops.spectral.planner.fft_tiling import is_shared
from portable_kernels.ops.spectral.planner.full_fft import (
    FullFft,
    capacity,
    padded_size,
)
from portable_kernels.planning.arithmetic import ceil_div, clamp, divisor, floor_power_of_two
from portable_kernels.planning.plan import Scalar, whole
from portable_kernels.planning.prelude import Team
from portable_kernels.planning.program import Constants, Part, Program

_WORKSPACE = "FFT workspace"
MOST_WORKSPACE = 2**26
"""In bytes, unless one work-group needs more."""
_SMALL_TILE = 2048  # complex numbers, for which a smaller work-group suffices


def launch(context: Context, fft: FftPass, full: FullFft, adds_bias: bool) -> None:
    """Bluestein's tables come first, unless an earlier pass has made the same."""
    config, problem, signal = context.config, context.problem, fft.signal
    tile = _Tile(context, full, fft.lines, fft.lies_across)
    source, target = (fft.spectrum, signal) if fft.is_inverse else (signal, fft.spectrum)
    tables = _tables(context, fft, full) if full.is_bluestein else source.name
    bias_dtype, bias_reals, bias = axis_arguments.bias(context, adds_bias)
    may_pair = not (config.is_serial or (full.is_bluestein and is_shared(fft, config)))
    constants = {
        "INVERSE": fft.is_inverse,
        "IS_REAL": signal.is_real,
        "PAIRED": not signal.is_real or (may_pair and fft.is_paired(1)),
        "ACROSS": fft.lies_across,
        "UNIT_STEP": config.is_serial and fft.has_unit_step,
        "LEAKS": fft.leaks,
        "BIAS_REALS": bias_reals,
        "RANK": len(fft.line_sizes),
        "LINES": 1,
    }
    moves = (
        ["full_tile_cpu", "signal_cpu", "full_signal_cpu"] if config.is_serial else ["full_signal"]
    )
    files = ["lines", *moves, "bias", "full_fft_kernel"]
    dtypes = {"x": signal.dtype, "y": signal.dtype, "spectrum": problem.real, "bias": bias_dtype}
    program = tile.program(files, constants, dtypes, config.vector)
    arrays = [source.name, "bias", tables]
    arrays += [_WORKSPACE if tile.in_workspace else target.name, target.name]
    scalars = axis_arguments.axis(context, fft) + axis_arguments.lines(context, fft) + bias
    scalars += tile.scalars() + whole(tile.groups)
    context.launch("spectral_full_fft", program, tile.groups, arrays, scalars, tile.local_numbers)


def _tables(context: Context, fft: FftPass, full: FullFft) -> str:
    """The name of their buffer."""
    builder, is_real = context.builder, fft.signal.is_real
    lowest, count = (1 - fft.modes, 2 * fft.modes - 1) if is_real else (fft.lowest, fft.modes)
    circle = fft.length * fft.signal.reals
    name = f"chirp {circle} from {lowest}, {count} modes, {full.points} points"
    if name not in builder.scratch:
        builder.reserve(name, 2 * full.length * context.problem.complex_bytes)
        tile = _Tile(context, full, 1, lies_across=False)
        program = tile.program(["chirp_kernel"], {"IS_REAL": False, "LEAKS": False}, {}, 1)
        scalars = whole(circle, lowest - full.points + 1, count + full.points - 1, 0, 0)
        scalars += builder.reals(1, math.pi / 2 / circle) + builder.indices(0) + tile.scalars()
        arrays = [_WORKSPACE if tile.in_workspace else name, name]
        context.launch("spectral_chirp", program, 1, arrays, scalars, tile.local_numbers)
    return name


class _Tile:
    """The lines of a work-group, and their memory."""

    def __init__(self, context: Context, full: FullFft, lines: int, lies_across: bool) -> None:
        self.context, self.full = context, full
        config, complex_bytes = context.config, context.problem.complex_bytes
        self.in_workspace = config.is_serial or bool(full.outer)
        self.capacity, self.group_size = capacity(config, complex_bytes), config.group_size
        if full.length <= _SMALL_TILE // 2 and not lies_across:
            self.capacity = min(self.capacity, _SMALL_TILE)
            self.group_size = min(self.group_size, SMALL_GROUP)
        fitting = 1 if self.in_workspace else self.capacity // full.length
        self.lines = floor_power_of_two(min(fitting, ceil_div(lines, config.groups)))
        self.groups = ceil_div(lines, self.lines * config.vector)
        self.local_numbers = padded_size(self.capacity)
        if self.in_workspace:
            size = padded_size(full.length) * complex_bytes * config.vector
            resident = ceil_div(config.groups, 8 if config.is_serial else 2)
            self.groups = clamp(MOST_WORKSPACE // size, 1, min(self.groups, resident))
            context.builder.reserve(_WORKSPACE, self.groups * size)

    def program(
        self, files: Sequence[str], constants: Constants, dtypes: dict[str, str], vector: int
    ) -> Program:
        """These files, after those of the transform."""
        config, real = self.context.config, self.context.problem.real
        butterflies, listed = radix.butterfly_files(self.full.radices, real)
        block_memory = "__global" if config.is_serial else "__local"
        passes = [
            Part("spectral/full_fft_passes.cl", (("PASSES", name), ("MEMORY", memory)))
            for name, memory in (("tile_passes", "TILE_MEMORY"), ("block_passes", block_memory))
        ]
        common = {
            "BLUESTEIN": self.full.is_bluestein,
            "IN_WORKSPACE": self.in_workspace,
            "HAS_GAPS": self.full.length % BANK_NUMBERS == 0
            or self.full.is_bluestein
            or config.is_serial,
            "CAPACITY": self.capacity,
        }
        parts = [Part("prelude/divide.cl"), *butterflies, "full_fft", *passes, "full_fft_transform"]
        return self.context.program(
            [*parts, *files],
            {**constants, **common, **listed},
            dtypes,
            Team(self.group_size),
            vector=vector,
            complexes=True,
        )

    def scalars(self) -> list[Scalar]:
        """FFT_PARAMETERS."""
        full, radices = self.full, self.full.outer + self.full.inner
        packed = sum((size - 1) << (4 * number) for number, size in enumerate(radices))
        return [
            *whole(*divisor(full.length)),
            *self.context.builder.reals(math.pi / 2 / full.length),
            Scalar("long", packed),
            *whole(
                len(radices),
                len(full.outer),
                math.prod(full.inner),
                full.together,
                *divisor(full.points),
                full.bin_step,
            ),
            *whole(self.lines.bit_length() - 1),
        ]
