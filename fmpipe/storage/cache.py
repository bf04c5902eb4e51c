"""What one training leaves for the next: its features, and the checkpoints of a fit that did not finish."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata, resources
from pathlib import Path

from filelock import FileLock, Timeout


def key_of(*parts: object) -> str:
    """Nothing that other code has made is reused."""
    return hashlib.sha256(repr((_code(), *parts)).encode()).hexdigest()[:24]


@contextmanager
def held(folder: Path) -> Iterator[bool]:
    """Whether this run has the folder to itself. A second run at the same time does without it."""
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
    """The entry for `key` in a folder that is held. Any other entry is removed."""
    (folder / key).mkdir(parents=True, exist_ok=True)
    for other in sorted(folder.iterdir(), key=lambda entry: entry.suffix != ".old"):
        if other.name != key:
            discard(other)
    return folder / key


def discard(entry: Path) -> None:
    """It loses its name first, so that what a kill leaves of it is never taken for whole."""
    shutil.rmtree(entry.replace(entry.with_suffix(".old")), ignore_errors=True)


@cache
def _code() -> str:
    files = [*Path(__file__).parents[1].rglob("*.py"), *Path(str(resources.files("fmpipe.sql"))).rglob("*.sql")]
    libraries = [metadata.version(name).encode() for name in ("duckdb", "numpy", "torch")]
    return hashlib.sha256(b"".join([*(file.read_bytes() for file in sorted(files)), *libraries])).hexdigest()
