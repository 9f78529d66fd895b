"""The arguments of the normalisations' cases, which are in `cases.toml`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.accuracy import error, quantised_error
from portable_kernels.core.case import Case, Shape, read_cases
from portable_kernels.planning.layout import DTYPES, Spec


@dataclass(frozen=True)
class NormCase(Case):
    """A case whose arrays of rows may be channels-last, or whose sum may be float32."""

    channels_last: bool = False
    wide_sum: bool = False

    def specs(self, dtype: str, size: int) -> list[Spec]:
        shapes = self.shapes(self.shape(dtype, size), self.keywords)
        # These are the places of the residual, or of the sum and its gradient.
        wide = ((0, 2) if self.is_backward else (1,)) if self.wide_sum else ()
        wider = "float32" if DTYPES[dtype].itemsize == 2 else dtype
        return [
            Spec(
                own,
                wider if k in wide else dtype,
                channels_last=self.channels_last and own == shapes[0],
            )
            for k, own in enumerate(shapes)
        ]

    def arguments(self, dtype: str, size: int, random: Any) -> list[NDArray[Any]]:
        pairs = zip(super().arguments(dtype, size, random), self.specs(dtype, size), strict=True)
        return [array.astype(spec.dtype, copy=False) for array, spec in pairs]

    def error(self, found: Sequence[Any], wanted: Sequence[Any]) -> float:
        if self.op != "rms_norm_quant":
            return super().error(found, wanted)
        return max(quantised_error(found[0], wanted[0]), error((*found[1:],), (*wanted[1:],)))


def _fused_shapes(x: Shape, keywords: Mapping[str, Any]) -> list[Shape]:
    """A weight spans the normalised axes, and a scale has a row for each item of the batch."""
    axes = keywords.get("axes", [len(x) - 1])
    weight = tuple(np.where([k in axes for k in range(len(x))], x, 1).tolist()[min(axes) :])
    scale = tuple(size if axis in (0, len(x) - 1) else 1 for axis, size in enumerate(x))
    shapes = {"weight": weight, "bias": weight, "scale": scale, "shift": scale, "gate": x}
    return [shapes.get(name, x) for name in keywords["given"].split()]


def _shapes(op: str, x: Shape, keywords: Mapping[str, Any]) -> list[Shape]:
    weight, forward = x[keywords.get("axis", -1) :], op.removesuffix("_backward")
    others = (
        _fused_shapes(x, keywords)
        if forward == "fused_norm"
        else {
            "rms_norm": [weight],
            "rms_norm_quant": [weight],
            "add_rms_norm": [x, weight],
            "layer_norm": [weight, weight],
            "add_layer_norm": [x, weight, weight] if keywords.get("centre", True) else [x, weight],
            "group_norm": [x[1:2], x[1:2]],
            "mvn": [],
        }[forward]
    )
    # A backward pass takes dy second, and the sum's gradient in place of a residual.
    return [x, x, *others] if op.endswith("_backward") else [x, *others]


CASES = {
    op: [replace(case, shapes=partial(_shapes, op)) for case in cases]
    for op, cases in read_cases(__package__, NormCase).items()
}
