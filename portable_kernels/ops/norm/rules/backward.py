"""Sizes for the backward pass, in which a work-item holds dy and its tallies as well as x."""

from portable_kernels.ops.norm.config import Config
from portable_kernels.ops.norm.rules.cpu import CpuRule
from portable_kernels.ops.norm.rules.gpu import GpuRule
from portable_kernels.ops.norm.rules.intel import IntelRule
from portable_kernels.ops.norm.rules.nvidia import NvidiaRule
from portable_kernels.planning.arithmetic import ceil_div, clamp, round_up
from portable_kernels.planning.prelude import UNIT_REGISTERS

_FEW_TURNS = 4  # with fewer, the tallies cost as much as the rows
_MOST_TURNS = 256  # a tally is a plain sum, whose error grows with its length


class BackwardRule(GpuRule):
    """Cautious sizes for any GPU, and the base of the other rules."""

    register_bytes = 64
    batch_items = 8
    across_vector = 2
    resident = 1024
    """Work-items that a compute unit runs at once."""

    def splits(self, lanes: int, vector: int) -> int:
        """On a GPU, a second read of x and dy costs less than tallies outside the registers."""
        if not self.problem.gradients or not self.profile.is_gpu or lanes == 1:
            return super().splits(lanes, vector)
        return max(1, ceil_div(self.problem.packs(vector), lanes * self.batch(lanes, vector, 2)))

    def groups(self, config: Config) -> int:
        """As many as the device runs at once, unless that leaves each too few or too many turns."""
        shares = max(1, ceil_div(self.problem.teams(config.vector), config.rows_per_group))
        if not self.problem.gradients:
            return shares
        at_once = max(1, self._groups_at_once(config) // config.splits)
        wanted = min(at_once, max(shares // _FEW_TURNS, self._fewest_groups(config)), shares)
        return wanted * ceil_div(shares, wanted * _MOST_TURNS)

    def group_registers(self, config: Config) -> int:
        """The most registers that the compiler should give a work-item, or 0."""
        return 0

    def reloads(self, config: Config) -> bool:
        """Whether the registers are too few to hold dy * weight as well."""
        return False

    def turns_ahead(self, config: Config) -> int:
        """The final `prefetch`, which counts a team's own turns if there are tallies."""
        return config.prefetch

    def _groups_at_once(self, config: Config) -> int:
        return self.profile.compute_units * self.resident // (config.lanes * config.rows_per_group)

    def _fewest_groups(self, config: Config) -> int:
        return self.profile.compute_units


class IntelBackwardRule(BackwardRule, IntelRule):
    """Within the registers of an Arc A770."""

    items = 4
    register_bytes = 32
    batch_items = 4
    across_vector = 1
    resident = 128

    def vector(self) -> int:
        """A pack of eight would spill with its tallies."""
        return min(super().vector(), 4)

    def _fewest_groups(self, config: Config) -> int:
        return max(1, self._groups_at_once(config) // 4)


class CpuBackwardRule(CpuRule, BackwardRule):
    """A few runs of rows for each thread, with tallies that stay in its cache."""

    batch_items = 64
    resident = 4

    def rows_per_group(self, lanes: int, vector: int) -> int:
        """One with tallies, since the work-item then takes many rows itself."""
        return 1 if self.problem.gradients else super().rows_per_group(lanes, vector)


class NvidiaBackwardRule(BackwardRule, NvidiaRule):
    """Measured on an H200."""

    batch_items = 16

    def lanes(self, vector: int, width: int, most: int) -> int:
        """Sixteen elements each, or as many more as fit the registers of the widest rows."""
        problem = self.problem
        if problem.across or not self.subgroup or self._is_for_splitting(width):
            return super().lanes(vector, width, most)
        share = 16 if problem.itemsize < 8 else 8
        return min(self._lanes_for(share, vector, max(width // vector, 1)), 512, most)

    def caches(self, lanes: int, vector: int) -> bool:
        """While the row, dy and the tallies fit the registers."""
        needed = self._needed_registers(self._share(lanes, vector), vector)
        fits = needed <= min(UNIT_REGISTERS // round_up(lanes, 128), 255)
        return fits and self._share(lanes, vector) <= 32

    def prefetch(self, lanes: int, vector: int, cache: bool) -> int:
        """With tallies, the row of the team's next turn."""
        if not self.problem.gradients:
            return super().prefetch(lanes, vector, cache) // 2
        return int(cache)

    def group_registers(self, config: Config) -> int:
        """A crew must know how many of its work-groups fit a compute unit."""
        if not self.problem.gradients or not config.cache:
            return 0
        items = round_up(config.lanes * config.rows_per_group, 32)
        needed = self._needed_registers(self._share(config.lanes, config.vector), config.vector)
        warps = max(UNIT_REGISTERS // (round_up(needed, 8) * 128) * 128 // items, 1) * items
        return clamp(UNIT_REGISTERS // round_up(warps, 128) // 8 * 8, 24, 255)

    def _needed_registers(self, share: int, vector: int) -> int:
        problem = self.problem
        held = share * (2 + len(problem.gradients)) + (12 * vector if problem.across else 0)
        return held * max(problem.itemsize // 4, 1) + 48

    def _groups_at_once(self, config: Config) -> int:
        items = UNIT_REGISTERS // (round_up(config.registers or 64, 8) * 128) * 128
        group = round_up(config.lanes * config.rows_per_group, 32)
        return self.profile.compute_units * clamp(items // group, 1, 32)

    def _is_for_splitting(self, width: int) -> bool:
        if self.problem.gradients:
            return width > 12288
        return super()._is_for_splitting(width)

    def _most_share(self) -> int:
        return 16


BACKWARD_RULES: dict[type[GpuRule], type[BackwardRule]] = {
    GpuRule: BackwardRule,
    IntelRule: IntelBackwardRule,
    CpuRule: CpuBackwardRule,
    NvidiaRule: NvidiaBackwardRule,
}
