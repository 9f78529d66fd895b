"""Which layers of other libraries the complex convolution's modules replace.

complexPyTorch and torchcvnn make a complex layer of two real ones. Many projects hold a copy of
such a class, so it is known by what its `forward` does.
"""

from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from portable_kernels.torch import complex_conv, conv_calls, derived
from portable_kernels.torch.complex_conv import PairedConv2d


class Paired:
    """Marks a layer of two real ones whose class `paired_class` has derived."""

    precision = "float32"


_TORCHS = {
    kind: getattr(complex_conv, f"Complex{kind.__name__}")
    for kind in conv_calls.PLAIN + conv_calls.TRANSPOSED
}
OWN = (*_TORCHS.values(), PairedConv2d, Paired)
_PART_NAMES = (("conv_r", "conv_i"), ("conv_tran_r", "conv_tran_i"), ("m_real", "m_imag"))
_JOINING = {"apply_complex", "torch", "real", "imag", "view_as_complex", "cat", "unsqueeze"}
"""Whatever else the libraries' `forward` names."""


def replacement(layer: Any, kind: type) -> type | str | None:
    """The class that the layer can become, or why there is none. None if it is of another kind."""
    if issubclass(kind, tuple(_TORCHS)) and any(p.is_complex() for p in layer.parameters()):
        if kind not in _TORCHS:
            return f"{kind.__name__} is a subclass, which may compute something else"
        if not all(p.dtype != torch.complex32 for p in layer.parameters()):
            return "its weight is complex32"
        return "its _conv_forward was replaced" if "_conv_forward" in vars(layer) else _TORCHS[kind]
    names = next((names for names in _PART_NAMES if {*names} <= layer._modules.keys()), None)
    if names is None:
        return None
    if (dtype := _result_dtype(kind, names)) is None:
        return "its forward is not that of complexPyTorch's layer, or of torchcvnn's"
    real, imag = (getattr(layer, name) for name in names)
    if not conv_calls.are_alike(real, imag):
        return (
            f"{names[0]} and {names[1]} have hooks, differ, or are no plain convolutions in "
            "float32 or float64"
        )
    narrows = dtype == torch.complex64
    is_documented = narrows and names == _PART_NAMES[0] and type(real) is nn.Conv2d
    return PairedConv2d if is_documented else paired_class(kind, names, narrows)


def _result_dtype(kind: Any, names: tuple[str, str]) -> Any:
    """That of a complex128 input. None unless the class joins its layers as complex numbers do."""
    code = getattr(kind.forward, "__code__", None)
    if code is None or code.co_argcount != 2 or not {*code.co_names} <= {*names, *_JOINING}:
        return None
    stand_in = SimpleNamespace(**{names[0]: lambda x: 3 * x + 5, names[1]: lambda x: 7 * x + 11})
    x = torch.tensor([[[-1 + 2j, 4 - 9j]]], dtype=torch.complex128, device="cpu")
    try:
        y = kind.forward(stand_in, x)
        return y.dtype if y.tolist() == ((3 + 7j) * x + (5 - 11) + (5 + 11) * 1j).tolist() else None
    except (TypeError, AttributeError, RuntimeError):
        return None


@cache
def paired_class(original: Any, names: tuple[str, str], narrows: bool) -> type:
    """With `narrows`, its result is always complex64."""

    def on_kernels(layer: Any, x: Any) -> Any:
        real, imag = (getattr(layer, name) for name in names)
        y = conv_calls.paired_on_kernels(real, imag, x, layer.precision)
        return y.to(torch.complex64) if narrows and y is not None else y

    members = {"forward": derived.forward_trying(on_kernels, original)}
    kind: type = derived.derive((original, Paired), members, paired_class, names, narrows)
    return kind


def adopt(layer: Any, original: type) -> None:
    """Notes the class of a layer that becomes a `PairedConv2d`."""
    if replacement(layer, original) is PairedConv2d:
        layer._original = original


def release(layer: Any) -> Any:
    """Undoes that, and gives the layer's original class."""
    if isinstance(layer, Paired):
        return derived.original_behind(layer)
    if isinstance(layer, PairedConv2d):
        return layer.__dict__.pop("_original", None)
    return next(kind for kind in _TORCHS if isinstance(layer, kind))
