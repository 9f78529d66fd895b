"""Rows that are split across work-groups: their statistics, and the sizes for writing them."""

from dataclasses import fields, replace
from typing import TypeVar

from portable_kernels.device.profile import Profile
from portable_kernels.ops.norm.planner.config import Config
from portable_kernels.ops.norm.planner.problem import STATISTICS, Problem
from portable_kernels.ops.norm.planner.program import NormProgram
from portable_kernels.planning.arithmetic import ceil_div, floor_power_of_two
from portable_kernels.planning.builder import LaunchBuilder
from portable_kernels.planning.plan import Scalar

_Config = TypeVar("_Config", bound=Config)

_RESULT_BYTES = 64  # of a split row, that each work-item writes; twice as many pay for weights
_CACHED_COLUMNS = 2**19  # whose transforms take 8 MiB
_MERGING_GROUP, _MERGED_COLUMNS = 256, 8
_JOINED_CHUNKS = 4
_LONGEST_BATCH = 8


def add_forward_statistics(builder: LaunchBuilder, problem: Problem, config: Config) -> None:
    """Adds the launches that leave a backward pass the forward one's transforms."""
    forward = Config(**{field.name: getattr(config, field.name) for field in fields(Config)})
    batch = min(2 * config.batch, _LONGEST_BATCH)  # there is no dy to hold
    forward = replace(forward, cache=False, registers=0, batch=batch)
    add_statistics(builder, problem.forward(), forward, STATISTICS)


def add_statistics(
    builder: LaunchBuilder, problem: Problem, config: Config, transforms: str = "transforms"
) -> None:
    """Adds the launches that leave a transform for each row in the scratch buffer of that name."""
    if problem.gradients and config.lanes > 1:
        # Chunks that were cut to hold partial gradients are too short to be worth a reduction each.
        splits = ceil_div(config.splits, _JOINED_CHUNKS)
        config = replace(config, splits=splits, prefetch=0, registers=0)
    program = NormProgram(builder, "STATISTICS", problem, config)
    program.launch("norm_statistics", ["partials"])
    merger, pieces = program, 1
    if whole := problem.whole:
        constants = {
            "PIECE_PACK": config.rows_per_team(problem),
            "ADJACENT_PIECES": config.columns,
            "INTERLEAVED_ROWS": config.columns or whole.interleaves_runs,
        }
        merging = _for_merging(whole, config, builder.profile)
        merger = NormProgram(builder, "STATISTICS", whole, merging, constants)
        pieces = problem.rows // whole.rows
    counts = [Scalar("long", pieces), Scalar("long", program.splits)]
    merger.launch("norm_merge", ["partials", transforms], counts, groups=merger.blocks)

    # The kernels' Partial and Transform have so many fields.
    partial_fields, transform_fields = (8, 8) if problem.is_backward else (5, 4)
    field_bytes = problem.teams(config.vector) * config.rows_per_team(problem) * problem.real_bytes
    builder.reserve("partials", field_bytes * partial_fields * program.splits)
    builder.reserve(transforms, field_bytes * transform_fields)


def _for_merging(whole: Problem, config: Config, profile: Profile) -> Config:
    """A row may have many thousands of pieces, so many lanes add them up."""
    plain = replace(config, vector=1, batch=1, block_io=False, prefetch=0, rows_per_group=1)
    if config.lanes == 1:
        return plain
    size = floor_power_of_two(min(_MERGING_GROUP, profile.max_group_size))
    is_brief = config.columns and whole.inner.size * config.splits <= _MERGING_GROUP
    shares = (whole.across or is_brief) and whole.rows >= size
    rows = min(_MERGED_COLUMNS, size) if shares else 1
    return replace(plain, lanes=size // rows, rows_per_group=rows, reduction="local")


def for_results(problem: Problem, config: _Config) -> _Config:
    """Writing needs no reduction, so its work-groups go through memory more like a copy's."""
    if config.lanes == 1:
        return config
    if config.runs and config.reduction == "subgroup":
        config = _widened(config, problem.packs(config.vector))
    lanes, rows = config.lanes, config.rows_per_group
    if problem.across and config.reduction == "local":
        columns = ceil_div(problem.inner.size, config.vector)
        while lanes % 2 == 0 and rows < columns:
            lanes, rows = lanes // 2, rows * 2
    share = _RESULT_BYTES * (2 if problem.has_factor else 1)
    if config.columns and not problem.is_backward and problem.rows > _CACHED_COLUMNS:
        share *= 8  # each split reads all the transforms, which then come from memory
    batches = ceil_div(share, config.batch * config.vector * problem.itemsize)
    packs, chunk = problem.packs(config.vector), lanes * config.batch * batches
    # Runs are short, so a last chunk that is nearly empty would be a large share of the teams.
    splits = packs // chunk if config.runs else ceil_div(packs, chunk)
    return replace(config, lanes=lanes, rows_per_group=rows, splits=max(splits, config.splits))


def _widened(config: _Config, packs: int) -> _Config:
    """With as many of the work-group's items on one run as have about three of its packs each."""
    group = config.lanes * config.rows_per_group
    lanes = floor_power_of_two(min(2 * packs // 5, group))
    if lanes <= config.lanes:
        return config
    config = replace(config, lanes=lanes, batch=min(config.batch, ceil_div(packs, lanes)))
    if lanes > config.subgroup:
        return replace(config, rows_per_group=1, reduction="subgroup+local")
    return replace(config, rows_per_group=group // lanes)
