"""The gradients of the products, and of their gradients for the scale. All are the same kernels."""

from typing import Any

from portable_kernels.core.operator import Operator
from portable_kernels.ops.fem import op
from portable_kernels.ops.fem.batches import Tables

_TABLES = ("ke", "nodes", "starts", "entries", "slots")
_BATCHES = ("fixed", *Tables._fields)


def _saves(call: Any, *constants: str) -> dict[str, Any]:
    """Each of u and scale is needed only for the other's gradient."""
    wants_u, wants_scale = (x is not None and x.requires_grad for x in (call.u, call.scale))
    kept = {"u": call.u if wants_scale else None, "scale": call.scale if wants_u else None}
    return kept | {name: getattr(call, name) for name in constants}


def _on_mesh(operator: Any, saved: Any, first: Any, second: Any, transpose: bool = False) -> Any:
    tables = [getattr(saved, name) for name in _TABLES]
    settings = (saved.size, saved.block, saved.transposed != transpose)
    return operator(first, second, *tables, *settings, **saved.placement)


def _differentiate_elasticity(
    product: Operator, work: Operator, constants: tuple[str, ...], size: str
) -> None:
    """Its matrix is symmetric. `size` names the setting that counts its elements."""

    def run(operator: Operator, saved: Any, first: Any, second: Any) -> Any:
        rest = [getattr(saved, name) for name in (*constants, size, "poisson", "dtype")]
        return operator(first, second, *rest, **saved.placement)

    @product.gradient(saves=lambda call: _saves(call, *constants))
    def of_product(saved: Any, wanted: set[str], dy: Any) -> dict[str, Any]:
        gradients = {}
        if "u" in wanted:
            gradients["u"] = run(product, saved, dy, saved.scale)
        if "scale" in wanted:
            gradients["scale"] = run(work, saved, dy, saved.u)
        return gradients

    @work.gradient()
    def of_work(saved: Any, wanted: set[str], scale: Any) -> dict[str, Any]:
        others = {"dy": saved.u, "u": saved.dy}
        return {
            name: _free(run(product, saved, other, scale), saved.fixed)
            for name, other in others.items()
            if name in wanted
        }


def _free(vector: Any, fixed: Any) -> Any:
    """A fixed unknown's row is the identity's, whatever the scale."""
    return vector if fixed is None or vector is None else vector.masked_fill(fixed != 0, 0)


_differentiate_elasticity(op.grid_elasticity, op.grid_elasticity_work, ("fixed",), "shape")
_differentiate_elasticity(op.mesh_elasticity, op.mesh_elasticity_work, _BATCHES, "elements")


@op.element_operator.gradient(saves=lambda call: _saves(call, *_TABLES))
def _of_mesh(saved: Any, wanted: set[str], dy: Any) -> dict[str, Any]:
    gradients = {}
    if "u" in wanted:
        gradients["u"] = _on_mesh(op.element_operator, saved, dy, saved.scale, transpose=True)
    if "scale" in wanted:
        gradients["scale"] = _on_mesh(op._element_operator_work, saved, dy, saved.u)
    return gradients


@op._supported_element_operator.gradient(saves=lambda call: _saves(call, *_TABLES, "fixed"))
def _of_supported_mesh(saved: Any, wanted: set[str], dy: Any) -> dict[str, Any]:
    free, gradients = _free(dy, saved.fixed), {}
    if "u" in wanted:
        y = _on_mesh(op.element_operator, saved, free, saved.scale, transpose=True)
        gradients["u"] = y.where(saved.fixed == 0, dy)
    if "scale" in wanted:
        u = _free(saved.u, saved.fixed)
        gradients["scale"] = _on_mesh(op._element_operator_work, saved, free, u)
    return gradients


@op._element_operator_work.gradient()
def _of_mesh_work(saved: Any, wanted: set[str], scale: Any) -> dict[str, Any]:
    gradients = {}
    if "dy" in wanted:
        gradients["dy"] = _on_mesh(op.element_operator, saved, saved.u, scale)
    if "u" in wanted:
        gradients["u"] = _on_mesh(op.element_operator, saved, saved.dy, scale, transpose=True)
    return gradients
