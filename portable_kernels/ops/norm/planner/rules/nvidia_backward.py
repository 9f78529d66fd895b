"""Sizes for the backward pass on NVIDIA's GPUs, measured on an H200."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from portable_kernels.device.profile import Profile
from portable_kernels.ops.norm.planner.config import Config
from portable_kernels.ops.norm.planner.problem import Problem
from portable_kernels.ops.norm.planner.rules.nvidia import LINE_BYTES, NvidiaRule
from portable_kernels.planning.arithmetic import ceil_div, ceil_power_of_two, clamp, round_up
from portable_kernels.planning.prelude import UNIT_REGISTERS
from portable_kernels.planning.space import Entries

_WARP = 32
_SCHEDULERS = 4  # in a compute unit, each with its own registers and whole warps
_MOST_GROUPS, _MOST_REGISTERS = 32, 255
_MOST_HELD = 32  # elements of a cached row in one work-item


class _Candidate(NamedTuple):
    """One way to hold a row and its partial gradients in registers. The greatest is the best."""

    can_prefetch: bool
    """An iteration's rows are few enough for the second-level cache."""
    speed: float
    vector: int
    lanes: int
    registers: int
    reload: bool
    """It reads the weight twice, which may let another work-group fit."""
    pipeline: bool
    """No other work-group can run while it waits, so it loads a row early."""


class NvidiaBackwardRule(NvidiaRule):
    """Partial gradients leave room for few warps, so a model of their speed chooses the sizes."""

    def __init__(
        self, problem: Problem, profile: Profile, fixed: Entries, backward: bool = True
    ) -> None:
        super().__init__(problem, profile, fixed, backward)
        self._row_arrays = sum(name in problem.layouts for name in ("x", "dy", "dsum", "gate"))
        self._row_bytes = problem.width * problem.itemsize * self._row_arrays

    def vector(self) -> int:
        """Shorter packs can fit the lanes better."""
        return max(self._candidates).vector if self._candidates else super().vector()

    def lanes(self, vector: int, width: int, most: int) -> int:
        """The best candidate's, or else a fixed share of the row for each."""
        if candidates := [c for c in self._candidates if c.vector == vector and c.lanes <= most]:
            return max(candidates).lanes
        if self.problem.across or not self.subgroup or self._is_for_splitting(width):
            return super().lanes(vector, width, most)
        lanes = self._lanes_for(self._items("lane_bytes"), vector, max(width // vector, 1))
        return min(lanes, int(self.fitted("most_reread_lanes")), most)

    def caches(self, lanes: int, vector: int) -> bool:
        """While the row, dy and the partial gradients fit the registers."""
        if self.problem.across:
            return super().caches(lanes, vector)
        return any(self._candidates_with(vector, lanes))

    def prefetch(self, config: Config) -> int:
        """As many iterations as the cache keeps, or with no loop half the forward distance."""
        problem = self.problem
        if not problem.gradients:
            return super().prefetch(config) // 2
        groups = self._resident_groups(config) // self.profile.compute_units
        rows = groups * config.rows_per_group * config.rows_per_team(problem)
        iteration_bytes = max(self._row_bytes * rows // config.splits, 1)
        if iteration_bytes > self.fitted("most_ahead_bytes"):
            return 0
        _, reload, _ = self.register_use(config)
        most = self.fitted("most_prefetch", reload=reload)
        return clamp(self.fitted("ahead_bytes") // iteration_bytes, 1, most)

    def register_use(self, config: Config) -> tuple[int, bool, bool]:
        """The best candidate's. It also pipelines where it gains and has registers to spare."""
        registers, reload, pipeline = self.fitted("usual_registers"), False, False
        if config.cache and (found := list(self._candidates_with(config.vector, config.lanes))):
            best = max(found)
            registers, reload = best.registers, best.reload
            spare = registers - self._needed_registers(config.vector, config.lanes, reload)
            gains = self.fitted("pipeline_gains", spare_registers=spare)
            pipeline = best.pipeline or (gains and not reload and self.fitted("pipeline_fits"))
        return registers if self.problem.gradients else 0, reload, pipeline

    @cached_property
    def _candidates(self) -> list[_Candidate]:
        problem = self.problem
        if not problem.gradients or problem.across or not self.subgroup:
            return []
        widest = super().vector()
        sizes = set()
        for vector in {widest, min(widest, 4)}:
            packs = max(problem.packs(vector), 1)
            fewest = min(packs, LINE_BYTES // (vector * problem.itemsize), _WARP)
            for held in range(4, _MOST_HELD + 1, 4):
                lanes = max(ceil_div(packs, max(held // vector, 1)), fewest)
                lanes = round_up(lanes, _WARP) if lanes > _WARP else ceil_power_of_two(lanes)
                sizes.add((vector, lanes))
        return [found for vector, lanes in sizes for found in self._candidates_with(vector, lanes)]

    def _candidates_with(self, vector: int, lanes: int) -> Iterator[_Candidate]:
        """With and without reloading the weight, as far as they spill little or nothing."""
        if self.problem.held(lanes, vector) > _MOST_HELD or lanes > self.profile.max_group_size:
            return
        rows = self.fitted("group_size", layout="plain") // lanes if lanes <= _WARP else 1
        for reload in (False, True):
            needed = self._needed_registers(vector, lanes, reload)
            groups = _occupancy(needed, lanes * rows)
            warps = ceil_div(groups * lanes * rows, _WARP * _SCHEDULERS)  # for each scheduler
            available = UNIT_REGISTERS // (warps * _WARP * _SCHEDULERS) // 8 * 8
            registers = min(available, _MOST_REGISTERS)
            if registers < needed - self.fitted("harmless_spill"):
                continue
            pipeline = groups == 1 and not reload and self.fitted("pipeline_fits")
            time = self._work_time(vector, lanes, reload, warps)
            if groups == 1:  # no other work-group hides its wait for memory
                stall = self.fitted("stall_time", pipeline=pipeline)
                time += stall["warp"] * max(warps - stall["hidden_warps"], 0)
            can_prefetch = groups * rows * self._row_bytes < self.fitted("ahead_bytes")
            speed = groups * rows / time
            yield _Candidate(can_prefetch, speed, vector, lanes, registers, reload, pipeline)

    def _needed_registers(self, vector: int, lanes: int, reload: bool) -> int:
        """x, dy and the partial gradients; unless it reloads, dy * weight and dsum too."""
        problem, held = self.problem, self.problem.held(lanes, vector)
        gradients, array = len(problem.gradients), held * problem.real_bytes // 4
        overhead: dict[str, int] = self.fitted("register_overhead")
        if not reload:
            return (self._row_arrays + 1 + gradients) * array + overhead["holding"]
        needed = (2 + ("gate" in problem.layouts) + gradients) * array + overhead["reloading"]
        if problem.width % vector:
            return needed + held * gradients // 2
        return needed + overhead["empty_slot"] if held * lanes > problem.width else needed

    def _work_time(self, vector: int, lanes: int, reload: bool, warps: int) -> float:
        """Of one iteration, for a scheduler with so many warps."""
        cost: dict[str, float] = self.fitted("work_time")
        per_element = cost["element"]
        if reload:
            per_element += cost["reload"] * (self._row_arrays - 1)  # the weight, and any dsum
        per_element += cost["pack"] / vector
        per_row = cost["row"] + cost["tail"] if self.problem.width % vector else cost["row"]
        work = per_row + self.problem.held(lanes, vector) * per_element
        return (warps + cost["extra_warps"]) * work

    def _resident_groups(self, config: Config) -> int:
        registers = config.registers or self.fitted("usual_registers")
        per_unit = _occupancy(registers, config.lanes * config.rows_per_group)
        return self.profile.compute_units * per_unit

    def _is_for_splitting(self, width: int) -> bool:
        if self.problem.gradients:
            return width > int(self.fitted("widest_unsplit"))
        return super()._is_for_splitting(width)


def _occupancy(registers: int, items: int) -> int:
    """How many work-groups of `items` fit a compute unit, with so many registers for each item."""
    warps = UNIT_REGISTERS // _SCHEDULERS // (round_up(registers, 8) * _WARP) * _SCHEDULERS
    return clamp(warps // ceil_div(items, _WARP), 1, _MOST_GROUPS)
