"""Symmetry, extrusion and a print direction, as rules about cubes.

A printed cube stands on the base plate, which is the grid's first layer, or on one of the five
cubes below it: the one straight below, or a neighbour of that. So no slope passes 45 degrees.
"""

import re
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from portable_kernels.errors import InputError
from portable_kernels.topopt.slabs.slab import Slab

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

    def tied(self, slab: Slab, field: NDArray[Any]) -> NDArray[Any]:
        """A new field, in which cubes that must be alike have the largest of their values."""
        for axis in self.mirrors:
            field = np.maximum(field, slab.flipped(field, axis))
        if self.extrusion is not None:
            section = field.max(self.extrusion, keepdims=True)
            field = np.broadcast_to(
                section if self.extrusion else slab.ranks.max(section), field.shape
            )
        return field.copy()

    def tied_regions(
        self, slab: Slab, solid: Mask, void: Mask, origin: Any, element_size: float
    ) -> tuple[Mask, Mask]:
        """The regions with their mirror images and their extrusions."""
        wider = self.tied(slab, void)
        if slab.count(clash := solid & wider):
            # Rounding alone can put a cube at a void's wall on the other side than its image.
            clash &= ~slab.near(partial(scipy.ndimage.maximum_filter, size=3), 1, void)
        if slab.count(clash):
            key = "symmetry" if self.extrusion is None else "extrude"
            centre = origin + (slab.argmax(clash) + 0.5) * element_size
            place = ", ".join(f"{length:.7g}" for length in centre)
            raise InputError(
                f"{key} would put a void into the solid region at ({place}); shape the regions and "
                f"the design space to suit it, or leave {key} out"
            )
        return self.tied(slab, solid) & ~wider, wider

    def layers(self, field: NDArray[Any]) -> NDArray[Any]:
        """A view of the field, whose first axis rises from the base plate."""
        assert self.print_axis is not None
        return np.moveaxis(field, self.print_axis, 0)[:: self.print_sign]

    def _by_layers(self, field: NDArray[Any]) -> NDArray[Any]:
        """A copy, in which each layer lies in one piece."""
        assert self.print_axis is not None
        return np.moveaxis(np.moveaxis(field, self.print_axis, 0).copy(), 0, self.print_axis)

    def printable(self, slab: Slab, space: Mask, kept: Mask) -> tuple[Mask, Mask]:
        """The cubes of a space that can be printed, and the kept ones that nothing in it can hold.

        Those need props from the printer, and then hold others.
        """
        up = self.print_axis
        assert up is not None
        reached, kept = self._by_layers(space), self._by_layers(kept)
        propped, (first, *others) = (
            np.zeros_like(reached),
            range(slab.shape[up])[:: self.print_sign],
        )
        layer = slab.layer(reached, up, first)
        for k in others:
            is_held, keeps = _held_by(layer), slab.layer(kept, up, k)
            layer = slab.layer(reached, up, k) & (is_held | keeps)
            slab.put_layer(reached, up, k, layer)
            slab.put_layer(propped, up, k, keeps & ~is_held)
        return np.ascontiguousarray(reached), np.ascontiguousarray(propped)

    def support(self, slab: Slab, cubes: Mask, density: NDArray[Any], *, thickens: bool) -> None:
        """Puts the densest cube that has any density below each one that hangs in the air.

        With `thickens`, its pillars are two cubes wide below their tips, and may hang a little.
        """
        up = self.print_axis
        assert up is not None
        held, (top, *others) = self._by_layers(cubes), range(slab.shape[up])[:: -self.print_sign]
        below = slab.layer(held, up, top)
        for k in others:
            above, below = below, slab.layer(held, up, k)
            # Neighbours choose in turns, so that one new cube can hold several.
            for turn in range(2):
                if not (hangs := above & ~_held_by(below)).any():
                    break
                hanging = np.stack(np.divmod(np.flatnonzero(hangs), hangs.shape[1]), axis=1)
                places = hanging[hanging.sum(axis=1) % 2 <= turn, None] + _CROSS
                places = places.clip(0, np.subtract(hangs.shape, 1))
                values = slab.at(density, np.insert(places, up, k, axis=2))
                best = places[np.arange(len(places)), values.argmax(axis=1)]
                below[tuple(best[values.max(axis=1) > 0].T)] = True
            slab.put_layer(held, up, k, below)
        if thickens:
            held |= slab.near(self._thickened, _SLIM_LAYERS + 1, held & ~cubes) & (density > 0)
        cubes[:] = held

    def _thickened(self, pillars: Mask) -> Mask:
        added = self.layers(pillars)
        for _ in range(_SLIM_LAYERS):
            added[:-1] &= _held_by(added[1:])
        added[:, 1:] |= added[:, :-1]
        added[:, :, 1:] |= added[:, :, :-1]
        return pillars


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
