"""One program of a normalisation: its constants, and the arguments that its kernels share."""

import math
from collections.abc import Sequence

from portable_kernels.ops.norm.planner.access import Access
from portable_kernels.ops.norm.planner.config import Config
from portable_kernels.ops.norm.planner.problem import (
    PARAMETERS,
    PARTIAL_GRAD,
    STATISTICS,
    Axis,
    Problem,
)
from portable_kernels.planning.arithmetic import ceil_div, divisor, round_up
from portable_kernels.planning.builder import LaunchBuilder
from portable_kernels.planning.plan import Scalar
from portable_kernels.planning.program import Constants

_SHARED_FILES = ["arrays", "axes", "row_iterator", "access", "epilogue", "batch", "moments"]
_SHARED_FILES += ["transform", "statistics"]
_OPTIONAL_ARRAYS = ["residual", "dsum", "weight", "bias", "scale", "shift", "gate"]
_OPTIONAL_ARRAYS += ["dterm", "dscale", "dshift", "dgate"]
_INPUTS = ("x", "residual", "dy", "dsum", "gate")
_UNALIASED = ("weight", "bias", "scale", "shift", STATISTICS)
_SHORT_BATCH = 64  # values of one row, up to which the cheaper sums of moments.cl stay accurate
_ROOMY_LANES = 896  # more get only 64 registers each on NVIDIA's GPUs
_TWO_PASS_BATCHES = 8  # that share a centre on a CPU: a few KiB, which the nearest cache holds

# The powers of two with which transform.cl keeps rows within an arithmetic type. ROOT squared
# brings both the largest and the smallest numbers within reach of squaring. A mean square below
# TINY may have lost terms to underflow. SMALLEST is the smallest normal number.
_RANGES = {
    "float": {"ROOT": "0x1p48f", "TINY": "0x1p-100f", "SMALLEST": "0x1p-126f"},
    "double": {"ROOT": "0x1p384", "TINY": "0x1p-900", "SMALLEST": "0x1p-1022"},
}


class NormProgram:
    """The kernels for one of the phases that `arrays.cl` names."""

    def __init__(
        self,
        builder: LaunchBuilder,
        phase: str,
        problem: Problem,
        config: Config,
        more: Constants | None = None,
    ) -> None:
        self._builder, self._problem = builder, problem
        access, packs = Access(problem, config, builder.profile), problem.packs(config.vector)
        chunk = round_up(max(1, ceil_div(packs, config.splits)), config.lanes * access.slots)
        self.splits = max(1, ceil_div(packs, chunk))
        self.blocks = config.row_blocks(problem)
        teams = problem.teams(config.vector) // (1 if phase == "STATISTICS" else problem.segments)
        counts = [teams, problem.inner.size, problem.width, self.splits, chunk, config.prefetch]
        constants = _constants(builder, phase, problem, config, access)
        geometry, sizes = _geometry(problem, config.vector, counts, bool(constants["DIVIDES_RUNS"]))
        parameters = ", ".join(f"index g{k}" for k in range(len(sizes)))
        files = ["split"] if phase == "STATISTICS" else _own_files(problem)
        self._program = builder.program(
            ["prelude/divide.cl"] + [f"norm/{file}.cl" for file in _SHARED_FILES + files],
            {**constants, "GEOMETRY": geometry, "GEOMETRY_PARAMETERS": parameters, **(more or {})},
            config.team(problem),
            arrays=[access.array(array) for array in problem.arrays],
            vector=config.vector,
            block_io=config.block_io,
            streaming=config.streaming,
            registers=config.registers,
            sigmoid=problem.settings.silu or "gate" in problem.layouts,
        )
        epsilon = _epsilon(problem, builder.real)
        self._scalars = builder.reals(epsilon, 1 / problem.width) + builder.indices(*sizes)
        sums = 0 if phase == "RESULTS" else _reduction_scratch(problem, config)
        sums += _quantising_scratch(problem, config) if problem.quantises else 0
        self._local_memory = (sums + access.local_weights()) * problem.real_bytes

    def launch(
        self,
        kernel: str,
        scratch: Sequence[str] = (),
        scalars: Sequence[Scalar] = (),
        *,
        groups: int = 0,
        partial_grad: str = "dx",
        tile: int = 0,
    ) -> None:
        """Adds a launch of `groups` work-groups, or else with a team for each chunk of each row.

        `scratch` and `scalars` follow the arguments that all kernels share. `partial_grad` is the
        buffer that holds the partial gradients, and `tile` the local memory that they need.
        """
        problem = self._problem
        # The kernel never touches an array that the call lacks, so any other stands in for it.
        present = (*problem.layouts, STATISTICS)
        arrays = [name if name in present else problem.result for name in problem.arrays]
        if problem.is_backward:
            arrays[problem.arrays.index(PARTIAL_GRAD)] = partial_grad
        self._builder.launch(
            kernel,
            self._program,
            groups or self.blocks * self.splits,
            [*arrays, *scratch],
            [*self._scalars, *scalars],
            self._local_memory + tile,
        )


def array_constants(names: Sequence[str]) -> Constants:
    """What `axes.cl` needs to know of a kernel's arrays."""
    return {"EACH_ARRAY(F)": " ".join(f"F({name})" for name in names)}


def offset_constants(problem: Problem, real: str) -> Constants:
    """The offset of the weight. A model has one, so it is part of the program."""
    offset = float(problem.settings.weight_offset)
    return {"HAS_OFFSET": offset != 0, "WEIGHT_OFFSET": offset.hex() + "f" * (real == "float")}


def _own_files(problem: Problem) -> list[str]:
    if not problem.is_backward:
        return ["quantise" if problem.quantises else "forward"]
    has_row_sums = problem.partial_sums and not problem.gradients
    return ["row_grads" if has_row_sums else "partial_grads", "backward"]


def _parameter(name: str) -> str:
    kind = "INPUT" if name in _INPUTS else "UNALIASED_INPUT" if name in _UNALIASED else "OUTPUT"
    return f"{kind}({name})"


def _has_row_parameters(problem: Problem) -> bool:
    """Whether a transform can take in the weight and the bias. Only a centred one has an offset."""
    names = [name for name in ("weight", "bias") if name in problem.layouts]
    is_constant = not any(axis.strides[name] for axis in problem.reduced for name in names)
    return bool(names) and is_constant and (problem.settings.centre or "bias" not in names)


def _constants(
    builder: LaunchBuilder, phase: str, problem: Problem, config: Config, access: Access
) -> Constants:
    profile, centre = builder.profile, problem.settings.centre
    is_short = access.slots * (1 if problem.across else config.vector) <= _SHORT_BATCH
    divides = problem.settings.divisor != "NO_DIVISOR"  # or the mean's error would show in full
    is_coarse = is_short and problem.itemsize == 2 and divides
    # A CPU's forward pass reads contiguous rows a batch at a time. Both reads of a row share the
    # prefetch of a later one, unless a centre makes the first long enough to fetch it all.
    is_contiguous = problem.is_plain and problem.inner.strides["x"] == 1
    streams = is_contiguous and not (profile.is_gpu or problem.is_backward or config.cache)
    shares_prefetch = streams and not centre and config.streaming and access.slots % 2 == 0
    # A cached row may leave too few registers for rescaling to rejoin the usual path.
    is_full = config.cache and access.slots * config.vector >= 32 and config.lanes > _ROOMY_LANES
    rescales_apart = is_full and problem.itemsize == 4 and centre and "sum" not in problem.layouts
    group, rows = problem.settings.quantised_group, problem.layouts.get("sum", problem.layouts["x"])
    return {
        **array_constants(problem.arrays),
        "ARRAY_PARAMETERS": ", ".join(map(_parameter, problem.arrays)),
        "RESULT": problem.result,
        **offset_constants(problem, builder.real),
        "HAS_SILU": problem.settings.silu,
        "ROW_PARAMETERS": _has_row_parameters(problem),
        "SCALES_ELEMENTS": problem.modulates_elements,
        "QUANTISES": problem.quantises,
        "IS_INT8": problem.layouts[problem.result].dtype == "int8",
        "GROUP": group,
        "BACKWARD": problem.is_backward,
        "CENTRE": centre,
        "DIVISOR": problem.settings.divisor,
        **{f"HAS_{name.upper()}": name in problem.layouts for name in _OPTIONAL_ARRAYS},
        "RESCALE": rows.dtype != "float16",
        **_RANGES[builder.real],
        "PHASE": phase,
        "ACROSS": problem.across,
        "PARTIAL_PACKS": problem.across and problem.inner.size % config.vector != 0,
        "KEPT_AXES": len(problem.kept),
        "REDUCED_AXES": len(problem.reduced),
        "DIVIDES_RUNS": len(problem.reduced) > 1 and builder.index == "int",
        "SLOTS": access.slots,
        "WHOLE_SLOTS": access.whole_slots,
        "BRANCHLESS_READS": access.is_branchless,
        "PEEL": access.peel,
        "PEEL_SUMS": access.is_aligned_throughout,
        "EDGES": access.edges,
        "MARGIN": access.margin,
        "PREFETCH": config.prefetch > 0,
        "PREFETCH_RESULT": not profile.is_gpu and not config.streaming,
        "SPLIT_PREFETCH": phase == "WHOLE_ROWS" and shares_prefetch and not group,
        "RESCALE_APART": rescales_apart and not profile.confuses_work_items,
        "RELOAD": access.reloads,
        "LOCAL_WEIGHT": access.local_weights() > 0,
        "EARLY_WEIGHTS": config.early_weights,
        "PIPELINE": access.pipelines,
        "CACHE": config.cache,
        "COARSE_CENTRE": is_coarse,
        "TWO_PASS_BATCHES": _TWO_PASS_BATCHES if streams and centre and not is_coarse else 1,
        "SERIAL_SUM": is_short and config.lanes > 1 and not problem.across,
        "REVERSE": profile.is_gpu,
        "PIECE_PACK": 0,
    }


def _reduction_scratch(problem: Problem, config: Config) -> int:
    """The values that MOMENTS_SCRATCH declares. A centre takes a reduction of its own first."""
    sums = (2 if problem.is_backward else 1) * config.rows_per_team(problem)
    if problem.settings.centre:
        return config.team(problem).local_values(2 * sums, 3 * sums)
    return config.team(problem).local_values(sums, sums)


def _quantising_scratch(problem: Problem, config: Config) -> int:
    """The values that ROOM declares."""
    team = config.team(problem)
    if not problem.settings.quantised_group:
        return team.local_values(1, 1)
    return team.group_size * config.slots(problem) if config.cache else 0


def _epsilon(problem: Problem, real: str) -> float:
    """eps in the units of x, so that it scales with the row. A positive one stays positive."""
    form, eps = problem.settings.divisor, problem.settings.eps
    if form == "NO_DIVISOR":
        return 1.0  # only overflow can then call for rescaling
    epsilon = math.sqrt(eps) if form == "INSIDE_SQRT" else eps
    if real == "float" and epsilon >= 2.0**127:
        return math.inf
    smallest = 2.0**-126 if real == "float" else 2.0**-1022
    return max(epsilon, smallest) if eps > 0 else 0.0


def _geometry(
    problem: Problem, vector: int, counts: list[int], divides_runs: bool
) -> tuple[str, list[int]]:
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
        for name in problem.arrays:
            if name not in problem.layouts or (name in PARAMETERS and axis.strides[name] == 0):
                strides.append("0")
            else:
                step = axis.strides[name]
                strides.append("1" if inner and step == 1 else argument(step))
        return f"{{{size}, {{{', '.join(strides)}}}}}"

    head = ", ".join(map(argument, counts))
    kept = ", ".join(initialiser(axis, True) for axis in problem.kept)
    reduced = ", ".join(initialiser(axis, False) for axis in problem.reduced)
    fields = [head, "inv_count", f"{{{kept}}}", f"{{{reduced}}}"]
    if divides_runs:
        fields.append(f"{{{', '.join(map(argument, divisor(problem.reduced[-1].size)))}}}")
    return f"{{{', '.join(fields)}}}", arguments
