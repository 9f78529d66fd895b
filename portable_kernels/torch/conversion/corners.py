"""The spectral layer of the original FNO code, which PhysicsNeMo and most papers have copied.

It has parameters weights1, weights2 and so on, one for each corner of the spectrum: complex, or
real with a last axis of two. The copies differ in names and order, so a trial tells what a class
computes.
"""

import copy
import itertools
from functools import cache
from typing import Any

import torch

from portable_kernels.torch import derived, fallback, spectral_fft
from portable_kernels.torch.corner_ops import MOST_CORNERS, _corner_spectral_conv, joined
from portable_kernels.torch.spectral_ops import _converted_spectral_conv
from portable_kernels.torch.spectral_sizes import is_faster, suits_any_cpu

Attributes = tuple[tuple[str, Any], ...]

_MODULE_STATE = vars(torch.nn.Module()).keys()
_TOLERANCE = 1e-5
_UNKNOWN = "its forward does not just mix the channels in each corner of the spectrum"
_found: dict[Any, tuple[str, ...] | None] = {}


class Cornered:
    """Marks a layer whose class `corner_class` has derived."""


def replacement(layer: Any, kind: type) -> type | str | None:
    """The class that the layer can become, or why there is none. None if it is of another kind."""
    weights = {name: p for name, p in layer._parameters.items() if name.startswith("weights")}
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
    attributes = _attributes(layer)
    key = (kind.forward, *shapes, attributes)  # type: ignore[attr-defined]
    if key not in _found:
        _found[key] = _order_by_trial(layer, kind)
    order = _found[key]
    return corner_class(kind, order, attributes) if order else _UNKNOWN


def _as_complex(weight: Any) -> Any:
    is_pair = weight.dtype == torch.float32 and weight.shape[-1:] == (2,) and weight.is_contiguous()
    return torch.view_as_complex(weight) if is_pair else weight


def _attributes(layer: Any) -> Attributes:
    """Its own plain ones, such as the numbers of modes."""
    own = ((name, value) for name, value in vars(layer).items() if name not in _MODULE_STATE)
    return tuple(item for item in own if isinstance(item[1], int | float | str | None))


def _order_by_trial(layer: Any, kind: Any) -> tuple[str, ...] | None:
    """The weights' names by corner, if a copy with random ones computes the convolution."""
    trial = object.__new__(kind)
    vars(trial).update({name: copy.copy(value) for name, value in vars(layer).items()})
    with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.no_grad():
        torch.default_generator.manual_seed(0)
        trial._parameters = {
            name: torch.randn(weight.shape, dtype=weight.dtype)
            for name, weight in layer._parameters.items()
        }
        weights = {name: _as_complex(weight) for name, weight in trial._parameters.items()}
        channels, _, *modes = weights["weights1"].shape
        order = None
        for trial.training, extra, scale in ((False, 1, 1.0), (True, 2, 1e4)):
            x = scale * torch.randn(
                extra, channels, *(2 * m + extra for m in modes), dtype=torch.float32
            )
            try:
                y = kind.forward(trial, x.clone())
                order = order or _likeliest_order(x, y, weights)
                weight = joined([weights[name] for name in order])
                wanted = spectral_fft.convolve(x, weight, None, None, False)
                is_alike = (y.shape, y.dtype) == (wanted.shape, wanted.dtype)
                if not (is_alike and (y - wanted).norm() <= _TOLERANCE * wanted.norm()):
                    return None
            except Exception:  # it is the user's code, which may need anything
                return None
    return order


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
        if x.dtype != torch.float32 or any(getattr(layer, k, None) != v for k, v in attributes):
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

        return fallback.attempt(kernels, [x, *weights], suits_any_cpu(x))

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
