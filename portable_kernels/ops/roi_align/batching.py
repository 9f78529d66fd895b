"""Under `vmap`, calls with the same boxes become more channels, and others more boxes."""

from typing import Any

from portable_kernels.core.batching import Batch, Results, batching_rule
from portable_kernels.ops.roi_align import op


def _boxes_of_all_images(batch: Batch, images: int) -> dict[str, Any] | None:
    """For maps whose calls lie one after another. None if there are too many lists of boxes."""
    boxes, counts = batch.call.boxes, batch.call.counts
    if counts is not None:
        padded = [*counts, *[0] * (images - len(counts))] * batch.size
        return {"boxes": boxes.flatten(0, 1), "counts": padded} if len(counts) <= images else None
    import torch

    boxes = boxes.to(torch.promote_types(boxes.dtype, torch.float32))
    own, firsts = boxes[..., :1].floor(), torch.arange(batch.size, device=boxes.device) * images
    # An index that is out of range must not become one of the next call's images.
    indices = torch.where((own >= 0) & (own < images), own + firsts[:, None, None], -1)
    return {"boxes": torch.cat([indices, boxes[..., 1:]], -1).flatten(0, 1)}


@batching_rule(op.roi_align, op.multi_scale_roi_align)
def _forward(batch: Batch) -> Results | None:
    call = batch.call
    maps = [name for name in vars(call) if name.startswith("input")]
    if "boxes" not in batch.batched:
        return {"y": batch.split(batch.run(**batch.merged(1, *maps))["y"], 1)}
    if batch.batched == {"boxes"}:  # each box is followed by its like in the other calls
        counts = call.counts and [count * batch.size for count in call.counts]
        y = batch.run(boxes=call.boxes.transpose(0, 1).flatten(0, 1), counts=counts)["y"]
        return {"y": y.unflatten(0, (-1, batch.size)).transpose(0, 1)}
    boxes = _boxes_of_all_images(batch, batch.whole(maps[0]).shape[1])
    return boxes and batch.run(**batch.merged(0, *maps), **boxes)


@batching_rule(op.roi_align_backward)
def _backward(batch: Batch) -> Results | None:
    images, channels, *pixels = batch.call.shape
    if "boxes" not in batch.batched:
        shape = [images, batch.size * channels, *pixels]
        return {"dx": batch.split(batch.run(**batch.merged(1, "dy"), shape=shape)["dx"], 1)}
    shape, boxes = [batch.size * images, channels, *pixels], _boxes_of_all_images(batch, images)
    return boxes and batch.run(**batch.merged(0, "dy"), **boxes, shape=shape)
