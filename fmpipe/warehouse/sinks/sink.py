"""The interface of a published table."""

from abc import ABC, abstractmethod
from datetime import date

import pyarrow as pa

from fmpipe.runtime.errors import UserError

DAY_COLUMN = "score_date"


class OtherShape(UserError):
    """The table has other columns than a day's scores."""


class Sink(ABC):
    """A table with the score columns and `score_date`, which is null for a table without days."""

    place: str
    keeps_old_rows: str = ""
    """What to tell a user who needs replaced rows gone for good, if they are not."""

    @abstractmethod
    def days(self) -> set[date | None]:
        """Return the days that have rows."""

    @abstractmethod
    def replace_day(self, day: date | None, rows: pa.Table) -> None:
        """Replace a day's rows in one transaction. The table is created if it is missing, and never altered."""

    @abstractmethod
    def remove_day(self, day: date) -> None: ...

    def _refuse_other_shape(self, theirs: pa.Schema, ours: pa.Schema) -> None:
        """Refuse a table with other columns, or with types that hold other values. Their order does not matter."""
        has, needs = ({field.name: _family(field.type) for field in schema} for schema in (theirs, ours))
        if has != needs:
            found, wanted = (", ".join(f"{name} ({kind})" for name, kind in each.items()) for each in (has, needs))
            raise OtherShape(
                f"output.publish: {self.place} has the columns {found}, and the scores have {wanted}. fmpipe does not "
                "alter a table. Rename or drop it, or publish to another."
            )

    def _refuse_without_days(self, theirs: pa.Schema) -> None:
        if DAY_COLUMN not in theirs.names or not pa.types.is_date(theirs.field(DAY_COLUMN).type):
            raise UserError(
                f"output.publish: {self.place} has the columns {', '.join(theirs.names)}, and no dates in "
                f"{DAY_COLUMN}, so it is no table of scores. Publish to another."
            )


def on_day(day: date | None) -> str:
    """Return the SQL condition for a day's rows."""
    return f"{DAY_COLUMN} = '{day}'" if day else f"{DAY_COLUMN} IS NULL"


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


def _family(kind: pa.DataType) -> str:
    types = pa.types
    if types.is_timestamp(kind):
        return "time with zone" if kind.tz else "time"
    families = {"integer": types.is_integer, "float": types.is_floating, "nested": types.is_nested}
    text = types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)
    return "text" if text else next((name for name, matches in families.items() if matches(kind)), str(kind))
