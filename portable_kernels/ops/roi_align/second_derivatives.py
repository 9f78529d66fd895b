"""The gradient of roi_align's backward pass, which is the forward pass again."""

from typing import Any

from portable_kernels.ops.roi_align import op


@op.roi_align_backward.gradient(saves=lambda call: {"boxes": call.boxes})
def _gradient(saved: Any, wanted: set[str], ddx: Any) -> dict[str, Any]:
    boxes, place = (saved.boxes, saved.counts, saved.output_size), saved.placement
    if not saved.canonical:
        settings = (saved.scales[0], saved.sampling_ratio, saved.aligned, "avg")
        return {"dy": op.roi_align(ddx, *boxes, *settings, **place)}
    # The boxes of the other levels must get zeros, for which a map of one pixel is enough.
    maps = [ddx.new_zeros(*ddx.shape[:2], 1, 1)] * len(saved.scales)
    maps[saved.level] = ddx
    maps += [None] * (op.MOST_LEVELS - len(maps))
    levels = (saved.scales, saved.sampling_ratio, saved.canonical)
    return {"dy": op.multi_scale_roi_align(*maps, *boxes, *levels, **place)}
