"""The grids of the multigrid hierarchy, and the interpolation between them. No device is needed.

Among ranks, each computes some planes of nodes across x, and holds a few more on each side as
ghosts. A coarse node belongs to the rank of the finer node that it stands on. A level that is too
small to split is gathered: every rank holds all of it, and solves it alike.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from portable_kernels.planning.arithmetic import ceil_div, round_up

SLOTS = 15  # blocks of a node in a stencil
PANEL = 16  # pivots that the coarsest level eliminates at a time
_LINE = 32  # floats; components start on cache lines, and the widest pack divides this
_GHOSTS = 2  # planes that a Galerkin product reads beyond its own
_MOST_HELD = 0.25  # of the nodes; each takes twice the bytes that it has in a stencil
_CHUNKS, _THINNEST_CHUNK = 8, 16  # planes

_HAT = np.dtype([("centre", np.int32), ("before", np.float32), ("after", np.float32)])
_PARENT = np.dtype([("below", np.int32), ("share", np.float32)])


@dataclass(frozen=True)
class Grid:
    """One rank's part of one level. Its vectors lie as `cl/topopt/common.cl` says."""

    whole: tuple[int, ...]
    """The level's nodes along each axis."""
    cuts: tuple[int, ...]
    """The plane at which each rank's share starts, and that after the last one's."""
    rank: int
    ghosts: int | None
    """None if it is gathered."""
    is_finest: bool = False

    @cached_property
    def planes(self) -> range:
        """Those of the whole level that it holds."""
        reach = self.whole[0] if self.ghosts is None else self.ghosts
        first, last = self.cuts[self.rank : self.rank + 2]
        return range(max(first - reach, 0), min(last + reach, self.whole[0]))

    @property
    def share(self) -> range:
        """The planes that it makes from the finer level, counted among those that it holds."""
        return range(*(cut - self.planes.start for cut in self.cuts[self.rank : self.rank + 2]))

    @property
    def own(self) -> range:
        """Likewise, those that it solves for."""
        return range(self.whole[0]) if self.ghosts is None else self.share

    @property
    def is_split(self) -> bool:
        """Whether other ranks solve for the rest."""
        return len(self.own) < self.whole[0]

    @property
    def window(self) -> range:
        """The planes that a product on its own ones reads."""
        return range(max(self.own.start - 1, 0), min(self.own.stop + 1, len(self.planes)))

    @cached_property
    def nodes(self) -> tuple[int, ...]:
        """Those that it holds along each axis."""
        return len(self.planes), *self.whole[1:]

    @property
    def plane(self) -> int:
        """The nodes in a plane."""
        return self.whole[1] * self.whole[2]

    @property
    def count(self) -> int:
        """The number of the nodes that it holds."""
        return math.prod(self.nodes)

    @cached_property
    def margin(self) -> int:
        """The floats around a component that a stencil, or a pack at its end, may read."""
        return round_up(0 if self.is_finest else self.plane + self.whole[2] + 1, _LINE) + _LINE

    @cached_property
    def pitch(self) -> int:
        """The floats from one component to the next."""
        return self.pitch_of(len(self.planes))

    def pitch_of(self, planes: int) -> int:
        """The same for an array of so many planes."""
        pitch = round_up(planes * self.plane, _LINE) + self.margin
        return pitch | _LINE  # an odd number of lines spreads the components over a cache's sets

    @property
    def across(self) -> tuple[int, ...]:
        """The nodes of a patch along each axis: 2 where a coarse level is one cube thick."""
        return tuple(2 if n == 2 and not self.is_finest else 1 for n in self.whole)

    @property
    def dense_size(self) -> int:
        """The rows of its matrix as the coarsest level."""
        return round_up(3 * self.count, PANEL)

    @property
    def chunk(self) -> int:
        """The planes whose stencil is made at a time, if it is not kept."""
        return min(max(ceil_div(len(self.own), _CHUNKS), _THINNEST_CHUNK), len(self.own))

    @property
    def chunk_pitch(self) -> int:
        """That of such a stencil, which has two more planes before those and one after."""
        return self.pitch_of(self.chunk + 3)


class Transfer(NamedTuple):
    """The tables of `cl/topopt/transfer.cl` along x, y and z, for one coarse grid."""

    hats: list[NDArray[Any]]
    parents: list[NDArray[Any]]


class Sizes(NamedTuple):
    """The limits of a kind of device."""

    direct: int
    """The most unknowns that the coarsest level has. Inverting them takes a few steps' time."""
    gathered: int
    """A level of fewer nodes takes less time than its halos would."""
    small: int
    """A level of fewer nodes leaves the device idle, with a work-item for each."""


def hierarchy(
    shape: Sequence[int], cuts: Sequence[int], rank: int, reach: int, sizes: Sizes
) -> tuple[list[Grid], list[Transfer]]:
    """Halves the cubes until a direct solve will do. There are at least two grids.

    `cuts` parts the cubes, and the finest grid holds at least `reach` more of them on each side.
    """
    places, transfers = [np.arange(n + 1) for n in shape], list[Transfer]()
    whole, ghosts = tuple(map(len, places)), max(2 * _GHOSTS, reach + 1)
    grids = [Grid(whole, (*cuts[:-1], whole[0]), rank, ghosts, is_finest=True)]
    while len(grids) < 2 or 3 * math.prod(whole) > sizes.direct:
        finer = grids[-1]
        whole = tuple(n // 2 + 1 for n in whole) if 3 * math.prod(whole) > sizes.direct else whole
        kept = [_kept(axis, count) for axis, count in zip(places, whole, strict=True)]
        shares = tuple(np.searchsorted(kept[0], finer.cuts).tolist())
        is_large = math.prod(whole) >= sizes.gathered and 3 * math.prod(whole) > sizes.direct
        if finer.ghosts is None:
            grids.append(Grid(whole, (0, whole[0]), 0, None))
        else:
            is_split = len(shares) == 2 or (is_large and min(np.diff(shares)) >= _GHOSTS)
            grids.append(Grid(whole, shares, rank, _GHOSTS if is_split else None))
        hats, parents = map(list, zip(*map(_interpolation, places, kept), strict=True))
        hats[0], parents[0] = hats[0][grids[-1].planes], parents[0][finer.planes]
        hats[0]["centre"] -= finer.planes.start
        parents[0]["below"] -= grids[-1].planes.start
        transfers.append(Transfer(hats, parents))
        places = [axis[chosen] for axis, chosen in zip(places, kept, strict=True)]
    return grids, transfers


def has_octants(grids: Sequence[Grid], sizes: Sizes, held: float) -> bool:
    """Whether the first coarse level does without a stencil, if it has so many held nodes."""
    finest, grid, *coarser = grids
    count, is_plain = math.prod(grid.whole), max(grid.across) == 1
    is_middle = bool(coarser) and grid.is_split == finest.is_split
    return is_middle and is_plain and count >= sizes.small and held <= _MOST_HELD * count


def held_nodes(fixed_bits: NDArray[np.uint8], grid: Grid, transfer: Transfer) -> NDArray[np.int32]:
    """The numbers of the grid's own nodes whose functions reach a cube with a fixed unknown."""
    marks: NDArray[Any] = fixed_bits
    for axis, hats in enumerate(transfer.hats):
        lows, highs = hats["centre"][:-1], hats["centre"][1:]
        low, middle, high = (marks.take(at, axis, mode="clip") for at in (lows, lows + 1, highs))
        cubes = np.pad(np.moveaxis(low | middle | high, axis, 0), [(1, 1), (0, 0), (0, 0)])
        marks = np.moveaxis(cubes[:-1] | cubes[1:], 0, axis)
    own = marks[grid.own.start : grid.own.stop] > 0
    return np.asarray(np.flatnonzero(own) + grid.own.start * grid.plane, np.int32)


def _kept(places: NDArray[Any], count: int) -> NDArray[Any]:
    """Every other node. Of an odd number of cubes the widest stays single, so none gets thin."""
    if count == len(places):
        return np.arange(count)
    kept = 2 * np.arange(count)
    if len(places) % 2 == 0:
        kept[np.diff(places)[::2].argmax() + 1 :] -= 1
    return kept


def _interpolation(places: NDArray[Any], kept: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Linear in the nodes' real places, so that every level holds the rigid motions."""
    parents, hats = np.zeros(len(places), _PARENT), np.zeros(len(kept), _HAT)
    below = np.minimum(np.searchsorted(kept, np.arange(len(places)), "right"), len(kept) - 1) - 1
    low, high = places[kept[below]], places[kept[below + 1]]
    share = (places - low) / (high - low)
    parents["below"], parents["share"], hats["centre"] = below, share, kept
    is_split = np.diff(kept) == 2
    middle = share[kept[:-1] + 1]
    hats["before"][1:] = np.where(is_split, middle, 0)
    hats["after"][:-1] = np.where(is_split, 1 - middle, 0)
    return hats, parents
