"""Whether material joins the loads to the supports."""

import numpy as np
import scipy
from numpy.typing import NDArray

from portable_kernels.errors import InputError
from portable_kernels.topopt.part.corners import CORNERS, Mask, around, cubes_at, mark, nodes_of
from portable_kernels.topopt.slabs.labels import label
from portable_kernels.topopt.solver.problem import Problem
from portable_kernels.topopt.solver.supports import Anchors, anchors_of, free_motion, joined


def loaded_nodes(problem: Problem) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The nodes with a force on a free unknown, `[nodes, 3]`, and its size, `[cases, nodes]`."""
    numbers = np.unique(np.concatenate([case.unknowns // 3 for case in problem._cases]))
    sizes = np.zeros((len(problem._cases), len(numbers)))
    for row, case in zip(sizes, problem._cases, strict=True):
        np.add.at(row, np.searchsorted(numbers, case.unknowns // 3), abs(case.forces) * case.unit)
    return problem._slab.nodes_at(numbers), sizes


def bearing_cubes(problem: Problem) -> Mask:
    """The solid regions, and the cubes under each load that does not act on one.

    Around a loaded node these are the ones with the most loaded corners: a face's, or an edge's.
    """
    slab, cubes = problem._slab, problem._solid.copy()
    nodes = slab.nodes_at(np.unique(np.concatenate([at // 3 for at, _ in problem._forces])))
    corners, exists = np.zeros(slab.own, np.uint8), around(slab, ~problem._void, nodes)
    for bit, corner in enumerate(CORNERS):
        places = nodes[exists[:, bit]] + corner - 1
        corners[tuple((places[slab.has(corners, places)] - slab.corner).T)] += 1
    counts = around(slab, corners, nodes)
    is_bare = ~around(slab, cubes, nodes).any(axis=1, keepdims=True)
    mark(slab, cubes, nodes, exists & is_bare & (counts == counts.max(axis=1, keepdims=True)))
    return problem._manufacturing.tied(slab, cubes)


def printable_cubes(problem: Problem) -> tuple[Mask, Mask]:
    """The cubes that the part may have, and those of its `bearing_cubes` that need props."""
    if not problem._manufacturing.can_overhang:
        return ~problem._void, np.zeros(problem._slab.own, bool)
    return problem._manufacturing.printable(problem._slab, ~problem._void, bearing_cubes(problem))


class Pieces:
    """Material in pieces, numbered from 1. Shared faces join cubes; `by_nodes`, shared nodes do."""

    def __init__(self, problem: Problem, material: Mask, *, by_nodes: bool = False) -> None:
        self.slab = slab = problem._slab
        self.labels, count = label(slab, material, by_nodes=by_nodes)
        self.nodes, self.forces = loaded_nodes(problem)
        self.owners = around(slab, self.labels, self.nodes)
        """The pieces around each loaded node."""
        self.cube_weights = [abs(case.cube_weight).sum() * case.unit for case in problem._cases]
        """The size of gravity's force on a cube, in each case."""
        is_needed = np.zeros(count + 1, bool)
        is_needed[self.owners] = is_needed[self.labels[problem._solid]] = True
        if problem._has_gravity:
            is_needed[self.labels[cubes_at(problem._fixed_bits > 0)]] = True
            self._add_weights(problem)
        is_needed[0] = False
        self.is_needed: Mask = slab.ranks.max(is_needed)
        """For each piece, whether it has a load, a solid region, or self-weight on a support."""
        self.blocks, self.anchors = self._survey(problem)
        """For each of those, the cubes around it and the supports that it has."""
        self.is_held = self.is_needed.copy()
        """For each piece, whether it is needed and its supports stop every rigid motion."""
        for number, anchors in self.anchors.items():
            self.is_held[number] = not free_motion(anchors)
        self.is_carried: Mask = self.is_held[self.owners].any(axis=1)
        """For each loaded node, whether it lies on a piece that is held."""
        self.is_loose: Mask = (self.forces > 0) & ~self.is_carried
        """`[cases, nodes]`: the loads that do not."""

    def _add_weights(self, problem: Problem) -> None:
        """No design is rid of its solid regions' weight, so it counts as a load on each piece."""
        places = np.flatnonzero(problem._solid)
        own, firsts, counts = np.unique(self.labels.flat[places], True, return_counts=True)
        cubes = np.stack(np.unravel_index(places[firsts], self.slab.own), axis=1) + self.slab.corner
        parts = self.slab.ranks.gather((own, cubes, counts))
        owners, cubes, counts = map(np.concatenate, zip(*parts, strict=True))
        self.nodes = np.concatenate([self.nodes, cubes])
        self.forces = np.hstack([self.forces, np.outer(self.cube_weights, counts)])
        self.owners = np.concatenate([self.owners, owners[:, None].repeat(len(CORNERS), axis=1)])

    def _survey(self, problem: Problem) -> tuple[dict[int, tuple[slice, ...]], dict[int, Anchors]]:
        found, own = scipy.ndimage.find_objects(self.labels, len(self.is_needed) - 1), {}
        for number in (needed := np.flatnonzero(self.is_needed).tolist()):
            if block := found[number - 1]:
                ends = np.array([(part.start, part.stop) for part in block]).T
                held = problem.fixed[tuple(map(slice, ends[0], ends[1] + 1))]
                held = held & nodes_of(self.labels[block] == number)[..., None]
                own[number] = ends + self.slab.corner, anchors_of(held, ends[0] + self.slab.corner)
        parts, blocks, anchors = self.slab.ranks.gather(own), {}, {}
        for number in needed:
            corners, supports = zip(
                *(part[number] for part in parts if number in part), strict=True
            )
            low, high = np.min(corners, axis=(0, 1)).tolist(), np.max(corners, axis=(0, 1)).tolist()
            blocks[number], anchors[number] = tuple(map(slice, low, high)), joined(supports)
        return blocks, anchors


def check_loads(problem: Problem) -> None:
    """Raises `InputError` if no load acts, or for one that only the void would carry."""
    if not any(case.acts for case in problem._cases):
        raise InputError(
            "no load acts on a free unknown, so every design is as good as any other; give loads "
            "a force where fixed is False"
        )
    if problem._void_count:
        pieces = _check_paths(problem, ~problem._void)
        if problem._has_gravity and not pieces.is_held[1:].all():
            cube = problem._slab.argmax(pieces.labels == 1 + pieces.is_held[1:].argmin())
            raise InputError(
                f"no support holds the body at {problem._place(cube + 0.5)} against gravity; "
                "support it, or take it out of the design space"
            )
    if problem._manufacturing.can_overhang:
        try:
            _check_paths(problem, printable_cubes(problem)[0])
        except InputError as error:
            raise InputError(
                "no part can be printed in this print_direction, since the design space itself "
                f"overhangs. With all that nothing holds up taken as void, {error}. Print it in "
                "another direction, or extend the design space down to the base plate"
            ) from None


def _check_paths(problem: Problem, material: Mask) -> Pieces:
    pieces = Pieces(problem, material, by_nodes=True)
    if pieces.is_carried.all():
        return pieces
    first = pieces.is_carried.argmin()
    place, owner = problem._place(pieces.nodes[first]), pieces.owners[first].max()
    if owner == 0:
        raise InputError(f"the load at {place} has only void around it")
    if not any(map(len, held := pieces.anchors[owner])):
        raise InputError(f"the void cuts the load at {place} off from every support")
    raise InputError(
        f"for the material that the void leaves around the load at {place}, {free_motion(held)}"
    )
