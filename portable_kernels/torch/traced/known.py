"""The traces of one class of norms. Its layers share them, and each kind of call is traced once."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from portable_kernels.backends.arrays import torch_internals
from portable_kernels.core.tensors.eager import PLAIN_TYPES
from portable_kernels.torch import fallback, norm_sizes
from portable_kernels.torch.traced import effects
from portable_kernels.torch.traced.trace import MISSING, Recipe, Trace, memory_order, trace

_MOST_KINDS, _MOST_TRACES = 1024, 64
_WITH_AUTOCAST = ("cpu", "cuda", "xpu")


class Found(NamedTuple):
    """What one call of a layer computes, and of which tensors."""

    recipe: Recipe
    tensors: Mapping[str, Any]
    """The layer's own, by name."""
    x: Any
    gate: Any = None


class KnownTraces:
    """By all that they depend on."""

    def __init__(self, original: Any) -> None:
        self._original = original
        self._traces: dict[Hashable, tuple[Trace, ...]] = {}

    def find(
        self, layer: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Found | None:
        """None if the call is not for the kernels."""
        given = (*arguments, *keywords.values())
        if not 1 <= len(given) <= 2 or not fallback.is_eager() or layer._modules:
            return None
        x, gate = given[0], given[-1] if len(given) > 1 else None
        if type(x) not in PLAIN_TYPES or norm_sizes.is_small_on_cpu(x):
            return None
        if not (_is_dense(x) and (gate is None or _is_dense(gate))):
            return None
        kind = (self._original.forward, len(arguments), *keywords, *_kind_of(x, gate))
        sized = kind, x.shape, x.stride()
        for known in self._traces.get(kind, ()) + self._traces.get(sized, ()):
            if (tensors := _tensors_if_alike(layer, known)) is not None:
                break
        else:
            if not effects.can_watch():
                return None
            try:
                with torch_internals.without_dispatch_modes():
                    known = trace(layer, self._original, arguments, keywords)._replace(result=None)
            except Exception:  # the layer's own call raises that again
                return None
            self._remember(sized if known.depends_on_sizes else kind, known)
            tensors = _tensors_if_alike(layer, known)
        if isinstance(known.outcome, str) or tensors is None:
            return None
        return Found(known.outcome, tensors, x, gate)

    def _remember(self, key: Hashable, known: Trace) -> None:
        if len(self._traces) >= _MOST_KINDS:
            self._traces.clear()
        self._traces[key] = (known, *self._traces.get(key, ()))[:_MOST_TRACES]


def _kind_of(x: Any, gate: Any) -> tuple[Hashable, ...]:
    """All of a call that a `forward` can tell without asking for sizes."""
    place, shape = fallback.kind_of(x), x.shape
    casts = place in _WITH_AUTOCAST and torch.is_autocast_enabled(place)
    return (
        x.dtype,
        place,
        len(shape) if x.is_contiguous() else memory_order(x),
        1 in shape and tuple([size == 1 for size in shape]),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        casts and torch.get_autocast_dtype(place),
        gate is not None and (gate.dtype, gate.shape, gate.stride()),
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
    for name, method in known.methods.items():
        if name in vars(layer) or getattr(type(layer), name, None) != method:
            return None
    tensors = {}
    for name, (shape, dtype) in known.tensors.items():
        tensors[name] = own = getattr(layer, name, None)
        if not isinstance(own, torch.Tensor) or own.dtype != dtype or own.shape != shape:
            return None
    return tensors
