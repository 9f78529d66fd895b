"""The spectral layer of Fourier neural operators, in place of neuraloperator's."""

import importlib
import importlib.util
import math
import operator
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from portable_kernels.core.arguments import real_number, whole_number
from portable_kernels.errors import InputError, UnsupportedError
from portable_kernels.ops.spectral.api import listed_sizes, torch_settings
from portable_kernels.ops.spectral.arguments import check_sizes
from portable_kernels.ops.spectral.op import spectral_conv
from portable_kernels.ops.spectral.planner.problem import MOST_RANK, Convention
from portable_kernels.torch import fallback, spectral_fft, spectral_sizes
from portable_kernels.torch.neuralop_probe import DenseView
from portable_kernels.torch.spectral_ops import _converted_spectral_conv

try:
    from neuralop.layers.spectral_convolution import SpectralConv as _Base
except ImportError:
    _Base = nn.Module

_NORM_POWERS = {"forward": 0.0, "ortho": 0.5, "backward": 1.0, None: 1.0}
_HALVES = (torch.float16, torch.bfloat16)


class _Dense(nn.Module):  # type: ignore[misc]
    """Holds a dense weight under the name that tensorly-torch gives it, where that is absent."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.tensor = nn.Parameter(torch.empty(shape, dtype=torch.complex64))

    @property
    def shape(self) -> Any:
        return self.tensor.shape

    def to_tensor(self) -> Any:
        return self.tensor

    def normal_(self, mean: float, std: float) -> None:
        self.tensor.data.normal_(mean, std)


class SpectralConv(_Base):  # type: ignore[misc]
    """neuraloperator 2.0's `SpectralConv`, with its arguments and its `state_dict`.

    One that is constructed, as by `FNO(conv_module=...)`, places frequencies as `numpy.fft` does.
    One that `convert` has made gives the results of the layer that it replaced.
    """

    _convention: Convention = "numpy"
    _original: Any = None
    """The class that a converted layer had."""
    _loaded_as: str | None = None
    """A constructed layer's name in the `state_dict` that it loaded, until it has warned."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        n_modes: int | Sequence[int],
        complex_data: bool = False,
        max_n_modes: int | Sequence[int] | None = None,
        bias: bool = True,
        separable: bool = False,
        resolution_scaling_factor: float | Sequence[float] | None = None,
        fno_block_precision: str = "full",
        rank: Any = 0.5,
        factorization: str | None = None,
        implementation: str = "reconstructed",
        fixed_rank_modes: Any = False,
        decomposition_kwargs: dict[str, Any] | None = None,
        init_std: float | str = "auto",
        fft_norm: str = "forward",
        device: Any = None,
        *,
        enforce_hermitian_symmetry: bool = True,
    ) -> None:
        """The last argument is that of neuraloperator's main branch. It always holds here."""
        nn.Module.__init__(self)
        self.enforce_hermitian_symmetry = enforce_hermitian_symmetry
        is_listed = isinstance(n_modes, Sequence) or getattr(n_modes, "ndim", 0) > 0
        self.order = len(n_modes) if is_listed else 1  # type: ignore[arg-type]
        self.in_channels, self.out_channels = in_channels, out_channels
        self.complex_data, self.separable = complex_data, separable
        self.fno_block_precision, self.fft_norm = fno_block_precision, fft_norm
        self.rank, self.factorization, self.implementation = rank, factorization, implementation
        self.dtype, self.device = None, device
        if lack := lacking(self):
            raise InputError(lack)
        if min(whole_number(in_channels), whole_number(out_channels)) < 1:
            raise InputError(
                f"in_channels={in_channels!r} and out_channels={out_channels!r} must be positive "
                "whole numbers"
            )
        if not isinstance(decomposition_kwargs, dict | None):
            raise InputError(f"decomposition_kwargs={decomposition_kwargs!r} must be a dict")
        if separable and in_channels != out_channels:
            raise InputError(
                f"separable=True needs as many in_channels as out_channels, not {in_channels} and "
                f"{out_channels}"
            )
        self.n_modes = n_modes
        self.max_n_modes = listed_sizes("max_n_modes", max_n_modes, self.order) or self.n_modes
        self.resolution_scaling_factor = _scaling(resolution_scaling_factor, self.order)

        std = (2 / (in_channels + out_channels)) ** 0.5 if init_std == "auto" else init_std
        if not 0 <= real_number(std) < math.inf:
            raise InputError(f"init_std={init_std!r} must be 'auto', or a number from 0 on")
        channels = [in_channels] if separable else [in_channels, out_channels]
        shape = (*channels, *self.max_n_modes)
        if isinstance(fixed_rank_modes, bool):
            fixed_rank_modes = [0] if fixed_rank_modes else None
        options = {"rank": rank, "fixed_rank_modes": fixed_rank_modes}
        self.weight = _new_weight(shape, factorization, options | (decomposition_kwargs or {}))
        self.weight.normal_(0, std)
        ones = (1,) * self.order
        self.bias = nn.Parameter(std * torch.randn(out_channels, *ones)) if bias else None
        self.to(device)

    @property
    def n_modes(self) -> list[int]:
        """The modes in use. For real data, setting the last axis to n keeps `n // 2 + 1`."""
        return self._n_modes

    @n_modes.setter
    def n_modes(self, n_modes: int | Sequence[int]) -> None:
        modes = list(check_sizes("n_modes", n_modes, self.order))
        if not self.complex_data:
            modes[-1] = modes[-1] // 2 + 1
        self._n_modes = modes

    def forward(self, x: Any, output_shape: Sequence[int] | None = None) -> Any:
        """x is `[B, in_channels, *grid]`. `output_shape` overrides the scaling factor."""
        if self._original is None:
            return self._as_constructed(x, output_shape)
        y = None
        if self._is_imitable(x, output_shape) and self._is_wanted(x):
            y = fallback.attempt(
                partial(self._result, x, None, self._on_kernels), [x], self._suits_any_cpu(x)
            )
        if y is not None:
            return y
        if output_shape is not None:
            output_shape = listed_sizes("output_shape", output_shape, self.order)
        elif self.resolution_scaling_factor is not None:
            output_shape = self._output_shape(x.shape[2:], None)
        return self._original.forward(DenseView(self), x, output_shape)

    def _as_constructed(self, x: Any, output_shape: Sequence[int] | None) -> Any:
        self._check_input(x)
        shape = self._output_shape(x.shape[2:], output_shape)
        if self._loaded_as is not None and not torch.jit.is_tracing():
            self._note_difference(x.shape[2:], shape)
        run = partial(self._result, x, shape)
        if self._is_wanted(x):
            y = fallback.attempt(partial(run, self._on_kernels), [x], self._suits_any_cpu(x))
            if y is not None:
                return y
        return run(self._with_fft, None)

    def _is_wanted(self, x: Any) -> bool:
        """The original cannot be batched, or exported for any grid, so those take the kernels."""
        if self._is_half(x):
            return True

        def is_faster(x: Any) -> bool:
            return fallback.is_transformed() or spectral_sizes.is_faster(x, self.n_modes)

        return fallback.is_wanted(x, is_faster, in_exports=True)

    def _is_half(self, x: Any) -> bool:
        """Such types `torch.fft` has only on a GPU, and only for powers of two."""
        return self.fno_block_precision != "full" or x.dtype in _HALVES

    def _suits_any_cpu(self, x: Any) -> bool:
        is_indirect = torch.compiler.is_compiling() or fallback.is_transformed()
        return self._is_half(x) or is_indirect or spectral_sizes.suits_any_cpu(x)

    def _result(self, x: Any, shape: Any, convolve: Callable[..., Any], device: str | None) -> Any:
        grid = x.shape[2:]
        x, dtype = self._prepared(x)
        weight = self._weight_in_use(grid)
        if shape is not None and (power := _NORM_POWERS[self.fft_norm]):
            weight = weight * (math.prod(grid) / max(math.prod(shape), 1)) ** power
        bias = None if self.bias is None else self.bias.flatten()
        # The kernels add a bias at frequency zero, which so few modes lack once they are shifted.
        is_apart = self._convention == "neuralop shifted" and min([3, *self.n_modes[:-1]]) < 3
        y = convolve(x, weight, None if is_apart else bias, shape, device)
        if is_apart and bias is not None:
            y = y + self.bias
        return y if y.dtype == dtype else y.to(dtype)

    def transform(self, x: Any, output_shape: Sequence[int] | None = None) -> Any:
        """A skip connection on the result's grid, resampled by neuraloperator if that differs."""
        shape = self._output_shape(x.shape[2:], output_shape)
        if shape is not None and self._original is not None and x.is_complex():
            return self._original.transform(self, x, output_shape)  # which may drop a part of x
        if shape is None or list(shape) == list(x.shape[2:]):
            return x
        try:
            from neuralop.layers.resample import resample
        except ImportError:
            raise UnsupportedError(
                "resampling a skip connection needs neuraloperator: pip install neuraloperator"
            ) from None
        return resample(x, 1.0, list(range(2, x.ndim)), output_shape=tuple(shape))

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, modes={self.n_modes}"

    def _check_input(self, x: Any) -> None:
        if not isinstance(x, torch.Tensor):
            raise InputError(f"x is a {type(x).__name__}; a module takes a torch tensor")
        if x.ndim != self.order + 2 or (
            not torch.jit.is_tracing() and x.shape[1] != self.in_channels
        ):
            raise InputError(
                f"x has shape {tuple(x.shape)}; with n_modes for {self.order} axes it must be "
                f"[batch, {self.in_channels}] and that many more"
            )
        if x.is_complex() and not self.complex_data:
            raise InputError(f"x is {x.dtype}; make the layer with complex_data=True")

    def _is_imitable(self, x: Any, output_shape: Any) -> bool:
        """Whether the kernels can do what neuraloperator does with this call."""
        if not isinstance(x, torch.Tensor) or x.dtype not in fallback.FLOATS or self.complex_data:
            return False
        if x.ndim != self.order + 2 or any(map(operator.gt, self.n_modes, self.max_n_modes)):
            return False
        shape = self._output_shape(x.shape[2:], output_shape)
        return shape is None or list(shape) == list(x.shape[2:])

    def _with_fft(self, x: Any, weight: Any, bias: Any, shape: Any, _device: None) -> Any:
        return spectral_fft.convolve(x, weight, bias, shape, self.separable)

    def _on_kernels(self, x: Any, weight: Any, bias: Any, shape: Any, device: str | None) -> Any:
        arguments = (x, weight, bias, *torch_settings(x, weight, None, shape, self.separable))
        if self._original is None:
            return spectral_conv(*arguments, device=device)[0]
        irfft_dtype = None
        if not getattr(self, "enforce_hermitian_symmetry", False):
            irfft_dtype = torch.complex64 if self.fno_block_precision == "full" else torch.complex32
        return _converted_spectral_conv(*arguments, self._convention, irfft_dtype, device=device)[0]

    def _prepared(self, x: Any) -> tuple[Any, Any]:
        """x as the kernels take it, and the result's dtype."""
        if self.fno_block_precision != "full":  # the original's bias widens its half result
            dtype = torch.float16 if self.bias is None else self.bias.dtype
            return x.half() if self.fno_block_precision == "half" else x, dtype
        if x.dtype in _HALVES and torch.is_autocast_enabled(x.device.type):
            x = x.float()
        if self.complex_data and not x.is_complex():
            x = x.to(torch.promote_types(x.dtype, torch.complex64))
        is_widened = self._original is not None and getattr(self.bias, "dtype", 0) == torch.float64
        return x, torch.float64 if is_widened else x.dtype

    def _output_shape(self, grid: Sequence[int], given: Any) -> Sequence[int] | None:
        if given is not None:
            return listed_sizes("output_shape", given, self.order)
        factors = self.resolution_scaling_factor
        if factors is None:
            return None
        sizes = map(int, grid) if torch.jit.is_tracing() else grid
        return [
            n * int(f) if f == int(f) else round(n * f) for n, f in zip(sizes, factors, strict=True)
        ]

    def _weight_in_use(self, grid: Sequence[int]) -> Any:
        """The middle of each axis, or the start of a real last one, as the original slices it."""
        weight = self.weight if isinstance(self.weight, torch.Tensor) else self.weight.to_tensor()
        for axis, (wanted, most) in enumerate(zip(self.n_modes, self.max_n_modes, strict=True)):
            if wanted == most:  # the operator drops what the grid cannot hold
                continue
            is_half, n = axis == self.order - 1 and not self.complex_data, grid[axis]
            held = n // 2 + 1 if is_half else n
            if wanted > most and held > most:
                raise InputError(
                    f"n_modes keeps {wanted} modes along axis {axis}, and the weight has {most}; "
                    "make the layer with a larger max_n_modes"
                )
            if held < wanted and not is_half:
                continue
            kept = min(wanted, most)
            weight = weight.narrow(axis - self.order, 0 if is_half else (most - kept) // 2, kept)
        return weight

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        super()._load_from_state_dict(state, prefix, *rest)
        if self._original is None and any(key.startswith(f"{prefix}weight") for key in state):
            self._loaded_as = prefix.rstrip(".") or "this SpectralConv"

    def _note_difference(self, grid: Sequence[int], shape: Sequence[int] | None) -> None:
        """Weights that neuraloperator trained mean something else here, in these cases."""
        if self.complex_data:
            case = "complex data"
        elif any(n % 2 == 1 and n > 1 for n in grid[:-1]):
            case = "an odd size along any axis but the last"
        elif shape is not None and list(shape[:-1]) != list(grid[:-1]):
            case = "resizing any axis but the last"
        else:
            return
        name, self._loaded_as = self._loaded_as, None
        _warn_of(name, case)

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Any:
        """Left to itself, `.to(torch.float32)` would discard the weight's imaginary parts."""

        def keeping_its_kind(tensor: Any) -> Any:
            with warnings.catch_warnings(action="ignore"):
                probe = fn(tensor.new_empty(0))
            if probe.is_complex() == tensor.is_complex():
                return fn(tensor)
            if probe.is_complex():
                return fn(tensor) if self.complex_data else tensor.to(probe.real)
            wide = torch.complex128 if probe.dtype == torch.float64 else torch.complex64
            return tensor.to(probe.device, wide)

        return super()._apply(keeping_its_kind, recurse)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _warn_of(name: str, case: str) -> bool:
    warnings.warn(
        f"{name} has loaded its weights and follows numpy.fft, but neuraloperator 2.0.0 places "
        f"frequencies differently with {case}. If the weights were trained there, load them into "
        "the stock model and call portable_kernels.torch.convert on that, which keeps its results",
        stacklevel=3,
    )
    return True


def lacking(layer: Any) -> str | None:
    """Why this module cannot be the layer, if there is a reason."""
    choices = {
        "fft_norm": tuple(_NORM_POWERS),
        "implementation": ("reconstructed", "factorized"),
        "fno_block_precision": ("full", "half", "mixed"),
    }
    for name, known in choices.items():
        if getattr(layer, name) not in known:
            return f"{name}={getattr(layer, name)!r} must be one of {', '.join(map(repr, known))}"
    if not 1 <= layer.order <= MOST_RANK:
        return f"n_modes has {layer.order} axes, and the kernels transform one to four"
    if layer.complex_data and layer.fno_block_precision != "full":
        return (
            f"fno_block_precision={layer.fno_block_precision!r} with complex_data=True would need "
            "complex32, which the kernels lack; use 'full'"
        )
    return None


def _scaling(factor: Any, order: int) -> list[float] | None:
    if factor is None:
        return None
    factors = list(factor) if isinstance(factor, Sequence) else [factor] * order
    if len(factors) != order or not all(0 < real_number(f) < math.inf for f in factors):
        raise InputError(
            f"resolution_scaling_factor={factor!r} must be a positive number, or one for each of "
            f"the {order} axes"
        )
    return [float(f) for f in factors]


def _new_weight(shape: tuple[int, ...], factorization: Any, options: dict[str, Any]) -> Any:
    """One of tensorly-torch's, which neuraloperator's trainers expect."""
    name = "Dense" if factorization is None else factorization
    if importlib.util.find_spec("tltorch") is None:
        if str(name).lower() == "dense":
            return _Dense(shape)
        raise UnsupportedError(
            f"factorization={name!r} needs tensorly-torch: pip install tensorly-torch"
        )
    kind = importlib.import_module("tltorch").FactorizedTensor
    try:
        return kind.new(shape, factorization=name, dtype=torch.complex64, **options)
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"factorization={name!r} with {options} failed: {error}") from error
