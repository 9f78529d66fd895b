"""Whether material joins the loads to the supports."""

import numpy as np
import scipy
from numpy.typing import NDArray

from portable_kernels.errors import InputError
from portable_kernels.topopt.part.corners import CORNERS, Mask, around, cubes_at, mark, nodes_of
from portable_kernels.topopt.solver.problem import Problem
from portable_kernels.topopt.solver.supports import free_motion


def loaded_nodes(
    problem: Problem, *, by_weight: bool = False
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The nodes with a force on a free unknown, `[nodes, 3]`, and its size, `[cases, nodes]`.

    With `by_weight`, the weight of the solid regions counts too, since no design is rid of it.
    """
    has_weight = by_weight and problem._has_gravity
    heavy = np.flatnonzero(nodes_of(problem._solid) if has_weight else [])
    numbers = np.unique(np.concatenate([heavy, *(case.unknowns // 3 for case in problem._cases)]))
    sizes = np.zeros((len(problem._cases), len(numbers)))
    for row, case in zip(sizes, problem._cases, strict=True):
        np.add.at(row, np.searchsorted(numbers, case.unknowns // 3), abs(case.forces) * case.unit)
        row[np.searchsorted(numbers, heavy)] += abs(case.cube_weight).sum() * case.unit
    return np.stack(np.unravel_index(numbers, problem.fixed.shape[:3]), axis=1), sizes


def bearing_cubes(problem: Problem) -> Mask:
    """The solid regions, and the cubes under each load that does not act on one.

    Around a loaded node these are the ones with the most loaded corners: a face's, or an edge's.
    """
    numbers = np.unique(np.concatenate([unknowns // 3 for unknowns, _ in problem._forces]))
    nodes = np.stack(np.unravel_index(numbers, problem.fixed.shape[:3]), axis=1)
    corners = np.zeros(problem.shape, np.uint8)
    exists = around(~problem._void, nodes)
    for bit, corner in enumerate(CORNERS):
        corners[tuple((nodes[exists[:, bit]] + corner - 1).T)] += 1
    cubes = problem._solid.copy()
    counts, is_bare = around(corners, nodes), ~around(cubes, nodes).any(axis=1, keepdims=True)
    mark(cubes, nodes, exists & is_bare & (counts == counts.max(axis=1, keepdims=True)))
    return problem._manufacturing.tied(cubes)


def printable_cubes(problem: Problem) -> tuple[Mask, Mask]:
    """The cubes that the part may have, and those of its `bearing_cubes` that need props."""
    if not problem._manufacturing.can_overhang:
        return ~problem._void, np.zeros(problem.shape, bool)
    return problem._manufacturing.printable(~problem._void, bearing_cubes(problem))


class Pieces:
    """Material in pieces, numbered from 1. Shared faces join cubes; `by_nodes`, shared nodes do."""

    def __init__(self, problem: Problem, material: Mask, *, by_nodes: bool = False) -> None:
        self._problem = problem
        self.labels, count = scipy.ndimage.label(material, np.ones((3, 3, 3)) if by_nodes else None)
        self.blocks = [(), *scipy.ndimage.find_objects(self.labels)]
        self.nodes, self.forces = loaded_nodes(problem, by_weight=True)
        self.owners = around(self.labels, self.nodes)
        """The pieces around each loaded node."""
        self.is_needed = np.zeros(count + 1, bool)
        """For each piece, whether it has a load, a solid region, or self-weight on a support."""
        self.is_needed[self.owners] = True
        self.is_needed[self.labels[problem._solid]] = True
        if problem._has_gravity:
            self.is_needed[self.labels[cubes_at(problem._fixed_bits > 0)]] = True
        self.is_needed[0] = False
        self.is_held = self.is_needed.copy()
        """For each piece, whether it is needed and its supports stop every rigid motion."""
        for number in np.flatnonzero(self.is_needed).tolist():
            self.is_held[number] = not free_motion(self.supports(number))
        self.is_carried: Mask = self.is_held[self.owners].any(axis=1)
        """For each loaded node, whether it lies on a piece that is held."""
        self.is_loose: Mask = (self.forces > 0) & ~self.is_carried
        """`[cases, nodes]`: the loads that do not."""

    def supports(self, number: int) -> Mask:
        """The fixed unknowns of a piece, in the block around it."""
        block = self.blocks[number]
        nodes = tuple(slice(part.start, part.stop + 1) for part in block)
        held: Mask = self._problem.fixed[nodes] & nodes_of(self.labels[block] == number)[..., None]
        return held


def check_loads(problem: Problem) -> None:
    """Raises `InputError` if no load acts, or for one that only the void would carry."""
    if not any(case.acts for case in problem._cases):
        raise InputError(
            "no load acts on a free unknown, so every design is as good as any other; give loads "
            "a force where fixed is False"
        )
    if problem._void.any():
        pieces = _check_paths(problem, ~problem._void)
        if problem._has_gravity and not pieces.is_held[1:].all():
            cube = np.argwhere(pieces.labels == 1 + pieces.is_held[1:].argmin())[0]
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
    if not (held := pieces.supports(owner)).any():
        raise InputError(f"the void cuts the load at {place} off from every support")
    raise InputError(
        f"for the material that the void leaves around the load at {place}, {free_motion(held)}"
    )
