"""The launch parameters of a normalisation, and which of their combinations can run."""

from dataclasses import dataclass
from typing import Annotated

from portable_kernels.device.profile import Profile
from portable_kernels.errors import InputError
from portable_kernels.ops.norm.planner.problem import Problem
from portable_kernels.planning.arithmetic import ceil_div
from portable_kernels.planning.planner import Count
from portable_kernels.planning.prelude import REDUCTIONS, Team

VECTORS = (1, 2, 4, 8, 16)
WIDEST_BLOCK = 8  # elements per work-item in one of Intel's block reads

# A work-group's private memory has to fit a CPU thread's stack.
_MOST_HELD_BY_LANE = 2**13
_MOST_HELD_BY_GROUP = 2**18


@dataclass(frozen=True)
class Config:
    """The entries of a norm's `config`.

    A row is the elements that are normalised together, and a team is the work-items that reduce
    it. If the innermost axis is not normalised, packs run across rows: each holds one element of
    `vector` neighbouring rows.

    `runs`, `fold` and `columns` cut rows into pieces, so that odd sizes get whole packs. They need
    pieces within which no parameter varies, and the other entries then describe one piece. A piece
    takes 16 bytes of scratch memory and 20 for each split; backward 32 and 32, and twice that in
    float64. The heuristic chooses them only if no entry is fixed.
    """

    lanes: Count
    """Work-items per row, or per chunk of a split row."""
    items: Count
    """Elements per work-item. `lanes * items * splits` must cover the row."""
    cache: bool
    """Keep the row in registers. Otherwise it is read twice."""
    reduction: Annotated[str, REDUCTIONS]
    """How a team sums: 'serial' in one work-item, 'subgroup' within one sub-group with no barrier,
    'subgroup+local' with one barrier between sub-groups, or 'local' by a tree in local memory."""
    subgroup: Annotated[int, range(129)]
    """The sub-group size. Without a sub-group reduction it is a hint, or 0 for none."""
    rows_per_group: Count
    """Teams in a work-group. Across rows, each team has `vector` rows."""
    vector: Annotated[int, VECTORS]
    """Elements in one load or store, a pack: 1, 2, 4, 8 or 16."""
    batch: Annotated[int, range(1, 33)]
    """Packs in flight per work-item when the row is not cached, up to 32."""
    splits: Annotated[int, range(1, 2**24 + 1)]
    """The most work-groups per row. Above 1 there are three launches: the chunks' statistics,
    their merge, and the results. The last needs no reduction, and takes finer chunks."""
    block_io: bool
    """Use Intel's sub-group block reads and writes."""
    streaming: bool
    """Use non-temporal stores, on CPUs and NVIDIA's GPUs. A CPU does not when it works in place."""
    prefetch: Annotated[int, range(2**24 + 1)]
    """How many teams ahead to fetch into the cache, or 0, on CPUs and NVIDIA's GPUs. In a
    persistent grid it counts a work-group's own iterations."""
    registers: Annotated[int, range(256)]
    """The register cap per work-item on NVIDIA's GPUs, or 0 for none. It sets the occupancy, and
    so the persistent grid's size. It is raised to 24, and lowered until a work-group fits."""
    runs: bool
    """Take each contiguous run of a row as a row of its own, such as one image's part of a channel
    in NCHW."""
    fold: Annotated[int, range(1, VECTORS[-1] + 1)]
    """Across rows, put so many steps along them side by side as rows of their own: with 4,
    [M, 1001] becomes [M / 4, 4004]. It must divide M, and is at most 16."""
    columns: bool
    """Take each position within a row's runs as a row of its own: over the batch, [N, C, 7, 7]
    becomes [N, 49 C]. The next row's runs must continue a row's in memory. It excludes `runs`."""
    realign: bool
    """In a GPU's forward pass on odd rows of halves, read the weight and bias in aligned pieces and
    shift them into place. It is ignored unless they are contiguous halves from a multiple of 8
    bytes, the result's rows are contiguous and at least 4 longer than a pack, packs hold 4 or
    more, and `block_io` is off."""
    early_weights: bool
    """In the forward pass on NVIDIA's GPUs, prefetch the weight and bias with the second read."""

    @property
    def is_split(self) -> bool:
        """Whether the statistics take launches of their own."""
        return self.splits > 1 or self.runs or self.fold > 1 or self.columns

    def team(self, problem: Problem) -> Team:
        """The work-items of a row. Across rows, neighbours take neighbouring packs if they can."""
        interleaved = problem.across and self.reduction == "local"
        return Team(self.lanes, self.rows_per_group, self.reduction, self.subgroup, interleaved)

    def rows_per_team(self, problem: Problem) -> int:
        """The rows that a team has statistics for."""
        return self.vector if problem.across else 1

    def row_blocks(self, problem: Problem, segments: int = 1) -> int:
        """How many work-groups' worth of rows there are, in each of so many segments."""
        return max(1, ceil_div(problem.teams(self.vector) // segments, self.rows_per_group))

    def slots(self, problem: Problem) -> int:
        """The packs that a work-item holds at a time."""
        return problem.held(self.lanes, self.vector) // self.vector if self.cache else self.batch


@dataclass(frozen=True)
class BackwardConfig(Config):
    """The entries of a backward pass's `config`.

    If the weight or the bias needs a gradient, the kernel is a persistent grid: each work-group
    loops over rows and sums a partial gradient. A last launch adds these in a fixed order.
    """

    groups: Count
    """About how many work-groups the persistent grid has. The heuristic gives each at most 256
    iterations, which bounds the rounding error."""
    borrow: bool
    """Keep the partial gradients in the end of dx, not in scratch memory, and write those rows in
    a further launch. The heuristic does so above 1 MiB, if half of dx's rows stay free."""
    reload: bool
    """Read the weight twice, which saves the registers that hold dy * weight between its uses."""
    pipeline: bool
    """Load a row one iteration early. It is ignored unless the row is cached in packs of 4 bytes
    or more, and they fill the lanes evenly or, on a GPU, give each at least one."""
    local_weight: bool
    """Keep a cached row's weight in local memory between iterations, in the arithmetic type. It is
    ignored without a persistent grid, or if there is no room."""


def check(config: Config, problem: Problem, profile: Profile) -> None:
    """Raises `InputError` unless the entries fit each other, the problem and the device."""
    team = config.team(problem)
    team.check(profile)
    if config.lanes * config.items * config.splits < problem.width:
        raise InputError(
            f"lanes={config.lanes} with items={config.items} and splits={config.splits} does not "
            f"cover a row of {problem.width}; raise one of them or leave it out"
        )
    if config.cache and problem.whole:
        raise InputError("cache=True needs runs=False, fold=1 and columns=False")
    if config.cache and config.splits > 1:
        raise InputError(f"cache=True needs splits=1, not {config.splits}")
    held = config.slots(problem) * config.vector * (4 if problem.is_backward else 1)
    if held > _MOST_HELD_BY_LANE or held * team.group_size > _MOST_HELD_BY_GROUP:
        raise InputError(
            f"each of {team.group_size} work-items would hold {held} elements, past the limit of "
            f"{_MOST_HELD_BY_LANE} each and {_MOST_HELD_BY_GROUP} together; use "
            + ("cache=False" if config.cache else "a smaller batch or work-group")
        )
    if not problem.across and not problem.is_plain and problem.inner.size % config.vector:
        raise InputError(
            f"vector={config.vector} must divide the innermost axis, of {problem.inner.size}"
        )
    if problem.quantises and config.splits > 1:
        raise InputError(f"a quantised result needs splits=1, not {config.splits}")
    if (group := problem.settings.quantised_group) % config.vector:
        raise InputError(f"vector={config.vector} must divide the group of {group}")
    if config.block_io and (reason := why_no_block_io(problem, profile, team, config.vector)):
        raise InputError(f"block_io=True needs {reason}")


def why_no_block_io(problem: Problem, profile: Profile, team: Team, vector: int) -> str | None:
    """What block reads and writes would need, or None if they can be used."""
    if problem.is_backward:
        return "a forward pass"
    if any(layout.itemsize not in profile.block_io for layout in problem.layouts.values()):
        return f"Intel's sub-group block extensions, which {profile.name} lacks"
    if not team.uses_subgroups or not team.subgroup or team.lanes % team.subgroup:
        return "rows of whole sub-groups"
    if not problem.is_plain:
        return "rows that are one run in memory"
    if vector > WIDEST_BLOCK:
        return f"a vector of at most {WIDEST_BLOCK}"
    return None
