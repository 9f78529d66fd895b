"""Runs a layer's `forward` once, and finds the call of the kernels that gives the same.

The `forward` gets a stand-in for the layer, which notes what it reads. It is stopped before its
first step that a norm would not take.
"""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import BuiltinFunctionType, FunctionType, NoneType
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from portable_kernels.torch.traced import algebra
from portable_kernels.torch.traced.algebra import Parameter, Shape, Term, Unknown
from portable_kernels.torch.traced.effects import call_without_effects

MISSING = NotImplemented
"""The value of an attribute that a layer lacks."""
_PLAIN = (NoneType, bool, int, float, str, torch.dtype, FunctionType, BuiltinFunctionType)
_METHODS = (FunctionType, property, staticmethod, classmethod)
_CASTS = {"to", "type", "type_as", "float", "double", "half", "bfloat16", "contiguous", "clone"}
_RESHAPES = {"view", "reshape", "unsqueeze", "unflatten", "flatten", "view_as", "getitem"}
_FIXED_FACTS = {"dtype", "device", "ndim", "dim", "is_cuda", "is_cpu", "is_floating_point"}
_SIZES = {"shape", "size", "numel", "len", "stride", "is_contiguous"}
_FUSED = {"layer_norm", "rms_norm", "group_norm"}
_SAVING = {"pow", "square", "var", "std", "layer_norm", "group_norm"}
"""Those that keep their first argument for the backward pass."""
_IN_PLACE = {"__iadd__", "__isub__", "__imul__", "__idiv__"}
_IN_PLACE |= {f"{name}_" for name in algebra.RULES}


class Recipe(NamedTuple):
    """What a `forward` computes."""

    norm: Term
    dtype: Any
    order: Shape | None
    """That of the result's axes in memory, if it is not that of x."""
    is_fused: bool
    """The layer itself calls one of torch's fused norms."""
    saves_input: bool
    """It keeps x itself for the backward pass."""


class Trace(NamedTuple):
    """A recipe, or why there is none; and what either depends on, besides the arguments' kinds."""

    outcome: Recipe | str
    attributes: Mapping[str, Any]
    methods: Mapping[str, Any]
    """As the class had them."""
    tensors: Mapping[str, tuple[Any, Any]]
    """The shape and dtype of each of the layer's tensors that was read."""
    depends_on_sizes: bool
    result: Any = None


def memory_order(x: Any) -> Shape:
    """The axes that are longer than 1, outermost first."""
    return tuple(sorted((k for k, n in enumerate(x.shape) if n > 1), key=x.stride, reverse=True))


def trace(
    layer: Any,
    kind: Any,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    stand_in: Callable[[str, Any], Any] = lambda name, tensor: tensor.detach(),
) -> Trace:
    """For `kind.forward`. The first argument is x, and a second may be a gate.

    `stand_in` gives what takes the place of one of the layer's tensors.
    """
    tracer, result = _Tracer(layer, kind, stand_in), None
    given = tracer.start([*arguments, *keywords.values()])
    try:
        with tracer:
            named = dict(zip(keywords, given[len(arguments) :], strict=True))
            result = call_without_effects(
                kind.forward, (_Spy(tracer), *given[: len(arguments)]), named
            )
        outcome: Recipe | str = tracer.recipe(result)
    except Unknown as unknown:
        outcome = f"its forward has {unknown}"
    return Trace(
        outcome, tracer.attributes, tracer.methods, tracer.tensors, tracer.depends_on_sizes, result
    )


class _Spy:
    """Stands in for the layer. `super()` and `isinstance` believe its `__class__`."""

    def __init__(self, tracer: "_Tracer") -> None:
        object.__setattr__(self, "tracer", tracer)

    def __getattribute__(self, name: str) -> Any:
        tracer: _Tracer = object.__getattribute__(self, "tracer")
        return tracer.kind if name == "__class__" else tracer.read(name, self)

    def __setattr__(self, name: str, value: Any) -> None:
        raise Unknown(f"an assignment to {name}")


def _is_plain(value: Any) -> bool:
    return (
        all(map(_is_plain, value)) if isinstance(value, tuple | list) else isinstance(value, _PLAIN)
    )


class _Tracer(TorchFunctionMode):  # type: ignore[misc]
    """Gives each tensor its term."""

    def __init__(self, layer: Any, kind: Any, stand_in: Callable[[str, Any], Any]) -> None:
        super().__init__()
        self.layer, self._stand_in, self._has_grad = layer, stand_in, torch.is_grad_enabled()
        self.kind = kind
        self.attributes: dict[str, Any] = {}
        self.methods: dict[str, Any] = {}
        self.tensors: dict[str, tuple[Any, Any]] = {}
        self._lent: dict[str, Any] = {}
        self._terms: dict[int, tuple[Any, Term]] = {}
        self._dtypes = {torch.float32, torch.float64}
        self._inputs: list[Any] = []
        self._is_paused = self._is_fused = self._saves_input = self.depends_on_sizes = False

    def start(self, arguments: Sequence[Any]) -> list[Any]:
        """What the `forward` is to get for its arguments."""
        given = [None if own is None else own.detach() for own in arguments]
        stages: tuple[algebra.Stage, ...] = ("x", "gate")
        for tensor, stage in zip(given, stages, strict=False):
            if tensor is not None:
                self._add_input(tensor, Term(stage, tuple(range(tensor.ndim))))
        self.depends_on_sizes = len(self._inputs) > 1  # since the gate must have the shape of x
        return given

    def read(self, name: str, spy: _Spy) -> Any:
        """An attribute of the layer. A method is bound to the spy."""
        member = inspect.getattr_static(self.kind, name, None)
        if isinstance(member, _METHODS) and name not in vars(self.layer):
            self.methods[name] = getattr(self.kind, name)
            return member.__get__(spy, self.kind)
        if name not in self._lent:
            self._is_paused = True
            self._lent[name] = self._lend(name, self._attribute(name))
            self._is_paused = False
        if self._lent[name] is MISSING:
            raise AttributeError(name)
        return self._lent[name]

    def recipe(self, result: Any) -> Recipe:
        """For what the `forward` has returned."""
        x, norm = self._inputs[0], self._terms.get(id(result), (None, None))[1]
        if not norm or norm.stage != "norm" or norm.order != tuple(range(x.ndim)):
            raise Unknown("another result than a norm of its input")
        if any(self._lent[name] != value for name, value in self.attributes.items()):
            raise Unknown("a change to the layer")
        if result.shape != x.shape:
            raise Unknown("a parameter that does not fit its input")
        for own in filter(None, (norm.weight, norm.bias)) if norm.groups else ():
            if own.offset or own.shape != (1, x.shape[1], *[1] * (x.ndim - 2)):
                raise Unknown("a group norm with other parameters than torch's")
        order = None if memory_order(result) == memory_order(x) else result.dim_order()
        saves_input = self._saves_input and result.dtype == x.dtype
        return Recipe(norm, result.dtype, order, self._is_fused, saves_input)

    def _attribute(self, name: str) -> Any:
        """A parametrisation is not run, since it may have a state."""
        if name in (parametrised := self.layer._modules.get("parametrizations", ())):
            return next(parametrised[name].parameters())
        return getattr(self.layer, name, MISSING)

    def _lend(self, name: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            self.tensors[name] = value.shape, value.dtype
            if not value.is_floating_point():
                raise Unknown(f"a use of {name}, which holds no floats")
            return self._add_input(
                self._stand_in(name, value), Term("parameter", weight=Parameter(name))
            )
        if not (value is MISSING or _is_plain(value)):
            raise Unknown(f"a use of {name}, a {type(value).__name__} that could change unseen")
        self.attributes[name] = copy.deepcopy(value)
        return copy.deepcopy(value)

    def _add_input(self, tensor: Any, term: Term) -> Any:
        self._inputs.append(tensor)
        self._dtypes.add(tensor.dtype)
        return self._note(tensor, term)

    def _note(self, tensor: Any, term: Term) -> Any:
        self._terms[id(tensor)] = tensor, replace(term, shape=tuple(tensor.shape))
        return tensor

    def _term(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in self._terms:
            raise Unknown("a tensor from elsewhere")
        return self._terms[id(value)][1]

    def __torch_function__(
        self, function: Any, types: Any, arguments: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        keywords, full_name = keywords or {}, getattr(function, "__name__", "")
        if full_name == "__get__":
            full_name = function.__self__.__name__
        name = full_name.strip("_")
        if self._is_paused or name in _FIXED_FACTS:
            return function(*arguments, **keywords)
        if name in _SIZES:
            self.depends_on_sizes = True
            return function(*arguments, **keywords)
        is_custom = type(function).__module__.startswith("torch._ops")
        if full_name in _IN_PLACE:
            name = self._check_own(arguments[0], full_name)
        if is_custom or not (name in algebra.RULES or name in _CASTS or name in _RESHAPES):
            raise Unknown(f"a call of {name}")
        if torch.is_grad_enabled() != self._has_grad:
            raise Unknown("a step with a gradient of its own, or with none")
        if name in algebra.RULES:
            return self._compute(name, function, arguments, keywords)
        term, result = self._term(arguments[0]), function(*arguments, **keywords)
        self._check_copy(name, arguments, result)
        if name in _RESHAPES:
            self.depends_on_sizes |= term.stage != "parameter"
            term = algebra.reshaped(term, tuple(result.shape))
        return self._note(result, term)

    def _compute(self, name: str, function: Any, arguments: Sequence[Any], keywords: Any) -> Any:
        terms = {key: self._term(value) for key, value in keywords.items()}
        first = arguments[0] if arguments else keywords.get("input")
        if name == "rms_norm" and len(arguments) < 4 and terms.get("eps") is None:
            terms["eps"] = torch.finfo(torch.promote_types(first.dtype, torch.float32)).eps
        try:
            term = algebra.RULES[name](*map(self._term, arguments), **terms)
        except (TypeError, AttributeError, IndexError):
            raise Unknown(f"other arguments to {name}") from None
        result = function(*arguments, **keywords)
        if name == "var_mean":
            self.depends_on_sizes |= result[0].ndim != len(term[0].order)
            return tuple(map(self._note, result, term))
        self._check_dtype(result)
        self._is_fused |= name in _FUSED
        self._saves_input |= name in _SAVING and _are_aliases(first, self._inputs[0])
        # Torch checks the width of x, which a norm without parameters would take as it comes.
        is_unchecked = name in _FUSED and not (term.weight or term.bias)
        self.depends_on_sizes |= name == "sum" or result.ndim != len(term.order) or is_unchecked
        return self._note(result, term)

    def _check_own(self, target: Any, name: str) -> str:
        """The name of a step in place, if no other tensor sees the change."""
        others = [own for own, _ in self._terms.values() if own is not target] + self._inputs
        if any(_are_aliases(target, other) for other in others):
            raise Unknown("a change in place")
        return name[3:-2] if name.startswith("__") else name[:-1]

    def _check_dtype(self, result: Any, only: Any = None) -> None:
        """A step may round no more than the layer's own dtypes do."""
        if result.dtype not in ({only} if only else self._dtypes):
            raise Unknown(f"a cast to {result.dtype}")

    def _check_copy(self, name: str, arguments: Sequence[Any], result: Any) -> None:
        """A copy stays on its device, and an index only adds axes."""
        source = arguments[0]
        if not isinstance(result, torch.Tensor) or result.device != source.device:
            raise Unknown("a move to another device")
        self._check_dtype(result, source.dtype if name in _RESHAPES else None)
        if name == "getitem":
            index = arguments[1] if isinstance(arguments[1], tuple) else (arguments[1],)
            if not all(own is None or own is ... or isinstance(own, slice) for own in index):
                raise Unknown("an index")


def _are_aliases(a: Any, b: Any) -> bool:
    return bool(a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr())
