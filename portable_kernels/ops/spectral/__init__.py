"""The spectral convolution of Fourier neural operators."""

# These attach their rules to the operators.
from portable_kernels.ops.spectral import batching, gradients  # noqa: F401
