"""The interface of a published table."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

import pyarrow as pa

from fmpipe.runtime.errors import UserError
from fmpipe.tables.databases.dialects import STANDARD

DAY_COLUMN = "score_date"


class OtherShape(UserError):
    """A column of the table cannot hold a day's values."""


class Sink(ABC):
    """A table with the score columns and `score_date`, which is null for a table without days."""

    place: str
    keeps_old_rows: str = ""
    """What to tell a user who needs replaced rows gone for good, if they are not."""
    _dialect = STANDARD

    @abstractmethod
    def schema(self) -> pa.Schema | None:
        """Return the table's columns, or None if it does not exist."""

    @abstractmethod
    def owner(self) -> str | None:
        """Return the record of its writer that the existing table holds, if any."""

    @abstractmethod
    def adopt(self, owner: str) -> None:
        """Record the writer of the existing table, and mend whatever is kept beside its rows."""

    @abstractmethod
    def replace_day(self, day: date | None, rows: pa.Table, owner: str) -> None:
        """Replace a day's rows in one transaction. Create a missing table for `owner`, and add missing columns."""

    @abstractmethod
    def remove(self, day: date | None, cells: Mapping[str, str] = {}) -> None:
        """Remove a day's rows, or of them those that have these `cells` as text."""

    def erase_removed(self) -> None:
        """Overwrite what removed rows have left in the table's storage, where that is fmpipe's to do."""
        return

    @abstractmethod
    def _select(self, day_condition: str, columns: Sequence[str], cells: str, rest: str = "") -> list[tuple[Any, ...]]:
        """Return `SELECT cells FROM table WHERE day_condition rest`, which reads only these `columns`."""

    @abstractmethod
    def _row_hash(self, cells: str) -> str | None: ...

    def _has_days(self, schema: pa.Schema) -> bool:
        return DAY_COLUMN in schema.names and pa.types.is_date(schema.field(DAY_COLUMN).type)

    def counts(self) -> dict[date | None, int]:
        """Return the number of rows of each day that has any."""
        if (schema := self.schema()) is None:
            return {}
        if self._has_days(schema):
            column = self._dialect.identifier(DAY_COLUMN)
            found = self._select("true", [DAY_COLUMN], f"{column}, count(*)", "GROUP BY 1")
            with suppress(ValueError):
                return {day and date.fromisoformat(str(day)): int(rows) for day, rows in found}
        raise UserError(
            f"output.publish: {self.place} has the columns {', '.join(schema.names)}, and no dates in "
            f"{DAY_COLUMN}, so it is no table of scores. Publish to another."
        )

    def checksum(self, day: date | None, columns: Sequence[str]) -> str:
        """Return a text that changes with any of a day's cells in these columns, if the table can hash them."""
        hashed = self._row_hash(", ".join(map(self._dialect.identifier, columns)))
        return str(self._select(self._on_day(day), columns, f"CAST(sum({hashed}) AS VARCHAR)")[0][0]) if hashed else ""

    def texts(self, day: date | None, columns: Sequence[str]) -> list[tuple[object, ...]]:
        """Return a day's distinct rows of these columns, as text."""
        cells = ", ".join(f"{self._as_text(name)} AS text_{n}" for n, name in enumerate(columns))
        return self._select(self._on_day(day), columns, f"DISTINCT {cells}")

    def _on_day(self, day: date | None, cells: Mapping[str, str] = {}) -> str:
        """Return the SQL condition for a day's rows, or for those of them that have these `cells` as text."""
        column = self._dialect.identifier(DAY_COLUMN)
        equal = (f"{self._as_text(name)} = {self._dialect.literal(text)}" for name, text in cells.items())
        return " AND ".join([f"{column} = '{day}'" if day else f"{column} IS NULL", *equal])

    def _as_text(self, column: str) -> str:
        return f"CAST({self._dialect.identifier(column)} AS {self._dialect.text})"

    def _new_columns(self, theirs: pa.Schema, ours: pa.Schema) -> list[str]:
        """Return the columns that the table lacks. Refuse one whose type holds other values than the scores have."""
        has = {field.name: family(field.type) for field in theirs}
        for name, needed in ((field.name, family(field.type)) for field in ours):
            if has.get(name, needed) != needed:
                raise OtherShape(
                    f"output.publish: '{name}' holds {has[name]} values in {self.place}, and {needed} values in the "
                    "scores. fmpipe changes no column's type. Change it there, or publish to another table."
                )
        return [name for name in ours.names if name not in has]


def with_day(rows: pa.Table, day: date | None) -> pa.Table:
    """Add `score_date`, and give the columns types that every sink has."""
    columns = [_plain(column) for column in rows.columns]
    return pa.table([*columns, pa.repeat(pa.scalar(day, pa.date32()), len(rows))], [*rows.column_names, DAY_COLUMN])


def with_their_reasons(rows: pa.Table, theirs: pa.Schema) -> pa.Table:
    """Give `reasons` the members that a table has, since a newer model tells more than the one that made the table."""
    if "reasons" not in {*rows.column_names} & {*theirs.names} or not pa.types.is_list(
        kind := theirs.field("reasons").type
    ):
        return rows
    return rows.set_column(rows.column_names.index("reasons"), "reasons", rows["reasons"].cast(kind))


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    kind = column.type
    if kind == pa.uuid():
        return pa.array([cell and str(cell) for cell in column.to_pylist()], pa.string())
    if pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp("us", kind.tz and "UTC"), safe=False)
    if pa.types.is_unsigned_integer(kind):
        return column.cast(pa.decimal128(20, 0) if kind == pa.uint64() else pa.int64())
    return column.cast(kind.value_type) if pa.types.is_dictionary(kind) else column


def family(kind: pa.DataType) -> str:
    types = pa.types
    if types.is_timestamp(kind):
        return "time with zone" if kind.tz else "time"
    families = {"integer": types.is_integer, "float": types.is_floating, "nested": types.is_nested}
    text = types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)
    return "text" if text else next((name for name, matches in families.items() if matches(kind)), str(kind))
