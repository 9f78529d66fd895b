"""What the tuner tries for the spectral convolution."""

from portable_kernels.device.profile import Profile
from portable_kernels.ops.spectral.planner.config import FUSIONS, Config
from portable_kernels.ops.spectral.planner.problem import Problem
from portable_kernels.planning.space import (
    Moves,
    Space,
    arrangement,
    each,
    exact,
    octave,
    scaled,
    toggled,
)


def _bucket(problem: Problem) -> str:
    facts = [
        f"batch {octave(problem.batch)}",
        f"{problem.inputs} to {problem.outputs} channels",
        f"grid {exact(problem.source_grid)} to {exact(problem.target_grid)}",
        f"{exact(window.modes for window in problem.windows)} modes",
        problem.weights,
    ]
    if problem.has("dweight") or problem.has("dweight0"):
        facts.append("dweight")
    return ", ".join(facts + arrangement(problem.layouts[problem.source]))


def _moves(problem: Problem, config: Config, profile: Profile) -> Moves:
    if config.is_serial:
        yield from _sizes(config, "vector")
        yield from scaled(config, "local_memory")
        return
    yield from each("fusion", FUSIONS)
    moves = [*_sizes(config, "group_size"), *each("staged", ("always", "never"))]
    moves += [*toggled(config, "matrix_units"), *scaled(config, "items")]
    # The heuristic fuses only when nothing is fixed, so each move names the fusion.
    yield from ({"fusion": config.fusion, **move} for move in moves)


def _sizes(config: Config, width: str) -> Moves:
    if not config.specialised:
        yield {"specialised": True}
    if config.any_length:  # the tuned length is known
        yield {"any_length": False}
    yield from each("fft", ("pruned", "full"))
    yield from each("radix", (17, 8, 32, 10))
    yield from scaled(config, width, "sum_bytes", "columns", "groups", "tile_rows", "tile_columns")


SPACE = Space(_bucket, _moves)
