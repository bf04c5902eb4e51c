"""Where a user's data or scores lie: at a local path, or at an s3:// URL that is used as one."""

import glob
import re
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Literal, NamedTuple, TypeVar

from pydantic import PlainSerializer, PlainValidator

from fmpipe.runtime.errors import UserError
from fmpipe.storage import s3

T = TypeVar("T")
R = TypeVar("R")

_TRANSFERS_AT_ONCE = 8


class Stat(NamedTuple):
    st_size: int
    st_mtime: float


class Url(str):
    """An object or a folder in S3. The methods that `Path` has too mean the same."""

    def __truediv__(self, name: str) -> "Url":
        return Url(f"{self}/{name}")

    @property
    def parts(self) -> tuple[str, ...]:
        """From the bucket on."""
        return tuple(self.removeprefix("s3://").split("/"))

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def parent(self) -> "Url":
        return Url(self.rpartition("/")[0])

    def exists(self) -> bool:
        try:
            with s3.connected(self) as store:
                return bool(store.info(self))
        except FileNotFoundError:
            return False

    def stat(self) -> Stat:
        with s3.connected(self) as store:
            info = store.info(self)
        return Stat(info["size"], info["LastModified"].timestamp())

    @contextmanager
    def open(self, mode: Literal["rb"]) -> Iterator[BinaryIO]:
        """Reading fails if the object is replaced meanwhile, so it never mixes two versions."""
        with s3.connected(self) as store, store.open(self, mode) as file:
            yield file

    def glob(self, pattern: str) -> list["Url"]:
        """The objects that match, or lie in a folder that does. Only keys that begin as `pattern` does are listed."""
        with s3.connected(self) as store:
            from fsspec.utils import glob_translate

            wanted = re.compile(f"{glob_translate(pattern)}|{glob_translate(pattern + '/**')}")
            found = store.find(self, prefix=glob.magic_check.split(pattern)[0])  # type: ignore[attr-defined]
        keys = (Url(f"s3://{key}") for key in found)
        return [key for key in keys if key != self and wanted.match(key.removeprefix(f"{self}/"))]

    def download(self, copy: Path) -> None:
        copy.parent.mkdir(parents=True, exist_ok=True)
        with self.open("rb") as source, copy.open("wb") as out:
            shutil.copyfileobj(source, out, s3.BLOCK_BYTES)

    def upload(self, file: Path) -> None:
        """The object changes only when all of `file` has arrived. A stream, if closed early, would publish a part."""
        with s3.connected(self) as store:
            store.put_file(str(file), self, chunksize=max(s3.BLOCK_BYTES, file.stat().st_size // 9_000))


def is_url(text: str) -> bool:
    """Of any scheme, and also after `Path` has dropped one of its slashes."""
    return bool(re.match(r"\s*[A-Za-z][\w+-]+:/", text))


def locate(value: Any) -> Path | Url:
    if not isinstance(value, str | Path):
        raise UserError(f"it must be a path in quotes, but it is {value!r}")
    if not is_url(text := str(value)):
        return Path(value).expanduser().absolute()
    # No message repeats the URL, which may hold a password.
    if re.match(r"[^/]*/+[^/]*[:@]", text):
        raise UserError("a URL names only a bucket and a path. Set AWS_ENDPOINT_URL and credentials in the environment")
    if not re.match(r"s3://[\w.-]+(/|$)", text):
        raise UserError("the only URLs are those of S3, written as s3://bucket/path")
    return Url(text.rstrip("/"))


Location = Annotated[
    Path | Url, PlainValidator(locate, json_schema_input_type=str), PlainSerializer(str, when_used="json")
]


def map_in_threads(function: Callable[[T], R], items: list[T]) -> list[R]:
    """Several at a time, since most of a small object's time is waiting."""
    with ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as pool:
        return list(pool.map(function, items))
