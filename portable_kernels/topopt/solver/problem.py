"""A box of cubes with its supports, its loads and the regions that are not designed."""

import copy
import math
import zlib
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from portable_kernels.errors import InputError, reporting_memory
from portable_kernels.ops.fem import arguments, cube
from portable_kernels.topopt.geometry.kept_faces import NO_FACES
from portable_kernels.topopt.geometry.manufacturing import Mask, manufacturing_of
from portable_kernels.topopt.slabs.slab import Slab
from portable_kernels.topopt.solver import memory, supports

LARGEST_TOL = 0.5
"""A solve's tolerance. At 1, no displacement at all would pass."""


class LoadCase(NamedTuple):
    """The forces on free unknowns, divided by `unit` so that float32 has room for any."""

    unknowns: NDArray[np.int64]
    forces: NDArray[np.float64]
    unit: float
    cube_weight: NDArray[np.float64]
    """The force of gravity on a solid cube."""

    @property
    def acts(self) -> bool:
        """Whether it has any load."""
        return bool(self.unknowns.size or self.cube_weight.any())


def check_number(name: str, value: object, low: float, high: float = math.inf) -> float:
    """A finite number above `low`, and up to `high`."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    number = float(value) if is_number and abs(value) < math.inf else math.nan  # type: ignore
    if not low < number <= high:
        top = f" and at most {high:g}" if high < math.inf else ""
        raise InputError(f"{name}={value!r} must be a number above {low:g}{top}")
    return number


class Problem:
    """Linear elasticity on `shape` = (nx, ny, nz) cubes whose side is `element_size`.

    `fixed` (boolean) and `loads` are `[nx + 1, ny + 1, nz + 1, 3]`. `loads` may have a leading axis
    of load cases, whose compliances add. A load on a fixed unknown goes into its support. `solid`
    and `void` are boolean `[nx, ny, nz]`, and keep a density of 1 and 0 in an optimisation.
    The arrays are copied, and a problem does not change.

    `origin` is the place of the first node. `design_space` is boolean like `solid`: the rest is
    void, and a volume fraction is then a share of what is not void. `gravity` is `[3]` or
    `[cases, 3]`, and needs `material_density`. `weights` multiply the cases' compliances.
    `symmetry`, `extrude` and `print_direction` are as in a problem file; the first two also mirror
    and extrude the regions.

    One that `topopt.load` has split among ranks has only the part of each array in its `slab`.
    """

    _load_entries: Sequence[tuple[str, int, NDArray[np.int64]]] = ()
    """The label, the case and the flat numbers of the nodes of each load in a problem file."""
    _title = _material = ""
    _up = 1
    """The axis that points up in pictures."""
    _walls = _solid_faces = NO_FACES
    """The true surface of what is not void, and that of the solid regions."""
    _size: tuple[float, ...] = ()
    """In elements, if the grid is padded beyond it."""
    _unpadded: "Problem | None" = None
    """What the optimiser takes of a padded grid, or its filter would blur the padding in."""

    @reporting_memory
    def __init__(
        self,
        shape: Sequence[int],
        fixed: Any,
        loads: Any,
        *,
        young: float = 1.0,
        poisson: float = 0.3,
        element_size: float = 1.0,
        solid: Any = None,
        void: Any = None,
        origin: Any = (0, 0, 0),
        design_space: Any = None,
        material_density: float | None = None,
        gravity: Any = None,
        weights: Any = None,
        symmetry: str | None = None,
        extrude: str | None = None,
        print_direction: str | None = None,
        _slab: Slab | None = None,
    ) -> None:
        self.shape = arguments.check_grid(shape)
        self._slab = slab = _slab or Slab(self.shape)
        memory.check_limit(self.shape, slab.ranks.size)
        self.young = check_number("young", young, 0)
        self.poisson = cube.check_poisson(poisson)
        self.element_size = check_number("element_size", element_size, 0)
        nodal = arguments.unknowns_shape(slab.own)
        self.fixed = _frozen(arguments.flags("fixed", fixed, nodal))
        x, y, z = (self.fixed[..., c].astype(np.uint8) for c in range(3))
        self._fixed_bits = np.asarray(x | y << 1 | z << 2, np.uint8)
        """A byte for each node, whose bit c says that component c is fixed."""
        forces = arguments.host_array("loads", loads, "fiu", "real numbers")
        if forces.shape[-4:] != nodal or forces.ndim > 5 or not forces.size:
            raise InputError(
                f"loads has shape {forces.shape}; it must be {nodal}, or have an axis of at least "
                "one load case in front of that"
            )
        self._has_case_axis = forces.ndim == 5
        self._forces = [_sparse(case, slab) for case in (forces if forces.ndim == 5 else [forces])]
        count = len(self._forces)
        self.origin = tuple(_numbers("origin", origin, (3,)).tolist())
        self.weights = tuple(
            _numbers("weights", 1 if weights is None else weights, (count,)).tolist()
        )
        if min(self.weights) <= 0:
            raise InputError(f"weights={weights!r} must all be above 0")
        self.material_density = (
            None
            if material_density is None
            else check_number("material_density", material_density, 0)
        )
        pulls = _numbers("gravity", (0, 0, 0) if gravity is None else gravity, (count, 3))
        self._has_gravity = bool(pulls.any())
        if self._has_gravity and self.material_density is None:
            raise InputError("gravity needs a material_density, the mass of a unit of volume")
        pulls = pulls * (self.material_density or 0) * self.element_size**3
        self._cases = [
            _load_case(
                unknowns, sizes, slab.at(self._fixed_bits, slab.nodes_at(unknowns // 3)), pull
            )
            for (unknowns, sizes), pull in zip(self._forces, pulls, strict=True)
        ]
        self._case_names = [str(k + 1) for k in range(count)]
        self._manufacturing = manufacturing_of(symmetry, extrude, print_direction)
        self._has_design_space = design_space is not None
        self.solid, self.void = self._regions(solid, void, design_space)
        nothing = np.broadcast_to(False, slab.own)  # which takes no memory
        self._solid = nothing if self.solid is None else self.solid
        self._void = nothing if self.void is None else self.void
        self._solid_count, self._void_count, self._fixed_count = (
            0 if marks is None else slab.count(marks)
            for marks in (self.solid, self.void, self._fixed_bits)
        )
        anchors = slab.ranks.gather(supports.anchors_of(self.fixed, slab.corner))
        if fault := supports.free_motion(supports.joined(anchors)):
            raise InputError(fault)

    def _regions(self, solid: Any, void: Any, space: Any) -> tuple[Mask | None, Mask | None]:
        given = {"solid": solid, "void": void, "design_space": space}
        solid, void, space = (
            None if flags is None else arguments.flags(name, flags, self._slab.own)
            for name, flags in given.items()
        )
        if space is not None:
            void = ~space if void is None else void | ~space
        if solid is not None and void is not None and self._slab.count(both := solid & void):
            where = self._slab.argmax(both).tolist()
            raise InputError(f"solid and void overlap, as at element {where}; keep them apart")
        if self._manufacturing.ties_cubes:
            solid, void = (
                np.zeros(self._slab.own, bool) if a is None else a for a in (solid, void)
            )
            solid, void = self._manufacturing.tied_regions(
                self._slab, solid, void, self.origin, self.element_size
            )
        return None if solid is None else _frozen(solid), None if void is None else _frozen(void)

    def __setattr__(self, name: str, value: object) -> None:
        if hasattr(self, name) and not name.startswith("_"):
            raise AttributeError(f"a Problem does not change; make a new one with another {name}")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<Problem of shape {self.shape} with {len(self._cases)} load case(s)>"

    @property
    def slab(self) -> slice:
        """The cubes along x that this rank's arrays have: all, unless the problem is split."""
        return slice(self._slab.start, self._slab.stop)

    def _split(self, slab: Slab) -> "Problem":
        """This rank's part of a whole problem, whose arrays are views."""
        part = copy.copy(self)
        for name in ("fixed", "_fixed_bits", "solid", "void", "_solid", "_void"):
            vars(part)[name] = None if (array := vars(self)[name]) is None else slab.cut(array)
        part._slab = slab
        if self._unpadded is not None:
            block = tuple(slice(n) for n in self._unpadded.shape)
            part._unpadded = self._unpadded._split(slab.within(block)[0])
        return part

    def _fingerprint(self) -> object:
        """What tells whether two ranks have the same whole problem."""
        arrays: list[Any] = [self._fixed_bits, self.solid, self.void]
        arrays += [array for case in self._cases for array in (case.unknowns, case.forces)]
        sums = [array is not None and zlib.crc32(array.data) for array in arrays]
        loads = [(case.unit, *case.cube_weight) for case in self._cases], self.weights
        material = self.young, self.poisson, self.element_size
        return self.shape, sums, loads, material, self._manufacturing, self._has_design_space

    def _compliance(self, compliances: Mapping[int, float]) -> float:
        """The weighted sum of those of some load cases, which are in the solver's units."""
        return sum(self.weights[k] * self._work(k, value) for k, value in compliances.items())

    def _work(self, number: int, compliance: float) -> float:
        """A load case's compliance in the problem's units."""
        return self._travel(number) * self._cases[number].unit * compliance

    def _travel(self, number: int) -> float:
        """A load case's unit of displacement."""
        return self._cases[number].unit / (self.young * self.element_size)

    def _needs(self, limits: int = 0, reach: int = 0) -> memory.Needs:
        """What it takes of a device's memory."""
        flags = self._has_design_space, self._has_gravity, self._manufacturing.can_overhang
        return memory.Needs(len(self._cases), limits, *flags, self._fixed_count, reach)

    def _place(self, node: Any) -> str:
        """The coordinates of a point of the grid, for a message."""
        lengths = np.add(self.origin, np.multiply(node, self.element_size))
        return f"({', '.join(f'{length:.7g}' for length in lengths)})"

    @property
    def _domain_volume(self) -> float:
        """The domain's volume in cubes, of which a volume fraction is a share."""
        if self._has_design_space:
            return math.prod(self.shape) - self._void_count
        return math.prod(self._size or self.shape)

    @property
    def loads(self) -> NDArray[np.float64]:
        """The forces on the nodes, in a new array: a problem keeps only those that are not zero."""
        dense = np.zeros((len(self._forces), self.fixed.size))
        first = self._slab.start * self.fixed[0].size
        for case, (unknowns, forces) in zip(dense, self._forces, strict=True):
            own = slice(*unknowns.searchsorted([first, first + case.size]))
            case[unknowns[own] - first] = forces[own]
        dense.flags.writeable = False
        return dense.reshape(self._loads_shape)

    @property
    def _loads_shape(self) -> tuple[int, ...]:
        return (len(self._cases), *self.fixed.shape) if self._has_case_axis else self.fixed.shape


def _numbers(name: str, value: Any, shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Finite numbers in this shape. Its first axis may be left out, unless that is x, y and z."""
    values = arguments.host_array(name, value, "fiu", "real numbers").astype(np.float64)
    shapes = [shape] if name == "origin" else [shape, shape[1:]]
    if values.shape not in shapes or not np.isfinite(values).all():
        raise InputError(f"{name}={value!r} must be finite numbers in the shape {shape}")
    return np.broadcast_to(values, shape)


def _frozen(array: NDArray[np.bool_]) -> NDArray[np.bool_]:
    frozen = np.array(array, order="C")
    frozen.flags.writeable = False
    return frozen


def _sparse(case: NDArray[Any], slab: Slab) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The unknowns of the whole grid that have a force, and those forces."""
    unknowns = np.flatnonzero(slab.unshared(case) != 0).astype(np.int64)
    forces = case[np.unravel_index(unknowns, case.shape)].astype(np.float64)
    parts = slab.ranks.gather((unknowns + slab.start * case[0].size, forces))
    unknowns, forces = map(np.concatenate, zip(*parts, strict=True))
    if not np.isfinite(forces).all():
        first = np.isfinite(forces).argmin()
        where = [int(n) for n in np.unravel_index(unknowns[first], (*slab.nodes, 3))]
        raise InputError(f"loads is {forces[first]} at {where}; every force must be finite")
    return unknowns, forces


def _load_case(
    unknowns: NDArray[np.int64],
    forces: NDArray[np.float64],
    fixed_bits: NDArray[np.uint8],
    cube_weight: NDArray[np.float64],
) -> LoadCase:
    free = fixed_bits >> unknowns % 3 & 1 == 0
    largest = float(np.abs(forces[free]).max(initial=np.abs(cube_weight).max()))
    unit = math.ldexp(0.5, math.frexp(largest)[1])  # a power of two, so dividing is exact
    return LoadCase(unknowns[free], forces[free] / unit, unit, cube_weight / unit)
