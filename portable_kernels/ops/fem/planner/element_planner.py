"""The planner of `ElementOperator`: its product, its diagonal, and the gradient for `scale`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from portable_kernels.device.profile import Profile
from portable_kernels.errors import InputError
from portable_kernels.ops.fem.planner import launching
from portable_kernels.planning.arithmetic import ceil_div, floor_power_of_two, round_up
from portable_kernels.planning.builder import LaunchBuilder
from portable_kernels.planning.layout import ALIGNMENT, DTYPES, Layout
from portable_kernels.planning.plan import Schedule, whole
from portable_kernels.planning.planner import AtLeast, Planner
from portable_kernels.planning.space import Entries, Moves, Space, each, octave, scaled, toggled

_CLEARED = 4  # values that a work-item zeroes
_ITEM_NODES = 256  # nodes of a work-item on a CPU
_ELEMENTS = range(1, 5)
_BATCH_BYTES = 24 * 1024  # of forces; every device has 32 KiB of local memory
_LONGEST_BATCH = 512
_LOCAL_ENTRIES = 2 * 36 * 36  # of the table; a larger ke would take too long to copy
_STACK_BYTES = 2**20  # of a work-group's gathered values, which a CPU keeps on one thread's stack


@dataclass(frozen=True)
class ElementConfig:
    """The keys of `config=` for `ElementOperator`.

    With `deterministic=True` the kernel is a gather, in which each node sums the forces of its
    elements. Otherwise it is a scatter, which sums up to four forces on a node in local memory and
    issues its atomics in the order of the nodes.
    """

    group_size: int
    """Work-items in a work-group."""
    vector: bool
    """The gather multiplies each row of `ke` with SIMD, which CPUs use. It needs `group_size=1` and
    `local_matrix=False`."""
    elements: Annotated[int, _ELEMENTS]
    """The elements that a work-item of the scatter takes at a time, 1 to 4. They share its loads of
    `ke`, and cost registers."""
    local_matrix: bool
    """Each work-group copies `ke` to local memory, if that is one matrix for all elements."""
    registers: Annotated[int, AtLeast(0)]
    """The register cap per work-item on NVIDIA's GPUs. 0 leaves it to the compiler."""


class Settings(NamedTuple):
    """All of a call but its arrays."""

    kind: Literal["gather", "scatter", "work"]
    """The kernel. `work` is the gradient for `scale`. Without u, both it and `gather` are for the
    diagonal."""
    block: int
    """The unknowns of a node."""
    transposed: bool


def batch_of(width: int, dtype: str) -> int:
    """The elements of each work-group of the scatter. Its tables are made for that number."""
    return min(floor_power_of_two(_BATCH_BYTES // (width * DTYPES[dtype].itemsize)), _LONGEST_BATCH)


class _Problem:
    def __init__(self, settings: Settings, layouts: Mapping[str, Layout]) -> None:
        self.settings, self.layouts = settings, layouts  # in the order of the kernel's parameters
        self.ke, self.width = layouts["ke"], layouts["ke"].shape[-2]
        self.shares_matrix = len(self.ke.shape) == 3
        self.corners = self.width // settings.block
        self.gathers = settings.kind == "gather" and "u" in layouts
        self.scatters = settings.kind == "scatter"
        self.batch = batch_of(self.width, self.ke.dtype)

    def local_bytes(self, local_matrix: bool) -> int:
        node_bytes = self.settings.block * self.ke.itemsize
        corner = node_bytes * self.ke.shape[-1] // ALIGNMENT | 1
        size = self.corners * corner * ALIGNMENT if local_matrix else 0
        return size + (self.batch * self.corners + 1) * node_bytes if self.scatters else size


def _default(problem: _Problem, profile: Profile, fixed: Entries) -> ElementConfig:
    launching.check_precision(problem.ke.dtype, profile)
    chooser = launching.chooser(profile, fixed)
    choose, fitted = chooser.choose, chooser.fitted
    is_serial = not profile.is_gpu and fixed.get("group_size", 1) == 1
    vector = choose("vector", is_serial and problem.gathers)
    element_bytes = problem.width * problem.ke.itemsize
    in_registers = problem.scatters and 2 * element_bytes <= fitted("register_bytes")
    elements = 2 if in_registers else 1
    wanted = min(problem.batch // elements, 256) if problem.scatters else 256
    choose("group_size", 1 if vector else launching.group_within(wanted, profile))
    fits = problem.local_bytes(True) <= profile.local_memory and problem.ke.size <= _LOCAL_ENTRIES
    choose("local_matrix", profile.is_gpu and fits and problem.shares_matrix and not vector)
    held = choose("elements", elements) * element_bytes // 4
    registers = round_up(max(held, 24) + fitted("spare_registers"), 8)
    choose("registers", registers if in_registers else 0)
    return ElementConfig(**chooser.entries)


def _candidates(problem: _Problem, profile: Profile) -> Moves:
    return ({"group_size": size, "elements": 1} for size in (256, 64, 16))


def _lower(problem: _Problem, config: ElementConfig, profile: Profile) -> Schedule:
    (kind, block, transposed), layouts = problem.settings, problem.layouts
    if any(layouts[name].misalignment for name in layouts.keys() & {"ke", "nodes", "slots"}):
        raise InputError("the operator's tables are not aligned to 16 bytes")
    ke, size, scatters = problem.ke, config.group_size, problem.scatters
    elements = config.elements if scatters else 1
    if not profile.is_gpu and size * elements * problem.width * ke.itemsize > _STACK_BYTES:
        raise InputError("a work-group's values would not fit the stack; use a smaller group_size")
    local_matrix = config.local_matrix and "u" in layouts and problem.shares_matrix
    by_columns = transposed and not problem.shares_matrix
    vector = config.vector and problem.gathers and not by_columns
    if scatters and not problem.shares_matrix:
        raise InputError("the scatter takes one matrix for all elements")
    if vector and (size != 1 or local_matrix):
        raise InputError("vector=True needs group_size=1 and local_matrix=False")
    kernel = "element_vector" if vector else f"element_{kind}"
    builder = LaunchBuilder(profile, layouts, ke.dtype)
    steps = {name: layout.strides[0] for name, layout in layouts.items()}
    program = builder.program(
        ["fem/mesh.cl", f"fem/{kernel}.cl"],
        {
            "NODES": problem.corners,
            "BLOCK": block,
            "ELEMENTS": elements,
            "LOCAL_MATRIX": local_matrix,
            "BATCH": problem.batch if scatters else 0,
            "CLEARED": _CLEARED,
            "AHEAD": launching.chooser(profile, {}).fitted("read_ahead"),
            "ITEM_NODES": _ITEM_NODES,
            "OWN_MATRICES": not problem.shares_matrix,
            "BY_COLUMNS": by_columns,
            "HAS_U": "u" in layouts,
            "HAS_FIXED": "fixed" in layouts,
            "HAS_SCALE": "scale" in layouts,
            "U_STEP": 1 if steps.get("u") == 1 else "u_step",
        },
        launching.team_of(size, profile),
        arrays=[launching.scale_access(layouts, ke.dtype)],
        vector=ALIGNMENT // ke.itemsize if vector else 1,
        registers=config.registers,
        atomics=scatters,
    )
    count = layouts["y"].size // block if kind == "gather" else layouts["nodes"].shape[0]
    strided = ("dy", "u", "work") if kind == "work" else ("u", "scale", "y")
    scalars = [*builder.indices(*(steps.get(n, 0) for n in strided), count), *whole(transposed)]
    if scatters:
        length = layouts["y"].size
        groups = launching.groups_for(ceil_div(length, _CLEARED), size)
        arrays = ["u", "fixed", "y"] if "fixed" in layouts else ["y"]
        numbers = builder.indices(steps["u"], steps["y"], length)
        builder.launch("element_clear", program, groups, arrays, numbers)
        groups = ceil_div(count, problem.batch)
    else:
        groups = launching.groups_for(ceil_div(count, _ITEM_NODES) if vector else count, size)
    if groups:
        builder.launch(kernel, program, groups, layouts, scalars, problem.local_bytes(local_matrix))
    return builder.schedule()


def _explain(problem: _Problem, config: ElementConfig) -> str:
    kind, block, _ = problem.settings
    if kind == "gather":
        return f"Each node of {block} unknowns has one owner, which gathers from its elements."
    if kind == "work":
        return "A work-item takes one element."
    return f"A work-group sums the forces of {problem.batch} elements, and atomics add the sums."


def _bucket(problem: _Problem) -> str:
    kind, block, _ = problem.settings
    elements = octave(problem.layouts["nodes"].shape[0])
    name = kind if "u" in problem.layouts else f"{kind} of the diagonal"
    own = "" if problem.shares_matrix else ", a matrix each"
    return f"{name}, {elements} elements, {problem.corners} nodes of {block}{own}"


def _moves(problem: _Problem, config: ElementConfig, profile: Profile) -> Moves:
    yield from scaled(config, "group_size")
    yield from toggled(config, "local_matrix")
    if problem.scatters:
        yield from each("elements", _ELEMENTS)
    if not profile.is_gpu:
        yield from each("group_size", (16, 64))
    if config.registers:
        yield from each("registers", (0, config.registers + 8, config.registers - 8))


_SPACE = Space(_bucket, _moves, index_data=("ke", "nodes", "starts", "entries", "slots", "fixed"))
PLANNER = Planner(ElementConfig, _Problem, _default, _candidates, _lower, _explain, _SPACE)
