"""A recognised layer's class, and its calls of the kernels."""

from functools import cache, partial
from typing import Any

import torch

from portable_kernels.ops.norm import fused
from portable_kernels.torch import derived, fallback, norm_sizes
from portable_kernels.torch.group_norm import is_channels_last
from portable_kernels.torch.norm import RowNorm
from portable_kernels.torch.traced.algebra import Rows
from portable_kernels.torch.traced.known import Found, KnownTraces


class Traced:
    """A base of every recognised layer's class. A block fuses the layer through its methods."""

    _known_traces: KnownTraces

    def _as_row_norm(self, x: Any) -> RowNorm | None:
        if not (found := self._known_traces.find(self, (x,), {})):
            return None
        recipe, norm = found.recipe, found.recipe.norm
        is_of_rows = norm.axes == (x.ndim - 1,) and norm.rows == Rows(norm.rows.centre)
        if not is_of_rows or norm.outside or norm.groups or recipe.order or recipe.dtype != x.dtype:
            return None
        arrays, settings = kernel_arguments(found)
        parameters = arrays.get("weight"), arrays.get("bias")
        if any(own is not None and own.shape != x.shape[-1:] for own in parameters):
            return None
        numbers = settings["eps"], settings["weight_offset"], settings["centre"]
        return RowNorm(
            *parameters, *numbers, recipe.is_fused, recipe.saves_input and x.requires_grad
        )

    def _with_silu(self, x: Any, keeps_layout: bool) -> Any:
        found = self._known_traces.find(self, (x,), {})
        if not (found and found.recipe.norm.groups):
            return None
        if keeps_layout and is_channels_last(x):
            found = found._replace(recipe=found.recipe._replace(order=None))
        return _on_kernels(found, "silu")


@cache
def norm_class(original: Any) -> type:
    """The subclass that takes the kernels."""
    known, on_kernels = KnownTraces(original), _on_kernels

    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        found = known.find(self, arguments, keywords)
        y = on_kernels(found) if found else None
        return original.forward(self, *arguments, **keywords) if y is None else y

    members = {"forward": derived.disguised(forward, original.forward), "_known_traces": known}
    kind: type = derived.derive((original, Traced), members, norm_class)
    return kind


def kernel_arguments(found: Found) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays and the settings of `group_norm` or of `fused_norm`."""
    recipe, tensors, x, gate = found
    norm, rows = recipe.norm, recipe.norm.rows
    if rows.is_gated:
        wide = torch.promote_types(x.dtype, torch.float32)
        x = x.to(wide) * torch.nn.functional.silu(gate.to(wide))
    arrays = {"x": x, "gate": gate if norm.activation else None}
    if rows.split:
        arrays = {
            key: own if own is None else own.unflatten(-1, (-1, rows.split))
            for key, own in arrays.items()
        }
    for key, parameter in (("weight", norm.weight), ("bias", norm.bias)):
        if parameter:
            own, shape = tensors[parameter.name], parameter.shape
            if norm.groups:
                own = own.reshape(-1)
            elif own.ndim > len(shape) or own.shape != shape[len(shape) - own.ndim :]:
                own = own.reshape(shape)
            # With an offset, the layer keeps no weight that an optimiser's step could change.
            arrays[key] = own.clone() if parameter.offset and torch.is_grad_enabled() else own
    if norm.groups:
        del arrays["gate"]
        return arrays, {"groups": norm.groups, "eps": norm.inside, "activation": None}
    return arrays, {
        "centre": bool(rows.centre),
        "axes": norm.axes,
        "eps": float(norm.inside + norm.outside),
        "eps_mode": "outside_sqrt" if norm.outside else "inside_sqrt",
        "normalize_variance": True,
        "weight_offset": float(norm.weight.offset if norm.weight else 0),
    }


def _on_kernels(found: Found, activation: str | None = None) -> Any:
    """The result, or None if the call falls back."""
    tensors = (found.x, found.gate, *found.tensors.values())
    is_training = fallback.is_training(*tensors)
    if not (_is_faster(found, is_training, activation) or fallback.is_forced()):
        return None
    return fallback.attempt(partial(_run, found, is_training, activation), tensors)


def _is_faster(found: Found, is_training: bool, activation: str | None) -> bool:
    x, norm = found.x, found.recipe.norm
    if norm.groups:
        return norm_sizes.beats_group_norm(x, is_training, activation or "group")
    if found.recipe.is_fused:
        width = norm.rows.split or norm_sizes.width(x, norm.axes)
        return norm_sizes.beats_fused(x, width, is_training)
    return norm_sizes.beats_composed(x)


def _run(found: Found, is_training: bool, activation: str | None, device: str | None) -> Any:
    recipe, tensors, x, gate = found
    norm = recipe.norm
    if x.dtype != recipe.dtype:
        x = x.to(torch.promote_types(x.dtype, recipe.dtype))
    if recipe.order:
        x = torch.empty_permuted(x.shape, recipe.order, dtype=x.dtype, device=x.device).copy_(x)
    is_kept = norm.rows.is_gated or (recipe.saves_input and x.requires_grad)
    if is_training and x is found.x and not is_kept:
        x = x.clone()  # which the caller may go on to change in place
    if norm.activation:
        gate = gate.to(x.dtype, copy=is_training)
    arrays, settings = kernel_arguments(Found(recipe, tensors, x, gate))
    if activation:
        settings["activation"] = activation
    operator = fused.group_norm if norm.groups else fused.fused_norm
    y = operator(arrays.pop("x"), **arrays, **settings, device=device)
    y = y.flatten(-2) if norm.rows.split else y
    return y if y.dtype == recipe.dtype else y.to(recipe.dtype)
