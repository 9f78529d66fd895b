"""Under `vmap`, calls with one weight become more images, and others more groups."""

from functools import partial

from portable_kernels.core.batching import Batch, Results, batching_rule, shard
from portable_kernels.extend import Operator
from portable_kernels.ops.complex_conv.geometry import Form

_IMAGES = ("input", "input_imag", "dy", "dy_imag")
_PARAMETERS = ("weight", "weight_imag", "bias", "bias_imag")


def attach_batching(forward: Operator, backward: Operator, form: Form) -> None:
    """For the two passes of a convolution."""
    batching_rule(forward, backward)(partial(_rule, form.rank))
    images = ("input", "input_imag", "y", "y_imag")
    shard(forward, images, lambda call: range(call.input.ndim - form.rank - 1))


def _rule(rank: int, batch: Batch) -> Results:
    call = vars(batch.call)
    images, parameters = (
        [name for name in names if call.get(name) is not None] for names in (_IMAGES, _PARAMETERS)
    )
    sums_over_images = call.get("wants_weight") or call.get("bias_parts")
    if batch.batched <= {*images} and not sums_over_images:
        return batch.run(**{name: batch.whole(name).flatten(0, -rank - 2) for name in images})
    channels = batch.whole("input").ndim - rank - 2
    arrays = batch.merged(channels, *images) | batch.merged(0, *parameters)
    results = batch.run(**arrays, groups=call["groups"] * batch.size)
    return {
        name: batch.split(result, channels if name.startswith(("y", "dinput")) else 0)
        for name, result in results.items()
    }
