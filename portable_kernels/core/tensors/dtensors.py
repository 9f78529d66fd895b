"""An operator on DTensors: each rank runs the kernels on its own part."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from portable_kernels.core.declaration import Declaration
from portable_kernels.errors import InputError


def run_on_parts(
    declaration: Declaration,
    tensors: Sequence[Any],
    settings: Sequence[Any],
    run: Callable[[Sequence[Any]], Any],
) -> Any:
    """The first array stays split where the operator allows it, and is gathered elsewhere.

    A plain tensor counts as a constant that is the same on all ranks.
    """
    mesh = next(tensor.device_mesh for tensor in tensors if isinstance(tensor, DTensor))
    whole = [Replicate()] * mesh.ndim
    for name, x in zip(declaration.names, tensors, strict=False):
        if _is_plain(x) and getattr(x, "requires_grad", False) and torch.is_grad_enabled():
            raise InputError(
                f"{name} is a plain tensor that requires a gradient, beside a DTensor; make it one "
                "too, with distribute_tensor"
            )
    tensors = [DTensor.from_local(x, mesh, whole) if _is_plain(x) else x for x in tensors]
    first = next(x for x in tensors if x is not None)
    split_names: Sequence[str] = ()
    axes: Sequence[int] = ()
    if declaration.sharding:
        split_names, axes_of = declaration.sharding
        values = zip(declaration.names, (*tensors, *settings), strict=True)
        axes = axes_of(SimpleNamespace(**dict(values)))
    split = [p if type(p) is Shard and p.dim in axes else Replicate() for p in first.placements]
    summed = [Partial() if p.is_shard() else p for p in split]

    parts = []
    for name, x in zip(declaration.names, tensors, strict=False):
        own, of_gradient = (split, split) if name in split_names else (whole, summed)
        if x is not None and list(x.placements) != own:
            x = x.redistribute(mesh, own)
        parts.append(None if x is None else x.to_local(grad_placements=of_gradient))

    def joined(name: str, part: Any) -> Any:
        if part.shape == (0,) or (split_names and name not in split_names):
            return part
        split_axes = [p.dim for p in split if p.is_shard()]
        shape = [first.shape[k] if k in split_axes else n for k, n in enumerate(part.shape)]
        order = sorted(range(part.ndim), key=part.stride, reverse=True)
        strides = torch.empty_permuted(shape, order, device="meta").stride()
        return DTensor.from_local(part, mesh, split, shape=torch.Size(shape), stride=strides)

    found = run(parts)
    if not isinstance(found, tuple):
        return joined(declaration.outputs[0], found)
    return tuple(map(joined, declaration.outputs, found))


def _is_plain(array: Any) -> bool:
    return array is not None and not isinstance(array, DTensor)
