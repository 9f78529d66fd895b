"""The connected pieces of a mask that is split among ranks."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from portable_kernels.topopt.slabs.slab import Slab


def label(slab: Slab, cubes: NDArray[np.bool_], *, by_nodes: bool = False) -> tuple[Any, int]:
    """As `scipy.ndimage.label`. Shared faces join cubes; `by_nodes`, shared nodes do."""
    structure, ranks = np.ones((3, 3, 3)) if by_nodes else None, slab.ranks
    if ranks.size == 1:
        labels, count = scipy.ndimage.label(cubes, structure)
        return labels, count
    # Each rank labels the next one's first plane too, and the two numbers there name one piece.
    labels, count = scipy.ndimage.label(slab.planes(cubes, slab.start, slab.stop + 1), structure)
    firsts = np.cumsum([0, *ranks.gather(count)])
    labels[labels > 0] += firsts[ranks.rank]
    theirs = slab.planes(labels[: len(cubes)], slab.stop, slab.stop + 1)
    pairs = np.unique(np.stack([labels[len(cubes) :].ravel(), theirs.ravel()]), axis=1)
    pairs, size = np.hstack(ranks.gather(pairs)), firsts[-1] + 1
    graph = scipy.sparse.coo_matrix((np.ones(pairs.shape[1]), pairs), (size, size))
    count, numbers = scipy.sparse.csgraph.connected_components(graph, directed=False)
    return numbers[labels[: len(cubes)]], count - 1
