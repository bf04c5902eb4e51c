"""Where a user's data or scores are: a local path or an s3:// URL. `files` reads and writes either."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from fmpipe.runtime.errors import UserError


class Url(str):
    """An object or a folder in S3, with the name operations of `Path`."""

    def __truediv__(self, name: str) -> "Url":
        return Url(f"{self}/{name}")

    @property
    def parts(self) -> tuple[str, ...]:
        """The bucket, then each part of the key."""
        return tuple(self.removeprefix("s3://").split("/"))

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def parent(self) -> "Url":
        return Url(self.rpartition("/")[0])


def is_url(text: str) -> bool:
    """Whether the text is a URL of any scheme, also after `Path` has dropped one of its slashes."""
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
        raise UserError("the only URLs of files are those of S3, written as s3://bucket/path")
    return Url(text.rstrip("/"))


Location = Annotated[
    Path | Url, PlainValidator(locate, json_schema_input_type=str), PlainSerializer(str, when_used="json")
]
