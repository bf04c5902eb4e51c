"""A job's cache: encoded features, the checkpoints of a training that did not finish, and what `daily` has read."""

import hashlib
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata, resources
from pathlib import Path

from filelock import FileLock, Timeout


def key_of(*parts: object) -> str:
    """Return a cache key for `parts`. It includes a hash of fmpipe's code, so an upgrade rebuilds the cache."""
    return hashlib.sha256(repr((_code(), *parts)).encode()).hexdigest()[:24]


@contextmanager
def held(folder: Path) -> Iterator[bool]:
    """Try to lock the folder, and yield whether that worked. A second run at the same time must do without it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder.with_name(f"{folder.name}.lock")).acquire(blocking=False)
    except Timeout:
        lock = None
    if lock:
        with lock:
            yield True
    else:
        yield False


def only(folder: Path, key: str) -> Path:
    """Return the entry for `key` in a locked folder, and remove all other entries."""
    (folder / key).mkdir(parents=True, exist_ok=True)
    empty(folder, but=[key])
    return folder / key


def empty(folder: Path, but: Collection[str] = ()) -> None:
    """Remove the files and entries of a locked folder, except those whose name up to its first dot is in `but`."""
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.suffix != ".old"):
        if entry.name.partition(".")[0] in but:
            continue
        if entry.is_dir():
            discard(entry)
        else:
            entry.unlink()


def discard(entry: Path) -> None:
    """Remove an entry. It is renamed first, so that a half-removed one is never taken for complete."""
    shutil.rmtree(entry.replace(entry.with_suffix(".old")), ignore_errors=True)


@cache
def _code() -> str:
    files = [*Path(__file__).parents[1].rglob("*.py"), *Path(str(resources.files("fmpipe.sql"))).rglob("*.sql")]
    libraries = [metadata.version(name).encode() for name in ("duckdb", "numpy", "torch")]
    return hashlib.sha256(b"".join([*(file.read_bytes() for file in sorted(files)), *libraries])).hexdigest()
