"""The stiffness product as three stages in torch, and as an assembled CSR matrix."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.core.baselines import Arrays, Baseline, Baselines, Function
from portable_kernels.ops.fem import cube, reference
from portable_kernels.ops.fem.api import ElementOperator, GridElasticity, MeshElasticity
from portable_kernels.ops.fem.cases import FemCase, mesh_of
from portable_kernels.transfer import to_numpy

INDEX_WIDTHS = (1, 3)
"""The unknowns that one index of `three_stages` stands for: a single one, or a node's."""


def three_stages(ke: NDArray[Any], dofs: NDArray[Any], width: int, place: Any) -> Function:
    """Gather, multiply and scatter, as a function of u and the scale in the dtype of `ke`."""
    import torch

    matrix = torch.from_numpy(ke.T.copy()).to(place)
    index = torch.from_numpy((dofs[:, ::width] // width).astype(np.int32).ravel()).to(place)

    def product(u: Any, scale: Any) -> Any:
        rows = u.view(-1, width) if width > 1 else u.view(-1)
        forces = rows.index_select(0, index).view(-1, len(matrix)) @ matrix
        forces *= scale.view(-1, 1)
        forces = forces.view(-1, *rows.shape[1:])
        return torch.zeros_like(rows).index_add_(0, index, forces).view(u.shape)

    return product


def _mesh(arrays: Arrays) -> tuple[NDArray[Any], NDArray[Any]]:
    u, scale, *mesh = arrays
    ke, dofs = mesh or mesh_of(scale.shape)
    return ke.astype(u.dtype), dofs


def _in_torch(case: FemCase, arrays: Arrays, place: Any, width: int) -> Function | None:
    return None if case.has_cells else three_stages(*_mesh(arrays), width, place)


def stiffness_matrix(arrays: Arrays, library: Any = np, place: Any = None) -> Any:
    """SciPy's CSR matrix of a mesh of cells. NumPy sums its blocks, or torch in that place."""
    from scipy.sparse import bsr_matrix

    (u, scale, points, cells), (first, mu) = arrays, cube.lame(0.3)
    own = np.asarray if library is np else partial(library.as_tensor, device=place)
    gradients, volumes = map(own, reference.shape_gradients(points, cells))
    weighted, numbers = gradients * (volumes * own(scale)[:, None])[..., None, None], own(cells)
    pairs = numbers[:, :, None] * own(np.array([len(u)], np.int64)) + numbers[:, None]
    keys, owners = library.unique(pairs.ravel(), return_inverse=True)
    sums = np.empty((len(keys), 3, 3), u.dtype)
    for i, j in np.ndindex(3, 3):
        products = weighted[:, :, i].swapaxes(1, 2) @ gradients[:, :, j]
        sums[:, i, j] = to_numpy(library.bincount(owners, products.ravel()))
    blocks = first * sums + mu * sums.swapaxes(1, 2)
    blocks[:, range(3), range(3)] += mu * np.trace(sums, axis1=1, axis2=2)[:, None]
    rows, columns = np.divmod(to_numpy(keys), len(u))
    starts = np.searchsorted(rows, np.arange(len(u) + 1))
    return bsr_matrix((blocks, columns, starts), (u.size, u.size)).tocsr()


def _sparse_in_torch(case: FemCase, arrays: Arrays, place: Any) -> Function | None:
    if not case.has_cells:
        return None
    import torch

    matrix = stiffness_matrix(arrays, torch, place)
    parts = [torch.from_numpy(a).to(place) for a in (matrix.indptr, matrix.indices, matrix.data)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that these tensors are in beta
        tensor = torch.sparse_csr_tensor(*parts, matrix.shape)
    return lambda u, scale: (tensor @ u.view(-1)).view(u.shape)


def _in_scipy(case: FemCase, arrays: Arrays, place: Any) -> Function:
    return _product(stiffness_matrix(arrays)) if case.has_cells else assembled(arrays)


def _product(matrix: Any) -> Function:
    return lambda u, scale: matrix.dot(u.reshape(-1)).reshape(u.shape)


def assembled(arrays: Arrays) -> Function:
    """SciPy's product. The matrix is made beforehand, with 32-bit indices where they suffice."""
    from scipy.sparse import csr_matrix

    (u, scale), (ke, dofs) = arrays[:2], _mesh(arrays)
    starts, shape = np.arange(dofs.size + 1, dtype=np.int64), (dofs.size, u.size)
    gather = csr_matrix((np.ones(dofs.size, u.dtype), dofs.ravel(), starts), shape)
    blocks, columns = scale.reshape(-1, 1, 1) * ke, np.repeat(dofs, len(ke), axis=0)
    rows = csr_matrix((blocks.ravel(), columns.ravel(), len(ke) * starts), shape)
    matrix = gather.T.tocsr() @ rows
    matrix.sort_indices()
    return _product(matrix)


def _operator(case: FemCase, arrays: Arrays, place: Any) -> Function:
    u, scale, *mesh = arrays
    if case.has_cells:
        return MeshElasticity(*mesh, dtype=u.dtype)
    if mesh:
        return ElementOperator(mesh[0], mesh[1], u.size, dtype=u.dtype, **case.keywords)
    return GridElasticity(scale.shape, dtype=u.dtype)


_STAGED = [partial(_in_torch, width=width) for width in INDEX_WIDTHS]
BASELINES = Baselines(
    [
        *(Baseline("torch", make) for make in _STAGED),
        *(Baseline("torch.compile", make, compiled=True) for make in _STAGED),
        Baseline("torch", _sparse_in_torch),
        Baseline("scipy", _in_scipy, "scipy", on_numpy=True),
    ],
    ours=_operator,
    passed=2,
)
