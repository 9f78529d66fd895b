"""RMS norm, layer norm and mean-variance normalisation."""

# These attach their rules to the operators.
from portable_kernels.ops.norm import batching, second_derivatives  # noqa: F401
