"""Matrix-free finite element products, on any mesh and on a grid of cubes."""

# These attach their rules to the operators.
from portable_kernels.ops.fem import batching, gradients  # noqa: F401
