"""Turns a configuration into kernel constants, arguments and launch sizes."""

import math
from dataclasses import replace
from typing import Literal, NamedTuple

from portable_kernels.device.profile import Profile
from portable_kernels.ops.norm.access import Access
from portable_kernels.ops.norm.config import Config, check
from portable_kernels.ops.norm.problem import ARRAYS, PARAMETERS, Axis, Problem
from portable_kernels.planning.arithmetic import ceil_div, round_up
from portable_kernels.planning.plan import Launch, Scalar, Schedule
from portable_kernels.planning.prelude import assemble
from portable_kernels.planning.program import Constants

_FILES = [f"norm/{name}.cl" for name in ("walk", "batch", "moments", "scaling", "kernels")]
_INT_REACH = 2**30  # leaves room for a batch that runs past the end of a row
_PARTIAL_FIELDS, _TRANSFORM_FIELDS = 5, 4  # of the structs of these names
_SHORT_BATCH = 64  # values of one row, up to which the cheaper sums of moments.cl stay accurate
_RESULT_BYTES = 64  # of a split row, that each work-item writes; twice as many pay for weights


class _Real(NamedTuple):
    """An arithmetic type, and the powers of two with which `scaling.cl` keeps rows in its range."""

    name: Literal["float", "double"]
    bytes: int
    root: int
    """Squared, it brings both the largest and the smallest numbers within reach of squaring."""
    tiny: int
    """A mean square below this may have lost terms to underflow."""
    smallest: int
    """The smallest normal number."""


_FLOAT = _Real("float", 4, root=48, tiny=-100, smallest=-126)
_DOUBLE = _Real("double", 8, root=384, tiny=-900, smallest=-1022)


def lower(problem: Problem, config: Config, profile: Profile) -> Schedule:
    """The launches that run `problem` with `config`."""
    check(config, problem, profile)
    if problem.rows == 0 or problem.width == 0:
        return Schedule((), {})
    if config.splits == 1:
        return Schedule((_Stage("WHOLE_ROWS", problem, config, profile).launch("norm_rows"),), {})
    statistics = _Stage("STATISTICS", problem, config, profile)
    results = _Stage("RESULTS", problem, _for_results(problem, config), profile)
    launches = (
        statistics.launch("norm_measure", "partials"),
        statistics.launch("norm_merge", "partials", "transforms", split=False),
        results.launch("norm_apply", "transforms"),
    )
    rows = problem.teams(config.vector) * (config.vector if problem.across else 1)
    field = rows * _real(problem).bytes
    scratch = {
        "partials": field * _PARTIAL_FIELDS * statistics.splits,
        "transforms": field * _TRANSFORM_FIELDS,
    }
    return Schedule(launches, scratch)


def _for_results(problem: Problem, config: Config) -> Config:
    """Writing needs no reduction, so its work-groups go through memory more like a copy's."""
    if config.lanes == 1:
        return config
    lanes, rows = config.lanes, config.rows_per_group
    if problem.across and config.reduction == "local":
        columns = ceil_div(problem.inner.size, config.vector)
        while lanes % 2 == 0 and rows < columns:
            lanes, rows = lanes // 2, rows * 2
    share = _RESULT_BYTES * (2 if "weight" in problem.layouts else 1)
    batches = ceil_div(share, config.batch * config.vector * problem.itemsize)
    splits = ceil_div(problem.packs(config.vector), lanes * config.batch * batches)
    return replace(config, lanes=lanes, rows_per_group=rows, splits=max(splits, config.splits))


class _Stage:
    """One program of `kernels.cl`, with the arguments that its kernels share."""

    def __init__(self, name: str, problem: Problem, config: Config, profile: Profile) -> None:
        real, team, vector = _real(problem), config.team(problem), config.vector
        teams, packs = problem.teams(vector), problem.packs(vector)
        slots = max(1, ceil_div(packs, config.lanes)) if config.cache else config.batch
        chunk = round_up(max(1, ceil_div(packs, config.splits)), config.lanes * slots)
        self.splits = max(1, ceil_div(packs, chunk))
        index = _index_type(problem, chunk * self.splits * vector)
        access = Access(problem, config, profile)
        counts = [teams, problem.inner.size, problem.width, self.splits, chunk, config.prefetch]
        geometry, sizes = _geometry(problem, vector, counts)
        is_short = slots * (1 if problem.across else vector) <= _SHORT_BATCH
        divides = problem.settings.divisor != "NO_DIVISOR"  # or the mean's error would show in full
        constants = {
            **_arithmetic_constants(problem, real),
            "STAGE": name,
            "ACROSS": problem.across,
            "PARTIAL_PACKS": problem.across and problem.inner.size % vector != 0,
            "KEPT_AXES": len(problem.kept),
            "REDUCED_AXES": len(problem.reduced),
            "SLOTS": slots,
            "WHOLE_SLOTS": access.whole_slots(slots),
            "PEEL": access.peel,
            "PEEL_SUMS": access.is_aligned_throughout,
            "EDGES": ceil_div(access.most_edges(), config.lanes),
            "PREFETCH": config.prefetch > 0,
            "PREFETCH_Y": not profile.is_gpu and not config.streaming,
            "CACHE": config.cache,
            "COARSE": is_short and problem.itemsize == 2 and divides,
            "CHAIN": is_short and config.lanes > 1 and not problem.across,
            "REVERSE": profile.is_gpu,
            "GEOMETRY": geometry,
            "GEOMETRY_PARAMETERS": ", ".join(f"index g{k}" for k in range(len(sizes))),
        }
        self._program = assemble(
            profile,
            _FILES,
            constants,
            team=team,
            arrays=[access.array(array) for array in ARRAYS],
            real=real.name,
            index=index,
            vector=vector,
            block_io=config.block_io,
            streaming=config.streaming,
            registers=config.registers,
        )
        # The kernel never touches an array that the call lacks, so any other stands in for it.
        self._arrays = tuple(array if array in problem.layouts else "y" for array in ARRAYS)
        self._scalars = (
            Scalar(real.name, _guard(problem, real)),
            Scalar(real.name, 1 / problem.width),
            *(Scalar(index, size) for size in sizes),
        )
        self._groups, self._group_size = ceil_div(teams, team.per_group), team.group_size
        stat = vector if problem.across else 1
        most, total = (2, 3) if problem.settings.centre else (1, 1)  # as in MOMENTS_SCRATCH
        values = 0 if name == "RESULTS" else team.local_values(most * stat, total * stat)
        self._local_memory = values * real.bytes

    def launch(self, kernel: str, *scratch: str, split: bool = True) -> Launch:
        """A launch with a team for each chunk of each row, or else for each row."""
        items = self._groups * (self.splits if split else 1) * self._group_size
        return Launch(
            kernel,
            (items,),
            (self._group_size,),
            self._local_memory,
            self._program,
            self._arrays + scratch,
            self._scalars,
        )


def _real(problem: Problem) -> _Real:
    return _DOUBLE if problem.layouts["x"].dtype == "float64" else _FLOAT


def _arithmetic_constants(problem: Problem, real: _Real) -> Constants:
    suffix = "f" if real is _FLOAT else ""
    return {
        "CENTRE": problem.settings.centre,
        "DIVISOR": problem.settings.divisor,
        "HAS_RESIDUAL": "residual" in problem.layouts,
        "HAS_WEIGHT": "weight" in problem.layouts,
        "HAS_BIAS": "bias" in problem.layouts,
        "RESCUE": problem.layouts["x"].dtype != "float16",
        "ROOT": f"0x1p{real.root}{suffix}",
        "TINY": f"0x1p{real.tiny}{suffix}",
        "SMALLEST": f"0x1p{real.smallest}{suffix}",
    }


def _guard(problem: Problem, real: _Real) -> float:
    """eps in the units of x, so that it scales with the row. A positive one stays positive."""
    _, _, divisor, eps = problem.settings
    if divisor == "NO_DIVISOR":
        return 1.0  # only overflow can then call for a rescue
    guard = math.sqrt(eps) if divisor == "INSIDE_SQRT" else eps
    if real is _FLOAT and guard >= 2.0**127:
        return math.inf
    return max(guard, 2.0**real.smallest) if eps > 0 else 0.0


def _index_type(problem: Problem, padded_width: int) -> Literal["int", "long"]:
    spans = ((layout.span(), layout.itemsize) for layout in problem.layouts.values())
    reach = max((high - low) // itemsize for (low, high), itemsize in spans)
    return "int" if max(reach, padded_width, problem.rows) < _INT_REACH else "long"


def _geometry(problem: Problem, vector: int, counts: list[int]) -> tuple[str, list[int]]:
    """The initialiser of the kernel's `Geometry`, and the arguments g0, g1, ... that it names.

    Sizes and strides are arguments, so that one program serves many shapes. Only the strides that
    every such shape shares are written as numbers.
    """
    arguments: list[int] = []

    def argument(value: int) -> str:
        arguments.append(value)
        return f"g{len(arguments) - 1}"

    def initialiser(axis: Axis, kept: bool) -> str:
        inner = axis is problem.inner
        size = argument(ceil_div(axis.size, vector) if inner and kept else axis.size)
        strides = []
        for name in ARRAYS:
            if name not in problem.layouts or (kept and name in PARAMETERS):
                strides.append("0")
            else:
                step = axis.strides[name]
                strides.append("1" if inner and step == 1 else argument(step))
        return f"{{{size}, {{{', '.join(strides)}}}}}"

    head = ", ".join(map(argument, counts))
    kept = ", ".join(initialiser(axis, True) for axis in problem.kept)
    reduced = ", ".join(initialiser(axis, False) for axis in problem.reduced)
    return f"{{{head}, share, {{{kept}}}, {{{reduced}}}}}", arguments
