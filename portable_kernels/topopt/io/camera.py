"""Renders a part's surface with a depth buffer, in true proportions. Lengths are in elements."""

import itertools
import math
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from scipy import ndimage

from portable_kernels.topopt.geometry.rays import Floats, Integers, crossings, normals_of, unit
from portable_kernels.topopt.part.corners import Mask
from portable_kernels.topopt.part.surface import Surface
from portable_kernels.topopt.slabs.slab import Slab

INK, FAINT = "#39424e", "#b4bcc6"
FRONT, BELOW = (0.55, 0.45, 1.0), (-0.55, -0.45, -1.0)
"""Towards the eye: to the right, upwards and forwards."""
_LIGHT = unit(np.array([-0.35, 0.75, 0.55]))  # on the screen: right, up, and towards the eye
_PIXELS = 1100  # along the longer side
_CREASE = math.cos(math.radians(35))
_SHADE_SAMPLES = 64  # along the longest axis


class Camera:
    """Looks at a grid, one of whose axes points up. All ranks draw; the first has the surface."""

    def __init__(self, slab: Slab, up: int, eye: tuple[float, ...] = FRONT) -> None:
        self._slab = slab
        self._corners = np.array(list(itertools.product(*((0, n) for n in slab.shape))), np.float64)
        frame = np.array(
            [[[0, -1, 0], [1, 0, 0], [0, 0, 1]], np.eye(3), [[1, 0, 0], [0, 0, 1], [0, -1, 0]]][up]
        )
        towards = unit(np.array(eye) @ frame)
        right = unit(np.cross(frame[1], towards))
        self.view = np.stack([right, np.cross(towards, right), towards], axis=1)
        """A point times this is its place in the picture, and its nearness."""

    def draw(
        self, axes: Axes, surface: Surface, cubes: Mask, paint: Callable[[Floats], Floats]
    ) -> None:
        """The surface before the grid's far edges. `paint` gives the colours at points on it."""
        outline = self._corners @ self.view
        for a, b in itertools.combinations(range(8), 2):
            if (a ^ b).bit_count() == 1 and outline[:, 2].argmax() not in (a, b):
                axes.plot(*outline[[a, b], :2].T, color=FAINT, linewidth=0.6, zorder=1)
        size = np.ptp(outline[:, :2], axis=0)
        low, pixel = outline[:, :2].min(axis=0) - 0.03 * size.max(), 1.06 * size.max() / _PIXELS
        width, height = np.ceil((size + 0.06 * size.max()) / pixel).astype(int)
        screen = (surface.vertices @ self.view - [*low, 0]) / pixel
        owners, nearness = _depth_buffer(screen[surface.triangles], width, height)
        seen = np.argwhere(owners >= 0)
        points = (np.column_stack([seen, nearness[owners >= 0]]) * pixel + [*low, 0]) @ self.view.T
        normals = _smooth_normals(surface)[owners[owners >= 0]]
        image = np.zeros((width, height, 4), np.float32)
        image[owners >= 0, :3] = self._lit(paint(points - normals / 4), points, normals, cubes)
        image[..., 3] = owners >= 0
        extent = low[0], low[0] + width * pixel, low[1], low[1] + height * pixel
        axes.imshow(image.swapaxes(0, 1), origin="lower", extent=extent, zorder=2)
        axes.set_axis_off()

    def _lit(self, colours: Floats, points: Floats, normals: Floats, cubes: Mask) -> Floats:
        """With ambient occlusion: material before a point keeps light from it."""
        slab = self._slab
        step, reach = math.ceil(max(slab.shape) / _SHADE_SAMPLES), 0.04 * max(slab.shape)
        samples = slab.ranks.gather(cubes[-slab.start % step :: step, ::step, ::step])
        coarse = np.concatenate(samples).astype(np.float32)
        crowd = ndimage.gaussian_filter(coarse, reach / step, mode="constant")
        before = (points + 1.5 * reach * normals - 0.5).T / step
        openness = 1 - ndimage.map_coordinates(crowd, before, order=1, mode="grid-constant")
        normals = normals @ self.view
        sun = (0.5 + 0.5 * normals @ _LIGHT) ** 2
        gloss = np.maximum(normals @ unit(_LIGHT + np.eye(3)[2]), 0) ** 24
        brightness = (0.3 + 0.15 * normals[:, 2] + 0.7 * sun) * openness
        return np.asarray(np.clip(colours * brightness[:, None] + 0.15 * gloss[:, None], 0, 1))

    def draw_directions(self, axes: Axes) -> None:
        """The three axes."""
        for name, (x, y, _) in zip("xyz", self.view, strict=True):
            axes.plot([0, x], [0, y], color=INK, linewidth=0.9)
            reach = 1 + 0.3 / math.hypot(x, y)
            axes.text(reach * x, reach * y, name, color=INK, size=9, ha="center", va="center")
        axes.set(xlim=(-1.5, 1.5), ylim=(-1.5, 1.5), aspect="equal")
        axes.set_axis_off()


def _depth_buffer(corners: Floats, width: int, height: int) -> tuple[Integers, Floats]:
    """Each pixel's nearest triangle, or -1, and its nearness."""
    facing = np.flatnonzero(normals_of(corners)[:, 2] > 0)
    owners, nearness = np.full(width * height, -1), np.full(width * height, -np.inf)
    for found in crossings(corners[facing], width, height):
        pixels = found.rows * height + found.columns
        np.maximum.at(nearness, pixels, found.depths)
        wins = found.depths == nearness[pixels]
        owners[pixels[wins]] = facing[found.triangles[wins]]
    return owners.reshape(width, height), nearness.reshape(width, height)


def _smooth_normals(surface: Surface) -> Floats:
    """Each triangle's, averaged with those around it, but not across a sharp edge."""
    areas, sums = normals_of(surface.vertices[surface.triangles]), np.zeros_like(surface.vertices)
    np.add.at(sums, surface.triangles, areas[:, None])
    own, around = unit(areas)[:, None], unit(sums)[surface.triangles]
    cosines = np.sum(own * around, axis=2, keepdims=True)
    is_smooth = (cosines > _CREASE) & (cosines.max(axis=1, keepdims=True) < 1 - 1e-6)  # or flat
    return unit(np.where(is_smooth, around, own).sum(axis=1))
