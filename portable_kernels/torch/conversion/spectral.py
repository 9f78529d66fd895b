"""Which spectral layers of other libraries are replaced."""

import importlib
import sys
from typing import Any

from portable_kernels.torch import derived
from portable_kernels.torch.conversion import corners
from portable_kernels.torch.neuralop_probe import convention_of

_OURS, _THEIRS = "portable_kernels.torch.spectral", "neuralop.layers.spectral_convolution"


def __getattr__(name: str) -> Any:
    """`OWN` has `SpectralConv` only once that is imported, which takes neuraloperator's seconds."""
    if name != "OWN":
        raise AttributeError(name)
    return corners.Cornered, *([sys.modules[_OURS].SpectralConv] if _OURS in sys.modules else [])


def replacement(layer: Any, kind: type) -> type | str | None:
    """The class that the layer can become, or why there is none. None if it is of another kind."""
    base = getattr(sys.modules.get(_THEIRS), "SpectralConv", None)
    if base is None or not issubclass(kind, base):
        return corners.replacement(layer, kind)
    if kind is not base:
        return f"{kind.__name__} is a subclass, which may compute something else"
    has_more = layer._modules.keys() - {"weight", "parametrizations"}
    if has_more or "_n_modes" not in vars(layer) or not convention_of(kind):
        return "this version of neuraloperator computes something that the kernels do not"
    ours = importlib.import_module(_OURS)
    found: type | str = ours.lacking(layer) or ours.SpectralConv
    return found


def adopt(layer: Any, original: type) -> None:
    """Notes whose results a layer of neuraloperator is to give."""
    if "_n_modes" in vars(layer):
        layer._original, layer._convention = original, convention_of(original)


def release(layer: Any) -> Any:
    """Undoes that, and gives the layer's original class. A constructed layer has none."""
    if isinstance(layer, corners.Cornered):
        return derived.original_behind(layer)
    if layer._original is not None:
        del layer._convention
    return vars(layer).pop("_original", None)
