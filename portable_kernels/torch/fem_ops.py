"""The finite element products as torch operators, and the gradient of each for its scale."""

from collections.abc import Sequence
from typing import Any

import torch

from portable_kernels.backends.tables import Table
from portable_kernels.ops.fem import calls
from portable_kernels.ops.fem.arguments import check_array, unknowns_shape
from portable_kernels.torch.operator import Operator
from portable_kernels.torch.placement import for_backward
from portable_kernels.torch.tables import tensor_of

_GRID = "Tensor? fixed, int[] shape, float poisson, str dtype"
_MESH = "int size, int block, bool transposed"


def _check(name: str, tensor: Any, shape: Sequence[int], dtype: str | None = None) -> None:
    if tensor is not None:
        own = str(tensor.dtype).removeprefix("torch.")
        check_array(name, tuple(tensor.shape), own, tuple(shape), dtype)


def _fake_grid(u: Any, scale: Any, fixed: Any, shape: Any, poisson: float, dtype: str) -> Any:
    _check("u", u, unknowns_shape(shape), dtype)
    _check("scale", scale, shape)
    return (scale if u is None else u).new_empty(unknowns_shape(shape), dtype=getattr(torch, dtype))


def _fake_elements(u: Any, scale: Any, ke: Any, nodes: Any, *rest: Any) -> Any:
    size = rest[3]
    _check("u", u, (size,), str(ke.dtype).removeprefix("torch."))
    _check("scale", scale, nodes.shape[:1])
    return ke.new_empty(size)


_GRID_WORK = Operator(
    "grid_elasticity_work",
    f"Tensor dy, Tensor? u, {_GRID}",
    calls.grid_work,
    lambda dy, u, fixed, shape, *rest: dy.new_empty(shape),
    outputs=("work",),
)
_ELEMENT_WORK = Operator(
    "element_operator_work",
    f"Tensor dy, Tensor? u, Tensor ke, Tensor nodes, {_MESH}",
    calls.element_work,
    lambda dy, u, ke, nodes, *rest: dy.new_empty(nodes.shape[0]),
    outputs=("work",),
)


def _save(context: Any, inputs: Sequence[Any], output: Any) -> None:
    """Each of u and scale is needed only for the other's gradient."""
    u, scale, *tables = inputs[:-4]
    wants_u, wants_scale = (x is not None and x.requires_grad for x in (u, scale))
    context.save_for_backward(u if wants_scale else None, scale if wants_u else None, *tables)
    context.settings, context.place = inputs[-4:-1], for_backward(inputs[-1])


def _grid_gradient(context: Any, dy: Any) -> tuple[Any, ...]:
    u, scale, fixed = context.saved_tensors
    wants_u, wants_scale = context.needs_input_grad[:2]
    rest = (context.settings, context.place)
    du = _PRODUCTS[calls.GRID].apply((dy, scale, fixed), *rest) if wants_u else None
    return du, _GRID_WORK.apply((dy, u, fixed), *rest) if wants_scale else None, *[None] * 5


def _element_gradient(context: Any, dy: Any) -> tuple[Any, ...]:
    u, scale, *tables = context.saved_tensors
    size, block, transposed = context.settings
    du = work = None
    if context.needs_input_grad[0]:
        turned = (size, block, not transposed)
        du = _PRODUCTS[calls.ELEMENTS].apply((dy, scale, *tables), turned, context.place)
    if context.needs_input_grad[1]:
        work = _ELEMENT_WORK.apply((dy, u, *tables[:2]), context.settings, context.place)
    return du, work, *[None] * 9


_PRODUCTS = {
    calls.GRID: Operator(
        calls.GRID,
        f"Tensor? u, Tensor? scale, {_GRID}",
        calls.grid_product,
        _fake_grid,
        outputs=("y",),
        save=_save,
        gradient=_grid_gradient,
    ),
    calls.ELEMENTS: Operator(
        calls.ELEMENTS,
        "Tensor? u, Tensor? scale, Tensor ke, Tensor nodes, Tensor? starts, Tensor? entries, "
        f"Tensor? slots, {_MESH}",
        calls.element_product,
        _fake_elements,
        outputs=("y",),
        save=_save,
        gradient=_element_gradient,
    ),
}


def unit_scale(shape: Sequence[int], like: Any) -> Any:
    """The default scale, as a tensor on the device of `like`."""
    return torch.ones((), dtype=torch.float32, device=like.device).expand(shape)


def multiply(
    op: str,
    u: Any,
    scale: Any,
    tables: Sequence[Table | None],
    settings: Sequence[Any],
    out: Any,
    place: Sequence[Any],
) -> Any:
    """The product, or with no u the diagonal. `place` is the device, the backend and the config."""
    device = (scale if u is None else u).device
    tensors = (u, scale, *[tensor_of(table, device) for table in tables])
    return _PRODUCTS[op](tensors, settings, out, *place)
