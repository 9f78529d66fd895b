"""The gradients of the normalisations' backward passes.

The Jacobian S of a normalisation without parameters is symmetric, so the backward kernels multiply
by it in both directions. The derivative of S itself, and those of the elementwise steps after the
norm, are composed of torch's operators.
"""

import operator
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

from portable_kernels.ops.norm import fused
from portable_kernels.ops.norm.as_fused import ROW_NORMS, fused_settings, widened


def _product(*factors: Any) -> Any:
    """None stands for zero. At least one of the factors is no 1."""
    if any(factor is None for factor in factors):
        return None
    return reduce(operator.mul, [factor for factor in factors if type(factor) is not int])


def _sum(*terms: Any) -> Any:
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


def _silu(x: Any) -> tuple[Any, Any, Any]:
    """With its first two derivatives."""
    s = x.sigmoid()
    return x * s, s * (1 + x * (1 - s)), s * (1 - s) * (2 + x * (1 - 2 * s))


def _curvature(settings: Mapping[str, Any], x: Any, u: Any, v: Any) -> Any:
    """The gradient of `<u, S v>` for x."""
    axes = settings["axes"]
    axes = list(range(settings["axis"] % x.ndim, x.ndim) if axes is None else axes)
    if v is None or not (axes and settings["normalize_variance"]):  # torch takes no axes for all
        return None

    def mean(tensor: Any) -> Any:
        return tensor.mean(axes, keepdim=True)

    if settings["centre"]:
        x, u, v = (tensor - mean(tensor) for tensor in (x, u, v))
    eps = settings["eps"]
    inside, outside = (eps, 0) if settings["eps_mode"] == "inside_sqrt" else (0, eps)
    square = mean(x * x) + inside
    deviation = square.masked_fill(square == 0, 1).sqrt()
    z, factor = x / deviation, 1 / (deviation + outside)
    zu, zv = mean(z * u), mean(z * v)
    along = (1 + 2 * factor * deviation) * zu * zv - mean(u * v)
    return factor * factor * (along * z - zv * u - zu * v)


def _gradients(
    arrays: Mapping[str, Any],
    tangents: Mapping[str, Any],
    settings: Mapping[str, Any],
    wanted: set[str],
    has_silu: bool = False,
) -> dict[str, Any]:
    """The gradients of `<dy, t>`, where t is the tangent of y for these tangents of the arrays.

    The gradients of a backward pass's results are just such tangents. `settings` has the placement.
    """
    x, dy = arrays["x"], arrays["dy"]
    weight, bias, scale, shift, gate = map(arrays.get, fused.PARAMETERS)
    t_x, t_weight, t_bias, t_scale, t_shift, t_gate = map(tangents.get, ("x", *fused.PARAMETERS))
    weight = 1 if weight is None else weight + settings["weight_offset"]
    modulation = 1 if scale is None else 1 + scale

    def jacobian(v: Any) -> Any:
        return None if v is None else fused.fused_norm_backward(x, v, **settings)[0]

    # The norm n, then a = n * weight + bias, then z = a * modulation + shift; with their tangents.
    n, t_n = fused.fused_norm(x, **settings), jacobian(t_x)
    a, t_a = (
        _sum(_product(n, weight), bias),
        _sum(_product(t_n, weight), _product(n, t_weight), t_bias),
    )
    t_z = _sum(_product(t_a, modulation), _product(a, t_scale), t_shift)
    # Back through those steps: by_z is the gradient for z, and by_tz that for its tangent.
    found, by_tz, by_z = {"dy": t_z}, dy, None
    if has_silu:
        _, slope, bend = _silu(a)
        found, by_tz, by_z = {"dy": _product(slope, t_z)}, dy * slope, _product(dy, bend, t_z)
    elif gate is not None:
        z, (value, slope, bend) = _sum(_product(a, modulation), shift), _silu(gate)
        found = {"dy": _sum(_product(t_z, value), _product(z, slope, t_gate))}
        found["gate"] = _product(dy, _sum(_product(t_z, slope), _product(z, bend, t_gate)))
        by_tz, by_z = dy * value, _product(dy, slope, t_gate)
    by_ta = _product(by_tz, modulation)
    by_a = _sum(_product(by_tz, t_scale), _product(by_z, modulation))
    found |= {"shift": by_z, "bias": by_a}
    if "scale" in wanted:
        found["scale"] = _sum(_product(by_tz, t_a), _product(by_z, a))
    if "weight" in wanted:
        found["weight"] = _sum(_product(by_ta, t_n), _product(by_a, n))
    if "x" in wanted:
        by_n = _sum(_product(by_ta, t_weight), _product(by_a, weight))
        found["x"] = _sum(_curvature(settings, x, _product(by_ta, weight), t_x), jacobian(by_n))
    found = {name: own for name, own in found.items() if name in wanted and own is not None}
    found["dy"] = found["dy"].expand(x.shape) if "dy" in found else None
    return {
        name: own.sum_to_size(arrays[name].shape) for name, own in found.items() if own is not None
    }


def _of_backward(backward: Any, saved: Any, wanted: set[str], *incoming: Any) -> dict[str, Any]:
    call, dtype = saved._asdict(), widened(saved.x).dtype
    given = [name for name in ("x", "dy", *fused.PARAMETERS) if call.get(name) is not None]
    arrays = {name: call[name].to(dtype) for name in given}
    # A result that the backward pass lacks is empty, whatever its array's shape.
    named = {
        key[1:]: own
        for key, own in zip(backward.declaration.outputs, incoming, strict=True)
        if own is not None and own.numel()
    }
    tangents = {name: own.to(dtype) for name, own in named.items()}
    tangents["x"] = t_x = _sum(tangents.get("x"), tangents.get("term"))
    settings = fused_settings(backward.name, call) | saved.placement
    if "groups" not in call:
        return _gradients(arrays, tangents, settings, wanted) | {"dsum": t_x}

    batch, channels, *rest = saved.x.shape
    groups = (saved.groups, channels // saved.groups)

    def grouped(named: Mapping[str, Any]) -> dict[str, Any]:
        shapes = {True: (batch, *groups, *rest), False: (*groups, *[1] * len(rest))}
        return {
            name: own.reshape(shapes[own.ndim > 1])
            for name, own in named.items()
            if own is not None
        }

    both = grouped(arrays), grouped(tangents)
    found = _gradients(*both, settings | {"axis": 2}, wanted, bool(saved.activation))
    return {name: own.reshape(call[name].shape) for name, own in found.items()}


for _forward in (*ROW_NORMS, fused.group_norm):
    if _backward := _forward.backward:
        _backward.gradient()(partial(_of_backward, _backward))
