"""Makes each operator a torch operator in `torch.ops.portable_kernels`, once this is imported."""

import inspect
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch

from portable_kernels.backends.arrays import torch_arrays, torch_internals
from portable_kernels.backends.arrays.operands import describe, is_tensor, view_of
from portable_kernels.core import placement
from portable_kernels.core.declaration import Declaration, subscribe
from portable_kernels.core.parameters import DType, Parameter
from portable_kernels.core.tensors import eager, fakes, vmap
from portable_kernels.core.tensors.autograd import Rules
from portable_kernels.errors import InputError, UnsupportedError

_NAMESPACE = "portable_kernels"
_libraries: dict[str, Any] = {}


class CustomOp:
    """A custom op whose arguments are tensors, then settings, then a placement.

    An output that a call lacks is an empty tensor. The dispatcher's way into Python costs several
    launches, so plain tensors that nothing traces go around it, to the same kernels and gradient.
    """

    def __init__(self, declaration: Declaration) -> None:
        self._declaration, self._eager = declaration, eager.EagerCalls(declaration)
        count, rules = len(declaration.arrays), Rules(declaration)

        def compute(*arguments: Any) -> Any:
            tensors, settings, place = arguments[:count], arguments[count:-1], arguments[-1]
            description = eager.describe(tensors)
            return self._results(
                self._eager.run(tensors, description, settings, place, direct=False)
            )

        def trace(*arguments: Any) -> Any:
            return self._results(fakes.results(declaration, arguments[:count], arguments[count:-1]))

        def record(ctx: Any, *arguments: Any) -> Any:
            run, values, others = arguments[count]
            rules.save(ctx, arguments[:count], others, output := run(*values))
            return output

        _libraries.pop(declaration.name, None)  # of an operator that this one replaces
        custom = torch.library.custom_op(
            f"{_NAMESPACE}::{declaration.name}",
            compute,
            mutates_args=(),
            schema=_schema(declaration),
        )
        custom.register_fake(trace)
        custom.register_vmap(run_batch := partial(vmap.run_batch, declaration))
        custom.register_autograd(rules.backward, setup_context=rules.setup_context)
        self.op = getattr(torch.ops.portable_kernels, declaration.name).default
        _libraries[declaration.name] = _refuse_tangents(self.op)
        self.record = torch_internals.plain_apply(rules.function(forward=record))
        """Takes the tensors, and `(function, its arguments, (*settings, placement))`."""
        self.apply = rules.function(
            forward=lambda *arguments: self.op(*arguments),
            setup_context=rules.setup_both_modes,
            vmap=run_batch,
        ).apply
        """Takes the op's arguments. It is slower, but has all that `torch.func` needs."""

    def call(
        self,
        tensors: Sequence[Any],
        settings: Sequence[Any],
        out: Any,
        device: object,
        backend: object,
        config: object,
    ) -> Any:
        """The result, by the shortest way that leaves torch's machinery working."""
        place = placement.encode(device, backend, config)
        if torch.compiler.is_compiling():
            if any(map(torch_internals.is_dtensor, tensors)):
                return self._run_on_parts(tensors, settings, out, device, backend, config)
            if torch_internals.is_in_forward_mode():
                _refuse_tangent()
            self._check_exportable(tensors)
            place = placement.marked(place, self._declaration.fingerprint)
            return self._store(self.op(*tensors, *settings, place), out)
        description = None if torch_internals.is_observed() else eager.describe(tensors)
        if description is None:
            if any(map(torch_internals.is_dtensor, tensors)):
                return self._run_on_parts(tensors, settings, out, device, backend, config)
            return self._run_indirectly(tensors, settings, place, out)
        arrays = tensors if out is None else (*tensors, *self._declaration.targets(out))
        if torch_internals.any_requires_grad(*arrays) and torch.is_grad_enabled():
            if out is not None:
                _refuse_out()
            arguments = (tensors, description, settings, place)
            return self.record(*tensors, (self._run, arguments, (*settings, place)))
        return self._run(tensors, description, settings, place, out)

    def _run(self, *arguments: Any) -> Any:
        return self._results(self._eager.run(*arguments))

    def _run_on_parts(
        self, tensors: Sequence[Any], settings: Sequence[Any], out: Any, *place: Any
    ) -> Any:
        import portable_kernels.core.tensors.dtensors as dtensors  # not sooner: that takes a second

        def run(parts: Sequence[Any]) -> Any:
            return self.call(parts, settings, None, *place)

        return self._store(dtensors.run_on_parts(self._declaration, tensors, settings, run), out)

    def _results(self, found: Mapping[str, Any]) -> Any:
        outputs = self._declaration.outputs
        if len(outputs) == 1:
            return found[outputs[0]]
        some = next(iter(found.values()))
        return tuple([found[name] if name in found else some.new_empty(0) for name in outputs])

    def _check_exportable(self, tensors: Sequence[Any]) -> None:
        """A strict export would lose an array's values."""
        for name, array in zip(self._declaration.names, tensors, strict=False):
            if isinstance(array, np.ndarray) and torch_internals.is_exporting():
                raise InputError(
                    f"{name} is a NumPy array, which torch.export cannot store; make it a tensor"
                )

    def _run_indirectly(
        self, tensors: Sequence[Any], settings: Sequence[Any], place: str, out: Any
    ) -> Any:
        """For NumPy arguments, and for tensors that only torch's dispatcher can make sense of."""
        if any(map(_needs_checking, tensors)):
            self._declaration.request(tensors, settings, out)
            first = next(tensor for tensor in tensors if tensor is not None)
            named = zip(self._declaration.names, tensors, strict=False)
            tensors = [_as_tensor(name, array, first) for name, array in named]
        is_transformed = torch_internals.is_transformed() or torch_internals.is_in_forward_mode()
        run = self.apply if is_transformed and torch_internals.takes_functions() else self.op
        return self._store(run(*tensors, *settings, place), out)

    def _store(self, result: Any, out: Any) -> Any:
        """The result, copied to `out`. A compiler turns that into a write in place if it can."""
        if out is None:
            return result
        results = list(result) if len(self._declaration.outputs) > 1 else [result]
        for number, target in enumerate(self._declaration.targets(out)):
            if target is None:
                continue
            source = results[number]
            wanted = (source.shape, source.dtype, source.device)
            if not is_tensor(target) or (target.shape, target.dtype, target.device) != wanted:
                raise InputError(
                    "out must be a tensor with the shape, dtype and device of the result"
                )
            if torch.is_grad_enabled() and (source.requires_grad or target.requires_grad):
                _refuse_out()
            results[number] = target.copy_(source)
        return tuple(results) if len(results) > 1 else results[0]


def _schema(declaration: Declaration) -> str:
    """Exported programs hold it, so the parameters of a released operator never change."""

    def prototype() -> None: ...

    parameters = [
        *declaration.arrays,
        *declaration.settings,
        Parameter("placement", False, "", str),
    ]
    results = (torch.Tensor,) * len(declaration.outputs)
    prototype.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        list(map(_torch_parameter, parameters)),
        return_annotation=tuple[results] if results[1:] else torch.Tensor,  # type: ignore[valid-type]
    )
    schema = str(torch.library.infer_schema(prototype, mutates_args=()))
    for setting in declaration.settings:
        if not setting.is_symbolic:  # torch then guards its value, and passes a plain number
            schema = re.sub(rf"SymInt(?=\S* {setting.name}\b)", "int", schema)
    return schema


def _torch_parameter(parameter: Parameter) -> inspect.Parameter:
    kind = torch.dtype if parameter.type is DType else parameter.type or torch.Tensor
    return inspect.Parameter(
        parameter.name,
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        annotation=kind | None if parameter.is_optional else kind,
    )


def _refuse_tangents(op: Any) -> Any:
    """Torch drops a tangent at any custom op, and an exported or traced program calls the op.

    The check stays for as long as the library that is returned.
    """

    def check(recording: Any, keys: Any, *arguments: Any) -> Any:
        if torch_internals.is_in_forward_mode() and any(
            torch_arrays.has_tangent(argument) for argument in arguments if is_tensor(argument)
        ):
            _refuse_tangent()
        return recording.call_boxed(keys, *arguments)

    library = torch.library.Library(_NAMESPACE, "FRAGMENT")
    for key in ("AutogradCPU", "AutogradCUDA", "AutogradXPU"):
        library.impl(op, partial(check, torch.library.get_kernel(op, key)), key, with_keyset=True)
    return library


def _needs_checking(argument: Any) -> bool:
    """Whether the dispatcher would refuse the argument, or its call, with a poorer message."""
    if not isinstance(argument, torch.Tensor):
        return argument is not None
    if argument.is_nested or argument.layout != torch.strided:
        return True
    return type(argument) in eager.PLAIN_TYPES and not argument.is_meta and 0 in argument.shape


def _as_tensor(name: str, array: Any, first: Any) -> Any:
    if array is None or isinstance(array, torch.Tensor):
        return array
    view = view_of(name, array)
    if view.kind != "host":
        raise InputError(
            f"{name} is on another library's queue than the first argument, a tensor; make it one "
            f"on {first.device}, or pass pk.to_numpy({name})"
        )
    array, is_complex = view.array, view.dtype.kind == "c"
    dtype = describe(name, array, integers=not is_complex, complexes=is_complex).dtype
    return torch_arrays.from_numpy(array, dtype, first.device)


def _refuse_tangent() -> NoReturn:
    raise UnsupportedError(
        "a compiled, exported or traced call of portable-kernels has no forward-mode derivative; "
        "differentiate the function or the module itself"
    )


def _refuse_out() -> NoReturn:
    raise InputError(
        "out cannot be combined with a tensor that requires a gradient; leave it out, or make "
        "the call under torch.no_grad()"
    )


def _define(declaration: Declaration) -> None:
    declaration.custom_op = CustomOp(declaration)


subscribe(_define)
