"""The subclass of a block whose `forward` fuses its norms with their neighbours."""

import ast
import linecache
from collections.abc import Iterator
from functools import cache, lru_cache, update_wrapper, wraps
from itertools import pairwise
from types import CellType, CodeType, FunctionType
from typing import Any

from torch import nn

from portable_kernels.torch import derived
from portable_kernels.torch.fusion import calls
from portable_kernels.torch.fusion.patterns import PREFIX, Roles, rewrite

_SILU_FUNCTIONS = ("F.silu", "functional.silu", "nn.functional.silu", "torch.nn.functional.silu")


def fused_class(block: Any, kind: Any) -> type | None:
    """The subclass of `kind` for this block, or None if it has nothing to fuse."""
    children = {f"self.{name}": child for name, child in block._modules.items()}
    row_norms, group_norms = (
        tuple(name for name, child in children.items() if hasattr(type(child), method))
        for method in ("_as_row_norm", "_with_silu")
    )
    if not (row_norms or group_norms):
        return None
    if kind.forward is nn.Sequential.forward:
        pairs = pairwise(children.items())
        has_pair = any(
            name in group_norms and calls.is_silu(step) for (name, _), (_, step) in pairs
        )
        return block_class(kind) if has_pair else None
    children |= {f"self.{name}": value for name, value in vars(block).items()}
    silus = (*(name for name, child in children.items() if calls.is_silu(child)), *_SILU_FUNCTIONS)
    fused = block_class(kind, row_norms, group_norms, silus)
    return None if fused is kind else fused


@cache
def block_class(original: Any, *roles: tuple[str, ...]) -> Any:
    """The subclass for these `Roles`, or the class itself if its source has no pattern."""
    forward = _rewritten(original.forward, Roles(*roles)) if roles else _sequential_forward
    if forward is None:
        return original
    functions: list[Any] = [calls.activated, calls.modulated, calls.added]
    members: dict[str, Any] = {PREFIX + own.__name__: staticmethod(own) for own in functions}
    members |= {"_portable_forward": forward, "forward": _Forward(original)}
    return derived.derive((original,), members, block_class, *roles)


class _Forward:
    """The fused function, for as long as the class has the `forward` that it was made of."""

    def __init__(self, original: Any) -> None:
        self._original, self._source = original, original.forward

    def __set_name__(self, owner: Any, name: str) -> None:
        self._owner = owner

    def __get__(self, block: Any, kind: Any) -> Any:
        holder = kind if block is None else block
        if self._original.forward is self._source:
            return holder._portable_forward
        inherited: Any = super(self._owner, holder)
        return inherited.forward


@wraps(nn.Sequential.forward)
def _sequential_forward(self: Any, input: Any) -> Any:
    steps = list(self)
    while steps:
        step = steps.pop(0)
        if steps and calls.is_silu(steps[0]):
            input = calls.activated(step, steps.pop(0), input, self, None)
        else:
            input = step(input)
    return input


def _rewritten(forward: Any, roles: Roles) -> Any:
    """None unless the function's source is at hand, is what runs, and has a pattern."""
    if type(forward) is not FunctionType:
        return None
    if hasattr(forward, "__wrapped__"):
        return _rewrapped(forward, _rewritten(forward.__wrapped__, roles))
    code = forward.__code__
    source = "".join(linecache.getlines(code.co_filename, forward.__globals__))
    if code.co_varnames[:1] != ("self",) or code not in _functions_of(source, code.co_filename):
        return None
    tree = ast.parse(source)
    if not rewrite(next(node for node in ast.walk(tree) if _is_source_of(node, code)), roles):
        return None
    # The whole file is compiled, so that the function gets the same free variables and names.
    made = _functions(compile(tree, code.co_filename, "exec", dont_inherit=True))
    place = code.co_qualname, code.co_firstlineno
    own = next(found for found in made if (found.co_qualname, found.co_firstlineno) == place)
    return _changed(forward, own, forward.__closure__)


def _rewrapped(wrapper: Any, inner: Any) -> Any:
    """A decorator's function, with `inner` in the place of the one that it wraps."""
    itself, cells = CellType(), list(wrapper.__closure__ or ())
    replaced = {id(wrapper.__wrapped__): CellType(inner), id(wrapper): itself}
    held = [0 if cell == itself else id(cell.cell_contents) for cell in cells]  # 0 if it is empty
    if inner is None or id(wrapper.__wrapped__) not in held:
        return None
    closure = tuple(replaced.get(own, cell) for own, cell in zip(held, cells, strict=True))
    itself.cell_contents = _changed(wrapper, wrapper.__code__, closure)
    return itself.cell_contents


def _changed(function: Any, code: CodeType, closure: Any) -> Any:
    made = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    made.__kwdefaults__ = function.__kwdefaults__
    return update_wrapper(made, function)


def _is_source_of(node: Any, code: CodeType) -> Any:
    if not isinstance(node, ast.FunctionDef) or node.name != code.co_name:
        return False
    first = node.decorator_list[0] if node.decorator_list else node
    return first.lineno == code.co_firstlineno


@lru_cache(4)
def _functions_of(source: str, file: str) -> list[CodeType]:
    try:
        return list(_functions(compile(source, file, "exec", dont_inherit=True)))
    except SyntaxError:  # the file has changed since it was imported
        return []


def _functions(code: CodeType) -> Iterator[CodeType]:
    for own in code.co_consts:
        if isinstance(own, CodeType):
            yield own
            yield from _functions(own)
