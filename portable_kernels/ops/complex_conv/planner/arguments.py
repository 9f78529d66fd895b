"""The values of GEMM_PARAMETERS in `cl/complex_conv/implicit_gemm.cl`."""

from collections.abc import Mapping, Sequence

from portable_kernels.ops.complex_conv.planner.gemm import Axis, Gemm, Offset
from portable_kernels.planning.arithmetic import divisor
from portable_kernels.planning.builder import LaunchBuilder
from portable_kernels.planning.plan import Scalar, whole

WORKSPACE = "split-K workspace"


def arrays(gemm: Gemm, splits: int) -> list[str]:
    """The arrays of each matrix's real and imaginary parts. y stands in for absent ones."""
    x, w = (gemm.x.names, gemm.w.names) if gemm.k else ((), ())
    x, w, y, bias = (names or gemm.y.names for names in (x, w, gemm.y.names, gemm.bias.names))
    workspace = WORKSPACE if splits > 1 else y[0]
    return [x[0], x[-1], w[0], w[-1], y[0], y[-1], workspace, bias[0], bias[-1]]


def _offsets(gemm: Gemm) -> dict[str, list[Offset]]:
    """The starts and strides of X, W and Y."""
    x, w, y = gemm.x, gemm.w, gemm.y
    return {
        "X": [x.start, x.group, *(axis.x for axis in gemm.m_axes + gemm.k_axes)],
        "W": [w.start, w.group, *(axis.other for axis in gemm.k_axes), w.n_stride],
        "Y": [y.start, y.group, *(axis.other for axis in gemm.m_axes), y.n_stride],
    }


def stride_sets(gemm: Gemm) -> dict[str, int]:
    """For each of those, 2 if its real and imaginary parts have different strides, or else 1."""
    return {key: 1 + any(at.real != at.imag for at in own) for key, own in _offsets(gemm).items()}


def offset(builder: LaunchBuilder, at: Offset, sets: int) -> list[Scalar]:
    """A start or a stride, in a matrix with so many sets of strides."""
    return builder.indices(*(at.real, at.imag)[:sets])


def scalars(
    builder: LaunchBuilder, gemm: Gemm, sets: Mapping[str, int], split_size: int, splits: int
) -> list[Scalar]:
    """All that follows the arrays."""
    values = []
    for key, own in _offsets(gemm).items():
        for at in own:
            values += offset(builder, at, sets[key])
    for count, axes in ((gemm.m, gemm.m_axes), (gemm.k, gemm.k_axes)):
        values += whole(count, *_axes(axes))
    values += whole(gemm.groups, gemm.n, *gemm.origin, *gemm.image, split_size)
    # x conj(w) is the conjugate of conj(x) w, so the kernels need signs for x and y alone.
    values += builder.reals(-1 if gemm.conjugates else 1, -1 if gemm.conjugates == "w" else 1)
    values += whole(splits, abs(gemm.y.n_stride) < abs(gemm.m_axes[-1].other))
    start, stride = gemm.bias.start, gemm.bias.n_stride
    values += builder.indices(start.real, start.imag, stride.real, stride.imag)
    return values + whole(bool(gemm.bias.names))


def _axes(axes: Sequence[Axis]) -> list[int]:
    divisors = [number for axis in axes[1:] for number in divisor(max(axis.size, 1))]
    return divisors + [axis.step_along(along) for along in range(len(axes) - 1) for axis in axes]
