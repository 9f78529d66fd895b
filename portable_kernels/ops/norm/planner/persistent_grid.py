"""How a backward pass's work-groups share out the rows, and where their partial gradients lie."""

import math

from portable_kernels.device.profile import Profile
from portable_kernels.ops.norm.planner.access import Access
from portable_kernels.ops.norm.planner.config import BackwardConfig
from portable_kernels.ops.norm.planner.problem import Problem
from portable_kernels.planning.arithmetic import ceil_div, round_up

_ALIGNMENT = 16  # of a partial gradient, in elements: the widest pack
_MOST_TILE = 2**15  # bytes of local memory that are worth spending to store fewer of them
_SMALL_PARTIALS = 2**20  # bytes that are not worth a further launch


class PersistentGrid:
    """The work-groups that loop over the row blocks, for one chunk of a segment's rows."""

    def __init__(self, problem: Problem, config: BackwardConfig, profile: Profile) -> None:
        self._problem, self._config = problem, config
        access, per_group = Access(problem, config, profile), config.rows_per_group
        self.blocks = config.row_blocks(problem, problem.segments)
        self.is_contiguous = config.lanes == 1 and not config.cache and not profile.is_gpu
        """A work-group takes neighbouring blocks, as suits a CPU, and not every `size`th."""
        # A lane has the same elements in all its rows if they lie a multiple of the peel apart.
        self._multiple = 1
        if access.peel and not self.is_contiguous:
            self._multiple = access.peel // math.gcd(access.peel, per_group)
        self.size, self.iterations = self.divide(self.blocks)

        slots, teams = config.slots(problem), problem.teams(config.vector) // problem.segments
        batches = ceil_div(problem.packs(config.vector), config.lanes * slots)
        self.in_registers = batches <= config.splits and not (self.is_contiguous and access.peel)
        """A lane has the same one batch of every row, so its sums can stay in registers."""
        held = slots * (1 if problem.across else config.vector) + access.edges
        tile = per_group * config.lanes * held * problem.real_bytes
        fits = tile <= min(_MOST_TILE, profile.local_memory // 2)
        self.tile = tile if problem.gradients and config.cache and per_group > 1 and fits else 0
        """Bytes of local memory in which a work-group adds its teams' partial gradients, or 0."""
        last_start = (self.size - 1) * (self.iterations if self.is_contiguous else 1) * per_group
        self.parts = (self.size - 1) * per_group + min(per_group, teams - last_start)
        """How many partial gradients each parameter has."""
        if self.tile and teams:
            self.parts = self.size
        self.pitch = round_up(problem.width, _ALIGNMENT)
        self.segment_pitch = self.parts * len(problem.gradients) * self.pitch
        self.partial_bytes = problem.segments * self.segment_pitch * problem.real_bytes

    def divide(self, blocks: int) -> tuple[int, int]:
        """The work-groups and the iterations for so many row blocks, with no work-group idle."""
        if not self._problem.gradients:
            return blocks, 1
        wanted = (
            max(self._config.groups // self._problem.segments // self._multiple, 1) * self._multiple
        )
        size = min(round_up(ceil_div(blocks, ceil_div(blocks, wanted)), self._multiple), blocks)
        return size, ceil_div(blocks, size)

    def borrowed(self) -> tuple[int, int] | None:
        """Where the partial gradients can begin in dx, as reals, and the row blocks before that."""
        problem = self._problem
        row_bytes = problem.width * problem.itemsize
        room = problem.rows * row_bytes - self.partial_bytes
        is_possible = problem.has_plain_sums and problem.has_rows_in_order and not problem.across
        if not (self.partial_bytes and room >= 0 and is_possible):
            return None
        skip = room // problem.real_bytes // _ALIGNMENT * _ALIGNMENT
        return skip, skip * problem.real_bytes // (row_bytes * self._config.rows_per_group)

    def should_borrow(self) -> bool:
        """Whether the partial gradients are large, and yet few rows would be read again."""
        borrowed = self.borrowed()
        if borrowed is None or self.partial_bytes <= _SMALL_PARTIALS:
            return False
        _, free_blocks = borrowed
        return 2 * free_blocks >= self.blocks
