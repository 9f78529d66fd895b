"""The preconditioner: a multigrid K-cycle (Notay and Vassilevski), as a fixed list of launches.

Each coarse level is solved by two steps of conjugate gradients around its own cycle. A V-cycle
does as well on uniform density, but loses a factor on every level of a design of thin members.
The coarse matrices are Galerkin products, the smoothers Chebyshev polynomials, and the coarsest
level has a dense inverse.
"""

import math

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.resident import Command, Region
from portable_kernels.topopt.solver import beam, grids, levels
from portable_kernels.topopt.solver.levels import Coarse, Coarsest, Finest, Level, Stored
from portable_kernels.topopt.solver.octants import Octants
from portable_kernels.topopt.solver.workspace import Workspace

_SMOOTHERS = ((7, 0.014), (3, 0.07), (2, 0.1))
"""The degree and the least eigenvalue aimed at, from the finest level on. The finest needs most:
no coarse grid can open a gap of one cube between two members, so that is left to the smoother."""
_LARGE, _LARGE_SMOOTHER = 2**23, (5, 0.025)
"""From so many nodes the coarse levels cost little beside the finest, so more steps pay."""


def _omegas(level: Level) -> list[float]:
    """The Jacobi steps that make up a Chebyshev polynomial. Short and long ones take turns, or
    rounding errors would grow."""
    degree, low = _SMOOTHERS[min(level.depth, len(_SMOOTHERS) - 1)]
    if level.depth == 0 and math.prod(level.grid.whole) >= _LARGE:
        degree, low = _LARGE_SMOOTHER
    roots = (degree - 1 - k // 2 if k % 2 else k // 2 for k in range(degree))
    return [2 / (1 + low + (1 - low) * math.cos(math.pi * (k + 0.5) / degree)) for k in roots]


class Multigrid:
    """Its `cycle` turns the finest level's `b`, and the `guess` for that, into its `z`."""

    def __init__(self, space: Workspace, fixed_bits: NDArray[np.uint8]) -> None:
        """`fixed_bits` has its ghosts."""
        self.finest = finest = Finest(space, fixed_bits)
        kernels, ranks, middle = space.kernels, space.slab.ranks, list[Coarse]()
        held = grids.held_nodes(fixed_bits, kernels.grids[1], kernels.transfers[0])
        if grids.has_octants(kernels.grids, kernels.sizes, ranks.sum(len(held))):
            middle.append(Octants(finest, held))
        while len(middle) < len(kernels.grids) - 2:
            middle.append(Stored(middle[-1] if middle else finest))
        coarsest = Coarsest(middle[-1] if middle else finest)
        self.setup = [step for level in (finest, *middle, coarsest) for step in level.setup]
        """What brings all levels up to date with the finest one's `scale`."""
        self.first_omega = _omegas(finest)[0]
        """`guess` is this times `weights` times `b`."""
        below: Coarse = coarsest
        correction: list[Command] = [coarsest.solve]
        for level in reversed(middle):
            below, correction = level, _solve(level, below, correction)
        self.cycle = _cycle(finest, finest.z, below, correction)
        if ranks.size == 1:  # or else the host has a part in it
            self.cycle = [space.device.record(self.cycle)]
        if beam.is_slender(space.slab.shape):
            slender = beam.Beam(finest, fixed_bits)
            self.setup.append(slender.setup)
            self.cycle += slender.correction


def _solve(level: Coarse, below: Coarse, correction: list[Command]) -> list[Command]:
    """z from b on a coarse level."""
    p, q, z, b, along = level.p, level.q, level.z, level.b, level.along
    return [
        *_cycle(level, p, below, correction),
        *level.product(p, q),
        *level.dot_products(along, p, q, b),
        level.cg_step(z, level.next, _omegas(level)[0]),
        *_cycle(level, z, below, correction),
        *level.product(z, level.guess),
        *level.dot_products(level.next, z, q, b, level.guess),
        level.bind("combine", [p, along, level.next, z], level.groups),
    ]


def _cycle(level: Level, result: Region, below: Coarse, correction: list[Command]) -> list[Command]:
    """Smooths, has the next level correct, and smooths again."""
    omegas, commands = _omegas(level), list[Command]()
    # Jacobi steps go back and forth, an odd number of times; those on patches stay in place.
    x, spare = level.guess, result
    if level.inverses is not None:
        x, spare = spare, x
        commands.append(level.relax(level.b, x, omegas[0], is_first=True))

    def smooth(omega: float) -> None:
        nonlocal x, spare
        if level.inverses is None:
            commands.extend(level.product(x, spare, levels.SMOOTHED, omega))
            x, spare = spare, x
        else:
            commands.extend(level.product(x, spare, levels.RESIDUAL))
            commands.append(level.relax(spare, x, omega, is_first=False))

    for omega in omegas[1:]:
        smooth(omega)
    restrict = below.restrict(spare, _omegas(below)[0])
    commands += [
        *level.product(x, spare, levels.RESIDUAL),
        *restrict,
        *correction,
        below.prolong(x),
    ]
    for omega in reversed(omegas):
        smooth(omega)
    return commands
