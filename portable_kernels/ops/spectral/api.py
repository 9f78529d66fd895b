"""The spectral convolution as users call it."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from portable_kernels.backends.arrays.operands import describe
from portable_kernels.core.operator import goes_to_torch
from portable_kernels.device.discovery import DeviceLike
from portable_kernels.errors import InputError
from portable_kernels.ops.spectral import arguments, op
from portable_kernels.ops.spectral.planner.problem import MOST_RANK

Array = TypeVar("Array")


@op.spectral_conv.interface
def spectral_conv(
    x: Array,
    weight: Any,
    bias: Any = None,
    *,
    modes: int | Sequence[int] | None = None,
    output_shape: int | Sequence[int] | None = None,
    device: DeviceLike = None,
    backend: str | None = None,
    out: Array | None = None,
    config: Mapping[str, Any] | None = None,
) -> Array:
    """Mixes the channels of x, `[B, Cin, *grid]`, at its low frequencies, and drops the others.

    `weight` is complex: `[Cin, Cout, *modes]`, or `[Cin, Cout]` with `modes` for one matrix at all
    of them. Index j of m modes is frequency `j - m // 2`, but j along the last axis of a real x.
    The result is `[B, Cout, *output_shape]`, by default on the same grid, plus `bias`, `[Cout]`.
    """
    if isinstance(out, tuple | list):
        raise InputError(f"out is a {type(out).__name__}; pass one array")
    settings = (modes, output_shape, False, False)
    if goes_to_torch(x, device):
        settings = torch_settings(x, weight, modes, output_shape, separable=False)
    y: Array = op.spectral_conv(
        x, weight, bias, *settings, device=device, backend=backend, out=out, config=config
    )[0]
    return y


@op.spectral_conv_backward.interface
def spectral_conv_backward(
    x: Any,
    dy: Any,
    weight: Any,
    bias: Any = None,
    *,
    modes: Any = None,
    separable: bool = False,
    out: Any = None,
    **place: Any,
) -> Any:
    """The gradients of x, the weight and any bias. It runs the forward pass for x's spectrum."""
    grid, shape = (describe(*named, complexes=True).shape[2:] for named in (("x", x), ("dy", dy)))
    _, spectrum = op.spectral_conv(x, weight, None, modes, shape, separable, True, **place)
    bias_dtype = None if bias is None else describe("bias", bias, complexes=True).dtype
    settings = (grid, modes, separable, True, bias_dtype)
    return op.spectral_conv_backward(dy, weight, spectrum, *settings, out=out, **place)


def torch_settings(
    x: Any, weight: Any, modes: Any, output_shape: Any, separable: bool
) -> tuple[Any, ...]:
    """Those of the torch operator, which keeps the spectrum if the weight will want a gradient."""
    import torch

    rank = x.ndim - 2
    if not 1 <= rank <= MOST_RANK:
        arguments.check_rank("x", x.shape)
    keeps = isinstance(weight, torch.Tensor) and weight.requires_grad and torch.is_grad_enabled()
    keeps = keeps and not torch.jit.is_tracing()  # a trace must not depend on the grad mode
    sizes = listed_sizes("modes", modes, rank), listed_sizes("output_shape", output_shape, rank)
    return *sizes, separable, keeps


def listed_sizes(name: str, sizes: Any, rank: int) -> list[int] | None:
    """A size for each axis. Those that torch traces may be symbols, and are checked later."""
    if sizes is None:
        return None
    import torch

    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return list(sizes) if isinstance(sizes, list | tuple) else [sizes] * rank
    return list(arguments.check_sizes(name, sizes, rank))
