"""The complex convolution's arguments, for the options of `plan` and for `cases.toml`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from portable_kernels.core.case import Case, Flags, Shape, StandIns, read_cases
from portable_kernels.ops.complex_conv import geometry
from portable_kernels.ops.complex_conv.geometry import FORMS, Form
from portable_kernels.planning.layout import Spec

FULL_SIZE = 2**26
"""The budget from which a case has its listed shape. Below it, the batch and the image shrink."""
_SMALL_BATCH = 2


def flags_of(form: Form) -> Flags:
    """The function that makes this convolution's stand-ins."""

    def stand_ins(
        shape: Shape,
        dtype: str,
        backward: bool,
        *,
        out_channels: Annotated[int | None, "As many as x has, if left out"] = None,
        kernel_size: Annotated[Sequence[int], "As in 3 or 1,7"] = (3,),
        stride: Sequence[int] = (1,),
        padding: Annotated[Sequence[int] | str, "Numbers, same or valid"] = (0,),
        output_padding: Annotated[Sequence[int], "Of a transposed convolution"] = (0,),
        dilation: Sequence[int] = (1,),
        groups: int = 1,
        precision: Annotated[str, "float32 or tf32"] = "float32",
        channels_last: Annotated[bool, "The layout of x"] = False,
    ) -> StandIns:
        """The input, for the backward pass the result's gradient, and the weight."""
        keywords: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation}
        keywords |= {"groups": groups, "precision": precision}
        if form.is_transposed or any(output_padding):
            keywords["output_padding"] = output_padding
        settings = geometry.check_settings(form, **keywords)
        geometry.check_rank(shape, form.rank)
        inputs = shape[-form.rank - 1]
        outputs = inputs if out_channels is None else out_channels
        first, second = (inputs, outputs) if form.is_transposed else (outputs, inputs)
        taps = geometry.check_sizes("--kernel-size", kernel_size, form.rank, 1)
        weight = (first, second // groups, *taps)
        y = geometry.result_shape(shape, weight, settings)
        shapes = [shape, y, weight] if backward else [shape, weight]
        whole = {"float32": "complex64", "float64": "complex128"}.get(dtype, dtype)
        specs = [
            Spec(s, whole, channels_last=channels_last and len(s) == len(weight)) for s in shapes
        ]
        return specs, keywords

    return stand_ins


@dataclass(frozen=True)
class ConvCase(Case):
    """`pattern` is the input's whole shape. `dtypes` names the types of the parts."""

    outputs: int = 0
    kernel: int | Shape = 0
    channels_last: bool = False
    small_image: int = 14
    """Its image shrinks to about as many pixels as a square of this side."""

    @property
    def form(self) -> Form:
        """That of its operator."""
        return next(form for form in FORMS if form.name == self.forward_op)

    def shape(self, dtype: str, size: int) -> Shape:
        batch, channels, *image = super().shape(dtype, size)
        if size >= FULL_SIZE:
            return batch, channels, *image
        side = math.ceil(self.small_image ** (2 / len(image)))
        return min(batch, _SMALL_BATCH), channels, *(min(n, side) for n in image)

    def specs(self, dtype: str, size: int) -> list[Spec]:
        return flags_of(self.form)(
            self.shape(dtype, size),
            dtype,
            self.is_backward,
            out_channels=self.outputs,
            kernel_size=self.kernel,
            channels_last=self.channels_last,
            **self.keywords,
        )[0]


CASES = read_cases(__package__, ConvCase)
