"""An operator's results while torch traces it, from the same function that checks a real call."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from portable_kernels.backends.arrays.operands import Operand
from portable_kernels.backends.choice import check_one_device
from portable_kernels.core.declaration import Declaration
from portable_kernels.planning.layout import Layout


class _Fake(Operand):
    """A tensor without data, whose sizes may be symbols."""

    @classmethod
    def of(cls, name: str, tensor: Any) -> "_Fake":
        dtype = str(tensor.dtype).removeprefix("torch.")
        return cls(name, "fake", tensor, Layout(tuple(tensor.shape), tensor.stride(), dtype))

    def has_shape(self, shape: Sequence[int]) -> bool:
        """True unless it is sure to differ. This adds no guard; the real call checks again."""
        differences = (a != b for a, b in zip(self.shape, shape, strict=False))
        return len(shape) == len(self.shape) and not any(map(statically_known_true, differences))

    def like(
        self,
        shape: Iterable[int] | None = None,
        dtype: str | None = None,
        order: Iterable[int] | None = None,
    ) -> Operand:
        x, kind = self.array, getattr(torch, dtype or self.dtype)
        if shape is None:
            return self.of(self.name, _compacted(x, kind))
        sizes = tuple(shape)
        if order is None:
            return self.of(self.name, x.new_empty(sizes, dtype=kind))
        strides, step = [0] * len(sizes), 1
        for axis in reversed(list(order)):
            strides[axis], step = step, step * torch.sym_max(sizes[axis], 1)
        return self.of(self.name, x.new_empty_strided(sizes, strides, dtype=kind))


def _compacted(x: Any, dtype: Any) -> Any:
    """A tensor without gaps whose axes lie in memory as those of x do."""
    result = x.new_empty(x.shape, dtype=dtype)
    # These usual cases add no guard on the sizes, and work for sizes that depend on data.
    is_packed = (a == b for a, b in zip(result.stride(), x.stride(), strict=True))
    is_ordered = (outer >= inner for outer, inner in pairwise(x.stride()))
    if all(map(statically_known_true, is_packed)) or all(map(statically_known_true, is_ordered)):
        return result
    strides = Layout(x.shape, x.stride(), "").compacted().strides
    return x.new_empty_strided(x.shape, strides, dtype=dtype)


def results(
    declaration: Declaration, tensors: Sequence[Any], settings: Sequence[Any]
) -> dict[str, Any]:
    """The outputs that the call has, with the strides that the kernels' own have."""
    # One meta tensor is enough to come here, and the others' results would be real.
    check_one_device(dict(zip(declaration.names, tensors, strict=False)))
    operands = [
        tensor if tensor is None or parameter.holds == "raw" else _Fake.of(parameter.name, tensor)
        for parameter, tensor in zip(declaration.arrays, tensors, strict=True)
    ]
    call = declaration.check(operands, settings)
    return {name: output.array for name, output in call.outputs.items()}
