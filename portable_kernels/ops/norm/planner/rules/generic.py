"""Sizes for a GPU about which nothing more is known."""

import math
from typing import Any

from portable_kernels.device.profile import Profile
from portable_kernels.ops.norm.planner.config import Config
from portable_kernels.ops.norm.planner.problem import PARAMETERS, Problem
from portable_kernels.planning.arithmetic import (
    ceil_div,
    ceil_power_of_two,
    clamp,
    dividing_power_of_two,
    floor_power_of_two,
)
from portable_kernels.planning.space import Entries
from portable_kernels.planning.thresholds import Chooser, read_thresholds

WIDE_GROUP = 256  # for work across rows and for split rows; every GPU allows it
MOST_SLOTS = 32  # batch.cl unrolls no more, and a row would then leave the registers
_LINE = 32  # across rows, a work-group reads at least this many neighbouring elements
_USUAL_SUBGROUP = 16  # every Intel GPU has it, and it leaves more registers than 32
_FEW_ITERATIONS = 4  # with fewer, the partial gradients cost as much as the rows
_MOST_ITERATIONS = 256  # a partial gradient is a plain sum, whose error grows with its length


class Rule(Chooser):
    """Cautious sizes for any GPU, and the base of the other rules."""

    file = "generic.json"

    def __init__(
        self, problem: Problem, profile: Profile, fixed: Entries, backward: bool = False
    ) -> None:
        self.problem, self.profile = problem, profile
        self.subgroup: int = fixed.get("subgroup") or self._default_subgroup()
        thresholds = read_thresholds(__package__, self.file, Rule.file, backward=backward)
        super().__init__(thresholds, _facts(problem, profile, self.subgroup), fixed)

    def vector(self) -> int:
        """The widest pack that the innermost axis has room for."""
        problem, length = self.problem, self.problem.inner.size
        if problem.inner.strides["x"] != 1:
            return 1
        dividing = dividing_power_of_two(length, self._widest_vector())
        if not problem.is_plain:
            return dividing
        # Every lane should have a pack, and an odd row should have more packs than edges.
        for_lanes = floor_power_of_two(length // self._least_lanes())
        return min(self._widest_vector(), for_lanes, max(dividing, floor_power_of_two(length // 8)))

    def lanes(self, vector: int, width: int, most: int) -> int:
        """Work-items for a row, or a chunk of one, of `width` elements."""
        if self.problem.across:
            wanted = ceil_power_of_two(ceil_div(width * vector, self._items("lane_bytes")))
            return min(wanted, self._lanes_beside(_LINE, vector, most))
        lanes = floor_power_of_two(width // self.fitted("lane_items"))
        return clamp(lanes, self._least_lanes(), floor_power_of_two(most))

    def run_lanes(self, vector: int, width: int, most: int) -> int:
        """Work-items for a run. Each takes enough of it to be worth the reduction."""
        lanes = floor_power_of_two(width // self.fitted("least_chunk"))
        return clamp(lanes, self._least_lanes(), floor_power_of_two(min(WIDE_GROUP, most)))

    def takes_runs(self) -> bool:
        """Whether a row that is read twice anyway gets much wider packs by going run by run."""
        vector = self.vector()
        is_long: bool = self.problem.inner.size >= self.fitted("least_run") * vector**2
        return is_long and self.vector_for(self.problem.as_runs()) > 2 * vector

    def vector_for(self, pieces: Problem) -> int:
        """The pack that this rule would give to the pieces of its rows."""
        return type(self)(pieces, self.profile, {}).vector()

    def fold(self) -> int:
        """Across split rows, the fewest steps along them that fill whole packs, if they divide."""
        problem, vector = self.problem, self._widest_vector()
        return math.gcd(vector // math.gcd(vector, problem.inner.size), problem.foldable)

    def caches(self, lanes: int, vector: int) -> bool:
        """Whether a work-item's share of the row fits its registers."""
        most = min(self._items("cache_bytes"), MOST_SLOTS * vector)
        return self.problem.held(lanes, vector) <= most

    def splits(self, lanes: int, vector: int) -> int:
        """As many as fill the device, while each chunk stays worth a work-group."""
        wanted_items: int = self.profile.compute_units * self.fitted("items_per_unit")
        filling = wanted_items // max(1, self.problem.teams(vector) * lanes)
        return max(1, min(filling, self._worthwhile_splits(lanes)))

    def batch(self, lanes: int, vector: int, splits: int) -> int:
        """Packs in flight per work-item."""
        return clamp(self._items("batch_bytes") // vector, 1, self.fitted("most_batch"))

    def rows_per_group(self, lanes: int, vector: int) -> int:
        """Teams in a work-group."""
        group: int = min(self.fitted("group_size"), self.profile.max_group_size)
        rows = max(1, group // lanes)
        columns = ceil_div(self.problem.inner.size, vector)
        if self.problem.across and 0 < columns < rows:
            return rows - rows % columns  # the next image lies far away, so take all of it or none
        return rows

    def prefetch(self, config: Config) -> int:
        """How many teams ahead to fetch into the cache, or 0."""
        return 0

    def register_use(self, config: Config) -> tuple[int, bool, bool]:
        """The entries `registers`, `reload` and `pipeline`."""
        return 0, True, False

    def groups(self, config: Config) -> int:
        """As many as the device runs at once, unless each would loop too seldom or too often."""
        blocks = config.row_blocks(self.problem, self.problem.segments) * self.problem.segments
        if not self.problem.gradients:
            return blocks
        resident = max(1, self._resident_groups(config) // config.splits)
        wanted = min(resident, max(blocks // _FEW_ITERATIONS, self._fewest_groups(config)), blocks)
        return wanted * ceil_div(blocks, wanted * _MOST_ITERATIONS)

    def _resident_groups(self, config: Config) -> int:
        items: int = self.profile.compute_units * self.fitted("resident_items")
        return items // (config.lanes * config.rows_per_group)

    def _fewest_groups(self, config: Config) -> int:
        return self.profile.compute_units

    def _default_subgroup(self) -> int:
        """With two partial gradients, the narrowest: it has the most registers for a work-item."""
        sizes = self.profile.subgroup_sizes
        if self.profile.is_gpu and len(self.problem.gradients) > 1:
            return min(sizes, default=0)
        return _USUAL_SUBGROUP if _USUAL_SUBGROUP in sizes else max(sizes, default=0)

    def _items(self, name: str, **facts: Any) -> int:
        """A parameter in bytes of registers, as a number of elements."""
        size: int = self.fitted(name, **facts)
        return size // self.problem.real_bytes

    def _widest_vector(self) -> int:
        most: int = self.fitted("most_vector")
        return min(16 // self.problem.itemsize, most)

    def _least_lanes(self) -> int:
        """Built-in reductions take a whole sub-group."""
        return max(self.subgroup, 1)

    def _lanes_beside(self, line: int, vector: int, most: int) -> int:
        """Across rows, the most lanes that leave a work-group room for `line` neighbouring rows."""
        teams = ceil_div(min(self.problem.inner.size, line), vector)
        return floor_power_of_two(min(WIDE_GROUP, most) // max(teams, 1))

    def _worthwhile_splits(self, lanes: int) -> int:
        least_chunk: int = self.fitted("least_chunk")
        return max(1, self.problem.width // (lanes * least_chunk))


def _facts(problem: Problem, profile: Profile, subgroup: int) -> dict[str, Any]:
    """What the rows can name before any entry is chosen. Alignments are in bytes."""
    row_bytes = problem.width * problem.itemsize
    parameters = (
        0 if problem.has_row_parameters else sum(map(problem.layouts.__contains__, PARAMETERS))
    )
    return {
        "backward": problem.is_backward,
        "centre": problem.settings.centre,
        "gradients": len(problem.gradients),
        "parameters": parameters,
        "shiftable": 0 < parameters == len(problem.shiftable),
        "weight": problem.has_factor and not problem.has_row_parameters,
        "channels": problem.has_channels or bool(problem.whole and problem.whole.has_channels),
        "has_columns": problem.has_columns,
        "silu": problem.settings.silu,
        "gate": "gate" in problem.layouts,
        "quantises": problem.quantises,
        "wide_sum": problem.layouts.get("sum", problem.layouts["x"]).itemsize > problem.itemsize,
        "residual": "residual" in problem.layouts,
        "dsum": "dsum" in problem.layouts,
        "dtype": problem.layouts["x"].dtype,
        "itemsize": problem.itemsize,
        "layout": "across" if problem.across else "plain" if problem.is_plain else "scattered",
        "piece": problem.whole is not None,
        "rows": problem.rows,
        "rows_per_unit": problem.rows / profile.compute_units,
        "width": problem.width,
        "row_bytes": row_bytes,
        "bytes": problem.rows * row_bytes,
        "row_alignment": dividing_power_of_two(row_bytes, 128),
        "inner": problem.inner.size,
        "inner_alignment": dividing_power_of_two(problem.inner.size * problem.itemsize, 128),
        "subgroup_size": subgroup,
        "max_group_size": profile.max_group_size,
        "vector_bytes": profile.vector_bytes,
        "compute_capability": profile.compute_capability,
    }
