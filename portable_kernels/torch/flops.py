"""What `FlopCounterMode` counts for the operators: the same as for the layers that they replace.

It counts only convolutions and matrix products, and so nothing for the norms and `roi_align`.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.utils.flop_counter import register_flop_formula

from portable_kernels.ops.complex_conv.geometry import FORMS

_ops = torch.ops.portable_kernels
Shape = Sequence[int]


def _convolution(windows: Shape, weight: Shape, weight_imag: Shape | None) -> int:
    """Torch makes three real convolutions of complex tensors, and complexPyTorch four of pairs."""
    return (3 if weight_imag is None else 4) * 2 * math.prod(windows) * math.prod(weight[1:])


def _mixing(batch: int, weight: Shape, modes: Shape | None, separable: bool, *grids: Shape) -> int:
    """The CGEMM of the modes that the grids can hold."""
    counts = modes or weight[2:]
    kept = [min(sizes) for sizes in zip(counts, *grids, strict=False)]
    return 0 if separable else 2 * batch * weight[0] * weight[1] * math.prod(kept)


def _conv_forward(is_transposed: bool, *arguments: Any, out_shape: Sequence[Shape]) -> int:
    return _convolution(arguments[0] if is_transposed else out_shape[0], *arguments[2:4])


def _conv_backward(is_transposed: bool, *arguments: Any, out_shape: Sequence[Shape]) -> int:
    wants_input, wants_weight = arguments[11 + is_transposed :][:2]
    windows = arguments[0 if is_transposed else 2]
    return int(wants_input + wants_weight) * _convolution(windows, *arguments[4:6])


def _spectral_forward(*arguments: Any, out_shape: Sequence[Shape]) -> int:
    x, weight, _, modes, _, separable = arguments[:6]
    return _mixing(x[0], weight, modes, separable, x[2:], out_shape[0][2:])


def _spectral_backward(*arguments: Any, out_shape: Sequence[Shape]) -> int:
    dy, weight, spectrum, grid, modes, separable, wants_x = arguments[:7]
    products = int(wants_x) + (spectrum is not None)
    return products * _mixing(dy[0], weight, modes, separable, grid, dy[2:])


def _corners(signal: Shape, weight: Shape) -> int:
    return int(2 ** (len(signal) - 3) * 2 * signal[0] * math.prod(weight))


def _corner_forward(*arguments: Any, out_shape: Sequence[Shape]) -> int:
    return _corners(*arguments[:2])


def _corner_backward(*arguments: Any, out_shape: Sequence[Shape]) -> int:
    dy, spectrum, weight = arguments[:3]
    return (int(arguments[10]) + (spectrum is not None)) * _corners(dy, weight)


register_flop_formula(_ops._corner_spectral_conv)(_corner_forward)
register_flop_formula(_ops._corner_spectral_conv_backward)(_corner_backward)
for _form in FORMS:
    for _name, _count in ((_form.name, _conv_forward), (f"{_form.name}_backward", _conv_backward)):
        register_flop_formula(getattr(_ops, _name))(partial(_count, _form.is_transposed))
for _name in ("spectral_conv", "_converted_spectral_conv"):
    register_flop_formula(getattr(_ops, _name))(_spectral_forward)
    register_flop_formula(getattr(_ops, f"{_name}_backward"))(_spectral_backward)
