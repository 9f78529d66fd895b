"""Checks a mesh once, and turns it into the tables that `cl/fem/mesh.cl` describes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.tables import ConstantBuffer
from portable_kernels.core.arguments import whole_number
from portable_kernels.core.case import Shape
from portable_kernels.errors import InputError
from portable_kernels.ops.fem.arguments import MOST_ENTRIES, host_array
from portable_kernels.ops.fem.planner.element_planner import batch_of
from portable_kernels.planning.arithmetic import ceil_div, round_up
from portable_kernels.planning.layout import ALIGNMENT, DTYPES, Spec

_WIDEST = 96
_TERMS = 4  # forces in one sum of the scatter
_BLOCKS = (6, 4, 3, 2)  # unknowns of a node: shells, mixed problems, solids, planes


class Mesh:
    """One matrix or one for each element, and the unknowns of each element."""

    def __init__(self, ke: Any, dofs: Any, size: Any, dtype: str) -> None:
        matrix, self.size = _check_matrix(ke, dtype), whole_number(size)
        if not 0 <= self.size <= MOST_ENTRIES:
            raise InputError(
                f"size={size!r} must be the number of unknowns, at most {MOST_ENTRIES:,}"
            )
        indices = _check_dofs(dofs, matrix.shape, self.size)
        self.elements, width = indices.shape
        self.block = _block_of(indices, self.size)
        self._corners = width // self.block
        _check_count(self.elements, self._corners)
        table = np.stack([matrix, matrix.T]) if matrix.ndim == 2 else matrix[:, None]
        self.ke = ConstantBuffer(_padded(table))
        self._batch = batch_of(width, dtype)
        self.nodes = ConstantBuffer(_padded(indices[:, :: self.block] // self.block))

    def incidence(self) -> tuple[ConstantBuffer, ConstantBuffer, None]:
        """The `starts` and `entries` of a gather, which has no `slots`."""
        nodes = self.nodes.array[:, : self._corners].reshape(-1)
        starts = np.zeros(self.size // self.block + 1, np.int32)
        np.cumsum(np.bincount(nodes, minlength=len(starts) - 1), out=starts[1:])
        entries = np.argsort(nodes, kind="stable").astype(np.int32)
        return ConstantBuffer(starts), ConstantBuffer(entries), None

    def batches(self) -> tuple[ConstantBuffer, ConstantBuffer, ConstantBuffer]:
        """The `starts`, `entries` and `slots` of `cl/fem/element_scatter.cl`."""
        count, places = ceil_div(self.elements, self._batch), self._batch * self._corners
        nodes = np.full(
            (count, self._batch, self._corners), MOST_ENTRIES, np.int32
        )  # these sort last
        nodes.reshape(-1, self._corners)[: self.elements] = self.nodes.array[:, : self._corners]
        nodes = nodes.transpose(0, 2, 1).reshape(count, places)
        order = np.argsort(nodes, axis=1, kind="stable")
        nodes = np.take_along_axis(nodes, order, axis=1)
        is_new, ranks = np.ones(nodes.shape, bool), np.arange(places, dtype=np.int16)
        is_new[:, 1:] = nodes[:, 1:] != nodes[:, :-1]
        terms = (ranks - np.maximum.accumulate(ranks * is_new, axis=1)) % _TERMS
        exists = nodes < MOST_ENTRIES
        opens = exists & (terms == 0)
        starts = np.concatenate([[0], np.cumsum(opens.sum(axis=1))]).astype(np.int32)
        slots = np.full((starts[-1], _TERMS), places * self.block, np.int16)
        slots[np.cumsum(opens[exists]) - 1, terms[exists]] = order[exists] * self.block
        return ConstantBuffer(starts), ConstantBuffer(nodes[opens]), ConstantBuffer(slots)


def stand_ins(
    ke: Shape, dofs: Shape, size: int, dtype: str, deterministic: bool
) -> tuple[list[Spec | None], int]:
    """The five tables and the block of a solid's mesh of these sizes, for a plan."""
    _check_square(ke)
    _check_rows(dofs, ke)
    width = ke[-1]
    block = 1 if width % 3 or size % 3 else 3
    corners, room = width // block, round_up(width, ALIGNMENT // DTYPES[dtype].itemsize)
    matrices = (2,) if len(ke) == 2 else (ke[0], 1)
    tables = [Spec((*matrices, width, room), dtype), Spec((dofs[0], round_up(corners, 4)), "int32")]
    places, batch = dofs[0] * corners, batch_of(width, dtype)
    if deterministic or len(ke) == 3:
        return [*tables, Spec(size // block + 1, "int32"), Spec(places, "int32"), None], block
    tables += [Spec(ceil_div(dofs[0], batch) + 1, "int32"), Spec(places, "int32")]
    return [*tables, Spec((places, _TERMS), "int16")], block


def _check_square(shape: Shape) -> None:
    if len(shape) not in (2, 3) or shape[-2] != shape[-1] or not 0 < shape[-1] <= _WIDEST:
        raise InputError(
            f"ke has shape {shape}; it must be [d, d] or [elements, d, d], with d from 1 to "
            f"{_WIDEST}"
        )


def _check_rows(shape: Shape, ke: Shape) -> None:
    if len(shape) != 2 or shape[1] != ke[-1] or ke[:-2] not in ((), shape[:1]):
        count = ke[0] if len(ke) == 3 else "elements"
        raise InputError(
            f"dofs has shape {shape}; it must be [{count}, {ke[-1]}], as ke is {list(ke)}"
        )


def _check_matrix(ke: Any, dtype: str) -> NDArray[Any]:
    matrix = host_array("ke", ke, "fiu", "real numbers")
    _check_square(matrix.shape)
    with np.errstate(over="ignore"):
        matrix = matrix.astype(DTYPES[dtype], copy=False)
    if not np.isfinite(matrix).all():
        where = np.argwhere(~np.isfinite(matrix))[0].tolist()
        raise InputError(f"ke{where} is not finite in {dtype}")
    return matrix


def _check_dofs(dofs: Any, ke: Shape, size: int) -> NDArray[np.int32]:
    width = ke[-1]
    if isinstance(dofs, list | tuple) and not dofs:
        dofs = np.zeros((0, width), np.int32)
    indices = host_array("dofs", dofs, "iu", "whole numbers")
    _check_rows(indices.shape, ke)
    # Before all of them are read: no element has fewer nodes than the first one suggests.
    _check_count(len(indices), width // _block_of(indices[:1].astype(np.int32), size))
    if indices.size and not 0 <= int(indices.min()) <= int(indices.max()) < size:
        element, column = np.argwhere((indices < 0) | (indices >= np.int64(size)))[0]
        raise InputError(
            f"dofs[{element}, {column}] is {indices[element, column]}, which is out of range; "
            f"with size={size} an index must be at least 0 and below {size}"
        )
    return indices.astype(np.int32, copy=False)


def _check_count(elements: int, corners: int) -> None:
    if elements * corners > MOST_ENTRIES:
        raise InputError(
            f"dofs has {elements:,} elements of {corners} nodes, and the limit is "
            f"{MOST_ENTRIES:,} in all; make an operator for each part of the mesh"
        )


def _block_of(dofs: NDArray[np.int32], size: int) -> int:
    return next((block for block in _BLOCKS if _has_blocks(dofs, size, block)), 1)


def _has_blocks(dofs: NDArray[np.int32], size: int, block: int) -> bool:
    """Whether each run of `block` columns names the unknowns of one node, in order."""
    if dofs.shape[1] % block or size % block:
        return False
    return all(
        not (part[:, ::block] % block).any()
        and all((part[:, c::block] - part[:, ::block] == c).all() for c in range(1, block))
        for part in (dofs[:1], dofs)  # the first element rules most sizes out
    )


def _padded(array: NDArray[Any]) -> NDArray[Any]:
    length = array.shape[-1]
    room = round_up(length, ALIGNMENT // array.itemsize)
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, room - length)])
