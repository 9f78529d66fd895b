"""Results for tracing, with the strides that the kernels' own results have."""

from itertools import pairwise
from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from portable_kernels.planning.layout import Layout


def like(x: Any) -> Any:
    """A tensor without gaps whose axes lie in memory as those of x do."""
    result = x.new_empty(x.shape)
    # These usual cases add no guard on the sizes, and work for sizes that depend on data.
    is_packed = (a == b for a, b in zip(result.stride(), x.stride(), strict=True))
    is_ordered = (outer >= inner for outer, inner in pairwise(x.stride()))
    if all(map(statically_known_true, is_packed)) or all(map(statically_known_true, is_ordered)):
        return result
    return x.new_empty_strided(x.shape, Layout(x.shape, x.stride(), "").compacted().strides)


def gradient_of(parameter: Any, wanted: bool, x: Any) -> Any:
    """A contiguous tensor, or the empty one that stands for a gradient that is not computed."""
    return (
        parameter.new_empty(parameter.shape) if wanted and parameter is not None else x.new_empty(0)
    )
