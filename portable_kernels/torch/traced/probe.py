"""Decides for `convert` whether a layer is a norm, by tracing it on small inputs of its own."""

import inspect
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import torch

from portable_kernels.ops.norm import reference
from portable_kernels.torch.traced import module
from portable_kernels.torch.traced.algebra import Shape
from portable_kernels.torch.traced.known import Found
from portable_kernels.torch.traced.trace import Recipe, Trace, trace

Result = TypeVar("Result")

_LARGEST = 2**20  # elements in a parameter; with more, the layer is rather a matrix product
_ANY_WIDTH, _WIDEST = 8, 2**16
_SIZES = (1.0, 1e-3)  # of x; the second brings eps into play
_TOLERANCE = 1e-4  # in float32


def apart(work: Callable[[], Result]) -> Result:
    """In a new thread, without the caller's autocast, default device, modes and profiler."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


class Probe:
    """Calls of one layer, with random numbers in place of its tensors."""

    def __init__(self, layer: Any, kind: Any) -> None:
        self._layer, self._kind = layer, kind
        self.tensors: dict[str, Any] = {}
        """What stood in for the layer's tensors in the last trace."""

    def objection(self) -> str:
        """Why the layer is no norm of the library's, or nothing if it is one."""
        sizes = [own.numel() for own in (*self._layer.parameters(), *self._layer.buffers())]
        if max(sizes, default=0) > _LARGEST:
            return "its parameters are too large to try it out"
        return apart(self._objection)

    def run(
        self, shape: Shape, dtypes: tuple[Any, Any], size: float = 1, count: int = 1
    ) -> tuple[Any, Trace]:
        """So many random arguments, and their trace. `dtypes` are theirs and the layer's."""
        generator = torch.Generator().manual_seed(0)

        def random(own: Shape, dtype: Any, size: float = 1) -> Any:
            values = torch.randn(own, generator=generator, dtype=torch.float32, device="cpu")
            return ((values + 0.5) * size).to(dtype)

        def stand_in(name: str, tensor: Any) -> Any:
            self.tensors[name] = random(tuple(tensor.shape), dtypes[1])
            return self.tensors[name]

        arguments = [random(shape, dtypes[0], size), random(shape, dtypes[0])][:count]
        return arguments, trace(self._layer, self._kind, arguments, {}, stand_in)

    def _objection(self) -> str:
        names = list(inspect.signature(self._kind.forward).parameters.values())[1:]
        count = sum(
            name.kind in (name.POSITIONAL_ONLY, name.POSITIONAL_OR_KEYWORD) for name in names
        )
        if count not in (1, 2):
            return "its forward takes more than x and a gate"
        objections, was_training = [], self._layer.training
        try:
            for shape in dict.fromkeys(self._shapes()):
                with suppress(Exception):  # the layer takes another shape
                    objections.append(self._objection_for(shape, count))
                    if not objections[-1] or "a call of" in objections[-1]:  # as for any shape
                        return objections[-1]
            return next(iter(objections), "its forward failed on every shape that was tried")
        finally:
            self._layer.training = was_training

    def _objection_for(self, shape: Shape, count: int) -> str:
        for is_training, size in zip((True, False), _SIZES, strict=True):
            self._layer.training = is_training
            arguments, found = self.run(shape, (torch.float32,) * 2, size, count)
            if isinstance(found.outcome, str):
                return found.outcome
            wanted = self._reference(found.outcome, *arguments)
            if not (found.result - wanted).norm() <= _TOLERANCE * wanted.norm():
                return "its results are not those of the norm that it seems to be"
        return ""

    def _reference(self, recipe: Recipe, x: Any, gate: Any = None) -> Any:
        """What the kernels would give."""
        arrays, settings = module.kernel_arguments(Found(recipe, self.tensors, x, gate))
        given = {name: own.numpy() for name, own in arrays.items() if own is not None}
        if recipe.norm.groups:
            return torch.from_numpy(reference.group_norm(**given, **settings))
        y = reference.fused_norm(*given.values(), given=" ".join([*given][1:]), **settings)
        return torch.from_numpy(y).reshape(x.shape)

    def _shapes(self) -> Iterator[Shape]:
        """With the layer's sizes last, as in a transformer, or second, as in an image."""
        layer = self._layer
        shapes = [tuple(own.shape) for own in (*layer.parameters(), *layer.buffers()) if own.ndim]
        for value in vars(layer).values():
            sizes = tuple(value) if isinstance(value, tuple | list) else (value,)
            if sizes and all(type(size) is int and 1 < size <= _WIDEST for size in sizes):
                shapes.append(sizes)
        shapes = [own for own in (*shapes, (_ANY_WIDTH,)) if math.prod(own) <= _LARGEST]
        for own in shapes:
            width = math.prod(own)
            yield from (
                (2, 3, *own),
                (2, width, 3, 5),
                (2, width, 3),
                (2, 3, width),
                (2, width, 3, 5, 2),
            )
