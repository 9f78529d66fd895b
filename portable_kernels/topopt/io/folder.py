"""The folder of a run: what may be replaced in it, and by whom.

A run that overwrites another keeps its checkpoint as `checkpoint.new1.npz` (or new2, and so on), so
the old run's files stay whole until all the new ones are written.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from portable_kernels.errors import InputError
from portable_kernels.files import move
from portable_kernels.ranks import ALONE, Ranks

RESULTS = {"vtk": "design.vtk", "stl": "design.stl", "png": "design.png", "csv": "history.csv"}
CHECKPOINT, PREVIEW = "checkpoint.npz", "preview.png"
_LOCK = ".portable-kernels.lock"
_PENDING = re.compile(r"checkpoint\.new([1-9][0-9]*)\.npz")


@contextlib.contextmanager
def claimed(folder: Path, *, resume: bool, overwrite: bool, ranks: Ranks = ALONE) -> Iterator[Path]:
    """Makes the folder, keeps other runs out of it, and gives the path of the run's checkpoint.

    A new folder that is still empty afterwards is removed. The first rank does all this.
    """
    if ranks.rank:
        yield ranks.first(folder)
        return
    is_new = not os.path.lexists(folder)
    make(folder, "--out")
    try:
        with _locked(folder):
            yield ranks.first(_checkpoint(folder, resume, overwrite))
    finally:
        if is_new:
            with contextlib.suppress(OSError):
                folder.rmdir()


def make(folder: Path, name: str) -> None:
    """Makes the folder if need be. `name` is what the user calls it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except FileExistsError:
        raise InputError(f"{name} {folder} is a file; name a folder") from None
    except OSError as error:
        raise InputError(f"{name} {folder} cannot be made: {error.strerror}") from None
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        raise InputError(f"{name} {folder} cannot be written to; name another folder")


def adopt(checkpoint: Path) -> None:
    """Makes this the folder's only checkpoint, once its run's results are in place."""
    for path in _pending(checkpoint.parent).values():
        if path != checkpoint:
            path.unlink()
    move(checkpoint, checkpoint.with_name(CHECKPOINT))


def _pending(folder: Path) -> dict[int, Path]:
    matches = (_PENDING.fullmatch(name) for name in os.listdir(folder))
    return {int(match[1]): folder / match[0] for match in matches if match}


def _checkpoint(folder: Path, resume: bool, overwrite: bool) -> Path:
    found = [name for name in (*RESULTS.values(), CHECKPOINT) if os.path.lexists(folder / name)]
    pending = _pending(folder)
    if overwrite and (found or pending):
        return folder / f"checkpoint.new{max(pending, default=0) + 1}.npz"
    if (pending or CHECKPOINT in found) and not resume:
        raise InputError(
            f"--out {folder} holds an earlier run; add --resume to continue it or --overwrite to "
            "replace it, or name another folder"
        )
    if found and not pending and CHECKPOINT not in found:
        raise InputError(
            f"--out {folder} holds {', '.join(found)}, and no checkpoint to resume from; use "
            "--overwrite to replace what is there, or name another folder"
        )
    return pending[max(pending)] if pending else folder / CHECKPOINT


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system holds the lock, so a lock file that a kill leaves behind keeps nobody out."""
    import filelock

    lock = filelock.FileLock(folder / _LOCK)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(
            f"--out {folder} is in use by another run; wait for it, or name another folder"
        ) from None
    except (OSError, NotImplementedError):
        pass  # some network file systems have no locks
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # on Windows, releasing the lock removes its file
            os.unlink(lock.lock_file)
        lock.release()
