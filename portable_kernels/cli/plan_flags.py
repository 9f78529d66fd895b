"""The options that `portable-kernels plan` gets from the operators, and the call that they give.

An operator's `flags` function has a keyword for each option. Without one, its settings are the
options, and its first case gives the shapes of its arrays.
"""

import inspect
import types
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

import typer

from portable_kernels.core import registry
from portable_kernels.core.case import Shape, StandIns
from portable_kernels.core.operator import Operator
from portable_kernels.errors import InputError
from portable_kernels.planning.layout import Spec


class _Flag(NamedTuple):
    types: tuple[Any, ...]
    default: Any
    help: str


def _flags_of(op: Operator) -> dict[str, _Flag]:
    parameters = inspect.signature(op.flags or op.declaration.function, eval_str=True).parameters
    skipped = 3 if op.flags else len(op.declaration.arrays)
    flags = {}
    for parameter in list(parameters.values())[skipped:]:
        kind, text = parameter.annotation, ""
        if get_origin(kind) is Annotated:
            kind, text = get_args(kind)
        kinds = get_args(kind) if get_origin(kind) in (Union, types.UnionType) else (kind,)
        flags[parameter.name] = _Flag(kinds, parameter.default, text)
    return flags


def _takers() -> dict[str, dict[str, _Flag]]:
    """For each option, the operators that take it."""
    takers: dict[str, dict[str, _Flag]] = {}
    for op in registry.operators().values():
        for name, flag in _flags_of(op).items():
            takers.setdefault(name, {})[op.name] = flag
    return takers


def parameters() -> list[inspect.Parameter]:
    """One for each option, as typer reads them. All but the switches are text."""
    found = []
    for name, takers in _takers().items():
        first, option = next(iter(takers.values())), _option(name)
        text = ": ".join(filter(None, (", ".join(takers), first.help))) + "."
        is_switch = all(bool in flag.types for flag in takers.values())
        if is_switch and first.default is not False:
            option += f"/--no-{option[2:]}"
        kind = bool | None if is_switch else str | None
        annotation = Annotated[kind, typer.Option(option, help=text)]  # type: ignore[valid-type]
        keyword = inspect.Parameter.KEYWORD_ONLY
        found.append(inspect.Parameter(name, keyword, default=None, annotation=annotation))
    return found


def stand_ins(
    op: Operator, shape: Shape, dtype: str, backward: bool, options: Mapping[str, Any]
) -> StandIns:
    """The arguments of the operator, or of its backward pass."""
    own, keywords = _flags_of(op), {}
    for name, text in options.items():
        if text is not None and name not in own:
            *others, last = _takers()[name]
            takers = f"{', '.join(others)} and {last}" if others else last
            raise InputError(f"{_option(name)} is for {takers}")
        if text is not None:
            keywords[name] = _parse(_option(name), text, own[name].types)
    if op.flags:
        return op.flags(shape, dtype, backward, **keywords)
    for name, flag in own.items():
        if flag.default is inspect.Parameter.empty and Sequence[int] in flag.types:
            keywords.setdefault(name, (-1,))  # axes, of which the last is the likeliest
    case = registry.cases_of([op.name], typical=False, backward=backward)[0]
    try:
        return [Spec(sizes, dtype) for sizes in case.shapes(shape, keywords)], keywords
    except IndexError:
        raise InputError(f"--shape has too few sizes for {op.name}") from None


def numbers(option: str, text: str) -> Shape:
    """Whole numbers, as in 8,4096 or 8x4096."""
    try:
        return tuple(map(int, text.strip("()[], ").lower().replace("x", ",").split(",")))
    except ValueError:
        raise InputError(f"{option} {text!r} must be whole numbers with commas between") from None


def _parse(option: str, text: str | bool, kinds: Sequence[Any]) -> Any:
    if isinstance(text, bool) or (str in kinds and (text.isalpha() or Sequence[int] not in kinds)):
        return text
    if Sequence[int] in kinds:
        return numbers(option, text)
    try:
        if Sequence[float] in kinds:
            return tuple(map(float, text.split(",")))
        return float(text) if float in kinds else int(text)
    except ValueError:
        wanted = "a whole number" if int in kinds else "a number"
        raise InputError(f"{option} {text!r} must be {wanted}") from None


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")
