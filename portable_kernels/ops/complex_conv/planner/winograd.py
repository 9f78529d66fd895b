"""Finds the axes along which Winograd's F(2, 3) serves an implicit GEMM. See `winograd.cl`."""

from dataclasses import replace
from typing import NamedTuple

from portable_kernels.ops.complex_conv.planner.gemm import Axis, Gemm, Offset, ordered
from portable_kernels.planning.arithmetic import ceil_div

_TAPS = 3


class PairedAxis(NamedTuple):
    """An axis of M whose results are computed in pairs. The fields are those of the kernel's."""

    x: Offset = Offset()
    w: Offset = Offset()
    y: Offset = Offset()
    step: int = 0
    lone: int = 0
    along: int = 0


def in_pairs(gemm: Gemm) -> tuple[Gemm, list[PairedAxis]]:
    """The GEMM of the pairs, and up to two axes, the innermost last. It may have none."""
    axes: list[PairedAxis] = []
    for results in reversed(gemm.m_axes if gemm.k else ()):
        taps = next((taps for taps in gemm.k_axes if _slides(taps, results)), None)
        if taps is not None and len(axes) < 2:
            gemm, axis = _paired(gemm, results, taps)
            axes.insert(0, axis)
    return gemm, axes


def _slides(taps: Axis, results: Axis) -> bool:
    """Whether the window of each result is one tap further than that of the last."""
    return taps.size == _TAPS and abs(taps.step) == results.step_along(taps.along) > 0


def _paired(gemm: Gemm, results: Axis, taps: Axis) -> tuple[Gemm, PairedAxis]:
    w_step = taps.other
    if taps.step < 0:  # start at the last tap, and go back
        x = gemm.x._replace(start=gemm.x.start + taps.x * (_TAPS - 1))
        w = gemm.w._replace(start=gemm.w.start + w_step * (_TAPS - 1))
        gemm, w_step = replace(gemm, x=x, w=w, origin=gemm.moved(taps, _TAPS - 1)), w_step * -1
    size, step = ceil_div(results.size, 2), results.step
    pairs = Axis(size, results.x * 2, results.other * 2, results.along, 2 * step)
    m_axes = tuple(pairs if axis is results else axis for axis in gemm.m_axes)
    k_axes = ordered((axis for axis in gemm.k_axes if axis is not taps), len(gemm.k_axes))
    lone = gemm.moved(results, results.size - 1)[results.along]
    axis = PairedAxis(results.x, w_step, results.other, step, lone, results.along)
    return replace(gemm, m_axes=m_axes, k_axes=k_axes), axis
