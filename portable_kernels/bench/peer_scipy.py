"""The stiffness product as SciPy's assembled CSR matrix."""

from typing import Any

import numpy as np
import scipy
import scipy.sparse
from numpy.typing import NDArray

VERSION = scipy.__version__


def assembled(ke: NDArray[Any], dofs: NDArray[Any], scale: NDArray[Any], size: int) -> Any:
    """In the dtype of `scale`, with 32-bit indices where they suffice."""
    count, width = dofs.shape
    starts = np.arange(dofs.size + 1, dtype=np.int64)
    gather = scipy.sparse.csr_matrix(
        (np.ones(dofs.size, scale.dtype), dofs.ravel(), starts), (dofs.size, size)
    )
    blocks = scale.reshape(-1, 1, 1) * ke.astype(scale.dtype)
    rows = scipy.sparse.csr_matrix(
        (blocks.ravel(), np.repeat(dofs, width, axis=0).ravel(), width * starts),
        (count * width, size),
    )
    matrix = gather.T.tocsr() @ rows
    matrix.sort_indices()
    return matrix
