"""Draws a problem before it is solved: its design space, solid regions, supports and loads."""

from typing import Any, BinaryIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from scipy import ndimage

from portable_kernels.topopt.geometry.rays import Floats, Integers
from portable_kernels.topopt.io.camera import BELOW, FRONT, INK, Camera
from portable_kernels.topopt.io.picture import figure_in
from portable_kernels.topopt.part.analyse import load_entries, surface_for
from portable_kernels.topopt.part.corners import Mask, nodes_of
from portable_kernels.topopt.solver.problem import Problem

_COLOURS = {
    "design space": "#dfe5ec",
    "solid": "#d9b44a",
    "supports": "#1f63c6",
    "loads": "#d1342b",
}
_MOST_DOTS, _MOST_LABELS = 3000, 12


def write_preview(file: BinaryIO, problem: Problem, title: str, caption: str) -> None:
    """A PNG from two opposite sides. Supports and loads show through the material."""
    slab, space = problem._slab, ~problem._void
    surface = surface_for(problem, space)
    held = slab.where((problem._fixed_bits > 0) & slab.near(nodes_of, 1, space))

    def nearest(field: Mask, points: Floats) -> Any:
        return ndimage.map_coordinates(field, points.T - 0.5, order=0, mode="nearest")

    def paint(points: Floats) -> Floats:
        is_solid = slab.sampled(nearest, problem._solid, points)
        return np.where(
            is_solid[:, None], to_rgb(_COLOURS["solid"]), to_rgb(_COLOURS["design space"])
        )

    with figure_in(file, title, caption) as figure:
        for left, eye in ((0.0, FRONT), (0.5, BELOW)):
            camera = Camera(slab, problem._up, eye)
            axes = figure.add_axes((left + 0.02, 0.07, 0.46, 0.8))
            camera.draw(axes, surface, space, paint)
            axes.autoscale(False)
            _draw_nodes(axes, camera, held, _COLOURS["supports"])
            _draw_loads(axes, camera, problem, with_labels=eye is FRONT)
            camera.draw_directions(figure.add_axes((left + 0.005, 0.01, 0.07, 0.15)))
        keys = [
            Line2D([], [], color=colour, marker="s", linestyle="") for colour in _COLOURS.values()
        ]
        figure.legend(keys, _COLOURS, loc="lower right", ncols=4, frameon=False, labelcolor=INK)


def _draw_nodes(axes: Axes, camera: Camera, nodes: Integers, colour: str) -> None:
    x, y, _ = (np.random.default_rng(0).permutation(nodes)[:_MOST_DOTS] @ camera.view).T
    size = np.clip(600 / max(len(x), 1), 3, 30)
    axes.scatter(x, y, size, colour, alpha=0.55, linewidths=0, zorder=3)


def _draw_loads(axes: Axes, camera: Camera, problem: Problem, with_labels: bool) -> None:
    """Each load's nodes, and an arrow for the force that its case puts on them."""
    colour, length = _COLOURS["loads"], 0.2 * max(problem.shape)
    for number, (label, case, numbers) in enumerate(load_entries(problem)):
        nodes = problem._slab.nodes_at(numbers)
        _draw_nodes(axes, camera, nodes, colour)
        unknowns, forces = problem._forces[case]
        own = np.isin(unknowns // 3, numbers)
        total = np.bincount(unknowns[own] % 3, forces[own], 3)
        if not len(nodes):
            continue
        start = tip = (nodes.mean(axis=0) @ camera.view)[:2]
        if (size := np.linalg.norm(total)) > 1e-3 * np.abs(forces[own]).sum():
            tip = start + length * (total / size @ camera.view)[:2]
            arrow = {"arrowstyle": "-|>", "color": colour, "linewidth": 1.6}
            axes.annotate("", tip, start, arrowprops=arrow, annotation_clip=False, zorder=4)
        if with_labels and number < _MOST_LABELS:
            name = problem._case_names[case] if len(problem._cases) > 1 else label
            axes.text(tip[0], tip[1], f" {name}", color=INK, size=8, parse_math=False, zorder=5)
