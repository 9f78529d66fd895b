"""Whether material joins the loads to the supports."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.errors import InputError
from portable_kernels.topopt.boxes import nodes_of
from portable_kernels.topopt.problem import Problem
from portable_kernels.topopt.supports import check_held


def pieces(material: NDArray[np.bool_]) -> tuple[NDArray[Any], int]:
    """A number from 1 for the elements of each piece, and the count. One shared node joins two."""
    from scipy import ndimage

    labels, count = ndimage.label(material, np.ones((3, 3, 3)))
    return labels, int(count)


def check_around_void(problem: Problem) -> None:
    """Raises `InputError` for a load that only the void, with its least modulus, would carry."""
    if problem.void is None or not problem.void.any():
        return
    from scipy import ndimage

    labels = pieces(~problem.void)[0]
    loaded = np.unique(np.concatenate([case.unknowns // 3 for case in problem._cases]))
    nodes = np.stack(np.unravel_index(loaded, problem.fixed.shape[:3]), axis=1)
    owners = np.zeros(len(nodes), labels.dtype)
    for corner in np.ndindex(2, 2, 2):
        elements = np.clip(nodes - corner, 0, np.array(problem.shape) - 1)
        owners = np.maximum(owners, labels[tuple(elements.T)])
    blocks = ndimage.find_objects(labels)
    for owner, first in zip(*np.unique(owners, return_index=True), strict=True):
        place = ", ".join(f"{n * problem.element_size:.7g}" for n in nodes[first])
        if owner == 0:
            raise InputError(f"the load at ({place}) has only void around it")
        block = blocks[owner - 1]
        around = tuple(slice(part.start, part.stop + 1) for part in block)
        held = problem.fixed[around] & nodes_of(labels[block] == owner)[..., None]
        if not held.any():
            raise InputError(f"the void cuts the load at ({place}) off from every support")
        try:
            check_held(held)
        except InputError as error:
            raise InputError(
                f"for the material that the void leaves around the load at ({place}), {error}"
            ) from None
