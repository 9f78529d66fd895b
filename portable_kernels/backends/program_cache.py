"""Compiled programs on disk. The cache only ever saves time: no fault in it fails a call.

An entry is a header with the format's version, the SHA-256 of its key and binary, and the binary.
It is written under another name and renamed, so that readers never see half of one.
"""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

_HEADER = b"portable-kernels program 1\n"


def cache_folder() -> Path:
    """PORTABLE_KERNELS_CACHE_DIR, or else the user's cache folder."""
    chosen = os.environ.get("PORTABLE_KERNELS_CACHE_DIR")
    return Path(chosen) if chosen else platformdirs.user_cache_path("portable-kernels")


def make_key(*parts: str) -> str:
    """A file name for everything that decides what a compiler produces."""
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()


def load(key: str) -> bytes | None:
    """The binary stored under `key`, if there is one and it is whole."""
    try:
        entry = _path(key).read_bytes()
    except OSError:
        return None
    binary = entry[len(_seal(key, b"")) :]
    return binary if entry.startswith(_seal(key, binary)) else None


def store(key: str, binary: bytes) -> None:
    """Keeps `binary` under `key`, if the folder can be written."""
    path = _path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(dir=path.parent, suffix=".part")
        try:
            with open(handle, "wb") as file:
                file.write(_seal(key, binary) + binary)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)


def _path(key: str) -> Path:
    return cache_folder() / "programs" / f"{key}.bin"


def _seal(key: str, binary: bytes) -> bytes:
    return _HEADER + hashlib.sha256(key.encode() + binary).digest()
