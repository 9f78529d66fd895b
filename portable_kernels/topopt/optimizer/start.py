"""The first variables of a run: even ones, or an earlier design on the new grid."""

import itertools
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from portable_kernels.errors import InputError
from portable_kernels.ops.fem.arguments import host_array
from portable_kernels.topopt.solver.problem import Problem
from portable_kernels.topopt.solver.solve import check_density

_FAINTEST = 0.02  # an update multiplies, so nothing would grow from zero
_HEADER_LINES = 10


class Earlier(NamedTuple):
    """A density, and where its grid lies."""

    density: NDArray[Any]
    origin: NDArray[np.float64]
    element_size: NDArray[np.float64]


def check_designable(problem: Problem) -> None:
    """Raises `InputError` unless a cube is neither solid nor void."""
    if (problem._solid | problem._void).all():
        raise InputError("solid and void cover every element, which leaves nothing to design")


def even_share(problem: Problem, volume: float) -> float:
    """The density of the material that the solid regions leave, if it is spread evenly."""
    count, room = math.prod(problem.shape), problem._domain_volume
    solid, void = np.count_nonzero(problem._solid), np.count_nonzero(problem._void)
    check_designable(problem)
    share = float(volume * room - solid) / int(count - solid - void)
    if not 0 < share <= 1 + 1e-9:
        raise InputError(
            f"volume_fraction={volume:g} cannot be met: with these solid and void regions it must "
            f"be above {solid / room:.4g} and at most {(count - void) / room:.4g}"
        )
    return min(share, 1)


def earlier_design(problem: Problem, start: object) -> Earlier:
    """From the folder of a run, or from a density on any grid over the same domain."""
    size = np.multiply(problem.shape, problem.element_size)
    if not isinstance(start, str | os.PathLike):
        density = host_array("start", start, "fiub", "densities, unless it is a folder or a result")
        if density.ndim != 3 or not density.size:
            raise InputError(f"start has shape {density.shape}; it must have three axes")
        density = check_density(density, density.shape)
        return Earlier(density, np.array(problem.origin), size / density.shape)
    path = Path(os.fsdecode(start), "design.vtk")
    try:
        earlier = _read(path)
    except (OSError, ValueError, LookupError) as error:
        fault = f"cannot be read ({error.strerror})" if isinstance(error, OSError) else "is damaged"
        raise InputError(f"start: {path} {fault}; name the folder of an earlier run") from None
    low = np.maximum(earlier.origin, problem.origin)
    ends = earlier.origin + earlier.element_size * earlier.density.shape
    if (np.minimum(ends, problem.origin + size) - low < size / 2).any():
        raise InputError(
            f"start: the design in {path} covers less than half of this domain; name a run of the "
            "same part, in the same coordinates"
        )
    return earlier


def _read(path: Path) -> Earlier:
    """Every release writes the density first, after a header of the same lines."""
    with path.open("rb") as file:
        lines = [line.split() for line in itertools.islice(file, _HEADER_LINES)]
        header = {line[0]: line[1:] for line in lines}
        if header[b"SCALARS"][0] != b"density":
            raise ValueError
        shape = [int(n) - 1 for n in header[b"DIMENSIONS"]]
        density = np.frombuffer(file.read(4 * math.prod(shape)), ">f4").reshape(shape[::-1]).T
    if not 0 <= density.min() <= density.max() <= 1:
        raise ValueError
    return Earlier(density, *(np.array(header[key], np.float64) for key in (b"ORIGIN", b"SPACING")))


def variables_of(problem: Problem, start: float | Earlier) -> NDArray[np.float32]:
    """With the regions in place, and alike where cubes must be."""
    if isinstance(start, Earlier):
        step = problem.element_size / start.element_size
        first = (problem.origin - start.origin) / start.element_size + step / 2 - 0.5
        design = scipy.ndimage.affine_transform(
            start.density.astype(np.float32), step, first, problem.shape, order=1, mode="nearest"
        )
        design = problem._manufacturing.tied(design.clip(_FAINTEST, 1))
    else:
        design = np.full(problem.shape, start, np.float32)
    design[problem._solid], design[problem._void] = 1, 0
    return np.asarray(design, np.float32)
