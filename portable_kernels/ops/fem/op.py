"""The finite element products, and the gradient of each for its scale, as torch takes them.

All arrays but `u`, `scale` and `dy` are constant buffers, or else tensors of them.
"""

from collections.abc import Sequence

from portable_kernels.core.case import Shape
from portable_kernels.core.family import Family
from portable_kernels.errors import InputError
from portable_kernels.extend import Call, IndexArray, operator
from portable_kernels.ops.fem import cases
from portable_kernels.ops.fem.arguments import check_array, unknowns_shape
from portable_kernels.ops.fem.planner import element_planner, grid_planner, mesh_planner
from portable_kernels.planning.layout import Layout

_on_grid = Family(__package__, planner=grid_planner.PLANNER, planned_as="grid_elasticity")
_on_mesh = Family(__package__, planner=element_planner.PLANNER, planned_as="element_operator")
_on_cells = Family(__package__, planner=mesh_planner.PLANNER, planned_as="mesh_elasticity")


@_on_grid.operator(outputs=("work",), cases=cases.CASES["grid_elasticity_backward"])
def grid_elasticity_work(
    dy: IndexArray,
    u: IndexArray | None,
    fixed: IndexArray | None,
    shape: Sequence[int],
    poisson: float,
    dtype: str,
) -> Call:
    """The gradient of `grid_elasticity` for its scale."""
    grid = tuple(shape)
    check_array(dy, unknowns_shape(grid), dtype)
    check_array(u, unknowns_shape(grid), dtype)
    _check_supports(fixed, unknowns_shape(grid))
    return Call({"work": dy.like(grid)}, grid_planner.Settings("work", grid, poisson))


@_on_grid.operator(backward=grid_elasticity_work, flags=cases.grid_stand_ins)
def grid_elasticity(
    u: IndexArray | None,
    scale: IndexArray | None,
    fixed: IndexArray | None,
    shape: Sequence[int],
    poisson: float,
    dtype: str,
) -> Call:
    """K u, or with no u the diagonal of K."""
    grid, nodal = tuple(shape), unknowns_shape(tuple(shape))
    check_array(u, nodal, dtype)
    check_array(scale, grid)
    _check_supports(fixed, nodal)
    first = u or scale or IndexArray("out", "constant", None, Layout.packed(nodal, dtype))
    settings = grid_planner.Settings("diagonal" if u is None else "product", grid, poisson)
    return Call({"y": first.like(nodal, dtype)}, settings)


@_on_mesh.operator(outputs=("work",), cases=cases.CASES["element_operator_backward"])
def element_operator_work(
    dy: IndexArray,
    u: IndexArray | None,
    ke: IndexArray,
    nodes: IndexArray,
    size: int,
    block: int,
    transposed: bool,
) -> Call:
    """The gradient of `element_operator` for its scale."""
    check_array(dy, (size,), ke.dtype)
    check_array(u, (size,), ke.dtype)
    settings = element_planner.Settings("work", block, transposed)
    return Call({"work": dy.like(nodes.shape[:1])}, settings)


@operator(
    planner=element_planner.PLANNER, outputs=("work",), planned_as="element_operator", internal=True
)
def _element_operator_work(
    dy: IndexArray,
    u: IndexArray | None,
    ke: IndexArray,
    nodes: IndexArray,
    starts: IndexArray | None,
    entries: IndexArray | None,
    slots: IndexArray | None,
    size: int,
    block: int,
    transposed: bool,
) -> Call:
    """The same for autograd, whose second derivatives need the other tables too."""
    call = element_operator_work.declaration.function(dy, u, ke, nodes, size, block, transposed)
    return call._replace(inputs={array.name: array for array in (dy, u, ke, nodes) if array})


@_on_mesh.operator(backward=element_operator_work, flags=cases.mesh_stand_ins)
def element_operator(
    u: IndexArray | None,
    scale: IndexArray | None,
    ke: IndexArray,
    nodes: IndexArray,
    starts: IndexArray | None,
    entries: IndexArray | None,
    slots: IndexArray | None,
    size: int,
    block: int,
    transposed: bool,
) -> Call:
    """K u, which is scattered if there are `slots`; or with no u the diagonal of K."""
    check_array(u, (size,), ke.dtype)
    check_array(scale, nodes.shape[:1])
    settings = element_planner.Settings("gather" if slots is None else "scatter", block, transposed)
    return Call({"y": (u or scale or ke).like((size,), ke.dtype)}, settings)


@operator(planner=element_planner.PLANNER, planned_as="element_operator", internal=True)
def _supported_element_operator(
    u: IndexArray | None,
    scale: IndexArray | None,
    ke: IndexArray,
    nodes: IndexArray,
    starts: IndexArray | None,
    entries: IndexArray | None,
    slots: IndexArray | None,
    fixed: IndexArray,
    size: int,
    block: int,
    transposed: bool,
) -> Call:
    """The same with the identity's rows and columns where it is fixed."""
    _check_supports(fixed, (size,))
    arguments = u, scale, ke, nodes, starts, entries, slots, size, block, transposed
    call: Call = element_operator.declaration.function(*arguments)
    return call


@_on_cells.operator(outputs=("work",), cases=cases.CASES["mesh_elasticity_backward"])
def mesh_elasticity_work(
    dy: IndexArray,
    u: IndexArray | None,
    fixed: IndexArray | None,
    cells: IndexArray,
    batches: IndexArray,
    nodes: IndexArray,
    places: IndexArray,
    starts: IndexArray,
    entries: IndexArray,
    elements: int,
    poisson: float,
    dtype: str,
) -> Call:
    """The gradient of `mesh_elasticity` for its scale."""
    nodal = (starts.shape[0] - 1, 3)
    check_array(dy, nodal, dtype)
    check_array(u, nodal, dtype)
    _check_supports(fixed, nodal)
    return Call({"work": dy.like((elements,))}, mesh_planner.Settings(poisson))


@_on_cells.operator(backward=mesh_elasticity_work, flags=cases.cell_stand_ins)
def mesh_elasticity(
    u: IndexArray | None,
    scale: IndexArray | None,
    fixed: IndexArray | None,
    cells: IndexArray,
    batches: IndexArray,
    nodes: IndexArray,
    places: IndexArray,
    starts: IndexArray,
    entries: IndexArray,
    elements: int,
    poisson: float,
    dtype: str,
) -> Call:
    """K u, or with no u the diagonal of K."""
    nodal = (starts.shape[0] - 1, 3)
    check_array(u, nodal, dtype)
    check_array(scale, (elements,))
    _check_supports(fixed, nodal)
    return Call({"y": (u or scale or cells).like(nodal, dtype)}, mesh_planner.Settings(poisson))


def _check_supports(fixed: IndexArray | None, shape: Shape) -> None:
    """The torch operator's caller may pass any tensor."""
    if fixed is None or fixed.is_traced:
        return
    if fixed.layout._replace(misalignment=0) != Layout.packed(shape, "uint8"):
        raise InputError(f"fixed must be a contiguous uint8 tensor of shape {shape}")
