"""The cubes, nodes and faces of the grid that an entry's box, cylinder, sphere or mesh selects."""

from pathlib import Path
from typing import Any

import numpy as np

from portable_kernels.errors import InputError
from portable_kernels.topopt.geometry import meshes
from portable_kernels.topopt.geometry.coverage import areas_in_box, areas_in_mesh
from portable_kernels.topopt.geometry.kept_faces import NO_FACES, KeptFaces
from portable_kernels.topopt.geometry.rays import Floats
from portable_kernels.topopt.geometry.voxels import NUDGE, Voxels, voxelise
from portable_kernels.topopt.io import schema
from portable_kernels.topopt.io.domain import Block, Domain, extent_of
from portable_kernels.topopt.io.toml_file import naming
from portable_kernels.topopt.part.corners import Mask, nodes_of
from portable_kernels.topopt.slabs.slab import Slab

KINDS = ("box", "cylinder", "sphere", "mesh")
_TOO_OPEN, _OPEN = 0.14, 1e-3  # the share of the rays from inside that escape; a box's side has 1/6
_LOST = 0.02


def read_mesh(given: Any, folder: Path) -> Floats:
    """The triangles of a file, or of an object such as trimesh's."""
    if hasattr(given, "triangles"):
        return meshes.checked(np.array(given.triangles, np.float64))
    if not isinstance(given, str | Path):
        raise InputError(f"mesh = {given!r} must be the name of a file, in quotes")
    with naming(f"mesh = {str(given)!r}"):
        return meshes.read(folder / Path(str(given).replace("\\", "/")).expanduser())


def kind_of(entry: schema.Region) -> str:
    """Which of `KINDS` the entry has."""
    kinds = [kind for kind in KINDS if getattr(entry, kind) is not None]
    if not kinds:
        raise InputError(
            f"box is missing; it must be {schema.BOX}. Version 2 also takes a cylinder, a sphere "
            "or a mesh"
        )
    if len(kinds) > 1:
        raise InputError(f"it has a {' and a '.join(kinds)}; give each shape an entry of its own")
    return kinds[0]


class Shapes:
    """Places the shapes of one file on a slab of its grid. Faces are those of the whole grid."""

    def __init__(self, domain: Domain, slab: Slab, folder: Path) -> None:
        self.domain, self.slab, self._folder = domain, slab, folder
        self._meshes: dict[int, Floats] = {}
        self.notes: list[str] = []
        self.advice = ""
        """What else may explain that a shape has no material."""

    def space(self, triangles: Floats | None) -> tuple[Mask, KeptFaces]:
        """The cubes of the design space, which is this mesh or else the domain's box."""
        domain = self.domain
        if not domain.has_true_faces:
            return self._block(tuple(slice(0, n) for n in domain.filled)), NO_FACES
        low, high = domain.bounds
        voxels = self._centres(
            meshes.box(low, high) if triangles is None else triangles, "[domain]"
        )
        if not self.slab.count(voxels.inside):
            raise InputError(
                "its mesh holds no element's centre: it is an open sheet, or thinner than elements "
                f"of {domain.element_size:.7g}. Export a closed solid, or use smaller elements"
            )
        if voxels.lost > _LOST:
            self.notes.append(
                "[domain]: its mesh has ribs or slots thinner than an element, which are lost and "
                f"make up about {voxels.lost:.0%} of its volume; use smaller elements"
            )
        return voxels.inside, voxels.faces

    def region(self, entry: schema.Region, label: str) -> tuple[Mask, KeptFaces]:
        """The cubes whose centres are in the shape, and their true surface."""
        domain = self.domain
        if kind_of(entry) == "box":
            assert entry.box is not None
            block = domain.elements(entry.box)
            if not domain.has_true_faces:
                return self._block(block), NO_FACES
        voxels = self._centres(triangles := self._triangles(entry), label)
        if not self.slab.count(voxels.inside):
            raise self._missing(entry, triangles, "holds no element's centre")
        return voxels.inside, voxels.faces

    def nodes(self, entry: schema.Region, label: str, space: Mask) -> Mask:
        """The nodes of the space in the shape or on it, and those of a hole that it fills."""
        slab, domain = self.slab, self.domain
        material = slab.near(nodes_of, 1, space)
        if kind_of(entry) == "box":
            assert entry.box is not None
            nodes = self._block(domain.nodes(entry.box), of_nodes=True)
            if domain.has_true_faces and not slab.count(nodes & material):
                nodes |= self._block(domain.nearest_nodes(entry.box), of_nodes=True)
        else:
            triangles, planes = self._triangles(entry), range(slab.start, slab.stop + 1)
            walls = slab.near(nodes_of, 1, self._centres(triangles, label).inside & ~space)
            for reach in (3 * NUDGE, 0.5 + 3 * NUDGE):  # the second, for a shape between the nodes
                grown = _grown(domain.on_grid(triangles), reach)
                nodes = walls | voxelise(grown, slab.nodes, planes).inside
                if slab.count(nodes & material):
                    break
            if not slab.count(nodes):
                raise self._missing(entry, triangles, "touches no node")
        if not slab.count(nodes & material):
            raise InputError(
                "it lies wholly inside a [[void]], or outside the design space, which has no "
                "material; move it, or make it large enough to reach the part" + self.advice
            )
        return nodes & material

    def areas(self, entry: schema.Region, surface: KeptFaces) -> Floats:
        """How much of each face of the design space's surface lies within the shape."""
        if kind_of(entry) == "box":
            assert entry.box is not None
            areas = areas_in_box(surface, *self.domain.on_grid(self.domain.corners(entry.box)))
        else:
            areas = areas_in_mesh(self.slab, surface, self.domain.on_grid(self._triangles(entry)))
        if areas.sum() < NUDGE:
            raise InputError(
                "no surface of the design space lies within its shape, so the pressure has nothing "
                "to act on; make the shape hold a face, or the wall of a [[void]]"
            )
        return areas

    def _block(self, block: Block, *, of_nodes: bool = False) -> Mask:
        marks, (x, *others) = np.zeros(np.add(self.slab.own, of_nodes), bool), block
        marks[max(x.start - self.slab.start, 0) : max(x.stop - self.slab.start, 0), *others] = True
        return marks

    def _triangles(self, entry: schema.Region) -> Floats:
        if entry.cylinder is not None:
            return meshes.cylinder(entry.cylinder.start, entry.cylinder.end, entry.cylinder.radius)
        if entry.sphere is not None:
            return meshes.sphere(entry.sphere.centre, entry.sphere.radius)
        if entry.box is not None:
            return meshes.box(*self.domain.corners(entry.box))
        if id(entry) not in self._meshes:
            self._meshes[id(entry)] = read_mesh(entry.mesh, self._folder)
        return self._meshes[id(entry)]

    def _centres(self, triangles: Floats, label: str) -> Voxels:
        """One more layer of cubes all around finds the faces at the grid's sides."""
        slab, places = self.slab, self.domain.on_grid(triangles) + 0.5
        planes = range(slab.start + bool(slab.start), slab.stop + 1 + slab.is_last)
        voxels = voxelise(places, np.add(slab.shape, 2).tolist(), planes, slab.ranks)
        if voxels.dissent > _TOO_OPEN:
            raise InputError(
                f"its mesh is too open to have an inside: about {voxels.dissent:.0%} of the "
                "surface is missing. Close it in your CAD program, and export it as a solid"
            )
        note = f"{label}: its mesh is not closed, so its gaps were bridged; check it with --preview"
        if voxels.dissent > _OPEN and note not in self.notes:
            self.notes.append(note)
        faces = voxels.faces._replace(cubes=voxels.faces.cubes - 1)
        inside = voxels.inside[int(not slab.start) :][: slab.own[0], 1:-1, 1:-1]
        return voxels._replace(inside=inside, faces=faces)

    def _missing(self, entry: schema.Region, triangles: Floats, fault: str) -> InputError:
        extent = extent_of(triangles.min(axis=(0, 1)), triangles.max(axis=(0, 1)))
        return InputError(
            f"its {kind_of(entry)} {fault}. It spans {extent}, and the domain "
            f"{extent_of(*self.domain.bounds)} in elements of {self.domain.element_size:.7g}. "
            "Check that both have the same unit and origin, or use smaller elements"
        )


def _grown(triangles: Floats, reach: float) -> Floats:
    """Scaled so that its bounding box has this much more room on each side."""
    low, high = triangles.min(axis=(0, 1)), triangles.max(axis=(0, 1))
    return np.asarray(triangles + reach * (2 * triangles - low - high) / (high - low).clip(1e-300))
