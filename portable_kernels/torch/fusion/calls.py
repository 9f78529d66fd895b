"""What a rewritten `forward` calls. Each takes the kernels, or else the statements' own steps."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from portable_kernels.backends.arrays import torch_internals
from portable_kernels.ops.norm import fused, op
from portable_kernels.torch import derived, fallback, norm_sizes
from portable_kernels.torch.group_norm import (
    GroupNorm,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    is_channels_last,
)
from portable_kernels.torch.norm import LayerNorm, RMSNorm, RowNorm

_MODULES = {RMSNorm, LayerNorm, GroupNorm, InstanceNorm1d, InstanceNorm2d, InstanceNorm3d}
_CONVOLUTIONS = (nn.Conv2d, nn.Conv3d)


def is_silu(step: Any) -> bool:
    """Whether this is torch's function or its module."""
    return step is functional.silu or type(step) is nn.SiLU


def activated(norm: Any, activation: Any, x: Any, block: Any, keeps_layout: bool | None) -> Any:
    """`activation(norm(x))`. `keeps_layout` says whether channels-last may stay so.

    With None it may if the block's convolutions are channels-last, since they make it so again.
    """
    is_function = activation is functional.silu
    if (
        _is_fusable(norm, "_with_silu", x)
        and is_silu(activation)
        and (is_function or _is_unseen(activation))
    ):
        if keeps_layout is None:
            weights = [
                own._parameters.get("weight")
                for own in block._modules.values()
                if isinstance(own, _CONVOLUTIONS)
            ]
            keeps_layout = any(
                w is not None and is_channels_last(w) and not w.is_contiguous() for w in weights
            )
        if (y := norm._with_silu(x, keeps_layout)) is not None:
            return y
    return activation(norm(x))


def modulated(norm: Any, x: Any, scale: Any, shift: Any) -> Any:
    """`norm(x) * (1 + scale) + shift`."""
    if own := _row_norm(norm, x, scale, shift):
        tensors = (x, own.weight, own.bias, scale, shift)
        is_training = fallback.is_training(*tensors)

        def kernels(device: str | None) -> Any:
            rows, by, to = x, scale, shift
            if is_training:  # the caller may go on to change what torch would not have kept
                rows, by, to = x if own.saves_input else x.clone(), scale.clone(), shift.clone()
            settings = (own.centre, -1, None, own.eps, "inside_sqrt", True, own.weight_offset)
            return fused.fused_norm(
                rows, own.weight, own.bias, by, to, None, *settings, device=device
            )

        is_wanted = norm_sizes.beats_modulated(x, is_training) or fallback.is_forced()
        if is_wanted and (y := fallback.attempt(kernels, tensors)) is not None:
            return y
    return norm(x) * (1 + scale) + shift


def added(norm: Any, a: Any, b: Any, is_private: bool) -> tuple[Any, Any]:
    """`a + b` and its norm.

    The kernels keep the sum for the backward pass, and the norm's gradient bypasses it.
    So in training it must be private: nothing may change it, or ask for its gradient.
    """
    if (own := _row_norm(norm, a, b)) and a.shape == b.shape and b.is_contiguous():
        tensors = (a, b, own.weight, own.bias)
        is_training = fallback.is_training(*tensors)

        def kernels(device: str | None) -> Any:
            if own.centre or own.weight_offset or own.bias is not None:
                settings = (own.eps, own.weight_offset, own.centre)
                return fused.add_layer_norm(*tensors, *settings, device=device)
            return op.add_rms_norm(a, b, own.weight, eps=own.eps, device=device)

        is_wanted = (is_private or not is_training) and (
            _gains(own, a, is_training) or fallback.is_forced()
        )
        if is_wanted and (results := fallback.attempt(kernels, tensors)) is not None:
            return results[1], results[0]
    total = a + b
    return total, norm(total)


def _gains(own: RowNorm, x: Any, is_training: bool) -> bool:
    if own.is_fused:
        return norm_sizes.beats_fused(x, x.shape[-1], is_training)
    return norm_sizes.beats_composed(x)


def _row_norm(norm: Any, x: Any, *others: Any) -> RowNorm | None:
    """What the layer computes, if it can be fused with a step on these other tensors."""
    if not (_is_fusable(norm, "_as_row_norm", x) and x.is_contiguous()):
        return None
    are_alike = all(type(own) is torch.Tensor and own.dtype == x.dtype for own in others)
    found: RowNorm | None = norm._as_row_norm(x) if are_alike else None
    return found


def _is_fusable(norm: Any, method: str, x: Any) -> bool:
    """A user's subclass of the library's modules inherits the method, but may compute anything."""
    if type(x) is not torch.Tensor or not fallback.is_eager() or norm_sizes.is_small_on_cpu(x):
        return False
    kind = type(norm)
    is_own = kind in _MODULES or derived.original_of(kind)
    return bool(is_own) and hasattr(kind, method) and not x.is_nested and _is_unseen(norm)


def _is_unseen(layer: Any) -> bool:
    """Whether nothing would notice that the layer is not called."""
    is_plain = type(layer).__call__ is nn.Module.__call__ and "forward" not in vars(layer)
    return is_plain and not (layer._modules or torch_internals.has_hooks(layer))
