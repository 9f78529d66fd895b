"""The eight cubes around each node, as one byte. Cube (x, y, z) of them is bit 4x + 2y + z."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.topopt.slabs.slab import Slab

Mask = NDArray[np.bool_]

CORNERS = np.array(list(np.ndindex(2, 2, 2)))
BLOCKS = ((np.arange(256)[:, None] >> np.arange(8)) & 1).astype(bool).reshape(256, 2, 2, 2)
"""The marked cubes that each byte stands for."""


def codes_of(cubes: Mask) -> NDArray[np.uint8]:
    """The byte of each node. Nothing is marked beyond the grid."""
    codes: NDArray[Any] = np.pad(cubes, 1).view(np.uint8)
    codes = codes[:, :, :-1] | codes[:, :, 1:] << 1
    codes = codes[:, :-1] | codes[:, 1:] << 2
    return np.asarray(codes[:-1] | codes[1:] << 4, np.uint8)


def nodes_of(cubes: Mask) -> Mask:
    """Marks the corners of the marked cubes."""
    return codes_of(cubes) > 0


def cubes_at(nodes: Mask) -> Mask:
    """Marks the cubes that have a marked corner."""
    return nodes_of(nodes)[1:-1, 1:-1, 1:-1]


def around(slab: Slab, field: NDArray[Any], nodes: NDArray[Any]) -> NDArray[Any]:
    """`[nodes, 8]`: a field of the cubes around these nodes, and zero beyond the grid."""
    return np.stack([slab.at(field, nodes + corner - 1) for corner in CORNERS], axis=1)


def mark(slab: Slab, cubes: Mask, nodes: NDArray[Any], chosen: Mask) -> None:
    """Marks those of the cubes around these nodes that `chosen`, `[nodes, 8]`, has."""
    rows, bits = np.nonzero(chosen)
    slab.mark(cubes, nodes[rows] + CORNERS[bits] - 1)
