"""Brings the arguments of roi_align on tensors into the form that a torch operator takes."""

from typing import Any

import torch

from portable_kernels.backends.arrays import torch_internals
from portable_kernels.backends.arrays.operands import describe
from portable_kernels.backends.choice import check_one_device
from portable_kernels.core.arguments import check_flag, check_word
from portable_kernels.errors import InputError
from portable_kernels.ops.roi_align import arguments
from portable_kernels.ops.roi_align.boxes import check_shape, describe_boxes
from portable_kernels.ops.roi_align.planner.problem import MODES


def plain_settings(scale: Any, ratio: Any, aligned: Any, mode: Any) -> tuple[Any, ...]:
    """As Python's own types. Those that `torch.compile` traces are checked later."""
    if torch.compiler.is_compiling():
        return scale, ratio, aligned, mode
    scale, ratio = arguments.check_scale(scale), arguments.check_ratio(ratio)
    return scale, ratio, check_flag("aligned", aligned), check_word("mode", mode, MODES)


def pair(output_size: Any) -> list[int]:
    """The height and the width."""
    if not torch.compiler.is_compiling():
        return list(arguments.check_output_size(output_size))
    return list(output_size) if isinstance(output_size, list | tuple) else [output_size] * 2


def joined(boxes: Any, input: Any, scale: float) -> tuple[Any, list[int] | None]:
    """One array, and for a list of tensors the number of its rows that each image has."""
    if not isinstance(boxes, list | tuple):
        return _detached(boxes), None
    if not all(isinstance(part, torch.Tensor) for part in boxes):
        x = describe("input", input)
        arguments.check_rank("input", x.shape)
        found = describe_boxes(boxes, None, x, x.shape[0], scale).operands
        if "boxes" not in found:
            raise InputError(f"boxes mixes kinds of arrays; make each a tensor on {input.device}")
        return found["boxes"].array, None
    if not boxes:
        return input.new_empty((0, 4)), []
    is_traced = torch.jit.is_tracing()
    for image, part in enumerate(boxes):
        if not is_traced:
            check_shape(f"boxes[{image}]", part.shape, 4)
        if part.device != input.device:
            check_one_device({"input": input, f"boxes[{image}]": part})
    if is_traced or any(part.dtype != boxes[0].dtype for part in boxes):
        # Left to itself, torch might promote them to a half type.
        boxes = [part.to(torch.promote_types(input.dtype, torch.float32)) for part in boxes]
    if is_traced:  # it cannot record a list of sizes
        rows = [torch.nn.functional.pad(part, (1, 0), value=k) for k, part in enumerate(boxes)]
        return torch.cat(rows), None
    # As torchvision does, a backward pass keeps a copy of listed boxes.
    whole = boxes[0] if len(boxes) == 1 and not torch.is_grad_enabled() else torch.cat(list(boxes))
    return _detached(whole), [part.shape[0] for part in boxes]


def _detached(boxes: Any) -> Any:
    """Boxes get no gradient. Where a tangent may come they stay attached, so it is refused."""
    if not (isinstance(boxes, torch.Tensor) and boxes.requires_grad):
        return boxes
    is_recorded = torch.jit.is_tracing() or torch_internals.is_exporting()
    return boxes if is_recorded or torch_internals.is_in_forward_mode() else boxes.detach()
