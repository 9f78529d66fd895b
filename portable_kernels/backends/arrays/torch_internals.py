"""All that the package uses of torch's private names. Each has a test that fails if it changes."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad, profiler

_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch
_TRANSFORMS = torch._C.DispatchKey.FuncTorchDynamicLayerFrontMode
_FAKE = torch._subclasses.FakeTensor
_count_modes = torch._C._len_torch_dispatch_stack

any_requires_grad: Callable[..., bool] = torch._C._any_requires_grad
"""Of its arguments, which may be anything."""

empty_on_cpu: Callable[..., Any] = torch._C._dynamo.guards._empty_strided_cpu
"""`torch.empty_strided` without the dispatcher, from two tuples of ints and a dtype."""


def cuda_allocator(device: Any, dtype: Any) -> Callable[[Any, Any], Any]:
    """The same for a GPU and a dtype."""
    empty, current = torch._C._dynamo.guards._empty_strided_cuda, torch._C._cuda_getDevice
    index = device.index

    def allocate(shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        if current() == index:
            return empty(shape, strides, dtype)
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    return allocate


def is_in_forward_mode() -> bool:
    """Whether a level of forward-mode differentiation is open."""
    return bool(forward_ad._current_level >= 0)


def is_transformed() -> bool:
    """Whether a transform of `torch.func` is active."""
    return bool(torch._C._are_functorch_transforms_active())


def with_tangents() -> Any:
    """A context that turns forward mode on again within a `jvp` rule."""
    return forward_ad._set_fwd_grad_enabled(True)


@contextmanager
def without_saved_tensor_hooks() -> Iterator[None]:
    """Sets aside those of checkpointing and offloading, which `torch.func.vjp` refuses."""
    autograd, aside = torch._C._autograd, []
    while hooks := autograd._top_saved_tensors_default_hooks(True):
        aside.append(hooks)
        autograd._pop_saved_tensors_default_hooks()
    try:
        yield
    finally:
        for hooks in reversed(aside):
            autograd._push_saved_tensors_default_hooks(*hooks)


def takes_functions() -> bool:
    """Whether the active transforms take an `autograd.Function`.

    They do not within `functionalize`, or within the batching rule of an op.
    """
    kind, levels = torch._C._functorch.TransformType, torch._C._functorch.get_interpreter_stack()
    if any(level.key() == kind.Functionalize for level in levels or ()):
        return False
    return not torch._C._dispatch_tls_is_dispatch_key_excluded(_TRANSFORMS)


def is_plain(tensor: Any) -> bool:
    """Whether this is a tensor of no subclass, or what an export puts in the place of one."""
    kind = type(tensor)
    return kind is torch.Tensor or kind is torch.nn.Parameter or (kind is _FAKE and is_exporting())


def is_dtensor(array: object) -> bool:
    """Without importing their module to find out."""
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(array, module.DTensor)


def has_global_module_hooks() -> bool:
    """Whether a hook is registered for all modules."""
    return bool(torch.nn.modules.module._has_any_global_hook())


def has_hooks(layer: Any) -> bool:
    """Whether calling a module does more than call its `forward`."""
    forward = layer._forward_hooks or layer._forward_pre_hooks or layer._compiled_call_impl
    backward = layer._backward_hooks or layer._backward_pre_hooks
    return bool(forward or backward or has_global_module_hooks())


def suggested_format(x: Any) -> Any:
    """The memory format that torch's operators give the result for this input."""
    return torch._prims_common.suggest_memory_format(x)


def without_dispatch_modes() -> Any:
    """A context that hides operators from selective checkpointing and from counters."""
    return torch.utils._python_dispatch._disable_current_modes()


def is_observed() -> bool:
    """Whether something other than `torch.compile` wants to see each operator."""
    return bool(
        _count_modes()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or profiler._is_profiler_enabled
        or torch._C._is_tracing()
        or torch._C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH)
    )


def has_mode_or_tangents() -> bool:
    """The part of `is_observed` that a `tensor_guard` may not see."""
    return bool(forward_ad._current_level >= 0 or _count_modes() or profiler._is_profiler_enabled)


def tensor_guard(
    tensors: Sequence[Any], shapes: list[list[int | None]], strides: list[list[int | None]]
) -> Callable[..., bool]:
    """`torch.compile`'s check that tensors are like these, in one call. None stands for any size.

    It compares the class, dtype, device, `requires_grad` and the dispatch keys, which tell of lazy
    negation, tracing and transforms. It fails if one tensor is passed twice.
    """
    sizes = {"dynamic_dims_sizes": shapes, "dynamic_dims_strides": strides}
    check: Callable[..., bool] = torch._C._dynamo.guards.TensorGuards(*tensors, **sizes).check
    return check


def is_exporting() -> bool:
    """Unlike `torch.compiler.is_exporting`, this does not also hold while compiling."""
    return bool(torch.compiler._is_exporting_flag)


@contextmanager
def outside_jit_trace() -> Iterator[None]:
    """Hides operators from `torch.jit.trace`."""
    trace = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)
    try:
        yield
    finally:
        torch._C._set_tracing_state(trace)


def without_donated_buffers() -> Any:
    """A context in which `torch.compile` makes backward passes that can be run repeatedly."""
    import torch._functorch.config

    return torch._functorch.config.patch(donated_buffer=False)


def has_no_tensor(storage: Any) -> bool:
    """Whether only its Python object refers to an untyped storage."""
    return bool(torch._C._storage_Use_Count(storage._cdata) == 1)


def ragged_axis(tensor: Any) -> int:
    """That of a jagged nested tensor."""
    return int(tensor._ragged_idx)


def cuda_stream_getter(index: int) -> Callable[[], int]:
    """Gives a GPU's current stream as a handle, without the microseconds that a `Stream` costs."""
    return partial(torch._C._cuda_getCurrentRawStream, index)


def xpu_queue_getter(index: int) -> Callable[[], int]:
    """The same for an Intel GPU, whose handle is the address of a `sycl::queue`."""
    return partial(torch._C._xpu_getCurrentRawStream, index)


def plain_apply(function: Any) -> Callable[..., Any]:
    """The `apply` of an `autograd.Function`, without its slow preparation for `torch.func`."""
    base: Any = super(torch.autograd.Function, function)
    apply: Callable[..., Any] = base.apply
    return apply
