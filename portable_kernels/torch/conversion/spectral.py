"""Which of neuraloperator's layers `SpectralConv` replaces."""

from typing import Any

from torch import nn

from portable_kernels.torch.neuralop_probe import convention_of
from portable_kernels.torch.spectral import SpectralConv, lacking

OWN = (SpectralConv,)
_Base = SpectralConv.__bases__[0]


def replacement(layer: Any, kind: type) -> type | str | None:
    """The class that the layer can become, or why there is none. None if it is of another kind."""
    if _Base is nn.Module or not issubclass(kind, _Base):
        return None
    if kind is not _Base:
        return f"{kind.__name__} is a subclass, which may compute something else"
    if "_n_modes" not in vars(layer) or not convention_of(kind):
        return "this version of neuraloperator computes something that the kernels do not"
    return lacking(layer) or SpectralConv


def adopt(layer: Any, original: type) -> None:
    """Notes whose results the layer is to give."""
    layer._original, layer._convention = original, convention_of(original)


def release(layer: Any) -> Any:
    """Undoes that, and gives the layer's original class. A constructed layer has none."""
    if layer._original is not None:
        del layer._convention
    return vars(layer).pop("_original", None)
