"""An operator's gradient formula, in the forms that torch's autograd takes."""

from collections import namedtuple
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import compress
from typing import Any

import torch
from torch.autograd import forward_ad

from portable_kernels.backends.arrays import torch_internals
from portable_kernels.core import placement
from portable_kernels.core.declaration import Declaration
from portable_kernels.errors import InputError, UnsupportedError


class Rules:
    """Autograd's `setup_context`, `backward` and `jvp` for one operator."""

    def __init__(self, declaration: Declaration) -> None:
        self._declaration, self._count = declaration, len(declaration.arrays)
        self._arrays = declaration.names[: self._count]
        self._settings = (*declaration.names[self._count :], "placement")
        self._call = _record(self._arrays + self._settings + declaration.outputs)
        self._saved_by_default = _record(self._arrays + self._settings)
        self._wanted = cache(self._find_wanted)

    def setup_context(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        """`inputs` has the tensors, the settings and the placement."""
        self.save(ctx, inputs[: self._count], inputs[self._count :], output)

    def save(self, ctx: Any, arrays: Sequence[Any], rest: Sequence[Any], output: Any) -> None:
        """`rest` has the settings and the placement."""
        gradient, is_single = self._declaration.gradient, type(output) is not tuple
        if not is_single:
            ctx.set_materialize_grads(False)  # a result that is not used should cost no traffic
        if gradient is None:
            return
        if gradient.saves is None:
            ctx.save_for_backward(*arrays)
            ctx.kept = self._saved_by_default, rest[:-1], rest[-1]
            return
        inputs, settings = (*arrays, *rest), rest[:-1]
        call = self._call((*inputs, output) if is_single else (*inputs, *output))
        tensors: dict[str, Any] = {}
        others: dict[str, Any] = {}
        for name, value in gradient.saves(call).items():
            if name not in self._settings:  # those are kept anyway
                (tensors if isinstance(value, torch.Tensor) else others)[name] = value
        if not self._declaration.is_built_in:
            _check_not_computed(tensors, call)
        ctx.save_for_backward(*tensors.values())
        saved = _record((*tensors, *others, *self._settings))
        ctx.kept = saved, (*others.values(), *settings), inputs[-1]

    def backward(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        """A gradient or None for each of the inputs."""
        declaration = self._declaration
        if declaration.gradient is None:
            raise UnsupportedError(_no_gradient(declaration))
        wanted, keys = self._wanted(ctx.needs_input_grad)
        if gradients[0] is None and all(gradient is None for gradient in gradients):
            return (None,) * len(keys)
        make, values, place = ctx.kept
        saved = make((*ctx.saved_tensors, *values, placement.for_backward(place)))
        found = declaration.gradient.formula(saved, wanted, *gradients)
        if not declaration.is_built_in:
            self._check_gradients(found, wanted)
        return tuple(map(found.get, keys))

    def setup_both_modes(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        """`setup_context` for a call that may have tangents."""
        self.setup_context(ctx, inputs, output)
        ctx.set_materialize_grads(False)
        ctx.save_for_forward(*inputs[: self._count])
        ctx.settings = inputs[self._count :]

    def jvp(self, ctx: Any, *tangents: Any) -> Any:
        """The results' tangents, from the formula for the gradient.

        That formula is linear in the results' gradients, so its own gradient for them is its
        transpose, which is the forward mode.
        """
        given = {name: t for name, t in zip(self._arrays, tangents, strict=False) if t is not None}
        for parameter in self._declaration.arrays:
            if parameter.holds == "raw" and parameter.name in given:
                raise UnsupportedError(
                    f"{self._declaration.name} has no forward-mode derivative for "
                    f"{parameter.name}; detach it"
                )
        *settings, place = ctx.settings

        def run(varied: dict[str, Any]) -> Any:
            found = self._declaration.custom_op.apply(*(arrays | varied).values(), *settings, place)
            results[:] = found if isinstance(found, tuple) else [found]
            return {k: y for k, y in enumerate(results) if y.numel()}

        results: list[Any] = []
        # An enclosing forward mode must see all this, but not the tangents of this level.
        with torch_internals.with_tangents(), torch_internals.without_saved_tensor_hooks():
            primals = [x if x is None else forward_ad.unpack_dual(x)[0] for x in ctx.saved_tensors]
            arrays, found = dict(zip(self._arrays, primals, strict=True)), {}
            present, pull = torch.func.vjp(run, {name: arrays[name] for name in given})
            if present:
                zeros = {k: torch.zeros_like(y) for k, y in present.items()}
                (found,) = torch.func.vjp(pull, zeros)[1]((given,))
        some = next(iter(given.values()))
        pushed = [
            found[k] if k in found else some.new_zeros(y.shape, dtype=y.dtype)
            for k, y in enumerate(results)
        ]
        return tuple(pushed) if pushed[1:] else pushed[0]

    def _find_wanted(self, needs: tuple[bool, ...]) -> tuple[frozenset[str], list[Any]]:
        """The arrays that want a gradient, and for each input its name if it is one of them."""
        wanted = frozenset(compress(self._arrays, needs))
        return wanted, [name if name in wanted else None for name in self._arrays + self._settings]

    def _check_gradients(self, found: object, wanted: frozenset[str]) -> None:
        name = self._declaration.name
        if not isinstance(found, dict) or not found.keys() <= set(self._arrays):
            raise InputError(
                f"the gradient of {name} must return a dict whose keys are among "
                f"{', '.join(self._arrays)}"
            )
        if missing := wanted.difference(found):  # torch would take it for zero
            raise InputError(f"{name} has no gradient for {min(missing)}; detach it")

    def function(self, **methods: Callable[..., Any]) -> Any:
        """An `autograd.Function` with these methods too, named for profiles and `grad_fn`."""
        methods |= {"backward": self.backward, "jvp": self.jvp}
        members: dict[str, Any] = {key: staticmethod(method) for key, method in methods.items()}
        title = "Portable" + self._declaration.name.title().replace("_", "")
        return type(title, (torch.autograd.Function,), members)


@cache
def _record(names: tuple[str, ...]) -> Callable[[Sequence[Any]], Any]:
    """What makes an object with these attributes from their values, in the least time."""
    fields: Any = names
    return partial(tuple.__new__, namedtuple("Record", fields))


def _check_not_computed(tensors: dict[str, Any], call: Sequence[Any]) -> None:
    """Autograd would take such a tensor for a constant, and get second derivatives wrong."""
    for name, tensor in tensors.items():
        if not any(tensor is given for given in call):
            raise InputError(
                f"saves computes {name}; keep only arguments and results, and compute the rest in "
                "the formula"
            )


def _no_gradient(declaration: Declaration) -> str:
    name = declaration.name
    advice = "" if declaration.is_built_in else f"; give it one with @{name}.gradient()"
    return f"{name} has no gradient{advice}"
