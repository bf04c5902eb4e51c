"""Statistics of a table's columns, from which `fmpipe init` proposes their roles."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fmpipe.events.casting import create_macros, time_sql
from fmpipe.events.source import Source
from fmpipe.events.table_rules import tells_of_the_end
from fmpipe.job import Events
from fmpipe.job.values import fold
from fmpipe.runtime.errors import UserError, suggest
from fmpipe.tables.snapshot import Snapshot
from fmpipe.tables.warehouse import Connection, Warehouse, identifier, only_row, run

_EXPORT_INDEX = re.compile(r"\(column \d+\)|Unnamed: \d+(\.\d+)?|__index_level_\d+__")
"""The unnamed index that pandas and R save. It starts again in every export, so it gets no role."""


@dataclass(frozen=True)
class ColumnStats:
    name: str
    kind: str
    """Its type in DuckDB."""
    filled: int
    values: int
    numbers: float
    """The share of the filled cells that are numbers, as `times` is of those that are times."""
    word: str | None
    """A cell that is no number."""
    whole: bool
    codes: bool
    """Whether some cell has digits that a number would lose: a leading zero, or too many."""
    binary: bool
    times: float
    dated: bool
    """Whether the cells look like dates, readable or not."""
    day_first: bool
    lists: bool
    amounts: float
    """The share of the filled cells that are numbers, with or without a currency or a percent sign."""
    day_counts: bool
    """Whether its numbers could be days since 1970, a spreadsheet's dates or Julian days."""
    far_future: bool
    prose: bool
    """Whether most of its distinct cells have several words."""


class TableStats:
    """The statistics of all columns, and questions about several. It is valid only inside `table_stats`."""

    def __init__(self, db: Connection, events: Events) -> None:
        self._db, self._form = db, events.time_format
        (self.rows,) = self._ask("count(*)")
        if not self.rows:
            raise UserError(f"There are no rows in {events.place}.")
        described = db.execute("DESCRIBE source_rows").fetchall()
        self.columns = [self._column(*row[:2]) for row in described if not _EXPORT_INDEX.fullmatch(row[0])]
        db.execute("SET VARIABLE day_first = ?", [any(column.day_first for column in self.columns)])

    def find(self, name: str, key: str) -> ColumnStats:
        if not (found := next((column for column in self.columns if fold(column.name) == fold(name)), None)):
            raise UserError(f"{key}: there is no column '{name}'. {suggest(name, (c.name for c in self.columns))}")
        return found

    def combinations(self, *columns: ColumnStats) -> int:
        cells = ", ".join(identifier(column.name) for column in columns)
        return int(only_row(self._db.execute(f"SELECT count(*) FROM (SELECT DISTINCT {cells} FROM source_rows)"))[0])

    def days(self, time: ColumnStats) -> int:
        """Return the number of days from the column's first time to its last."""
        return int(self._ask(f"max({self._time(time)})::DATE - min({self._time(time)})::DATE")[0] or 0)

    def follows(self, later: ColumnStats, time: ColumnStats, exceptions: float = 0) -> bool:
        """Whether `later` is sometimes after `time`, and before it in no more than the `exceptions`' share of rows."""
        ours, theirs = self._time(later), self._time(time)
        return bool(self._ask(f"avg(({ours} < {theirs})::INTEGER) <= {exceptions} AND bool_or({ours} > {theirs})")[0])

    def share_open(self, end: ColumnStats, key: list[ColumnStats]) -> float:
        """Return the share of the keys that have a row which has not ended."""
        cells = ", ".join(identifier(column.name) for column in key)
        keys = f"SELECT bool_or(coalesce({self._time(end)} > now(), true)) AS is_open FROM source_rows GROUP BY {cells}"
        return float(only_row(self._db.execute(f"SELECT avg(is_open::INTEGER) FROM ({keys})"))[0])

    def tells_of_the_end(
        self, column: ColumnStats, key: list[ColumnStats], start: ColumnStats, end: ColumnStats | None
    ) -> bool:
        """Whether a column shows which rows have ended since. Without a `key`, no row ends another."""
        entity = f"row({', '.join(identifier(each.name) for each in key)})" if key else "rowid"
        value, ended = identifier(column.name), self._time(end) if end else "NULL::TIMESTAMPTZ"
        cells = f"if(is_blank({value}), NULL, {value}) AS value, {entity} AS entity, {self._time(start)} AS time"
        return tells_of_the_end(self._db, column.name, f"SELECT {cells}, {ended} AS ended FROM source_rows")

    def sample(self, column: ColumnStats) -> list[str]:
        """Return up to 1,000 of a column's values, as keys are compared. Every call returns the same ones."""
        values = f"SELECT DISTINCT canonical(value) AS key FROM ({self._values(column)}) WHERE key IS NOT NULL"
        return [key for (key,) in self._db.execute(f"{values} ORDER BY hash(key) LIMIT 1000").fetchall()]

    def share_found(self, column: ColumnStats, keys: list[str]) -> float:
        """Return the share of `keys` that the column has."""
        found = f"SELECT count(DISTINCT canonical(value)) FROM ({self._values(column)}) WHERE canonical(value) IN ?"
        return float(only_row(self._db.execute(found, [keys]))[0] / len(keys)) if keys else 0.0

    def usual_days_apart(self, time: ColumnStats) -> int:
        days = f"SELECT DISTINCT {self._time(time)}::DATE AS day FROM source_rows"
        gaps = f"SELECT day - lag(day) OVER (ORDER BY day) AS days FROM ({days})"
        return int(only_row(self._db.execute(f"SELECT median(days) FROM ({gaps})"))[0] or 1)

    def missing_on_last_day(self, column: ColumnStats, time: ColumnStats) -> float:
        """Return the share of the last day's rows that lack `column`."""
        by_day = f"SELECT {self._time(time)}::DATE AS day, avg(is_blank({identifier(column.name)})::INTEGER) AS share"
        last = f"SELECT arg_max(share, day) FROM ({by_day} FROM source_rows GROUP BY day)"
        return float(only_row(self._db.execute(last))[0] or 0)

    def missing_with(self, column: ColumnStats, other: ColumnStats) -> float:
        """Return the share of the rows without `column` that also lack `other`."""
        ours, theirs = (f"is_blank({identifier(one.name)})" for one in (column, other))
        return float(self._ask(f"avg({theirs}::INTEGER) FILTER ({ours})")[0] or 0)

    def _column(self, name: str, kind: str) -> ColumnStats:
        time = "NULL" if kind in ("BOOLEAN", "BLOB") or kind.endswith("]") else self._instant("value", kind)
        values = f"SELECT {identifier(name)} AS value, count(*) AS rows FROM source_rows GROUP BY 1"
        spellings = f"SELECT value::VARCHAR AS cell, rows, {time} AS time FROM ({values})"
        self._db.execute(f"CREATE OR REPLACE TEMP VIEW distinct_cells AS {spellings}")
        return ColumnStats(name, kind, *only_row(run(self._db, "events/column_stats")))

    def _values(self, column: ColumnStats) -> str:
        return f"SELECT DISTINCT {identifier(column.name)} AS value FROM source_rows"

    def _time(self, column: ColumnStats) -> str:
        return self._instant(identifier(column.name), column.kind)

    def _instant(self, cell: str, kind: str) -> str:
        return time_sql(cell, kind, self._form)[0]

    def _ask(self, aggregates: str) -> tuple[Any, ...]:
        return only_row(self._db.execute(f"SELECT {aggregates} FROM source_rows"))


@contextmanager
def table_stats(warehouse: Warehouse, events: Events, sql: str | None) -> Iterator[TableStats]:
    with warehouse.connect() as db, Source(Snapshot(warehouse.folder, None), events, sql).open(db):
        create_macros(db, events)
        db.execute("CREATE TABLE source_rows AS FROM raw")
        yield TableStats(db, events)
