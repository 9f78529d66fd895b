"""Reads a problem file into its schema, with messages that name the entry at fault."""

import codecs
import contextlib
import difflib
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import msgspec
import numpy as np

from portable_kernels.errors import InputError
from portable_kernels.topopt.io.schema import (
    LATER_KEYS,
    VERSION,
    Box,
    Count,
    Cylinder,
    ProblemFile,
    Sphere,
)

_SHAPES = {"box": Box, "cylinder": Cylinder, "sphere": Sphere}


def read(source: Path | Mapping[str, Any]) -> ProblemFile:
    """Raises `InputError` for the first key that is unknown, missing or wrong.

    A mapping stands for a file's tables, and is of the latest version unless it names another.
    """
    document = _parse(source) if isinstance(source, Path) else {"version": VERSION} | _plain(source)
    version = document.get("version")
    if fits(version, Count) and document["version"] > VERSION:
        raise InputError(
            f"it is of version {version:g}, and this release reads up to version {VERSION}; "
            "upgrade portable-kernels"
        )
    try:
        file = msgspec.convert(document, ProblemFile)
    except msgspec.ValidationError:
        raise InputError(next(_faults(document, ProblemFile, ""))) from None
    if file.version == 1 and (later := next(_later_keys(document), None)):
        if version is not None:
            raise InputError(
                f"{later} needs version = 2 at the top of the file. There, volume_fraction is a "
                "share of the domain without its voids"
            )
        file.version = VERSION
    return file


def _plain(value: Any) -> Any:
    """With lists and Python's numbers for NumPy's."""
    if isinstance(value, Mapping):
        return {
            key: item if key == "start" and np.ndim(item) > 1 else _plain(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _later_keys(document: dict[str, Any]) -> Iterator[str]:
    """The keys that version 1 lacks."""
    for name, keys in LATER_KEYS.items():
        tables = document.get(name, []) if name else document
        for number, table in enumerate(tables if isinstance(tables, list) else [tables], 1):
            label = (
                f"[{name}]" if table is tables else label_of(name, number, table.get("name", ""))
            )
            yield from (f"{label}: {key}" if name else key for key in keys if key in table)


def _parse(path: Path) -> dict[str, Any]:
    """Bytes that are not Unicode are replaced, since they do no harm in a comment or a name."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}") from None
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    try:
        return tomllib.loads(text)
    except ValueError as error:
        place = re.search(r"\(at line (\d+), column \d+\)$", str(error))
        line = text.split("\n")[int(place[1]) - 1].rstrip("\r") if place else ""
        quoted = f" in {_spell(line)}" if line else ""
        raise InputError(f"it is not valid TOML: {error}{quoted}") from None


def _faults(table: dict[str, Any], struct: Any, label: str) -> Iterator[str]:
    """What is wrong in a table, in the file's words where msgspec would name Python's types."""
    fields = {field.name: field for field in msgspec.structs.fields(struct)}
    prefix = f"{label}: " if label else ""
    for key in table:
        if key not in fields:
            yield f"{prefix}unknown key {key!r}; {suggestion(key, fields)}"
    for key, field in fields.items():
        value, kind = table.get(key), field.type
        if fits(value, kind) or (key not in table and not field.required):
            continue
        if get_origin(kind) is list:
            if not fits(value, list[dict[str, Any]]):
                yield f"each {key} must be under a heading [[{key}]], in double brackets"
            for number, entry in enumerate(table[key], 1):
                entry_label = label_of(key, number, entry.get("name", ""))
                yield from _faults(entry, get_args(kind)[0], entry_label)
        elif isinstance(kind, type):
            if not isinstance(value, dict | None):
                yield f"{key} must be one table, under the heading [{key}]"
            yield from _faults(value or {}, kind, f"[{key}]")
        elif key in _SHAPES and isinstance(value, dict):
            yield from _faults(value, _SHAPES[key], f"{label}, {key}")
        elif key in table:
            yield f"{prefix}{key} = {_spell(value)} must be {description(kind)}"
        else:
            yield f"{prefix}{key} is missing; it must be {description(kind)}"


def fits(value: object, kind: Any) -> bool:
    """Whether a type of the schema takes the value."""
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return False
    return True


def description(kind: Any) -> str:
    """What a type of the schema takes, whether it is optional or not."""
    annotated = kind if get_origin(kind) is Annotated else get_args(kind)[0]
    return str(annotated.__metadata__[-1].description)


@contextlib.contextmanager
def naming(label: object) -> Iterator[None]:
    """Puts the name of a file or an entry in front of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{label}: {error}") from None


def label_of(key: str, number: int, name: object) -> str:
    """How messages call an entry in double brackets."""
    return f"[[{key}]] {number}" if name == "" else f"[[{key}]] {number} ({str(name)!r})"


def suggestion(word: str, known: Collection[str]) -> str:
    """Names the likeliest of the known words, or else all of them."""
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"use one of {', '.join(known)}"


def _spell(value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
