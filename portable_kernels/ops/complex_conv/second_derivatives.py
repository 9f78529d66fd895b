"""The gradient of the convolution's backward pass, from both passes with other arguments."""

from typing import Any

from portable_kernels.ops.complex_conv.op import complex_conv2d, complex_conv2d_backward, filled
from portable_kernels.ops.complex_conv.planner.problem import IMAG


@complex_conv2d_backward.gradient()
def _gradient(saved: Any, wanted: set[str], *incoming: Any) -> dict[str, Any]:
    x, dy, weight = (
        (getattr(saved, name), getattr(saved, name + IMAG)) for name in ("input", "dy", "weight")
    )
    ddx, ddweight = (
        filled(incoming[:2], x[1] is not None),
        filled(incoming[2:4], weight[1] is not None),
    )
    ddbias = filled(incoming[4:], saved.bias_parts == 2)
    settings = (saved.stride, saved.padding, saved.dilation, saved.groups, saved.precision)
    wholes, place = {name.removesuffix(IMAG) for name in wanted}, saved.placement
    found: dict[str, Any] = {}

    wants = ("input" in wholes and bool(ddweight), "weight" in wholes and bool(ddx))
    if any(wants):
        arrays = (*(ddx or x), *dy, *(ddweight or weight))
        parts = complex_conv2d_backward(*arrays, *settings, *wants, 0, **place)
        for name, is_wanted, own in zip(
            ("input", "weight"), wants, (parts, parts[2:]), strict=True
        ):
            found |= {name: own[0], name + IMAG: own[1]} if is_wanted else {}
    if "dy" in wholes:
        pairs = [pair for pair in ((ddx, weight), (x, ddweight)) if all(pair)]
        terms = [
            _parts(
                complex_conv2d(*first, *second, None, None, *settings, **place), x[1] is not None
            )
            for first, second in pairs
        ]
        if ddbias:
            parts = _parts(ddbias, saved.bias_parts == 2)
            terms.append([part[:, None, None].expand(saved.dy.shape) for part in parts])
        real, imag = (sum(own[1:], own[0]) for own in zip(*terms, strict=True))
        found |= {"dy": real + 1j * imag} if dy[1] is None else {"dy": real, "dy" + IMAG: imag}
    return found


def _parts(arrays: Any, is_pair: bool) -> Any:
    if is_pair:
        return arrays
    whole = arrays[0].resolve_conj()
    return whole.real, whole.imag
