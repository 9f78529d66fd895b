"""Under `vmap`, calls with one weight become a larger batch, and those of one x more channels.

The kernels have no groups, so calls that differ in both run in turn.
"""

from portable_kernels.core.batching import Batch, Results, batching_rule, shard
from portable_kernels.extend import Operator
from portable_kernels.ops.spectral.op import spectral_conv, spectral_conv_backward


def attach_batching(forward: Operator, backward: Operator) -> None:
    """For two such operators."""
    batching_rule(forward)(_forward)
    batching_rule(backward)(_backward)
    shard(forward, ("x", "y"), lambda call: [0])


def _forward(batch: Batch) -> Results | None:
    if batch.batched == {"x"}:
        results = batch.run(**batch.merged(0, "x"))
        return {key: batch.split(y, 0 if key == "y" else y.ndim - 2) for key, y in results.items()}
    if "x" in batch.batched or batch.call.separable:
        return None
    results = batch.run(**batch.merged(1, "weight"), **batch.merged(0, "bias"))
    shared = {key: y.expand(batch.size, *y.shape) for key, y in results.items()}
    return shared | {"y": batch.split(results["y"], 1)}


def _backward(batch: Batch) -> Results | None:
    call = batch.call
    if "weight" in batch.batched:
        return None
    results = {}
    if call.spectrum is not None or call.bias_dtype is not None:
        if "spectrum" in batch.batched or call.separable:
            return None
        found = batch.run(**batch.merged(1, "dy", "weight"), wants_x=False)
        results = {key: batch.split(y, 1 if key == "dweight" else 0) for key, y in found.items()}
    if call.wants_x:
        results |= batch.run(**batch.merged(0, "dy"), spectrum=None, bias_dtype=None)
    return results


attach_batching(spectral_conv, spectral_conv_backward)
