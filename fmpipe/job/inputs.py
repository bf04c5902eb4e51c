"""Where a job reads a table from: the keys `path` and `table`."""

import csv
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, PlainSerializer, PlainValidator, ValidationError, model_validator

from fmpipe.job.values import Section
from fmpipe.storage.database_urls import DatabaseUrl, DataLocation, locate_data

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
