"""The planner of `ElementOperator`: its product, its diagonal, and the gradient for `scale`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from portable_kernels.device.profile import Profile
from portable_kernels.errors import InputError
from portable_kernels.ops.fem import launching
from portable_kernels.planning import prelude
from portable_kernels.planning.arithmetic import ceil_div
from portable_kernels.planning.layout import ALIGNMENT, Layout
from portable_kernels.planning.plan import Scalar, Schedule
from portable_kernels.planning.planner import Planner

Job = Literal["gather", "scatter", "work"]
"""The kernel. Without u, `gather` gives the diagonal and `work` the gradient of that."""

_CLEARED = 4  # values that a work-item zeroes
_STRETCH = 256  # nodes of a work-item on a CPU
_MOST_ELEMENTS = 4
_HELD_BYTES = 192  # of gathered values in a work-item of NVIDIA's; the others have less room


@dataclass(frozen=True)
class ElementConfig:
    """The keys of `config=` for a mesh."""

    group_size: int
    vector: bool
    """The gather takes a row of ke in packs, and each work-group is one work-item."""
    elements: int
    """For each work-item of the scatter."""
    staged: bool
    """The scatter's forces pass through local memory."""
    registers: int
    """On NVIDIA's GPUs, the most for a work-item, or 0."""


class Settings(NamedTuple):
    """All of a call but its arrays."""

    job: Job
    block: int
    """The unknowns of a node."""
    transposed: bool


class _Problem(NamedTuple):
    settings: Settings
    layouts: Mapping[str, Layout]
    """In the order of the kernel's parameters."""

    @property
    def width(self) -> int:
        return self.layouts["ke"].shape[1]

    @property
    def corners(self) -> int:
        return self.width // self.settings.block

    @property
    def gathers(self) -> bool:
        return self.settings.job == "gather" and "u" in self.layouts

    def staged_bytes(self, elements: int) -> int:
        return elements * (2 * self.settings.block * self.layouts["ke"].itemsize + 4 * self.corners)


def _default(problem: _Problem, profile: Profile, fixed: Mapping[str, Any]) -> ElementConfig:
    ke = problem.layouts["ke"]
    launching.check_precision(ke.dtype, profile)
    scatters = problem.settings.job == "scatter" and profile.is_gpu
    is_serial = not profile.is_gpu and fixed.get("group_size", 1) == 1
    vector = fixed.get("vector", is_serial and problem.gathers)
    size = fixed.get("group_size", 1 if vector else launching.group_within(128, profile))
    has_room = profile.vendor == "nvidia" and 2 * problem.width * ke.itemsize <= _HELD_BYTES
    elements = fixed.get("elements", 2 if scatters and has_room else 1)
    fits = problem.staged_bytes(size * elements) <= profile.local_memory // 2
    staged = scatters and problem.settings.block > 1 and fits
    return ElementConfig(**{**vars(ElementConfig(size, vector, elements, staged, 0)), **fixed})


def _candidates(problem: _Problem, profile: Profile) -> Iterator[Mapping[str, Any]]:
    for size in (256, 64, 16):
        yield {"group_size": size, "elements": 1}


def _lower(problem: _Problem, config: ElementConfig, profile: Profile) -> Schedule:
    (job, block, transposed), layouts = problem
    if not 1 <= config.elements <= _MOST_ELEMENTS or config.registers < 0:
        raise InputError(f"elements must be from 1 to {_MOST_ELEMENTS}, and registers at least 0")
    if any(layouts[name].phase for name in ("ke", "nodes")):
        raise InputError("the operator's tables are not aligned to 16 bytes")
    ke, size, scatters = layouts["ke"], config.group_size, job == "scatter"
    elements, staged = (config.elements, config.staged) if scatters else (1, False)
    vector = config.vector and problem.gathers
    if vector and size != 1:
        raise InputError(f"vector=True needs group_size=1, not {size}")
    kernel = "element_vector" if vector else f"element_{job}"
    index = launching.index_for(layouts.values())
    steps = {name: layout.strides[0] for name, layout in layouts.items()}
    program = prelude.assemble(
        profile,
        ["fem/mesh.cl", f"fem/{kernel}.cl"],
        {
            "NODES": problem.corners,
            "BLOCK": block,
            "ELEMENTS": elements,
            "STAGED": staged,
            "CLEARED": _CLEARED,
            "STRETCH": _STRETCH,
            "HAS_U": "u" in layouts,
            "HAS_SCALE": "scale" in layouts,
            "U_STEP": 1 if steps.get("u") == 1 else "u_step",
        },
        team=launching.team_of(size, profile),
        arrays=[launching.scale_access(layouts, ke.dtype)],
        real=launching.REALS[ke.dtype],
        index=index,
        vector=ALIGNMENT // ke.itemsize if vector else 1,
        registers=config.registers,
        atomics=scatters,
    )
    count = layouts["y"].size // block if job == "gather" else layouts["nodes"].shape[0]
    strided = ("dy", "u", "work") if job == "work" else ("u", "scale", "y")
    scalars = [Scalar(index, value) for value in (*(steps.get(n, 0) for n in strided), count)]
    launch = launching.launch_over(
        *(kernel, program, ceil_div(count, _STRETCH if vector else elements), size, layouts),
        [*scalars, Scalar("int", transposed)],
        problem.staged_bytes(size * elements) if staged else 0,
    )
    if not scatters:
        return Schedule((launch,), {})
    length = layouts["y"].size
    clear = launching.launch_over(
        *("element_clear", program, ceil_div(length, _CLEARED), size, ["y"]),
        [Scalar(index, steps["y"]), Scalar(index, length)],
    )
    return Schedule((clear, launch) if count else (clear,), {})


def _explain(problem: _Problem, config: ElementConfig) -> str:
    job, block, _ = problem.settings
    if job == "gather":
        return f"Each node of {block} unknowns has one owner, which gathers from its elements."
    if job == "work":
        return "A work-item takes one element."
    way = ", in the order of the unknowns" if config.staged else ""
    return f"A work-item takes {config.elements} of the elements, and atomics add the forces{way}."


PLANNER: Planner[_Problem, ElementConfig] = Planner(
    ElementConfig, _Problem, _default, _candidates, _lower, _explain
)
