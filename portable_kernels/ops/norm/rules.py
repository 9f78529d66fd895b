"""The sizes that suit each family of devices. docs/norms.md gives them as a table."""

from portable_kernels.device.profile import Profile
from portable_kernels.ops.norm.config import VECTORS
from portable_kernels.ops.norm.problem import Problem
from portable_kernels.planning.arithmetic import (
    ceil_div,
    ceil_power_of_two,
    clamp,
    floor_power_of_two,
    round_up,
)

_LINE = 32  # across rows, a work-group reads at least this many neighbouring elements
_WIDE_GROUP = 256  # for work across rows and for split rows; every GPU allows it


class GpuRule:
    """Cautious sizes for any GPU, and the base of the other rules."""

    items = 8
    """Elements that a work-item should get."""
    register_bytes = 128
    """How much of a row, in the arithmetic type, a work-item can cache without spilling."""
    batch_items = 16
    """Elements in flight per work-item, when a row is read twice."""
    across_vector = 4
    """The widest pack across rows, each element of which has statistics of its own."""
    group = 256
    """Work-items in a work-group that several rows share."""
    wave = 2048
    """Work-items per compute unit that a launch should have before rows stop being split."""
    least_chunk = 64
    """Elements per work-item in a part of a split row; fewer make too many partial sums."""
    sets_subgroup = False
    """Ask for the sub-group size even where no sub-group operation needs it."""

    def __init__(self, problem: Problem, profile: Profile, subgroup: int) -> None:
        self.problem, self.profile, self.subgroup = problem, profile, subgroup

    def vector(self) -> int:
        """The widest pack that the innermost axis has room for."""
        problem, length = self.problem, self.problem.inner.size
        if problem.inner.strides["x"] != 1:
            return 1
        widest = 16 // problem.itemsize
        dividing = _dividing(length, widest)
        if problem.across:
            return min(dividing, self.across_vector)
        if not problem.is_plain:
            return dividing
        # Every lane should have a pack, and an odd row should have more packs than edges.
        for_lanes = floor_power_of_two(length // self._least_lanes())
        return min(widest, for_lanes, max(dividing, floor_power_of_two(length // 8)))

    def lanes(self, vector: int, width: int, most: int) -> int:
        """Work-items for a row, or a part of one, of `width` elements."""
        if self.problem.across:
            line = ceil_div(min(self.problem.inner.size, _LINE), vector)
            room = floor_power_of_two(min(_WIDE_GROUP, most) // max(line, 1))
            return min(ceil_power_of_two(ceil_div(width * vector, self._held_items())), room)
        lanes = floor_power_of_two(width // self.items)
        return clamp(lanes, self._least_lanes(), floor_power_of_two(most))

    def caches(self, lanes: int, vector: int) -> bool:
        """Whether a work-item's share of the row fits its registers."""
        packs = max(1, ceil_div(self.problem.packs(vector), lanes))
        return packs * vector <= self._held_items()

    def splits(self, lanes: int, vector: int) -> int:
        """As many as fill the device, while each part stays worth a work-group."""
        problem = self.problem
        wanted = self.profile.compute_units * self.wave // max(1, problem.teams(vector) * lanes)
        return max(1, min(wanted, problem.width // (lanes * self.least_chunk)))

    def batch(self, vector: int, splits: int) -> int:
        """Packs in flight per work-item."""
        return clamp(self.batch_items * 4 // max(self.problem.itemsize, 4) // vector, 1, 8)

    def rows_per_group(self, lanes: int, vector: int) -> int:
        """Teams in a work-group."""
        group = _WIDE_GROUP if self.problem.across else self.group
        rows = max(1, min(group, self.profile.max_group_size) // lanes)
        columns = ceil_div(self.problem.inner.size, vector)
        if self.problem.across and 0 < columns < rows:
            return rows - rows % columns  # the next image lies far away, so take all of it or none
        return rows

    def streams(self) -> bool:
        """Whether to write past the caches."""
        return False

    def _least_lanes(self) -> int:
        """Built-in reductions take a whole sub-group."""
        return max(self.subgroup, 1)

    def _held_items(self) -> int:
        return self.register_bytes // max(self.problem.itemsize, 4)


class IntelRule(GpuRule):
    """The rule of OpenVINO's GPU plugin, within the registers of an Arc A770."""

    register_bytes = 64
    batch_items = 8
    across_vector = 2
    group = 128
    wave = 512  # a compute unit is one vector engine here
    sets_subgroup = True  # left to itself, the compiler may take the widest and spill

    def vector(self) -> int:
        """Two packs of eight spill with their weights, so longer shares go in fours."""
        vector, width = super().vector(), self.problem.width
        lanes = self.lanes(vector, width, self.profile.max_group_size)
        return vector if width <= lanes * self.items else min(vector, 4)


class NvidiaRule(GpuRule):
    """Sizes measured on an H100."""

    group = 128
    wave = 4096

    def vector(self) -> int:
        """Weights are misaligned at odd widths and load singly, which suits shorter packs."""
        problem, vector = self.problem, super().vector()
        is_odd = problem.is_plain and problem.width % vector
        return min(vector, max(8 // problem.itemsize, 1)) if is_odd else vector

    def lanes(self, vector: int, width: int, most: int) -> int:
        """Any multiple of a warp, so that no work-item idles."""
        problem = self.problem
        if problem.across or not self.subgroup:
            return super().lanes(vector, width, most)
        if self._is_for_splitting(width):
            return min(_WIDE_GROUP, most)
        items = 32 if problem.itemsize == 2 and width > 2048 else 16
        packs = max(width // vector, 1)
        lanes = ceil_div(packs, max(items // vector, 1))
        if not (problem.itemsize == 2 and problem.settings.centre):
            lanes = max(lanes, min(packs, 8))
        lanes = (
            round_up(lanes, self.subgroup) if lanes > self.subgroup else ceil_power_of_two(lanes)
        )
        return min(lanes, most)

    def splits(self, lanes: int, vector: int) -> int:
        """Many short parts balance better than a few long ones."""
        problem = self.problem
        if problem.across:
            return super().splits(lanes, vector)
        if not self._is_for_splitting(problem.width):
            return 1
        return max(1, problem.width // (lanes * self.least_chunk))

    def batch(self, vector: int, splits: int) -> int:
        """An unsplit row keeps its last batch in registers, so that is as large as can be."""
        whole = splits == 1 and self.problem.is_plain
        return super().batch(vector, splits) * (2 if whole else 1)

    def _is_for_splitting(self, width: int) -> bool:
        """Too wide for the registers of a work-group, and too few to give each unit some."""
        profile = self.profile
        held = profile.max_group_size * self._held_items()
        return width > held and self.problem.rows < 1.5 * profile.compute_units

    def _least_lanes(self) -> int:
        """Shuffles can reduce a part of a warp."""
        return 1


class CpuRule(GpuRule):
    """A work-item per row, with the widest vectors. Its second read comes from the cache."""

    batch_items = 128
    wave = 4
    least_chunk = 2**15

    _GROUP = 16  # rows, so that a thread does not go back to the scheduler after each
    _LONG_COLUMN = 512
    _STRETCH_BYTES = 2**17
    _STREAMING_BYTES = 2**24  # a result this large would not stay in a core's caches anyway

    def vector(self) -> int:
        """As wide as a register, or as the innermost axis."""
        problem, length = self.problem, self.problem.inner.size
        widest = min(self.profile.vector_bytes // problem.itemsize, VECTORS[-1])
        if problem.across:
            return min(widest, ceil_power_of_two(length))
        if problem.is_plain:
            return min(widest, floor_power_of_two(length))
        return _dividing(length, widest)

    def lanes(self, vector: int, width: int, most: int) -> int:
        """One."""
        return 1

    def caches(self, lanes: int, vector: int) -> bool:
        """Never: one program then serves every width."""
        return False

    def splits(self, lanes: int, vector: int) -> int:
        """A long column would leave the cache before its neighbour starts, so it goes in parts."""
        problem = self.problem
        if not problem.across or problem.width <= self._LONG_COLUMN:
            return super().splits(lanes, vector)
        row_bytes = max(1, abs(problem.reduced[-1].strides["x"])) * problem.itemsize
        streams = 64 if problem.itemsize == 2 else 32  # about what the prefetcher can follow
        return ceil_div(problem.width, max(self._STRETCH_BYTES // row_bytes, streams))

    def rows_per_group(self, lanes: int, vector: int) -> int:
        """Long rows go singly, so that a few of them still reach every thread."""
        short = self.problem.across or self.problem.width * self._GROUP <= self.least_chunk
        return self._GROUP if short else 1

    def streams(self) -> bool:
        """For large results that are written in order."""
        problem = self.problem
        size = problem.rows * problem.width * problem.itemsize
        return problem.is_plain and size >= self._STREAMING_BYTES


def _dividing(length: int, widest: int) -> int:
    """The largest power of two, up to `widest`, that divides `length`."""
    return min(widest, length & -length or widest)
