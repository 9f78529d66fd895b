"""Which of torchvision's layers the roi_align modules replace."""

from typing import Any

from portable_kernels.ops.roi_align.op import MOST_LEVELS
from portable_kernels.torch.roi_align import (
    HAS_TORCHVISION,
    MultiScaleRoIAlign,
    RoIAlign,
    has_usual_levels,
)

OWN = (RoIAlign, MultiScaleRoIAlign)
_Base, _PyramidBase = (kind.__bases__[0] for kind in OWN)


def replacement(layer: Any, kind: type) -> type | str | None:
    """The class that the layer can become, or why there is none. None if it is of another kind."""
    if not HAS_TORCHVISION or not issubclass(kind, _Base | _PyramidBase):
        return None
    if kind is not _PyramidBase:
        subclass = f"{kind.__name__} is a subclass, which may compute something else"
        return RoIAlign if kind is _Base else subclass
    if len(layer.featmap_names) > MOST_LEVELS:
        return f"it has more than {MOST_LEVELS} feature maps"
    return MultiScaleRoIAlign if has_usual_levels(layer) else "its map_levels was changed"


def adopt(layer: Any, original: type) -> None:
    """The layer has all that it needs."""


def release(layer: Any) -> Any:
    """The layer's original class."""
    if not HAS_TORCHVISION:
        return None
    return _Base if isinstance(layer, RoIAlign) else _PyramidBase
