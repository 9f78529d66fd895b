"""How an operator takes a batch of calls from `vmap`, and which axes a DTensor may split.

A batching rule folds the batch into an axis that the kernels have already.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

from portable_kernels.core.declaration import Declaration

Results: TypeAlias = dict[str, Any]


class Batch:
    """The arguments of `size` calls. The arrays in `batched` have them along a new first axis."""

    def __init__(
        self,
        declaration: Declaration,
        arguments: Mapping[str, Any],
        batched: Collection[str],
        size: int,
        place: Mapping[str, Any],
    ) -> None:
        self.call, self.batched, self.size = SimpleNamespace(**arguments), frozenset(batched), size
        self.op, self.place, self._declaration = declaration.name, place, declaration

    def whole(self, name: str) -> Any:
        """The array with the batch's axis, even if all calls share it."""
        array = getattr(self.call, name)
        is_shared = array is not None and name not in self.batched
        return array.expand(self.size, *array.shape) if is_shared else array

    def merged(self, axis: int, *names: str) -> dict[str, Any]:
        """These arrays, each with the calls one after another along an axis."""
        arrays = {name: array for name in names if (array := self.whole(name)) is not None}
        return {name: x.movedim(0, axis).flatten(axis, axis + 1) for name, x in arrays.items()}

    def split(self, array: Any, axis: int) -> Any:
        """The reverse of `merged`, for a result."""
        return array.unflatten(axis, (self.size, array.shape[axis] // self.size)).movedim(axis, 0)

    def run(self, **changes: Any) -> Results:
        """The results that the operator has for the arguments with these changes."""
        found = self._declaration.operator(**(vars(self.call) | changes), **self.place)
        results = found if isinstance(found, tuple) else (found,)
        named = zip(self._declaration.outputs, results, strict=True)
        return {name: result for name, result in named if result.shape != (0,)}


Rule: TypeAlias = Callable[[Batch], Results | None]
"""Gives each result with the calls first, in any shape; or None, to have them run in turn."""


def batching_rule(*operators: Any) -> Callable[[Rule], Rule]:
    """Decorates the rule of these operators."""

    def attach(rule: Rule) -> Rule:
        for operator in operators:
            operator.declaration.batching = rule
        return rule

    return attach


def shard(operator: Any, arrays: Sequence[str], axes: Callable[[Any], Sequence[int]]) -> None:
    """Declares the axes, of a call's first array, along which its parts need nothing of each other.

    `arrays` names the arguments and results that have those axes. Each part gets the others whole.
    """
    operator.declaration.sharding = arrays, axes
