"""Which layers of other libraries the complex convolution's modules replace."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from portable_kernels.torch.complex_conv import ComplexConv2d, PairedConv2d, are_alike

OWN = (ComplexConv2d, PairedConv2d)


def _is_complex_pytorch(kind: Any) -> bool:
    """Known by what its `forward` does, since many projects hold a copy of that library's file."""
    forward = kind.forward
    names = getattr(getattr(forward, "__code__", None), "co_names", ())
    if names != ("apply_complex", "conv_r", "conv_i"):
        return False
    stand_in = SimpleNamespace(conv_r=lambda x: 3 * x + 5, conv_i=lambda x: 7 * x + 11)
    try:
        y = forward(stand_in, torch.tensor([-1 + 2j], dtype=torch.complex128, device="cpu"))
        wanted = (3 + 7j) * (-1 + 2j) + (5 - 11) + (5 + 11) * 1j
        return bool(y.dtype == torch.complex64 and y.item() == wanted)
    except (TypeError, AttributeError, RuntimeError):
        return False


def replacement(layer: Any, kind: type) -> type | str | None:
    """The class that the layer can become, or why there is none. None if it is of another kind."""
    if issubclass(kind, nn.Conv2d) and any(p.is_complex() for p in layer.parameters()):
        if kind is not nn.Conv2d:
            return f"{kind.__name__} is a subclass, which may compute something else"
        if not all(p.dtype != torch.complex32 for p in layer.parameters()):
            return "its weight is complex32"
        return "its _conv_forward was replaced" if "_conv_forward" in vars(layer) else ComplexConv2d
    if kind.__name__ != "ComplexConv2d":
        return None
    if not _is_complex_pytorch(kind):
        return "its forward is not that of complexPyTorch's layer"
    if not are_alike(layer.conv_r, layer.conv_i):
        return "conv_r and conv_i have hooks, differ, or are no plain Conv2d in float32 or float64"
    return PairedConv2d


def adopt(layer: Any, original: type) -> None:
    """Many projects have a class of their own for complexPyTorch's layer, so that is noted."""
    if original is not nn.Conv2d:
        layer._original = original


def release(layer: Any) -> Any:
    """Undoes that, and gives the layer's original class."""
    return layer.__dict__.pop("_original", None) if isinstance(layer, PairedConv2d) else nn.Conv2d
