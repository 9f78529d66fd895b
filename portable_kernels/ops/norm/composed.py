"""Each normalisation in the terms of `fused_norm`, and that one composed of torch's operators."""

from collections.abc import Mapping
from typing import Any

from portable_kernels.ops.norm.fused import SETTINGS

_DEFAULTS = {"axis": -1, "axes": None, "eps_mode": "inside_sqrt", "normalize_variance": True}


def fused_settings(op: str, call: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `fused_norm` for the arguments of another operator, or of its backward pass."""
    values = {**_DEFAULTS, "weight_offset": 0.0, "centre": "rms" not in op, **call}
    return {name: values[name] for name in SETTINGS}


def widened(tensor: Any) -> Any:
    """In the type of the kernels' arithmetic."""
    return tensor.float() if tensor.element_size() < 4 else tensor


def fused_norm(arrays: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
    """The result, not yet rounded, for those arrays that a call has."""
    y, axes = widened(arrays["x"]), settings["axes"]
    axes = list(range(settings["axis"] % y.ndim, y.ndim) if axes is None else axes)

    def mean(tensor: Any) -> Any:
        return tensor.mean(axes, keepdim=True) if axes else tensor  # torch takes none for all

    if settings["centre"]:
        y = y - mean(y)
    if settings["normalize_variance"]:
        is_inside, square = settings["eps_mode"] == "inside_sqrt", mean(y * y)
        if is_inside:
            y = y * (square + settings["eps"]).rsqrt()
        else:  # the root has no derivative at zero
            root = square.masked_fill(square == 0, 1).sqrt().masked_fill(square == 0, 0)
            y = y / (root + settings["eps"])
    for name, array in arrays.items():
        own = array.to(y.dtype)
        if name in ("weight", "scale"):
            y = y * (own + (1 if name == "scale" else settings["weight_offset"]))
        elif name in ("bias", "shift"):
            y = y + own
        elif name == "gate":
            y = y * own * own.sigmoid()
    return y


def group_norm(arrays: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
    """The same for `group_norm`."""
    x, groups = arrays["x"], settings["groups"]
    parts = (groups, x.shape[1] // groups)
    grouped = {
        name: own.reshape(*parts, *[1] * (x.ndim - 2))
        for name, own in arrays.items()
        if name != "x"
    }
    own = fused_settings("group_norm", {"eps": settings["eps"], "axis": 2})
    y = fused_norm({"x": x.unflatten(1, parts), **grouped}, own).flatten(1, 2)
    return y * y.sigmoid() if settings["activation"] else y
