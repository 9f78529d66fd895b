"""From a checked call to its bound plan and its results. What is worked out for a call is kept.

1. The operator's function checks the arguments and describes the results. That gives a `Request`.
2. `backends/choice.py` finds the `Target`: the queue or stream of the arrays, with its compiler.
3. The target stages the arrays. A host array is copied, unless the device can use it in place. An
   input that overlaps an output is copied too, by the one rule in `backends/overlap.py`.
4. The layouts (shape, strides, dtype, address modulo 16), the settings and `config` are looked up.
   The first time, the planner runs and the compiler turns its plan into a `BoundPlan`. If a built
   kernel cannot launch as planned, the planner's next candidate is taken.
5. `BoundPlan.launch` enqueues the kernels. Only a call that returns a host array waits. On a CPU
   with fine-grained system SVM, `HostPlan` gives the kernels host addresses in place of buffers.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from portable_kernels.backends.arrays import host_memory
from portable_kernels.backends.arrays.operands import Operand, describe_as, is_tensor
from portable_kernels.backends.bound_call import BoundCall, Geometry
from portable_kernels.backends.choice import check_backend, find_target
from portable_kernels.backends.overlap import Extent, check_apart
from portable_kernels.backends.request import Request
from portable_kernels.backends.target import (
    LARGE_BUFFER,
    BoundPlan,
    Compiler,
    Prepare,
    Target,
    bind_first,
)
from portable_kernels.device.discovery import DeviceLike, stored_profile
from portable_kernels.errors import InputError, reporting_memory
from portable_kernels.planning.plan import Plan
from portable_kernels.planning.planner import Layouts, Overrides, Planner
from portable_kernels.tuning import lookup, workload

_REMEMBERED_CALLS = 512  # of up to 20 KiB each. A repeated call has its own plan


def plan(request: Request, device: DeviceLike, backend: str | None, config: object) -> Plan:
    """The plan that `run` would try first."""
    check_backend(backend)
    op, planner = request.op, request.planner
    fixed, profile, tuned = planner.overrides(config), stored_profile(device), None
    if profile is None:
        compiler = _target(request, device, backend).compiler
        profile, tuned = compiler.profile, lookup.Tuned(compiler.identity, op)
    elif backend == "sycl":
        profile = replace(profile, through_sycl=True)
    layouts = request.staged_layouts(profile)
    return next(planner.plans(op, request.settings, layouts, profile, fixed, tuned))


@reporting_memory
def run(request: Request, device: DeviceLike, backend: str | None, config: object) -> list[Any]:
    """Runs a call and returns its outputs."""
    target, prepare = _resolve(request, device, backend, config)
    outputs = {key: _with_host_tensor(output) for key, output in request.outputs.items()}
    if all(0 in output.shape for output in outputs.values()):
        prepare(request.layouts, False)
        results = [_empty_result(target, output) for output in outputs.values()]
    else:
        inputs = {
            key: o.array.at(target, key) if o.kind == "constant" else o
            for key, o in request.inputs.items()
        }
        results = target.run(request._replace(inputs=inputs, outputs=outputs), prepare)
    # A tensor in host memory has gone through the backend as a NumPy array.
    return [
        output.origin if output.kind == "host" and output.origin is not None else result
        for output, result in zip(outputs.values(), results, strict=True)
    ]


def bind(
    request: Request,
    passed: Mapping[str, int],
    device: DeviceLike,
    backend: str | None,
    config: object,
) -> tuple[BoundCall, Geometry] | None:
    """The call in a form that is cheap to repeat, if none of its arrays has to be staged.

    `passed` has the arrays that each repetition gets, in order, with their present addresses.
    """
    target, prepare = _resolve(request, device, backend, config)
    for key, operand in request.operands.items():
        is_passed = operand.array is None or key in passed
        if operand.kind == "host" and operand.array is not None:  # it may be the operator's copy
            is_passed = passed.get(key) == operand.address
        if not (is_passed and operand.native):
            return None
    if not _has_spans_below(request, target.compiler.profile.max_allocation):
        return None
    call = target.bind(request, prepare, [*passed])
    return (call, Geometry.of(request, call.plan, [*passed])) if call else None


def trace(
    request: Request, symbolic: Request, call: BoundCall, passed: Sequence[str], *place: Any
) -> Geometry | None:
    """The geometry of a bound call, from the same request with symbolic sizes.

    What the call has built in is compared with the traced plan, which guards it.
    """
    device, backend, config = place
    compiler, op = _target(request, device, backend).compiler, request.op
    if not _has_spans_below(symbolic, min(compiler.profile.max_allocation, LARGE_BUFFER)):
        return None
    # To print a size in the plan's reason would specialise it.
    planner = replace(request.planner, explain=lambda *_: "")
    # The look-up of a tuned entry guards the bucket, so it is left out where no bucket matters.
    own = lookup.Tuned(compiler.identity, op)
    tuned = own if own.has_entries() or workload.is_recording() else None
    arguments = symbolic.settings, symbolic.layouts, compiler.profile, planner.overrides(config)
    plan = next(planner.plans(op, *arguments, tuned))
    forms = [
        ([launch.form for launch in made.launches], [*made.scratch], _kinds_of(source))
        for made, source in ((plan, symbolic), (call.plan, request))
    ]
    return Geometry.of(symbolic, plan, passed) if forms[0] == forms[1] else None


def _has_spans_below(request: Request, limit: int) -> bool:
    """And none that is empty."""
    return all(0 < high - low < limit for low, high in (own.span() for _, own in request.layouts))


def _kinds_of(request: Request) -> list[tuple[Any, ...]]:
    return [
        (key, o.kind, o.dtype, o.native, o.array is None) for key, o in request.operands.items()
    ]


def _resolve(
    request: Request, device: DeviceLike, backend: str | None, config: object
) -> tuple[Target, Prepare]:
    """Where the call runs, and what binds its plan there."""
    check_backend(backend)
    fixed = request.planner.overrides(config)
    for operand in request.operands.values():
        if operand.kind == "spec":
            raise InputError(
                f"{operand.name} is a pk.Spec, which only pk.plan takes; pass an array"
            )
    # A pyopencl array is checked once its buffer is known.
    given = [o for o in request.outputs.values() if o.array is not None and o.kind != "opencl"]
    check_apart([Extent.of(output) for output in given])
    _check_no_gradient_is_lost(request)
    target = _target(request, device, backend)
    if not fixed:
        workload.note(request, target.compiler)
    signature = request.op, request.planner, request.settings, fixed
    return target, partial(_bound_plan, target.compiler, *signature)


def _target(request: Request, device: DeviceLike, backend: str | None) -> Target:
    operands = request.operands.values()
    return find_target(operands, device, backend, request.planner.has_sycl_kernels)


@lru_cache(_REMEMBERED_CALLS)
def _bound_plan(
    compiler: Compiler,
    op: str,
    planner: Planner[Any, Any],
    settings: Hashable,
    fixed: Overrides,
    layouts: Layouts,
    large_buffers: bool,
) -> BoundPlan:
    tuned = lookup.Tuned(compiler.identity, op)
    plans = planner.plans(op, settings, layouts, compiler.profile, fixed, tuned)
    return bind_first(compiler, plans, large_buffers)


lookup.on_reload.append(_bound_plan.cache_clear)


def _check_no_gradient_is_lost(request: Request) -> None:
    """Only a call whose first argument is a tensor goes through autograd."""
    first, *others = request.operands.values()
    for other in others if not is_tensor(first.origin) else ():
        if other.origin is not None and is_tensor(other.origin):
            from portable_kernels.backends.arrays import torch_arrays

            if torch_arrays.wants_gradient(other.origin):
                raise InputError(
                    f"{other.name} requires a gradient, which it cannot get because {first.name} "
                    f"is no tensor; make {first.name} one, or pass {other.name}.detach()"
                )


def _with_host_tensor(output: Operand) -> Operand:
    """The output with its tensor allocated, if it is to be a new tensor in host memory."""
    if output.kind != "host" or output.origin is None or output.array is not None:
        return output
    from portable_kernels.backends.arrays import torch_arrays

    tensor = torch_arrays.allocator(output.dtype)(output.shape, output.layout.strides)()
    return describe_as(output.name, tensor, output.dtype)


def _empty_result(target: Target, output: Operand) -> Any:
    if output.array is not None:
        return output.array
    return host_memory.empty(output.layout) if output.kind == "host" else target.new_array(output)
