"""Draws a part in the colours of its stress, beside the curves of its convergence."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator
from numpy.typing import NDArray
from scipy import ndimage

from portable_kernels.topopt.geometry.rays import Floats
from portable_kernels.topopt.io.camera import FAINT, INK, Camera
from portable_kernels.topopt.optimizer.stages import Step
from portable_kernels.topopt.part.analyse import Part
from portable_kernels.topopt.slabs.ranking import Ranking

_STRESS = LinearSegmentedColormap.from_list(
    "stress", ["#4f86c6", "#58c4c9", "#a6d96a", "#fddc5c", "#f58634", "#d7191c"]
)
_BLUE, _ORANGE = "#27598c", "#d9822b"
_HOTTEST = 0.999  # the quantile that gets the last colour, or a singularity would take them all


@contextlib.contextmanager
def figure_in(file: BinaryIO, title: str, caption: str) -> Iterator[Figure]:
    """A page with its heading, which is then saved as a PNG."""
    with style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a title may be in any script
        figure, title = Figure((12, 5.6)), " ".join(title.encode(errors="replace").decode().split())
        figure.text(0.02, 0.94, title, size=16, weight="bold", color=INK, parse_math=False)
        figure.text(0.02, 0.895, caption, size=10.5, color=INK, parse_math=False)
        yield figure
        figure.savefig(file, format="png", dpi=130)


def write_picture(
    file: BinaryIO, part: Part, up: int, history: Sequence[Step], title: str, caption: str
) -> None:
    """The axis `up` points up. The stress is the largest of the load cases."""
    slab, cubes = part._slab, part._solid.cubes
    stress, camera = np.zeros(cubes.shape, np.float32), Camera(slab, up)
    for case in part.cases:
        if case._von_mises is not None:
            np.maximum(stress, case._von_mises, out=stress)
    ranked, peak = Ranking(slab.ranks, stress[cubes]), slab.max(stress)
    top = float(ranked.level(1 + int((1 - _HOTTEST) * ranked.size)))
    scale = ScalarMappable(Normalize(0, top or 1), _STRESS)

    def paint(points: Floats) -> Floats:
        values, shares = (slab.sampled(_interpolated, field, points) for field in (stress, cubes))
        return np.asarray(scale.to_rgba(values / shares.clip(1e-9)))[:, :3]

    with figure_in(file, title, caption) as figure:
        if ranked.size:
            camera.draw(figure.add_axes((0.02, 0.02, 0.55, 0.85)), part._surface, cubes, paint)
        if top:
            bar = figure.colorbar(scale, figure.add_axes((0.575, 0.2, 0.011, 0.55)), extend="max")
            bar.ax.set_title(f"von Mises stress,\nup to {peak:.4g}", color=INK, size=9, pad=14)
            bar.ax.tick_params(color=FAINT, labelcolor=INK, labelsize=9)
        camera.draw_directions(figure.add_axes((0.005, 0.01, 0.07, 0.15)))
        if history:
            upper = figure.add_axes((0.715, 0.43, 0.265, 0.44))
            _draw_history(upper, figure.add_axes((0.715, 0.11, 0.265, 0.26), sharex=upper), history)


def _interpolated(field: NDArray[Any], points: Floats) -> Any:
    return ndimage.map_coordinates(field, points.T - 0.5, np.float32, order=1, mode="nearest")


def _draw_history(upper: Axes, lower: Axes, history: Sequence[Step]) -> None:
    """The objective, above the change or what is limited."""
    first, second = ("compliance", "compliance"), ("change", "largest change")
    for limited in (("max_displacement", "displacement"), ("max_von_mises", "stress")):
        if getattr(history[0], limited[0]) is not None:
            first, second = ("volume", "volume fraction"), limited
    iterations, marker = [step.iteration for step in history], "o" if len(history) < 20 else ""
    for axes, (name, label), colour in ((upper, first, _BLUE), (lower, second, _ORANGE)):
        values = [getattr(step, name) for step in history]
        axes.plot(iterations, values, color=colour, marker=marker, markersize=3)
        axes.set_ylabel(label, color=INK)
        if axes is upper and max(values) > 10 * min(values) > 0:
            upper.set_yscale("log")
            if max(values) < 1000 * min(values):
                upper.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            upper.yaxis.set_major_formatter("{x:g}")
            upper.minorticks_off()
    upper.tick_params(labelbottom=False)
    lower.set(xlim=(0, len(history) + 1), ylim=(0, None))
    lower.set_xlabel("iteration", color=INK)
    lower.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    for axes in (upper, lower):
        axes.grid(color="#e8ebef")
        axes.tick_params(which="both", color=FAINT, labelcolor=INK, labelsize=9)
        for side, spine in axes.spines.items():
            spine.set(color=FAINT, visible=side in ("left", "bottom"))
