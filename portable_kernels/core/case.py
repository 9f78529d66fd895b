"""A case is a call that the tests, `check` and `bench` all make, each at a size of its own.

A family lists its cases in `cases.toml`. Each `[[group]]` has `cases` by name, and a case takes
whatever it leaves out from its group, or else from the top of the file:

- `ops`: the operators that have the case.
- `shape`: its `pattern`, with -1 for the size that grows.
- Any field of the family's class of `Case`. Any other entry is a keyword of the call.
- `backward`: entries for the backward pass alone, which has no targets but those given here.

`[standard.OP]` has the fields of `Standard` for each case that is in the standard list.
"""

import math
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from portable_kernels import accuracy
from portable_kernels.planning.layout import DTYPES, Spec

Shape = tuple[int, ...]
StandIns = tuple[list[Spec], dict[str, Any]]
"""The arrays and the keywords of a call that is only planned."""
Flags = Callable[..., StandIns]
"""Takes `plan`'s `--shape`, `--dtype` and `--backward`, and a keyword for each further option."""

FASTEST = "the faster peer"
"""In place of a baseline's name: whichever of them is the fastest."""
NETWORKS = "whole networks"
"""The series of the cases that `bench --networks` times."""
_TARGETS = ("gpu_target", "cpu_target", "gpu_speedup", "cpu_speedup")


class Speedup(NamedTuple):
    """A target in float32: so many times as fast as a baseline."""

    factor: float
    over: str = FASTEST


class Standard(NamedTuple):
    """How a case appears in the standard list of `bench`."""

    model: str
    """The model that its shape is from, or what else it stands for."""
    mibs: Sequence[int] = ()
    """The sizes of its first argument, as far as the device's default size. If empty, that one."""
    gpu_dtype: str = "float32"
    compiled: bool = False
    """Whether it is timed beside `torch.compile` too, which takes seconds for each shape."""
    on_cpu: bool = True
    """False if a CPU's baselines take too long."""


@dataclass(frozen=True)
class Case:
    """An operator, a shape with one size left open, and the remaining arguments."""

    op: str
    name: str
    pattern: tuple[int | None, ...]
    """The first argument's shape. None stands for the size that grows with the budget."""
    shapes: Callable[[Shape, Mapping[str, Any]], list[Shape]] = lambda x, keywords: [x]
    """The shapes of all the array arguments, from the first one's and the keywords."""
    keywords: Mapping[str, Any] = field(default_factory=dict)
    gpu_target: float | None = None
    """The share of copy bandwidth that the case should reach on an H100 or H200."""
    typical: bool = False
    """Whether `info` and `check` use it."""
    cpu_target: float | None = None
    """The share of a threaded copy's bandwidth that it should reach on a CPU, in float32."""
    dtypes: tuple[str, ...] = tuple(DTYPES)
    """Those that the operator takes."""
    in_norm: bool = False
    """Whether its error is taken in norm, as befits a transform, and not element by element."""
    gpu_speedup: Speedup | None = None
    """The speed-up that it should reach on an H100 or H200."""
    cpu_speedup: Speedup | None = None
    series: str = ""
    """What its speed-up is averaged under, if that is not the operator alone."""
    standard: Standard | None = None
    is_timed: bool = True
    """Whether `bench` can time it."""

    @property
    def is_backward(self) -> bool:
        """Whether the call is a backward pass, whose second argument is the result's gradient."""
        return self.op.endswith("_backward")

    @property
    def forward_op(self) -> str:
        """The operator, or the one whose backward pass this is."""
        return self.op.removesuffix("_backward")

    def shape(self, dtype: str, size: int) -> Shape:
        """The first argument's shape, for at least `size` bytes."""
        fixed = math.prod(n for n in self.pattern if n is not None) * DTYPES[dtype].itemsize
        return tuple(-(-size // fixed) if n is None else n for n in self.pattern)

    def specs(self, dtype: str, size: int) -> list[Spec]:
        """What stands in for the array arguments in a plan."""
        return [Spec(shape, dtype) for shape in self.shapes(self.shape(dtype, size), self.keywords)]

    def arguments(self, dtype: str, size: int, random: Any) -> list[NDArray[Any]]:
        """Arrays like the `specs`. `random` makes real arrays from their shapes and a dtype."""
        specs = self.specs(dtype, size)
        if any(spec.dtype.kind == "c" for spec in specs):
            arrays = _around_zero(specs, "float64" if dtype == "float64" else "float32", random)
        else:
            arrays = random([spec.shape for spec in specs], dtype)
        return [
            np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if spec.channels_last else array
            for spec, array in zip(specs, arrays, strict=True)
        ]

    def error(self, found: Sequence[Any], wanted: Sequence[Any]) -> float:
        """That of a call's results against the reference's."""
        if self.in_norm:
            return accuracy.norm_error(tuple(found), tuple(wanted))
        return accuracy.error(tuple(found), tuple(wanted), gradient=self.is_backward)


def _around_zero(specs: Sequence[Spec], dtype: str, random: Any) -> list[NDArray[Any]]:
    """Real and complex arrays with a mean of zero, so that no frequency outweighs the rest."""
    shapes = [(*spec.shape, 2 if spec.dtype.kind == "c" else 1) for spec in specs]
    arrays = []
    for spec, parts in zip(specs, random(shapes, dtype), strict=True):
        centred = (parts - np.mean(parts)).view(spec.dtype if spec.dtype.kind == "c" else dtype)
        arrays.append(centred[..., 0].astype(spec.dtype))
    return arrays


def read_cases(package: str, kind: type[Case]) -> dict[str, list[Case]]:
    """Those in the package's `cases.toml`, by operator."""
    table = tomllib.loads((resources.files(package) / "cases.toml").read_text("utf-8"))
    groups, standard = table.pop("group"), table.pop("standard")
    cases: dict[str, list[Case]] = {}
    for group in groups:
        for name, own in group.pop("cases").items():
            entries = table | group | own
            for op in entries.pop("ops"):
                listed = standard.get(op, {}).pop(name, None)
                about = {"op": op, "name": name, "standard": listed and Standard(**listed)}
                cases.setdefault(op, []).append(_case(kind, about | entries))
    if any(standard.values()):
        raise KeyError(f"the standard list of {package} names unknown cases: {standard}")
    return cases


def _case(kind: type[Case], entries: dict[str, Any]) -> Case:
    backward = entries.pop("backward", {})
    if entries["op"].endswith("_backward"):
        entries |= dict.fromkeys(_TARGETS) | backward
    for key, value in entries.items():
        if isinstance(value, list):
            entries[key] = Speedup(*value) if key.endswith("_speedup") else tuple(value)
    entries["pattern"] = tuple(None if n == -1 else n for n in entries.pop("shape"))
    own = {f.name: entries.pop(f.name) for f in fields(kind) if f.name in entries}
    own.setdefault("keywords", entries)
    return kind(**own)
