"""The first variables of a run: even ones, or an earlier design on the new grid."""

import itertools
import math
import os
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from portable_kernels.errors import InputError
from portable_kernels.ops.fem.arguments import host_array
from portable_kernels.ranks import Ranks
from portable_kernels.topopt.geometry.rays import Floats
from portable_kernels.topopt.slabs.slab import Slab
from portable_kernels.topopt.solver.problem import Problem
from portable_kernels.topopt.solver.solve import check_density

_FAINTEST = 0.02  # an update multiplies, so nothing would grow from zero
_HEADER_LINES = 10


class Earlier(NamedTuple):
    """The planes of a density that cover this rank's slab, and where they lie."""

    density: NDArray[Any]
    origin: NDArray[np.float64]
    element_size: NDArray[np.float64]


def check_designable(problem: Problem) -> None:
    """Raises `InputError` unless a cube is neither solid nor void."""
    if problem._solid_count + problem._void_count == math.prod(problem.shape):
        raise InputError("solid and void cover every element, which leaves nothing to design")


def even_share(problem: Problem, volume: float) -> float:
    """The density of the material that the solid regions leave, if it is spread evenly."""
    count, room = math.prod(problem.shape), problem._domain_volume
    solid, void = problem._solid_count, problem._void_count
    check_designable(problem)
    share = float(volume * room - solid) / int(count - solid - void)
    if not 0 < share <= 1 + 1e-9:
        raise InputError(
            f"volume_fraction={volume:g} cannot be met: with these solid and void regions it must "
            f"be above {solid / room:.4g} and at most {(count - void) / room:.4g}"
        )
    return min(share, 1)


def earlier_design(problem: Problem, start: object) -> Earlier:
    """From the folder of a run, or from a result or a density on any grid over the same domain."""
    size = np.multiply(problem.shape, problem.element_size)
    if not isinstance(start, str | os.PathLike):
        given = getattr(start, "density", start)
        density = host_array("start", given, "fiub", "densities, unless it is a folder or a result")
        if density.ndim != 3 or not density.size:
            raise InputError(f"start has shape {density.shape}; it must have three axes")
        slab = _slab_of(density, problem._slab.ranks)
        planes = partial(slab.planes, check_density(density, slab))
        return _covering(
            problem, planes, slab.shape[0], np.array(problem.origin), size / slab.shape
        )
    path = Path(os.fsdecode(start), "design.vtk")
    try:
        with path.open("rb") as file:
            shape, origin, spacing = _read_header(file)
            earlier = _covering(problem, partial(_read, file, shape), shape[0], origin, spacing)
    except (OSError, ValueError, LookupError) as error:
        fault = f"cannot be read ({error.strerror})" if isinstance(error, OSError) else "is damaged"
        raise InputError(f"start: {path} {fault}; name the folder of an earlier run") from None
    low, ends = np.maximum(origin, problem.origin), origin + spacing * shape
    if (np.minimum(ends, problem.origin + size) - low < size / 2).any():
        raise InputError(
            f"start: the design in {path} covers less than half of this domain; name a run of the "
            "same part, in the same coordinates"
        )
    return earlier


def _slab_of(density: NDArray[Any], ranks: Ranks) -> Slab:
    """Where the ranks' arrays differ, each is its slab of one design."""
    checksum = ranks.size > 1 and zlib.crc32(np.ascontiguousarray(density).data)
    found = ranks.gather((len(density), checksum))
    if len(set(found)) == 1:
        return Slab(density.shape)
    ranks.check_alike("start, or a slab each of one", density.shape[1:])
    cuts = [0, *itertools.accumulate(count for count, _ in found)]
    return Slab((cuts[-1], *density.shape[1:]), ranks, cuts)


def _covering(
    problem: Problem,
    planes: Callable[[int, int], NDArray[Any]],
    count: int,
    origin: Floats,
    spacing: Floats,
) -> Earlier:
    """`planes` gives a range of the `count` that the earlier design has across x."""
    ends = np.array([problem._slab.start, problem._slab.stop]) * problem.element_size
    places = np.floor((problem.origin[0] + ends - origin[0]) / spacing[0]) + np.array([-1, 1])
    first, last = places.clip(0, count - 1).astype(int).tolist()
    return Earlier(planes(first, last + 1), origin + spacing * (first, 0, 0), spacing)


def _read_header(file: BinaryIO) -> tuple[list[int], Floats, Floats]:
    """Every release writes the density first, after a header of the same lines."""
    lines = [line.split() for line in itertools.islice(file, _HEADER_LINES)]
    header = {line[0]: line[1:] for line in lines}
    origin, spacing = (np.array(header[key], np.float64) for key in (b"ORIGIN", b"SPACING"))
    if header[b"SCALARS"][0] != b"density" or not np.isfinite(origin).all() or not min(spacing) > 0:
        raise ValueError
    return [int(n) - 1 for n in header[b"DIMENSIONS"]], origin, spacing


def _read(file: BinaryIO, shape: list[int], start: int, stop: int) -> NDArray[np.float32]:
    (nx, ny, nz), layers = shape, []
    for _ in range(nz):
        layer = np.frombuffer(file.read(4 * nx * ny), ">f4").reshape(ny, nx)
        if not 0 <= layer.min() <= layer.max() <= 1:
            raise ValueError
        layers.append(layer[:, start:stop].astype(np.float32))
    return np.stack(layers).T


def variables_of(problem: Problem, start: float | Earlier) -> NDArray[np.float32]:
    """With the regions in place, and alike where cubes must be."""
    slab = problem._slab
    if isinstance(start, Earlier):
        step = problem.element_size / start.element_size
        first = (problem.origin - start.origin) / start.element_size + step / 2 - 0.5
        design = scipy.ndimage.affine_transform(
            start.density.astype(np.float32),
            step,
            first + step * slab.corner,
            slab.own,
            order=1,
            mode="nearest",
        )
        design = problem._manufacturing.tied(slab, design.clip(_FAINTEST, 1))
    else:
        design = np.full(slab.own, start, np.float32)
    design[problem._solid], design[problem._void] = 1, 0
    return np.asarray(design, np.float32)
