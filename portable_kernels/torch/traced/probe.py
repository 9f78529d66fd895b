"""Decides for `convert` whether a layer is a norm, by tracing it on small inputs of its own."""

import dis
import inspect
import math
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import torch

from portable_kernels.ops.norm import reference
from portable_kernels.torch.traced import module
from portable_kernels.torch.traced.algebra import Shape, Unknown
from portable_kernels.torch.traced.known import Found
from portable_kernels.torch.traced.trace import Recipe, Trace, call_forward, trace

_LARGEST = 2**20  # elements in a parameter; with more, the layer is rather a matrix product
_ANY_WIDTH, _WIDEST = 8, 2**16
_SIZES = (1.0, 1e-3)  # of x; the second brings eps into play
_TOLERANCE = 1e-4  # in float32
_PURE_BUILTINS = {
    "isinstance",
    "issubclass",
    "len",
    "getattr",
    "hasattr",
    "callable",
    "iter",
    "next",
}
_PURE_BUILTINS |= {"min", "max", "abs", "all", "any", "sum", "round", "sorted"}
_PURE_METHODS = {"get", "keys", "items", "values", "__getitem__"}
_STORES = {"STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR"}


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
        # A new thread is free of the caller's autocast, default device, modes and profiler.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(self._objection).result()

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
            drawn = np.random.get_state(legacy=False)["state"]["pos"]  # noqa: NPY002
            sys.setprofile(_refuse_effects)
            try:
                arguments, found = self.run(shape, (torch.float32,) * 2, size, count)
            finally:
                sys.setprofile(None)
            if isinstance(found.outcome, str):
                return found.outcome
            if drawn != np.random.get_state(legacy=False)["state"]["pos"]:  # noqa: NPY002
                return "its forward draws random numbers"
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


def _refuse_effects(frame: Any, event: str, function: Any) -> None:
    """Stops a `forward` before it prints, draws a number, stores one or calls an extension."""
    if not _is_the_layers(frame):
        return
    if event == "call" and frame.f_code.co_name != "__init__" and _stores(frame.f_code):
        raise Unknown("an assignment that outlasts the call")
    if event != "c_call":
        return
    owner, name = getattr(function, "__self__", None), function.__name__
    is_torchs = str(function.__module__).partition(".")[0] in ("torch", "math")
    is_pure = name in (_PURE_BUILTINS if function.__module__ == "builtins" else _PURE_METHODS)
    if not (is_torchs or is_pure or isinstance(owner, torch.Tensor | tuple | str)):
        raise Unknown(f"a call of {name}")


def _is_the_layers(frame: Any) -> bool:
    """Whether the frame does the work of the `forward`, and not that of torch or of the tracer."""
    while frame and _package(frame) in sys.stdlib_module_names:
        frame = frame.f_back
    if not frame or _package(frame) == "torch":
        return False
    while frame and _package(frame) != "portable_kernels":
        frame = frame.f_back
    return frame is not None and frame.f_code is call_forward.__code__


def _package(frame: Any) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


@cache
def _stores(code: Any) -> bool:
    steps = list(dis.get_instructions(code))
    return any(
        s.opname in _STORES or (s.opname == "STORE_DEREF" and s.argval in code.co_freevars)
        for s in steps
    )
