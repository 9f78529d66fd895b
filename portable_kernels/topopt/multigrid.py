"""The preconditioner: a multigrid K-cycle (Notay and Vassilevski), as a fixed list of launches."""

import math
import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.opencl_resident import Command, Region
from portable_kernels.topopt import grids
from portable_kernels.topopt.levels import RESIDUAL, SMOOTHED, Coarse, Coarsest, Finest, Level
from portable_kernels.topopt.workspace import Workspace

P = dict(d0=2, d1=2, d2=2, low0=0.15, low=0.15, top0=1.0, top=1.0, k="1111111111")


def _chebyshev(degree: int, low: float, top: float) -> list[float]:
    """The Jacobi steps whose product is smallest on eigenvalues from `low` to 1."""
    angles = (math.pi * (k + 0.5) / degree for k in range(degree))
    return [2 / top / (1 + low + (1 - low) * math.cos(angle)) for angle in angles]


class Multigrid:
    """Turns the finest level's `b`, with the `guess` that goes with it, into its `z`."""

    def __init__(self, space: Workspace, fixed_bits: NDArray[np.uint8]) -> None:
        self._space, self.finest = space, Finest(space, fixed_bits)
        chain = space.kernels.grids
        self._coarse: list[Coarse] = []
        finer: Level = self.finest
        for grid, tables in zip(chain[1:], grids.transfers(chain), strict=True):
            if grid is chain[-1]:
                finer = Coarsest(finer, grid, tables)
            else:
                finer = Coarse(finer, grid, tables, is_last=False)
            self._coarse.append(finer)
        self.setup = [step for level in (self.finest, *self._coarse) for step in level.setup]
        """What brings all levels up to date with the finest one's `scale`."""
        self.rebuild()

    def rebuild(self):
        correction: list[Command] = []
        for number in reversed(range(len(self._coarse))):
            correction = self._solve(number, correction)
        self.first_omega = self._omegas(0)[0]
        self.cycle = self._cycle(0, self.finest.z, correction)

    def _omegas(self, depth: int) -> list[float]:
        s = "0" if depth == 0 else ""
        return _chebyshev(P[f"d{min(depth, 2)}"], P["low" + s], P["top" + s])

    def _solve(self, number: int, correction: Sequence[Command]) -> list[Command]:
        """z from b on a coarse level, by two steps of conjugate gradients."""
        level, depth = self._coarse[number], number + 1
        if isinstance(level, Coarsest):
            return [level.solve]
        if P["k"][number] == "0":
            return self._cycle(depth, level.z, correction)
        p, q, z, b, along = level.p, level.q, level.z, level.b, level.along
        bind, numbers = self._space.bind, (level.pitch, level.groups)
        stepped = [p, q, level.weights, along, b, level.guess, z, level.next]
        return [
            *self._cycle(depth, p, correction),
            level.product(p, q),
            level.dot_products(along, p, q, b),
            bind(
                "step_along", level.packs, stepped, *numbers, self._omegas(depth)[0], 0, sums=True
            ),
            *self._cycle(depth, z, correction),
            level.product(z, level.guess),
            level.dot_products(level.next, z, q, b, level.guess),
            bind("combine", level.packs, [p, along, level.next, z], *numbers, sums=True),
        ]

    def _cycle(self, depth: int, result: Region, correction: Sequence[Command]) -> list[Command]:
        """Smooths, has the next level correct, and smooths again."""
        level, below = [self.finest, *self._coarse][depth], self._coarse[depth]
        omegas = self._omegas(depth)
        commands: list[Command] = []
        # Jacobi steps go back and forth, an odd number of times; those on bundles stay in place.
        x, spare = level.guess, result
        if level.inverses is not None:
            x, spare = spare, x
            commands.append(level.relax(level.b, x, omegas[0], is_first=True))
        for omega in (*omegas[1:], None, *reversed(omegas)):
            if omega is None:
                restrict = below.restrict(spare, self._omegas(depth + 1)[0])
                commands += [
                    level.product(x, spare, RESIDUAL),
                    restrict,
                    *correction,
                    below.prolong(x),
                ]
            elif level.inverses is not None:
                commands += [
                    level.product(x, spare, RESIDUAL),
                    level.relax(spare, x, omega, is_first=False),
                ]
            else:
                commands.append(level.product(x, spare, SMOOTHED, omega))
                x, spare = spare, x
        return commands
