"""The gradients of both passes of a convolution, from those passes with other arguments."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from portable_kernels.extend import Operator
from portable_kernels.ops.complex_conv.geometry import Form, Settings
from portable_kernels.ops.complex_conv.planner.problem import IMAG

GRADIENTS = ("dinput", "dinput_imag", "dweight", "dweight_imag", "dbias", "dbias_imag")


def attach_gradients(forward: Operator, backward: Operator, form: Form) -> None:
    """Joins the two passes."""
    names = Settings._fields if form.is_transposed else Settings._fields[:-1]
    forward.gradient(_saves)(partial(_first, backward, names))
    backward.gradient()(partial(_second, forward, backward, names))


def _saves(call: Any) -> dict[str, Any]:
    kept = {name: getattr(call, name) for name in ("input", "input_imag", "weight", "weight_imag")}
    return kept | {"bias_parts": (call.bias is not None) + (call.bias_imag is not None)}


def _first(
    backward: Operator, names: Sequence[str], saved: Any, wanted: set[str], dy: Any, dy_imag: Any
) -> dict[str, Any]:
    if not (parts := _filled((dy, dy_imag), saved.input_imag is not None)):
        return dict.fromkeys(wanted)
    tensors = (saved.input, saved.input_imag, *parts, saved.weight, saved.weight_imag)
    settings = [getattr(saved, name) for name in names]
    wholes = {name.removesuffix(IMAG) for name in wanted}
    wants = ("input" in wholes, "weight" in wholes, saved.bias_parts if "bias" in wholes else 0)
    found = backward(*tensors, *settings, *wants, **saved.placement)
    return {key.removeprefix("d"): found[number] for number, key in enumerate(GRADIENTS)}


def _second(
    forward: Operator,
    backward: Operator,
    names: Sequence[str],
    saved: Any,
    wanted: set[str],
    *incoming: Any,
) -> dict[str, Any]:
    x, dy, weight = (
        (getattr(saved, name), getattr(saved, name + IMAG)) for name in ("input", "dy", "weight")
    )
    ddx = _filled(incoming[:2], x[1] is not None)
    ddweight = _filled(incoming[2:4], weight[1] is not None)
    ddbias = _filled(incoming[4:], saved.bias_parts == 2)
    settings = [getattr(saved, name) for name in names]
    wholes, place = {name.removesuffix(IMAG) for name in wanted}, saved.placement
    found: dict[str, Any] = {}

    wants = ("input" in wholes and bool(ddweight), "weight" in wholes and bool(ddx))
    if any(wants):
        arrays = (*(ddx or x), *dy, *(ddweight or weight))
        parts = backward(*arrays, *settings, *wants, 0, **place)
        for name, is_wanted, own in zip(
            ("input", "weight"), wants, (parts, parts[2:]), strict=True
        ):
            found |= {name: own[0], name + IMAG: own[1]} if is_wanted else {}
    if "dy" in wholes:
        pairs = [pair for pair in ((ddx, weight), (x, ddweight)) if all(pair)]
        terms = [
            _parts(forward(*first, *second, None, None, *settings, **place), x[1] is not None)
            for first, second in pairs
        ]
        if ddbias:
            parts, ones = _parts(ddbias, saved.bias_parts == 2), [1] * len(saved.stride)
            terms.append(
                [part.reshape(part.shape[0], *ones).expand(saved.dy.shape) for part in parts]
            )
        real, imag = (sum(own[1:], own[0]) for own in zip(*terms, strict=True))
        found |= {"dy": real + 1j * imag} if dy[1] is None else {"dy": real, "dy" + IMAG: imag}
    return found


def _filled(gradients: Sequence[Any], is_pair: bool) -> tuple[Any, ...]:
    """The gradient of a pair or a complex array as an argument, or nothing if it was not used."""
    real, imag = gradients[0], gradients[1] if is_pair else None
    if real is None:
        return () if imag is None else (imag.new_zeros(imag.shape), imag)
    return real, real.new_zeros(real.shape) if is_pair and imag is None else imag


def _parts(arrays: Any, is_pair: bool) -> Any:
    if is_pair:
        return arrays
    whole = arrays[0].resolve_conj()
    return whole.real, whole.imag
