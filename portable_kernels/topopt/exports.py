"""Writes a design as VTK and as STL, and its history as CSV."""

import csv
import io
import struct
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from portable_kernels.topopt.stages import Step
from portable_kernels.topopt.surface import surface

_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])
_FACETS_AT_ONCE = 2**18


def write_vtk(file: BinaryIO, density: NDArray[np.float32], element_size: float) -> None:
    """An image in VTK's legacy binary format, with the cell array `density`."""
    header = [
        "# vtk DataFile Version 3.0",
        "portable-kernels topopt",
        "BINARY",
        "DATASET STRUCTURED_POINTS",
        "DIMENSIONS " + " ".join(str(n + 1) for n in density.shape),
        "ORIGIN 0 0 0",
        "SPACING " + " ".join([repr(float(element_size))] * 3),
        f"CELL_DATA {density.size}",
        "SCALARS density float 1",
        "LOOKUP_TABLE default",
    ]
    file.write("".join(line + "\n" for line in header).encode())
    for layer in density.T:
        file.write(layer.astype(">f4").tobytes())
    file.write(b"\n")


def write_stl(
    file: BinaryIO, density: NDArray[np.float32], element_size: float, level: float
) -> None:
    """The surface at `level` as binary STL, in the units of `element_size`."""
    vertices, triangles = surface(density, level)
    file.write(struct.pack("<80sI", b"portable-kernels topopt", len(triangles)))
    for start in range(0, len(triangles), _FACETS_AT_ONCE):
        corners = vertices[triangles[start : start + _FACETS_AT_ONCE]]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        facets = np.zeros(len(corners), _FACET)
        facets["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
        facets["corners"] = corners * element_size
        file.write(facets.tobytes())


def write_history(file: BinaryIO, history: Sequence[Step]) -> None:
    """A row for each iteration, under the names of `Step`'s fields."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([Step._fields, *history])
    file.write(text.getvalue().encode())
