"""The complex convolution, as one implicit product of complex matrices."""

# These attach their rules to the operators.
from portable_kernels.ops.complex_conv import batching, second_derivatives  # noqa: F401
