"""The launches of the kernels in `cl/topopt/`. No device is needed."""

from collections.abc import Sequence
from dataclasses import replace

from portable_kernels.device.profile import Profile
from portable_kernels.ops.fem.planner import grid_tiles, launching
from portable_kernels.ops.fem.planner.grid_tiles import GridArguments
from portable_kernels.planning import prelude
from portable_kernels.planning.arithmetic import ceil_div, clamp
from portable_kernels.planning.builder import LaunchBuilder
from portable_kernels.planning.layout import Layout
from portable_kernels.planning.plan import Launch, Scalar, whole
from portable_kernels.topopt.slabs.slab import Slab
from portable_kernels.topopt.solver import grids

MOST_PARTIALS = 512
"""The work-groups of a kernel that sums."""

_SOLVER = (
    "krylov",
    "residual",
    "stencil",
    "smoothers",
    "transfer",
    "galerkin",
    "held_rows",
    "coarsest",
)
OPTIONAL = ("beam", "gravity", "manufacturing", "limits", "halo")
"""The files that only some problems need. Each is a program of its own."""
_GPU_GROUP = 256
_OCTANT_GROUP = 128  # they take many registers
_CPU_GROUPS = 8  # for each core
_CPU_ITEM_NODES = 64


class Index(int):
    """An argument of the kernels' type `index`."""


def sizes_for(profile: Profile) -> grids.Sizes:
    """Those of the device's kind."""
    return grids.Sizes(2048, 200_000, 50_000) if profile.is_gpu else grids.Sizes(640, 10_000, 0)


class Kernels:
    """For one rank's part of a grid of cubes, on one kind of device."""

    def __init__(self, slab: Slab, reach: int, poisson: float, profile: Profile) -> None:
        """It holds at least `reach` planes of cubes beyond the slab."""
        self.poisson, self._profile, self.sizes = poisson, profile, sizes_for(profile)
        self.grids, self.transfers = grids.hierarchy(
            slab.shape, slab.cuts, slab.ranks.rank, reach, self.sizes
        )
        self.shape = tuple(n - 1 for n in self.grids[0].nodes)
        """The cubes that it holds."""
        self._products: dict[grids.Grid, Launch] = {}
        # This bound has a spare component and a spare slot for the last work-group's overshoot. The
        # builder keeps half of an int's range for the same purpose, so it gets half of the bound.
        longest = max(4 * self.grids[0].pitch, 9 * (grids.SLOTS + 1) * self.grids[1].pitch)
        self._floats = LaunchBuilder(profile, {}, "float32", reach=longest // 2)
        self._doubles = LaunchBuilder(profile, {}, "float64", reach=longest // 2)
        is_gpu = profile.is_gpu
        self.vector = 1 if is_gpu else clamp(profile.vector_bytes // 4, 2, 16)
        self.lanes = launching.group_within(_GPU_GROUP, profile) if is_gpu else 1
        self.run, self.item_nodes = (32, 1) if is_gpu else (1, _CPU_ITEM_NODES)
        wide = "prelude/wide_double.cl" if profile.fp64 else "prelude/wide_pair.cl"
        shared = ["fem/cube.cl", wide, "topopt/common.cl", "topopt/fields.cl"]
        constants = {"MOST_PARTIALS": MOST_PARTIALS, "PANEL": grids.PANEL}
        constants |= {"RUN": self.run, "ITEM_NODES": self.item_nodes}
        files = {"": ("epilogue", *_SOLVER, "design")} | {name: (name,) for name in OPTIONAL}
        self.programs = {
            key: self._floats.program(
                [*shared, *(f"topopt/{name}.cl" for name in names)],
                constants,
                self._team(),
                vector=self.vector,
            )
            for key, names in files.items()
        }
        """By their optional file, and "" for the main one."""

    def _team(self) -> prelude.Team:
        profile, team = self._profile, launching.team_of(self.lanes, self._profile)
        size = team.subgroup or (32 if profile.subgroups == "ptx" else 0)
        if profile.is_gpu and size and self.lanes % size == 0:
            return team._replace(reduction="subgroup+local", subgroup=size)
        return team._replace(reduction="local" if self.lanes > 1 else "serial")

    def groups(self, items: int, *, sums: bool = False) -> int:
        """The work-groups for that many items. A CPU's take long stretches of them."""
        if self._profile.is_gpu:
            groups = ceil_div(items, self.lanes)
        else:  # a long sum is accurate only in parts
            groups = min(items // 64, max(_CPU_GROUPS * self._profile.compute_units, items // 4096))
        return clamp(groups, 1, MOST_PARTIALS if sums else 2**31 - 1)

    def launch(self, kernel: str, groups: int, arrays: int, numbers: Sequence[float]) -> Launch:
        """An optional file's kernel is named "file.kernel". A number's class tells its type."""
        file, _, name = kernel.rpartition(".")
        program = self.programs[file]
        return self._floats.launch(name, program, groups, [""] * arrays, self._typed(numbers))

    def _typed(self, numbers: Sequence[float]) -> list[Scalar]:
        scalars = []
        for number in numbers:
            if isinstance(number, Index):
                scalars += self._floats.indices(number)
            else:
                scalars += whole(number) if isinstance(number, int) else self._floats.reals(number)
        return scalars

    def cube_product(self, grid: grids.Grid, kind: int, omega: float) -> Launch:
        """On the window of the finest level or one of octants, with the arrays of `finest.cl`."""
        if grid not in self._products:
            self._products[grid] = self._cube_product(grid)
        launch, scalars = self._products[grid], self._typed([Index(grid.pitch), kind, omega])
        return replace(launch, scalars=(*scalars, *launch.scalars))

    def _cube_product(self, grid: grids.Grid) -> Launch:
        files, moduli, fixed = ["topopt/epilogue.cl", "topopt/finest.cl"], 1, {}
        if not grid.is_finest:
            files, moduli = [*files, "topopt/octants.cl"], 8
            fixed = {"group_size": min(self.lanes, _OCTANT_GROUP)} if self.lanes > 1 else {}
        shape = (len(grid.window) - 1, *(n - 1 for n in grid.whole[1:]))
        arguments = GridArguments(files, {}, (), ("x", "b", "weights", "y", "scale"), (), moduli)
        config = grid_tiles.default(shape, "float32", self._profile, fixed)
        return grid_tiles.product(self._floats, shape, self.poisson, arguments, config)

    def double_product(self) -> Launch:
        """`GridElasticity`'s product in float64, on u, the moduli and the forces."""
        nodal = Layout.packed((*self.grids[0].nodes, 3), "float64")
        moduli = Layout.packed(self.shape, "float64")
        arguments = GridArguments(
            ("fem/grid_arrays.cl",),
            {"HAS_SCALE": True, "HAS_FIXED": False, "PACKED": True},
            [launching.scale_access({"scale": moduli}, "float64")],
            ("u", "scale", "y"),
            self._doubles.indices(*nodal.strides, *moduli.strides, 0, *nodal.strides),
        )
        config = grid_tiles.default(self.shape, "float64", self._profile, {})
        return grid_tiles.product(self._doubles, self.shape, self.poisson, arguments, config)
