"""The design on the device: from its variables to its density, and gradients the way back."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.resident import Command, Pinned, Region, run
from portable_kernels.planning.arithmetic import ceil_div, round_up
from portable_kernels.topopt.optimizer.overhang import Overhang
from portable_kernels.topopt.optimizer.stages import LARGEST_RADIUS, Stage
from portable_kernels.topopt.part.load_paths import printable_cubes
from portable_kernels.topopt.solver import halo
from portable_kernels.topopt.solver.kernels import Index
from portable_kernels.topopt.solver.problem import Problem
from portable_kernels.topopt.solver.workspace import FLOAT, Workspace

_DESIGNED, _SOLID, _VOID, _PROPPED = range(4)  # as in fields.cl
_MARGIN = round_up(LARGEST_RADIUS + 16, 64)  # values: the filter's reach along z, and a pack
_TAP = np.dtype([("offset", np.int32, 3), ("weight", np.float32)])


def reach_of(radius: float, cubes: int) -> int:
    """How far the filter looks along an axis of so many cubes."""
    return min(math.ceil(radius), cubes) - 1


def filter_taps(radius: float, shape: Sequence[int]) -> NDArray[Any]:
    """The offsets within the radius that the grid has room for, weighted by a cone."""
    reach = np.array([reach_of(radius, n) for n in shape])
    offsets = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    weights = 1 - np.linalg.norm(offsets, axis=1) / radius
    taps = np.zeros(np.count_nonzero(weights > 0), _TAP)
    taps["offset"], taps["weight"] = offsets[weights > 0], weights[weights > 0]
    return taps


class Damping(NamedTuple):
    """What multiplies the move limit of a variable that turns back, and of one that does not."""

    shrink: float
    grow: float
    least: float
    """The least share of the whole limit."""


class _Filters(NamedTuple):
    radius: float
    taps: Region
    of_variables: Pinned
    of_next: Pinned
    transposed: dict[Region, list[Command]]
    """From `gradient` to each result."""


class Design:
    """The variables become the density by the filter, the projection and the overhang filter.

    Variables of cubes that must be alike start alike, and stay so, since their gradients are.
    """

    def __init__(self, problem: Problem, space: Workspace) -> None:
        self._problem, self._space, self._device = problem, space, space.device
        self._shape = shape = space.kernels.shape
        count = math.prod(shape)
        self.variables, self.next, self.move_limits = (self.field() for _ in range(3))
        self.density, self._slopes, self.volume_gradient = (self.field() for _ in range(3))
        self.gradient = self.field()
        """For the densities. `pull_back` and `advance` use it up."""
        self.best = space.device.zeros(count * FLOAT)
        """The variables of the best design so far."""
        regions = np.full(shape, _VOID, np.uint8)
        own = space.without_ghosts(regions)
        own[~problem._void], own[problem._solid] = _DESIGNED, _SOLID
        if problem._manufacturing.can_overhang:
            own[printable_cubes(problem)[1]] = _PROPPED
        marked = problem._solid_count or problem._void_count
        self.has_regions = bool(marked) or problem._manufacturing.can_overhang
        self.regions = space.device.upload(regions, _MARGIN)
        self._halos = {
            id(field): halo.of_field(space, field)
            for field in (self.variables, self.next, self.density, self.gradient)
        }
        self._totals = self.field() if problem._has_design_space else None
        self._overhang = None
        if problem._manufacturing.can_overhang:
            fields = self.regions, self.density, self._slopes, self.gradient
            self._overhang = Overhang(space, problem._manufacturing, *fields)
        self._volumes, self._changes = space.partials(), space.partials()
        self.packs = shape[0] * shape[1] * ceil_div(shape[2], space.kernels.vector)
        self._groups = space.kernels.groups(self.packs, sums=True)
        self._bound: _Filters | None = None
        arrays = [self._slopes, self.gradient]
        self._multiply = space.bind("multiply_fields", self.packs, arrays, Index(count))
        arrays = [self.variables, self.next, self.move_limits]
        self._adapt = space.bind("adapt_move_limits", self.packs, arrays, Index(count), *[0.0] * 3)
        self._change_of_variables, self._change_of_density = (
            space.bind_groups("largest_change", self._groups, [*pair, self._changes], Index(count))
            for pair in ((self.variables, self.next), (self.gradient, self.density))
        )

    def field(self) -> Region:
        """A new one, of zeros."""
        return self._device.zeros(math.prod(self._shape) * FLOAT, _MARGIN * FLOAT)

    def read(self, field: Region) -> NDArray[np.float32]:
        """The slab's part of a field, in host memory."""
        return self._space.without_ghosts(self._device.read(field, self._shape, "float32"))

    def write(self, field: Region, values: NDArray[Any]) -> None:
        """The reverse."""
        self._device.write(field, self._space.with_ghosts(values.astype(np.float32, copy=False)))

    def _filters(self, radius: float) -> _Filters:
        if self._bound is None or self._bound.radius != radius:
            self._bound = self._bind_filters(radius)
        return self._bound

    def _bind_filters(self, radius: float) -> _Filters:
        space, shape, totals = self._space, self._shape, self._totals
        taps = self._device.upload(filter_taps(radius, self._problem.shape))
        if totals is not None:
            self.write(self.density, ~self._problem._void)
            self._bind_sum(taps, self.density, totals)()

        def forward(variables: Region) -> Pinned:
            inputs = [variables, taps, self.regions, totals or variables]
            arrays = [*inputs, self.density, self._slopes, self._volumes]
            numbers = (*shape, taps.size // _TAP.itemsize, int(totals is not None), 0.0)
            return space.bind_groups("filter_design", self._groups, arrays, *numbers)

        return _Filters(radius, taps, forward(self.variables), forward(self.next), {})

    def _bind_sum(self, taps: Region, field: Region, result: Region) -> Pinned:
        numbers = (*self._shape, taps.size // _TAP.itemsize)
        return self._space.bind("filter_transpose", self.packs, [field, taps, result], *numbers)

    def _bind_ties(self, field: Region) -> list[Command]:
        rules, shape, commands = self._problem._manufacturing, self._shape, list[Command]()
        mirrored = [int(axis in rules.mirrors) for axis in range(3)]
        extruded = [int(axis == rules.extrusion) for axis in range(3)]
        if self._space.slab.ranks.size > 1 and (mirrored[0] or extruded[0]):
            commands.append(partial(self._tie_across_ranks, field))
            mirrored[0] = extruded[0] = 0
        if any(mirrored + extruded):
            sets = [1 if extruded[a] else ceil_div(n, 1 + mirrored[a]) for a, n in enumerate(shape)]
            numbers = (*shape, *sets, *mirrored, *extruded)
            tie = self._space.bind("manufacturing.tie_cubes", math.prod(sets), [field], *numbers)
            commands.append(tie)
        return commands

    def _tie_across_ranks(self, field: Region) -> None:
        slab, values = self._space.slab, self.read(field)
        if self._problem._manufacturing.extrusion == 0:
            values[:] = slab.ranks.sum(values.sum(axis=0, dtype=np.float64)) / slab.shape[0]
        else:
            values[:] = (values + slab.flipped(values, 0)) / 2
        self.write(field, values)

    def keep_solid(self, cubes: NDArray[np.bool_]) -> None:
        """Adds these to the solid regions. Their variables stay as they are."""
        regions = self._device.read(self.regions, self._shape, "uint8")
        own = self._space.without_ghosts(regions)
        own[cubes & (own == _DESIGNED)] = _SOLID
        self._device.write(self.regions, regions)

    def filter(self, stage: Stage, *, of_next: bool = False) -> float:
        """Makes the density, and returns its volume fraction."""
        filters = self._filters(stage.filter_radius)
        run(self._halos[id(self.next if of_next else self.variables)])
        (filters.of_next if of_next else filters.of_variables)(stage.beta)
        if self._overhang is not None:
            volume = self._overhang.apply()
        else:
            volume = self._space.sums(self._volumes, self._groups)[0]
        run(self._halos[id(self.density)])
        return float(volume) / self._problem._domain_volume

    def read_density(self) -> NDArray[np.float32]:
        """In host memory, with the solid regions whole, even where they lack support."""
        density = self.read(self.density)
        if self._overhang is not None:
            regions = self._device.read(self.regions, self._shape, "uint8")
            density[self._space.without_ghosts(regions) == _SOLID] = 1
        return density

    def best_density(self, stage: Stage) -> NDArray[np.float32]:
        """The density of the variables in `best`, in host memory. It overwrites `density`."""
        self._device.copy(self.next, self.best)
        self.filter(stage, of_next=True)
        return self.read_density()

    def pull_back(self, stage: Stage, result: Region) -> None:
        """Turns `gradient` into that for the variables, by the chain rule."""
        _, taps, _, _, transposed = self._filters(stage.filter_radius)
        if result not in transposed:
            summing = self._bind_sum(taps, self.gradient, result)
            transposed[result] = [summing, *self._bind_ties(result)]
        if self._overhang is not None:
            self._overhang.pull_back()
        if self._overhang is None and result is self.volume_gradient:
            self._device.copy(self.gradient, self._slopes)
        else:
            self._multiply()
        run((*self._halos[id(self.gradient)], *transposed[result]))

    def differentiate_volume(self, stage: Stage) -> None:
        """Sets `volume_gradient`, for the volume in cubes."""
        if self._overhang is not None:
            self._overhang.mark_designed()
        self.pull_back(stage, self.volume_gradient)

    def remember_density(self) -> None:
        """Keeps it for `advance`, while others are tried."""
        self._device.copy(self.gradient, self.density)

    def advance(self, stage: Stage, damping: Damping | None) -> float:
        """Takes `next`, which has been filtered, for the variables. Returns the largest change.

        With a projection that is the density's, since variables drift freely where it is flat.
        """
        (self._change_of_density if stage.beta else self._change_of_variables)()
        if damping:
            self._adapt(*damping)
        self._device.copy(self.variables, self.next)
        return self._space.largest(self._changes, self._groups)
