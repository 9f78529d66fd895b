"""Each operator as one function of arrays, for `pk.plan` and the commands."""

from collections.abc import Sequence
from typing import Any

from portable_kernels.backends.arrays.operands import describe
from portable_kernels.errors import InputError
from portable_kernels.ops.fem import batches, cube, mesh, op
from portable_kernels.ops.fem.api import ElementOperator, GridElasticity, MeshElasticity, placed
from portable_kernels.ops.fem.arguments import check_dtype
from portable_kernels.ops.fem.cells import check_shapes
from portable_kernels.planning.layout import Spec


def _grid(u: Any, poisson: float, fixed: Any) -> GridElasticity:
    operand = describe("u", u)
    if len(operand.shape) != 4 or min(operand.shape) < 2:
        raise InputError(f"u has shape {operand.shape}; it must be [nx + 1, ny + 1, nz + 1, 3]")
    shape = [n - 1 for n in operand.shape[:3]]
    return GridElasticity(shape, poisson=poisson, fixed=fixed, dtype=operand.dtype)


def _mesh(u: Any, ke: Any, dofs: Any, deterministic: bool) -> tuple[Sequence[Any], Sequence[Any]]:
    """The constant buffers and the settings.

    A `Spec` of dofs is taken to have nodes of three unknowns if its sizes allow.
    """
    operand = describe("u", u)
    size, dtype = operand.layout.size, operand.dtype
    if not isinstance(dofs, Spec):
        return ElementOperator(ke, dofs, size, dtype=dtype, deterministic=deterministic)._parts()
    specs, block = mesh.stand_ins(describe("ke", ke).shape, dofs.shape, size, dtype, deterministic)
    return specs, (size, block, False)


def _cells(
    u: Any, points: Any, cells: Any, poisson: float, fixed: Any
) -> tuple[Sequence[Any], Sequence[Any]]:
    """The same for a `MeshElasticity`."""
    dtype = describe("u", u).dtype
    if not isinstance(cells, Spec):
        return MeshElasticity(points, cells, poisson=poisson, fixed=fixed, dtype=dtype)._parts()
    check_shapes(nodal := describe("points", points).shape, cells.shape)
    tables = batches.stand_ins(nodal[0], cells.shape[0], cells.shape[1], check_dtype(dtype))
    held = None if fixed is None else Spec(nodal, "uint8")
    return (held, *tables), (cells.shape[0], cube.check_poisson(poisson), dtype)


@op.grid_elasticity.interface
def grid_elasticity(
    u: Any, scale: Any = None, *, poisson: float = 0.3, fixed: Any = None, **common: Any
) -> Any:
    """The product of a `GridElasticity` that is made for this call."""
    return _grid(u, poisson, fixed)(u, scale, **common)


@op.grid_elasticity_work.interface
def grid_elasticity_work(
    u: Any, dy: Any, *, poisson: float = 0.3, fixed: Any = None, **common: Any
) -> Any:
    """The gradient for the scale. That for u is one more product."""
    constants, settings = _grid(u, poisson, fixed)._parts()
    constants = placed(constants, dy, common.get("device"))
    return op.grid_elasticity_work(dy, u, *constants, *settings, **common)


@op.element_operator.interface
def element_operator(
    u: Any, scale: Any, ke: Any, dofs: Any, *, deterministic: bool = True, **common: Any
) -> Any:
    """The product of an `ElementOperator` that is made for this call."""
    constants, settings = _mesh(u, ke, dofs, deterministic)
    constants = placed(constants, u, common.get("device"))
    return op.element_operator(u, scale, *constants, *settings, **common)


@op.element_operator_work.interface
def element_operator_work(u: Any, dy: Any, ke: Any, dofs: Any, **common: Any) -> Any:
    """The gradient for the scale."""
    constants, settings = _mesh(u, ke, dofs, deterministic=True)
    constants = placed(constants[:2], dy, common.get("device"))
    return op.element_operator_work(dy, u, *constants, *settings, **common)


@op.mesh_elasticity.interface
def mesh_elasticity(
    u: Any,
    scale: Any,
    points: Any,
    cells: Any,
    *,
    poisson: float = 0.3,
    fixed: Any = None,
    **common: Any,
) -> Any:
    """The product of a `MeshElasticity` that is made for this call."""
    constants, settings = _cells(u, points, cells, poisson, fixed)
    constants = placed(constants, u, common.get("device"))
    return op.mesh_elasticity(u, scale, *constants, *settings, **common)


@op.mesh_elasticity_work.interface
def mesh_elasticity_work(
    u: Any,
    dy: Any,
    points: Any,
    cells: Any,
    *,
    poisson: float = 0.3,
    fixed: Any = None,
    **common: Any,
) -> Any:
    """The gradient for the scale."""
    constants, settings = _cells(u, points, cells, poisson, fixed)
    constants = placed(constants, dy, common.get("device"))
    return op.mesh_elasticity_work(dy, u, *constants, *settings, **common)
