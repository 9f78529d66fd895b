"""Puts the library's modules into a model, takes them out again, and tells what it did."""

import importlib
import sys
import warnings
from collections.abc import Iterable, Iterator
from types import MethodType
from typing import Any, NamedTuple, TypeVar

from torch import nn
from torch.nn.utils import parametrize

from portable_kernels.errors import InputError, check_among
from portable_kernels.torch import derived
from portable_kernels.torch.fusion.block import fused_class

Model = TypeVar("Model")

_KINDS = {
    "norm": None,
    "roi_align": "torchvision.ops",
    "spectral": None,
    "complex_conv": None,
}
"""Each names a module beside this one, and any slow import without which no such layer exists."""


class Row(NamedTuple):
    """A layer of a kind that the library knows."""

    name: str
    kind: str
    converted: bool
    reason: str
    """Why it is not converted. Empty if it is."""


class Explanation(tuple[Row, ...]):
    """Rows that print as a table."""

    def __repr__(self) -> str:
        if not self:
            return "The model has no layer of a kind that portable-kernels knows."
        rows = [
            (r.name or "(model)", r.kind, "yes" if r.converted else "no", r.reason) for r in self
        ]
        lines = [Row._fields, *rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


class _Finding(NamedTuple):
    row: Row
    layer: Any
    family: Any
    replacement: type | None = None


def convert(model: Model, *, only: str | Iterable[str] | None = None) -> Model:
    """Swaps, in place, every layer that a module of this package replaces, and returns the model.

    `only` limits that to some of "norm", "roi_align", "spectral" and "complex_conv". A layer stays
    the same object, so its parameters, its hooks and every reference to it hold.
    """
    kinds = list(_KINDS if only is None else only if _is_several(only) else [only])
    for kind in kinds:
        check_among("an entry of only", kind, list(_KINDS))
    findings = list(_survey(model, kinds))
    for _, layer, family, replacement in findings:
        if replacement:
            kept = _kept_forwards(layer)
            family.adopt(layer, original := _own_class(type(layer)))
            if type(layer).__module__.startswith("torch.nn."):
                # By this torch.fx knows a leaf, and the leaves decide the names of a graph's nodes.
                layer.__module__ = original.__module__
            _change_class(layer, replacement, kept)
    if "norm" in kinds:
        _fuse_blocks(model)
    if not any(finding.replacement or finding.row.converted for finding in findings):
        advice = "portable_kernels.torch.explain(model) says why"
        if not findings:
            advice = f"the model has no layer of the kinds {kinds}"
        warnings.warn(f"convert converted nothing: {advice}", stacklevel=2)
    return model


def revert(model: Model) -> Model:
    """Gives each converted layer its original class again, in place, and returns the model."""
    for row, layer, family, _ in list(_survey(model, _KINDS)):
        kind, kept = _own_class(type(layer)), _kept_forwards(layer)
        is_own = row.converted and (derived.original_of(kind) or kind in family.OWN)
        if is_own and (original := family.release(layer)):
            vars(layer).pop("__module__", None)
            _change_class(layer, original, kept)
    for block in model.modules():  # type: ignore[attr-defined]
        if original := derived.original_of(_own_class(type(block))):
            _change_class(block, original, _kept_forwards(block))
    return model


def explain(model: Any) -> Explanation:
    """A row for each layer of a kind that the library knows, converted or not."""
    return Explanation(finding.row for finding in _survey(model, _KINDS))


def _fuse_blocks(model: Any) -> None:
    """Gives the layers around the norms a `forward` that fuses them with their neighbours."""
    for block in model.modules():
        kind, kept = _own_class(type(block)), _kept_forwards(block)
        is_free = block._modules and (kept or "forward" not in vars(block))
        if is_free and (fused := fused_class(block, derived.original_of(kind) or kind)):
            _change_class(block, fused, kept)


def _is_several(only: Any) -> bool:
    return isinstance(only, Iterable) and not isinstance(only, str)


def _survey(model: Any, kinds: Iterable[Any]) -> Iterator[_Finding]:
    if not isinstance(model, nn.Module):
        raise InputError(f"model is a {type(model).__name__}; pass a torch.nn.Module")
    families = {
        kind: importlib.import_module(f"{__package__}.{kind}")
        for kind in kinds
        if not _KINDS[kind] or {_KINDS[kind], f"portable_kernels.torch.{kind}"} & sys.modules.keys()
    }
    for name, layer in model.named_modules():
        for kind, family in families.items():
            if isinstance(layer, family.OWN):
                yield _Finding(Row(name, kind, True, ""), layer, family)
            elif isinstance(found := family.replacement(layer, _own_class(type(layer))), str):
                yield _Finding(Row(name, kind, False, found), layer, family)
            elif found and "forward" in vars(layer) and not _kept_forwards(layer):
                yield _Finding(Row(name, kind, False, "its forward was replaced"), layer, family)
            elif found:
                row = Row(name, kind, False, "convert has not been called for it")
                yield _Finding(row, layer, family, found)


def _wrapped_class(kind: type) -> type | None:
    """The base of a class that parametrisation or `fully_shard` has made for one layer."""
    sharded = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", None)
    is_made = kind.__module__ == parametrize.__name__ or kind.__bases__[0] is sharded
    return kind.__bases__[-1] if is_made and issubclass(kind.__bases__[-1], nn.Module) else None


def _own_class(kind: type) -> type:
    """A layer's class without such wrappers."""
    return _own_class(wrapped) if (wrapped := _wrapped_class(kind)) else kind


def _rebased(kind: type, own: type) -> type:
    """The same wrappers around another class."""
    if not (wrapped := _wrapped_class(kind)):
        return own
    return type(kind.__name__, (*kind.__bases__[:-1], _rebased(wrapped, own)), dict(vars(kind)))


def _kept_forwards(layer: Any) -> list[str]:
    """The attributes that hold its class's `forward`, as accelerate's hooks keep and call it."""
    return [
        name
        for name, value in vars(layer).items()
        if isinstance(value, MethodType) and value == _class_forward(layer)
    ]


def _class_forward(layer: Any) -> Any:
    owner = next(kind for kind in type(layer).__mro__ if "forward" in vars(kind))
    return vars(owner)["forward"].__get__(layer, type(layer))


def _change_class(layer: Any, own: type, kept_forwards: Iterable[str]) -> None:
    layer.__class__ = _rebased(type(layer), own)
    vars(layer).update(dict.fromkeys(kept_forwards, _class_forward(layer)))
