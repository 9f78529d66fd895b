"""The operator: one object that is called, planned, checked, benchmarked and tuned."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from portable_kernels import dispatch
from portable_kernels.backends.arrays.operands import is_tensor
from portable_kernels.backends.request import Request
from portable_kernels.backends.signatures import describe_arrays
from portable_kernels.core.case import Case, Flags
from portable_kernels.core.declaration import Call, Declaration, Gradient, announce
from portable_kernels.core.parameters import as_list
from portable_kernels.core.repeated.bound_calls import BoundCalls, Place
from portable_kernels.core.repeated.shortcuts import ShortcutWriter
from portable_kernels.device.discovery import DeviceLike
from portable_kernels.errors import InputError, check_among, host_memory_error
from portable_kernels.planning.layout import DTYPES, Spec
from portable_kernels.planning.plan import Plan
from portable_kernels.planning.planner import Planner

Function = TypeVar("Function", bound=Callable[..., Any])

_REQUIRED = inspect.Parameter.empty
_COMMON = [
    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
    for name in ("device", "backend", "out", "config")
]


class MetaDevice:
    """A device on which an operator runs nothing: it notes the call, and returns `Spec`s."""

    request: Request
    """That of the last call."""


class Operator:
    """Called with its function's arguments, and with `device`, `backend`, `out` and `config`.

    It returns its one output, or a tuple of all of them.
    """

    def __init__(
        self,
        declared: Callable[..., Call],
        *,
        planner: Planner[Any, Any],
        outputs: Sequence[str] = ("y",),
        reference: Callable[..., Any] | None = None,
        cases: Sequence[Case] = (),
        in_place: Sequence[str] = (),
        backward: "Operator | None" = None,
        flags: Flags | None = None,
        baselines: str | None = None,
        planned_as: str | None = None,
        internal: bool = False,
    ) -> None:
        """`extend.operator` explains the keywords."""
        self.declaration = Declaration(declared, planner, outputs, in_place, planned_as)
        self.declaration.operator = self
        self.name, self.has_sycl_kernels = declared.__name__, planner.has_sycl_kernels
        self.cases, self.backward, self.flags, self.internal = cases, backward, flags, internal
        self._bound = BoundCalls(self.declaration, ShortcutWriter)
        self._shortcuts = self.declaration.shortcuts
        self._reference, self._baselines = reference, baselines
        self.function: Callable[..., Any] = self
        """What users call, and what the reference and the cases are written for."""
        for attribute in ("__name__", "__qualname__", "__module__", "__doc__"):
            setattr(self, attribute, getattr(declared, attribute))
        own = list(inspect.signature(declared).parameters.values())
        self.__signature__ = inspect.Signature(
            [p.replace(annotation=p.empty) for p in own] + _COMMON
        )
        self._parameters = tuple((p.name, p.default) for p in own)
        self._positional_count = sum(p.kind is not p.KEYWORD_ONLY for p in own)
        self._array_count = len(self.declaration.arrays)
        settings = enumerate(self.declaration.settings, self._array_count)
        self._listed = tuple(place for place, setting in settings if setting.takes_one)
        is_plain = self._positional_count == len(own) and not self._listed
        self._complete_count = len(own) if is_plain else None
        """So many positional arguments need no binding."""
        for case in () if self.declaration.is_built_in else cases:
            check_among(f"for the case {case.name!r}, op", case.op, [self.name])
            for dtype in case.dtypes or [None]:
                check_among(f"for the case {case.name!r}, a dtype", dtype, list(DTYPES))
        announce(self.declaration)

    def __repr__(self) -> str:
        return f"<operator {self.name}{self.__signature__}>"

    def __reduce__(self) -> str:
        """It is pickled by its name, and not copied, as a function is."""
        return self.declaration.function.__qualname__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is None or not torch.compiler.is_dynamo_compiling():
            try:
                shortcuts = self._shortcuts.get(args[0].shape[-1], ())
            except Exception:  # the first argument is no plain array
                shortcuts = ()
            for shortcut in shortcuts:
                try:
                    if (result := shortcut(*args, **kwargs)) is not None:
                        return result
                except TypeError as error:
                    if getattr(error.__traceback__, "tb_next", None):
                        raise  # otherwise the arguments do not fit, which `_call` words better
                except MemoryError as error:
                    raise host_memory_error(error) from None
        return self._call(*args, **kwargs)

    def _call(
        self,
        *args: Any,
        device: DeviceLike = None,
        backend: str | None = None,
        out: Any = None,
        config: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> Any:
        values: Sequence[Any] = args
        if kwargs or len(args) != self._complete_count:
            values = self._bind(args, kwargs)
        count = self._array_count
        arrays, settings = values[:count], values[count:]
        first = arrays[0]
        if first is None and self.declaration.arrays[0].is_optional:
            first = _first_given(arrays)
        if is_tensor(first) and not isinstance(device, MetaDevice):
            import portable_kernels.core.tensors.custom_op  # noqa: F401, as it makes the torch operators

            return self.declaration.custom_op.call(arrays, settings, out, device, backend, config)
        if "torch._dynamo" not in sys.modules:
            return self._run(arrays, settings, out, device, backend, config)
        import portable_kernels.backends.torch_eager as eager

        return eager.call(self._run, arrays, settings, out, device, backend, config)

    def plan(
        self,
        *args: Any,
        device: DeviceLike = None,
        backend: str | None = None,
        config: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> Plan:
        """The plan of a call. Nothing is built or run, and a `Spec` may stand in for any array."""
        return dispatch.plan(self.request(*args, **kwargs), device, backend, config)

    def request(self, *args: Any, **kwargs: Any) -> Request:
        """The checked call that the function would make with these arguments."""
        named = inspect.signature(self.function).parameters
        own = [p for p in named.values() if p.kind is not p.VAR_KEYWORD]
        more = _COMMON
        if len(own) < len(named):  # it passes further keywords on to the operator
            keywords = self.__signature__.parameters.values()
            more = [p.replace(kind=p.KEYWORD_ONLY, default=None) for p in keywords]
        try:
            inspect.Signature(own + [p for p in more if p.name not in named]).bind(*args, **kwargs)
        except TypeError as error:
            raise InputError(f"{self.name}: {error}") from None
        meta = MetaDevice()
        self.function(*args, **kwargs, device=meta)
        return meta.request

    def reference(self, *args: Any, **kwargs: Any) -> Any:
        """The function's result in float64, by plain NumPy."""
        if self._reference is None:
            raise InputError(f"{self.name} has no reference to check it against; declare one")
        return self._reference(*args, **kwargs)

    def baselines(self) -> Any:
        """The module with other libraries' versions of it, if it has one."""
        return importlib.import_module(self._baselines) if self._baselines else None

    def gradient(
        self, saves: Callable[[Any], Mapping[str, Any]] | None = None
    ) -> Callable[[Function], Function]:
        """Decorates the formula by which torch's autograd differentiates the operator.

        `saves` gets the call, with its arguments and outputs as attributes, and names what is to
        be kept; by default the array arguments. The formula gets an object with those and the
        settings, the names of the arrays that want a gradient, and the gradient of each output,
        which is None for one that was not used. It returns the arrays' gradients by name. To run
        where the forward call did, it passes `**saved.placement` to the operators that it calls.
        """

        def attach(formula: Function) -> Function:
            self.declaration.set_gradient(Gradient(formula, saves))
            return formula

        return attach

    def interface(self, function: Function) -> Function:
        """Decorates the function that users call, where that takes more forms than torch can.

        It brings its arguments into the operator's form, and passes on `device` as it is.
        """
        self.function = function
        return function

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """Every argument, in order. `Signature.bind` is slow, so it only words the error."""
        values, unused = [*args], len(kwargs)
        for name, default in self._parameters[len(args) :]:
            if name in kwargs:
                values.append(kwargs[name])
                unused -= 1
            elif default is not _REQUIRED:
                values.append(default)
        if unused or len(args) > self._positional_count or len(values) < len(self._parameters):
            try:
                self.__signature__.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{self.name}(): {error}") from None
        for place in self._listed:
            values[place] = as_list(values[place])
        return values

    def _run(
        self,
        arrays: Sequence[Any],
        settings: Sequence[Any],
        out: Any,
        device: DeviceLike | MetaDevice,
        backend: str | None,
        config: object,
    ) -> Any:
        """A call that torch has no part in. An output that it lacks is None."""
        declaration, found = self.declaration, None
        if not isinstance(device, MetaDevice):
            found = self._repeat(arrays, settings, out, (device, backend, config))
        if found is None:
            request = declaration.request(arrays, settings, out)
            if isinstance(device, MetaDevice):
                device.request = request
                outputs = [Spec(output.shape, output.dtype) for output in request.outputs.values()]
            else:
                outputs = dispatch.run(request, device, backend, config)
            found = dict(zip(request.outputs, outputs, strict=True))
        results = tuple(map(found.get, declaration.outputs))
        return results if len(results) > 1 else results[0]

    def _repeat(
        self, arrays: Sequence[Any], settings: Sequence[Any], out: Any, place: Place
    ) -> dict[str, Any] | None:
        """The outputs by name, if the call can be bound."""
        targets = () if out is None else self.declaration.targets(out)
        description = describe_arrays(passed := (*arrays, *targets))
        found = description and self._bound.run(description, passed, settings, out, place)
        if targets and found is not None:
            named = zip(self.declaration.outputs, targets, strict=False)
            found |= {name: target for name, target in named if target is not None}
        return found


def goes_to_torch(first: Any, device: object) -> bool:
    """Whether a call with this first array is to be run by the torch operator."""
    return is_tensor(first) and not isinstance(device, MetaDevice)


def _first_given(arrays: Sequence[Any]) -> Any:
    given = [array for array in arrays if array is not None]
    return given[0] if given else None
