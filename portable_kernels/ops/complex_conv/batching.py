"""Under `vmap`, calls with one weight become more images, and others more groups."""

from collections.abc import Sequence
from typing import Any

from portable_kernels.core.batching import Batch, Results, batching_rule, shard
from portable_kernels.ops.complex_conv import op

_IMAGES = ("input", "input_imag", "dy", "dy_imag")
_PARAMETERS = ("weight", "weight_imag", "bias", "bias_imag")


@batching_rule(op.complex_conv2d, op.complex_conv2d_backward)
def _rule(batch: Batch) -> Results:
    call = vars(batch.call)
    images, parameters = (
        [name for name in names if call.get(name) is not None] for names in (_IMAGES, _PARAMETERS)
    )
    sums_over_images = call.get("wants_weight") or call.get("bias_parts")
    if batch.batched <= {*images} and not sums_over_images:
        return batch.run(**{name: batch.whole(name).flatten(0, -4) for name in images})
    channels = batch.whole("input").ndim - 4
    arrays = batch.merged(channels, *images) | batch.merged(0, *parameters)
    results = batch.run(**arrays, groups=call["groups"] * batch.size)
    return {
        name: batch.split(result, channels if name.startswith(("y", "dinput")) else 0)
        for name, result in results.items()
    }


def _batch_axis(call: Any) -> Sequence[int]:
    return range(call.input.ndim - 3)


shard(op.complex_conv2d, ("input", "input_imag", "y", "y_imag"), _batch_axis)
