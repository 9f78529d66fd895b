"""From a configuration to the launches of a spectral convolution, forward or backward."""

from portable_kernels.device.profile import Profile
from portable_kernels.errors import UnsupportedError
from portable_kernels.ops.spectral.planner import fused, passes, weights
from portable_kernels.ops.spectral.planner.config import Config
from portable_kernels.ops.spectral.planner.context import Context
from portable_kernels.ops.spectral.planner.fft_pass import FftPass, passes_over
from portable_kernels.ops.spectral.planner.problem import Problem
from portable_kernels.planning.builder import LaunchBuilder
from portable_kernels.planning.plan import Schedule


def lower(problem: Problem, config: Config, profile: Profile) -> Schedule:
    """The batch's last slice comes first, since each may borrow the start of the result."""
    config.check(profile)
    # A device without doubles can read such parameters, but not write their gradients.
    for name in ("weight", "weight0", "bias"):
        gradient = problem.arrays.get(f"d{name}")
        if gradient and gradient.dtype == "float64" and not profile.fp64:
            raise UnsupportedError(
                f"{name} is {gradient.layout.dtype} and needs a gradient, which {profile.name} "
                "cannot write; convert it to single precision"
            )
    slices = problem.slices(config.slices)
    # The kernels count real numbers. A spectrum has no more elements than its slice of a signal.
    reaches = [array.layout.reach() * array.reals for array in problem.arrays.values()]
    signals = [slices[0].arrays[name] for name in (problem.source, problem.target) if name]
    reaches += [2 * signal.layout.size for signal in signals]
    builder = LaunchBuilder(profile, problem.layouts, problem.real, max(reaches))
    for part in reversed(slices):
        _lower_slice(Context(builder, part, config))
    return builder.schedule()


def _lower_slice(context: Context) -> None:
    """Truncated FFTs along the source's axes, the CGEMM, and inverse FFTs along the target's."""
    problem, config = context.problem, context.config
    is_fused = config.fusion != "none" and problem.has_modes and problem.target is not None
    if is_fused:
        fused.check_fusable(problem, config)
    fuses_fft, fuses_ifft = is_fused and config.fuses_fft, is_fused and config.fuses_ifft

    saved = None  # the array in which the source's spectrum outlasts the CGEMM
    if not problem.is_backward and problem.has("spectrum"):
        saved = "spectrum"
    elif fuses_fft and (problem.has("dweight") or problem.has("dbias")):
        saved, size = "spectrum of dy", problem.modes * problem.batch * problem.inputs
        context.builder.reserve(saved, size * problem.complex_bytes)
    source, ffts = passes_over(problem, problem.source, fuses_fft)
    if saved and not fuses_fft:
        source.name = saved  # so that the last pass writes straight into it
    if not (problem.has_modes or (problem.has("dy") and problem.has("dbias"))):
        ffts = []
    target, iffts = None, list[FftPass]()
    if problem.target:
        target, iffts = passes_over(problem, problem.target, fuses_ifft)
        iffts.reverse()
    context.assign_buffers([fft.spectrum for fft in ffts + iffts if fft.spectrum.name != saved])

    for fft in ffts:
        passes.launch(context, fft)
    if not fuses_fft:
        weights.gradients(context, source.name)
    if target and is_fused:
        fused.launch(context, source, target, saved if fuses_fft else None)
    elif target:
        weights.apply_weight(context, source.name, target.name)
    for fft in iffts:
        passes.launch(context, fft, adds_bias=not is_fused and fft.axis == 0)
    if fuses_fft and saved:
        weights.gradients(context, saved)
