"""Finds the members that are under two cubes thick. Such cubes are too stiff in bending."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from portable_kernels.topopt.part.corners import Mask
from portable_kernels.topopt.slabs.labels import label
from portable_kernels.topopt.slabs.slab import Slab

_NOTICEABLE = 0.01  # of a load case's sum of squared stresses, which stands for its energy


def thin_members(
    slab: Slab, cubes: Mask, stresses: Iterable[NDArray[np.float32]]
) -> list[NDArray[np.int64]]:
    """The most stressed cube of each, largest first, or none if together they carry little.

    A cube is thin unless it lies in or beside a block of two cubes each way.
    """

    def is_thin(part: Mask) -> Any:
        thick = scipy.ndimage.binary_opening(part, np.ones(np.minimum(slab.shape, 2)))
        return part & ~scipy.ndimage.binary_dilation(thick, np.ones((3, 3, 3)))

    thin = slab.near(is_thin, 2, cubes)
    places, shares, is_noticeable = np.argwhere(thin), np.zeros(np.count_nonzero(thin)), False
    for stress in stresses:
        energies = np.square(stress, dtype=np.float64)
        own = energies[thin] / (slab.sum(energies) or 1)
        shares, is_noticeable = shares + own, slab.sum(own) >= _NOTICEABLE or is_noticeable
    if not is_noticeable:
        return []
    labels, count = label(slab, thin, by_nodes=True)
    totals = slab.ranks.sum(np.bincount(labels := labels[thin], shares, count + 1))

    def peaks(labels: Any, shares: Any, places: Any) -> tuple[Any, ...]:
        order = np.lexsort((-shares, labels, -totals[labels]))
        order = order[np.diff(labels[order], prepend=0) != 0]
        return labels[order], shares[order], places[order]

    parts = slab.ranks.gather(peaks(labels, shares, places + slab.corner))
    return list(peaks(*map(np.concatenate, zip(*parts, strict=True)))[2])
