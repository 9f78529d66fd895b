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

    def tied(self, field: NDArray[Any]) -> NDArray[Any]:
        """A new field, in which cubes that must be alike have the largest of their values."""
        for axis in self.mirrors:
            field = np.maximum(field, np.flip(field, axis))
        if self.extrusion is not None:
            field = np.broadcast_to(field.max(self.extrusion, keepdims=True), field.shape)
        return field.copy()

    def tied_regions(self, solid: Mask, void: Mask) -> tuple[Mask, Mask]:
        """The regions with their mirror images and their extrusions."""
        wider = self.tied(void)
        if (clash := solid & wider).any():
            # Rounding alone can put a cube at a void's wall on the other side than its image.
            clash &= ~scipy.ndimage.binary_dilation(void, np.ones((3, 3, 3)))
        if clash.any():
            key = "symmetry" if self.extrusion is None else "extrude"
            raise InputError(
                f"{key} would make element {np.argwhere(clash)[0].tolist()} both solid and void; "
                f"shape the regions and the design space to suit it, or leave {key} out"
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
        reached, propped = space.copy(), np.zeros_like(space)
        layers, keeps, props = map(self.layers, (reached, kept, propped))
        for k in range(1, len(layers)):
            is_held = scipy.ndimage.binary_dilation(layers[k - 1])
            props[k] = keeps[k] & ~is_held
            layers[k] &= is_held | keeps[k]
        return reached, propped

    def support(self, cubes: Mask, density: NDArray[Any]) -> None:
        """Puts the densest cube that has any density below each one that hangs in the air."""
        layers, densities = self.layers(cubes), self.layers(density)
        for k in range(len(layers) - 1, 0, -1):
            below, offers = layers[k - 1], np.pad(densities[k - 1], 1)
            # Neighbours choose in turns, so that one new cube can hold several.
            for turn in range(2):
                hanging = np.argwhere(layers[k] & ~scipy.ndimage.binary_dilation(below))
                if not len(hanging):
                    break
                places = hanging[hanging.sum(axis=1) % 2 <= turn, None] + _CROSS
                values = offers[places[..., 0] + 1, places[..., 1] + 1]
                best = places[np.arange(len(places)), values.argmax(axis=1)]
                below[tuple(best[values.max(axis=1) > 0].T)] = True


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
    return Manufacturing(mirrors, *(axes[0] if axes else None for axes in (along, upward)), sign)


def _axes(name: str, text: object, pattern: str, wanted: str) -> tuple[int, ...]:
    if text is None:
        return ()
    if not isinstance(text, str) or not re.fullmatch(pattern, text.lower()):
        raise InputError(f"{name}={text!r} must be {wanted}")
    return tuple(axis for axis, letter in enumerate("xyz") if letter in text.lower())
