"""The public finite element operators. Only torch tensors go through autograd."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from portable_kernels import dispatch
from portable_kernels.backends.arrays.operands import describe, is_tensor
from portable_kernels.backends.tables import ConstantBuffer
from portable_kernels.core.case import Shape
from portable_kernels.core.operator import MetaDevice, Operator, goes_to_torch
from portable_kernels.device.discovery import DeviceLike, select, stored_profile
from portable_kernels.errors import InputError, reporting_memory
from portable_kernels.ops.fem import arguments, batches, cube, op
from portable_kernels.ops.fem.cells import checked
from portable_kernels.ops.fem.mesh import Mesh
from portable_kernels.ops.fem.planner.launching import check_precision
from portable_kernels.planning.layout import DTYPES
from portable_kernels.planning.plan import Plan
from portable_kernels.transfer import to_device

Array = TypeVar("Array")
Config = Mapping[str, Any] | None
_Parts = tuple[Sequence[ConstantBuffer | None], Sequence[Any]]

_MOST_NODES = 2**30  # in a plane or along x, which the kernels count in 32 bits


class _Stiffness(ABC):
    """A matrix that is never assembled: a sum of element matrices, each with a scale."""

    def __init__(self, unknowns: Shape, elements: Shape, dtype: str, device: DeviceLike) -> None:
        self._unknowns, self._elements = unknowns, elements
        self._dtype, self._device = dtype, device
        if device is not None:
            check_precision(dtype, stored_profile(device) or select(device).profile)

    @abstractmethod
    def _product(self) -> Operator:
        """What takes u, the scale, and then the parts."""

    @abstractmethod
    def _parts(self, *, diagonal: bool = False, transposed: bool = False) -> _Parts:
        """The constant buffers and the settings of a call."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of `u` and of every result."""
        return DTYPES[self._dtype]

    @property
    def size(self) -> int:
        """The number of unknowns."""
        return math.prod(self._unknowns)

    def __call__(
        self,
        u: Array,
        scale: Any = None,
        *,
        device: DeviceLike = None,
        backend: str | None = None,
        out: Array | None = None,
        config: Config = None,
    ) -> Array:
        """The product with `u`. `scale` has a factor for each element, which is 1 by default."""
        if u is None:
            describe("u", u)
        y: Array = self._run(u, scale, self._parts(), out, device, backend, config)
        return y

    def diagonal(
        self,
        scale: Any = None,
        *,
        device: DeviceLike = None,
        backend: str | None = None,
        out: Any = None,
        config: Config = None,
    ) -> Any:
        """The diagonal, in the shape of `u`. It is of the kind of `scale`, or else NumPy's."""
        return self._run(None, scale, self._parts(diagonal=True), out, device, backend, config)

    def plan(
        self,
        u: Any,
        scale: Any = None,
        *,
        device: DeviceLike = None,
        backend: str | None = None,
        config: Config = None,
    ) -> Plan:
        """The plan of a product, as `pk.plan` gives it. Nothing is built or run."""
        if u is None:
            describe("u", u)
        meta = MetaDevice()
        self._run(u, scale, self._parts(), device=meta)
        return dispatch.plan(meta.request, self._place(device), backend, config)

    @reporting_memory
    def as_linear_operator(self, scale: Any = None) -> Any:
        """The matrix as a `scipy.sparse.linalg.LinearOperator` on flat vectors, with its transpose.

        It keeps a copy of `scale` on the device, and converts each vector to the operator's dtype.
        """
        from scipy.sparse.linalg import LinearOperator

        if scale is not None:
            arguments.check_no_number("scale", scale, self._elements)
            arguments.check_array(describe("scale", scale, integers=True), self._elements)
            host = arguments.host_array("scale", scale, "f", "floats")
            scale = host.astype(self.dtype)
            if not select(self._device).profile.host_pointers:
                scale = to_device(scale, self._device)

        def multiply(vector: Any, transposed: bool = False) -> Any:
            if np.iscomplexobj(vector):
                return multiply(vector.real, transposed) + 1j * multiply(vector.imag, transposed)
            u = np.asarray(vector, self.dtype).reshape(self._unknowns)
            return self._run(u, scale, self._parts(transposed=transposed)).reshape(-1)

        shape = (self.size, self.size)
        return LinearOperator(shape, multiply, lambda v: multiply(v, True), dtype=self.dtype)

    def _place(self, device: DeviceLike) -> DeviceLike:
        return self._device if device is None else device

    def _run(
        self,
        u: Any,
        scale: Any,
        parts: _Parts,
        out: Any = None,
        device: Any = None,
        backend: str | None = None,
        config: Config = None,
    ) -> Any:
        if scale is not None and not is_tensor(scale):
            arguments.check_no_number("scale", scale, self._elements)
        if u is None and scale is None and is_tensor(out):
            scale = out.new_ones(()).float().expand(self._elements)
        constants, settings = parts
        device = self._place(device)
        constants = placed(constants, scale if u is None else u, device)
        return self._product()(
            u, scale, *constants, *settings, device=device, backend=backend, out=out, config=config
        )


def placed(constants: Sequence[Any], first: Any, device: object) -> Sequence[Any]:
    """The constant buffers of a call, as tensors if its first array is one."""
    if not goes_to_torch(first, device):
        return constants
    import portable_kernels.ops.fem.tensors as tensors

    return [tensors.tensor_of(constant, first.device) for constant in constants]


def _supports(fixed: Any, unknowns: Shape) -> ConstantBuffer | None:
    if fixed is None:
        return None
    return ConstantBuffer(arguments.flags("fixed", fixed, unknowns).astype(np.uint8, "C"))


def _check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name}={value!r} must be True or False")


class ElementOperator(_Stiffness):
    """The sum over elements e of scatter(scale[e] * ke[e] @ u[dofs[e]]), on any mesh.

    `ke` is `[elements, d, d]`, or `[d, d]` for all, with d up to 96. `dofs` is `[elements, d]` with
    indices below `size`. `fixed` is boolean `[size]`; those rows and columns are the identity's.
    All are checked and copied here. `deterministic=False` lets it add with atomics, in any order.
    """

    _fixed: ConstantBuffer | None = None

    @reporting_memory
    def __init__(
        self,
        ke: Any,
        dofs: Any,
        size: int,
        *,
        fixed: Any = None,
        dtype: Any = "float32",
        deterministic: bool = True,
        device: DeviceLike = None,
    ) -> None:
        name = arguments.check_dtype(dtype)
        _check_flag("deterministic", deterministic)
        self._mesh = mesh = Mesh(ke, dofs, size, name)
        self._fixed, self._gather = _supports(fixed, (mesh.size,)), mesh.incidence()
        scatters = not deterministic and mesh.ke.array.ndim == 3  # which is one matrix for all
        self._product_tables = mesh.batches() if scatters else self._gather
        super().__init__((mesh.size,), (mesh.elements,), name, device)

    def _product(self) -> Operator:
        return op.element_operator if self._fixed is None else op._supported_element_operator

    def _parts(self, *, diagonal: bool = False, transposed: bool = False) -> _Parts:
        mesh, fixed = self._mesh, [] if self._fixed is None else [self._fixed]
        incidence = self._gather if diagonal else self._product_tables
        return (mesh.ke, mesh.nodes, *incidence, *fixed), (mesh.size, mesh.block, transposed)


class MeshElasticity(_Stiffness):
    """The stiffness matrix of a mesh of isotropic material, which stores no element's matrix.

    `points` is `[nodes, 3]`, as are `u` and the boolean `fixed`. `cells` has tetrahedra of 4 or 10
    nodes, or hexahedra of 8, in VTK's order. `scale` is each cell's Young's modulus. The result has
    the same bits on every run, whatever `deterministic` allows.
    """

    @reporting_memory
    def __init__(
        self,
        points: Any,
        cells: Any,
        *,
        poisson: float = 0.3,
        fixed: Any = None,
        dtype: Any = "float32",
        deterministic: bool = True,
        device: DeviceLike = None,
    ) -> None:
        _check_flag("deterministic", deterministic)
        points, cells = checked(points, cells)
        self._poisson, self._fixed = cube.check_poisson(poisson), _supports(fixed, points.shape)
        super().__init__(points.shape, (len(cells),), arguments.check_dtype(dtype), device)
        self._tables = tuple(map(ConstantBuffer, batches.tables_of(points, cells, self._dtype)))

    def _product(self) -> Operator:
        return op.mesh_elasticity

    def _parts(self, *, diagonal: bool = False, transposed: bool = False) -> _Parts:
        return (self._fixed, *self._tables), (self._elements[0], self._poisson, self._dtype)


class GridElasticity(_Stiffness):
    """The stiffness matrix of `shape` = (nx, ny, nz) trilinear unit cubes of isotropic material.

    `u` is `[nx + 1, ny + 1, nz + 1, 3]`, and `scale`, Young's modulus, is `[nx, ny, nz]`. `fixed`
    is boolean in the shape of `u`; those rows and columns are the identity's.
    """

    @reporting_memory
    def __init__(
        self,
        shape: Sequence[int],
        *,
        poisson: float = 0.3,
        fixed: Any = None,
        dtype: Any = "float32",
        device: DeviceLike = None,
    ) -> None:
        nx, ny, nz = grid = arguments.check_grid(shape)
        if max(nx, (ny + 1) * (nz + 1)) > _MOST_NODES:
            raise InputError(
                f"shape={shape!r} is too large: nx and (ny + 1) * (nz + 1) may each be up to "
                f"{_MOST_NODES:,}"
            )
        unknowns = arguments.unknowns_shape(grid)
        self._poisson, self._fixed = cube.check_poisson(poisson), _supports(fixed, unknowns)
        super().__init__(unknowns, grid, arguments.check_dtype(dtype), device)

    def _product(self) -> Operator:
        return op.grid_elasticity

    def _parts(self, *, diagonal: bool = False, transposed: bool = False) -> _Parts:
        return (self._fixed,), (list(self._elements), self._poisson, self._dtype)
