"""The normalisation modules, and the calls in which they take the kernels."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

from portable_kernels.backends.arrays import torch_internals
from portable_kernels.core.parameters import as_list
from portable_kernels.errors import InputError
from portable_kernels.ops.norm.op import layer_norm, mvn, rms_norm
from portable_kernels.torch import fallback, norm_sizes

_HALVES = (torch.float16, torch.bfloat16)
_AUTOCAST_WIDENS_RMS_NORM = torch.__version__ >= "2.12"
_FLOAT32_EPS, _FLOAT64_EPS = 2.0**-23, 2.0**-52


class RowNorm(NamedTuple):
    """What a layer computes for some x, if that is a norm of the last axis in the dtype of x.

    A layer's `_as_row_norm(x)` gives one, or else None. A block can then fuse the layer.
    """

    weight: Any
    bias: Any
    eps: float
    weight_offset: float
    centre: bool
    is_fused: bool
    """The replaced layer is one of torch's fused operators."""
    saves_input: bool
    """It keeps x itself for the backward pass."""


def transformers_norm(
    x: torch.Tensor, weight: torch.Tensor, eps: float, follows: str
) -> torch.Tensor:
    """The steps of the RMS layer of "llama" or of "t5", with their roundings."""
    wide = x.float()
    factor = (wide.square().mean(-1, keepdim=True) + eps).rsqrt()
    if follows == "llama":
        return weight * (wide * factor).to(x.dtype)
    is_half = weight.dtype == torch.float16 or weight.dtype == torch.bfloat16
    return weight * ((x * factor).to(weight.dtype) if is_half else x * factor)


class _ForwardByOrigin:
    """Gives each `RMSNorm` the `forward`, and so the signature, of the layer that it replaced."""

    def __get__(self, layer: Any, kind: Any) -> Any:
        if layer is None:
            return kind._torch_forward
        return layer._torch_forward if layer._follows == "torch" else layer._transformers_forward


class RMSNorm(nn.RMSNorm):  # type: ignore[misc]
    """`torch.nn.RMSNorm` on the library's kernels."""

    __jit_unused_properties__ = ("variance_epsilon",)
    _follows = "torch"
    """Whose arithmetic it has: "torch", "llama" or "t5". `convert` sets it."""

    forward = _ForwardByOrigin()

    def _torch_forward(self, x: torch.Tensor) -> torch.Tensor:
        weight = self.weight
        if not torch.jit.is_scripting():
            y = self._on_kernels(x, weight)
            if y is not None:
                return y
        return functional.rms_norm(x, self.normalized_shape, weight, self.eps)

    def _transformers_forward(self, hidden_states: torch.Tensor) -> torch.Tensor:
        x, weight = hidden_states, self.weight
        if not torch.jit.is_scripting():
            y = self._on_kernels(x, weight)
            if y is not None:
                return y
        eps = self.eps
        assert eps is not None
        return transformers_norm(x, weight, eps, self._follows)

    def _is_faster(self, x: Any) -> bool:
        """Only torch's own layer is fused, and only on a GPU."""
        if is_left_to_torch():
            return False
        is_fused = self._follows == "torch" and not x.is_cpu
        return _is_large(self, x) if is_fused else norm_sizes.beats_composed(x)

    def _as_row_norm(self, x: Any) -> RowNorm | None:
        weight, is_torchs = self.weight, self._follows == "torch"
        if not _is_of_rows(self, x, weight) or (is_torchs and _is_widened(x)):
            return None
        is_fused = is_torchs and not x.is_cpu
        return RowNorm(
            weight, None, self._eps_for(x), 0.0, False, is_fused, self._saves_its_input(x)
        )

    def _eps_for(self, x: Any) -> float:
        default = _FLOAT64_EPS if x.dtype == torch.float64 else _FLOAT32_EPS
        return default if self.eps is None else self.eps

    def _on_kernels(self, x: Any, weight: Any) -> Any:
        """The result, or None if the call falls back."""
        if isinstance(x, torch.Tensor) and x.is_nested:
            return _each_part(self.forward, x)
        if not (fallback.is_wanted(x, self._is_faster) and _is_usual(self, x, weight)):
            return None
        return fallback.attempt(lambda device: self._normalised(x, weight, device), (x, weight))

    def _saves_its_input(self, x: Any) -> bool:
        """Whether the replaced layer keeps x itself for the backward pass, as the kernels do."""
        if self._follows == "torch" and not x.is_cpu:
            return True
        return bool(x.requires_grad and (x.dtype == torch.float32 or self._follows == "t5"))

    def _normalised(self, x: Any, weight: Any, device: str | None) -> Any:
        eps = self._eps_for(x)
        if fallback.is_training(x, weight) and not self._saves_its_input(x):
            x = x.clone()  # which the caller may go on to change in place
        if self._follows == "torch":
            axis, x = -len(self.normalized_shape), autocast(x) if _AUTOCAST_WIDENS_RMS_NORM else x
            if x.is_contiguous() or (x.ndim in (4, 5) and x.movedim(1, -1).is_contiguous()):
                return rms_norm(x, weight, eps=eps, axis=axis, device=device)
            y = rms_norm(_with_plain_rows(x), weight, eps=eps, axis=axis, device=device)
            return y.contiguous()
        if x.dtype == weight.dtype:
            return rms_norm(x, weight, eps=eps, device=device)
        x = x.to(torch.promote_types(x.dtype, weight.dtype))
        y = rms_norm(x, weight, eps=eps, device=device)
        return y.to(weight.dtype) if self._follows == "t5" and weight.dtype in _HALVES else y

    @property
    def variance_epsilon(self) -> float | None:
        """transformers' name for `eps`."""
        return self.eps

    @variance_epsilon.setter
    def variance_epsilon(self, value: float | None) -> None:
        self.eps = value


class LayerNorm(nn.LayerNorm):  # type: ignore[misc]
    """`torch.nn.LayerNorm` on the library's kernels. As there, the result is contiguous."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Normalises the trailing axes, which must have the shape `normalized_shape`."""
        weight, bias = self.weight, self.bias
        if not torch.jit.is_scripting():
            y = self._on_kernels(input, weight, bias)
            if y is not None:
                return y
        return functional.layer_norm(input, self.normalized_shape, weight, bias, self.eps)

    def _is_faster(self, x: Any) -> bool:
        return not is_left_to_torch() and _is_large(self, x)

    def _as_row_norm(self, x: Any) -> RowNorm | None:
        weight, bias = self.weight, self.bias
        if not _is_of_rows(self, x, weight, bias) or _is_widened(x):
            return None
        return RowNorm(weight, bias, self.eps, 0.0, True, True, True)

    def _on_kernels(self, x: Any, weight: Any, bias: Any) -> Any:
        """The result, or None if the call falls back."""
        if isinstance(x, torch.Tensor) and x.is_nested:
            is_torchs = bias is not None and x.is_contiguous() and not fallback.is_forced()
            return None if is_torchs else _each_part(self.forward, x)
        is_needed = _is_beyond_torch(x, weight)
        if not (
            (is_needed or fallback.is_wanted(x, self._is_faster)) and _is_usual(self, x, weight)
        ):
            return None

        def kernels(device: str | None) -> Any:
            rows, axis = _with_plain_rows(autocast(x)), -len(self.normalized_shape)
            y = layer_norm(rows, weight, bias, eps=self.eps, axis=axis, device=device)
            return y.contiguous()

        return fallback.attempt(kernels, (x, weight, bias), is_needed)


class MVN(nn.Module):  # type: ignore[misc]
    """Mean-variance normalisation over any axes, with the arguments of `portable_kernels.mvn`."""

    def __init__(
        self,
        axes: int | Iterable[int],
        eps: float = 1e-9,
        eps_mode: str = "inside_sqrt",
        normalize_variance: bool = True,
    ) -> None:
        super().__init__()
        self.axes = tuple(as_list(axes))
        self.eps, self.eps_mode, self.normalize_variance = eps, eps_mode, normalize_variance

    def forward(self, x: Any) -> Any:
        """The normalised tensor, with the dtype and the order of axes in memory of `x`."""
        if not isinstance(x, torch.Tensor):
            raise InputError(f"x is a {type(x).__name__}; a module takes a torch tensor")
        settings = {"eps_mode": self.eps_mode, "normalize_variance": self.normalize_variance}
        return mvn(x, self.axes, eps=self.eps, **settings, device=fallback.own_device(x))

    def extra_repr(self) -> str:
        """The constructor's arguments."""
        return (
            f"{self.axes}, eps={self.eps}, eps_mode={self.eps_mode!r}, "
            f"normalize_variance={self.normalize_variance}"
        )


def _is_large(layer: Any, x: Any) -> bool:
    if fallback.local_elements(x) < norm_sizes.LEAST:
        return False
    is_training = fallback.is_training(x, *layer.parameters())
    return norm_sizes.beats_fused(x, math.prod(layer.normalized_shape), is_training)


def _is_of_rows(layer: Any, x: Any, weight: Any, bias: Any = None) -> bool:
    is_alike = all(own is None or own.dtype == x.dtype for own in (weight, bias))
    return len(layer.normalized_shape) == 1 and is_alike and _is_usual(layer, x, weight)


def _is_beyond_torch(x: Any, weight: Any) -> bool:
    """Torch's layer norm mixes dtypes only under autocast, or with a half x on a CPU."""
    if weight is None or not isinstance(x, torch.Tensor) or x.dtype == weight.dtype or x.is_meta:
        return False
    if x.is_cpu:
        return not (x.dtype in _HALVES and weight.dtype == torch.float32)
    return not torch.is_autocast_enabled(x.device.type)


def is_left_to_torch() -> bool:
    """The compiler fuses a norm with its neighbours, which saves more than our kernels do."""
    return torch.compiler.is_compiling() or fallback.is_transformed()


def _is_usual(layer: Any, x: Any, weight: Any) -> bool:
    """Torch also takes complex numbers and a negative eps, and transformers broadcasts."""
    shape = tuple(layer.normalized_shape) if weight is None else weight.shape
    if len(shape) != len(layer.normalized_shape):
        return False
    for split in x.placements if torch_internals.is_dtensor(x) else ():
        if not (split.is_replicate() or (split.is_shard() and split.dim < x.ndim - len(shape))):
            return False
    if not shape or x.shape[-len(shape) :] != shape or (layer.eps is not None and layer.eps < 0):
        return False
    return x.dtype in fallback.FLOATS and (weight is None or weight.dtype in fallback.FLOATS)


def _each_part(forward: Callable[[Any], Any], x: Any) -> Any:
    """For nested tensors, which `TransformerEncoder` may make by itself."""
    if x.layout == torch.jagged and torch_internals.ragged_axis(x) == 1:
        return torch.nested.nested_tensor_from_jagged(forward(x.values()), x.offsets(), x.lengths())
    return torch.nested.as_nested_tensor([forward(part) for part in x.unbind()], layout=x.layout)


def autocast(x: Any) -> Any:
    """x as torch's own norms get it."""
    return x.float() if _is_widened(x) else x


def _is_widened(x: Any) -> bool:
    """On a GPU, autocast gives torch's own layers float32."""
    is_on_gpu = x.is_cuda or x.is_xpu
    return x.dtype in _HALVES and is_on_gpu and bool(torch.is_autocast_enabled(x.device.type))


def _with_plain_rows(x: Any) -> Any:
    """A result that has to be transposed anyway is better made from a transposed input."""
    return x if x.stride(-1) == 1 else x.contiguous()
