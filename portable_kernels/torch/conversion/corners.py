"""The spectral layer of the original FNO code, which PhysicsNeMo and most papers have copied.

It has parameters weights1, weights2 and so on, one for each corner of the spectrum: complex, or
real with a last axis of two. The copies differ in names and order, so a trial tells what a class
computes.
"""

import dis
import itertools
from functools import cache
from types import CodeType, FunctionType
from typing import Any

import torch

from portable_kernels.torch import derived, fallback, spectral_fft
from portable_kernels.torch.corner_ops import MOST_CORNERS, _corner_spectral_conv, joined
from portable_kernels.torch.spectral_ops import _converted_spectral_conv
from portable_kernels.torch.spectral_sizes import is_faster, suits_any_cpu

Attributes = tuple[tuple[str, Any], ...]

_PLAIN = (int, float, str, type(None), torch.dtype, torch.device)
_TOLERANCE = 1e-5
_TRIALS = ((False, 1, 1.0), (True, 2, 1.0), (False, 2, 1e4))
"""Whether the layer trains, the points that each axis has to spare, and the size of x."""


class Cornered:
    """Marks a layer whose class `corner_class` has derived."""


def replacement(layer: Any, kind: type) -> type | str | None:
    """The class that the layer can become, or why there is none. None if it is of another kind."""
    weights = {name: p for name, p in layer._parameters.items() if name.startswith("weights")}
    if "weights1" in getattr(layer._modules.get("parametrizations"), "_modules", ()):
        return "it is parametrised"
    if weights.get("weights1") is None or _as_complex(weights["weights1"]).ndim < 3:
        return None
    if layer._modules or layer._buffers or weights.keys() != layer._parameters.keys():
        return "it has more parameters, buffers or layers than its corners' weights"
    shapes = {(p.shape, p.dtype) if p is not None else None for p in weights.values()}
    first = _as_complex(weights["weights1"])
    if len(shapes) > 1 or len(weights) != 2 ** (first.ndim - 3) or len(weights) > MOST_CORNERS:
        return "it does not have a weight of one shape for each corner"
    if first.dtype != torch.complex64 or 0 in first.shape:
        return "its weights are not in single precision, or are empty"
    codes = _codes(kind)
    if any(map(_compares_sizes, codes)):
        return "its code compares numbers, so it may treat other sizes in another way"
    named = sorted({name for code in codes for name in code.co_names} & vars(layer).keys())
    attributes = tuple(
        (name, _frozen(getattr(layer, name))) for name in named if name != "training"
    )
    for name, value in attributes:
        if not all(isinstance(own, _PLAIN) for own in (value if type(value) is tuple else [value])):
            return f"its attribute {name} is no number or list of numbers"
    if not (order := _order_by_trial(layer, kind)):
        return "its forward does not just mix the channels in each corner of the spectrum"
    return corner_class(kind, order, attributes)


def _as_complex(weight: Any) -> Any:
    is_pair = weight.dtype == torch.float32 and weight.shape[-1:] == (2,) and weight.is_contiguous()
    return torch.view_as_complex(weight) if is_pair else weight


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list | tuple) else value


def _codes(kind: type) -> list[CodeType]:
    """That of the class's `forward`, and of the methods and inner functions that it leads to."""
    bases = [base for base in kind.__mro__ if base not in torch.nn.Module.__mro__]
    codes: list[CodeType] = []
    names = ["forward"]
    for name in names:  # which grows
        members = (vars(base).get(name) for base in bases)
        functions = (getattr(own, "__func__", getattr(own, "fget", own)) for own in members)
        found = [own.__code__ for own in functions if isinstance(own, FunctionType)]
        for code in found:
            found += [own for own in code.co_consts if isinstance(own, CodeType)]
            names += [own for own in code.co_names if own not in names]
        codes += found
    return codes


def _compares_sizes(code: CodeType) -> bool:
    steps = dis.get_instructions(code)
    return any(step.opname == "COMPARE_OP" and step.argval not in ("==", "!=") for step in steps)


def _order_by_trial(layer: Any, kind: Any) -> tuple[str, ...] | None:
    """The weights' names by corner, if a copy with random ones has the convolution's results."""
    trial, order = object.__new__(kind), None
    with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.inference_mode(False):
        torch.default_generator.manual_seed(0)
        parameters = {
            name: torch.randn(weight.shape, dtype=weight.dtype, requires_grad=True)
            for name, weight in layer._parameters.items()
        }
        channels, _, *modes = _as_complex(parameters["weights1"]).shape
        for is_training, spare, scale in _TRIALS:
            state = vars(layer) | {"_parameters": parameters, "training": is_training}
            trial.__dict__ = {
                k: v.copy() if type(v) in (list, dict) else v for k, v in state.items()
            }
            before = {name: (id(value), _length(value)) for name, value in vars(trial).items()}
            grid = [2 * count + spare for count in modes]
            x = scale * torch.randn(spare, channels, *grid, dtype=torch.float32)
            try:
                order = _agreeing_order(trial, x.requires_grad_(), order)
            except Exception:  # it is the user's code, which may need anything
                return None
            if not order or before != {k: (id(v), _length(v)) for k, v in vars(trial).items()}:
                return None
    return order


def _length(value: Any) -> int:
    return len(value) if isinstance(value, list | dict) else 0


@torch.enable_grad()  # type: ignore[untyped-decorator]
def _agreeing_order(trial: Any, x: Any, order: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """That order or the likeliest, if the result and the gradients agree with it."""
    weights = {name: _as_complex(weight) for name, weight in trial._parameters.items()}
    y = type(trial).forward(trial, x)
    order = order or _likeliest_order(x, y, weights)
    wanted = spectral_fft.convolve(x, joined([weights[name] for name in order]), None, None, False)
    if (y.shape, y.dtype) != (wanted.shape, wanted.dtype):
        return None
    leaves, dy = [x, *trial._parameters.values()], torch.randn_like(y)
    ours, theirs = ((own, *torch.autograd.grad(own, leaves, dy)) for own in (wanted, y))
    pairs = zip(ours, theirs, strict=True)
    return order if all((a - b).norm() <= _TOLERANCE * a.norm() for a, b in pairs) else None


def _likeliest_order(x: Any, y: Any, weights: dict[str, Any]) -> tuple[str, ...]:
    """For each corner, the weight that comes closest to turning x's modes into y's."""
    modes = weights["weights1"].shape[2:]
    before, after = (torch.fft.rfftn(z, dim=list(range(2, x.ndim))) for z in (x, y))
    order = []
    for signs in itertools.product((False, True), repeat=len(modes) - 1):
        spans = zip((*reversed(signs), False), modes, strict=True)
        corner = (..., *(slice(-m, None) if is_negative else slice(m) for is_negative, m in spans))
        errors = {
            name: (torch.einsum("bi...,io...->bo...", before[corner], w) - after[corner]).norm()
            for name, w in weights.items()
        }
        order.append(min(errors, key=errors.__getitem__))
    return tuple(order)


@cache
def corner_class(original: Any, order: tuple[str, ...], attributes: Attributes) -> type:
    """It takes the kernels while a layer has the attributes that it had in the trial."""

    def on_kernels(layer: Any, x: Any) -> Any:
        if x.dtype != torch.float32 or any(
            _frozen(getattr(layer, k, None)) != v for k, v in attributes
        ):
            return None
        weights = [_as_complex(getattr(layer, name)) for name in order]
        if not _holds(x, weights[0]) or not fallback.is_wanted(
            x, lambda x: _is_faster(x, weights[0])
        ):
            return None
        keeps = fallback.is_training(*weights)

        def kernels(device: str | None) -> Any:
            if len(weights) == 1:
                settings = (None, None, False, keeps, "numpy", torch.complex64)
                return _converted_spectral_conv(x, weights[0], None, *settings, device=device)[0]
            absent = [None] * (MOST_CORNERS - len(weights))
            return _corner_spectral_conv(
                x, *weights, *absent, keeps, torch.complex64, device=device
            )[0]

        return fallback.attempt(
            kernels, [x, *weights], torch.compiler.is_compiling() or suits_any_cpu(x)
        )

    members = {"forward": derived.forward_trying(on_kernels, original)}
    kind: type = derived.derive((original, Cornered), members, corner_class, order, attributes)
    return kind


def _holds(x: Any, weight: Any) -> bool:
    """Whether the grid has room for the corners. Where they overlap, the copies differ."""
    if torch.jit.is_tracing() or weight.dtype != torch.complex64 or x.ndim != weight.ndim:
        return False
    has_room = all(2 * m <= n for m, n in zip(weight.shape[2:-1], x.shape[2:-1], strict=True))
    return bool(has_room and weight.shape[-1] <= x.shape[-1] // 2 + 1 and x.shape[0] > 0)


def _is_faster(x: Any, weight: Any) -> bool:
    return not fallback.is_transformed() and is_faster(x, weight.shape[2:])
