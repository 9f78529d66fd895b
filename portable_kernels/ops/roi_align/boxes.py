"""Checks the `boxes` argument. Those in host memory are also read, and perhaps made one array."""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from portable_kernels.backends.arrays.operands import Operand, describe, is_tensor, view_of
from portable_kernels.errors import BatchIndexError, InputError, reporting_memory
from portable_kernels.ops.roi_align.planner.problem import BoxRun, coordinate_dtype
from portable_kernels.planning.layout import DTYPES

_ADVICE = "pass one array of shape [K, 5], or a list with an array of shape [L, 4] for each image"
_FEW_BOXES = 100
_MODEST = 1e30  # no sum or difference of such numbers overflows


class Boxes(NamedTuple):
    """The arrays that hold a call's boxes, and the order of their rows."""

    operands: dict[str, Operand]
    runs: tuple[BoxRun, ...]

    @property
    def total(self) -> int:
        """How many boxes there are."""
        return sum(run.count_ for run in self.runs)


@reporting_memory
def describe_boxes(
    boxes: Any, counts: Sequence[int] | None, like: Operand, images: int, scale: float
) -> Boxes:
    """`counts`, if given, says how many rows of the one array of shape [K, 4] each image has.

    `like` has the maps' dtype, and `scale` is the largest that they have.
    """
    if isinstance(boxes, list | tuple):
        names = [f"boxes[{image}]" for image in range(len(boxes))]
        operands = {name: _describe(name, part, 4) for name, part in zip(names, boxes, strict=True)}
        runs = [BoxRun(name, 0, operands[name].shape[0], k) for k, name in enumerate(names)]
    else:
        operands = {"boxes": _describe("boxes", boxes, 5 if counts is None else 4)}
        runs = _runs_of(operands["boxes"].shape[0], counts)
    for run in runs[images:]:
        if run.count_ and run.image is not None:
            raise BatchIndexError(
                f"boxes has entries for image {run.image}, a batch index out of range for an input "
                f"of {images} images; pass one array for each image"
            )

    real = DTYPES[coordinate_dtype(like.dtype)]
    on_host = [run for run in runs if operands[run.name].kind == "host"]
    whole = operands.get("boxes")
    if whole and whole.kind == "host" and whole.native and whole.dtype == real.name:
        check = _check_values, (tuple(runs), real, images, scale)
        return Boxes({"boxes": whole._replace(check=check)}, tuple(runs))
    rows = [_read(run, operands[run.name].array, real, images, scale) for run in on_host]
    if len(on_host) < len(runs):
        return Boxes(operands, tuple(runs))
    joined = rows[0] if len(rows) == 1 else np.concatenate([np.empty((0, 5), real), *rows])
    # A tensor stays known as one, so that it has to be on the device of the other tensors.
    origin = next(iter(operands.values())).origin if operands and is_tensor(like.origin) else None
    operand = describe("boxes", joined)._replace(origin=origin)
    return Boxes({"boxes": operand}, (BoxRun("boxes", 0, len(joined), None),))


def check_shape(name: str, shape: Sequence[int], columns: int) -> None:
    """Raises `InputError` unless this is the shape of boxes with that many numbers each."""
    if len(shape) != 2 or shape[1] != columns:
        raise InputError(f"{name} has shape {tuple(shape)}; {_ADVICE}")


def _describe(name: str, array: Any, columns: int) -> Operand:
    if isinstance(array, list | tuple | int | float):
        raise InputError(f"{name} is a {type(array).__name__}, not an array; {_ADVICE}")
    if isinstance(array, np.ndarray) and array.dtype.type is np.longdouble:
        array = array.astype(np.float64)
    operand = describe(name, array, integers=True)
    check_shape(name, operand.shape, columns)
    return operand


def _runs_of(total: int, counts: Sequence[int] | None) -> list[BoxRun]:
    if counts is None:
        return [BoxRun("boxes", 0, total, None)]
    if sum(counts) != total or min(counts, default=0) < 0:
        raise InputError(f"counts={list(counts)} must share out the {total} boxes among the images")
    firsts = [0, *accumulate(counts)]
    return [BoxRun("boxes", firsts[image], count, image) for image, count in enumerate(counts)]


def _check_values(
    boxes: Any, runs: Sequence[Any], real: np.dtype[Any], images: int, scale: float
) -> None:
    """For boxes that the kernels read in place. For a few, Python is quicker than NumPy."""
    if 0 < len(boxes) <= _FEW_BOXES:
        rows, largest = boxes.tolist(), _MODEST / max(abs(scale), 1)
        is_modest = sum(map(abs, chain(*rows))) < largest
        if is_modest and (len(rows[0]) == 4 or all(0 <= row[0] < images for row in rows)):
            return
    for run in runs:
        _read(BoxRun(*run), view_of("boxes", boxes).array, real, images, scale)


def _read(
    run: BoxRun, array: NDArray[Any], real: np.dtype[Any], images: int, scale: float
) -> NDArray[Any]:
    """The run as rows of five, once the kernels are known to find each of them valid."""
    given = np.asarray(array)[run.first : run.first + run.count_]
    rows = np.empty((run.count_, 5), real)
    with np.errstate(all="ignore"):
        rows[:, 5 - given.shape[1] :] = given
        rows[:, 0] = np.floor(given[:, 0].astype(np.float64)) if run.image is None else run.image
        scaled = rows * real.type(scale)
        is_finite = np.isfinite(scaled[:, 3:] - scaled[:, 1:3])
    name = "boxes" if run.image is None else f"boxes[{run.image}]"
    in_range = (rows[:, 0] >= 0) & (rows[:, 0] < images)
    if not in_range.all():
        row = int(np.argmin(in_range))
        raise BatchIndexError(
            f"{name}[{row}] has the batch index {given[row, 0]}, and the input has "
            f"{images} images; it must be at least 0 and below {images}"
        )
    if not is_finite.all():
        row = int(np.argmin(is_finite.all(axis=1)))
        raise InputError(
            f"{name}[{row}] has the coordinates {given[row, -4:].tolist()}; they "
            f"and their distances must be finite in {real}, also when scaled by {scale}"
        )
    return rows
