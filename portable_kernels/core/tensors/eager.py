"""Runs an operator on plain tensors, around torch's dispatcher."""

from collections.abc import Sequence
from typing import Any

import torch

from portable_kernels import dispatch
from portable_kernels.backends.arrays import torch_storages
from portable_kernels.backends.signatures import ABSENT, Description
from portable_kernels.core import placement
from portable_kernels.core.declaration import Declaration
from portable_kernels.core.repeated.bound_calls import BoundCalls
from portable_kernels.core.repeated.tensor_shortcuts import TensorShortcutWriter
from portable_kernels.planning.layout import ALIGNMENT

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def describe(tensors: Sequence[Any]) -> Description | None:
    """None unless the tensors are plain memory."""
    signature: list[Any] = []
    addresses, rooms = [], []
    try:
        for tensor in tensors:
            if tensor is None:
                signature += ABSENT
                addresses.append(0)
                rooms.append(0)
                continue
            if type(tensor) not in PLAIN_TYPES or tensor.is_neg():
                return None
            dtype = tensor.dtype
            if dtype.is_complex and tensor.is_conj():
                return None
            storage = tensor.untyped_storage()
            if not (start := storage.data_ptr()):
                return None
            addresses.append(address := tensor.data_ptr())
            rooms.append(start + storage.nbytes() - address)
            signature += tensor.shape, tensor.stride(), (address % ALIGNMENT, dtype, tensor.device)
    except RuntimeError:  # it is sparse, nested or batched
        return None
    return tuple(signature), addresses, rooms


class EagerCalls:
    """Those of one operator."""

    def __init__(self, declaration: Declaration) -> None:
        self._declaration, self._bound = declaration, BoundCalls(declaration, TensorShortcutWriter)

    def run(
        self,
        tensors: Sequence[Any],
        description: Description | None,
        settings: Sequence[Any],
        place: str,
        out: Any = None,
        direct: bool = True,
    ) -> dict[str, Any]:
        """The outputs that the call has, by name. It is not `direct` within torch's dispatcher."""
        torch_storages.drop_grown()
        declaration, arrays, where = self._declaration, tensors, placement.decode(place)
        targets: Sequence[Any] = ()
        if out is not None:
            targets = declaration.targets(out)
            description = describe(arrays := (*tensors, *targets))
        results = description and self._bound.run(description, arrays, settings, out, where, direct)
        if results is None:
            request = declaration.request(tensors, settings, out)
            results = dict(zip(request.outputs, dispatch.run(request, *where), strict=True))
        for name, target in zip(declaration.outputs, targets) if targets else ():
            if target is not None:
                torch.autograd.graph.increment_version(target)
                results[name] = target
        return results
