"""roi_align, on one feature map or on a pyramid of them."""

# These attach their rules to the operators.
from portable_kernels.ops.roi_align import batching, second_derivatives  # noqa: F401
