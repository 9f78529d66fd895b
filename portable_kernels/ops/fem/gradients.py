"""The gradients of the products, and of their gradients for the scale. All are the same kernels."""

from typing import Any

from portable_kernels.ops.fem import op

_TABLES = ("ke", "nodes", "starts", "entries", "slots")


def _saves(call: Any, *constants: str) -> dict[str, Any]:
    """Each of u and scale is needed only for the other's gradient."""
    wants_u, wants_scale = (x is not None and x.requires_grad for x in (call.u, call.scale))
    kept = {"u": call.u if wants_scale else None, "scale": call.scale if wants_u else None}
    return kept | {name: getattr(call, name) for name in constants}


def _on_grid(operator: Any, saved: Any, first: Any, second: Any) -> Any:
    rest = (saved.fixed, saved.shape, saved.poisson, saved.dtype)
    return operator(first, second, *rest, **saved.placement)


def _on_mesh(operator: Any, saved: Any, first: Any, second: Any, transpose: bool = False) -> Any:
    tables = [getattr(saved, name) for name in _TABLES]
    settings = (saved.size, saved.block, saved.transposed != transpose)
    return operator(first, second, *tables, *settings, **saved.placement)


@op.grid_elasticity.gradient(saves=lambda call: _saves(call, "fixed"))
def _of_grid(saved: Any, wanted: set[str], dy: Any) -> dict[str, Any]:
    gradients = {}
    if "u" in wanted:
        gradients["u"] = _on_grid(op.grid_elasticity, saved, dy, saved.scale)
    if "scale" in wanted:
        gradients["scale"] = _on_grid(op.grid_elasticity_work, saved, dy, saved.u)
    return gradients


@op.grid_elasticity_work.gradient()
def _of_grid_work(saved: Any, wanted: set[str], scale: Any) -> dict[str, Any]:
    gradients = {}
    for name, other in (("dy", saved.u), ("u", saved.dy)):
        if name in wanted:
            y = _on_grid(op.grid_elasticity, saved, other, scale)
            # A fixed unknown's row is the identity's, whatever the scale.
            gradients[name] = y if saved.fixed is None else y.masked_fill(saved.fixed != 0, 0)
    return gradients


@op.element_operator.gradient(saves=lambda call: _saves(call, *_TABLES))
def _of_mesh(saved: Any, wanted: set[str], dy: Any) -> dict[str, Any]:
    gradients = {}
    if "u" in wanted:
        gradients["u"] = _on_mesh(op.element_operator, saved, dy, saved.scale, transpose=True)
    if "scale" in wanted:
        gradients["scale"] = _on_mesh(op._element_operator_work, saved, dy, saved.u)
    return gradients


@op._element_operator_work.gradient()
def _of_mesh_work(saved: Any, wanted: set[str], scale: Any) -> dict[str, Any]:
    gradients = {}
    if "dy" in wanted:
        gradients["dy"] = _on_mesh(op.element_operator, saved, saved.u, scale)
    if "u" in wanted:
        gradients["u"] = _on_mesh(op.element_operator, saved, saved.dy, scale, transpose=True)
    return gradients
