"""The roi_align modules, and the calls in which they take the kernels.

Where torchvision loads, its modules are the base classes, since its detection models test for them.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import nn

from portable_kernels.errors import InputError
from portable_kernels.ops.roi_align import api, arguments
from portable_kernels.ops.roi_align.op import MOST_LEVELS
from portable_kernels.torch import fallback

try:
    from torchvision.ops import MultiScaleRoIAlign as _PyramidBase
    from torchvision.ops import RoIAlign as _Base
    from torchvision.ops.poolers import LevelMapper
except (ImportError, RuntimeError, OSError):  # the last two if it was built for another torch
    _Base = _PyramidBase = nn.Module

HAS_TORCHVISION = _Base is not nn.Module
# The result's elements from which the kernels win: without and with a gradient.
_LEAST_ON_GPU, _LEAST_ON_CPU = (2**21, 2**22), (2**12, 2**16)
_MANY_NUMBERS = 256  # of boxes, from which any CPU runtime wins


def _forward_of(base: Any) -> Any:
    """A copy under another name, since TorchScript has no `super()`."""
    copy = FunctionType(base.forward.__code__, base.forward.__globals__, "_replaced_forward")
    copy.__annotations__ = base.forward.__annotations__
    return copy


class RoIAlign(_Base):  # type: ignore[misc]
    """`torchvision.ops.RoIAlign` on the library's kernels."""

    _replaced_forward = _forward_of(_Base)

    def __init__(
        self,
        output_size: int | Sequence[int],
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = False,
    ) -> None:
        nn.Module.__init__(self)
        self.output_size, self.spatial_scale = output_size, spatial_scale
        self.sampling_ratio, self.aligned = sampling_ratio, aligned

    def forward(self, input: torch.Tensor, rois: torch.Tensor | list[torch.Tensor]) -> torch.Tensor:
        """Pools `rois`, which are `[K, 5]` or a list with an `[L, 4]` for each image."""
        if not torch.jit.is_scripting():
            y = self._on_kernels(input, rois)
            if y is not None:
                return y
        return self._replaced_forward(input, rois)

    def _on_kernels(self, x: Any, rois: Any) -> Any:
        """The result, or None if the call falls back."""
        parts = list(rois) if isinstance(rois, list | tuple) else [rois]

        def kernels(device: str | None) -> Any:
            settings = (self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned)
            return api.roi_align(x, rois, *settings, device=device)

        if not HAS_TORCHVISION and not isinstance(x, torch.Tensor):
            raise InputError(f"input is a {type(x).__name__}; a module takes a torch tensor")
        return _chosen(kernels, [x], parts, lambda x: self._is_faster(x, parts))

    def _is_faster(self, x: Any, boxes: Sequence[Any]) -> bool:
        """For a few boxes, the host's time or the clearing of the map's gradient decides."""
        if _is_indirect() or torch.are_deterministic_algorithms_enabled() or x.ndim != 4:
            return True
        size = self.output_size
        bins = math.prod(size) if isinstance(size, Sequence) else size * size
        least = (_LEAST_ON_CPU if x.is_cpu else _LEAST_ON_GPU)[fallback.is_training(x)]
        return bool(sum(part.numel() // 4 for part in boxes) * x.shape[1] * bins >= least)

    def extra_repr(self) -> str:
        """The constructor's arguments."""
        return f"{self.output_size}, {self.spatial_scale}, {self.sampling_ratio}, {self.aligned}"


class MultiScaleRoIAlign(_PyramidBase):  # type: ignore[misc]
    """`torchvision.ops.MultiScaleRoIAlign`, with each box's level found on the device."""

    _replaced_forward = _forward_of(_PyramidBase)

    def __init__(
        self,
        featmap_names: Sequence[str],
        output_size: int | Sequence[int],
        sampling_ratio: int,
        *,
        canonical_scale: int = 224,
        canonical_level: int = 4,
    ) -> None:
        nn.Module.__init__(self)
        self.featmap_names = featmap_names
        self.output_size = arguments.check_output_size(output_size)
        self.sampling_ratio = arguments.check_ratio(sampling_ratio)
        self.canonical_scale, self.canonical_level = canonical_scale, canonical_level
        self.scales: list[float] | None = None
        """Of the maps. As in torchvision, the first call finds them and later ones keep them."""
        self.map_levels: Any = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of version 1 has scales without their `map_levels`."""
        super().__setstate__(state)
        if state.get("map_levels") is None:
            self.map_levels = self.scales and _usual_levels(self)

    def forward(
        self,
        x: dict[str, torch.Tensor],
        boxes: list[torch.Tensor],
        image_shapes: list[tuple[int, int]],
    ) -> torch.Tensor:
        """Pools from those maps of `x` that are named, which must come finest first.

        `boxes` has an `[L, 4]` for each image, in its own pixels; `image_shapes` has its size.
        """
        if not torch.jit.is_scripting():
            y = self._on_kernels(x, boxes, image_shapes)
            if y is not None:
                return y
        return self._replaced_forward(x, boxes, image_shapes)

    def _on_kernels(self, x: Any, boxes: Any, image_shapes: Sequence[Sequence[int]]) -> Any:
        """The result, or None if the call falls back."""
        if isinstance(x, torch.fx.Proxy):
            return None
        if not isinstance(x, Mapping):
            raise InputError(f"x is a {type(x).__name__}; pass a dict of feature maps by name")
        maps = [tensor for name, tensor in x.items() if name in self.featmap_names]
        if not maps or (len(maps) > MOST_LEVELS and not HAS_TORCHVISION):
            raise InputError(
                f"x has the keys {list(x)}; from 1 to {MOST_LEVELS} of them must be among "
                f"featmap_names={self.featmap_names}"
            )
        if len(maps) > MOST_LEVELS or not has_usual_levels(self):
            return None
        parts = list(boxes) if isinstance(boxes, list | tuple) else [boxes]
        return _chosen(
            lambda device: self._pooled(maps, boxes, image_shapes, device), maps, parts, _always
        )

    def _pooled(self, maps: Sequence[Any], boxes: Any, image_shapes: Any, device: Any) -> Any:
        if not all(isinstance(tensor, torch.Tensor) and tensor.ndim == 4 for tensor in maps):
            raise InputError("each named map of x must be a tensor of shape [N, C, H, W]")
        if self.scales is None or (self.map_levels is None and HAS_TORCHVISION):
            self.scales = _scales_of(maps, image_shapes)
            self.map_levels = _usual_levels(self)
        if len(self.scales) != len(maps):
            raise InputError(
                f"x has {len(maps)} of the named maps, and .scales is for {len(self.scales)}; set "
                ".scales to None if the maps have changed"
            )
        dtype = maps[0].dtype  # autocast may have given them several
        return api.multi_scale_roi_align(
            *[tensor if tensor.dtype == dtype else tensor.to(dtype) for tensor in maps],
            boxes,
            output_size=self.output_size,
            scales=self.scales,
            sampling_ratio=self.sampling_ratio,
            canonical=(self.canonical_scale, self.canonical_level),
            device=device,
        )

    def extra_repr(self) -> str:
        """The constructor's arguments."""
        return f"{self.featmap_names}, {self.output_size}, {self.sampling_ratio}"


def _chosen(
    kernels: Callable[[str | None], Any],
    maps: Sequence[Any],
    boxes: Sequence[Any],
    is_faster: Callable[[Any], bool],
) -> Any:
    """The result of the kernels, or None if the call falls back."""
    x = maps[0]
    if not HAS_TORCHVISION:
        return kernels(fallback.own_device(x))
    if not isinstance(x, torch.Tensor) or x.dtype not in fallback.FLOATS:
        return None
    is_needed = _is_beyond_torchvision(x, boxes)
    if not (is_needed or fallback.is_wanted(x, is_faster)):
        return None
    tensors = [part for part in boxes if isinstance(part, torch.Tensor)]
    on_any_cpu = (
        is_needed or _is_indirect() or sum(part.numel() for part in tensors) >= _MANY_NUMBERS
    )
    return fallback.attempt(kernels, [*maps, *tensors], on_any_cpu)


def _is_beyond_torchvision(x: Any, boxes: Sequence[Any]) -> bool:
    """Its operator lacks bfloat16, and outside autocast wants boxes of the map's dtype."""
    if not boxes or not all(isinstance(part, torch.Tensor) for part in boxes):
        return True
    is_unusual = x.dtype == torch.bfloat16 or any(part.dtype != x.dtype for part in boxes)
    return is_unusual and not x.is_meta and not torch.is_autocast_enabled(x.device.type)


def _is_indirect() -> bool:
    """Whether the call is compiled or transformed, where the number of boxes may be unknown."""
    return torch.compiler.is_compiling() or fallback.is_transformed()


def _always(_: Any) -> bool:
    return True


def _scales_of(maps: Sequence[Any], image_shapes: Sequence[Sequence[int]]) -> list[float]:
    """For each map, the power of two nearest to its height over the tallest image's."""
    tallest = max([int(shape[0]) for shape in image_shapes], default=0)
    heights = [int(tensor.shape[2]) for tensor in maps]
    if min(tallest, *heights) <= 0:
        raise InputError(
            f"image_shapes={image_shapes} must have each image's (height, width), and no map may "
            f"be empty; their heights are {heights}"
        )
    return [2.0 ** round(math.log2(height / tallest)) for height in heights]


def _usual_levels(layer: Any) -> Any:
    """The `map_levels` that torchvision makes for the layer's scales."""
    if not HAS_TORCHVISION:
        return None
    ends = [int(-math.log2(scale)) for scale in (layer.scales[0], layer.scales[-1])]
    return LevelMapper(*ends, layer.canonical_scale, layer.canonical_level)


def has_usual_levels(layer: Any) -> bool:
    """Whether the layer assigns levels as its constructor's arguments say."""
    if (mapper := layer.map_levels) is None or layer.scales is None:
        return True
    if type(mapper) is not LevelMapper:
        return False
    usual, names = _usual_levels(layer), ("k_min", "k_max", "s0", "lvl0", "eps")
    return all(getattr(mapper, name) == getattr(usual, name) for name in names)
