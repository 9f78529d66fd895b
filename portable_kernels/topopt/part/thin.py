"""Finds the members that are under two cubes thick. Such cubes are too stiff in bending."""

from collections.abc import Iterable

import numpy as np
import scipy
from numpy.typing import NDArray

from portable_kernels.topopt.part.corners import Mask

_NOTICEABLE = 0.01  # of a load case's sum of squared stresses, which stands for its energy


def thin_members(cubes: Mask, stresses: Iterable[NDArray[np.float32]]) -> list[NDArray[np.int64]]:
    """The most stressed cube of each, largest first, or none if together they carry little.

    A cube is thin unless it lies in or beside a block of two cubes each way.
    """
    thick = scipy.ndimage.binary_opening(cubes, np.ones(np.minimum(cubes.shape, 2)))
    thin = cubes & ~scipy.ndimage.binary_dilation(thick, np.ones((3, 3, 3)))
    places, shares, is_noticeable = np.argwhere(thin), np.zeros(np.count_nonzero(thin)), False
    for stress in stresses:
        energies = np.square(stress, dtype=np.float64)
        own = energies[thin] / (energies.sum() or 1)
        shares, is_noticeable = shares + own, is_noticeable or own.sum() >= _NOTICEABLE
    if not is_noticeable:
        return []
    labels = scipy.ndimage.label(thin, np.ones((3, 3, 3)))[0][thin]
    order = np.lexsort((-shares, -np.bincount(labels, shares)[labels]))
    return list(places[order[np.diff(labels[order], prepend=0) != 0]])
