"""`analyse`: the solid part of a design, solved again."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from portable_kernels.device.discovery import DeviceLike
from portable_kernels.errors import ConvergenceError, DeviceError, Error, reporting_memory
from portable_kernels.ops.fem import cube
from portable_kernels.topopt.geometry.kept_faces import KeptFaces
from portable_kernels.topopt.part.corners import CORNERS, Mask, nodes_of
from portable_kernels.topopt.part.load_paths import Pieces, loaded_nodes, printable_cubes
from portable_kernels.topopt.part.overhangs import overhang_of
from portable_kernels.topopt.part.solid import Solid, solid_of
from portable_kernels.topopt.part.surface import Surface, surface_of
from portable_kernels.topopt.part.thin import thin_members
from portable_kernels.topopt.slabs.slab import Slab
from portable_kernels.topopt.solver.analysis import Analysis, resident_of
from portable_kernels.topopt.solver.problem import Problem
from portable_kernels.topopt.solver.solve import density_of, ranks_for, share_of

ENOUGH = 1e-3
"""The residual that will do for a long beam, or a part with thin pillars."""
_TOLERANCE = 1e-6
_LEAST_FILLING, _OFF_VOLUME = 0.05, 0.02
_MOST_NAMED = 5
_CUBES_AT_ONCE = 2**14
FIGURES = ("compliance", "max_displacement", "max_von_mises")


@dataclass(frozen=True, eq=False)
class Case:
    """The part under one load case. The figures are infinite if the part does not carry it."""

    name: str
    compliance: float
    max_displacement: float
    max_von_mises: float
    _displacement: NDArray[np.float32] | None = field(default=None, repr=False)
    _von_mises: NDArray[np.float32] | None = field(default=None, repr=False)
    _peak: str = field(default="", repr=False)
    """The place of the largest stress."""

    def __getitem__(self, key: str) -> Any:
        """As in the command's JSON."""
        return {name: getattr(self, name) for name in ("name", *FIGURES)}[key]


@dataclass(frozen=True, eq=False)
class Part:
    """What is exported of a design."""

    volume_fraction: float
    """Its cubes' share of the domain."""
    pieces: int
    """The STL's connected shells."""
    carries_loads: bool
    """Whether every load lies on a piece that its supports hold."""
    cases: list[Case]
    mass: float | None
    """Of the STL, if the material has a density."""
    overhang: float | None
    """With a print direction, the share of the STL's area that overhangs beyond 45 degrees."""
    warnings: list[str]
    _slab: Slab = field(repr=False)
    """The part of the grid that this rank's fields have."""
    _solid: Solid = field(repr=False)
    _surface: Surface = field(repr=False)
    """Empty on all ranks but the first."""
    _loose_loads: str = field(repr=False)
    """The names of those that it does not carry."""
    _failure: Error | None = field(repr=False)
    """What stopped a solve, whose figures are then NaN."""


def analyse(problem: Problem, density: Any, *, device: DeviceLike = None, comm: Any = None) -> Part:
    """The solid part that is exported for a density, and its figures for each load case."""
    with (ranks := ranks_for(problem, comm)).together():
        own = share_of(problem, ranks)
        part = part_of(own, density_of(density, problem, own), device)
    if part._failure is not None:
        raise part._failure
    return part


@reporting_memory
def part_of(problem: Problem, density: NDArray[Any], device: DeviceLike) -> Part:
    """As `analyse`, but a failed solve leaves a part that can still be exported."""
    slab = problem._slab
    solid = solid_of(problem, density)
    pieces = Pieces(problem, solid.cubes)
    cases, failure = cases_of(problem, pieces, device)
    surface = surface_for(problem, solid.cubes)
    volume = slab.count(solid.cubes) / problem._domain_volume
    loose, rules = _names(problem, pieces.nodes, pieces.is_loose), problem._manufacturing
    mass = overhang = None
    if problem.material_density is not None:
        mass = problem.material_density * surface.volume * problem.element_size**3
    if rules.print_axis is not None and surface.pieces:
        overhang = overhang_of(surface.vertices, surface.triangles, rules)
    shells, mass, overhang = slab.ranks.first((surface.pieces, mass, overhang))
    figures = volume, shells, not loose, cases, mass, overhang
    warnings = _warnings(problem, density, solid.cubes, cases)
    return Part(*figures, warnings, slab, solid, surface, loose, failure)


def cases_of(
    problem: Problem, pieces: Pieces, device: DeviceLike
) -> tuple[list[Case], Error | None]:
    """Solves the pieces that are held. The error is that of a case whose figures are NaN."""
    held, cases, analysis, failure = pieces.is_held[pieces.labels], [], None, None
    with ExitStack() as stack:
        for number, name in enumerate(problem._case_names):
            if pieces.is_loose[number].any():
                cases.append(Case(name, math.inf, math.inf, math.inf))
                continue
            try:
                with problem._slab.ranks.together():
                    if analysis is None:
                        resident = resident_of(problem, problem._needs(), device)
                        analysis = Analysis(problem, stack.enter_context(closing(resident)))
                        analysis.set_design(fillings(problem, held), 1.0)
                    case = _solved(problem, analysis, held, number)
            except (ConvergenceError, DeviceError) as error:
                case, analysis, failure = Case(name, math.nan, math.nan, math.nan), None, error
                stack.close()
            cases.append(case)
    return cases, failure


def fillings(problem: Problem, cubes: Mask) -> NDArray[np.float32]:
    """The volume that each cube stands for: 1, unless a flat side of the part lies off its face."""
    slab, volumes = problem._slab, cubes.astype(np.float32)
    faces = KeptFaces.joined([problem._walls, problem._solid_faces]).innermost()
    faces = faces.chosen(faces.bound(slab, cubes) & slab.has(cubes, faces.cubes))
    lengths = 1 + faces.flat_offsets(faces.cubes).reshape(-1, 3, 2).sum(axis=2)
    volumes[tuple((faces.cubes - slab.corner).T)] = lengths.prod(axis=1).clip(_LEAST_FILLING)
    return volumes


def surface_for(problem: Problem, cubes: Mask) -> Surface:
    """It keeps to the problem's loads, supports and regions."""
    slab, rules, pinned = problem._slab, problem._manufacturing, problem._fixed_bits > 0
    if not len(problem._walls.sides):
        pinned |= slab.near(nodes_of, 1, problem._solid | problem._void)
    slab.mark(pinned, loaded_nodes(problem)[0])
    if slab.count(rules.tied(slab, cubes) != cubes):  # as in a density from elsewhere
        rules = rules._replace(mirrors=(), extrusion=None)
    pinned = rules.tied(slab, pinned)
    return surface_of(slab, cubes, pinned, problem._walls, problem._solid_faces, rules)


def _warnings(problem: Problem, density: NDArray[Any], cubes: Mask, cases: list[Case]) -> list[str]:
    slab, stresses = problem._slab, [c._von_mises for c in cases if c._von_mises is not None]
    found = []
    if thin := thin_members(slab, cubes, stresses):
        places = _some([problem._place(cube + 0.5) for cube in thin], ", ")
        found.append(
            f"members under two elements thick carry load, at {places}. Such elements are too "
            "stiff in bending, so use smaller ones, or a larger filter radius"
        )
    wanted = slab.sum(density, where=~problem._void)
    if (
        problem._manufacturing.adds_cubes
        and (count := slab.count(cubes)) > (1 + _OFF_VOLUME) * wanted > 0
    ):
        found.append(
            f"to be made as asked, the part needs {count / wanted - 1:.0%} more material than its "
            "design has. Raise the volume fraction, or use smaller elements"
        )
    if slab.count(propped := printable_cubes(problem)[1] & cubes):
        place = problem._place(slab.argmax(propped) + 0.5)
        found.append(
            f"faces that must be kept overhang, as at {place}, and the design space has no room to "
            "hold them up. They need the printer's supports"
        )
    return found


def carries_loads(problem: Problem, density: NDArray[np.float32]) -> bool:
    """Whether the density's part carries the loads. This solves nothing."""
    return bool(Pieces(problem, solid_of(problem, density).cubes).is_carried.all())


def _solved(problem: Problem, analysis: Analysis, cubes: Mask, number: int) -> Case:
    result, u = analysis.solve(number, _TOLERANCE, enough=ENOUGH)
    u[~(slab := problem._slab).near(nodes_of, 1, cubes)] = 0
    stresses = _von_mises(problem, cubes, u)
    compliance = problem._work(number, result.compliance)
    travel = math.sqrt(slab.max(np.einsum("xyzc,xyzc->xyz", u, u)))
    figures = problem._case_names[number], compliance, travel, slab.max(stresses)
    return Case(
        *figures, u.astype(np.float32), stresses, problem._place(slab.argmax(stresses) + 0.5)
    )


def _von_mises(problem: Problem, cubes: Mask, u: NDArray[np.float64]) -> NDArray[np.float32]:
    """At the centre of each marked cube, where a trilinear element has its mean stress."""
    slopes = (2 * CORNERS - 1) / (4 * problem.element_size)  # of the shape functions
    shear_modulus = problem.young * cube.lame(problem.poisson)[1]
    stresses, places = np.zeros(cubes.shape, np.float32), np.argwhere(cubes)
    for start in range(0, len(places), _CUBES_AT_ONCE):
        some = places[start : start + _CUBES_AT_ONCE]
        gradient = slopes.T @ u[tuple(np.moveaxis(some[:, None] + CORNERS, -1, 0))]
        strain = (gradient + gradient.swapaxes(1, 2)) / 2
        strain -= np.einsum("eii,jk->ejk", strain, np.eye(3) / 3)  # pressure does not count
        stresses[tuple(some.T)] = shear_modulus * np.sqrt(6 * np.sum(strain**2, axis=(1, 2)))
    return stresses


def load_entries(problem: Problem) -> Sequence[tuple[str, int, NDArray[np.int64]]]:
    """The label, the case and the nodes of each load: a file's entries, or else the cases."""
    names, is_single = problem._case_names, len(problem._cases) == 1
    return problem._load_entries or [
        ("the load" if is_single else f"case {names[k]}", k, np.unique(case.unknowns // 3))
        for k, case in enumerate(problem._cases)
    ]


def _names(problem: Problem, nodes: NDArray[np.int64], is_loose: Mask) -> str:
    """The loads that have a loose node."""
    names, flat = [], np.ravel_multi_index(tuple(nodes.T), problem._slab.nodes)
    for label, case, numbers in load_entries(problem):
        if len(loose := nodes[is_loose[case] & np.isin(flat, numbers)]):
            names.append(f"{label} at {problem._place(loose[0])}")
    if is_loose.any() and not names:
        names.append(f"the weight of the solid at {problem._place(nodes[is_loose.any(axis=0)][0])}")
    return _some(names, " or ")


def _some(names: list[str], joint: str) -> str:
    rest = len(names) - _MOST_NAMED
    return joint.join([*names[:_MOST_NAMED], f"{rest} more"] if rest > 0 else names)
