"""The launches that add the partial gradients up to those of the parameters."""

import math
from collections.abc import Sequence

from portable_kernels.ops.norm.planner.persistent_grid import PersistentGrid
from portable_kernels.ops.norm.planner.problem import PARTIAL_GRAD, Axis, Problem
from portable_kernels.ops.norm.planner.program import array_constants, offset_constants
from portable_kernels.planning.arithmetic import ceil_div, clamp, floor_power_of_two
from portable_kernels.planning.builder import LaunchBuilder
from portable_kernels.planning.plan import Scalar
from portable_kernels.planning.prelude import ArrayAccess, Team
from portable_kernels.planning.program import Constants

_REDUCING_TEAMS, _REDUCING_GROUP = 8, 256
_MANY_PARTS = 32  # from which lanes share them out; only two shapes, so that few programs are built
_FACTORS = {"dweight": ["scale"], "dbias": ["scale"], "dscale": ["weight", "bias"], "dshift": []}
_ARRAYS = (PARTIAL_GRAD, "weight", "bias", "scale", "gradient")


def constants(problem: Problem) -> Constants:
    """Which partial gradients there are."""
    return {f"HAS_{name.upper()}": name in problem.partial_sums for name in ("dweight", "dbias")}


def add_plain(
    builder: LaunchBuilder, problem: Problem, grid: PersistentGrid, buffer: str, skip: int
) -> None:
    """The plain sums of the partial gradients, which begin `skip` elements into `buffer`."""
    profile, dtypes = builder.profile, {name: own.dtype for name, own in problem.wanted.items()}
    team, vector = Team(1, _REDUCING_TEAMS), 64 // problem.real_bytes
    if profile.is_gpu:
        group = min(_REDUCING_GROUP, floor_power_of_two(profile.max_group_size))
        team, vector = Team(1, group), 16 // problem.real_bytes
        if grid.parts >= _MANY_PARTS and group > _REDUCING_TEAMS:
            team = Team(group // _REDUCING_TEAMS, _REDUCING_TEAMS, "local", interleaved=True)
    buffers = [buffer]
    arrays = [ArrayAccess(PARTIAL_GRAD, problem.layouts[PARTIAL_GRAD].dtype, "ALIGNED", "ALIGNED")]
    for name in ("dweight", "dbias"):
        output = name if name in dtypes else next(iter(dtypes))  # the other one stands in
        buffers.append(output)
        arrays.append(ArrayAccess(name, dtypes[output], "UNALIGNED", "UNALIGNED"))
    slots = 2 if profile.is_gpu and profile.vendor == "intel" else 8  # more would spill there
    own = {**constants(problem), "SLOTS": slots}
    builder.launch(
        "norm_reduce_grads",
        builder.program(["norm/reduce_grads.cl"], own, team, arrays=arrays, vector=vector),
        ceil_div(len(dtypes) * grid.pitch, vector * team.per_group),
        buffers,
        [Scalar("long", size) for size in (skip, grid.pitch, problem.width, grid.parts)],
        team.local_values(vector, vector) * problem.real_bytes,
    )


def add_of_columns(builder: LaunchBuilder, problem: Problem, grid: PersistentGrid) -> None:
    """The gradients, from the partial ones of each segment's persistent grid."""
    step = len(problem.gradients) * grid.pitch
    axes = [Axis(grid.parts, {PARTIAL_GRAD: step}), *problem.reduced]
    step = grid.segment_pitch
    builder.count_to(problem.segments * step)
    for axis in reversed(list(filter(problem.varies, problem.kept))):
        axes.insert(0, Axis(axis.size, {**axis.strides, PARTIAL_GRAD: step}))
        step *= axis.size
    for name in problem.wanted:
        _add_broadcast(builder, problem, name, axes, grid.pitch)


def add_of_rows(builder: LaunchBuilder, problem: Problem, splits: int) -> None:
    """The gradients, from a partial one for each of so many chunks of each row."""
    axes = [Axis(splits, {PARTIAL_GRAD: problem.rows}), *problem.kept]
    for name in problem.wanted:
        _add_broadcast(builder, problem, name, axes, splits * problem.rows)


def add_zeros(builder: LaunchBuilder, problem: Problem) -> None:
    """The gradients for an x without elements, which are sums of no terms."""
    for name, layout in problem.wanted.items():
        if layout.size:
            _add_broadcast(builder, problem, name, [Axis(0, {}), Axis(layout.size, {name: 1})], 0)


def _add_broadcast(
    builder: LaunchBuilder, problem: Problem, name: str, axes: Sequence[Axis], pitch: int
) -> None:
    """One gradient. The partial ones span these axes, and are `pitch` apart if there are two."""
    kept = [axis for axis in axes if axis.strides.get(name)] or [Axis(1, {})]
    summed = [axis for axis in axes if not axis.strides.get(name)]
    elements, terms = (math.prod(axis.size for axis in own) for own in (kept, summed))
    is_used = terms > 0 and not problem.modulates_elements
    present = {own: own for own in _FACTORS[name] if is_used and own in problem.layouts}
    present |= {PARTIAL_GRAD: PARTIAL_GRAD, "gradient": name}
    sizes: list[int] = []

    def initialiser(own: Sequence[Axis]) -> str:
        entries = []
        for axis in own:
            steps = (axis.strides.get(present.get(array, ""), 0) for array in _ARRAYS)
            size, *strides = (f"g{len(sizes) + k}" for k in range(1 + len(_ARRAYS)))
            sizes.extend((axis.size, *steps))
            entries.append(f"{{{size}, {{{', '.join(strides)}}}}}")
        return f"{{{', '.join(entries)}}}"

    own: Constants = {
        **array_constants(_ARRAYS),
        **offset_constants(problem, builder.real),
        **{f"HAS_{array.upper()}": array in present for array in ("weight", "bias", "scale")},
        "TAKES_A": name in ("dweight", "dscale"),
        "TAKES_B": name in ("dbias", "dshift") or "bias" in present,
        "KEPT": initialiser(kept),
        "SUMMED": initialiser(summed),
        "SIZE_PARAMETERS": ", ".join(f"index g{k}" for k in range(len(sizes))),
    }
    layouts, team = {**problem.layouts, **problem.wanted}, _team(builder, elements, terms)
    # The kernel never touches an array that it lacks, so the gradient stands in for it.
    buffers = [present.get(array, name) if terms else name for array in _ARRAYS]
    pairs = zip(_ARRAYS, buffers, strict=True)
    arrays = [ArrayAccess(array, layouts[own].dtype, "STRIDED", "STRIDED") for array, own in pairs]
    builder.launch(
        "norm_broadcast_grad",
        builder.program(["norm/axes.cl", "norm/broadcast_grad.cl"], own, team, arrays=arrays),
        ceil_div(elements, team.per_group),
        buffers,
        builder.indices(elements, terms, pitch * (len(problem.partial_sums) - 1), *sizes),
        team.local_values(1, 1) * problem.real_bytes,
    )


def _team(builder: LaunchBuilder, elements: int, terms: int) -> Team:
    """Neighbouring work-items take neighbouring elements, unless those are too few for the GPU."""
    profile = builder.profile
    if not profile.is_gpu:
        return Team(1, _REDUCING_GROUP)
    group = min(_REDUCING_GROUP, floor_power_of_two(profile.max_group_size))
    lanes = 1 if terms <= _REDUCING_TEAMS else clamp(group // _REDUCING_TEAMS, 1, _MANY_PARTS)
    if terms > _MANY_PARTS**2 and elements < _REDUCING_TEAMS * profile.compute_units:
        lanes = group
    return Team(lanes, group // lanes, "local" if lanes > 1 else "serial", interleaved=True)
