"""What each tensor within a norm's `forward` stands for, and how torch's functions change that.

A rule has the name of a function, takes terms in place of its tensors, and gives the result's term.
Whatever no rule covers is `Unknown`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn

Stage = Literal[
    "x", "weighted", "mean", "square", "variance", "root", "inverse", "norm", "parameter", "gate"
]
Shape = tuple[int, ...]
_STATISTICS = ("mean", "variance", "root", "inverse")


class Unknown(BaseException):
    """The layer does something else. No handler within its `forward` should catch this."""


@dataclass(frozen=True)
class Parameter:
    """A tensor of the layer, plus a number."""

    name: str
    offset: float = 0
    shape: Shape = ()
    """As it broadcasts against x."""


@dataclass(frozen=True)
class Rows:
    """The values that are normalised."""

    centre: Shape = ()
    """The axes whose mean has been subtracted."""
    is_gated: bool = False
    """x has been multiplied by silu(gate)."""
    split: int = 0
    """The last axis has been cut into groups of so many, which make a further axis."""


@dataclass(frozen=True)
class Term:
    """One tensor. Its stage says which of the fields have a meaning."""

    stage: Stage
    order: Shape = ()
    """The axis of x that each of its own axes is."""
    shape: Shape = ()
    rows: Rows = Rows()
    axes: Shape = ()
    """Those of x that have been reduced."""
    factor: float = 1
    """What a sum has yet to be divided by, to be a mean."""
    inside: float = 0
    outside: float = 0
    """The eps under the root, and that beside it."""
    weight: Parameter | None = None
    bias: Parameter | None = None
    activation: Literal["", "sigmoid", "silu"] = ""
    """For the gate, what has been applied to it. For a norm, "silu" once it is gated."""
    groups: int = 0
    """Those of torch's `group_norm`."""


def _refuse(what: str) -> NoReturn:
    raise Unknown(what)


def _number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _is_mean(term: Term) -> bool:
    return math.isclose(term.factor, 1, rel_tol=1e-12)


def _meet(values: Term, statistic: Term) -> None:
    """Checks that a statistic broadcasts over the very axes that it has reduced."""
    pairs = zip(values.order, values.shape, strict=True)
    wanted = tuple(1 if axis in statistic.axes else size for axis, size in pairs)
    shape = (1,) * (len(wanted) - len(statistic.shape)) + statistic.shape
    if (statistic.order, shape) != (values.order, wanted) or not _is_mean(statistic):
        _refuse("a statistic that is no mean of each row")


def _placed(values: Term, parameter: Term) -> Parameter:
    """The parameter with the shape in which it broadcasts against x."""
    assert parameter.weight
    shape = (1,) * (len(values.order) - len(parameter.shape)) + parameter.shape
    if len(shape) > len(values.order):
        _refuse("a parameter with more axes than x")
    moving = [axis for axis, size in zip(values.order, shape, strict=True) if size > 1]
    if moving != sorted(moving):
        _refuse("a parameter whose axes lie in another order than those of x")
    shape = tuple(size for _, size in sorted(zip(values.order, shape, strict=True)))
    if values.rows.split and values.axes and max(values.axes) == len(shape):
        split = values.rows.split if shape[-1] > 1 else 1  # the groups have been joined again
        shape = (*shape[:-1], shape[-1] // split, split)
    return replace(parameter.weight, shape=shape)


def _reduced(term: Term, dim: Any) -> Shape:
    dims = [dim] if isinstance(dim, int) else dim or _refuse("a reduction of all axes")
    return tuple(sorted(term.order[axis] for axis in dims))


def mean(input: Term, dim: Any = None, keepdim: bool = False, **others: Any) -> Term:
    """Of x or of its squares. The trace checks the result's shape and dtype."""
    if not others.keys() <= {"axis", "keepdims", "dtype"}:
        _refuse("another mean")
    axes = _reduced(input, others.get("axis", dim))
    if input.stage == "x" and not input.rows.centre:
        return replace(input, stage="mean", axes=axes)
    if input.stage == "square" and input.rows.centre in ((), axes):
        return replace(input, stage="variance", axes=axes)
    _refuse("another mean")


def sum_(input: Term, *arguments: Any, **keywords: Any) -> Term:
    """A mean that is still to be divided."""
    result = mean(input, *arguments, **keywords)
    pairs = zip(input.order, input.shape, strict=True)
    return replace(result, factor=math.prod(size for axis, size in pairs if axis in result.axes))


def var(
    input: Term,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: Any = None,
) -> Term:
    """Only the biased variance."""
    if (unbiased if correction is None else correction) or input.stage != "x":
        _refuse("the unbiased variance")
    axes = _reduced(input, dim)
    if input.rows.centre not in ((), axes):
        _refuse("another variance")
    return replace(input, stage="variance", axes=axes, rows=replace(input.rows, centre=axes))


def var_mean(input: Term, dim: Any = None, *others: Any, **keywords: Any) -> tuple[Term, Term]:
    """Both at once."""
    return var(input, dim, *others, **keywords), mean(input, dim)


def pow_(input: Term, exponent: Any) -> Term:
    """A square, a root or an inverse."""
    steps: dict[tuple[Stage, float], Stage] = {
        ("x", 2): "square",
        ("variance", 0.5): "root",
        ("variance", -0.5): "inverse",
        ("root", -1): "inverse",
    }
    if not _number(exponent) or (input.stage, exponent) not in steps or not _is_mean(input):
        _refuse("another power")
    return replace(input, stage=steps[input.stage, exponent])


def add(input: Any, other: Any) -> Term:
    """Of eps, of the weight's offset, or of the bias."""
    for a, b in ((input, other), (other, input)):
        if not isinstance(a, Term):
            continue
        if _number(b) and a.stage == "parameter" and a.weight:
            return replace(a, weight=replace(a.weight, offset=a.weight.offset + b))
        if _number(b) and b >= 0 and a.stage == "variance" and _is_mean(a):
            return replace(a, inside=a.inside + b)
        if _number(b) and b >= 0 and a.stage == "root" and not a.inside:
            return replace(a, outside=a.outside + b)
        is_plain = (
            isinstance(b, Term) and b.stage == "parameter" and b.weight and not b.weight.offset
        )
        if is_plain and a.stage == "norm" and not (a.bias or a.activation):
            return replace(a, bias=_placed(a, b))
    _refuse("another sum")


def sub(input: Any, other: Any) -> Term:
    """Of the mean."""
    stages = [getattr(term, "stage", None) for term in (input, other)]
    if stages != ["x", "mean"] or input.rows != other.rows:
        _refuse("another difference")
    _meet(input, other)
    centred: Term = replace(input, rows=replace(input.rows, centre=other.axes))
    return centred


def mul(input: Any, other: Any) -> Term:
    """By itself, by the inverse root, by the weight, or by the gate."""
    for a, b in ((input, other), (other, input)):
        if isinstance(a, Term) and (product := _product(a, b)):
            return product
    _refuse("another product")


def _product(a: Term, b: Any) -> Term | None:
    if not isinstance(b, Term):
        is_sum = a.stage in ("mean", "variance") and not a.inside
        return replace(a, factor=a.factor * b) if is_sum and _number(b) else None
    is_gate = (
        b.stage == "gate" and b.activation == "silu" and (a.order, a.shape) == (b.order, b.shape)
    )
    match a.stage, b.stage:
        case "x", "x" if a == b:
            return replace(a, stage="square")
        case "x", "parameter":
            return replace(a, stage="weighted", weight=_placed(a, b))
        case "x" | "weighted", "inverse" if a.rows == b.rows:
            _meet(a, b)
            return replace(b, stage="norm", weight=a.weight)
        case "norm", "parameter" if not (a.weight or a.bias):
            return replace(a, weight=_placed(a, b))
        case "gate", "gate" if (a.activation, b.activation) == ("", "sigmoid"):
            return replace(a, activation="silu")
        case "norm", "gate" if is_gate and not (a.activation or a.rows.is_gated or a.groups):
            return replace(a, activation="silu")
        case "x", "gate" if is_gate and a.rows == Rows():
            return replace(a, rows=Rows(is_gated=True))
    return None


def div(input: Any, other: Any) -> Term:
    """By the root, or by the count of a sum."""
    if _number(other) and other:
        return mul(input, 1 / other)
    inverse = pow_(other, -1) if isinstance(other, Term) else _refuse("another quotient")
    return inverse if _number(input) and input == 1 else mul(input, inverse)


def _affine(norm: Term, weight: Any, bias: Any) -> Term:
    norm = norm if weight is None else mul(norm, weight)
    return norm if bias is None else add(norm, bias)


def _whole_norm(input: Term, axes: Shape, eps: Any, is_centred: bool) -> Term:
    if input.stage != "x" or input.rows.centre or not (_number(eps) and eps >= 0):
        _refuse("a norm of something else than its input")
    rows = replace(input.rows, centre=axes if is_centred else ())
    return replace(input, stage="norm", rows=rows, axes=axes, inside=eps)


def layer_norm(
    input: Term,
    normalized_shape: Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: Any = 1e-5,
) -> Term:
    """Torch's."""
    axes = _reduced(input, range(-len(normalized_shape), 0))
    return _affine(_whole_norm(input, axes, eps, is_centred=True), weight, bias)


def rms_norm(
    input: Term, normalized_shape: Sequence[int], weight: Any = None, eps: Any = None
) -> Term:
    """Torch's. The trace has put in any default eps."""
    axes = _reduced(input, range(-len(normalized_shape), 0))
    return _affine(_whole_norm(input, axes, eps, is_centred=False), weight, None)


def group_norm(
    input: Term, num_groups: int, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> Term:
    """Torch's."""
    if input.order != tuple(range(len(input.order))) or input.rows != Rows():
        _refuse("a group norm of other axes")
    norm = replace(_whole_norm(input, input.order[1:], eps, is_centred=True), groups=num_groups)
    rest = (1,) * (len(input.order) - 2)
    weight, bias = (own and replace(own, shape=(*own.shape, *rest)) for own in (weight, bias))
    return _affine(norm, weight, bias)


def _activation(name: Any) -> Callable[..., Term]:
    def rule(input: Term, inplace: bool = False) -> Term:
        if input.stage != "gate" or input.activation or inplace:
            _refuse(f"a {name} of something else than a gate")
        return replace(input, activation=name)

    return rule


def permute(input: Term, *listed: Any, dims: Any = None) -> Term:
    """Of anything that has the axes of x."""
    if (
        input.stage in ("parameter", "gate")
        or len(input.shape) != len(input.order)
        or input.rows.split
    ):
        _refuse("a transposed parameter")
    dims = dims or (listed if isinstance(listed[0], int) else listed[0])
    return replace(input, order=tuple(input.order[axis] for axis in dims))


def transpose(input: Term, dim0: int, dim1: int) -> Term:
    """A permutation."""
    dims = list(range(len(input.shape)))
    dims[dim0], dims[dim1] = dims[dim1], dims[dim0]
    return permute(input, dims)


def movedim(input: Term, source: int, destination: int) -> Term:
    """A permutation."""
    dims = list(range(len(input.shape)))
    dims.insert(destination % len(dims), dims.pop(source))
    return permute(input, dims)


def reshaped(input: Term, shape: Shape) -> Term:
    """The same elements in another shape. x may only have its last axis cut, and joined again."""
    if math.prod(shape) != math.prod(input.shape):
        _refuse("a part of a tensor")
    if shape == input.shape or input.stage in ("parameter", *_STATISTICS):
        return input
    if input.order == tuple(range(len(input.shape))):
        if input.stage == "x" and not input.rows.split and shape[:-2] == input.shape[:-1]:
            rows = replace(input.rows, split=shape[-1])
            if not rows.centre:
                return replace(input, rows=rows, order=tuple(range(len(shape))))
        is_cut = input.rows.split and input.axes == input.order[-1:]
        if input.stage == "norm" and is_cut and shape[:-1] == input.shape[:-2]:
            return replace(input, order=input.order[:-1])
    _refuse("x in another shape")


RULES: dict[str, Callable[..., Any]] = {
    rule.__name__.rstrip("_"): rule
    for rule in (mean, sum_, var, var_mean, pow_, add, sub, mul, div, permute, transpose, movedim)
} | {
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
    "group_norm": group_norm,
    "radd": add,
    "rmul": mul,
    "truediv": div,
    "rdiv": lambda a, b: div(b, a),
    "rtruediv": lambda a, b: div(b, a),
    "square": lambda input: pow_(input, 2),
    "sqrt": lambda input: pow_(input, 0.5),
    "rsqrt": lambda input: pow_(input, -0.5),
    "reciprocal": lambda input: pow_(input, -1),
    "std": lambda *arguments, **keywords: pow_(var(*arguments, **keywords), 0.5),
    "addcmul": lambda input, tensor1, tensor2: add(input, mul(tensor1, tensor2)),
    "silu": _activation("silu"),
    "sigmoid": _activation("sigmoid"),
}
