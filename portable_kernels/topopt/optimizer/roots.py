"""The search for a Lagrange multiplier, by its logarithm."""

import math
from collections.abc import Callable

_MOST_TRIALS = 60


def find_root(
    rising: Callable[[float], float],
    start: float = 0.0,
    bounds: tuple[float, float] = (-40.0, 40.0),
    tolerance: float = 1e-6,
) -> tuple[float, float]:
    """Calls the function last at its root, or as near as it gets. Returns that place and value.

    This is the Illinois method. A factor of e^40 takes every variable to its move limit.
    """
    here, value = start, rising(start)
    there, other, step = here, value, -math.copysign(min(2 * abs(value) + 0.01, 1), value)
    while value * other > 0 and abs(value) > tolerance and here != bounds[step > 0]:
        there, other = here, value
        here = max(min(here + step, bounds[1]), bounds[0])
        value, step = rising(here), 4 * step
    for _ in range(_MOST_TRIALS):
        if abs(value) <= tolerance or value * other > 0 or abs(here - there) < 1e-7:
            break
        between = here - value * (here - there) / (value - other)
        found = rising(between)
        there, other = (here, value) if found * value < 0 else (there, other / 2)
        here, value = between, found
    return here, value
