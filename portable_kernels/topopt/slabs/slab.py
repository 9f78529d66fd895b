"""One rank's share of a grid: some planes of cubes across x, and the nodes of those cubes.

So two neighbours both have the plane of nodes between them. Places are always the whole grid's.
With one rank, the slab is the whole grid and nothing is copied.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.errors import InputError
from portable_kernels.ranks import ALONE, Ranks

Array = NDArray[Any]
Points = NDArray[np.int64]

_THINNEST = 2  # planes of cubes
_AT_ONCE = 2**16  # places of a piece, unless its eight layers have more


class Slab:
    """Its methods take this rank's part of a field of cubes or nodes. Most need all ranks."""

    def __init__(
        self, shape: Sequence[int], ranks: Ranks = ALONE, cuts: Sequence[int] | None = None
    ) -> None:
        self.shape, self.ranks = tuple(shape), ranks
        self.nodes = tuple(n + 1 for n in shape)
        if cuts is None and shape[0] < _THINNEST * ranks.size > _THINNEST:
            raise InputError(
                f"{ranks.size} ranks need at least {_THINNEST * ranks.size} elements along x, and "
                f"the grid has {shape[0]}; use fewer ranks, or lay the part's long side along x"
            )
        self.cuts = list(cuts or (shape[0] * k // ranks.size for k in range(ranks.size + 1)))
        """Where each rank's cubes start, and where the last one's end."""
        self.start, self.stop = self.cuts[ranks.rank : ranks.rank + 2]
        self.own = (self.stop - self.start, *shape[1:])
        """The shape of its cubes."""
        self.corner = np.array([self.start, 0, 0])
        self.is_last = ranks.rank == ranks.size - 1

    def within(self, block: Sequence[slice]) -> tuple["Slab", tuple[slice, ...]]:
        """Its share of a block of cubes, which may be empty, and where that is among its own."""
        x, y, z = (range(n)[part] for n, part in zip(self.shape, block, strict=True))
        cuts = [min(max(cut, x.start), x.stop) - x.start for cut in self.cuts]
        inner = Slab((len(x), len(y), len(z)), self.ranks, cuts)
        first = max(x.start - self.start, 0)
        return inner, (slice(first, first + inner.own[0]), *block[1:])

    def nodes_at(self, numbers: Points) -> Points:
        """`[count, 3]`: the nodes that have these numbers in C order."""
        return np.stack(np.unravel_index(numbers, self.nodes), axis=1)

    def cut(self, whole: Array) -> Array:
        """Its part of a whole field."""
        return whole[self.start : self.stop + len(whole) - self.shape[0]]

    def unshared(self, field: Array) -> Array:
        """Without a plane of nodes that the next rank has too."""
        return field if self.is_last else field[: self.own[0]]

    def planes(self, field: Array, start: int, stop: int) -> Array:
        """Any planes of the field. Each rank asks for its own choice."""
        if self.ranks.size == 1:
            return field[start:stop]
        own, wishes = self.unshared(field), enumerate(self.ranks.gather((start, stop)))
        parts = {k: own[max(a - self.start, 0) : max(b - self.start, 0)] for k, (a, b) in wishes}
        return np.concatenate(list(self.ranks.send(parts).values()))

    def joined(self, field: Array) -> Array:
        """The whole field, on every rank."""
        return self.planes(field, 0, self.nodes[0])

    def widened(self, field: Array, reach: int) -> tuple[Array, int]:
        """With so many of its neighbours' planes on each side, and the number of the first."""
        start = max(self.start - reach, 0)
        return self.planes(field, start, self.start + len(field) + reach), start

    def near(self, function: Callable[..., Any], reach: int, *fields: Array) -> Array:
        """Its part of what a function makes of whole fields, if that looks only so far along x."""
        result: Array = function(*(self.widened(field, reach)[0] for field in fields))
        return result[min(reach, self.start) : len(result) - min(reach, self.shape[0] - self.stop)]

    def flipped(self, field: Array, axis: int) -> Array:
        """Its part of the field's mirror image."""
        if axis == 0:
            end = self.shape[0] - self.start + len(field) - self.own[0]
            field = self.planes(field, end - len(field), end)
        return np.flip(field, axis)

    def pieces(self, field: Array, axis: int = 0) -> Iterator[Array]:
        """On the first rank, the whole field in pieces along an axis, each of 8 n layers."""
        shape = (self.shape[0] + len(field) - self.own[0], *field.shape[1:3])
        step, own = (
            8 * math.ceil(_AT_ONCE * shape[axis] / 8 / math.prod(shape)),
            self.unshared(field),
        )
        for first in range(0, shape[axis], step):
            ends = [max(end - self.start * (axis == 0), 0) for end in (first, first + step)]
            if parts := self.ranks.collect(own[(slice(None),) * axis + (slice(*ends),)]):
                yield np.ascontiguousarray(np.concatenate(parts))

    def count(self, marks: Array) -> int:
        """The places that are marked."""
        return int(self.ranks.sum(np.count_nonzero(self.unshared(marks))))

    def sum(self, field: Array, where: Any = True) -> float:
        """Of a field of cubes, in float64."""
        return float(self.ranks.sum(np.sum(field, where=where, dtype=np.float64)))

    def max(self, field: Array) -> float:
        """The largest value, or 0."""
        return float(self.ranks.max(field.max(initial=0)))

    def where(self, marks: Array) -> Points:
        """All marked places, on every rank. It is for lines and faces, and not for volumes."""
        return np.concatenate(self.ranks.gather(np.argwhere(self.unshared(marks)) + self.corner))

    def argmax(self, field: Array) -> Points:
        """The first place of the largest value, or of a mark."""
        found = []
        if field.size:
            place = np.unravel_index(field.argmax(), field.shape)
            found.append((field[place], place + self.corner))
        candidates = itertools.chain(*self.ranks.gather(found))
        return np.asarray(max(candidates, key=lambda pair: pair[0])[1])

    def has(self, field: Array, places: Points) -> NDArray[np.bool_]:
        """Whether each place is in its part of the field."""
        own = places - self.corner
        return np.asarray(((own >= 0) & (own < field.shape[:3])).all(axis=-1))

    def at(self, field: Array, places: Points) -> Array:
        """The values, none negative, at the same places for all ranks. Zero beyond the grid."""
        values, is_own = np.zeros(places.shape[:-1], field.dtype), self.has(field, places)
        values[is_own] = field[tuple((places[is_own] - self.corner).T)]
        return np.asarray(self.ranks.max(values))

    def mark(self, marks: Array, places: Points) -> None:
        """Sets those of the places that it has."""
        marks[tuple((places[self.has(marks, places)] - self.corner).T)] = True

    def sampled(self, function: Callable[[Array, Array], Array], field: Array, at: Array) -> Array:
        """`function(field, at)` for each rank's own points, if that looks at most a plane away."""
        if self.ranks.size == 1:
            return function(field, at)
        wide, start = self.widened(field, 2)
        owners = np.searchsorted(self.cuts[1:-1], at[:, 0], "right")
        asked = self.ranks.send({k: at[owners == k] for k in range(self.ranks.size)})
        answers = self.ranks.send(
            {k: function(wide, at - [start, 0, 0]) for k, at in asked.items()}
        )
        values = np.concatenate(list(answers.values()))
        return np.asarray(values[np.argsort(np.argsort(owners, kind="stable"))])

    def layer(self, cubes: Array, axis: int, number: int) -> Array:
        """A copy of one whole layer across an axis, on every rank."""
        if axis == 0:
            return np.array(self.planes(cubes, number, number + 1)[0])
        return np.concatenate(self.ranks.gather(np.moveaxis(cubes, axis, 0)[number]))

    def put_layer(self, cubes: Array, axis: int, number: int, layer: Array) -> None:
        """Stores its part of such a layer."""
        if axis:
            np.moveaxis(cubes, axis, 0)[number] = self.cut(layer)
        elif self.start <= number < self.stop:
            cubes[number - self.start] = layer
