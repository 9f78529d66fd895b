"""What a rewritten `forward` calls. Each takes the kernels, or else the statements' own steps."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from portable_kernels.backends.arrays import torch_internals
from portable_kernels.ops.norm import fused, op
from portable_kernels.torch import fallback, norm_sizes

_CONVOLUTIONS = (nn.Conv2d, nn.Conv3d)


def is_silu(step: Any) -> bool:
    """Whether this is torch's function or its module."""
    return step is functional.silu or type(step) is nn.SiLU


def activated(norm: Any, activation: Any, x: Any, block: Any) -> Any:
    """`activation(norm(x))`. Channels-last stays so in a block that has a convolution."""
    is_function = activation is functional.silu
    if _is_unseen(norm, "_with_silu", x) and is_silu(activation):
        has_convolution = any(isinstance(own, _CONVOLUTIONS) for own in block._modules.values())
        is_unseen = is_function or _is_unseen(activation, "forward", x)
        if is_unseen and (y := norm._with_silu(x, has_convolution)) is not None:
            return y
    return activation(norm(x))


def modulated(norm: Any, x: Any, scale: Any, shift: Any) -> Any:
    """`norm(x) * (1 + scale) + shift`."""
    if _is_unseen(norm, "_as_row_norm", x) and _are_alike(x, scale, shift) and x.is_contiguous():
        own = norm._as_row_norm(x)
        tensors = (x, scale, shift, own.weight, own.bias) if own else ()
        is_training = fallback.is_training(*tensors)
        if own and (fallback.is_forced() or norm_sizes.beats_modulated(x, is_training)):

            def kernels(device: str | None) -> Any:
                # The backward pass must not see a later change in place that torch's would not.
                rows = x.clone() if is_training and not own.saves_input else x
                others = [t.clone() for t in (scale, shift)] if is_training else (scale, shift)
                settings = (own.centre, -1, None, own.eps, "inside_sqrt", True, own.weight_offset)
                return fused.fused_norm(
                    rows, own.weight, own.bias, *others, None, *settings, device=device
                )

            if (y := fallback.attempt(kernels, tensors)) is not None:
                return y
    return norm(x) * (1 + scale) + shift


def added(norm: Any, a: Any, b: Any, stays: bool) -> tuple[Any, Any]:
    """`a + b` and its norm. If the sum `stays` as it is, the backward pass may rely on it."""
    if _is_unseen(norm, "_as_row_norm", a) and _are_alike(a, b) and a.shape == b.shape:
        own = norm._as_row_norm(a) if a.is_contiguous() and b.is_contiguous() else None
        tensors = (a, b, own.weight, own.bias) if own else ()
        is_training = fallback.is_training(*tensors)
        if own and (stays or own.saves_input or not is_training) and _gains(own, a, is_training):

            def kernels(device: str | None) -> Any:
                if own.centre or own.weight_offset or own.bias is not None:
                    settings = (own.eps, own.weight_offset, own.centre)
                    return fused.add_layer_norm(*tensors, *settings, device=device)
                return op.add_rms_norm(a, b, own.weight, eps=own.eps, device=device)

            if (results := fallback.attempt(kernels, tensors)) is not None:
                return results[1], results[0]
    total = a + b
    return total, norm(total)


def _gains(own: Any, x: Any, is_training: bool) -> bool:
    if fallback.is_forced():
        return True
    return (
        norm_sizes.beats_fused(x, x.shape[-1], is_training)
        if own.is_fused
        else norm_sizes.beats_composed(x)
    )


def _is_unseen(layer: Any, method: str, x: Any) -> bool:
    """Whether the layer has that method, and nothing would notice that it is not called."""
    if type(x) is not torch.Tensor or not fallback.is_eager() or norm_sizes.is_small_on_cpu(x):
        return False
    if not hasattr(type(layer), method):
        return False
    return not (
        x.is_nested
        or "forward" in vars(layer)
        or layer._modules
        or torch_internals.has_hooks(layer)
    )


def _are_alike(x: Any, *others: Any) -> bool:
    return all(type(own) is torch.Tensor and own.dtype == x.dtype for own in others)
