"""The launches that multiply a spectrum by the weight, and those of the parameters' gradients.

Every spectrum here is [*modes, batch, channels]. `cgemm_operands.cl` describes the operands.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from portable_kernels.ops.spectral.planner.cgemm import (
    TALL_K,
    TALL_N,
    Cgemm,
    CgemmTile,
    Matrix,
    tall_rows,
    tile_for,
)
from portable_kernels.ops.spectral.planner.config import SMALL_GROUP
from portable_kernels.ops.spectral.planner.context import Context
from portable_kernels.ops.spectral.planner.problem import MOST_RANK, Problem
from portable_kernels.planning.arithmetic import ceil_div
from portable_kernels.planning.plan import Scalar
from portable_kernels.planning.prelude import Team, cgemm_tile, has_wgmma
from portable_kernels.planning.program import Constants, Part, Program

_SERIAL_TILE_K = 64
_DOT_GROUP, _DOT_LANES = 128, 32
_BY_MODE, _BY_OUTER, _BY_K = range(3)
_WORKSPACE = "split-K workspace"
Modes = tuple[int, ...]


def weight_matrix(problem: Problem, name: str) -> Matrix:
    """The kept modes of the weight or its gradient, with the input channel as the outer axis.

    A separable weight has its channel as the inner one.
    """
    dtype, strides = problem.arrays[name].dtype, problem.arrays[name].strides
    if problem.weights == "shared":
        return Matrix(name, dtype, (), strides[0], strides[1])
    outer, inner, *modes = [0, *strides] if problem.weights == "separable" else strides
    start = sum(w.skipped * stride for w, stride in zip(problem.windows, modes, strict=True))
    return Matrix(name, dtype, tuple(modes), outer, inner, start)


def apply_weight(context: Context, source: str, target: str) -> None:
    """Multiplies a spectrum by the weight, or in the backward pass by its adjoint."""
    problem = context.problem
    modes, rows = _modes_and_rows(problem)
    a = Matrix.packed(source, problem.real, modes, rows, problem.inputs)
    c = Matrix.packed(target, problem.real, modes, rows, problem.outputs)
    if not problem.has_modes:  # a sum with K = 0 writes zeros
        _dot(context, Cgemm(c, c, c, modes, rows, problem.outputs, 0))
        return
    for name, first, own in _corners(problem, modes):
        weight = weight_matrix(problem, name)._replace(conjugate=problem.is_backward)
        matrices = a.starting_at(first), weight, c.starting_at(first)
        gemm = Cgemm(*matrices, own, rows, problem.outputs, problem.inputs)
        if problem.weights == "separable":
            _dot(context, gemm._replace(k=1), 0, 0)
        else:
            _multiply(
                context, gemm if problem.is_backward else gemm._replace(b=weight.transposed())
            )


def _corners(problem: Problem, modes: Modes) -> Iterator[tuple[str, Modes, Modes]]:
    """Each array of the weight, the index of its first mode in a spectrum, and its modes."""
    if problem.weights != "corners":
        yield "weight", (0,) * len(modes), modes
        return
    halves = [count // 2 for count in modes[:-1]]
    for number in range(2 ** len(halves)):
        first = [0 if number >> axis & 1 else half for axis, half in enumerate(halves)]
        yield f"weight{number}", (*first, 0), (*halves, modes[-1])


def gradients(context: Context, dy_spectrum: str) -> None:
    """Those of the weight and the bias that the call has, from the spectra of x and of dy."""
    problem = context.problem
    for name, first, own in _corners(problem, _modes_and_rows(problem)[0]):
        if problem.has(f"d{name}"):
            _weight_gradient(context, dy_spectrum, f"d{name}", first, own)
    if problem.has("dbias"):  # the sum of frequency zero over the batch
        dbias, channels = problem.arrays["dbias"], problem.inputs
        start = 2 * problem.zero_mode() * problem.batch * channels
        a = Matrix(dy_spectrum, problem.real, (), 0, 2, start)
        c = Matrix("dbias", dbias.dtype, (), 0, dbias.strides[0])
        gemm = Cgemm(a, a, c, (), 1, channels, problem.batch if problem.has("dy") else 0)
        _dot(context, gemm, 2 * channels, is_real=dbias.is_real)


def _weight_gradient(
    context: Context, dy_spectrum: str, name: str, first: Modes, modes: Modes
) -> None:
    problem, shape = context.problem, context.problem.layouts[name].shape
    c, (kept, k) = weight_matrix(problem, name), _modes_and_rows(problem)
    m, n, *all_modes = (1, *shape) if problem.weights == "separable" else shape
    if not problem.has_modes or tuple(all_modes) != modes:  # a dropped mode's gradient is zero
        whole = c._replace(start=0)
        _dot(context, Cgemm(whole, whole, whole, tuple(all_modes), m, n, 0))
    if not problem.has_modes:
        return
    a = Matrix.packed("spectrum", problem.real, kept, k, shape[0]).starting_at(first)
    a = a._replace(conjugate=True)
    b = Matrix.packed(dy_spectrum, problem.real, kept, k, n).starting_at(first)
    if problem.weights == "separable":
        gemm = Cgemm(a._replace(outer=0), b._replace(outer=0), c, modes, 1, n, k)
        _dot(context, gemm, a.outer, b.outer)
    else:
        _multiply(context, Cgemm(a.transposed(), b.transposed(), c, modes, m, n, k, may_split=True))


def _modes_and_rows(problem: Problem) -> tuple[tuple[int, ...], int]:
    """A spectrum's shape but for its channels. With one matrix for all, the modes are more rows."""
    if problem.weights == "shared":
        return (), problem.modes * problem.batch
    return tuple(window.modes for window in problem.windows), problem.batch


def _multiply(context: Context, gemm: Cgemm) -> None:
    """The CGEMM, and then the sum of its splits."""
    config, problem, result = context.config, context.problem, gemm.c
    is_aligned = gemm.a.name not in problem.layouts or not problem.layouts[gemm.a.name].misalignment
    if is_aligned and (rows := tall_rows(gemm, config)):
        _multiply_tall(context, gemm, rows)
        return
    tile = tile_for(gemm, config)
    split_size = tile.split_size(gemm, config)
    splits, split_stride = ceil_div(gemm.k, split_size), 2 * gemm.results
    if splits > 1:
        context.builder.reserve(_WORKSPACE, splits * gemm.results * problem.complex_bytes)
        gemm = gemm._replace(c=Matrix.packed(_WORKSPACE, problem.real, gemm.modes, gemm.m, gemm.n))
    groups = tile.tile_count(gemm) * splits
    arrays, scalars = _arguments(context, gemm, split_size, split_stride)
    if config.is_serial:
        constants = {
            "TILE_MODES": tile.modes,
            "TILE_K": _SERIAL_TILE_K,
            "ITEM_M": tile.item_m,
            "ITEM_N": tile.item_n,
        }
        program = _program(context, gemm, ["cgemm_cpu"], constants, Team(1), vector=config.vector)
        scalars += context.builder.indices(tile.m)
        context.launch("spectral_cgemm_serial", program, groups, arrays, scalars)
    else:
        program = _tiled_program(context, gemm, tile)
        context.launch("spectral_cgemm", program, groups, arrays, scalars, tile.local_numbers)
    if splits > 1:
        _dot(context, gemm._replace(a=gemm.c, c=result, k=splits), split_stride)


def _multiply_tall(context: Context, gemm: Cgemm, rows: int) -> None:
    """With `cgemm_tall.cl`, whose work-groups each take so many rows."""
    tiles = ceil_div(gemm.k, TALL_K)
    constants = {"B_TILE_K": TALL_K, "B_TILE_N": TALL_N, "K_TILES": tiles}
    constants |= {"USE_3XTF32": True, "PRODUCTS": 15}
    mma = "wgmma" if has_wgmma(context.builder.profile) else "mma_sync"
    team = Team(SMALL_GROUP)
    program = _program(context, gemm, ["cgemm_tall"], constants, team, mma_fragments=mma)
    groups = gemm.mode_count * ceil_div(gemm.n, TALL_N) * ceil_div(gemm.m, rows)
    arrays, scalars = _arguments(context, gemm)
    scalars += context.builder.indices(rows)
    context.launch(
        "spectral_cgemm_tall", program, groups, arrays, scalars, 2 * tiles * TALL_K * TALL_N
    )


def _dot(
    context: Context, gemm: Cgemm, a_step: int = 0, b_step: int | None = None, is_real: bool = False
) -> None:
    """The sums of `dot.cl`. The steps are the strides along K. Without b's, a alone is summed."""
    config = context.config
    size = _DOT_GROUP if config.is_serial else min(config.group_size, _DOT_GROUP)
    is_long = gemm.k >= _DOT_LANES and gemm.results < config.groups * size
    lanes = _DOT_LANES if is_long and not config.is_serial else 1
    team = Team(lanes, size // lanes, "local" if lanes > 1 else "serial", interleaved=True)
    if b_step is None:
        gemm = gemm._replace(b=gemm.a)
    constants = {"HAS_B": b_step is not None, "REAL_C": is_real}
    program = _program(context, gemm, ["dot"], constants, team)
    groups = ceil_div(gemm.results, team.per_group)
    arrays, scalars = _arguments(context, gemm)
    scalars += context.builder.indices(a_step, b_step or 0)
    context.launch("spectral_dot", program, groups, arrays, scalars, team.local_values(1, 1))


def _tiled_program(context: Context, gemm: Cgemm, tile: CgemmTile) -> Program:
    is_temporary = gemm.c.name not in context.problem.layouts
    constants = {
        "TILE_MODES": tile.modes,
        "TILE_M": tile.m,
        "TILE_N": tile.n,
        "K_STEPS": tile.k_steps,
        "PAIRED_C": tile.uses_mma and is_temporary and gemm.n % 2 == 0,
        "ITEM_M": tile.item_m,
        "ITEM_N": tile.item_n,
        "C_ORDER": _order(gemm.c.transposed(), tile),
    }
    for key, matrix, outers in (("A", gemm.a, tile.m), ("B", gemm.b, tile.n)):
        constants[f"{key}_MODE_PITCH"], constants[f"{key}_K_PITCH"] = tile.pitches(outers)
        constants[f"{key}_ORDER"] = (
            _order(matrix, tile) if context.config.specialised else _BY_OUTER
        )
    files: list[str | Part] = [cgemm_tile(tile.item_m, tile.item_n), "cgemm"]
    mma_tiles = (tile.item_m, tile.item_n) if tile.uses_mma else None
    return _program(context, gemm, files, constants, Team(tile.group_size), mma_tiles=mma_tiles)


def _order(matrix: Matrix, tile: CgemmTile) -> int:
    """Which of the operand's axes in the tile has the smallest stride."""
    strides = {_BY_OUTER: matrix.outer, _BY_K: matrix.inner}
    if tile.modes > 1:
        strides[_BY_MODE] = next((stride for stride in reversed(matrix.modes) if stride), 0)
    return min(strides, key=lambda order: abs(strides[order]) or math.inf)


def _program(
    context: Context,
    gemm: Cgemm,
    files: Sequence[str | Part],
    constants: Constants,
    team: Team,
    **options: Any,
) -> Program:
    a, b, c = gemm.a, gemm.b, gemm.c
    is_flat = context.config.specialised and all(each.is_flat(gemm.modes) for each in (a, b, c))
    axes = 1 if is_flat else len(gemm.modes) if context.config.specialised else MOST_RANK
    common = {"CONJUGATE_A": a.conjugate, "CONJUGATE_B": b.conjugate, "MODE_AXES": axes}
    files, dtypes = ["modes", "cgemm_operands", *files], {"a": a.dtype, "b": b.dtype, "c": c.dtype}
    return context.program(files, {**constants, **common}, dtypes, team, **options)


def _arguments(
    context: Context, gemm: Cgemm, split_size: int = 0, split_stride: int = 0
) -> tuple[list[str], list[Scalar]]:
    """The arrays and the scalars of CGEMM_PARAMETERS."""
    inner_modes = (1, 1, 1, *gemm.modes)[-3:]
    values = [gemm.mode_count, *inner_modes, gemm.m, gemm.n, gemm.k, split_size]
    for matrix in (gemm.a, gemm.b, gemm.c):
        values += [matrix.start, *matrix.strides()]
    return [gemm.a.name, gemm.b.name, gemm.c.name], context.builder.indices(*values, split_stride)
