"""An operator's tables as tensors. They are copied outside of whatever traces the call."""

from typing import Any

import torch

from portable_kernels.backends.tables import Table
from portable_kernels.errors import UnsupportedError


def tensor_of(table: Table | None, device: Any) -> Any:
    """The table on this device."""
    if table is None:
        return None
    if device in table.tensors:
        return table.tensors[device]
    if torch.compiler.is_dynamo_compiling():
        return getattr(table.traced, _prepare(table.serial, str(device)))
    if torch.compiler.is_compiling():
        return torch.from_numpy(table.array).to(device)
    tensor = getattr(table.traced, str(device), None)
    tensor = _upload(table, device) if tensor is None else tensor
    if type(tensor) is torch.Tensor and not torch._C._are_functorch_transforms_active():
        table.tensors[device] = tensor
    return tensor


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _prepare(serial: str, device: str) -> str:
    """Runs as the graph is made. Traced, the copy would be part of every call, or exported empty.

    It may not change `tensors`, which the graph's guards have seen.
    """
    table: Any = Table.by_serial[serial]()
    if not hasattr(table.traced, device):
        setattr(table.traced, device, _upload(table, torch.device(device)))
    return device


def _upload(table: Table, device: Any) -> Any:
    """A tensor that a later call may save for its backward pass."""
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise UnsupportedError(
            "an operator's first call on a GPU copies its tables there, which a CUDA graph cannot "
            "capture; make the same call once before the capture"
        )
    trace = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)
    try:
        with torch.inference_mode(False):
            return torch.from_numpy(table.array).to(device)
    finally:
        torch._C._set_tracing_state(trace)
