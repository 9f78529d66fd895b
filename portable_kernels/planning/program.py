"""A program is a list of `.cl` files with the constants that each one sees."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

Constants: TypeAlias = Mapping[str, int | str]

_PACKAGE = Path(__file__).parent.parent
KERNELS = _PACKAGE if (_PACKAGE / "cl/prelude/base.cl").exists() else _PACKAGE.parent
"""Where `cl/` and `sycl/` are: within an installed package, and beside it in a checkout."""


class Part(NamedTuple):
    """A source file, and constants that hold for that file alone."""

    file: str
    constants: tuple[tuple[str, int | str], ...] = ()
    text: str | None = None
    """What a user's file held when the plan was made. The library's own are read from `cl/`."""


class Program(NamedTuple):
    """Kernel source in parts. Equal programs compile to the same code.

    Constants are numbers, or names chosen by a planner. No caller's text ever becomes one.
    """

    constants: tuple[tuple[str, int | str], ...]
    parts: tuple[Part, ...]
    group_size: int
    """The work-items in a work-group, which its kernels are compiled for."""
    standard: str = "CL1.2"
    assumed_subgroup: int = 0
    """A sub-group size that the source relies on but cannot ask the compiler for."""
    registers: int = 0
    """For PTX, the most registers that a work-item may get, or 0."""
    for_hopper: bool = False
    """Its PTX hides instructions that only the target sm_90a has."""
    module: str = ""
    """A SPIR-V file under `sycl/` in place of the parts. The constants specialise it."""
    subgroup: int = 0
    """The sub-group size that the module's kernels are to require, or 0."""

    @property
    def options(self) -> str:
        """The build options."""
        return f"-cl-std={self.standard}"

    def source(self) -> str:
        """The whole OpenCL C text."""
        lines = _defines(self.constants)
        for part in self.parts:
            lines += _defines(part.constants)
            lines.append(f'#line 1 "{_escaped(part.file)}"')
            lines.append(_read(part.file) if part.text is None else part.text)
            lines += [f"#undef {name}" for name, _ in part.constants]
        return "\n".join(lines) + "\n"


def _defines(constants: tuple[tuple[str, int | str], ...]) -> list[str]:
    return [f"#define {k} {v if isinstance(v, str) else int(v)}" for k, v in constants]


def _escaped(path: str) -> str:
    """The path as the contents of a C string."""
    return "".join(f"\\{ord(c):03o}" if c in '"\\?' or c < " " else c for c in path)


@cache
def _read(file: str) -> str:
    return (KERNELS / "cl" / file).read_text(encoding="utf-8")
