"""Telling the files of a live process from those that a killed one left behind.

An owner lock is a file that its creator keeps locked. The system frees the lock however the process ends.
"""

import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

_PREFIX = "fmpipe-"


@contextmanager
def owner_lock(folder: Path) -> Iterator[Path]:
    """Create and hold an owner lock. Unlink it once there is nothing to clean up, or it counts as abandoned."""
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{_PREFIX}{uuid.uuid4().hex}.lock"
    with FileLock(file):
        yield file


def abandoned(folder: Path) -> Iterator[Path]:
    """Yield the owner locks that nobody holds. Each is held while the caller cleans up, and then removed."""
    for file in list(folder.glob(f"{_PREFIX}{'[0-9a-f]' * 32}.lock")):
        try:
            held = FileLock(file).acquire(blocking=False)
        except OSError:  # it is in use, or another user's
            continue
        with held:
            yield file
            file.unlink(missing_ok=True)


def in_use(parent: Path) -> list[Path]:
    """Return the scratch folders of live processes."""
    _prune(parent)
    return [file.with_suffix("") for file in parent.glob(f"{_PREFIX}*.lock")]


@contextmanager
def scratch_in(parent: Path | None = None) -> Iterator[Path]:
    """Yield a private folder that is removed after the block. Those of killed processes are removed first."""
    parent = parent or Path(tempfile.gettempdir())
    _prune(parent)
    with owner_lock(parent) as own:
        try:
            own.with_suffix("").mkdir(mode=0o700)
            yield own.with_suffix("")
        finally:
            shutil.rmtree(own.with_suffix(""), ignore_errors=True)
            own.unlink(missing_ok=True)


def _prune(parent: Path) -> None:
    for dead in abandoned(parent):
        shutil.rmtree(dead.with_suffix(""), ignore_errors=True)
