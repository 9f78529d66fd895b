"""Checks the arguments of the normalisations, for both passes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from portable_kernels.core.arguments import check_flag, check_word, real_number, whole_number
from portable_kernels.errors import InputError
from portable_kernels.extend import Array
from portable_kernels.ops.norm.planner.problem import Settings


def trailing_settings(
    x: Array, axis: int, eps: float, *parameters: Array | None, centre: bool
) -> Settings:
    """For a norm over the axes from `axis` on, whose shape the weight and any bias must have."""
    first = _check_axis("axis", axis, x)
    settings = Settings(tuple(range(first, len(x.shape))), centre, "INSIDE_SQRT", _check_eps(eps))
    for parameter in parameters:
        if parameter is not None and not parameter.has_shape(x.shape[first:]):
            raise InputError(
                f"{parameter.name} has shape {parameter.shape}; it must be {x.shape[first:]}, the "
                f"normalised axes of x, whose shape is {x.shape}"
            )
    return settings


def mvn_settings(
    x: Array, axes: Any, eps: float, eps_mode: str, normalize_variance: bool
) -> Settings:
    """For a norm over any axes, which are a list by now."""
    chosen = sorted(_check_axis("axes", axis, x) for axis in axes)
    if len(set(chosen)) < len(chosen):
        raise InputError(f"axes={axes} names an axis twice; list each once")
    mode = check_word("eps_mode", eps_mode, ("inside_sqrt", "outside_sqrt")).upper()
    divisor: Any = mode if check_flag("normalize_variance", normalize_variance) else "NO_DIVISOR"
    return Settings(tuple(chosen), True, divisor, _check_eps(eps))


def check_like(x: Array, *others: Array | None) -> None:
    """Raises `InputError` unless those that are given have the shape and dtype of x."""
    for other in others:
        if other is not None and (other.dtype != x.dtype or not other.has_shape(x.shape)):
            raise InputError(
                f"{other.name} is {other.dtype} of shape {other.shape}; it must match x, which is "
                f"{x.dtype} of shape {x.shape}"
            )


def check_broadcast(x: Array, *parameters: Array | None) -> None:
    """Raises `InputError` unless those that are given broadcast to the shape of x."""
    for own in filter(None, parameters):
        pairs = zip(reversed(own.shape), reversed(x.shape), strict=False)
        # While torch traces, a comparison would fix its symbolic sizes. The real call checks again.
        fits = x.is_traced or all(size == whole or size == 1 for size, whole in pairs)
        if not fits or len(own.shape) > len(x.shape):
            raise InputError(
                f"{own.name} has shape {own.shape}, which does not broadcast to {x.shape}, the "
                "shape of x"
            )


def sum_dtype(x: Array, residual: Array) -> str:
    """Raises `InputError` unless the residual is like x, or is float32 beside halves."""
    if not (x.layout.itemsize == 2 and residual.dtype == "float32" and residual.has_shape(x.shape)):
        check_like(x, residual)
    return residual.dtype


def with_offset(settings: Settings, weight: Array | None, offset: object) -> Settings:
    """The offset belongs to the weight, and is left out with it."""
    if not abs(number := real_number(offset)) < 2.0**127:
        raise InputError(f"weight_offset={offset!r} must be a finite number")
    return settings._replace(weight_offset=number) if weight else settings


def group_settings(
    x: Array, groups: object, eps: float, activation: str | None, *parameters: Array | None
) -> Settings:
    """For a group norm."""
    if len(x.shape) < 2:
        raise InputError(f"x has shape {x.shape}; it must be [batch, channels, ...]")
    channels = x.shape[1]
    count = _check_divisor("groups", groups, channels, "channels")
    for own in filter(None, parameters):
        if not own.has_shape((channels,)):
            raise InputError(
                f"{own.name} has shape {own.shape}; it must be {(channels,)}, the channels of x, "
                f"whose shape is {x.shape}"
            )
    if activation is not None:
        check_word("activation", activation, ("silu",))
    axes, silu = tuple(range(2, len(x.shape) + 1)), activation is not None
    return Settings(axes, True, "INSIDE_SQRT", _check_eps(eps), groups=count, silu=silu)


def with_group(settings: Settings, x: Array, group: object) -> Settings:
    """For a quantised result that has a scale for each `group` of elements."""
    if x.shape[-1] == 0:
        raise InputError(f"x has shape {x.shape}, and a row without elements has no scale")
    if group is None:
        return settings
    size = _check_divisor("group", group, x.shape[-1], "elements in a row")
    return settings if size == x.shape[-1] else settings._replace(quantised_group=size)


def gradients(x: Array, wants: Sequence[bool], **parameters: Array | None) -> dict[str, Array]:
    """dx, and the gradients of the parameters that are present. `wants` has a flag for each."""
    pairs = zip(parameters.items(), wants, strict=True)
    wanted = {f"d{name}": own for (name, own), is_wanted in pairs if own and is_wanted}
    return {"dx": x.like()} | {name: own.like(own.shape) for name, own in wanted.items()}


def _check_divisor(name: str, value: object, total: int, what: str) -> int:
    if (number := whole_number(value)) < 1 or total % number:
        raise InputError(f"{name}={value!r} must be a whole number that divides the {total} {what}")
    return number


def _check_axis(argument: str, axis: object, x: Array) -> int:
    rank = len(x.shape)
    if rank == 0:
        raise InputError("x has no axis to normalise; it must have at least one dimension")
    if isinstance(axis, bool) or not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise InputError(
            f"{argument}: {axis!r} is not an axis of x, whose shape is {x.shape}; "
            f"use a whole number from {-rank} to {rank - 1}"
        )
    return int(axis) % rank


def _check_eps(eps: object) -> float:
    if 0 <= (number := real_number(eps)) < math.inf:
        return number
    raise InputError(f"eps={eps!r} must be a finite number, zero or more")
