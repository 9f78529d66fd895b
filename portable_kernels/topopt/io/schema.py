"""The tables and keys of a problem file. A type's description is what a message asks for."""

import sys
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from portable_kernels.topopt.optimizer.stages import FIGURES, LARGEST_PENALTY
from portable_kernels.topopt.solver.problem import LARGEST_TOL

VERSION = 2
LATER_KEYS = {
    "": ["title"],
    "domain": ["mesh", "origin"],
    "material": ["name", "density"],
    "optimize": [*FIGURES, "symmetry", "extrude", "print_direction", "start"],
    **{key: ["cylinder", "sphere", "mesh"] for key in ("support", "solid", "void")},
    "load": ["cylinder", "sphere", "mesh", "pressure", "gravity", "weight"],
}
"""Those that version 1 lacks, by their table."""
BOX = "a table such as { x = 0, y = [10, 30] }, whose missing axes are whole"
_MAX = sys.float_info.max

Number = Annotated[float, Meta(ge=-_MAX, le=_MAX)]
Positive = Annotated[float, Meta(gt=0, le=_MAX, description="a number above 0")]
Unsigned = Annotated[float, Meta(ge=0, le=_MAX, description="a number of 0 or more")]
Fraction = Annotated[float, Meta(gt=0, le=1, description="a number above 0 and at most 1")]
Count = Annotated[float, Meta(ge=1, multiple_of=1, description="a whole number of 1 or more")]
Poisson = Annotated[float, Meta(gt=-1, lt=0.5, description="a number above -1 and below 0.5")]
Penalty = Annotated[
    float, Meta(ge=1, le=LARGEST_PENALTY, description=f"a number from 1 to {LARGEST_PENALTY}")
]
Tolerance = Annotated[
    float, Meta(gt=0, le=LARGEST_TOL, description=f"a number above 0 and at most {LARGEST_TOL}")
]
Flag = Annotated[bool, Meta(description="true or false, without quotes")]
Name = Annotated[str | int, Meta(description="text in quotes")]
Vector = Annotated[
    tuple[Number, Number, Number], Meta(description="[x, y, z], each a finite number")
]
Size = Annotated[
    tuple[Positive, Positive, Positive], Meta(description="[x, y, z], each a number above 0")
]
Counts = Annotated[
    tuple[Count, Count, Count], Meta(description="[x, y, z], each a whole number of 1 or more")
]
# A list, since msgspec 0.23 misreads the bounds of a float in a union with a tuple.
_Ends = Annotated[list[Number], Meta(min_length=2, max_length=2)]
Range = Annotated[Number | _Ends, Meta(description="a finite number, or two as in [10, 30]")]
_Word = Annotated[str, Meta(pattern=r"^[xyzXYZ]+\Z")]
_Letters = Annotated[list[Literal["x", "y", "z", "X", "Y", "Z"]], Meta(min_length=1)]
Axes = Annotated[_Word | _Letters, Meta(description='the held directions, such as "xyz" or "y"')]

Pressure = Annotated[Number, Meta(description="a finite number, which pushes if it is above 0")]
Planes = Annotated[
    str, Meta(pattern=r"^[xyzXYZ]{0,3}\Z", description='the mirror planes\' normals, as in "xz"')
]
Axis = Annotated[str, Meta(pattern=r"^[xyzXYZ]\Z", description='"x", "y" or "z"')]
Direction = Annotated[
    str, Meta(pattern=r"^[+-]?[xyzXYZ]\Z", description='a direction such as "+z" or "-y"')
]


class Section(Struct, forbid_unknown_fields=True):
    """A TOML table."""


class Box(Section):
    x: Range | None = None
    y: Range | None = None
    z: Range | None = None


class Cylinder(Section):
    start: Vector
    end: Vector
    radius: Positive


class Sphere(Section):
    centre: Vector
    radius: Positive


class Domain(Section):
    size: Size | None = None
    origin: Vector | None = None
    mesh: Any = None
    element_size: Positive | None = None
    shape: Counts | None = None


class Material(Section):
    young: Positive = 1.0
    poisson: Poisson = 0.3
    name: Name = ""
    density: Positive | None = None


class Parameters(Section, kw_only=True):
    """The keys that `[optimize]` sets, and a `[[stage]]` may change."""

    penalty: Penalty | None = None
    move: Fraction | None = None
    filter_radius: Positive | None = None
    filter_radius_in_elements: Positive | None = None


class Optimize(Parameters):
    volume_fraction: Fraction | None = None
    max_stress: Positive | None = None
    max_displacement: Positive | None = None
    symmetry: Planes | None = None
    extrude: Axis | None = None
    print_direction: Direction | None = None
    start: Any = None
    iterations: Count | None = None
    projection: Flag | None = None
    stop_change: Unsigned | None = None
    tol: Tolerance | None = None


class StageEntry(Parameters):
    start: Count
    name: Name = ""
    beta: Unsigned | None = None
    damped: Flag | None = None


class Region(Section, kw_only=True):
    name: Name = ""
    box: Annotated[Box, Meta(description=BOX)] | None = None
    cylinder: (
        Annotated[Cylinder, Meta(description="{ start = [x, y, z], end = [x, y, z], radius = r }")]
        | None
    ) = None
    sphere: Annotated[Sphere, Meta(description="{ centre = [x, y, z], radius = r }")] | None = None
    mesh: Any = None


class Support(Region):
    axes: Axes = "xyz"


class Load(Region):
    force: Vector = (0.0, 0.0, 0.0)
    moment: Vector = (0.0, 0.0, 0.0)
    pressure: Pressure = 0.0
    gravity: Vector = (0.0, 0.0, 0.0)
    case: Name = ""
    weight: Positive | None = None

    @property
    def is_local(self) -> bool:
        """Whether it has a load that needs a shape."""
        return any((*self.force, *self.moment, self.pressure))

    @property
    def is_for_all(self) -> bool:
        """Gravity that names no case acts in every one."""
        return self.case == "" and any(self.gravity) and not self.is_local


class ProblemFile(Section, kw_only=True):
    version: Count = 1
    title: Name = ""
    domain: Domain = field(default_factory=Domain)
    material: Material = field(default_factory=Material)
    optimize: Optimize = field(default_factory=Optimize)
    stage: list[StageEntry] = field(default_factory=list)
    support: list[Support] = field(default_factory=list)
    load: list[Load] = field(default_factory=list)
    solid: list[Region] = field(default_factory=list)
    void: list[Region] = field(default_factory=list)

    @property
    def cases(self) -> list[str]:
        """The names of the load cases, in order."""
        return list(dict.fromkeys(str(load.case) for load in self.load if not load.is_for_all)) or [
            ""
        ]
