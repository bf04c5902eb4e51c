"""The keys that say how a table is written. `[events]`, each related table and a table of labels have their own."""

import codecs
from typing import Literal

from pydantic import Field, NonNegativeInt, field_validator

from fmpipe.job.values import Columns, Section

Format = Literal["parquet", "csv", "jsonl"]


class Dialect(Section):
    time_format: str | None = None
    encoding: str | None = None
    delimiter: str | None = Field(default=None, min_length=1, max_length=4)
    decimal: Literal[".", ","] | None = None
    skip_rows: NonNegativeInt | None = None
    format: Format | None = None
    quote: str | None = Field(default=None, max_length=1)
    escape: str | None = Field(default=None, max_length=1)
    null: Columns = []
    rename: dict[str, str] = {}
    max_bad_rows: NonNegativeInt = 0

    @field_validator("encoding")
    @classmethod
    def _known_codec(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")  # some codecs, such as 'zip', are not for text
            return name and codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"'{name}' is not an encoding; use a Python codec name such as 'cp1252'") from None

    @field_validator("delimiter")
    @classmethod
    def _one_mark(cls, delimiter: str | None) -> str | None:
        """Read a backslash and a t as a tab, as a shell leaves them. Drop spaces, which never count around cells."""
        if delimiter and set(delimiter) & set('"\r\n'):
            raise ValueError("it cannot hold a quote or a line end")
        return delimiter and (delimiter.replace("\\t", "\t").strip(" ") or delimiter)
