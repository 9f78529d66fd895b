"""torchvision as a peer for roi_align."""

import torchvision
from torchvision.ops import MultiScaleRoIAlign, roi_align

VERSION = str(torchvision.__version__)

__all__ = ["VERSION", "MultiScaleRoIAlign", "roi_align"]
