"""How a normalisation's kernel moves each array: aligned or not, peeled or not."""

from portable_kernels.device.profile import Profile
from portable_kernels.ops.norm.planner.config import BackwardConfig, Config
from portable_kernels.ops.norm.planner.problem import PARAMETERS, PARTIAL_GRAD, Problem
from portable_kernels.planning.arithmetic import ceil_div
from portable_kernels.planning.layout import ALIGNMENT
from portable_kernels.planning.prelude import SHIFTED_PIECE, ArrayAccess, Move

CACHE_LINE = 64
_LOCAL_PADDING = 256  # bytes that a compiler may put between local arrays
_PEEL_ROWS = 256  # with fewer split rows, a partial gradient for each misalignment is too many
_PEEL_PACKS = 32  # a CPU's row needs this many packs to make up for its edges


class Access:
    """The memory accesses of one problem under one configuration.

    A GPU needs aligned packs, so it peels a row's first elements off where they are not. A CPU
    moves unaligned packs at full speed, and peels only to stream whole cache lines of odd rows.
    That keeps the order of its sums independent of where the host's allocator has put an array.
    """

    def __init__(self, problem: Problem, config: Config, profile: Profile) -> None:
        self._problem, self._config, self._profile = problem, config, profile
        self.slots = config.slots(problem)
        self.reloads = isinstance(config, BackwardConfig) and config.reload
        self.is_aligned_throughout = profile.is_gpu or config.block_io
        self.peel = self._peel_bytes() // problem.itemsize
        """The result's boundary, in elements, up to which a row's first ones go singly, or 0."""
        self._shifted = self._shifted_arrays()
        self.margin = SHIFTED_PIECE if self._shifted else 0
        """How many elements must follow the last pack, since a shifted read runs on so far."""
        has_tail = self.peel or (problem.is_plain and problem.width % config.vector)
        after = config.vector - 1 if has_tail else 0
        self.edges = ceil_div(max(self.peel - 1, 0) + after + self.margin, config.lanes)
        """The most elements outside a row's packs that one lane has."""
        self.whole_slots = self._whole_slots()
        """How many of a cached row's `slots` exist in every lane of every row."""

        # A forward pass has enough work-items in flight to branch, but for narrow rows of halves.
        is_narrow = config.lanes <= (4 if problem.settings.centre else 32) and self.slots > 2
        gains = problem.is_backward or (is_narrow and problem.itemsize == 2 and not self.edges)
        self.is_branchless = gains and profile.is_gpu and 0 < self.whole_slots < self.slots
        """A lane that lacks its last slot reads its first again, to avoid a branch."""

        is_wanted = isinstance(config, BackwardConfig) and config.pipeline
        is_readable = self.whole_slots == self.slots or self.is_branchless
        is_wanted = is_wanted and "dterm" not in problem.layouts  # or x and dy differ in type
        self.pipelines = is_wanted and is_readable and config.vector * problem.itemsize >= 4
        """An iteration starts the next one's loads. Every slot must be readable."""

    def local_weights(self) -> int:
        """How many weights a work-group keeps in local memory between iterations.

        None, unless they fit beside its reductions and the partial gradients of its teams.
        """
        problem, config = self._problem, self._config
        is_wanted = isinstance(config, BackwardConfig) and config.local_weight and config.cache
        if (
            not (is_wanted and problem.gradients and problem.has_factor)
            or problem.modulates_elements
        ):
            return 0
        team, rows = config.team(problem), config.rows_per_team(problem)
        count = self.slots * config.vector * team.group_size
        room = self._profile.local_memory // (2 if team.per_group > 1 else 1) - _LOCAL_PADDING
        sums = team.local_values(4 * rows, 6 * rows)  # the most that MOMENTS_SCRATCH takes
        return count if (count + sums) * problem.real_bytes <= room else 0

    def array(self, name: str) -> ArrayAccess:
        """The loads and stores of one of the kernel's arrays."""
        layouts = self._problem.layouts
        if name not in layouts:
            return ArrayAccess(name, layouts["x"].dtype, "STRIDED", "STRIDED")
        reads: Move = "UNALIGNED"
        writes: Move = "UNALIGNED"
        if self._problem.inner.strides[name] != 1:
            is_broadcast = name in PARAMETERS and self._problem.inner.strides[name] == 0
            reads, writes = "BROADCAST" if is_broadcast else "STRIDED", "STRIDED"
        elif name in self._shifted:
            reads = "SHIFTED"
        elif self._is_aligned(name) and (name != PARTIAL_GRAD or self._problem.gradients):
            if self.is_aligned_throughout:
                reads = writes = "ALIGNED"
            elif self._config.streaming and name in (self._problem.result, "sum", "dterm", "dgate"):
                writes = "ALIGNED"
        # NVIDIA's assembler would merge two reads of a shared array, and hold the value after all.
        shared = name in PARAMETERS and name != PARTIAL_GRAD and not self.reloads
        return ArrayAccess(name, layouts[name].dtype, reads, writes, shared)

    def _whole_slots(self) -> int:
        """With a residual there are none, because the sum is written before the team has met.

        Nor with block reads: Intel's compiler would load all the weights at once, and spill.
        """
        problem, config = self._problem, self._config
        if not config.cache or config.block_io or "residual" in problem.layouts:
            return 0
        if self.peel:
            fewest = (problem.width - self.peel + 1 - self.margin) // config.vector
            return max(0, min(fewest // config.lanes, self.slots - 1))
        return problem.packs(config.vector) // config.lanes

    def _shifted_arrays(self) -> list[str]:
        problem, config = self._problem, self._config
        is_wanted = config.realign and self._profile.is_gpu and not config.block_io
        if not is_wanted or not SHIFTED_PIECE <= self.peel <= problem.width - SHIFTED_PIECE:
            return []
        return [name for name in problem.shiftable if not self._is_aligned(name)]

    def _peel_bytes(self) -> int:
        problem, config = self._problem, self._config
        if not problem.is_plain or problem.inner.strides[problem.result] != 1 or problem.quantises:
            return 0
        # A lane keeps its elements from row to row only if all its rows are misaligned alike.
        is_few = config.splits > 1 and problem.rows < _PEEL_ROWS
        if problem.gradients and (is_few or not problem.has_rows_in_order):
            return 0
        is_misaligned = any(self._misalignment(problem.result))
        if self.is_aligned_throughout:
            return self._boundary(problem.result) if is_misaligned else 0
        if problem.width % config.vector == 0 and not is_misaligned:
            return 0  # packs alone fill every cache line, one after the other
        if config.streaming and not config.cache and problem.packs(config.vector) >= _PEEL_PACKS:
            return min(config.vector * problem.itemsize, CACHE_LINE)
        return 0

    def _is_aligned(self, name: str) -> bool:
        if not self.peel:
            return not any(self._misalignment(name))
        # Packs start where the result is aligned, so this array must be misaligned alike.
        same_size = self._problem.layouts[name].itemsize == self._problem.itemsize
        return same_size and self._misalignment(name) == self._misalignment(self._problem.result)

    def _boundary(self, name: str) -> int:
        """The bytes that the address of an array's aligned pack is a multiple of."""
        pack_bytes = self._config.vector * self._problem.layouts[name].itemsize
        return ALIGNMENT if self._config.block_io else min(pack_bytes, ALIGNMENT)

    def _misalignment(self, name: str) -> list[int]:
        """The array's start and outer strides, in bytes past a boundary: all zero if aligned."""
        problem, layout = self._problem, self._problem.layouts[name]
        outer = [axis for axis in problem.kept + problem.reduced if axis is not problem.inner]
        offsets = [layout.misalignment, *(axis.strides[name] * layout.itemsize for axis in outer)]
        return [offset % self._boundary(name) for offset in offsets]
