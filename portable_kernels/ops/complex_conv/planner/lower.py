"""From a configuration to the launches of each implicit GEMM."""

from collections.abc import Sequence
from typing import Any

from portable_kernels.device.profile import Profile
from portable_kernels.errors import InputError
from portable_kernels.ops.complex_conv.planner import arguments, heuristic, mma_tiling, winograd
from portable_kernels.ops.complex_conv.planner.config import MEASURED, SERIAL_MOST_N, Config
from portable_kernels.ops.complex_conv.planner.gemm import Gemm, Offset, is_flat
from portable_kernels.ops.complex_conv.planner.problem import Problem
from portable_kernels.planning.arithmetic import ceil_div
from portable_kernels.planning.builder import LaunchBuilder
from portable_kernels.planning.plan import Scalar, Schedule, whole
from portable_kernels.planning.prelude import Team, cgemm_tile
from portable_kernels.planning.program import Constants, Part, Program

# Each design's launches. One has a set of real products, in the bits of PRODUCT_OF(part of w, part
# of x), and says whether it adds to what an earlier one stored.
_LAUNCHES = {
    "unified": ((15, False),),
    "epilogue": ((1, False), (8, True), (4, False), (2, True)),
    "reordered": ((1, False), (4, False), (8, True), (2, True)),
}
_REDUCE_GPU_GROUP, _REDUCE_CPU_RESULTS = 128, 256
_LEAST_WINDOW = 3  # smaller ones share its program
_WINDOW_BITS = 31  # for the taps of all axes
_TILED_BLOCK, _DIRECT_BLOCK = 256, 32  # the K that is summed separately in float32
_MOST_PACKED = 3 * 2**17  # bytes of x in the planes of Winograd's kernel
_SWIZZLE_BLOCK = 4  # the values of k that stay together in the MMA's B tile


def lower(problem: Problem, config: Config, profile: Profile) -> Schedule:
    """The GEMMs run one after the other, and so share the split-K workspace."""
    gemms = [(g, heuristic.completed(g, problem, profile, config)) for g in problem.gemms()]
    # The kernels count an array's elements, and the workspace's real numbers.
    reach = max((max(gemm.reach, 2 * own.splits * gemm.results) for gemm, own in gemms), default=0)
    builder = LaunchBuilder(profile, problem.layouts, problem.layouts["input"].dtype, reach)
    for gemm, own in gemms:
        own.check(profile, problem.is_double, problem.settings.precision == "float32")
        if gemm.results:
            _GemmLaunches(builder, gemm, problem, own).add()
    return builder.schedule()


class _GemmLaunches:
    """The launches of one GEMM. They all take the same arguments."""

    def __init__(self, builder: LaunchBuilder, gemm: Gemm, problem: Problem, config: Config):
        self.paired_axes: list[winograd.PairedAxis] = []
        self.stride_sets = arguments.stride_sets(gemm)
        if config.kernel == "winograd":
            gemm, self.paired_axes = winograd.in_pairs(gemm)
        self.builder, self.gemm, self.problem, self.config = builder, gemm, problem, config
        self.split_size, _ = gemm.split(config.splits, config.depth, problem.workspace)
        self.arrays = arguments.arrays(gemm, config.splits)
        self.scalars = arguments.scalars(
            builder, gemm, self.stride_sets, self.split_size, config.splits
        )

    def add(self) -> None:
        """Adds the design's launches, each followed by its split-K reduction."""
        add_kernel = getattr(self, f"_{self.config.kernel}")
        for products, adds in _LAUNCHES[self.config.design]:
            add_kernel(self._gather_constants(products, adds or self.gemm.adds))
            if self.config.splits > 1:
                self._reduce(products)

    def _matrix(self, common: Constants) -> None:
        gemm, config, precision = self.gemm, self.config, self.problem.settings.precision
        constants = {
            **common,
            "B_TILE_N": config.tile_filters,
            "B_TILE_K": config.depth,
            "USE_3XTF32": precision == "float32",
            "W_K_LANES": self._k_lanes(gemm.w.n_stride, gemm.k_axes[-1].other, _SWIZZLE_BLOCK),
        }
        program = self._program(
            ["gather", "mma"],
            constants,
            Team(config.group_size),
            mma_fragments="wgmma" if config.warp_groups else "mma_sync",
            registers=mma_tiling.register_cap(config.tile_places, config.tile_filters, precision),
        )
        b_tiles = 4 if precision == "float32" else 2  # two buffers, each with two pieces in 3xTF32
        self._launch_tiles("mma", program, b_tiles * config.tile_filters * config.depth)

    def _tiled(self, common: Constants) -> None:
        gemm, config = self.gemm, self.config
        constants = {
            **common,
            "ITEM_M": config.item_places,
            "ITEM_N": config.item_filters,
            **self._block_constants(_TILED_BLOCK),
            "X_K_LANES": self._k_lanes(gemm.m_axes[-1].x, gemm.k_axes[-1].x, 1),
            "W_K_LANES": self._k_lanes(gemm.w.n_stride, gemm.k_axes[-1].other, 1),
        }
        step = cgemm_tile(config.item_filters, config.item_places, common["PRODUCTS"])
        sum_bytes = config.item_filters * config.item_places * self.problem.complex_bytes
        registers = MEASURED["tiled"]["registers_by_accumulator_bytes"].get(str(sum_bytes), 0)
        team = Team(config.group_size)
        program = self._program(["gather", step, "tiled"], constants, team, registers=registers)
        pitches = config.tile_places + 2 + config.tile_filters + 2
        self._launch_tiles("tiled", program, config.depth * pitches)

    def _direct(self, common: Constants) -> None:
        config = self.config
        groups_inner = config.tile_groups > 1 and self.gemm.has_groups_inner
        constants = {
            **common,
            "TILE_GROUPS": config.tile_groups,
            "ITEM_M": config.item_places,
            "GROUPS_INNER": groups_inner,
            **self._block_constants(_DIRECT_BLOCK),
        }
        teams = config.group_size // config.lanes
        reduction = "local" if config.lanes > 1 else "serial"
        team = Team(config.lanes, teams, reduction, interleaved=groups_inner)
        program = self._program(["gather", "direct"], constants, team)
        self._launch_tiles("direct", program, team.local_values(1, 1))

    def _winograd(self, common: Constants) -> None:
        config = self.config
        plane = config.depth * config.tile_places * self.problem.complex_bytes // 2
        if 3 * 4 ** len(self.paired_axes) * plane > _MOST_PACKED:
            raise InputError(
                f"depth={config.depth} with tile_places={config.tile_places} would pack too much "
                "of x for a thread's stack; lower either"
            )
        rows, columns = [winograd.PairedAxis(), *self.paired_axes][-2:]
        constants: dict[str, int] = {"HAS_ROWS": len(self.paired_axes) == 2}
        constants |= {"ROWS_ALONG": rows.along, "COLUMNS_ALONG": columns.along}
        scalars = []
        for axis in (rows, columns):
            for key, stride in zip("XWY", (axis.x, axis.w, axis.y), strict=True):
                scalars += arguments.offset(self.builder, stride, self.stride_sets[key])
            scalars += whole(axis.step, axis.lone)
        self._serial({**common, **constants}, scalars)

    def _serial(self, common: Constants, further: Sequence[Scalar] = ()) -> None:
        config = self.config
        constants = {
            **common,
            "TILE_N": max(config.tile_filters, SERIAL_MOST_N[config.kernel]),
            "ITEM_N": config.item_filters,
            "MASK": "long" if self.problem.is_double else "int",
        }
        files = ["gather", "simd", config.kernel]
        program = self._program(files, constants, Team(1), vector=config.vector)
        # Vector loads stay between x's lowest and highest element.
        parts = [self.problem.layouts[self.gemm.x.names[part]] for part in (0, -1)]
        lows = [x.span()[0] // x.itemsize for x in parts]
        highs = [x.span()[1] // x.itemsize - 1 for x in parts]
        scalars = whole(config.tile_filters) + self.builder.indices(*lows, *highs)
        self._launch_tiles(config.kernel, program, 0, [*scalars, *further])

    def _reduce(self, products: int) -> None:
        builder, gemm = self.builder, self.gemm
        size, each = 1, _REDUCE_CPU_RESULTS
        if builder.profile.is_gpu:
            size, each = min(_REDUCE_GPU_GROUP, builder.profile.max_group_size), 1
        constants = {"PRODUCTS": products, "ADDS": True, "CONJUGATES": False, "ITEM_RESULTS": each}
        program = self._program(["split_k_reduce"], constants, Team(size))
        partials = (self.config.splits - 1) * gemm.results
        builder.reserve(arguments.WORKSPACE, partials * self.problem.complex_bytes)
        groups = ceil_div(gemm.results, size * each)
        builder.launch("complex_conv_split_k_reduce", program, groups, self.arrays, self.scalars)

    def _launch_tiles(
        self, kernel: str, program: Program, local_numbers: int, further: Sequence[Scalar] = ()
    ) -> None:
        """A work-group for each tile and split, with so many complex numbers in local memory."""
        config, memory = self.config, local_numbers * self.problem.complex_bytes
        tiles = self.gemm.tile_count(config.tile_places, config.tile_filters, config.tile_groups)
        groups, scalars = tiles * config.splits, [*self.scalars, *further]
        self.builder.launch(f"complex_conv_{kernel}", program, groups, self.arrays, scalars, memory)

    def _program(
        self, files: Sequence[str | Part], constants: Constants, team: Team, **options: Any
    ) -> Program:
        gemm, common = self.gemm, {"TILE_M": 1, "TILE_GROUPS": 1, "RANK": len(self.gemm.image)}
        for key, matrix in (("X", gemm.x), ("W", gemm.w), ("Y", gemm.y)):
            common[f"{key}_PARTS"] = len(matrix.names)
            common[f"{key}_STRIDES"] = self.stride_sets[key]
        files = ["implicit_gemm", "epilogue", *files]
        paths = [f"complex_conv/{file}.cl" if isinstance(file, str) else file for file in files]
        team = team.with_most_registers(self.builder.profile)
        return self.builder.program(
            ["prelude/divide.cl", *paths], {**common, **constants}, team, complexes=True, **options
        )

    def _gather_constants(self, products: int, adds: bool) -> Constants:
        """The constants of every kernel that reads x and w."""
        gemm, config = self.gemm, self.config
        is_special = config.specialised and not config.is_serial
        k_taps, m_taps = self._window_taps() if is_special and gemm.is_padded else (0, 0)
        return {
            "PRODUCTS": products,
            "ADDS": adds,
            "K_TAPS": k_taps,
            "M_TAPS": m_taps,
            "TILE_M": config.tile_places,
            "TILE_N": config.tile_filters,
            "TILE_K": config.depth,
            "PADDED": not is_special or gemm.is_padded,
            "CONJUGATES": not is_special or bool(gemm.conjugates),
            "FLAT_K_IN_X": is_special and is_flat(gemm.k_axes, "x"),
            "FLAT_K_IN_W": is_special and is_flat(gemm.k_axes, "other"),
        }

    def _window_taps(self) -> tuple[int, int]:
        """K_TAPS and M_TAPS. Whichever spans less of the image is the window, if it is small."""
        k_taps, m_taps = (
            max([_LEAST_WINDOW, *(axis.size for axis in axes if axis.step)])
            for axes in (self.gemm.k_axes, self.gemm.m_axes)
        )
        if min(k_taps, m_taps) > _WINDOW_BITS // len(self.gemm.image):
            return 0, 0
        return (k_taps, 0) if k_taps <= m_taps else (0, m_taps)

    def _block_constants(self, float_block: int) -> Constants:
        """For a kernel that sums blocks of K separately. Doubles allow longer blocks."""
        block = 4 * float_block if self.problem.is_double else float_block
        is_single = self.config.specialised and self.split_size <= block * self.config.lanes
        return {"BLOCK": block, "HAS_BLOCKS": not is_single}

    def _k_lanes(self, outer_stride: Offset, k_stride: Offset, least: int) -> int:
        """How many neighbouring work-items load along K. Loads coalesce on the smaller stride."""
        is_outer_closer = self.config.specialised and 0 < abs(outer_stride) <= abs(k_stride)
        return least if is_outer_closer else self.config.depth
