"""An operator under `torch.vmap`."""

from collections.abc import Sequence
from typing import Any

import torch

from portable_kernels.core import placement
from portable_kernels.core.batching import Batch, Results
from portable_kernels.core.declaration import Declaration
from portable_kernels.core.tensors import fakes


def run_batch(declaration: Declaration, info: Any, axes: Sequence[Any], *arguments: Any) -> Any:
    """The results and their batch's axes, as torch wants them of a batching rule."""
    count, size = len(declaration.arrays), info.batch_size
    values = dict(zip(declaration.names, arguments[:-1], strict=True))
    named = zip(declaration.names[:count], axes, strict=False)
    batched = {name: values[name].movedim(axis, 0) for name, axis in named if axis is not None}
    place = dict(zip(("device", "backend", "config"), placement.decode(arguments[-1]), strict=True))
    batch = Batch(declaration, values | batched, batched, size, place)

    # This checks the shapes of one call, which folding could hide.
    stand_ins = {name: x.new_empty(()).expand(x.shape[1:]) for name, x in batched.items()}
    one = list((values | stand_ins).values())
    models = fakes.results(declaration, one[:count], one[count:])
    tensors = [tensor for tensor in (*one[:count], *models.values()) if tensor is not None]
    found = None
    if size and declaration.batching and all(tensor.numel() for tensor in tensors):
        found = declaration.batching(batch)
    found = found or _in_turn(batch)

    results, absent = [], tensors[0].new_empty(size, 0)
    for name in declaration.outputs:
        model = models.get(name)
        if model is None:
            results.append(absent)
        elif name in found:
            results.append(found[name].reshape(size, *model.shape))
        else:  # it has no elements
            results.append(model.new_empty(size, *model.shape))
    return (tuple(results), (0,) * len(results)) if results[1:] else (results[0], 0)


def _in_turn(batch: Batch) -> Results:
    calls = [
        batch.run(**{name: batch.whole(name)[k].contiguous() for name in batch.batched})
        for k in range(batch.size)
    ]
    names = calls[0] if calls else ()
    return {name: torch.stack([results[name] for results in calls]) for name in names}
