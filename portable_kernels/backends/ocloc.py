"""SPIR-V from OpenCL C through Intel's libocloc, for Level Zero, which takes nothing else.

libocloc ends its process on some errors and installs signal handlers, so this file is run as a
script of its own to call it. For that it imports nothing but the standard library.
"""

import ctypes
import os
import subprocess
import sys
from collections.abc import Sequence
from functools import cache

_VARIABLE = "PORTABLE_KERNELS_LIBOCLOC"
_NAMES = ("ocloc64.dll",) if sys.platform == "win32" else ("libocloc.so", "libocloc_legacy1.so")
_UNKNOWN_TARGET = -33  # CL_INVALID_DEVICE
_MISSING = 3  # the script's exit status if no library loads


class CompileError(Exception):
    """libocloc made no SPIR-V. The message is its log."""


@cache
def is_installed() -> bool:
    """Whether the library loads."""
    return _run_script([], b"").returncode == 0


def to_spirv(source: str, options: str, targets: Sequence[str]) -> bytes:
    """The source as SPIR-V, compiled for the first of `targets` that this libocloc knows."""
    done = _run_script([options, *targets], source.encode())
    if done.returncode or not done.stdout:
        raise CompileError(done.stderr.decode(errors="replace").strip())
    return done.stdout


def _run_script(arguments: Sequence[str], data: bytes) -> "subprocess.CompletedProcess[bytes]":
    command = [sys.executable, "-I", "-S", __file__, *arguments]
    return subprocess.run(command, input=data, capture_output=True, check=False)


def _load() -> ctypes.CDLL | None:
    for name in [os.environ[_VARIABLE]] if os.environ.get(_VARIABLE) else _NAMES:
        try:
            library = ctypes.CDLL(name)
        except OSError:
            continue
        if hasattr(library, "oclocInvoke"):
            return library
    return None


def _invoke(library: ctypes.CDLL, words: list[str], source: bytes) -> tuple[int, dict[str, bytes]]:
    """ocloc's status and output files, for a command line that reads `source` as kernel.cl."""
    arguments = (ctypes.c_char_p * len(words))(*map(str.encode, words))
    text, name = ctypes.c_char_p(source), ctypes.c_char_p(b"kernel.cl")
    length = ctypes.c_uint64(len(source) + 1)  # with the terminating zero
    count, sizes = ctypes.c_uint32(), ctypes.POINTER(ctypes.c_uint64)()
    files, names = ctypes.POINTER(ctypes.c_void_p)(), ctypes.POINTER(ctypes.c_char_p)()
    sources = (1, *map(ctypes.byref, (text, length, name)))
    no_headers = (0, None, None, None)
    outputs = map(ctypes.byref, (count, files, sizes, names))
    status = library.oclocInvoke(len(words), arguments, *sources, *no_headers, *outputs)
    return status, {
        names[k].decode(): ctypes.string_at(files[k], sizes[k]) for k in range(count.value)
    }


def _main(arguments: list[str]) -> int:
    """Turns standard input into SPIR-V on standard output. With no arguments it only loads."""
    spirv = open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)  # whatever the library prints belongs to the log
    library = _load()
    if library is None:
        print("libocloc was not found", file=sys.stderr)
        return _MISSING
    source = sys.stdin.buffer.read()
    for target in arguments[1:]:
        words = ["ocloc", "compile", "-q", "-spv_only", "-file", "kernel.cl", "-device", target]
        status, files = _invoke(library, [*words, "-options", arguments[0]], source)
        sys.stderr.buffer.write(files.get("stdout.log", b""))
        if status == 0:
            with spirv:
                spirv.write(next(data for name, data in files.items() if name.endswith(".spv")))
            return 0
        if status != _UNKNOWN_TARGET:
            break
    return 1 if arguments else 0


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
