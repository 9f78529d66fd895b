"""What the tests of roi_align share: maps, awkward boxes, and runs between guard bands."""

import harness
import numpy as np

from portable_kernels.ops.roi_align import reference

__all__ = ["reference"]


def feature_map(shape, dtype="float32", channels_last=False):
    x = harness.random(shape, dtype)
    return x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2) if channels_last else x


def random_boxes(shape, count, seed=0):
    """Their corners lie in and around the map, and one in five has them the wrong way round."""
    random, (images, _, height, width) = np.random.default_rng(seed), shape
    corners = random.uniform(-0.2, 1.2, (count, 2, 2)) * (width, height)
    corners[count // 5 :].sort(axis=1)
    boxes = np.column_stack([random.integers(images, size=count), corners.reshape(-1, 4)])
    return boxes.astype(np.float32)


def edge_boxes(shape, count=10):
    """Boxes at which the result jumps, or the kernels change path, and `count` random ones."""
    images, _, h, w = shape
    corners = [
        (0, 0, w, h),
        (1, 1, 1, 1),
        (0.3, 0.4, 0.5, 0.45),
        (w - 1, h - 1, w + 1, h + 1),  # samples on the last position that counts
        (-2, -2, 0, 0),  # and on the first
        (0, 0, 21, 42),  # whole multiples of the usual numbers of bins
        (-7, -14, 14, 7),
        (-3 * w, -2 * h, 4 * w, 5 * h),
        (w + 5, h + 5, w + 9, h + 9),
        (-9, 1, -4, 3),
        (w - 2, h - 2, 1, 1),
    ]
    fixed = [(number % images, *box) for number, box in enumerate(corners)]
    return np.concatenate([np.array(fixed, np.float32), random_boxes(shape, count)])


def gradient(x, boxes, bins):
    return harness.random((len(boxes), x.shape[1], *np.broadcast_to(bins, 2)), x.dtype.name, 1)


def verify(x, boxes, bins, device, **keywords):
    harness.verify("roi_align", [x, boxes], device, output_size=bins, **keywords)


def verify_backward(x, boxes, bins, device, **keywords):
    arrays = [x, gradient(x, boxes, bins), boxes]
    harness.verify_backward("roi_align_backward", arrays, device, output_size=bins, **keywords)
