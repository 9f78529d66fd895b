"""Each normalisation in the terms of `fused_norm`, for the rules that they all share."""

from collections.abc import Mapping
from typing import Any

from portable_kernels.ops.norm import fused, op

ROW_NORMS = [op.rms_norm, op.add_rms_norm, op.layer_norm, op.mvn]
ROW_NORMS += [fused.fused_norm, fused.add_layer_norm]
_DEFAULTS = {"axis": -1, "axes": None, "eps_mode": "inside_sqrt", "normalize_variance": True}


def fused_settings(operator: str, call: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `fused_norm` for the arguments of another operator, or of its backward pass."""
    values = {**_DEFAULTS, "weight_offset": 0.0, "centre": "rms" not in operator, **call}
    return {name: values[name] for name in fused.SETTINGS}


def widened(tensor: Any) -> Any:
    """In the type of the kernels' arithmetic."""
    return tensor.float() if tensor.element_size() < 4 else tensor
