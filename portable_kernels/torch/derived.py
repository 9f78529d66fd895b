"""Classes that `convert` derives from a layer's own class, to give it another `forward`.

Such a class has its base's name and compares equal to it. So code that looks a layer up by name, by
`isinstance` or in a table of classes still finds it.
"""

import copyreg
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, update_wrapper
from types import FunctionType
from typing import Any

import torch

_ORIGINAL = "_portable_original"


class _Unannounced:
    """The first base, which hides a derived class from any `__init_subclass__` of the others."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        if not original_of(cls):
            super().__init_subclass__(**keywords)


@cache
def _metaclass(base: type) -> Any:
    def equals(kind: Any, other: Any) -> Any:
        return kind is other or original_of(kind) is other is not None or NotImplemented

    members = {
        "__eq__": equals,
        "__hash__": lambda kind: object.__hash__(original_of(kind) or kind),
    }
    return type("Derived", (base,), members)


def derive(
    bases: tuple[Any, ...], members: Mapping[str, Any], maker: Callable[..., type], *key: Any
) -> Any:
    """The subclass with these members. A pickle holds `maker(bases[0], *key)`, which makes it."""
    original = bases[0]

    def reduce(layer: Any, _: int) -> Any:
        create, arguments, *state = original.__reduce_ex__(layer, 2)
        if create is copyreg.__newobj__ and type(layer) is kind:  # type: ignore[attr-defined]
            return restore, (maker, original, *key), *state
        return create, arguments, *state

    names = {name: getattr(original, name) for name in ("__module__", "__qualname__", "__doc__")}
    own = {**members, **names, _ORIGINAL: original, "__reduce_ex__": reduce}
    base: Any = type(original)
    kind = _metaclass(base)(original.__name__, (_Unannounced, *bases), own)
    return kind


def restore(maker: Callable[..., Any], *arguments: Any) -> Any:
    """An empty layer of a derived class. Pickles name this function, and the makers."""
    return object.__new__(maker(*arguments))


def original_of(kind: type) -> Any:
    """The base of a derived class, or None for any other class."""
    return vars(kind).get(_ORIGINAL)


def original_behind(layer: Any) -> Any:
    """The same for a layer whose class is derived, or wraps one that is."""
    return next(filter(None, map(original_of, type(layer).__mro__)))


def forward_trying(attempt: Callable[[Any, Any], Any], original: Any) -> Any:
    """A `forward` that gives `attempt(layer, x)` for one tensor, unless that is None."""
    names = list(inspect.signature(original.forward).parameters)[1:2]

    def tried(layer: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        x = arguments[0] if arguments else next(map(keywords.get, names), None)
        is_plain = len(arguments) + len(keywords) == 1 and isinstance(x, torch.Tensor)
        return attempt(layer, x) if is_plain else None

    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        y = tried(self, arguments, keywords)
        return original.forward(self, *arguments, **keywords) if y is None else y

    return disguised(forward, original.forward)


def disguised(forward: Any, original: Any) -> Any:
    """`forward`, with the signature and the source of `original`, which TorchScript then compiles.

    It gets that function's globals too, and so may use no global name itself.
    """
    scope = getattr(original, "__globals__", {})
    made = FunctionType(forward.__code__, scope, closure=forward.__closure__)
    return update_wrapper(made, original)
