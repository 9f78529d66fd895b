"""The committed SPIR-V modules, with a program's values for their specialisation constants.

dpctl 0.21 and 0.22 cannot pass such values to a driver. So they replace the constants' defaults,
which takes no more than the binary layout in section 2.3 of the SPIR-V specification.
"""

from functools import cache
from importlib import resources

import numpy as np
from numpy.typing import NDArray

from portable_kernels.planning.program import Program

_HEADER_WORDS = 5
_OP_SPEC_CONSTANT, _OP_FUNCTION, _OP_DECORATE = 50, 54, 71
_SPEC_ID = 1  # the decoration


def constant_id(name: str) -> int:
    """The number by which sycl/dialect.hpp knows a constant."""
    number = 0
    for byte in name.encode():
        number = (number * 31 + byte) & 0x7FFFFFFF
    return number


def specialised(program: Program) -> bytes:
    """The program's module. Constants that it does not name keep their defaults."""
    original, places = _read(program.module)
    words = original.copy()
    for name, value in program.constants:
        words[places[constant_id(name)]] = int(value)
    return words.tobytes()


@cache
def _read(module: str) -> tuple[NDArray[np.uint32], dict[int, list[int]]]:
    """The module's words, and which of them hold each constant's default."""
    data = resources.files("portable_kernels").joinpath(f"sycl/{module}").read_bytes()
    words = np.frombuffer(data, "<u4")
    ids: dict[int, int] = {}
    places: dict[int, list[int]] = {}
    at = _HEADER_WORDS
    while (opcode := words[at] & 0xFFFF) != _OP_FUNCTION:
        first, second, third = words[at + 1 : at + 4].tolist()
        if opcode == _OP_DECORATE and second == _SPEC_ID:
            ids[first] = third
        elif opcode == _OP_SPEC_CONSTANT:
            places.setdefault(ids[second], []).append(at + 3)
        at += int(words[at]) >> 16
    return words, places
