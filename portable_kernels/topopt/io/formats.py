"""Writes a design as VTK and as STL, and its history as CSV."""

import csv
import io
import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from portable_kernels.topopt.geometry.rays import normals_of, unit
from portable_kernels.topopt.optimizer.stages import Step
from portable_kernels.topopt.part.analyse import Part
from portable_kernels.topopt.part.surface import Surface
from portable_kernels.topopt.slabs.slab import Slab
from portable_kernels.topopt.solver.problem import Problem

_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])
_FACETS_AT_ONCE = 2**18
_TEXT_FACET = (
    "facet normal %.6g %.6g %.6g\nouter loop\n"
    + 3 * "vertex %.15g %.15g %.15g\n"
    + "endloop\nendfacet"
)
_ROUNDING = 0.004  # in elements, of a coordinate. More could merge two vertices
_LONGEST_NAME = 200  # VTK's reader has room for 255 characters


def write_vtk(file: BinaryIO, density: NDArray[Any], part: Part, problem: Problem) -> None:
    """An image in VTK's legacy binary format: the density, the part, and each case's fields."""
    stresses: dict[str, NDArray[Any]] = {"part": part._solid.cubes}
    slab, displacements = problem._slab, {}
    for number, case in enumerate(part.cases, 1):
        name = quote(case.name, safe="")  # which is how VTK spells any text as one word
        word = name if len(name) <= _LONGEST_NAME else number
        suffix = f"_{word}" if len(part.cases) > 1 else ""
        if case._von_mises is not None and case._displacement is not None:
            stresses[f"von_mises{suffix}"] = case._von_mises
            displacements[f"displacement{suffix}"] = case._displacement
    _write_lines(
        file,
        "# vtk DataFile Version 3.0",
        "portable-kernels topopt",
        "BINARY",
        "DATASET STRUCTURED_POINTS",
        "DIMENSIONS " + " ".join(map(str, slab.nodes)),
        "ORIGIN " + " ".join(f"{length:.17g}" for length in problem.origin),
        "SPACING " + " ".join([repr(problem.element_size)] * 3),
        f"CELL_DATA {math.prod(slab.shape)}",
        "SCALARS density float 1",
        "LOOKUP_TABLE default",
    )
    _write_values(file, slab, density)
    _write_field(file, slab, math.prod(slab.shape), stresses)
    if displacements:
        _write_lines(file, f"POINT_DATA {math.prod(slab.nodes)}")
        _write_field(file, slab, math.prod(slab.nodes), displacements)


def _write_lines(file: BinaryIO, *lines: str) -> None:
    file.write("".join(line + "\n" for line in lines).encode())


def _write_field(
    file: BinaryIO, slab: Slab, count: int, arrays: Mapping[str, NDArray[Any]]
) -> None:
    """VTK's reader takes only the first of several SCALARS or VECTORS, but all of a FIELD."""
    _write_lines(file, f"FIELD arrays {len(arrays)}")
    for name, array in arrays.items():
        _write_lines(file, f"{name} {math.prod(array.shape[3:])} {count} float")
        _write_values(file, slab, array)


def _write_values(file: BinaryIO, slab: Slab, array: NDArray[Any]) -> None:
    for piece in slab.pieces(array, axis=2):
        file.write(piece.swapaxes(0, 2).astype(">f4").tobytes())
    file.write(b"\n")


def write_stl(
    file: BinaryIO, surface: Surface, element_size: float, origin: Sequence[float] = (0, 0, 0)
) -> None:
    """Binary STL, unless the part lies so far from the origin that it needs text's digits."""
    vertices, triangles = surface.vertices * element_size + origin, surface.triangles
    is_text = np.spacing(np.float32(np.abs(vertices).max(initial=0))) > _ROUNDING * element_size
    name = b"portable-kernels topopt"
    file.write(b"solid %b\n" % name if is_text else struct.pack("<80sI", name, len(triangles)))
    for start in range(0, len(triangles), _FACETS_AT_ONCE):
        corners = vertices[triangles[start : start + _FACETS_AT_ONCE]]
        normals = unit(normals_of(corners))
        if is_text:
            np.savetxt(file, np.hstack([normals, corners.reshape(-1, 9)]), _TEXT_FACET)
            continue
        facets = np.zeros(len(corners), _FACET)
        facets["normal"], facets["corners"] = normals, corners
        file.write(facets.tobytes())
    file.write(b"endsolid %b\n" % name if is_text else b"")


def write_history(file: BinaryIO, history: Sequence[Step]) -> None:
    """A row for each iteration, under the names of the fields of `Step` that the run has."""
    first, text = history[0]._asdict() if history else {}, io.StringIO()
    names = [
        name
        for name in Step._fields
        if first.get(name, Step._field_defaults.get(name, 0)) is not None
    ]
    writer = csv.DictWriter(text, names, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(step._asdict() for step in history)
    file.write(text.getvalue().encode())
