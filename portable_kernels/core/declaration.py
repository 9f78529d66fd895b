"""What an operator declares, and how that turns the arguments of a call into a `Request`."""

import hashlib
import linecache
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from portable_kernels.backends.arrays.operands import Operand, describe, describe_output
from portable_kernels.backends.request import Request
from portable_kernels.backends.tables import ConstantBuffer
from portable_kernels.core.parameters import Parameter, parameters_of
from portable_kernels.errors import InputError, check_among, reporting_memory
from portable_kernels.planning.planner import Planner


class Call(NamedTuple):
    """What an operator's function returns, once it has checked its arguments."""

    outputs: Mapping[str, Operand]
    """The results by name, each made by `like`. One that the call lacks is left out."""
    settings: Hashable = None
    """All that the planner has to know besides the arrays."""
    inputs: Mapping[str, Operand] | None = None
    """The arrays that the kernels read, if those are not just the ones that were passed."""


class Gradient(NamedTuple):
    """An operator's backward formula, and what it keeps of the forward call."""

    formula: Callable[..., Mapping[str, Any]]
    saves: Callable[[Any], Mapping[str, Any]] | None
    """None keeps the array arguments."""


class Declaration:
    """The signature, outputs and planner of one operator.

    Its arguments are passed around as two lists in the signature's order: arrays and settings.
    """

    def __init__(
        self,
        function: Callable[..., Call],
        planner: Planner[Any, Any],
        outputs: Sequence[str],
        in_place: Sequence[str],
        planned_as: str | None,
    ) -> None:
        self.function, self.name = function, function.__name__
        self.planner, self.outputs, self._in_place = planner, tuple(outputs), tuple(in_place)
        self._planned_as = planned_as or self.name
        self.is_built_in = str(function.__module__).startswith("portable_kernels.")
        parameters = parameters_of(function)
        self.arrays = [parameter for parameter in parameters if parameter.holds]
        self.settings = parameters[len(self.arrays) :]
        self.names = tuple(parameter.name for parameter in parameters)
        if clashes := set(self.outputs) & set(self.names):
            raise InputError(f"{self.name} has a parameter and an output named {min(clashes)}")
        for name in () if self.is_built_in else in_place:
            check_among("an entry of in_place", name, self.names[: len(self.arrays)])
        self.gradient: Gradient | None = None
        self.fingerprint = ""
        """Of the source of a user's gradient. `torch.compile` keeps traced gradients on disk, by a
        key that lacks a custom op's formula, so compiled calls carry this."""
        self.operator: Any = None
        self.batching: Callable[[Any], Any] | None = None
        self.sharding: tuple[Sequence[str], Callable[[Any], Sequence[int]]] | None = None
        """`core/batching.py` explains these two."""
        self.custom_op: Any = None
        """Its torch operator, which is made once a tensor has been met."""
        self.shortcuts: dict[int, tuple[Callable[..., Any], ...]] = {}
        """The newest first, by the last size of the first array, which seldom varies."""

    def set_gradient(self, gradient: Gradient) -> None:
        """Replaces any earlier one."""
        self.gradient = gradient
        if not self.is_built_in:
            codes = [f.__code__ for f in (self.function, *gradient) if isinstance(f, FunctionType)]
            linecache.checkcache()
            source = [(c.co_code, c.co_names, linecache.getlines(c.co_filename)) for c in codes]
            self.fingerprint = hashlib.sha256(repr(source).encode()).hexdigest()[:16]

    def check(self, operands: Sequence[Any], settings: Sequence[Any]) -> Call:
        """Runs the operator's function on arrays that have been described."""
        if self.is_built_in:  # those check their settings with messages of their own
            return self.function(**dict(zip(self.names, (*operands, *settings), strict=True)))
        converted = map(Parameter.convert, self.settings, settings)
        call: Any = self.function(**dict(zip(self.names, (*operands, *converted), strict=True)))
        outputs = call.outputs if isinstance(call, Call) else None
        if not (isinstance(outputs, Mapping) and outputs and outputs.keys() <= set(self.outputs)):
            raise InputError(
                f"{self.name} must return Call(outputs, settings), where outputs is a dict whose "
                f"keys are among those that it declares: {', '.join(self.outputs)}"
            )
        for name, output in outputs.items():
            if not isinstance(output, Operand) or any(output is given for given in operands):
                raise InputError(f"the output {name} of {self.name} must be new: use x.like()")
        return Call(*call)

    @reporting_memory
    def request(self, arrays: Sequence[Any], settings: Sequence[Any], out: Any) -> Request:
        """The checked call."""
        request = self.layouts_request(arrays, settings, out)
        try:
            hash(request.settings)
        except TypeError as error:
            raise InputError(f"the settings of {self.name} must be hashable: {error}") from None
        for operand in request.inputs.values():
            if operand.check:
                check, arguments = operand.check
                check(operand.array, *arguments)
        return request

    def layouts_request(self, arrays: Sequence[Any], settings: Sequence[Any], out: Any) -> Request:
        """The same, without the checks that need values and not symbols."""
        pairs = zip(self.arrays, arrays, strict=True)
        operands = {parameter.name: _describe(parameter, array) for parameter, array in pairs}
        call = self.check(list(operands.values()), settings)
        inputs = call.inputs
        if inputs is None:
            inputs = {name: operand for name, operand in operands.items() if operand is not None}
        targets = dict(zip(self.outputs, self.targets(out), strict=False))
        outputs = {}
        for key, like in call.outputs.items():
            if targets.get(key) is None:
                name = "the result" if key == self.outputs[0] else key
                kind = "host" if like.kind == "constant" else like.kind
                outputs[key] = like._replace(name=name, kind=kind)
            else:
                is_listed = isinstance(out, tuple | list)
                name = f"out[{self.outputs.index(key)}]" if is_listed else "out"
                outputs[key] = describe_output(name, targets[key], like)
        return Request(
            self._planned_as, self.planner, call.settings, inputs, outputs, self._in_place
        )

    def targets(self, out: Any) -> Sequence[Any]:
        """What `out` has for the first outputs: nothing, one array, or an entry for each."""
        if not isinstance(out, tuple | list):
            return () if out is None else (out,)
        if len(out) != len(self.outputs):
            advice = f", or one for each of {', '.join(self.outputs)}" if self.outputs[1:] else ""
            raise InputError(f"out has {len(out)} entries; pass one array{advice}")
        return out


def _describe(parameter: Parameter, array: Any) -> Any:
    name, holds = parameter.name, parameter.holds
    if holds == "raw" or (array is None and parameter.is_optional):
        return array
    if isinstance(array, ConstantBuffer):
        return array.operand(name)
    return describe(name, array, integers=holds == "integers", complexes=holds == "complexes")


_declared: dict[str, Declaration] = {}
_subscribers: list[Callable[[Declaration], None]] = []


def announce(declaration: Declaration) -> None:
    """Adds an operator. A user's may replace an earlier one, as in a notebook's cell run again."""
    earlier = _declared.get(declaration.name)
    if earlier is not None and earlier.is_built_in:
        raise InputError(f"{declaration.name} is one of the library's operators; rename yours")
    for subscriber in _subscribers:
        subscriber(declaration)
    _declared[declaration.name] = declaration


def subscribe(subscriber: Callable[[Declaration], None]) -> None:
    """Has a function called with every operator so far, and with each later one."""
    _subscribers.append(subscriber)
    for declaration in list(_declared.values()):
        subscriber(declaration)
