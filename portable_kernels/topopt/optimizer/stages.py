"""The parameters of an optimisation from iteration to iteration, and the record of each."""

from itertools import pairwise
from numbers import Integral, Real
from typing import NamedTuple

from portable_kernels.errors import InputError
from portable_kernels.topopt.solver.problem import check_number

LARGEST_RADIUS = 32
"""In elements. A filter of this radius has 137,000 neighbours."""
LARGEST_PENALTY = 10
"""Beyond it, the sensitivities of a light design underflow."""
_LEAST_BETA, _LARGEST_BETA = 0.01, 1024
_CONTINUATION = ((1, 1.0, 0.2), (16, 2.0, 0.2), (31, 4.0, 0.2), (46, 8.0, 0.1), (61, 16.0, 0.05))
"""The start, beta and move of `projection=True`. A sharper projection needs shorter moves."""
_WITHIN_LIMITS = tuple(
    (16 + 5 * k if k else 1, 2 ** (k / 4), min(0.1, 0.02 * 2 ** ((16 - k) / 6))) for k in range(17)
)
"""The same under a limit. Each jump of beta raises the stress, so they are small."""
_REFINING = 4.0  # the first beta of a run that starts from an earlier design
FIGURES = {"max_stress": "max_von_mises", "max_displacement": "max_displacement"}
"""Each limit's figure, in the order of the kinds in `limits.cl`."""


class Stage(NamedTuple):
    """The parameters from one iteration on, until the next stage starts."""

    start: int
    """Its first iteration. They count from 1."""
    penalty: float = 3.0
    beta: float = 0.0
    """The sharpness of the projection, or 0 for none."""
    move: float = 0.2
    filter_radius: float = 1.5
    damped: bool = False
    """Each variable that oscillates gets a move limit of its own, below `move`."""


class Rules(NamedTuple):
    """Where a problem file's run departs from top3d's, for the sake of the solid part."""

    stops_on_plateau: bool = False
    """It also ends once its compliance has stopped changing."""
    keeps_loads: bool = False
    """The cubes under the loads become solid, if many of them stay grey."""


class Step(NamedTuple):
    """One iteration: the design that it analysed, and how far it then moved it."""

    iteration: int
    compliance: float
    volume: float
    """The mean density."""
    change: float
    """The largest change of a design variable; with a projection, of a density."""
    cg_steps: int
    """Of all load cases together."""
    residual: float
    """The largest true relative residual among them."""
    penalty: float
    beta: float
    max_von_mises: float | None = None
    """Of the grey design, under a limit on it."""
    max_displacement: float | None = None


class Defaults(NamedTuple):
    """The options whose defaults depend on the job."""

    filter_radius: float
    projection: bool
    max_iterations: int


def defaults_for(has_limits: bool, is_printed: bool) -> Defaults:
    """Grey cubes would hide a stress or hold up an overhang, and thin members misjudge a stress."""
    return Defaults(2.5, True, 300) if has_limits else Defaults(1.5, is_printed, 200)


def schedule_of(
    plain: Stage, projection: bool, schedule: object, *, has_limits: bool, refines: bool
) -> list[Stage]:
    """The stages that the arguments of `optimize` stand for, checked and with plain numbers."""
    plain = _checked(plain)
    if schedule is None and projection:
        rows = _WITHIN_LIMITS if has_limits else _CONTINUATION
        rows = tuple(row for row in rows if row[1] >= _REFINING or not refines)
        return [
            plain._replace(
                start=start - rows[0][0] + 1, beta=beta, move=min(plain.move, move), damped=True
            )
            for start, beta, move in rows
        ]
    if schedule is None:
        return [plain]
    if projection or plain != Stage(1):
        raise InputError(
            "a schedule replaces projection, penalty, move and filter_radius; leave those out, "
            "and set them in each topopt.Stage"
        )
    listed = list(schedule) if isinstance(schedule, list | tuple) else []
    if not listed or not all(isinstance(stage, Stage) for stage in listed):
        raise InputError(f"schedule={schedule!r} must be a list of topopt.Stage")
    starts = [stage.start for stage in listed]
    is_whole = all(isinstance(start, Integral) for start in starts)
    if not is_whole or starts[0] != 1 or any(a >= b for a, b in pairwise(starts)):
        raise InputError(f"the stages start at iterations {starts}; these must rise from 1")
    return [_checked(stage) for stage in listed]


def _checked(stage: Stage) -> Stage:
    penalty = check_number("penalty", stage.penalty, 0, LARGEST_PENALTY)
    if penalty < 1:
        raise InputError(f"penalty={stage.penalty!r} must be at least 1")
    is_off = isinstance(stage.beta, Real) and stage.beta == 0
    beta = 0.0 if is_off else check_number("beta", stage.beta, _LEAST_BETA, _LARGEST_BETA)
    move = check_number("move", stage.move, 0, 1)
    radius = check_number("filter_radius", stage.filter_radius, 0)
    if radius > LARGEST_RADIUS:
        raise InputError(
            f"filter_radius comes to {radius:.6g} elements, and may be at most {LARGEST_RADIUS}"
        )
    if not isinstance(stage.damped, bool):
        raise InputError(f"damped={stage.damped!r} must be True or False")
    return Stage(int(stage.start), penalty, beta, move, radius, stage.damped)
