"""The planners of the norms' two passes, with their reasons and what the tuner tries."""

from dataclasses import replace

from portable_kernels.device.profile import Profile
from portable_kernels.ops.norm.planner.config import BackwardConfig, Config
from portable_kernels.ops.norm.planner.heuristic import candidates, default
from portable_kernels.ops.norm.planner.lower import lower
from portable_kernels.ops.norm.planner.merging import make_problem
from portable_kernels.ops.norm.planner.problem import WHOLE, Problem
from portable_kernels.planning.arithmetic import dividing_power_of_two
from portable_kernels.planning.planner import Planner
from portable_kernels.planning.space import (
    Entries,
    Moves,
    Space,
    each,
    half_octave,
    octave,
    scaled,
    toggled,
)

_UNCACHED_BYTES, _MANY_ROWS = 2**26, 2**12  # past both, more rows only take longer
_LONGEST_BATCH = 16  # a longer one takes a CPU's compiler too long
_FOLDS = (1, 2, 4)
_FUSED = ("scale", "shift", "gate")


def _explain(problem: Problem, config: Config) -> str:
    rows = f"Each row of {problem.width}"
    if config.runs:
        rows += f" is split into its runs of {problem.inner.size}, and each run"
    if config.columns:
        rows += f" is split into the {problem.inner.size} positions in its runs, and each of those"
    if config.fold > 1:
        rows += f" is dealt out to {config.fold} neighbouring ones, and each of those"
    if config.splits > 1:
        rows += f" is split up to {config.splits} ways, and each chunk"
    lanes = "one work-item"
    if config.lanes > 1:
        lanes = f"{config.lanes} work-items of {config.items} elements"
    if problem.across and config.vector > 1:
        lanes += f" together with {config.vector - 1} rows next to it in memory"
    reads = "is read three times" if problem.quantises else "is read twice"
    reads = "stays in registers" if config.cache else reads
    reduction = {
        "serial": "needs no reduction between work-items",
        "subgroup": "is reduced within one sub-group, with no barrier",
        "subgroup+local": "is reduced in sub-groups and then through local memory",
        "local": "is reduced by a tree in local memory",
    }[config.reduction]
    return f"{rows} goes to {lanes}, {reads}, and {reduction}."


def _bucket(problem: Problem) -> str:
    x, inner = problem.layouts["x"], problem.inner
    plenty = max(_UNCACHED_BYTES // max(problem.width * x.itemsize, 1), _MANY_ROWS)
    facts = [
        f"{'many' if problem.rows >= plenty else octave(problem.rows)} rows",
        f"width {half_octave(problem.width)}",
        f"packs of {dividing_power_of_two(inner.size, 16)}",
    ]
    if not problem.is_plain:
        facts.append(f"{'across' if problem.across else 'runs of'} {octave(inner.size)}")
    if inner.strides["x"] != 1:
        facts.append("strided")
    if x.misalignment:
        facts.append("unaligned")
    if problem.is_backward:
        facts.append(f"{1 + len(problem.wanted)} gradients")
    facts += [name for name in _FUSED if name in problem.layouts]
    if problem.settings.silu:
        facts.append("silu")
    if problem.settings.quantised_group:
        facts.append(f"groups of {problem.settings.quantised_group}")
    if any(problem.layouts.get(name, x).dtype != x.dtype for name in ("residual", "dy")):
        facts.append("wide sum")
    return ", ".join(facts)


def _moves(problem: Problem, config: Config, profile: Profile) -> Moves:
    if problem.has_runs:
        yield from toggled(config, "runs")
    if problem.has_columns:
        yield from toggled(config, "columns")
    if problem.foldable > 1 and not config.cache:
        yield from each("fold", _FOLDS)
    kept = {key: getattr(config, key) for key in WHOLE if getattr(config, key) != WHOLE[key]}
    yield from ({**kept, **move} for move in _sizes(problem, config, profile))


def _sizes(problem: Problem, config: Config, profile: Profile) -> Moves:
    takes_hints = not profile.is_gpu or profile.subgroups == "ptx"
    if profile.is_gpu:
        yield from scaled(config, "lanes")
        yield from toggled(config, "cache")
        yield from each("subgroup", profile.subgroup_sizes)
    if takes_hints:
        yield from toggled(config, "streaming")
    yield from scaled(config, "vector", "rows_per_group")
    if isinstance(config, BackwardConfig) and problem.gradients:
        yield from scaled(config, "groups")
        yield from toggled(config, "pipeline", "reload")
        if profile.is_gpu and config.cache:
            yield from toggled(config, "local_weight")
    if not config.cache and not problem.quantises:
        yield from scaled(config, "splits")
    if not config.cache:
        yield from (move for move in scaled(config, "batch") if move["batch"] <= _LONGEST_BATCH)
    if profile.is_gpu:
        yield from toggled(config, "block_io")
    has_odd_parameters = problem.shiftable and problem.width % config.vector
    if profile.is_gpu and has_odd_parameters and not config.block_io:
        yield from toggled(config, "realign")
    rereads_weight = "weight" in problem.layouts and not (config.cache or problem.is_backward)
    if profile.subgroups == "ptx" and rereads_weight:
        yield from toggled(config, "early_weights")
    if takes_hints:
        ahead = config.prefetch or (4 * profile.compute_units if profile.is_gpu else 1)
        yield from each("prefetch", (0, ahead, 2 * ahead, ahead // 2))
    if config.registers:
        yield from each("registers", (0, config.registers + 8, config.registers - 8))


def _suits(problem: Problem, entries: Entries) -> bool:
    if problem.across:
        fold = entries.get("fold")
        return fold not in _FOLDS or problem.foldable % fold == 0
    lacks_runs = entries.get("runs") is True and not problem.has_runs
    lacks_columns = entries.get("columns") is True and not problem.has_columns
    return problem.is_plain or not (lacks_runs or lacks_columns)


_SPACE = Space(_bucket, _moves, suits=_suits)
PLANNER = Planner(Config, make_problem, default, candidates, lower, _explain, _SPACE)
BACKWARD_PLANNER = replace(PLANNER, config_type=BackwardConfig)
