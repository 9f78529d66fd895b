"""Profiles in users' files: a bare one, a report of `check`, or the JSON of `info`."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, get_args

from portable_kernels.device.profile import (
    FORMAT_VERSION,
    INTEL_LARGE_BUFFERS,
    Kind,
    Profile,
    Subgroups,
    Vendor,
)
from portable_kernels.errors import InputError

_LARGEST_FILE = 2**24
TARGET_NAME = re.compile(r"\w[\w.-]{0,39}", re.ASCII)

_Rule = tuple[Callable[[Any], object], str]


def _between(least: int, most: int) -> _Rule:
    return lambda n: type(n) is int and least <= n <= most, f"a whole number from {least} to {most}"


def _one_of(*known: object) -> _Rule:
    def is_known(value: object) -> bool:
        return any(type(value) is type(k) and value == k for k in known)

    return is_known, f"one of {', '.join(map(json.dumps, known))}"


def _list_of(*known: int) -> _Rule:
    is_known, text = _one_of(*known)
    return lambda v: isinstance(v, list) and all(map(is_known, v)), f"a list, each entry {text}"


# Some of these reach a compiler's command line, so none is free text but the name.
_RULES: dict[str, _Rule] = {
    "name": (lambda text: isinstance(text, str) and text.isprintable(), "a line of text"),
    "vendor": _one_of(*get_args(Vendor)),
    "kind": _one_of(*get_args(Kind)),
    "subgroups": _one_of(*get_args(Subgroups)),
    "compute_units": _between(1, 2**16),
    "max_group_size": _between(1, 2**20),
    "local_memory": _between(2**10, 2**32),
    "max_allocation": _between(2**20, 2**62),
    "compute_capability": _between(0, 999),
    "subgroup_sizes": (_list_of(*(2**k for k in range(21)))[0], "a list of powers of two"),
    "block_io": _list_of(2, 4, 8),
    "vector_bytes": _one_of(16, 32, 64, 128, 256),
    "subgroup_standard": _one_of("CL1.2", "CL2.0", "CL3.0"),
    "build_options": _one_of("", "-cl-opt-disable -DUNOPTIMISED"),
    "large_buffer_option": _one_of("", INTEL_LARGE_BUFFERS),
    "compile_target": (
        lambda text: isinstance(text, str) and (not text or TARGET_NAME.fullmatch(text)),
        "a target's name, such as dg2",
    ),
}


def names_file(device: object) -> bool:
    """Whether this is a path, and not a part of a device's name."""
    if not isinstance(device, str):
        return isinstance(device, os.PathLike)
    has_marks = "." in device or os.sep in device
    return device.lower().endswith(".json") or (has_marks and os.path.isfile(device))


def load(path: "str | os.PathLike[str]") -> Profile:
    """Raises `InputError` unless the file holds a profile."""
    try:
        return _checked(_within(_read(Path(path))))
    except InputError as error:
        raise InputError(f"the profile in {os.fspath(path)!r} cannot be used: {error}") from None


def _read(path: Path) -> Any:
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST_FILE:
            raise OSError("there is no such file" if not path.exists() else "it is no small file")
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(error.strerror or str(error)) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is no JSON ({error})") from None


def _within(document: Any) -> dict[str, Any]:
    if isinstance(document, dict) and isinstance(listed := document.get("devices"), list):
        document = next((d for d in listed if isinstance(d, dict) and d.get("chosen")), None)
    if isinstance(document, dict):
        document = document.get("profile", None if "format" in document else document)
    if not isinstance(document, dict) or "version" not in document:
        raise InputError("there is none; write one with portable-kernels check --report FILE")
    return document


def _checked(data: dict[str, Any]) -> Profile:
    if (version := data.pop("version")) != FORMAT_VERSION:
        raise InputError(f"it has version {version!r}, and this release reads {FORMAT_VERSION}")
    known = {field.name: field for field in fields(Profile)}
    for name, value in data.items():
        if name not in known:
            raise InputError(f"it has a field {name!r}; the fields are {', '.join(known)}")
        is_valid, wanted = _RULES.get(name, _one_of(True, False))
        if not is_valid(value):
            raise InputError(f"its {name} is {json.dumps(value)[:80]}, and must be {wanted}")
    if absent := [n for n, field in known.items() if field.default is MISSING and n not in data]:
        raise InputError(f"it lacks {', '.join(absent)}")
    profile = Profile.from_fields(data)
    if (profile.subgroups == "none") != (not profile.subgroup_sizes):
        raise InputError(
            'it must list subgroup_sizes unless subgroups is "none", and none if it is'
        )
    return profile
