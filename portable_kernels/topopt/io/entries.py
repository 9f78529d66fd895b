"""Makes the `Problem` of a file's supports, loads and regions."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from portable_kernels.errors import InputError
from portable_kernels.topopt.geometry.kept_faces import KeptFaces, faces_of
from portable_kernels.topopt.geometry.manufacturing import Manufacturing, manufacturing_of
from portable_kernels.topopt.geometry.rays import Floats
from portable_kernels.topopt.io import schema
from portable_kernels.topopt.io.domain import AXES, Shape, spread
from portable_kernels.topopt.io.shapes import KINDS, Shapes, kind_of
from portable_kernels.topopt.io.toml_file import label_of, naming
from portable_kernels.topopt.part.corners import Mask
from portable_kernels.topopt.solver.problem import Problem

_MAKING = ("symmetry", "extrude", "print_direction")
_WIDENED = 0.02  # of the design space: what symmetry or extrusion may take without a note


class _Regions(NamedTuple):
    space: Mask
    """Without the voids."""
    solid: Mask
    walls: KeptFaces
    solid_faces: KeptFaces


class _Loads(NamedTuple):
    forces: Floats
    gravity: Floats
    weights: list[float]
    entries: list[tuple[str, int, NDArray[np.int64]]]


def problem_of(file: schema.ProblemFile, shapes: Shapes, mesh: Floats | None) -> Problem:
    """In version 1, a problem whose size does not fill the grid is padded with void."""
    if not file.support or not file.load:
        lacking = "load" if file.support else "support"
        raise InputError(f"there is no [[{lacking}]]; a problem needs at least one")
    domain, slab, cases, optimize = shapes.domain, shapes.slab, file.cases, file.optimize
    regions, making = _regions(file, shapes, mesh), {key: getattr(optimize, key) for key in _MAKING}
    with naming("[optimize]"):
        rules = manufacturing_of(**making)
        if domain.has_true_faces:
            regions = _tied(regions, rules, shapes)
    fixed = np.zeros((*np.add(slab.own, 1), 3), bool)
    for number, support in enumerate(file.support, 1):
        with naming(label := label_of("support", number, support.name)):
            axes = [axis in "".join(support.axes).lower() for axis in AXES]
            fixed[shapes.nodes(support, label, regions.space)] |= axes
    loads = _loads(file, shapes, regions, fixed)
    more: dict[str, Any] = {}
    if domain.has_true_faces:
        more = {"design_space": regions.space, "origin": domain.origin, "weights": loads.weights}
        more |= {"material_density": file.material.density, "gravity": loads.gravity}
        more |= making

    def problem_on(shape: Shape) -> Problem:
        inner, cubes = slab.within([slice(n) for n in shape])
        nodes = tuple(slice(n + 1) for n in inner.own)
        problem = Problem(
            shape,
            fixed[nodes],
            loads.forces[:, *nodes] if len(cases) > 1 else loads.forces[0][nodes],
            young=file.material.young,
            poisson=file.material.poisson,
            element_size=domain.element_size,
            solid=regions.solid[cubes],
            void=~regions.space[cubes],
            _slab=inner,
            **more,
        )
        problem._load_entries = loads.entries
        if any(cases):
            problem._case_names = cases
        if domain.shape != domain.filled:
            problem._size = tuple(length / domain.element_size for length in domain.size)
        return problem

    problem = problem_on(domain.shape)
    if domain.shape != domain.filled:
        problem._unpadded = problem_on(domain.filled)
    problem._title, problem._material = str(file.title), str(file.material.name)
    problem._up = (1 if mesh is None else 2) if rules.print_axis is None else rules.print_axis
    problem._walls, problem._solid_faces = regions.walls, regions.solid_faces
    return problem


def _tied(regions: _Regions, rules: Manufacturing, shapes: Shapes) -> _Regions:
    """Mirrored and extruded, and with just the faces that then still bound them."""
    slab, domain = shapes.slab, shapes.domain
    solid, void = rules.tied_regions(
        slab, regions.solid, ~regions.space, domain.origin, domain.element_size
    )
    if slab.count(regions.space & void):
        shapes.advice = ". Mind that symmetry and extrude apply to the voids too"
    lost = slab.count(regions.space & void | solid & ~regions.solid)
    if lost > _WIDENED * (room := slab.count(regions.space)):
        shapes.notes.append(
            "[optimize]: the design space and the regions were mirrored or extruded too, which "
            f"makes {lost / room:.0%} more of it solid or void"
        )
    found = []
    for faces, cubes in ((regions.walls, ~void), (regions.solid_faces, solid)):
        for axis in rules.mirrors:
            faces = KeptFaces.joined([faces, faces.mirrored(axis, slab.shape[axis])])
        found.append(faces.chosen(faces.bound(slab, cubes)))
    return _Regions(~void, solid, found[0].innermost(), found[1].outermost())


def _regions(file: schema.ProblemFile, shapes: Shapes, mesh: Floats | None) -> _Regions:
    with naming("[domain]"):
        space, outside = shapes.space(mesh)
    solids, voids = _shapes_of("solid", file.solid, shapes), _shapes_of("void", file.void, shapes)
    for one, other in itertools.product(solids, voids) if file.version == 1 else ():
        if shapes.slab.count(solids[one][0] & voids[other][0]):
            raise InputError(
                f"{one}: it overlaps {other}; make one box smaller. In version 2, a void wins"
            )
    space, solid = space.copy(), np.zeros_like(space)
    for cubes, _ in voids.values():
        space &= ~cubes
    for label, (cubes, _) in solids.items():
        if not shapes.slab.count(cubes & space):
            raise InputError(
                f"{label}: all of it is void or outside the design space; move it, or make it "
                "thicker than an element"
            )
        solid |= cubes & space
    walls = KeptFaces.joined([outside, *(faces.inverted() for _, faces in voids.values())])
    return _Regions(space, solid, walls, KeptFaces.joined([faces for _, faces in solids.values()]))


def _shapes_of(
    key: str, regions: Sequence[schema.Region], shapes: Shapes
) -> dict[str, tuple[Mask, KeptFaces]]:
    """The elements and the faces of each region, by its label."""
    found = {}
    for number, region in enumerate(regions, 1):
        with naming(label := label_of(key, number, region.name)):
            found[label] = shapes.region(region, label)
    return found


def _loads(file: schema.ProblemFile, shapes: Shapes, regions: _Regions, fixed: Mask) -> _Loads:
    slab, cases, weights = shapes.slab, file.cases, dict[int, float]()
    loads = _Loads(np.zeros((len(cases), *fixed.shape)), np.zeros((len(cases), 3)), [], [])
    for number, load in enumerate(file.load, 1):
        with naming(label := label_of("load", number, load.name)):
            chosen = range(len(cases)) if load.is_for_all else [cases.index(str(load.case))]
            if load.case == "" and len(cases) > 1 and not load.is_for_all:
                raise InputError("case is missing; if one load names its case, all must")
            for case in chosen if load.weight else ():
                if weights.setdefault(case, load.weight or 1) != load.weight:
                    raise InputError(
                        f"weight = {load.weight:g}, but another load gives its case "
                        f"{weights[case]:g}; a case has one weight"
                    )
            if any(load.gravity):
                _check_gravity(file, load)
                loads.gravity[chosen] += load.gravity
            if load.is_local or not any(load.gravity):
                nodes, forces = _forces(load, label, shapes, regions)
                held = np.stack([slab.at(fixed[..., c], nodes) for c in range(3)], axis=1)
                if np.abs(forces[~held]).sum() <= 1e-9 * np.abs(forces).sum():
                    raise InputError("it acts only on what a [[support]] holds, so bends nothing")
                own = slab.has(fixed, nodes)
                np.add.at(loads.forces[chosen[0]], tuple((nodes[own] - slab.corner).T), forces[own])
                numbers = np.ravel_multi_index(tuple(nodes.T), slab.nodes)
                loads.entries.append((label, chosen[0], np.unique(numbers)))
    return loads._replace(weights=[weights.get(case, 1.0) for case in range(len(cases))])


def _check_gravity(file: schema.ProblemFile, load: schema.Load) -> None:
    if file.material.density is None:
        raise InputError(
            "gravity needs the material's mass; give [material] a density, such as 7.85e-9 for "
            "steel in mm, N and tonnes"
        )
    if not load.is_local and any(getattr(load, kind) is not None for kind in KINDS):
        raise InputError("gravity acts on the whole part; leave its shape out")


def _forces(
    load: schema.Load, label: str, shapes: Shapes, regions: _Regions
) -> tuple[NDArray[np.int64], Floats]:
    """The load's nodes, which may repeat, and the force on each."""
    if not load.is_local:
        raise InputError(
            "it needs a force or a moment that is not zero, as [x, y, z], or a pressure or gravity"
        )
    size, nodes, forces = shapes.domain.element_size, [], []
    if any(load.force + load.moment):
        nodes.append(shapes.slab.where(shapes.nodes(load, label, regions.space)))
        forces.append(spread(nodes[0], size, load.force, load.moment, kind_of(load)))
    if load.pressure:
        surface = KeptFaces.joined([regions.walls, faces_of(shapes.slab, regions.space)]).earliest()
        areas = shapes.areas(load, surface)
        faces, shares = surface.chosen(areas > 0), areas[areas > 0, None] * size**2 / 4
        nodes.append(faces.corners.reshape(-1, 3))
        forces.append(np.repeat(-load.pressure * shares * faces.steps, 4, axis=0))
    return np.concatenate(nodes), np.concatenate(forces)
