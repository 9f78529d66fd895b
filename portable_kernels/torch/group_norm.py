"""The modules that normalise channels or groups of them, and the calls that take the kernels."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from portable_kernels.backends.arrays import torch_internals
from portable_kernels.ops.norm.fused import group_norm
from portable_kernels.torch import fallback, norm_sizes
from portable_kernels.torch.norm import autocast, is_left_to_torch

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class GroupNorm(nn.GroupNorm):  # type: ignore[misc]
    """`torch.nn.GroupNorm` on the library's kernels."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Normalises each group of the channels, which are the second axis."""
        weight, bias = self.weight, self.bias
        if not torch.jit.is_scripting():
            y = _on_kernels(input, self.num_groups, weight, bias, self.eps)
            if y is not None:
                return y
        return functional.group_norm(input, self.num_groups, weight, bias, self.eps)

    def _with_silu(self, x: Any, keeps_layout: bool) -> Any:
        """SiLU of the result, or None if the call falls back."""
        arguments = (x, self.num_groups, self.weight, self.bias, self.eps)
        return _on_kernels(*arguments, "silu", keeps_layout)


class _InstanceNorm:
    """Torch's `forward` checks the input, gives it a batch's axis, and calls the first method."""

    def _apply_instance_norm(self: Any, input: torch.Tensor) -> torch.Tensor:
        weight, bias = self.weight, self.bias
        if not torch.jit.is_scripting():
            y = self._on_kernels(input, weight, bias, None)
            if y is not None:
                return y
        uses_input = self.training or not self.track_running_stats
        momentum = self.momentum if self.momentum is not None else 0.0
        return functional.instance_norm(
            input, self.running_mean, self.running_var, weight, bias, uses_input, momentum, self.eps
        )

    def _on_kernels(self: Any, x: Any, weight: Any, bias: Any, activation: str | None) -> Any:
        if (
            not isinstance(x, torch.Tensor)
            or self.track_running_stats
            or self.running_mean is not None
        ):
            return None
        return _on_kernels(x, x.shape[1], weight, bias, self.eps, activation, is_instance=True)

    def _with_silu(self: Any, x: Any, keeps_layout: bool) -> Any:
        """SiLU of the result, or None if the call falls back."""
        is_usual = x.ndim == self._get_no_batch_dim() + 1 and x.shape[1] == self.num_features
        return self._on_kernels(x, self.weight, self.bias, "silu") if is_usual else None


class InstanceNorm1d(_InstanceNorm, nn.InstanceNorm1d):  # type: ignore[misc]
    """`torch.nn.InstanceNorm1d` on the library's kernels, unless it keeps running statistics."""


class InstanceNorm2d(_InstanceNorm, nn.InstanceNorm2d):  # type: ignore[misc]
    """`torch.nn.InstanceNorm2d` on the library's kernels, unless it keeps running statistics."""


class InstanceNorm3d(_InstanceNorm, nn.InstanceNorm3d):  # type: ignore[misc]
    """`torch.nn.InstanceNorm3d` on the library's kernels, unless it keeps running statistics."""


def is_channels_last(x: Any) -> bool:
    """Of images or of volumes. Torch goes by the batch's stride even for a batch of one."""
    is_last = x.ndim in _CHANNELS_LAST and x.is_contiguous(memory_format=_CHANNELS_LAST[x.ndim])
    return is_last and x.stride(0) * len(x) == x.numel()


def _on_kernels(
    x: Any,
    groups: int,
    weight: Any,
    bias: Any,
    eps: float,
    activation: str | None = None,
    keeps_layout: bool = False,
    is_instance: bool = False,
) -> Any:
    """The result in torch's layout, or None if the call falls back."""

    def is_faster(x: Any) -> bool:
        kind = "instance" if is_instance else activation or "group"
        is_training = fallback.is_training(x, weight, bias)
        return not is_left_to_torch() and norm_sizes.beats_group_norm(x, is_training, kind)

    if not (fallback.is_wanted(x, is_faster) and _is_usual(x, groups, weight, bias, eps)):
        return None
    if is_instance and x.numel() == x.shape[0] * groups:  # which torch refuses
        return None

    def kernels(device: str | None) -> Any:
        own = x if is_instance else autocast(x)
        if not (keeps_layout and is_channels_last(own)):
            # Only torch's group norm on a CPU keeps channels-last.
            is_kept = own.is_cpu and not is_instance
            layout = torch_internals.suggested_format(own) if is_kept else torch.contiguous_format
            own = own.contiguous(memory_format=layout)
        return group_norm(own, weight, bias, groups, eps, activation, device=device)

    return fallback.attempt(kernels, (x, weight, bias))


def _is_usual(x: Any, groups: int, weight: Any, bias: Any, eps: float) -> bool:
    """Torch has errors of its own for other calls, and takes a negative eps."""
    if (
        x.is_nested
        or x.ndim < 2
        or x.dtype not in fallback.FLOATS
        or eps < 0
        or x.shape[1] % groups
    ):
        return False
    if x.numel() <= groups:  # a single value in each group, or none
        return False
    for own in (weight, bias):
        if own is not None and not (own.shape == (x.shape[1],) and _may_mix(x, own.dtype)):
            return False
    return True


def _may_mix(x: Any, dtype: Any) -> bool:
    """Torch takes float32 parameters beside halves on a CPU, and under autocast."""
    if dtype == x.dtype:
        return True
    is_wider = dtype == torch.float32 and x.element_size() == 2
    return is_wider and bool(x.is_cpu or torch.is_autocast_enabled(x.device.type))
