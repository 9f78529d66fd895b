"""The gradients of the normalisations' backward passes.

The Jacobian S of a normalisation without parameters is symmetric, so the backward kernels multiply
by it in both directions. Only the derivative of S itself is composed of torch's operators. The
fused forms are composed of them throughout.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from portable_kernels.ops.norm import composed, fused, op
from portable_kernels.ops.norm.composed import widened


class _Norm(NamedTuple):
    """A normalisation with its settings."""

    forward: Callable[..., Any]
    """Of x and a weight."""
    jacobian: Callable[[Any, Any], Any]
    """Of x and what it multiplies."""
    axes: Sequence[int]
    is_centred: bool
    inside: float
    """The eps under the root."""
    outside: float = 0


def _curvature(norm: _Norm, x: Any, u: Any, v: Any) -> Any:
    """The gradient of `<u, S v>` for x."""
    if not norm.axes:  # which torch would take for all of them
        return None

    def mean(tensor: Any) -> Any:
        return tensor.mean(list(norm.axes), keepdim=True)

    if norm.is_centred:
        x, u, v = (tensor - mean(tensor) for tensor in (x, u, v))
    square = mean(x * x) + norm.inside
    deviation = square.masked_fill(square == 0, 1).sqrt()
    z, factor = x / deviation, 1 / (deviation + norm.outside)
    zu, zv = mean(z * u), mean(z * v)
    along = (1 + 2 * factor * deviation) * zu * zv - mean(u * v)
    return factor * factor * (along * z - zv * u - zu * v)


def _gradients(
    norm: _Norm, saved: Any, wanted: set[str], ddx: Any, ddweight: Any = None, ddbias: Any = None
) -> dict[str, Any]:
    """`ddx`, `ddweight` and `ddbias` are the gradients of the backward pass's results."""
    x, dy, weight = widened(saved.x), widened(saved.dy), getattr(saved, "weight", None)
    terms: dict[str, list[Any]] = {"x": [], "dy": [], "weight": []}
    if ddx is not None:
        factor, ddx = 1 if weight is None else weight.to(x.dtype), widened(ddx)
        if "x" in wanted:
            terms["x"].append(_curvature(norm, x, dy * factor, ddx))
        if wanted & {"dy", "weight"}:
            moved = norm.jacobian(x, ddx)
            terms["dy"].append(moved * factor)
            if "weight" in wanted:
                terms["weight"].append((moved * dy).sum_to_size(saved.weight.shape))
    if ddweight is not None:
        if "x" in wanted:
            terms["x"].append(norm.jacobian(x, dy * ddweight.to(x.dtype)))
        if "dy" in wanted:
            terms["dy"].append(norm.forward(x, ddweight))
    if ddbias is not None:
        terms["dy"].append(ddbias.to(x.dtype).expand(x.shape))
    sums = {name: sum(own[1:], own[0]) for name, own in terms.items() if own}
    return sums | {"dsum": ddx}


def _trailing(saved: Any, forward: Any, backward: Any, is_centred: bool) -> _Norm:
    axis, rank = getattr(saved, "axis", -1), saved.x.ndim
    settings = {"eps": saved.eps, "axis": axis, **saved.placement}
    return _Norm(
        partial(forward, **settings),
        lambda x, v: backward(x, v, **settings)[0],
        range(axis % rank, rank),
        is_centred,
        saved.eps,
    )


@op.rms_norm_backward.gradient()
@op.add_rms_norm_backward.gradient()
def _of_rms_norm(saved: Any, wanted: set[str], *incoming: Any) -> dict[str, Any]:
    norm = _trailing(saved, op.rms_norm, op.rms_norm_backward, is_centred=False)
    return _gradients(norm, saved, wanted, *incoming)


@op.layer_norm_backward.gradient()
def _of_layer_norm(saved: Any, wanted: set[str], *incoming: Any) -> dict[str, Any]:
    norm = _trailing(saved, op.layer_norm, op.layer_norm_backward, is_centred=True)
    return _gradients(norm, saved, wanted, *incoming)


@op.mvn_backward.gradient()
def _of_mvn(saved: Any, wanted: set[str], ddx: Any) -> dict[str, Any]:
    settings = {"axes": saved.axes, "eps": saved.eps, "eps_mode": saved.eps_mode, **saved.placement}
    eps = (saved.eps, 0) if saved.eps_mode == "inside_sqrt" else (0, saved.eps)
    passes = partial(op.mvn, **settings), partial(op.mvn_backward, **settings)
    return _gradients(_Norm(*passes, saved.axes, True, *eps), saved, wanted, ddx)


def _of_composed(
    forward: Callable[[Any], Any], saved: Any, wanted: set[str], incoming: dict[str, Any]
) -> dict[str, Any]:
    """Differentiates `forward` twice. `incoming` has the gradient of each array's gradient."""
    import torch

    from portable_kernels.backends.arrays import torch_internals

    present = {name: getattr(saved, name, None) for name in ("x", *fused.PARAMETERS, "dy")}
    present = {name: widened(array) for name, array in present.items() if array is not None}
    incoming = {name: widened(own) for name, own in incoming.items() if own is not None}

    def backward(varied: dict[str, Any]) -> dict[str, Any]:
        dy = (arrays := present | varied).pop("dy")
        (found,) = torch.func.vjp(forward, arrays)[1](dy)
        return {name: found[name] for name in incoming}

    if not (incoming and (varied := {name: present[name] for name in wanted & present.keys()})):
        return {}
    with torch_internals.without_saved_tensor_hooks():
        gradients: dict[str, Any] = torch.func.vjp(backward, varied)[1](incoming)[0]
    return gradients


def _named(saved: Any, names: Sequence[str], incoming: Sequence[Any]) -> dict[str, Any]:
    """The gradients of x's gradient, and of those others that the backward pass gave."""
    given = zip(names, saved.wants, incoming[1:], strict=True)
    return {"x": incoming[0]} | {
        name: own for name, wants, own in given if wants and getattr(saved, name) is not None
    }


@fused.fused_norm_backward.gradient()
def _of_fused_norm(saved: Any, wanted: set[str], *incoming: Any) -> dict[str, Any]:
    forward = partial(composed.fused_norm, settings=saved._asdict())
    return _of_composed(forward, saved, wanted, _named(saved, fused.PARAMETERS, incoming))


@fused.group_norm_backward.gradient()
def _of_group_norm(saved: Any, wanted: set[str], *incoming: Any) -> dict[str, Any]:
    forward = partial(composed.group_norm, settings=saved._asdict())
    return _of_composed(forward, saved, wanted, _named(saved, ("weight", "bias"), incoming))


@fused.add_layer_norm_backward.gradient()
def _of_add_norm(
    saved: Any, wanted: set[str], ddx: Any, ddterm: Any, *others: Any
) -> dict[str, Any]:
    if ddterm is not None and saved.dy.dtype != saved.x.dtype:
        ddx = widened(ddterm) if ddx is None else ddx + ddterm
    forward = partial(composed.fused_norm, settings=composed.fused_settings("", saved._asdict()))
    incoming = _named(saved, ("weight", "bias"), (ddx, *others))
    return _of_composed(forward, saved, wanted, incoming) | {"dsum": ddx}
