"""Where a user's data or scores are: a local path, an s3:// URL, or the URL of a database."""

import os
import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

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


VARIABLE = re.compile(r"\$\{(\w+)\}")
_OF_FILES = re.compile(r"s3[an]?|https?|s?ftp|file|gc?s|az|abfss?|wasbs?|adl|hdfs|dbfs|r2|hf|oss", re.IGNORECASE)
_PASSWORDS = (
    r"^[^:]+://[^:@]*:(.*)@",
    r"(?i)[?&;][\w.]*(?:password|pwd|token|secret|private_?key)=([^&;]*)",
    r"(?i)credentials=(%7B|\{)",  # BigQuery takes a key's JSON, or the path of its file
)


class DatabaseUrl(str):
    """Such as postgresql://user:${PASSWORD}@host/db."""

    @property
    def scheme(self) -> str:
        """Without the Python driver that SQLAlchemy's URLs add, as in postgresql+psycopg2."""
        return re.split(r"[+:]", self)[0].lower()

    def with_secrets(self) -> str:
        """Return the URL for a driver, with each ${NAME} taken from the environment."""
        if unset := next((name for name in VARIABLE.findall(self) if name not in os.environ), None):
            raise UserError(f"{self}: the environment variable {unset} is not set. Set it where fmpipe runs.")
        return self.scheme + VARIABLE.sub(lambda name: quote(os.environ[name[1]], safe=""), self[self.index(":") :])

    def without_secrets(self, text: str) -> str:
        """Return a driver's message with ${NAME} in place of each value that came from the environment."""
        values = {name: os.environ.get(name, "") for name in [*VARIABLE.findall(self), "PGPASSWORD"]}
        names = {form: name for name, value in values.items() if value for form in (value, quote(value, safe=""))}
        forms = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        return re.sub(forms, lambda found: f"${{{names[found[0]]}}}", text) if names else text


def is_database_url(value: Any) -> bool:
    scheme = re.match(r"([A-Za-z][\w+-]+)://", value) if isinstance(value, str) else None
    return bool(scheme and not _OF_FILES.fullmatch(scheme[1]))


def locate_data(value: Any) -> Path | Url | DatabaseUrl:
    if not is_database_url(value):
        return locate(value)
    if not all(VARIABLE.fullmatch(found) for pattern in _PASSWORDS for found in re.findall(pattern, value)):
        raise UserError(  # it does not repeat the URL
            "a password in the URL would be stored with every model and run. Write ${NAME} in its place and set that "
            "environment variable, or leave it out and set PGPASSWORD"
        )
    return DatabaseUrl(value)


DataLocation = Annotated[
    Path | Url | DatabaseUrl,
    PlainValidator(locate_data, json_schema_input_type=str),
    PlainSerializer(str, when_used="json"),
]
