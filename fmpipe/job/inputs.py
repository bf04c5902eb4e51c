"""Where a job reads a table from, and the keys that say how it is written."""

import codecs
import csv
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    field_validator,
    model_validator,
)

from fmpipe.job.values import Columns, Section
from fmpipe.storage.locations import DatabaseUrl, DataLocation, locate_data

Format = Literal["parquet", "csv", "jsonl"]


class Dialect(Section):
    time_format: str | None = None
    durations: Literal["seconds", "stored"] = "seconds"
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


NO_PATH = Path("/(no path)")
"""The path of a table that is given as a frame."""

DUCKDB_SUFFIXES = (".duckdb", ".ddb", ".db")
DATABASE_SUFFIXES = (*DUCKDB_SUFFIXES, ".sqlite", ".sqlite3")


def name_parts(table: str) -> tuple[str, ...]:
    """Split a name such as raw.orders. A part that holds a dot stands in double quotes."""
    return tuple(next(csv.reader([table], delimiter=".", strict=True), ()))


def _table_name(table: str) -> str:
    try:
        parts = name_parts(table)
    except csv.Error:
        parts = ()
    if not (parts and all(parts)) or "\0" in table:
        raise ValueError("""write it as 'orders' or 'raw.orders', and a name with a dot as 'raw."orders.v2"'""")
    return table


TableName = Annotated[str, AfterValidator(_table_name)]


class Input(Section):
    path: DataLocation
    table: TableName | None = None

    @property
    def place(self) -> str:
        """How a message names it."""
        return f"{self.table} in {self.path}" if self.table else str(self.path)

    @model_validator(mode="after")
    def _database_has_a_table(self) -> Self:
        if not self.table and isinstance(self.path, DatabaseUrl):
            raise ValueError("a database URL needs table, such as table = 'raw.orders'. Files are local or in s3://")
        return self


def _side_table(value: Any) -> Input | DataLocation:
    """Read a value of `events.tables`, which is a path or `{ path = ..., table = ... }`."""
    try:
        found = Input.model_validate(value if isinstance(value, dict | Input) else {"path": locate_data(value)})
    except ValidationError as error:
        cause = error.errors()[0].get("ctx", {}).get("error", "it has other keys")
        raise ValueError(f"{cause}. Write a path, or {{ path = '...', table = '...' }}") from None
    return found if found.table else found.path


SideTable = Annotated[
    Input | DataLocation,
    PlainValidator(_side_table, json_schema_input_type=str | dict[str, str]),
    PlainSerializer(
        lambda side: side.model_dump(mode="json") if isinstance(side, Input) else str(side), when_used="json"
    ),
]
