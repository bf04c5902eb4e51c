"""Reading and replacing files, through fsspec, so that callers treat local paths and S3 alike."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import glob_translate

from fmpipe.storage import s3
from fmpipe.storage.locations import Location, Url
from fmpipe.storage.owner_locks import scratch_in

PAGE = 4_096
"""An array's data begins on a page of this many bytes. So hosts that write runs of as many rows share no page."""


def flush(file: Path) -> None:
    with file.open("rb+") as opened:
        os.fsync(opened.fileno())


def put_in_place(draft: Path, target: Path) -> None:
    flush(draft)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft.replace(target)


T = TypeVar("T")
R = TypeVar("R")

_TRANSFERS_AT_ONCE = 8
_MOST_UPLOAD_PARTS = 9_000
"""S3 allows 10,000."""


def exists(location: Location) -> bool:
    return _type_of(location) is not None


def is_file(location: Location) -> bool:
    return _type_of(location) == "file"


def modified(file: Location) -> datetime:
    with _filesystem(file) as filesystem:
        return filesystem.modified(str(file))


def size(file: Location) -> int:
    with _filesystem(file) as filesystem:
        return filesystem.size(str(file))


def size_and_version(file: Location) -> tuple[int, str]:
    """Return a file's size, and a text that changes whenever the file is written, even if its date is set back."""
    if isinstance(file, Path):
        found = file.stat()
        return found.st_size, f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
    with _filesystem(file) as filesystem:
        found = filesystem.info(str(file))
    return found["size"], f"{found['size']} {found['ETag']}"


def remove(location: Location) -> None:
    """Remove a file, and the folder that held it if that is now empty."""
    with _filesystem(location) as filesystem:
        filesystem.rm_file(str(location))
    if isinstance(location, Path):
        with suppress(OSError):
            location.parent.rmdir()


@contextmanager
def open_binary(file: Location) -> Iterator[BinaryIO]:
    """Open a file for reading. In S3, reading fails if the object is replaced meanwhile, so no two versions mix."""
    with _filesystem(file) as filesystem, filesystem.open(str(file), "rb") as content:
        yield content


def matching(folder: Location, pattern: str = "") -> list[Location]:
    """Return the files under `folder` that match `pattern` or lie in a subfolder that does; without one, all.

    `folder` is literal even if it has brackets. fsspec's own glob would read it as a pattern. A link to a
    folder is returned itself, and not followed.
    """
    if isinstance(folder, Path):
        matches = folder.glob(pattern) if pattern else [folder]
        return [
            file
            for match in matches
            for file in (match.rglob("*") if match.is_dir() else [match])
            if file != folder and (file.is_symlink() or not file.is_dir())
        ]
    wanted = re.compile(f"{glob_translate(pattern)}|{glob_translate(pattern + '/**')}" if pattern else "")
    with _filesystem(folder) as filesystem:  # one listing, of only the keys that begin as the pattern does
        keys = [Url(f"s3://{key}") for key in filesystem.find(folder, prefix=re.split(r"[*?[]", pattern)[0])]
    return [key for key in keys if key != folder and wanted.match(key.removeprefix(f"{folder}/"))]


def local_file(file: Location, copy: Path) -> Path:
    """Return `file` if it is local. Otherwise download it to `copy`, and return that."""
    if isinstance(file, Path):
        return file
    copy.parent.mkdir(parents=True, exist_ok=True)
    with open_binary(file) as source, copy.open("wb") as out:
        shutil.copyfileobj(source, out, s3.BLOCK_BYTES)
    return copy


@contextmanager
def replacing(target: Location, drafts: Location) -> Iterator[Path]:
    """Yield the path of a draft, which replaces `target` in one step if the block succeeds.

    A local draft is written under `drafts`, which must be on the same file system, and renamed. For S3 it is written
    to the temporary folder and uploaded whole, since a stream that is closed early would publish a part.
    """
    with scratch_in(drafts if isinstance(drafts, Path) else None) as folder:
        yield (draft := folder / "draft")
        if isinstance(target, Path):
            put_in_place(draft, target)
            return
        with _filesystem(target) as filesystem:
            filesystem.put_file(
                str(draft), target, chunksize=max(s3.BLOCK_BYTES, draft.stat().st_size // _MOST_UPLOAD_PARTS)
            )


def map_in_threads(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return `function` of each item. Several run at a time, since reading a small file is mostly waiting."""
    with ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as pool:
        return list(pool.map(function, items))


def _filesystem(location: Location) -> AbstractContextManager[Any]:
    return s3.connected(location) if isinstance(location, Url) else nullcontext(LocalFileSystem())


def _type_of(location: Location) -> str | None:
    """Return "file", "directory" or None. fsspec's own `exists` would also say no when access is refused."""
    try:
        with _filesystem(location) as filesystem:
            return str(filesystem.info(str(location))["type"])
    except (FileNotFoundError, NotADirectoryError):
        return None
