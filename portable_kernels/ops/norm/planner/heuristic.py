"""Chooses a normalisation's launch parameters, around the entries that the caller has fixed.

Each entry is the caller's, or else follows from the device's rule and the entries before it.
"""

from dataclasses import asdict, replace

from portable_kernels.device.profile import Profile
from portable_kernels.ops.norm.planner.config import BackwardConfig, Config, why_no_block_io
from portable_kernels.ops.norm.planner.persistent_grid import PersistentGrid
from portable_kernels.ops.norm.planner.problem import WHOLE, Problem
from portable_kernels.ops.norm.planner.rules.cpu import CpuRule
from portable_kernels.ops.norm.planner.rules.generic import Rule
from portable_kernels.ops.norm.planner.rules.intel import IntelRule
from portable_kernels.ops.norm.planner.rules.nvidia import NvidiaRule
from portable_kernels.ops.norm.planner.rules.nvidia_backward import NvidiaBackwardRule
from portable_kernels.planning.arithmetic import (
    ceil_div,
    ceil_power_of_two,
    clamp,
    dividing_power_of_two,
    floor_power_of_two,
    round_up,
)
from portable_kernels.planning.prelude import Team
from portable_kernels.planning.space import Entries, Moves


def default(problem: Problem, profile: Profile, fixed: Entries) -> Config:
    """The configuration. Entries that come without `runs`, `fold` or `columns` mean whole rows."""
    if not fixed and (problem.has_runs or problem.has_columns or problem.foldable > 1):
        fixed = _choose_pieces(problem, profile)
    fixed = {**WHOLE, **fixed}
    problem = problem.in_pieces(fixed)
    rule = _rule(problem, profile, fixed, problem.is_backward)
    config = _choose_sizes(rule)
    registers, reload, pipeline = rule.register_use(config)
    config = replace(config, registers=rule.choose("registers", registers))
    config = replace(config, prefetch=rule.choose("prefetch", rule.prefetch(config)))
    if not problem.is_backward:
        return config
    chosen = BackwardConfig(
        **asdict(config),
        groups=rule.choose("groups", rule.groups(config)),
        borrow=False,
        reload=rule.choose("reload", reload),
        pipeline=rule.choose("pipeline", pipeline),
        local_weight=rule.choose("local_weight", False),
    )
    grid = PersistentGrid(problem, chosen, profile)
    return replace(chosen, borrow=rule.choose("borrow", grid.should_borrow()))


def _rule(problem: Problem, profile: Profile, fixed: Entries, backward: bool = False) -> Rule:
    kind = Rule
    if not profile.is_gpu:
        # A CPU that is told to share a row among work-items does it as an Intel GPU would.
        implies_team = "items" in fixed or fixed.get("reduction", "serial") != "serial"
        is_shared = fixed["lanes"] > 1 if "lanes" in fixed else implies_team
        kind = IntelRule if is_shared else CpuRule
    elif profile.vendor == "intel":
        kind = IntelRule
    elif profile.vendor == "nvidia":
        kind = NvidiaBackwardRule if backward else NvidiaRule
    return kind(problem, profile, fixed, backward)


def _choose_pieces(problem: Problem, profile: Profile) -> Entries:
    """Settles `runs`, `fold` and `columns`, for both passes by the forward one's sizes."""
    whole = _choose_sizes(_rule(problem, profile, WHOLE))
    rule, run = _rule(problem, profile, {}), max(problem.inner.size, 1)
    if problem.has_channels:
        # A piece is one channel, whose parameters and partial gradients are single numbers.
        rule.facts.update(row_vector=whole.vector)
        is_cut = bool(problem.wanted) or not whole.cache
        rule.choose("runs" if problem.has_runs else "columns", is_cut)
        return rule.entries
    if problem.has_columns:
        rule.facts.update(
            row_vector=whole.vector,
            column_vector=rule.vector_for(problem.as_columns()),
            column_length=problem.width // run,
            column_to_run=problem.width // run / max(run // 4, 1),  # to a quarter of the run
        )
        if rule.choose("columns", False):
            return rule.entries
    if problem.has_runs:
        rule.choose("runs", rule.takes_runs() and not whole.cache)
    else:
        rule.choose("fold", rule.fold() if whole.splits > 1 else 1)
    return rule.entries


def _choose_sizes(rule: Rule) -> Config:
    """All but `prefetch` and `registers`, which follow from the others."""
    problem, profile, choose = rule.problem, rule.profile, rule.choose
    vector = choose(
        "vector", dividing_power_of_two(problem.settings.quantised_group, rule.vector())
    )
    lanes = choose("lanes", _lanes(rule, vector))
    rule.facts.update(
        pack_bytes=vector * problem.itemsize,
        packs=problem.width // vector,
        has_tail=problem.width % vector > 0,
        held=problem.held(lanes, vector),
        inner_lanes=lanes * ceil_div(problem.inner.size, vector),  # across rows, for one image
    )
    reduction = choose("reduction", _reduction(rule, lanes))
    is_sized = reduction.startswith("subgroup") or (profile.is_gpu and rule.fitted("sets_subgroup"))
    team = Team(lanes, 1, reduction, choose("subgroup", rule.subgroup if is_sized else 0))
    is_whole = rule.entries.get("splits", 1) == 1 and problem.whole is None
    cache = choose("cache", is_whole and rule.caches(lanes, vector))
    splits = choose("splits", _splits(rule, lanes, vector))
    can_block = profile.is_gpu and not why_no_block_io(problem, profile, team, vector)
    return Config(
        lanes=lanes,
        items=choose("items", max(1, ceil_div(problem.width, lanes * splits))),
        cache=cache,
        reduction=reduction,
        subgroup=team.subgroup,
        rows_per_group=choose("rows_per_group", _rows_per_group(rule, team, vector)),
        vector=vector,
        batch=choose("batch", rule.batch(lanes, vector, splits)),
        splits=splits,
        block_io=choose("block_io", can_block),
        streaming=choose("streaming", False),
        prefetch=0,
        registers=0,
        runs=rule.entries["runs"],
        fold=rule.entries["fold"],
        columns=rule.entries["columns"],
        realign=choose("realign", False),
        early_weights=choose("early_weights", False),
    )


def _lanes(rule: Rule, vector: int) -> int:
    fixed, subgroup = rule.entries, rule.subgroup
    reduction = fixed.get("reduction")
    if reduction == "serial":
        return 1
    width = ceil_div(rule.problem.width, fixed.get("splits", 1))
    if "items" in fixed:
        lanes = ceil_power_of_two(ceil_div(width, fixed["items"]))
    else:
        limit = rule.fitted("most_lanes", width=width, cache=fixed.get("cache", False))
        most = clamp(rule.profile.max_group_size // fixed.get("rows_per_group", 1), 1, limit)
        formula = rule.run_lanes if fixed["runs"] else rule.lanes
        lanes = formula(vector, width, most)
    if reduction == "subgroup" and subgroup:
        return min(ceil_power_of_two(lanes), subgroup)
    if reduction == "subgroup+local" and subgroup:
        return round_up(max(lanes, 2 * subgroup), subgroup)
    return lanes


def _reduction(rule: Rule, lanes: int) -> str:
    subgroup, rows = rule.subgroup, rule.entries.get("rows_per_group")
    if lanes == 1:
        return "serial"
    if rule.problem.across or not subgroup:
        return "local"
    if subgroup % lanes == 0:
        return "local" if rows and rows * lanes % subgroup else "subgroup"
    return "local" if lanes % subgroup or rows not in (None, 1) else "subgroup+local"


def _splits(rule: Rule, lanes: int, vector: int) -> int:
    if rule.entries["cache"] or "items" in rule.entries or rule.problem.quantises:
        return 1
    if not rule.problem.gradients or not rule.profile.is_gpu or lanes == 1:
        return rule.splits(lanes, vector)
    # On a GPU, reading x and dy again costs less than partial gradients in memory.
    return max(1, ceil_div(rule.problem.packs(vector), lanes * rule.batch(lanes, vector, 2)))


def _rows_per_group(rule: Rule, team: Team, vector: int) -> int:
    if team.reduction == "subgroup+local":
        return 1
    rows = rule.rows_per_group(team.lanes, vector)
    if team.reduction == "subgroup":
        return round_up(rows, max(1, team.subgroup // team.lanes))
    return rows


def candidates(problem: Problem, profile: Profile) -> Moves:
    """Ever smaller work-groups, then plain OpenCL 1.2, and last a work-item per row."""
    lanes = floor_power_of_two(default(problem, profile, {}).lanes - 1)
    while lanes > 1:
        yield {"lanes": lanes}
        yield {"lanes": lanes, "reduction": "local", "rows_per_group": 1}
        lanes //= 2
    yield {"reduction": "serial", "rows_per_group": 1, "cache": False}
