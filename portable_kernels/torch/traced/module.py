"""A recognised layer's calls. Each kind of call is traced once, and then takes the kernels.

So the layer keeps its own rules for dtypes, layouts and autocast, and any call that it treats in
another way stays its own.
"""

from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import Any

import torch

from portable_kernels.backends.arrays import torch_internals
from portable_kernels.core.tensors.eager import PLAIN_TYPES
from portable_kernels.ops.norm import fused
from portable_kernels.torch import derived, fallback, norm_sizes
from portable_kernels.torch.norm import RowNorm
from portable_kernels.torch.traced.algebra import Rows
from portable_kernels.torch.traced.trace import MISSING, Recipe, Trace, memory_order, trace

_MOST_KINDS, _MOST_TRACES = 1024, 64

Found = tuple[Recipe, dict[str, Any]]
"""A recipe, and the layer's tensors by name."""


class Traced:
    """A base of every recognised layer's class."""


@cache
def norm_class(original: Any) -> type:
    """The subclass that takes the kernels."""
    calls = _Calls(original)

    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        y = calls.on_kernels(self, arguments, keywords)
        return original.forward(self, *arguments, **keywords) if y is None else y

    members = {
        "forward": derived.disguised(forward, original.forward),
        "_as_row_norm": lambda layer, x: calls.as_row_norm(layer, x),
        "_with_silu": lambda layer, x, keeps_layout: calls.on_kernels(
            layer, (x,), {}, keeps_layout
        ),
    }
    kind: type = derived.derive((original, Traced), members, norm_class)
    return kind


def kernel_arguments(
    recipe: Recipe, tensors: Mapping[str, Any], x: Any, gate: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays and the settings of `group_norm` or of `fused_norm`."""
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
            arrays[key] = own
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


class _Calls:
    """The traces of one class, which all its layers share."""

    def __init__(self, original: Any) -> None:
        self._original = original
        self._traces: dict[Hashable, tuple[Trace, ...]] = {}

    def on_kernels(
        self,
        layer: Any,
        arguments: Sequence[Any],
        keywords: Any,
        silu_keeps_layout: bool | None = None,
    ) -> Any:
        """The result, or None if the call falls back. With the last argument, SiLU follows."""
        if not (found := self._find(layer, arguments, keywords)):
            return None
        (recipe, tensors), has_silu = found, silu_keeps_layout is not None
        x, gate, *_ = (*arguments, *keywords.values(), None)
        given = (x, gate, *tensors.values())
        if (has_silu and not recipe.norm.groups) or not _is_wanted(recipe, given, has_silu):
            return None
        if silu_keeps_layout:
            recipe = recipe._replace(order=None)
        return fallback.attempt(
            lambda device: _run(recipe, tensors, x, gate, has_silu, device), given
        )

    def as_row_norm(self, layer: Any, x: Any) -> RowNorm | None:
        """See `RowNorm`."""
        if not (found := self._find(layer, (x,), {})):
            return None
        (recipe, tensors), norm = found, found[0].norm
        is_plain = norm.rows == Rows(norm.rows.centre) and not (
            norm.outside or norm.groups or recipe.order
        )
        if not is_plain or norm.axes != (x.ndim - 1,) or recipe.dtype != x.dtype:
            return None
        weight, bias = (own and tensors[own.name] for own in (norm.weight, norm.bias))
        if any(own is not None and own.shape != x.shape[-1:] for own in (weight, bias)):
            return None
        if any(own and own.shape[-1] != x.shape[-1] for own in (norm.weight, norm.bias)):
            return None
        offset = float(norm.weight.offset if norm.weight else 0)
        return RowNorm(
            weight,
            bias,
            float(norm.inside),
            offset,
            bool(norm.rows.centre),
            recipe.is_fused,
            recipe.saves_input,
        )

    def _find(
        self, layer: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Found | None:
        given = (*arguments, *keywords.values())
        if not 1 <= len(given) <= 2 or not fallback.is_eager() or layer._modules:
            return None
        x, gate = given[0], given[-1] if len(given) > 1 else None
        if type(x) not in PLAIN_TYPES or norm_sizes.is_small_on_cpu(x):
            return None
        if not (_is_dense(x) and (gate is None or _is_dense(gate))):
            return None
        place, shape = fallback.kind_of(x), x.shape
        key: Hashable = (
            self._original.forward,
            x.dtype,
            place,
            len(shape) if x.is_contiguous() else memory_order(x),
            1 in shape and tuple([size == 1 for size in shape]),
            torch.is_grad_enabled(),
            place in ("cpu", "cuda", "xpu")
            and torch.is_autocast_enabled(place)
            and torch.get_autocast_dtype(place),
            len(arguments),
            *keywords,
            gate is not None and (gate.dtype, gate.shape, gate.stride()),
        )
        for is_sized in (False, True):
            for known in self._traces.get((key, shape, x.stride()) if is_sized else key, ()):
                if (tensors := _tensors_if_alike(layer, known)) is not None:
                    return None if isinstance(known.outcome, str) else (known.outcome, tensors)
        try:
            with torch_internals.without_dispatch_modes():
                known = trace(layer, self._original, arguments, keywords)._replace(result=None)
        except Exception:  # the layer's own call raises that again
            return None
        if len(self._traces) >= _MOST_KINDS:
            self._traces.clear()
        key = (key, shape, x.stride()) if known.depends_on_sizes else key
        self._traces[key] = (known, *self._traces.get(key, ()))[:_MOST_TRACES]
        tensors = _tensors_if_alike(layer, known)
        return (
            None if isinstance(known.outcome, str) or tensors is None else (known.outcome, tensors)
        )


def _is_dense(x: Any) -> bool:
    if type(x) not in PLAIN_TYPES or x.dtype not in fallback.FLOATS:
        return False
    return x.layout is torch.strided and not (x.is_nested or x.is_meta) and x.numel() > 0


def _tensors_if_alike(layer: Any, known: Trace) -> dict[str, Any] | None:
    """The layer's tensors by name, if all that the trace has read is the same in this layer."""
    for name, value in known.attributes.items():
        own = getattr(layer, name, MISSING)
        if type(own) is not type(value) or own != value:
            return None
    tensors = {}
    for name, (shape, dtype) in known.tensors.items():
        tensors[name] = own = getattr(layer, name, None)
        if not isinstance(own, torch.Tensor) or own.dtype != dtype or own.shape != shape:
            return None
    return tensors


def _is_wanted(recipe: Recipe, given: Sequence[Any], has_silu: bool) -> bool:
    x, norm = given[0], recipe.norm
    if fallback.is_forced():
        return True
    if norm.groups:
        return norm_sizes.beats_group_norm(
            x, fallback.is_training(*given), "silu" if has_silu else "group"
        )
    if recipe.is_fused:
        width = norm.rows.split or norm_sizes.width(x, norm.axes)
        return norm_sizes.beats_fused(x, width, fallback.is_training(*given))
    return norm_sizes.beats_composed(x)


def _run(
    recipe: Recipe,
    tensors: Mapping[str, Any],
    x: Any,
    gate: Any,
    has_silu: bool,
    device: str | None,
) -> Any:
    given, shape = x, x.shape
    if x.dtype != recipe.dtype:
        x = x.to(torch.promote_types(x.dtype, recipe.dtype))
    if recipe.order:
        x = torch.empty_permuted(shape, recipe.order, dtype=x.dtype, device=x.device).copy_(x)
    if not recipe.norm.rows.is_gated:
        is_training = fallback.is_training(x, gate, *tensors.values())
        if is_training and x is given and not (recipe.saves_input and x.requires_grad):
            x = x.clone()  # which the caller may go on to change in place
        if recipe.norm.activation:
            gate = gate.to(x.dtype, copy=is_training)
    arrays, settings = kernel_arguments(recipe, tensors, x, gate)
    if has_silu:
        settings["activation"] = "silu"
    operator = fused.group_norm if recipe.norm.groups else fused.fused_norm
    y = operator(arrays.pop("x"), **arrays, **settings, device=device)
    y = y.flatten(-2) if recipe.norm.rows.split else y
    return y if y.dtype == recipe.dtype else y.to(recipe.dtype)
