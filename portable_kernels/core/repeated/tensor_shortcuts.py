"""What is particular to a shortcut for tensors: torch's guards, storages and autograd."""

import itertools
from copy import deepcopy

import torch

from portable_kernels.backends.arrays import torch_internals, torch_storages
from portable_kernels.core import placement
from portable_kernels.core.repeated.shortcuts import ShortcutWriter


class TensorShortcutWriter(ShortcutWriter):
    """Writes a shortcut for plain tensors that nothing traces."""

    absent_result = "_0.new_empty(0)"

    def mismatches(self) -> list[str]:
        example, count = self._example, len(self._named)
        lists = [
            [None if varies else size for size, varies in zip(own, flags, strict=True)]
            for own, flags in zip(example.lists, self._is_varying(), strict=True)
        ]
        places = self._given.values()
        are_alike = torch_internals.tensor_guard(
            [example.arrays[k] for k in places],
            [lists[k] for k in places],
            [lists[count + k] for k in places],
        )
        return [
            f"{self._name(torch.compiler.is_dynamo_compiling)}()",
            f"not {self._name(are_alike)}({', '.join(self._given)})",
            f"{self._name(torch_internals.has_mode_or_tangents)}()",
        ]

    def unchecked_lists(self) -> dict[int, str]:
        varying, count = list(map(any, self._is_varying())), len(self._named)
        shapes = {k: f"{name}.shape" for name, k in self._given.items()}
        strides = {count + k: f"{name}.stride()" for name, k in self._given.items()}
        return {place: text for place, text in (shapes | strides).items() if varying[place]}

    def address(self, name: str) -> str:
        return f"{name}.data_ptr()"

    def before_launch(self) -> list[str]:
        tensors = self._example.arrays
        too_small = [
            f"not _at_{name} or {name}.storage_offset() * {tensors[k].itemsize} + _spans[{k}] > "
            f"{name}.untyped_storage().nbytes()"
            for name, k in self._given.items()
        ]
        lines = [self._unless(too_small)]
        if torch_internals.any_requires_grad(*tensors):
            lines.append(f"if {self._name(torch.is_grad_enabled)}(): return {self._recorded()}")
        if self._call.is_on_host:
            kept, drop_grown = map(self._name, (torch_storages.kept, torch_storages.drop_grown))
            lines.append(f"if {kept}: {drop_grown}()")
        return lines

    def _is_varying(self) -> list[list[bool]]:
        """For each of the example's lists, which of its sizes are."""
        places, varying = itertools.count(), self._example.varying
        return [[next(places) in varying for _ in own] for own in self._example.lists]

    def _recorded(self) -> str:
        """The call as an `autograd.Function`, whose forward pass is the rest of this shortcut."""
        arrays = ", ".join(name for name, _ in self._named)
        others = (*deepcopy(self._example.settings), placement.encode(*self._example.place))
        record = self._name(self._declaration.custom_op.record)
        return f"{record}({arrays}, (_run, ({self._checked()}), {self._name(others)}))"
