"""The grid of cubes over a domain: the nodes and elements in a box, and a load spread over them."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from portable_kernels.errors import InputError
from portable_kernels.topopt.solver.memory import MOST_NODES

if TYPE_CHECKING:  # presets do without msgspec
    from portable_kernels.topopt.io import schema

AXES = ("x", "y", "z")
Shape = tuple[int, int, int]
Block = tuple[slice, ...]

SLACK = 1e-3
"""In elements: how far a coordinate may be from a node's and still mean it."""
_ROUNDED = 0.1  # of a side
_TOO_COARSE, _COARSE = 4, 10  # elements along a mesh's longest side


class Domain(NamedTuple):
    """In version 1, a cube that the size does not fill is void, so no material lies beyond it.

    In version 2 the cubes fill the size, which is then the whole number of them nearest to the
    true one, about the same centre.
    """

    size: tuple[float, float, float]
    element_size: float
    origin: tuple[float, ...] = (0.0, 0.0, 0.0)
    true_size: tuple[float, ...] | None = None
    is_mesh: bool = False

    @property
    def has_true_faces(self) -> bool:
        """Whether the part's surface is to follow the shapes, and not their cubes."""
        return self.true_size is not None

    @property
    def bounds(self) -> NDArray[np.float64]:
        """The true lower and upper corner."""
        size = np.array(self.true_size or self.size)
        return np.asarray(self.origin + (self.size + np.array([-size, size])) / 2)

    def on_grid(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """In elements, from the first node."""
        return np.asarray((points - self.origin) / self.element_size)

    @property
    def shape(self) -> Shape:
        """The cubes that cover the size."""
        nx, ny, nz = (math.ceil(length / self.element_size - SLACK) for length in self.size)
        return nx, ny, nz

    @property
    def filled(self) -> Shape:
        """The cubes that lie within it."""
        nx, ny, nz = (math.floor(length / self.element_size + SLACK) for length in self.size)
        return nx, ny, nz

    def ends(self, box: "schema.Box", axis: int) -> tuple[float, float]:
        """A box's range along an axis."""
        given = getattr(box, AXES[axis])
        if given is None:
            return self.origin[axis], self.origin[axis] + self.size[axis]
        return (min(given), max(given)) if isinstance(given, list) else (given, given)

    def corners(self, box: "schema.Box") -> NDArray[np.float64]:
        """A box's two corners. A whole axis, or a far end, stops just beyond the grid."""
        low, high = self.bounds + np.array([[-2], [2]]) * self.element_size
        is_whole = [getattr(box, axis) is None for axis in AXES]
        ends = np.array([self.ends(box, axis) for axis in range(3)]).T
        return np.where(is_whole, [low, high], ends.clip(low, high))

    def nodes(self, box: "schema.Box") -> Block:
        """The nodes in the box or on its faces. Where faces miss the nodes, the nearest count."""
        is_off_grid = np.abs(self.bounds[0] - self.origin).max() > SLACK * self.element_size
        if self.is_mesh or is_off_grid:
            return self.nearest_nodes(box)
        try:
            return tuple(self._slice(box, axis, of_nodes=True) for axis in range(3))
        except InputError:
            if self.has_true_faces:
                return self.nearest_nodes(box)
            raise

    def nearest_nodes(self, box: "schema.Box") -> Block:
        """With each face of the box moved to the nearest nodes, as a shape's faces are."""
        low, high = np.ceil(self.on_grid(self.corners(box)) - 0.5 - SLACK).astype(int).tolist()
        return tuple(
            slice(max(low[a], 0), high[a] + 1)
            if high[a] >= 0 and low[a] <= self.shape[a]
            else self._slice(box, a, of_nodes=True)  # which names the fault
            for a in range(3)
        )

    def elements(self, box: "schema.Box") -> Block:
        """The elements whose centres are in the box. Boxes that only touch share none."""
        return tuple(self._slice(box, axis, of_nodes=False) for axis in range(3))

    def _slice(self, box: "schema.Box", axis: int, of_nodes: bool) -> slice:
        edge, cubes, name = self.element_size, self.filled[axis], AXES[axis]
        ends, zero = self.ends(box, axis), self.origin[axis]
        low, high = (end - zero for end in ends)
        if cubes * edge < low <= self.size[axis] + SLACK * edge:  # it begins in the padding
            low = cubes * edge
        count, offset = (cubes + 1, 0.0) if of_nodes else (cubes, 0.5)
        first, last = (min(max(end / edge - offset, -1), count) for end in (low, high))
        start = max(math.ceil(first - SLACK), 0)
        stop = min(math.floor(last + SLACK) + 1 if of_nodes else math.ceil(last - SLACK), count)
        if start < stop:
            return slice(start, stop)
        nearest = zero + (min(max(round((first + last) / 2), 0), count - 1) + offset) * edge
        given = f"{ends[0]:.7g}" if ends[0] == ends[1] else f"[{ends[0]:.7g}, {ends[1]:.7g}]"
        what = "touches no node" if of_nodes else "holds no element's centre"
        raise InputError(
            f"its box {what} at {name} = {given}; the nearest is at {name} = {nearest:.7g}. The "
            f"domain runs from {name} = {zero:.7g} to {zero + cubes * edge:.7g} in elements of "
            f"{edge:.7g}" + ". Check that the mesh has this file's unit" * self.is_mesh
        )

    def notes(self) -> list[str]:
        """What a user should know of the padding, or of a mesh's size."""
        if self.is_mesh and max(self.shape) < _COARSE:
            return [f"[domain]: {_unit_advice(self.true_size or self.size, self.element_size)}"]
        if self.true_size and np.abs(np.divide(self.size, self.true_size) - 1).max() > _ROUNDED:
            return [
                f"[domain]: its {_by(self.true_size)} become elements of {_by(self.size)}, which "
                "the analysis only partly makes up for; use smaller elements"
            ]
        ends = [
            f"{axis} = {whole * self.element_size:.7g}"
            for axis, whole, count in zip(AXES, self.filled, self.shape, strict=True)
            if whole < count
        ]
        words = (
            f"[domain]: size = {_by(self.size)} is no whole number of elements of "
            f"{self.element_size:.7g}, so it is padded with void and the part ends at "
        )
        return [words + " and ".join(ends)] if ends else []


def read_domain(
    file: "schema.ProblemFile", counts: Shape | None, mesh: NDArray[np.float64] | None, ranks: int
) -> Domain:
    """`counts`, if given, replaces the file's own grid."""
    section = file.domain
    size, edge = section.size, section.element_size
    if mesh is not None and (size or section.origin):
        raise InputError("[domain]: a mesh has its own size and origin; leave those out")
    if edge and section.shape:
        raise InputError("[domain]: give element_size or shape, not both")
    if mesh is None and size is None:
        raise InputError("[domain]: size is missing; it must be [x, y, z], unless there is a mesh")
    if given := counts or section.shape:
        nx, ny, nz = map(int, given)
        counts = nx, ny, nz
    elif edge is None:
        raise InputError("[domain]: give element_size, or the elements as shape = [nx, ny, nz]")
    if mesh is not None:
        low, high = mesh.min(axis=(0, 1)), mesh.max(axis=(0, 1))
        return _fitted(tuple((high - low).tolist()), low, edge, counts, MOST_NODES * ranks)
    assert size is not None
    if file.version > 1:
        return _fitted(size, section.origin or (0, 0, 0), edge, counts, None)
    if counts:
        return _with_shape(size, counts)
    assert edge is not None
    _check_edge(size, edge)
    domain = Domain(size, edge)
    return _with_shape(size, domain.shape) if domain.shape == domain.filled else domain


def _check_edge(size: Sequence[float], edge: float) -> None:
    wrong = f"[domain]: element_size = {edge:.7g} must be"
    if max(size) / edge >= 2**31:
        raise InputError(f"{wrong} larger: it makes {_by([n / edge for n in size])} elements")
    if min(size) / edge + SLACK < 1:
        raise InputError(f"{wrong} at most the domain's shortest side, {min(size):.7g}")


def _fitted(
    size: tuple[float, ...],
    low: ArrayLike,
    edge: float | None,
    counts: Shape | None,
    most: int | None,
) -> Domain:
    """Only a mesh has `most`: the elements from which its unit is taken to be wrong."""
    is_mesh = most is not None
    if min(size) == 0:
        raise InputError("[domain]: its mesh is flat, so has no inside; export a closed solid")
    if counts or edge is None:
        assert counts
        edge = size[int(np.argmax(counts))] / max(counts)
        if np.abs(np.divide(size, edge) - counts).max() >= 1:
            raise _not_cubes(size, counts)
    elif most is not None and not (
        min(size) >= edge / 2
        and max(size) / edge >= _TOO_COARSE
        and math.prod(n / edge for n in size) < most
    ):
        raise InputError(f"[domain]: {_unit_advice(size, edge)}")
    elif not is_mesh:
        _check_edge(size, edge)
    x, y, z = (
        edge * n for n in counts or (max(math.floor(length / edge + 0.5), 1) for length in size)
    )
    origin = np.add(low, np.subtract(size, (x, y, z)).round(12 - round(math.log10(edge))) / 2)
    return Domain((x, y, z), edge, tuple(origin.tolist()), size, is_mesh)


def _unit_advice(size: Sequence[float], edge: float) -> str:
    return (
        f"the mesh measures {_by(size)}, which is {_by([round(n / edge, 1) for n in size])} "
        f"elements of {edge:.7g}. It may be in another unit than this file, such as metres or "
        "inches for millimetres; export it in the file's unit, or change element_size"
    )


def extent_of(low: NDArray[np.float64], high: NDArray[np.float64]) -> str:
    """The ranges of a box, for a message."""
    ranges = zip(AXES, low, high, strict=True)
    return ", ".join(f"{axis} = [{a:.7g}, {b:.7g}]" for axis, a, b in ranges)


def _with_shape(size: tuple[float, float, float], counts: Shape) -> Domain:
    edges = [length / count for length, count in zip(size, counts, strict=True)]
    # The axis of the most elements gives the edge most exactly, if the cubes fill the size.
    for edge in (edges[counts.index(max(counts))], max(edges)):
        if (domain := Domain(size, edge)).shape == counts and min(domain.filled) > 0:
            return domain
    raise _not_cubes(size, counts)


def _not_cubes(size: Sequence[float], counts: Shape) -> InputError:
    edge = min(max(size) / max(counts), *size)
    nearest = ",".join(str(math.ceil(length / edge - SLACK)) for length in size)
    return InputError(
        f"a shape of {_by(counts)} cuts the domain of {_by(size)} into elements of "
        f"{_by(np.divide(size, counts).tolist())}, but they must be cubes; the shape {nearest} "
        f"would do, with elements of {edge:.7g}"
    )


def _by(lengths: Sequence[float]) -> str:
    return " x ".join(f"{length:.7g}" for length in lengths)


def spread(
    nodes: NDArray[np.int64],
    element_size: float,
    force: ArrayLike,
    moment: ArrayLike,
    kind: str = "box",
) -> NDArray[np.float64]:
    """A force for each of the nodes: `force` evenly, and the least that make `moment`.

    A node's share is the length, area or volume around it. The moment is taken about the centre
    of the shares, through which the force acts.
    """
    is_end = (nodes == nodes.min(axis=0)) | (nodes == nodes.max(axis=0))
    shares = 0.5 ** is_end.sum(axis=1, keepdims=True)
    shares /= shares.sum()
    offsets = nodes - nodes[0]  # exactly zero along an axis on which they do not spread
    arms = (offsets - np.sum(shares * offsets, axis=0)) * element_size
    wanted = np.asarray(moment, np.float64)
    inertia = np.sum(shares * arms**2) * np.eye(3) - arms.T @ (shares * arms)
    turn = np.linalg.lstsq(inertia, wanted, rcond=1e-12)[0]
    if np.abs(inertia @ turn - wanted).max() > 1e-6 * np.abs(wanted).max():
        where = "is a single node" if len(arms) == 1 else "has its nodes on one line"
        raise InputError(f"its {kind} {where}, which cannot carry that moment; make it a face")
    return np.asarray(shares * (np.asarray(force, np.float64) + np.cross(turn, arms)))
