"""Which layers of other libraries the normalisation modules replace."""

import importlib
from typing import Any

from torch import nn

from portable_kernels.torch.norm import MVN, LayerNorm, RMSNorm

# The layers of transformers whose `forward` is known. Most of its other RMS layers copy one.
_ORIGINALS = {"t5": "T5LayerNorm", "llama": "LlamaRMSNorm"}
OWN = (RMSNorm, LayerNorm, MVN)


def replacement(layer: Any, kind: type) -> type | str | None:
    """The class that the layer can become, or why there is none. None if it is no norm."""
    is_torchs = issubclass(kind, nn.LayerNorm | nn.RMSNorm)
    if not is_torchs and not kind.__name__.endswith(("RMSNorm", "LayerNorm")) and not _family(kind):
        return None
    if any(parameter.is_complex() for parameter in layer.parameters()):
        return "its weight is complex"
    if is_torchs:
        own = {nn.LayerNorm: LayerNorm, nn.RMSNorm: RMSNorm}
        return own.get(kind, f"{kind.__name__} is a subclass, which may compute something else")
    has_a_row = len(_weight_shape(layer)) == 1
    if _family(kind) and "variance_epsilon" in vars(layer) and has_a_row:
        return RMSNorm
    return f"the forward of {kind.__name__} is not that of LlamaRMSNorm or T5LayerNorm"


def adopt(layer: Any, original: type) -> None:
    """Gives a layer of transformers the attributes of torch's."""
    if family := _family(original):
        state = vars(layer)
        state.update(eps=state.pop("variance_epsilon"), _follows=family, _original=original)
        state.update(normalized_shape=_weight_shape(layer), elementwise_affine=True)


def release(layer: Any) -> Any:
    """Undoes that, and gives the layer's original class."""
    if not isinstance(layer, RMSNorm):
        return nn.LayerNorm if isinstance(layer, LayerNorm) else None
    if layer._follows == "torch":
        return nn.RMSNorm
    state, original = layer.__dict__, _original_of(layer._follows)
    state["variance_epsilon"] = state.pop("eps")
    del state["_follows"], state["normalized_shape"], state["elementwise_affine"]
    return state.pop("_original", original)


def _weight_shape(layer: Any) -> tuple[int, ...]:
    """Without running a parametrisation, which may have a state."""
    return next((tuple(parameter.shape) for parameter in layer.parameters()), ())


def _family(kind: type) -> str | None:
    """The key of the layer in `_ORIGINALS` whose very `forward` this class has."""
    if not kind.__module__.startswith("transformers.models."):
        return None
    own = _instructions(kind)
    return next((key for key in _ORIGINALS if own == _instructions(_original_of(key))), None)


def _original_of(family: str) -> Any:
    module = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    return getattr(module, _ORIGINALS[family])


def _instructions(kind: Any) -> tuple[Any, ...]:
    code = getattr(kind.forward, "__code__", None)
    return (code.co_code, code.co_names, code.co_consts) if code else ()
