"""What NVIDIA's OpenCL compiler cannot be asked for is written into its PTX."""

import re

from portable_kernels.errors import DeviceError
from portable_kernels.planning.program import Program

_HIDDEN = b"trap; // sm_90a: "  # as in cl/prelude/wgmma_ptx.cl


def edited(ptx: bytes, program: Program) -> bytes:
    """The binary as the program wants it. Most are left as they are."""
    if program.registers:  # the build option is ignored by kernels that require a work-group size
        ptx = ptx.replace(b"\n.reqntid ", b"\n.maxnreg %d\n.reqntid " % program.registers)
    if program.for_hopper:
        ptx, targets = re.subn(rb"(?m)^\.target sm_90a?\b", b".target sm_90a", ptx)
        if targets != 1 or _HIDDEN not in ptx:
            raise DeviceError(
                "this driver's PTX cannot be given Hopper's matrix instructions; pass "
                "config={'warp_groups': False}, or to spectral_conv {'matrix_units': False}"
            )
        ptx = ptx.replace(_HIDDEN, b"")
    return ptx
