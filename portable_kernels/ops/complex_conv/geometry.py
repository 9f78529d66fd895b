"""Checks a convolution's settings and shapes, and finds those of its result.

Shapes may be torch's symbols here, so this also serves for tracing.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from portable_kernels.core.arguments import check_word, whole_number, whole_numbers
from portable_kernels.errors import InputError

LONGEST_AXIS = 2**29
"""With its padding. Twice as many rows or columns still fit the kernels' 32 bits."""
PRECISIONS = ("float32", "tf32")
_AXES = {1: "length", 2: "height, width", 3: "depth, height, width"}
_UNITS = {1: ("points",), 2: ("rows", "columns"), 3: ("planes", "rows", "columns")}


class Form(NamedTuple):
    """One of the six convolutions."""

    rank: int
    """The number of an image's axes."""
    is_transposed: bool = False

    @property
    def name(self) -> str:
        """That of its operator."""
        return f"complex_conv{'_transpose' if self.is_transposed else ''}{self.rank}d"


FORMS = [Form(rank, is_transposed) for is_transposed in (False, True) for rank in (1, 2, 3)]


class Settings(NamedTuple):
    """Those of a call in the operators' order. The sequences have a number for each axis."""

    stride: Sequence[int]
    padding: Sequence[int] | None
    """None is "same"."""
    dilation: Sequence[int]
    groups: int
    precision: str
    output_padding: Sequence[int] | None = None
    """Only a transposed convolution has it."""

    def passed(self) -> tuple[Any, ...]:
        """As arguments of the operators."""
        return self[:-1] if self.output_padding is None else self[:]


def check_sizes(name: str, value: Any, rank: int, least: int, words: str = "") -> list[int]:
    """A number for each axis, from as many or from one."""
    numbers = whole_numbers(value, least, LONGEST_AXIS)
    if len(numbers) == 1:
        return [numbers[0] for _ in range(rank)]
    if len(numbers) == rank:
        return numbers
    counts = ("one whole number", "one or two whole numbers", "one or three whole numbers")
    raise InputError(
        f"{name}={value!r} must be {counts[rank - 1]} from {least} to {LONGEST_AXIS:,}{words}"
    )


def check_settings(
    form: Form,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    precision: Any,
    output_padding: Any = 0,
) -> Settings:
    """The settings in one form."""
    rank = form.rank
    strides = check_sizes("stride", stride, rank, 1)
    dilations = check_sizes("dilation", dilation, rank, 1)
    count = whole_number(groups)
    if not 1 <= count <= LONGEST_AXIS:
        raise InputError(f"groups={groups!r} must be a whole number from 1 to {LONGEST_AXIS:,}")
    rest = (dilations, count, check_word("precision", precision, PRECISIONS))
    if not form.is_transposed:
        return Settings(strides, _check_padding(padding, strides), *rest)
    extras = check_sizes("output_padding", output_padding, rank, 0)
    for extra, step, gap in zip(extras, strides, dilations, strict=True):
        if extra >= max(step, gap):
            raise InputError(
                f"output_padding={output_padding!r} must be smaller than stride={stride!r} or "
                f"dilation={dilation!r}"
            )
    return Settings(strides, check_sizes("padding", padding, rank, 0), *rest, extras)


def _check_padding(padding: Any, strides: Sequence[int]) -> list[int] | None:
    word = padding if isinstance(padding, str) else ""
    if word != "same":
        numbers = 0 if word == "valid" else padding
        return check_sizes("padding", numbers, len(strides), 0, ", or 'same' or 'valid'")
    if max(strides) > 1:
        raise InputError(f"padding='same' needs stride=1, not {strides}; pass numbers instead")
    return None


def check_rank(x: Sequence[int], rank: int) -> None:
    """Raises `InputError` unless this is the shape of images, or of one."""
    if len(x) not in (rank + 1, rank + 2):
        raise InputError(
            f"input has shape {tuple(x)}; it must be [batch, channels, {_AXES[rank]}], "
            "or lack the batch"
        )


def result_shape(x: Sequence[int], weight: Sequence[int], settings: Settings) -> tuple[int, ...]:
    """For an input and a weight of these shapes. Raises `InputError` unless they go together."""
    x, weight, rank, groups = tuple(x), tuple(weight), len(settings.stride), settings.groups
    check_rank(x, rank)
    is_transposed = settings.output_padding is not None
    first, second = ("in", "out") if is_transposed else ("out", "in")
    if len(weight) != rank + 2 or any(taps == 0 for taps in weight[2:]):
        raise InputError(
            f"weight has shape {weight}; it must be [{first}_channels, {second}_channels / groups, "
            f"{_AXES[rank]}], with at least one tap"
        )
    if weight[0] % groups:
        raise InputError(f"groups={groups} must divide weight's {weight[0]} {first}put channels")
    inputs, outputs = weight[1] * groups, weight[0]
    if is_transposed:
        inputs, outputs = outputs, inputs
    if x[-rank - 1] != inputs:
        raise InputError(
            f"input has shape {x}, with {x[-rank - 1]} channels, and weight of shape {weight} "
            f"takes {inputs} with groups={groups}"
        )
    sizes = [_size(axis, x[axis - rank], weight[2 + axis], settings) for axis in range(rank)]
    return (*x[: -rank - 1], outputs, *sizes)


def _size(axis: int, size: int, taps: int, settings: Settings) -> int:
    """The result's along an axis."""
    if settings.padding is None:
        return size
    stride, padding, unit = settings.stride[axis], settings.padding[axis], _UNITS[len(settings[0])]
    window = settings.dilation[axis] * (taps - 1) + 1
    if settings.output_padding is not None:
        full = (size - 1) * stride + window + settings.output_padding[axis]
        if full < 2 * padding:
            raise InputError(
                f"input has {size} {unit[axis]}, which with padding={padding} would give a result "
                f"of {full - 2 * padding}; pass a larger input or less padding"
            )
        return full - 2 * padding
    if size + 2 * padding < window:
        raise InputError(
            f"input has {size + 2 * padding} {unit[axis]} with its padding, and the dilated kernel "
            f"spans {window}; pass a larger input or more padding"
        )
    return (size + 2 * padding - window) // stride + 1


def padding_before(weight: Sequence[int], settings: Settings) -> tuple[int, ...]:
    """As in torch, "same" puts the odd one after the image."""
    if settings.padding is not None:
        return tuple(settings.padding)
    return tuple(
        gap * (taps - 1) // 2 for gap, taps in zip(settings.dilation, weight[2:], strict=True)
    )


def is_channels_last(shape: Sequence[int], strides: Sequence[int], rank: int) -> bool:
    """Whether the channels of a batched array are closer in memory than its pixels.

    Torch has no such format for one axis.
    """
    if rank == 1 or len(shape) != rank + 2 or shape[1] <= 1 or strides[1] == 0:
        return False
    steps = [abs(strides[axis]) for axis in range(2, rank + 2) if shape[axis] > 1]
    return bool(steps) and all(abs(strides[1]) < step for step in steps)
