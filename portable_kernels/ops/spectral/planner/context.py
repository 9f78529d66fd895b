"""What the launches of one slice of the batch share: the builder, and the spectra's buffers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from portable_kernels.errors import InputError
from portable_kernels.ops.spectral.planner.config import Config
from portable_kernels.ops.spectral.planner.problem import Array, Problem
from portable_kernels.planning.builder import LaunchBuilder
from portable_kernels.planning.plan import Scalar
from portable_kernels.planning.prelude import ArrayAccess, Team
from portable_kernels.planning.program import Constants, Part, Program


@dataclass
class Context:
    """One slice's problem, on its way into the call's builder."""

    builder: LaunchBuilder
    problem: Problem
    config: Config
    buffers: dict[str, str] = field(default_factory=dict)
    """The buffer that holds each temporary spectrum."""

    def assign_buffers(self, spectra: Sequence[Array]) -> None:
        """The spectra, in the order they are written, ping-pong between two buffers.

        The result serves as one of them where it has room, but never for the last spectrum.
        """
        problem, room = self.problem, 0
        if problem.target and not problem.layouts[problem.target].misalignment:
            layout = problem.arrays[problem.target].layout
            size = layout.size * layout.itemsize
            room = size if layout.span() == (0, size) else 0
        for number, spectrum in enumerate(reversed(spectra)):
            size = spectrum.layout.size * problem.complex_bytes
            buffer = "pong" if number % 2 else "ping"
            if buffer == "pong" and problem.target and size <= room:
                buffer = problem.target
            else:
                self.builder.reserve(buffer, size)
            self.buffers[spectrum.name] = buffer

    def program(
        self,
        files: Sequence[str | Part],
        constants: Constants,
        dtypes: dict[str, str],
        team: Team,
        **options: Any,
    ) -> Program:
        """`dtypes` has that of each array's real numbers. The options are the builder's."""
        paths = [f"spectral/{file}.cl" if isinstance(file, str) else file for file in files]
        common = {
            "TENSOR_CORES": bool(options.get("mma_tiles") or options.get("mma_fragments")),
            "FEW_REGISTERS": self.config.has_few_registers,
        }
        return self.builder.program(
            ["prelude/transpose.cl", "spectral/tasks.cl", *paths],
            {**constants, **common},
            team.with_most_registers(self.builder.profile),
            arrays=[ArrayAccess(*a, "UNALIGNED", "UNALIGNED", pairs=True) for a in dtypes.items()],
            **options,
        )

    def launch(
        self,
        kernel: str,
        program: Program,
        groups: int,
        arrays: Sequence[str],
        scalars: Iterable[Scalar],
        local_numbers: int = 0,
    ) -> None:
        """Adds a launch whose work-groups have so many complex numbers in local memory."""
        memory = local_numbers * self.problem.complex_bytes if program.group_size > 1 else 0
        if memory > self.config.local_memory:
            raise InputError(
                f"{kernel} would need {memory} bytes, with local_memory="
                f"{self.config.local_memory}; raise local_memory or lower group_size"
            )
        buffers = [self.buffers.get(name, name) for name in arrays]
        present = [
            name for name in buffers if self.problem.has(name) or name in self.builder.scratch
        ]
        # The kernel ignores an array that is absent or empty, so any other can stand in for it.
        buffers = [name if name in present else present[0] for name in buffers]
        self.builder.launch(kernel, program, groups, buffers, scalars, memory)
