"""PyTorch modules on the library's kernels, and `convert`, which puts them into a model.

Importing this package registers the operators as `torch.ops.portable_kernels`.
"""

import importlib as _importlib
import typing as _typing

try:
    import torch as _torch  # noqa: F401
except ImportError as _error:
    raise ImportError(
        f'portable_kernels.torch needs PyTorch ({_error}); pip install "portable-kernels[torch]"'
    ) from _error

from portable_kernels.core.tensors import custom_op as _custom_op  # noqa: F401
from portable_kernels.torch import corner_ops as _corner_ops  # noqa: F401
from portable_kernels.torch import spectral_ops as _spectral_ops  # noqa: F401

# isort: split
from portable_kernels.torch import flops as _flops  # noqa: F401
from portable_kernels.torch.complex_conv import (
    ComplexConv1d,
    ComplexConv2d,
    ComplexConv3d,
    ComplexConvTranspose1d,
    ComplexConvTranspose2d,
    ComplexConvTranspose3d,
    PairedConv2d,
)
from portable_kernels.torch.conversion.models import convert, explain, revert
from portable_kernels.torch.group_norm import (
    GroupNorm,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
)
from portable_kernels.torch.norm import MVN, LayerNorm, RMSNorm

if _typing.TYPE_CHECKING:
    from portable_kernels.torch.roi_align import MultiScaleRoIAlign, RoIAlign
    from portable_kernels.torch.spectral import SpectralConv

__all__ = [
    "MVN",
    "ComplexConv1d",
    "ComplexConv2d",
    "ComplexConv3d",
    "ComplexConvTranspose1d",
    "ComplexConvTranspose2d",
    "ComplexConvTranspose3d",
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LayerNorm",
    "MultiScaleRoIAlign",
    "PairedConv2d",
    "RMSNorm",
    "RoIAlign",
    "SpectralConv",
    "convert",
    "explain",
    "revert",
]

_LATER = {"RoIAlign": "roi_align", "MultiScaleRoIAlign": "roi_align", "SpectralConv": "spectral"}


def __getattr__(name: str) -> _typing.Any:
    """These import torchvision or neuraloperator, which takes seconds, only when asked for."""
    if name not in _LATER:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_importlib.import_module(f"{__name__}.{_LATER[name]}"), name)
