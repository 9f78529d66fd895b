"""Checks the arguments of the spectral convolution and of its backward pass."""

import math
from collections.abc import Sequence
from typing import Any

from portable_kernels.backends.arrays.operands import Operand
from portable_kernels.core.arguments import whole_numbers
from portable_kernels.errors import InputError
from portable_kernels.ops.spectral.planner.problem import (
    MOST_RANK,
    Settings,
    Weights,
    spectrum_dtype,
    windows_of,
)
from portable_kernels.planning.layout import COMPONENTS, DTYPES, Layout

LONGEST_AXIS = 2**24  # float32 counts exactly up to here
_MOST_COUNTED = 2**30  # channels, or modes of all axes together


def check_rank(name: str, shape: Sequence[int]) -> int:
    """The number of the grid's axes."""
    if not 1 <= len(shape) - 2 <= MOST_RANK:
        raise InputError(
            f"{name} has shape {tuple(shape)}; it must be [batch, channels, *grid] with one to "
            "four axes in the grid"
        )
    return len(shape) - 2


def check_sizes(name: str, sizes: Any, rank: int) -> tuple[int, ...]:
    """A size for each axis of the grid, from as many numbers or from one."""
    numbers = whole_numbers(sizes, 0, LONGEST_AXIS, repeat=rank)
    if len(numbers) == rank:
        return tuple(numbers)
    raise InputError(
        f"{name}={sizes!r} must be a whole number from 0 to {LONGEST_AXIS:,}, or one for each axis "
        f"of the grid, which has {rank}"
    )


def check_weight(
    weight: Operand, modes: Any, rank: int, separable: bool
) -> tuple[Weights, tuple[int, int], tuple[int, ...]]:
    """The kind of a weight, its input and output channels, and its modes."""
    if weight.dtype not in COMPONENTS:
        raise InputError(
            f"weight has dtype {weight.dtype}; it must be complex, so convert it to complex64 or "
            "complex128"
        )
    shape = weight.shape
    if len(shape) == 2 and not separable:
        if modes is None:
            raise InputError(
                f"weight has shape {shape}, one matrix for all modes; pass modes= to say how many "
                "each axis keeps"
            )
        return "shared", (shape[0], shape[1]), check_sizes("modes", modes, rank)
    if len(shape) != rank + 2 - separable:
        forms = "[C, *modes]" if separable else "[Cin, Cout] with modes=, or [Cin, Cout, *modes]"
        raise InputError(
            f"weight has shape {shape}; it must be {forms} with modes for each axis of the grid, "
            f"which has {rank}"
        )
    if modes is not None and check_sizes("modes", modes, rank) != shape[-rank:]:
        raise InputError(
            f"modes={modes!r} is not what weight has, {shape[-rank:]}; leave modes out, and slice "
            "the weight to keep fewer"
        )
    kind: Weights = "separable" if separable else "per mode"
    return kind, (shape[0], shape[not separable]), shape[-rank:]


def check_channels(x: Operand, wanted: int, verb: str) -> None:
    """Raises `InputError` unless x has as many as the weight takes or gives."""
    if x.shape[1] != wanted:
        raise InputError(
            f"{x.name} has shape {x.shape}, with {x.shape[1]} channels on its second axis, and "
            f"weight {verb} {wanted}; weight's first axis is the input channel"
        )


def check_bias(shape: tuple[int, ...], dtype: str, outputs: int, result_dtype: str) -> None:
    """Raises `InputError` unless such a bias can be added to the result."""
    if dtype not in DTYPES and dtype not in COMPONENTS:
        raise InputError(f"bias has dtype {dtype!r}; use a float or a complex one")
    if shape != (outputs,):
        raise InputError(
            f"bias has shape {shape}; it must be ({outputs},), one for each output channel"
        )
    if dtype in COMPONENTS and result_dtype not in COMPONENTS:
        raise InputError(
            f"bias is {dtype} and the result is {result_dtype}; pass a real bias, or a complex x"
        )


def settings_of(
    weights: Weights,
    channels: Sequence[int],
    modes: Sequence[int],
    grid: tuple[int, ...],
    output_shape: tuple[int, ...],
    dtype: str,
) -> Settings:
    """Those of a call in either direction."""
    if max(*grid, *output_shape) > LONGEST_AXIS:
        raise InputError(
            f"the grid is {max(grid, output_shape, key=max)}; an axis may have {LONGEST_AXIS:,} "
            "points at most"
        )
    windows = windows_of(modes, grid, output_shape, dtype not in COMPONENTS, "numpy")
    kept = math.prod(window.modes for window in windows)
    all_modes = kept if weights == "shared" else math.prod(modes)
    if max(*channels, all_modes) > _MOST_COUNTED:
        raise InputError(
            f"weight has {max(channels):,} channels and {all_modes:,} modes, and the limit for "
            f"either is {_MOST_COUNTED:,}"
        )
    return Settings(windows, weights, grid)


def check_spectrum(operand: Operand, shape: tuple[int, ...], dtype: str) -> None:
    """Raises `InputError` unless this is the spectrum that is kept of an x of that dtype."""
    wanted = Layout.packed(shape, spectrum_dtype(dtype))
    steps = zip(wanted.shape, operand.layout.strides, wanted.strides, strict=False)
    is_packed = not wanted.size or all(size == 1 or own == step for size, own, step in steps)
    if (operand.shape, operand.dtype) != (wanted.shape, wanted.dtype) or not is_packed:
        raise InputError(
            f"spectrum is {operand.dtype} of shape {operand.shape}; it must be what the forward "
            f"pass kept, a contiguous {wanted.dtype} of shape {wanted.shape}"
        )
