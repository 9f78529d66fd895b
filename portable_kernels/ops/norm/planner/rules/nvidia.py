"""Sizes for NVIDIA's GPUs, measured on an H100 and an H200."""

from portable_kernels.ops.norm.planner.config import Config
from portable_kernels.ops.norm.planner.rules.generic import MOST_SLOTS, WIDE_GROUP, Rule
from portable_kernels.planning.arithmetic import (
    ceil_div,
    ceil_power_of_two,
    clamp,
    floor_power_of_two,
    round_up,
)

LINE_BYTES = 128


class NvidiaRule(Rule):
    """Short-lived work-groups use the memory best, until instructions become the limit."""

    file = "nvidia.json"

    def lanes(self, vector: int, width: int, most: int) -> int:
        """The most that leave each a few packs, and together stay within the instruction budget."""
        problem = self.problem
        if not self.subgroup:
            return super().lanes(vector, width, most)
        if problem.across:
            return self._lanes_across(vector, width, most)
        if self._is_for_splitting(width):
            return min(WIDE_GROUP, most)
        largest = min(self._items("lane_bytes", width=width), MOST_SLOTS * vector)
        least = min(self.fitted("least_items", width=width), largest)
        packs = max(width // vector, 1)
        choices = [self._lanes_for(held, vector, packs) for held in range(least, largest + 1, 8)]
        budget = self.fitted("instructions_per_byte") * problem.itemsize * width
        best = min(choices, key=lambda lanes: max(self._instructions(lanes, vector, packs), budget))
        return min(best, most)

    def run_lanes(self, vector: int, width: int, most: int) -> int:
        """A few packs each, or several times as many where that still leaves eight lanes."""
        lanes = floor_power_of_two(int(width / vector / self.fitted("run_packs")))
        fewer: int = lanes // self.fitted("run_coarsening", packs=ceil_div(width, vector))
        most = floor_power_of_two(min(self.fitted("group_size"), most))
        return clamp(max(fewer, min(lanes, 8)), 1, most)

    def splits(self, lanes: int, vector: int) -> int:
        """Many short chunks balance better than a few long ones."""
        if self.problem.across:
            return super().splits(lanes, vector)
        is_split = self.fitted("splits_runs") or self._is_for_splitting(self.problem.width)
        return self._worthwhile_splits(lanes) if is_split else 1

    def batch(self, lanes: int, vector: int, splits: int) -> int:
        """An unsplit row keeps its last batch in registers, so that should be large and full."""
        problem, batch = self.problem, super().batch(lanes, vector, splits)
        most = int(batch * self.fitted("batch_growth"))
        if problem.across:
            return most
        if splits > 1 or not problem.is_plain:
            return batch
        packs = problem.held(lanes, vector) // vector
        return clamp(ceil_div(packs, ceil_div(packs, most)), batch, most)

    def prefetch(self, config: Config) -> int:
        """Memory would otherwise idle while a compute unit's work-groups reduce."""
        problem, lanes, vector = self.problem, config.lanes, config.vector
        line_bytes = self.rows_per_group(lanes, vector) * vector * problem.itemsize
        distance = self.profile.compute_units * self.fitted("prefetch_bytes", line_bytes=line_bytes)
        return ceil_div(distance, lanes * problem.held(lanes, vector) * problem.itemsize)

    def _lanes_across(self, vector: int, width: int, most: int) -> int:
        """Unless the rows are cached, a work-group reads whole cache lines."""
        room = self._lanes_beside(LINE_BYTES // self.problem.itemsize, vector, most)
        if self.entries["columns"]:  # which are never cached, so each lane takes a long chunk
            return clamp(floor_power_of_two(width // self.fitted("least_chunk")), 2, room)
        lanes = super().lanes(vector, width, most)
        return lanes if self.caches(lanes, vector) else min(lanes, room)

    def _lanes_for(self, held: int, vector: int, packs: int) -> int:
        """A part of a warp or whole warps, in which each work-item has about `held` elements."""
        fewest = min(packs, self.fitted("fewest_lanes"))
        lanes = max(ceil_div(packs, max(held // vector, 1)), fewest)
        return round_up(lanes, self.subgroup) if lanes > self.subgroup else ceil_power_of_two(lanes)

    def _instructions(self, lanes: int, vector: int, packs: int) -> float:
        """About how many a row takes. Empty slots cost as much as full ones."""
        cost: dict[str, float] = self.fitted("instructions")
        per_lane = ceil_div(packs, lanes) * vector * cost["element"] + cost["lane"]
        if lanes > self.subgroup:
            per_lane += cost["barrier"]
        if self.problem.width % vector:
            per_lane += cost["tail"]
        return lanes * per_lane

    def _is_for_splitting(self, width: int) -> bool:
        """Too wide for the registers of a work-group, and too few to keep every unit busy."""
        rows, units = self.problem.rows, self.profile.compute_units
        if width <= self.profile.max_group_size * self._items("cache_bytes"):
            return False
        if self.fitted("always_splits", row_bytes=width * self.problem.itemsize):
            return True
        # A unit that has the memory to itself is about twice as fast.
        idle = max(units // 2 - rows % units, 0) if rows % units else 0
        is_few: bool = rows < self.fitted("least_rows_per_unit") * units
        return is_few or idle > rows * self.fitted("most_idle_per_row")

    def _least_lanes(self) -> int:
        """Shuffles can reduce a part of a warp."""
        return 1
