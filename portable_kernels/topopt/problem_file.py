"""Turns a problem file, or a preset's name, into the arguments of `optimize`."""

import contextlib
import math
import numbers
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from portable_kernels.errors import InputError
from portable_kernels.topopt.boxes import SLACK, Shape
from portable_kernels.topopt.file_entries import Entries
from portable_kernels.topopt.file_settings import read_settings
from portable_kernels.topopt.job import Job, Outline
from portable_kernels.topopt.presets import PRESETS
from portable_kernels.topopt.problem import Problem
from portable_kernels.topopt.toml_table import COUNT, POSITIVE, Rule, Table, suggestion

_VERSION = 1
_KEYS = ("version", "domain", "material", "optimize", "stage", "support", "load", "solid", "void")
_POISSON = Rule("a number above -1 and below 0.5", lambda value: -1 < value < 0.5)


def load(path_or_preset: str | os.PathLike[str], *, shape: Sequence[int] | None = None) -> Job:
    """The problem and the settings of a TOML file, or of a preset.

    The presets are "cantilever", "mbb", "bridge" and "torsion". `shape` replaces the number of
    elements along x, y and z; a file's domain keeps its size, and its elements must stay cubes.
    """
    return outline(path_or_preset, shape).build()


def outline(path_or_preset: str | os.PathLike[str], shape: Sequence[int] | None) -> Outline:
    """As `load`, but it stops short of making the arrays."""
    counts = None if shape is None else _check_shape(shape)
    if not isinstance(path_or_preset, str | os.PathLike):
        raise InputError(f"path_or_preset={path_or_preset!r} must be a path or a preset's name")
    if isinstance(path_or_preset, str) and path_or_preset in PRESETS:
        return PRESETS[path_or_preset].outline(counts)
    path = Path(path_or_preset)
    if not path.suffix and not os.path.exists(path):
        name = os.fspath(path_or_preset)
        raise InputError(f"{name!r} is neither a file nor a preset; {suggestion(name, PRESETS)}")
    with _naming(path):
        return _read(path, counts)


def _read(path: Path, counts: Shape | None) -> Outline:
    top = Table.read(path)
    if (version := top.number("version", COUNT, 1)) > _VERSION:
        raise InputError(
            f"it is of version {version:g}, and this release reads up to version {_VERSION}; "
            "upgrade portable-kernels"
        )
    top.allow(_KEYS)
    shape, element_size = _grid(top.section("domain", ["size", "element_size", "shape"]), counts)
    material = top.section("material", ["young", "poisson"])
    young = material.number("young", POSITIVE, 1.0)
    poisson = material.number("poisson", _POISSON, 0.3)
    volume_fraction, options = read_settings(top, element_size)
    entries = Entries(top, shape, element_size)

    def build() -> Job:
        with _naming(path):
            fixed, loads, solid, void = entries.arrays()
            problem = Problem(
                shape,
                fixed,
                loads,
                young=young,
                poisson=poisson,
                element_size=element_size,
                solid=solid,
                void=void,
            )
        return Job(problem, volume_fraction, options)

    return Outline(shape, len(entries.cases), build)


def _grid(domain: Table, counts: Shape | None) -> tuple[Shape, float]:
    """The number of elements along each axis, and the length of their edges."""
    size = domain.vector("size", POSITIVE)
    domain.one_of("element_size", "shape")
    if "shape" in domain:
        nx, ny, nz = map(int, domain.vector("shape", COUNT))
        counts = counts or (nx, ny, nz)
    elif "element_size" in domain:
        edge = domain.number("element_size", POSITIVE)
        counts = counts or _divide(domain, size, edge)
    if counts is None:
        raise domain.error("give element_size, or the number of elements as shape = [nx, ny, nz]")
    edges = [length / count for length, count in zip(size, counts, strict=True)]
    edge = edges[counts.index(max(counts))]
    if any(abs(length - n * edge) >= SLACK * edge for length, n in zip(size, counts, strict=True)):
        raise InputError(
            f"a shape of {_by(counts)} cuts the domain of {_by(size)} into elements of "
            f"{_by(edges)}, but they must be cubes{_advice(size, counts)}"
        )
    return counts, edge


def _divide(domain: Table, size: Sequence[float], edge: float) -> Shape:
    ratios = [length / edge for length in size]
    if max(ratios) >= 2**31:
        raise domain.wrong("element_size", f"larger: it makes {_by(ratios)} elements")
    nx, ny, nz = counts = [max(round(ratio), 1) for ratio in ratios]
    if not _are_whole(ratios):
        raise domain.error(
            f"element_size = {edge:g} makes {_by(ratios)} elements, but they are cubes and must "
            f"fill the size exactly{_advice(size, counts)}"
        )
    return nx, ny, nz


def _advice(size: Sequence[float], counts: Sequence[int]) -> str:
    """Names the grid of cubes that is nearest to this one, if there is one within reach."""
    longest, wanted = max(size), max(counts)
    near = range(max(1, wanted - 1000), wanted + 1000)
    for count in sorted(near, key=lambda n: abs(n - wanted)):
        ratios = [length / longest * count for length in size]
        if _are_whole(ratios):
            shape = ",".join(str(round(ratio)) for ratio in ratios)
            return f"; the shape {shape} would do, with elements of {longest / count:.7g}"
    return "; round the size to whole elements"


def _are_whole(ratios: Sequence[float]) -> bool:
    return all(ratio > 0.5 and abs(math.remainder(ratio, 1)) < SLACK for ratio in ratios)


def _by(lengths: Sequence[float]) -> str:
    return " x ".join(f"{length:.7g}" for length in lengths)


def _check_shape(shape: Sequence[int]) -> Shape:
    with contextlib.suppress(TypeError, ValueError):
        nx, ny, nz = shape
        if all(isinstance(n, numbers.Integral) and n >= 1 for n in shape):
            return int(nx), int(ny), int(nz)
    raise InputError(f"shape={shape!r} must be three whole numbers of 1 or more")


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
