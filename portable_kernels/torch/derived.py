"""Classes that `convert` derives from a layer's own class, to give it another `forward`.

Such a class has its base's name, so code that looks a layer up by name or by `isinstance` finds it.
"""

import copyreg
from collections.abc import Callable, Mapping
from functools import update_wrapper
from types import FunctionType
from typing import Any

_ORIGINAL = "_portable_original"


def derive(
    bases: tuple[Any, ...], members: Mapping[str, Any], maker: Callable[..., type], *key: Any
) -> Any:
    """The subclass with these members. A pickle holds `maker(bases[0], *key)`, which makes it."""
    original = bases[0]

    def reduce(layer: Any, _: int) -> Any:
        create, arguments, *state = original.__reduce_ex__(layer, 2)
        if create is copyreg.__newobj__ and arguments == (kind,):  # type: ignore[attr-defined]
            return restore, (maker, original, *key), *state
        return create, arguments, *state

    names = {name: getattr(original, name) for name in ("__module__", "__qualname__", "__doc__")}
    kind = type(original)(original.__name__, bases, names)
    # Afterwards, since a base may wrap the `forward` of each subclass.
    for name, member in {**members, _ORIGINAL: original, "__reduce_ex__": reduce}.items():
        setattr(kind, name, member)
    return kind


def restore(maker: Callable[..., Any], *arguments: Any) -> Any:
    """An empty layer of a derived class. Pickles name this function, and the makers."""
    return object.__new__(maker(*arguments))


def original_of(kind: type) -> Any:
    """The base of a derived class, or None for any other class."""
    return vars(kind).get(_ORIGINAL)


def disguised(forward: Any, original: Any) -> Any:
    """`forward`, with the signature and the source of `original`, which TorchScript then compiles.

    It gets that function's globals too, and so may use no global name itself.
    """
    scope = getattr(original, "__globals__", {})
    return update_wrapper(
        FunctionType(forward.__code__, scope, closure=forward.__closure__), original
    )
