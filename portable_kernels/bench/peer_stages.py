"""The stiffness product as three stages in torch, and Jacobi CG on it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Product = Callable[[Any, Any], Any]
_STEPS_PER_CHECK = 20  # so that the host seldom waits for the GPU
_MOST_STEPS = 100_000


def products(ke: NDArray[Any], dofs: NDArray[Any], like: Any) -> list[Product]:
    """The ways to write it: with an index for each unknown, and with one for each node of three."""
    matrix = torch.from_numpy(ke.T.copy()).to(like)
    indices = torch.from_numpy(dofs.astype(np.int32)).to(like.device)

    def staged(index: Any, width: int) -> Product:
        def product(u: Any, scale: Any) -> Any:
            rows = u.view(-1, width) if width > 1 else u.view(-1)
            forces = rows.index_select(0, index).view(-1, len(ke)) @ matrix
            forces *= scale.view(-1, 1)
            forces = forces.view(-1, *rows.shape[1:])
            return torch.zeros_like(rows).index_add_(0, index, forces).view(u.shape)

        return product

    return [staged(indices.flatten(), 1), staged((indices[:, ::3] // 3).flatten(), 3)]


def compiled(product: Product) -> Product:
    """Through `torch.compile`, specialised to its shapes."""
    torch.compiler.reset()
    function: Product = torch.compile(product, dynamic=False, fullgraph=True)
    return function


def jacobi_cg(
    product: Product, scale: Any, weights: Any, loads: Any, tol: float
) -> tuple[Any, int]:
    """The displacement and the steps. `weights` is the inverse diagonal, and zero where fixed."""
    free, u, r = weights != 0, torch.zeros_like(loads), loads.clone()
    p = weights * r
    rz, limit = r @ p, tol * float(loads.norm())
    for step in range(1, _MOST_STEPS):
        q = product(p, scale)
        alpha = rz / (p @ q)
        u.addcmul_(p, alpha)
        r.addcmul_(q, alpha, value=-1)
        z = weights * r
        last, rz = rz, r @ z
        p = z.addcmul_(p, rz / last)
        if step % _STEPS_PER_CHECK == 0 and float((r * free).norm()) <= limit:
            break
    return u, step
