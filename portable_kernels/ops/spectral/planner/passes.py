"""The launch of one FFT pass: the truncated FFT, or the padded inverse FFT."""

from portable_kernels.ops.spectral.planner import axis_arguments, fft_tiling, full_passes, radix
from portable_kernels.ops.spectral.planner.config import MEASURED, Config
from portable_kernels.ops.spectral.planner.context import Context
from portable_kernels.ops.spectral.planner.fft_pass import FftPass
from portable_kernels.ops.spectral.planner.full_fft import FullFft, full_fft
from portable_kernels.planning.arithmetic import ceil_div, clamp
from portable_kernels.planning.plan import whole
from portable_kernels.planning.prelude import Team

_MOST_TILES = 4  # that a GPU's work-group computes with one table of twiddles
_MANY_LINES = 16  # for each work-group, which then share twiddles and sectors
_WORTH_MEMORY = 4  # the gain for which one tile may exceed the usual workspace
_LEAST_WAVES = 8  # of work-groups that should be left after that


def launch(context: Context, fft: FftPass, *, adds_bias: bool = False) -> None:
    """An inverse FFT can add the bias if its spectrum is [*modes, batch, channels]."""
    if full := chosen_full_fft(fft, context.config):
        full_passes.launch(context, fft, full, adds_bias)
    else:
        _launch_pruned(context, fft, adds_bias)


def chosen_full_fft(fft: FftPass, config: Config) -> FullFft | None:
    """None if the pass takes the pruned FFT."""
    if config.fft == "pruned" or (config.fft == "auto" and not config.specialised):
        return None
    full = full_fft(fft.length, fft.modes, fft.signal.is_real, fft.complex_bytes, config)
    if config.fft == "full":
        return full
    own = fft_tiling.tile_for(fft, config).radix
    pruned = radix.instructions(own, fft.length, fft.modes, fft.signal.is_real)
    if not config.is_serial and fft.lines >= _MANY_LINES * config.groups:
        pruned *= MEASURED["pruned_cost_with_many_lines"]
    if full.length * fft.complex_bytes * config.vector > full_passes.MOST_WORKSPACE:
        pruned /= _WORTH_MEMORY
    return full if full.instructions(fft.modes, config) < pruned else None


def _launch_pruned(context: Context, fft: FftPass, adds_bias: bool) -> None:
    config, problem, signal = context.config, context.problem, fft.signal
    tile = fft_tiling.tile_for(fft, config)
    is_direct = tile.radix == 1 and fft_tiling.is_shared(fft, config)
    may_pair = config.specialised and tile.vector == 1 and not is_direct
    paired = not tile.is_real or (may_pair and fft.is_paired(tile.radix))
    constants = {
        **tile.constants(fft.length, fft.lowest, paired=paired),
        "LEAKS": fft.leaks,
        "ROOTS": radix.roots_text([tile.radix], problem.real),
        "RANK": len(fft.line_sizes) if config.specialised else axis_arguments.LINE_AXES,
        "UNIT_STEP": fft.has_unit_step and (config.specialised or config.is_serial),
    }
    dtypes = {"x": signal.dtype, "y": signal.dtype, "spectrum": problem.real}
    moves = ["pruned_tile_cpu", "signal_cpu"] if config.is_serial else ["signal"]
    files = [*radix.fft_files(tile.radix), "lines", *moves]
    scalars = axis_arguments.axis(context, fft) + axis_arguments.lines(context, fft)

    tiles = ceil_div(fft.lines, tile.lines * tile.vector)
    if fft.is_inverse:
        kernel, arrays = "spectral_padded_ifft", [fft.spectrum.name, "bias", signal.name]
        files += ["padded_ifft", "bias", "padded_ifft_kernel"]
        tiles *= tile.chunks(fft.length)
        per_group = _tiles_per_group(context, tiles, are_chunks=tile.chunked)
        groups = ceil_div(tiles, per_group)
        dtypes["bias"], constants["BIAS_REALS"], bias = axis_arguments.bias(context, adds_bias)
        scalars += whole(per_group) + bias
    else:
        kernel, arrays = "spectral_truncated_fft", [signal.name, fft.spectrum.name]
        files += ["truncated_fft", "truncated_fft_kernel"]
        blocks = ceil_div(fft.modes, tile.modes)
        per_group = 1 if config.has_few_registers else _tiles_per_group(context, tiles * blocks)
        groups = ceil_div(tiles, per_group) * blocks
        scalars += whole(per_group)

    # Without a cap, NVIDIA's compiler gives a short FFT too few registers, and a long inverse one
    # too many.
    is_capped = problem.real == "float32" and tile.is_long == fft.is_inverse
    cap, team = MEASURED["registers"]["fft"] if is_capped else 0, Team(tile.group_size)
    program = context.program(files, constants, dtypes, team, vector=tile.vector, registers=cap)
    numbers = tile.local_numbers(is_inverse=fft.is_inverse)
    context.launch(kernel, program, groups, arrays, scalars, numbers)


def _tiles_per_group(context: Context, tiles: int, are_chunks: bool = False) -> int:
    """The chunks of a line also share its modes in the cache, which is worth fewer waves."""
    if context.config.is_serial:
        return ceil_div(tiles, context.config.groups)
    waves = _LEAST_WAVES // 3 if are_chunks else _LEAST_WAVES
    return clamp(tiles // (waves * context.config.groups), 1, _MOST_TILES)
