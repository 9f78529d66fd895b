"""Writes engine_bracket.stl, the design space of engine_bracket.toml, as a CAD program would.

It is a block that narrows from its base towards the pin, in millimetres and with z up.
"""

import itertools
from pathlib import Path

import numpy as np
import trimesh

BOLTS = [(x, y) for x in (-72, 72) for y in (-34, 34)]
PIN_HEIGHT = 44


def design_space():
    """The convex hull of a pad around each bolt, and a barrel around the pin."""
    turn = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    circle = np.column_stack([np.cos(turn), np.sin(turn)])
    pads = [
        (*(bolt + 16 * point), z) for bolt, point, z in itertools.product(BOLTS, circle, (0, 16))
    ]
    barrel = [(x, 20 * y, PIN_HEIGHT + 20 * z) for x in (-20, 20) for y, z in circle]
    return trimesh.convex.convex_hull(np.array(pads + barrel))


if __name__ == "__main__":
    design_space().export(Path(__file__).with_suffix(".stl"))
