"""Writing files so that they are whole at every moment."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. It allows one writer at a time."""
    with _drafting([path]), _draft_of(path) as file:
        yield file


def replace_together(writers: Mapping[Path, Callable[[BinaryIO], None]]) -> None:
    """Writes several files. None takes the place of an old one before all are whole."""
    with _drafting(list(writers)):
        for path, write in writers.items():
            with _draft_of(path) as file:
                write(file)


def _draft_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.part")


@contextlib.contextmanager
def _drafting(paths: Sequence[Path]) -> Iterator[None]:
    try:
        yield
        for path in paths:
            with contextlib.suppress(OSError):  # there may be no file yet, or no modes
                shutil.copymode(path, _draft_path(path))
            with _naming(path):
                os.replace(_draft_path(path), path)
    finally:
        for path in paths:
            _draft_path(path).unlink(missing_ok=True)


@contextlib.contextmanager
def _draft_of(path: Path) -> Iterator[BinaryIO]:
    with _naming(path):
        if path.is_dir():  # which would show only when other files have been replaced
            raise OSError("it is a folder")
        _draft_path(path).unlink(missing_ok=True)  # a killed run leaves it behind
        with open(_draft_path(path), "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(f"{path} cannot be written: {error.strerror or error}") from error
