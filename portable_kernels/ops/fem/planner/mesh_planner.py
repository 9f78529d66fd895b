"""The planner of `MeshElasticity`: its product, its diagonal, and the gradient for `scale`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from portable_kernels.device.profile import Profile
from portable_kernels.errors import InputError
from portable_kernels.ops.fem import cube
from portable_kernels.ops.fem.planner import launching
from portable_kernels.planning.arithmetic import ceil_div, clamp, floor_power_of_two
from portable_kernels.planning.builder import LaunchBuilder
from portable_kernels.planning.layout import DTYPES, Layout
from portable_kernels.planning.plan import Schedule
from portable_kernels.planning.planner import AtLeast, Count, Planner
from portable_kernels.planning.space import Entries, Moves, Space, each, octave, scaled, toggled

_BATCH_BYTES = 30 * 1024  # every device has 32 KiB of local memory
_CPU_ITEM_NODES = 2048


class Ticks(NamedTuple):
    """The integers that hold a node's place."""

    dtype: str
    c_type: str
    bits: int
    """Those that a cell's extent may take."""


TICKS = {"float32": Ticks("int32", "int", 30), "float64": Ticks("int64", "long", 62)}


@dataclass(frozen=True)
class MeshConfig:
    """The keys of `config=` for `MeshElasticity`."""

    group_size: Count
    """Work-items in a work-group, which share a batch of cells."""
    vector: Annotated[int, (1, 2, 4, 8, 16)]
    """The SIMD width in cells, which CPUs use. Above 1 it needs `group_size=1`."""
    unroll: bool
    """Unrolls the loop over a cell's Gauss points, which saves arithmetic and costs registers."""
    registers: Annotated[int, AtLeast(0)]
    """The register cap per work-item on NVIDIA's GPUs. 0 leaves it to the compiler."""


class Settings(NamedTuple):
    """All of a call but its arrays."""

    poisson: float


def batch_of(corners: int, dtype: str) -> int:
    """The cells of a work-group, which has room for their displacements and their forces."""
    return floor_power_of_two(_BATCH_BYTES // (2 * 3 * corners * DTYPES[dtype].itemsize))


class _Problem:
    def __init__(self, settings: Settings, layouts: Mapping[str, Layout]) -> None:
        self.poisson, self.layouts = settings.poisson, layouts
        self.result = layouts["work" if "dy" in layouts else "y"]
        self.batches, rows, self.batch = layouts["cells"].shape
        self.corners = rows - 1

    def present(self, *names: str) -> list[str]:
        return [name for name in names if name in self.layouts]

    def steps(self, *names: str) -> list[int]:
        """From node to node and from component to component, or zeros for a missing array."""
        return [
            n for k in names for n in (self.layouts[k].strides if k in self.layouts else (0, 0))
        ]


def _default(problem: _Problem, profile: Profile, fixed: Entries) -> MeshConfig:
    launching.check_precision(problem.result.dtype, profile)
    chooser = launching.chooser(profile, fixed)
    choose, size = chooser.choose, launching.group_within(problem.batch, profile)
    is_serial = choose("group_size", size if profile.is_gpu else 1) == 1 and not profile.is_gpu
    width = clamp(profile.vector_bytes // problem.result.itemsize, 2, 16)
    choose("vector", width if is_serial else 1)
    registers = chooser.fitted("cell_registers") if problem.result.dtype == "float32" else 0
    choose("unroll", is_serial or registers > 0)
    choose("registers", registers if problem.corners > 4 else 0)
    return MeshConfig(**chooser.entries)


def _candidates(problem: _Problem, profile: Profile) -> Moves:
    return each("group_size", (64, 16))


def _lower(problem: _Problem, config: MeshConfig, profile: Profile) -> Schedule:
    layouts, dtype, size = problem.layouts, problem.result.dtype, config.group_size
    if config.vector > 1 and size > 1:
        raise InputError(f"vector={config.vector} needs group_size=1")
    if size > 2 * problem.batch:
        raise InputError(f"group_size={size} is too large for batches of {problem.batch} cells")
    rows, is_work = layouts["nodes"].shape[0], "dy" in layouts
    builder, team = LaunchBuilder(profile, layouts, dtype), launching.team_of(size, profile)
    item_nodes = _CPU_ITEM_NODES if size == 1 else 1
    program = builder.program(
        ["fem/cube.cl", "fem/cell.cl", "fem/cell_lanes.cl", "fem/cell_batches.cl"],
        {
            "NODES": problem.corners,
            "BATCH": problem.batch,
            "TICK": TICKS[dtype].c_type,
            "TICK_BITS": TICKS[dtype].bits,
            "UNROLLED": config.unroll,
            "ITEM_NODES": item_nodes,
            "MORE_REGISTERS": profile.has_intel_threads and problem.corners > 4,
            **{f"HAS_{name.upper()}": name in layouts for name in ("u", "dy", "scale", "fixed")},
        },
        team,
        arrays=[launching.scale_access(layouts, dtype)],
        vector=config.vector,
        registers=config.registers,
    )
    if not is_work:
        builder.reserve("partials", 3 * max(rows, 1) * problem.result.itemsize)
    if problem.batches:
        arrays = problem.present("dy", "u", "scale", "fixed", "cells", "batches", "nodes", "places")
        arrays.append("work" if is_work else "partials")
        per_cell = layouts.get("work") or layouts.get("scale")
        steps = builder.indices(*problem.steps("dy", "u"), per_cell.strides[0] if per_cell else 0)
        scalars = [*steps, *builder.reals(*cube.lame(problem.poisson))]
        values = 3 * problem.batch * problem.corners * (1 + ("u" in layouts))
        memory = values * problem.result.itemsize if config.vector == 1 else 0
        builder.launch("mesh_cells", program, problem.batches, arrays, scalars, memory)
    if not is_work:
        count = problem.result.shape[0]
        arrays = [*problem.present("u", "fixed"), "partials", "starts", "entries", "y"]
        groups = launching.groups_for(ceil_div(count, item_nodes), size)
        scalars = builder.indices(*problem.steps("u", "y"), count)
        builder.launch("mesh_nodes", program, groups, arrays, scalars)
    return builder.schedule()


def _explain(problem: _Problem, config: MeshConfig) -> str:
    second = "" if "dy" in problem.layouts else ", and a second launch adds up each node's forces"
    return f"A work-group takes a batch of {problem.batch} neighbouring cells{second}."


def _bucket(problem: _Problem) -> str:
    kind = "product" if "u" in problem.layouts else "diagonal"
    kind = f"work of the {kind}" if "dy" in problem.layouts else kind
    return f"{kind}, {octave(problem.batches * problem.batch)} cells of {problem.corners} nodes"


def _moves(problem: _Problem, config: MeshConfig, profile: Profile) -> Moves:
    yield from scaled(config, "vector" if config.vector > 1 else "group_size")
    yield from toggled(config, "unroll")
    if profile.subgroups == "ptx":
        yield from each("registers", (0, 96, 128))


_TABLES = ("fixed", "cells", "batches", "nodes", "places", "starts", "entries")
_SPACE = Space(_bucket, _moves, index_data=_TABLES)
PLANNER = Planner(MeshConfig, _Problem, _default, _candidates, _lower, _explain, _SPACE)
