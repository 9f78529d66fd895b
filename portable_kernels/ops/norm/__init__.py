"""RMS, layer and group norm and mean-variance normalisation, with the steps around them."""

# isort: off
# The commands list the operators in this order. The others attach their rules to them.
from portable_kernels.ops.norm import op, fused, batching, second_derivatives  # noqa: F401
