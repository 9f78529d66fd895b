"""Torch's current stream on a GPU, with memory from torch's allocator."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from portable_kernels.backends.arrays import torch_arrays
from portable_kernels.backends.arrays.operands import Operand
from portable_kernels.backends.bound_call import Allocator, BoundCall, DirectCall
from portable_kernels.backends.request import Request
from portable_kernels.backends.stream import Block, Stream
from portable_kernels.backends.target import Compiler, Prepare
from portable_kernels.planning.plan import LaunchSizes

_REMEMBERED_BLOCKS = 8


class TorchStream(Stream):
    """Whichever stream is current on one device.

    Streams are in order, and torch reuses freed memory only on the stream that it was allocated
    on. So nothing has to be waited for or kept alive.
    """

    def __init__(self, compiler: Compiler, device: Any, current: Callable[[], Any]) -> None:
        super().__init__(compiler)
        self.device = device
        self.current = current
        """Gives the current stream, as this device's kernels take it."""

    def allocator(self, dtype: str) -> Allocator:
        """That of new tensors."""
        return torch_arrays.allocator(dtype, self.device)

    def bind(self, request: Request, prepare: Prepare, passed: Sequence[str]) -> BoundCall | None:
        if any(operand.kind not in ("cuda", "xpu") for operand in request.operands.values()):
            return None
        return TensorCall(self, prepare(request.layouts, False), request, passed)

    def allocate(self, size: int) -> Block:
        memory = torch.empty(size, dtype=torch.uint8, device=self.device)
        return Block(memory, memory.data_ptr())

    def new_array(self, output: Operand) -> Any:
        return self.allocator(output.dtype)(output.shape, output.layout.strides)()

    def span(self, array: Any, address: int, size: int) -> Block:
        storage = array.untyped_storage()
        memory = self.allocate(0).owner.set_(storage, address - storage.data_ptr(), (size,))
        return Block(memory, address)

    def write(self, block: Block, data: NDArray[np.uint8], *, fresh: bool = True) -> None:
        block.owner.copy_(torch.from_numpy(data))

    def read(self, block: Block, data: NDArray[np.uint8]) -> None:
        torch.from_numpy(data).copy_(block.owner)

    def copy(self, target: Block, source: Block, size: int) -> None:
        target.owner.copy_(source.owner)

    def launch(self, bound: Any, arrays: Mapping[str, int]) -> None:
        bound.launch(self.current(), arrays)

    def finish(self, used: Sequence[Any]) -> None:
        pass


class TensorCall(DirectCall):
    """A repeated call on a GPU's tensors."""

    is_on_host = False

    def __init__(
        self, stream: TorchStream, bound: Any, request: Request, passed: Sequence[str]
    ) -> None:
        super().__init__(bound, request, passed)
        self.address_of = torch_arrays.address
        self.allocators = {key: stream.allocator(dtype) for key, dtype in self._dtypes.items()}
        self._new_block = lru_cache(_REMEMBERED_BLOCKS)(stream.allocator("uint8"))
        launch, current = bound.launch, stream.current
        self.launch = lambda arrays, launches: launch(current(), arrays, launches)

    def launch_with_scratch(
        self, arrays: dict[str, int], launches: Sequence[LaunchSizes], scratch: Sequence[int]
    ) -> None:
        block = self._new_block(scratch[-1:], (1,))()
        start = block.data_ptr()
        for name, offset in zip(self._scratch, scratch):
            arrays[name] = start + offset
        self.launch(arrays, launches)
