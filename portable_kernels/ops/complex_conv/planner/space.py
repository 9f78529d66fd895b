"""What the tuner tries for the complex convolution."""

from portable_kernels.device.profile import Profile
from portable_kernels.ops.complex_conv.planner import heuristic
from portable_kernels.ops.complex_conv.planner.config import Config
from portable_kernels.ops.complex_conv.planner.problem import IMAG, Problem
from portable_kernels.planning.arithmetic import ceil_div
from portable_kernels.planning.prelude import has_tensor_cores
from portable_kernels.planning.space import Moves, Space, arrangement, each, exact, octave, scaled

_TF32_ERROR = 1e-3
_DIRECT_N = 32  # with a larger N, the direct kernel is far behind


def _bucket(problem: Problem) -> str:
    settings, layouts = problem.settings, problem.layouts
    x, taps = layouts["input"], layouts["weight"].shape[2:]
    rank = len(taps)
    inputs, outputs = x.shape[-rank - 1], problem.output.shape[-rank - 1]
    facts = [
        f"batch {octave(x.shape[0] if len(x.shape) > rank + 1 else 1)}",
        f"{inputs} to {outputs} channels in {settings.groups} groups",
        f"image {octave(*x.shape[-rank:])}",
        f"kernel {exact(taps)}",
        f"stride {exact(settings.stride)}",
    ]
    if max(settings.dilation) > 1:
        facts.append(f"dilation {exact(settings.dilation)}")
    if settings.precision == "tf32":
        facts.append("tf32")
    if f"input{IMAG}" in layouts:
        facts.append("pair")
    facts += [name for name in ("dinput", "dweight") if name in layouts]
    return ", ".join(facts + arrangement(x))


def _moves(problem: Problem, config: Config, profile: Profile) -> Moves:
    """What is fixed for a call holds for all its GEMMs. The moves suit the first."""
    gemm = next(iter(problem.gemms()), None)
    if gemm is None:
        return
    config = heuristic.completed(gemm, problem, profile, config)
    if not config.specialised:
        yield {"specialised": True}
    yield {"kernel": "tiled" if profile.is_gpu else "serial"}
    if not profile.is_gpu:
        yield {"kernel": "winograd"}
    if problem.is_one_gemm:
        if gemm.n <= _DIRECT_N:
            yield {"kernel": "direct"}
        if has_tensor_cores(profile) and gemm.k >= heuristic.SHORT_K:
            yield {"kernel": "matrix"}
    if config.is_serial:
        yield from each("item_filters", (4, 6, 3, 2))
        yield from each("tile_places", (config.vector * n for n in (2, 3, 4, 6)))
        yield from scaled(config, "depth", "tile_filters", "vector")
    elif config.kernel == "direct":
        yield from scaled(config, "item_places", "tile_filters", "tile_places")
    else:
        yield from scaled(config, "tile_places", "tile_filters", "item_places", "item_filters")
        yield from scaled(config, "depth")
    if problem.is_one_gemm:  # a longer split than the heuristic's longest would lose accuracy
        least = min(config.splits, ceil_div(gemm.k, heuristic.DIRECT_LONGEST_SPLIT))
        yield from (move for move in scaled(config, "splits") if move["splits"] >= least)


def _rounding(problem: Problem) -> float:
    return _TF32_ERROR if problem.settings.precision == "tf32" and not problem.is_double else 0.0


SPACE = Space(_bucket, _moves, rounding=_rounding)
