"""Shortcuts: a bound call written out as one Python function, with no loop and few calls.

A small kernel takes 5 microseconds, and the generic way to it several times that. So a call that
repeats gets a function of its own, as `torch.compile` writes one around its kernels. It returns
None, with nothing done, for any call that it was not made for. For `rms_norm` on NumPy arrays:

    def _shortcut(x, weight=None, *, eps=1e-6, axis=-1, device=None, backend=None, out=None, ...):
        if _type(x) is not _ndarray or x.dtype != _float32 or ...: return None
        if _type(eps) is not _float or eps != 1e-6 or out is not None or ...: return None
        _prepared = _prepare(x.shape, weight.shape, x.strides, weight.strides)
        if _prepared is None: return None
        _spans, _scratch, _launches, _new_y = _prepared
        _at_x, _at_weight = _address(x), _address(weight)
        if _at_x % 16 != 0 or _at_weight % 16 != 0: return None
        _y = _new_y()
        _launch({"x": _at_x, "weight": _at_weight, "y": _address(_y)}, _launches)
        return _y

An operator's parameters never start with an underscore, and all other names here do.
"""

import inspect
import pickle
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from portable_kernels.backends.bound_call import DirectCall, Geometry
from portable_kernels.core.declaration import Declaration
from portable_kernels.device import discovery
from portable_kernels.planning.layout import ALIGNMENT

_REMEMBERED_SIZES = 64
_LONGEST_LIST = 8  # of those that are compared entry by entry
_PLAIN = (type(None), bool, int, float, str, discovery.Device)
_COMMON = ("device", "backend", "out", "config")
_IS_COMPILING = '"torch" in _modules and _modules["torch"].compiler.is_dynamo_compiling()'


class Example(NamedTuple):
    """A call that a shortcut is to serve, and how other sizes get their geometry."""

    arrays: Sequence[Any]
    settings: Sequence[Any]
    place: tuple[Any, Any, Any]
    lists: Sequence[Sequence[int]]
    """The arrays' shapes, their strides, and then any settings that are sizes."""
    varying: frozenset[int]
    """The places, in those lists joined, of the sizes that may change."""
    geometry_for: Callable[..., Geometry | None]


class ShortcutWriter:
    """Writes a shortcut for NumPy arrays. That for tensors replaces the public methods."""

    absent_result = "None"

    def __init__(self, declaration: Declaration, call: DirectCall, example: Example) -> None:
        self._declaration, self._call, self._example = declaration, call, example
        self._named = list(zip(declaration.names, example.arrays, strict=False))
        self._given = {name: k for k, (name, array) in enumerate(self._named) if array is not None}
        self._scope: dict[str, Any] = {"_type": type, "_modules": sys.modules}

    def mismatches(self) -> list[str]:
        """Conditions under which the arrays are traced, or unlike the example's but for sizes."""
        ndarray, arrays = self._name(np.ndarray), self._example.arrays
        return [_IS_COMPILING] + [
            f"_type({name}) is not {ndarray} or {name}.dtype != {self._name(arrays[k].dtype)}"
            for name, k in self._given.items()
        ]

    def unchecked_lists(self) -> dict[int, str]:
        """An expression for each shape and stride list that `mismatches` has not settled."""
        count = len(self._named)
        shapes = {k: f"{name}.shape" for name, k in self._given.items()}
        return shapes | {count + k: f"{name}.strides" for name, k in self._given.items()}

    def address(self, name: str) -> str:
        """An expression for an array's."""
        return f"{self._name(self._call.address_of)}({name})"

    def before_launch(self) -> list[str]:
        """The statements between the checks of the layouts and the allocation."""
        return []

    def function(self) -> Callable[..., Any]:
        """The shortcut, and beside it `_run`, which is only its part after the checks."""
        call, lists = self._call, self.unchecked_lists()
        prepare, sizes = _preparer(call, self._example, [*lists]), ", ".join(lists.values())
        prepared = f"{self._name(prepare)}({sizes})" if lists else self._name(prepare())
        made = {key: f"_{number}" for number, key in enumerate(call.allocators)}
        makers = [f"_new{y}" for y in made.values()]
        outputs = [made.get(key, self.absent_result) for key in self._declaration.outputs]
        unpack = f"_spans, _scratch, _launches, {', '.join(makers)} = _prepared"
        run = [f"{y} = _new{y}()" for y in made.values()]
        run += self._launch(made), f"return {', '.join(outputs)}"
        lines = [
            f"def _shortcut({self._parameters()}):",
            self._unless([*self.mismatches(), *self._other_calls()]),
            self._unless([f"(_prepared := {prepared}) is None"]),
            unpack,
            self._unless(self._misaligned()),
            *self.before_launch(),
            *run,
        ]
        for source in (lines, [f"def _run({self._checked()}):", unpack, *run]):
            exec("\n ".join(source), self._scope)
        shortcut: Callable[..., Any] = self._scope["_shortcut"]
        return shortcut

    def _checked(self) -> str:
        """The arguments of `_run`."""
        return ", ".join(["_prepared", *(f"_at_{name}" for name in self._given)])

    def _name(self, value: object) -> str:
        """By which the source refers to a value."""
        self._scope[name := f"_c{len(self._scope)}"] = value
        return name

    def _unless(self, conditions: Sequence[str]) -> str:
        return f"if {' or '.join(conditions)}: return None"

    def _parameters(self) -> str:
        """The operator's, with their defaults."""
        positional, named = list[str](), list[str]()
        for p in inspect.signature(self._declaration.function).parameters.values():
            text = p.name if p.default is p.empty else f"{p.name}={self._name(p.default)}"
            (named if p.kind is p.KEYWORD_ONLY else positional).append(text)
        return ", ".join([*positional, "*", *named, *(f"{name}=None" for name in _COMMON)])

    def _other_calls(self) -> list[str]:
        """Conditions on all but the given arrays."""
        declaration, (device, backend, _) = self._declaration, self._example.place
        values = {name: None for name, array in self._named if array is None}
        values |= zip(declaration.names[len(self._named) :], self._example.settings, strict=True)
        values |= zip(_COMMON, (device, backend, None, None), strict=True)
        listed = [setting.name for setting in declaration.settings if setting.takes_one]
        conditions = []
        for name, value in values.items():
            same = self._same(name, value)
            if type(value) not in _PLAIN:  # which may also come in another form, as 7 for [7]
                differs = partial(_differs, pickle.dumps(value), name in listed)
                same += f" or not {self._name(differs)}({name})"
            conditions.append(f"not ({same})")
        if self._call.is_on_host:
            variable = discovery.read_variable
            conditions.append(f"{self._name(variable)}() != {self._name(variable())}")
        return conditions

    def _same(self, expression: str, value: Any) -> str:
        """A condition under which an expression surely has this value, with the same types."""
        if value is None or type(value) is bool:
            return f"{expression} is {value}"
        same_type = f"_type({expression}) is {self._name(type(value))}"
        if type(value) in _PLAIN:
            return f"{same_type} and {expression} == {self._name(value)}"
        if type(value) not in (list, tuple) or len(value) > _LONGEST_LIST:
            return "False"
        entries = [self._same(f"{expression}[{k}]", entry) for k, entry in enumerate(value)]
        return " and ".join(
            [same_type, f"{self._name(len)}({expression}) == {len(value)}", *entries]
        )

    def _misaligned(self) -> list[str]:
        """Conditions that also give each array's address a name."""
        now = {name: self._call.address_of(self._named[k][1]) for name, k in self._given.items()}
        return [
            f"(_at_{name} := {self.address(name)}) % {ALIGNMENT} != {address % ALIGNMENT}"
            for name, address in now.items()
        ]

    def _launch(self, made: dict[str, str]) -> str:
        """`made` has the variable of each result."""
        entries = [f"{name!r}: _at_{name}" for name in self._given]
        entries += [f"{key!r}: {self.address(y)}" for key, y in made.items()]
        arguments, call = f"{{{', '.join(entries)}}}, _launches", self._call
        if call.plan.scratch:
            return f"{self._name(call.launch_with_scratch)}({arguments}, _scratch)"
        return f"{self._name(call.launch)}({arguments})"


def _differs(pickled: bytes, takes_one: bool, setting: Any) -> bool:
    """Whether a setting is not the pickled one, with the same types throughout."""
    if takes_one and type(setting) in (int, tuple):
        setting = [setting] if type(setting) is int else [*setting]
    try:
        return pickle.dumps(setting) != pickled
    except Exception:
        return True


def _preparer(call: DirectCall, example: Example, places: Sequence[int]) -> Callable[..., Any]:
    """What takes the lists at these places, and gives all that a shortcut needs for those sizes."""
    known, geometry_for = list(map(tuple, example.lists)), example.geometry_for
    allocators = list(call.allocators.values())

    @lru_cache(_REMEMBERED_SIZES)
    def prepare(*given: tuple[int, ...]) -> tuple[Any, ...] | None:
        lists = known.copy()
        for place, own in zip(places, given):
            if len(own) != len(known[place]):
                return None
            lists[place] = own
        if not (geometry := geometry_for(*chain(*lists))):
            return None
        spans, _, _, results, scratch, launches = geometry
        return spans, scratch, launches, *[make(*own) for make, own in zip(allocators, results)]

    return prepare
