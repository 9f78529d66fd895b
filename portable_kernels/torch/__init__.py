"""PyTorch modules on the library's kernels, and `convert`, which puts them into a model.

Importing this package registers the operators as `torch.ops.portable_kernels`.
"""

try:
    import torch as _torch  # noqa: F401
except ImportError as _error:
    raise ImportError(
        f"portable_kernels.torch needs PyTorch ({_error}); pip install 'portable-kernels[torch]'"
    ) from _error

from portable_kernels.torch.conversion import convert
from portable_kernels.torch.norm import MVN, LayerNorm, RMSNorm

__all__ = ["MVN", "LayerNorm", "RMSNorm", "convert"]
