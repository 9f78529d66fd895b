"""Symmetry, extrusion and a print direction, as rules about cubes.

A printed cube stands on the base plate, which is the grid's first layer, or on one of the five
cubes below it: the one straight below, or a neighbour of that. So no slope passes 45 degrees.
"""

import re
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from portable_kernels.errors import InputError

Mask = NDArray[np.bool_]

_SLIM_LAYERS = 5  # the tip of a pillar
_CROSS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])


class Manufacturing(NamedTuple):
    """The axes are numbered from 0."""

    mirrors: tuple[int, ...] = ()
    extrusion: int | None = None
    print_axis: int | None = None
    print_sign: int = 1

    @property
    def ties_cubes(self) -> bool:
        """Whether some cubes must be alike."""
        return bool(self.mirrors) or self.extrusion is not None

    @property
    def can_overhang(self) -> bool:
        """A section that is extruded along the print direction cannot."""
        return self.print_axis not in (None, self.extrusion)

    @property
    def adds_cubes(self) -> bool:
        """Whether a cut design may need more of them."""
        return self.ties_cubes or self.can_overhang

    def tied(self, field: NDArray[Any]) -> NDArray[Any]:
        """A new field, in which cubes that must be alike have the largest of their values."""
        for axis in self.mirrors:
            field = np.maximum(field, np.flip(field, axis))
        if self.extrusion is not None:
            field = np.broadcast_to(field.max(self.extrusion, keepdims=True), field.shape)
        return field.copy()

    def tied_regions(
        self, solid: Mask, void: Mask, origin: Any, element_size: float
    ) -> tuple[Mask, Mask]:
        """The regions with their mirror images and their extrusions."""
        wider = self.tied(void)
        if (clash := solid & wider).any():
            # Rounding alone can put a cube at a void's wall on the other side than its image.
            clash &= ~scipy.ndimage.binary_dilation(void, np.ones((3, 3, 3)))
        if clash.any():
            key = "symmetry" if self.extrusion is None else "extrude"
            centre = origin + (np.argwhere(clash)[0] + 0.5) * element_size
            place = ", ".join(f"{length:.7g}" for length in centre)
            raise InputError(
                f"{key} would put a void into the solid region at ({place}); shape the regions and "
                f"the design space to suit it, or leave {key} out"
            )
        return self.tied(solid) & ~wider, wider

    def layers(self, field: NDArray[Any]) -> NDArray[Any]:
        """A view of the field, whose first axis rises from the base plate."""
        assert self.print_axis is not None
        return np.moveaxis(field, self.print_axis, 0)[:: self.print_sign]

    def printable(self, space: Mask, kept: Mask) -> tuple[Mask, Mask]:
        """The cubes of a space that can be printed, and the kept ones that nothing in it can hold.

        Those need props from the printer, and then hold others.
        """
        layers, keeps = self.layers(space).copy(), self.layers(kept).copy()
        props = np.zeros_like(layers)
        for k in range(1, len(layers)):
            is_held = _held_by(layers[k - 1])
            props[k] = keeps[k] & ~is_held
            layers[k] &= is_held | keeps[k]
        reached, propped = np.empty_like(space), np.empty_like(space)
        self.layers(reached)[:], self.layers(propped)[:] = layers, props
        return reached, propped

    def support(self, cubes: Mask, density: NDArray[Any], *, thickens: bool) -> None:
        """Puts the densest cube that has any density below each one that hangs in the air.

        With `thickens`, its pillars are two cubes wide below their tips, and may hang a little.
        """
        layers, densities = self.layers(cubes).copy(), self.layers(density)
        for k in range(len(layers) - 1, 0, -1):
            below = layers[k - 1]
            # Neighbours choose in turns, so that one new cube can hold several.
            for turn in range(2):
                if not (hangs := layers[k] & ~_held_by(below)).any():
                    break
                hanging = np.stack(np.divmod(np.flatnonzero(hangs), hangs.shape[1]), axis=1)
                places = hanging[hanging.sum(axis=1) % 2 <= turn, None] + _CROSS
                places = places.clip(0, np.subtract(hangs.shape, 1))
                values = densities[k - 1, places[..., 0], places[..., 1]]
                best = places[np.arange(len(places)), values.argmax(axis=1)]
                below[tuple(best[values.max(axis=1) > 0].T)] = True
        if thickens and (added := layers & ~self.layers(cubes)).any():
            for _ in range(_SLIM_LAYERS):
                added[:-1] &= _held_by(added[1:])
            added[:, 1:] |= added[:, :-1]
            added[:, :, 1:] |= added[:, :, :-1]
            layers |= added & (densities > 0)
        self.layers(cubes)[:] = layers


def _held_by(layers: Mask) -> Mask:
    """The places above the marked cubes, and those beside them."""
    held = layers.copy()
    for mine, theirs in ((np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:])):
        held[..., mine] |= layers[..., theirs]
        held[..., mine, :] |= layers[..., theirs, :]
    return held


def manufacturing_of(symmetry: object, extrude: object, print_direction: object) -> Manufacturing:
    """Checks the three arguments of a `Problem`."""
    mirrors = _axes("symmetry", symmetry, "[xyz]{0,3}", 'the mirror planes\' normals, as in "xz"')
    along = _axes("extrude", extrude, "[xyz]", '"x", "y" or "z"')
    upward = _axes("print_direction", print_direction, "[+-]?[xyz]", 'a direction such as "+z"')
    mirrors = tuple(axis for axis in mirrors if axis not in along)
    if upward and upward[0] in mirrors:
        raise InputError(
            f"symmetry={symmetry!r} mirrors the part along print_direction={print_direction!r}, "
            "which turns every slope into an overhang; leave that axis out of symmetry"
        )
    sign = -1 if str(print_direction).startswith("-") else 1
    return Manufacturing(mirrors, min(along, default=None), min(upward, default=None), sign)


def _axes(name: str, text: object, pattern: str, wanted: str) -> tuple[int, ...]:
    if text is None:
        return ()
    if not isinstance(text, str) or not re.fullmatch(pattern, text.lower()):
        raise InputError(f"{name}={text!r} must be {wanted}")
    return tuple(axis for axis, letter in enumerate("xyz") if letter in text.lower())
