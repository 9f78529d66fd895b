"""Fast, exact kernels for any OpenCL device, behind one Python API.

Importing this package touches no driver: devices are found on first use.
"""

from portable_kernels.core.registry import plan
from portable_kernels.core.tune import tune
from portable_kernels.device import libraries as _libraries
from portable_kernels.device.discovery import Device, devices
from portable_kernels.errors import ConvergenceError, DeviceError, Error, InputError
from portable_kernels.planning.layout import Spec
from portable_kernels.planning.plan import Plan
from portable_kernels.transfer import to_device, to_numpy

# isort: off
# Importing a family registers its operators, and the commands list them in this order.
from portable_kernels.ops.norm.api import (
    add_layer_norm,
    add_rms_norm,
    group_norm,
    layer_norm,
    mvn,
    rms_norm,
    rms_norm_quant,
)
from portable_kernels.ops.roi_align.api import roi_align
from portable_kernels.ops.spectral.api import spectral_conv
from portable_kernels.ops.complex_conv.api import (
    complex_conv1d,
    complex_conv2d,
    complex_conv3d,
    complex_conv_transpose1d,
    complex_conv_transpose2d,
    complex_conv_transpose3d,
)
from portable_kernels.ops.fem.api import ElementOperator, GridElasticity, MeshElasticity
from portable_kernels.ops.fem import functional as _functional  # noqa: F401
from portable_kernels.tuning.workload import record

_libraries.install_dpctl_hook()

__version__ = "0.1.0"

__all__ = [
    "ConvergenceError",
    "Device",
    "DeviceError",
    "ElementOperator",
    "Error",
    "GridElasticity",
    "InputError",
    "MeshElasticity",
    "Plan",
    "Spec",
    "add_layer_norm",
    "add_rms_norm",
    "complex_conv1d",
    "complex_conv2d",
    "complex_conv3d",
    "complex_conv_transpose1d",
    "complex_conv_transpose2d",
    "complex_conv_transpose3d",
    "devices",
    "group_norm",
    "layer_norm",
    "mvn",
    "plan",
    "record",
    "rms_norm",
    "rms_norm_quant",
    "roi_align",
    "spectral_conv",
    "to_device",
    "to_numpy",
    "tune",
]
