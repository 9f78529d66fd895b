"""Which layers of other libraries the normalisation modules replace."""

import importlib
import inspect
import itertools
import sys
from typing import Any

import torch
from torch import nn

from portable_kernels.torch import derived
from portable_kernels.torch.group_norm import (
    GroupNorm,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
)
from portable_kernels.torch.norm import MVN, LayerNorm, RMSNorm, transformers_norm
from portable_kernels.torch.traced.module import Traced, norm_class
from portable_kernels.torch.traced.probe import Probe, apart

_TORCHS = {
    getattr(nn, own.__name__): own
    for own in (RMSNorm, LayerNorm, GroupNorm, InstanceNorm1d, InstanceNorm2d, InstanceNorm3d)
}
# The layers of transformers whose arithmetic `RMSNorm` has. Most of its RMS layers copy one.
_ORIGINALS = {"llama": "LlamaRMSNorm", "t5": "T5LayerNorm"}
_DTYPES = (torch.float32, torch.bfloat16)
OWN = (*_TORCHS.values(), MVN, Traced)

# Eager quantisation, which torch has deprecated, looks a layer up by its exact class.
if _tables := sys.modules.get("torch.ao.quantization.quantization_mappings"):
    _quantised = _tables.DEFAULT_STATIC_QUANT_MODULE_MAPPINGS
    _quantised |= {own: _quantised[kind] for kind, own in _TORCHS.items() if kind in _quantised}


def replacement(layer: Any, kind: type) -> type | str | None:
    """The class that the layer can become, or why there is none. None if it is no norm."""
    is_foreign = not kind.__module__.startswith("torch.") and hasattr(kind, "forward")
    if not (kind in _TORCHS or is_foreign):
        return None
    # The name only decides whether a layer that is left alone is worth a row of `explain`.
    is_listed = issubclass(kind, tuple(_TORCHS)) or (
        "norm" in kind.__name__.lower() and not layer._modules
    )
    if any(parameter.is_complex() for parameter in layer.parameters(recurse=is_listed)):
        return "its weight is complex" if is_listed else None
    if getattr(layer, "track_running_stats", False):
        return "it keeps running statistics" if is_listed and "Batch" not in kind.__name__ else None
    if kind in _TORCHS:
        return _TORCHS[kind]
    if layer._modules.keys() - {"parametrizations"}:
        return "it holds other layers" if is_listed else None
    probe = Probe(layer, kind)
    if objection := probe.objection():
        return objection if is_listed else None
    if _family(layer, kind):
        return RMSNorm
    return "it is parametrised" if layer._modules else norm_class(kind)


def adopt(layer: Any, original: type) -> None:
    """Gives a layer of transformers the attributes of torch's."""
    if original not in _TORCHS and (family := _family(layer, original)):
        state = vars(layer)
        state.update(eps=state.pop("variance_epsilon"), _follows=family, _original=original)
        state.update(normalized_shape=_weight_shape(layer), elementwise_affine=True)


def release(layer: Any) -> Any:
    """Undoes that, and gives the layer's original class."""
    if isinstance(layer, Traced):
        return derived.original_behind(layer)
    if not isinstance(layer, RMSNorm) or layer._follows == "torch":
        return next((kind for kind, own in _TORCHS.items() if isinstance(layer, own)), None)
    state, original = layer.__dict__, _original_of(layer._follows)
    state["variance_epsilon"] = state.pop("eps")
    del state["_follows"], state["normalized_shape"], state["elementwise_affine"]
    return state.pop("_original", original)


def _weight_shape(layer: Any) -> tuple[int, ...]:
    """Without running a parametrisation, which may have a state."""
    return next((tuple(parameter.shape) for parameter in layer.parameters()), ())


def _family(layer: Any, kind: Any) -> str | None:
    """The key in `_ORIGINALS` of the arithmetic that gives a layer of transformers' very bits."""
    shape, eps = _weight_shape(layer), vars(layer).get("variance_epsilon")
    if not kind.__module__.startswith("transformers.models.") or len(shape) != 1 or eps is None:
        return None
    if list(inspect.signature(kind.forward).parameters) != ["self", "hidden_states"]:
        return None
    return apart(lambda: _by_bits(Probe(layer, kind), shape, eps))


def _by_bits(probe: Probe, shape: tuple[int, ...], eps: float) -> str | None:
    families = list(_ORIGINALS)
    for dtypes in itertools.product(_DTYPES, _DTYPES):
        (x,), found = probe.run((8, *shape), dtypes)
        if isinstance(found.outcome, str) or {*found.attributes, *found.tensors} != {
            "weight",
            "variance_epsilon",
        }:
            return None
        for family in families.copy():
            y = transformers_norm(x, probe.tensors["weight"], eps, family)
            if y.dtype != found.result.dtype or not torch.equal(y, found.result):
                families.remove(family)
    return next(iter(families), None)


def _original_of(family: str) -> Any:
    module = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    return getattr(module, _ORIGINALS[family])
