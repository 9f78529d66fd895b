"""Turns a configuration into the launches of a forward or a backward pass."""

from dataclasses import replace

from portable_kernels.device.profile import Profile
from portable_kernels.errors import InputError, UnsupportedError
from portable_kernels.ops.norm.planner import sums
from portable_kernels.ops.norm.planner.config import BackwardConfig, Config, check
from portable_kernels.ops.norm.planner.persistent_grid import PersistentGrid
from portable_kernels.ops.norm.planner.problem import PARTIAL_GRAD, Problem
from portable_kernels.ops.norm.planner.program import NormProgram
from portable_kernels.ops.norm.planner.split import (
    add_forward_statistics,
    add_statistics,
    for_results,
)
from portable_kernels.planning.builder import LaunchBuilder
from portable_kernels.planning.plan import Scalar, Schedule, whole

_MOST_BLOCKS = 2**30  # norm_gradient counts them in 32 bits, a grid's worth past the last
_GRADIENTS = ("dweight", "dbias", "dscale", "dshift")
_BRIEF_ELEMENTS = 2**16  # about 25 microseconds on one core


def lower(problem: Problem, config: Config, profile: Profile) -> Schedule:
    """The launches that run `problem` with `config`."""
    problem = problem.in_pieces(vars(config))
    check(config, problem, profile)
    for name, layout in {**problem.layouts, **problem.wanted}.items():
        if name in _GRADIENTS and layout.dtype == "float64" and not profile.fp64:
            raise UnsupportedError(
                f"{name[1:]} is float64 and needs a gradient, which {profile.name} cannot write; "
                "convert it to float32"
            )
    builder = LaunchBuilder(profile, problem.layouts, problem.layouts["x"].dtype)
    if problem.wanted and not problem.has_plain_sums:  # at most two sums for each element
        builder.count_to(2 * problem.rows * problem.width)
    most_brief = _BRIEF_ELEMENTS // (2 if problem.is_backward else 1)
    builder.is_brief = not profile.is_gpu and problem.rows * problem.width <= most_brief
    if not isinstance(config, BackwardConfig):
        if problem.rows and problem.width:
            _add_forward(builder, problem, config)
    elif problem.rows and problem.width:
        _add_backward(builder, problem, config)
    else:
        sums.add_zeros(builder, problem)
    return builder.schedule()


def _add_forward(builder: LaunchBuilder, problem: Problem, config: Config) -> None:
    if config.is_split:
        add_statistics(builder, problem, config)
        program = NormProgram(builder, "RESULTS", problem, for_results(problem, config))
        program.launch("norm_apply", ["transforms"])
    else:
        kernel = "norm_quantise" if problem.quantises else "norm_rows"
        NormProgram(builder, "WHOLE_ROWS", problem, config).launch(kernel)


def _add_backward(builder: LaunchBuilder, problem: Problem, config: BackwardConfig) -> None:
    if problem.settings.silu:
        add_forward_statistics(builder, problem, config)
    if config.is_split:
        add_statistics(builder, problem, config)
        config = config if problem.wanted else for_results(problem, config)
    grid = PersistentGrid(problem, config, builder.profile)
    borrowed = grid.borrowed() if config.borrow else (0, grid.blocks)
    if borrowed is None:
        raise InputError(
            "borrow=True needs a parameter's gradient, and rows that lie in order in dx and have "
            "room for its partial gradients; use fewer groups or borrow=False"
        )
    skip, written = borrowed
    program = _gradient_program(builder, problem, config, grid)
    buffer = PARTIAL_GRAD if problem.wanted and not config.borrow else "dx"
    pitch, size, tile = grid.pitch, grid.partial_bytes, grid.tile
    if problem.wanted and not problem.gradients:
        pitch, count = problem.rows * program.splits, len(problem.partial_sums)
        values, size = count * config.rows_per_team(problem), count * pitch * problem.real_bytes
        tile = config.team(problem).local_values(values, values) * problem.real_bytes
    if buffer == PARTIAL_GRAD:
        builder.reserve(buffer, size)
    if problem.segments > 1:
        skip = grid.segment_pitch

    def add_gradient(start: int, stop: int, accumulates: bool) -> None:
        """Writes these row blocks of dx. If it `accumulates`, it reads all the later ones too."""
        size, iterations = grid.divide(grid.blocks - start)
        spacing, stride = (iterations, 1) if grid.is_contiguous else (1, size)
        scalars = whole(size, start, spacing, stride, iterations, stop, accumulates)
        program.launch(
            "norm_gradient",
            ["transforms" if config.is_split else "dx"],
            [*scalars, Scalar("long", skip), Scalar("long", pitch)],
            groups=size * program.splits * problem.segments,
            partial_grad=buffer,
            tile=tile,
        )

    add_gradient(0, written, accumulates=True)
    if problem.has_plain_sums:
        sums.add_plain(builder, problem, grid, buffer, skip)
    elif problem.gradients:
        sums.add_of_columns(builder, problem, grid)
    else:
        sums.add_of_rows(builder, problem, program.splits)
    if config.borrow:
        add_gradient(written, grid.blocks, accumulates=False)


def _gradient_program(
    builder: LaunchBuilder, problem: Problem, config: BackwardConfig, grid: PersistentGrid
) -> NormProgram:
    if problem.gradients:  # the entry counts iterations here, and the kernel counts teams
        stride = 1 if grid.is_contiguous else grid.size
        ahead = min(config.prefetch, grid.iterations) * stride * config.rows_per_group
        config = replace(config, prefetch=ahead)
    constants = {
        **sums.constants(problem),
        "SEGMENTS": problem.segments > 1,
        "GRADS_IN_REGISTERS": grid.in_registers,
        "LOCAL_REDUCE": grid.tile > 0,
    }
    phase = "RESULTS" if config.is_split else "WHOLE_ROWS"
    program = NormProgram(builder, phase, problem, config, constants)
    if grid.blocks * program.splits * problem.segments > _MOST_BLOCKS:
        raise InputError(f"x has too many rows, {problem.rows:,}; pass the array in parts")
    return program
