"""Taking the profile of a table's checked rows."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date
from statistics import median_low
from typing import Literal

import numpy as np

from fmpipe.events.entities import is_forgotten
from fmpipe.events.formula_columns import is_for_reports
from fmpipe.events.labels import LABEL_KINDS
from fmpipe.events.profile import PARTS, WHOLE, Column, ColumnDay, Day, Profile, View
from fmpipe.events.schema import Schema
from fmpipe.job.values import fold
from fmpipe.storage.forgotten import Forgotten
from fmpipe.tables.warehouse import Connection, identifier, only_row, run

_MOST_DAYS, _LEAST_DAYS, _MOST_COLUMN_DAYS = 400, 42, 20_000
_SAMPLED_ROWS, _SAMPLED_OF_WHOLE = 1_500, 50_000
"""A sample has between this many rows and twice as many."""
_MOST_MARKS, _MOST_MARKED_CELLS = 5_000, 200_000
_SLOTS, _SLOTS_OF_WHOLE = 8, 64
_MOST_WITH_NEW_VALUES = 8
"""Finding a column's new values scans the whole table."""

_CELLS = {
    "key": "{{'part': 1 + hash({0}) % 8, 'size': NULL::DOUBLE, 'value': 0::UBIGINT}}",
    "time": "{{'part': 0, 'size': NULL::DOUBLE, 'value': 0::UBIGINT}}",
    "text": "{{'part': if({0} IS NULL, NULL, 1 + hash({0}) % 8), 'size': NULL::DOUBLE, 'value': hash({0})}}",
    # Numbers within a percent count as one value, so that another way of rounding changes few.
    "number": "{{'part': 2 + sign(finite({0})), 'size': {size}, 'value': hash({0} > 0, {0} = 0, round(100 * {size}))}}",
}


@dataclass(frozen=True)
class Profiler:
    """Takes one view of a relation with `entity`, `time`, `id` and `known`."""

    table: str
    view: View
    columns: Mapping[Column, str]
    """Each with its SQL."""
    rows: str
    keys: object
    """All else that decides what the rows are."""
    forgotten: Forgotten

    @classmethod
    def of(cls, schema: Schema, view: View, forgotten: Forgotten) -> "Profiler":
        events, label = schema.events, schema.target.column
        own = {Column(", ".join(events.entity), "key"): "entity"} if events.entity else {}
        own |= {Column(events.time, "time"): "time"} if events.time and view != "whole" else {}
        outcomes, seen = dict[Column, str](), set[str]()
        for each in (each for each in schema.columns if each.role != "time" and not is_for_reports(each)):
            is_outcome = each.name in schema.roles.outcomes
            column = Column(each.name, _role(each.role), is_outcome and not events.known_at)
            if fold(each.name) not in seen:
                (outcomes if is_outcome else own)[column] = (
                    f"length({each.column})" if each.role == "text" else each.column
                )
            seen.add(fold(each.name))
        if label and schema.has_history:
            outcomes[Column(label, _role(LABEL_KINDS[schema.target.kind].role), not events.known_at)] = "label"
        columns = {"queries": own, "outcomes": outcomes}.get(view, own | outcomes)
        return cls(schema.name, view, columns, "checked_events", (events.known_at, events.timezone), forgotten)

    @classmethod
    def of_raw(cls, db: Connection, table: str, wanted: list[str], numeric: Collection[str]) -> "Profiler":
        """Return that of the `wanted` columns of `raw`, of which the first that it has is its key."""
        present = {fold(name): identifier(name) for name, *_ in db.execute("DESCRIBE raw").fetchall()}
        cells = {name: present[fold(name)] for name in wanted if fold(name) in present}
        key = next(iter(cells), "")
        columns = {Column(key, "key"): "entity"} | {
            Column(name, "number" if name in numeric else "text"): (
                f"as_number(cells.{cell})" if name in numeric else f"canonical(cells.{cell})"
            )
            for name, cell in cells.items()
            if name != key
        }
        entity = f"canonical(cells.{cells[key]})" if key else "''"
        fixed = "'epoch'::TIMESTAMPTZ AS time, time AS known, NULL::VARCHAR AS id"
        rows = f"(SELECT {entity} AS entity, cells, {fixed} FROM (SELECT raw AS cells FROM raw))"
        return cls(table, "whole", columns, rows, (), Forgotten())

    @property
    def most_days(self) -> int:
        """How many days a profile covers. That of a wide table has fewer."""
        return min(_MOST_DAYS, max(_LEAST_DAYS, _MOST_COLUMN_DAYS // (len(self.columns) + 1)))

    def profile(self, db: Connection, first: date, days: dict[date, Day]) -> Profile:
        hashes = only_row(db.execute("SELECT hash('a', 1.5::DOUBLE, 'epoch'::TIMESTAMPTZ)"))  # DuckDB may change them
        form = hashlib.sha256(repr((list(self.columns), self.keys, hashes)).encode()).hexdigest()[:16]
        return Profile(
            table=self.table,
            view=self.view,
            columns=list(self.columns),
            form=form,
            forgotten=len(self.forgotten.hashes),
            first=first,
            days=days,
        )

    def whole(self, db: Connection) -> Profile:
        (rows,) = only_row(db.execute(f"SELECT count(*) FROM {self.rows}"))
        return self.profile(db, WHOLE, self.measure(db, {WHOLE: rows}))

    def marks(self, db: Connection) -> dict[int, str]:
        """Return the marks of a table that has just been profiled whole."""
        cells = [f"{sql}::FLOAT" if column.role == "number" else sql for column, sql in self.columns.items()][1:]
        digits = " || ".join(f"printf('%02x', hash(try({cell})) % 256)" for cell in cells) or "''"
        db.execute(f"CREATE TEMP VIEW marked_rows AS SELECT entity, time, known, {digits} AS digits FROM {self.rows}")
        return dict(
            run(db, "profiles/marks", most=min(_MOST_MARKS, _MOST_MARKED_CELLS // len(self.columns))).fetchall()
        )

    def measure(self, db: Connection, sizes: Mapping[date, int]) -> dict[date, Day]:
        """Return those of the days that have rows. `sizes` has about how many, which decides their samples."""
        most = _SAMPLED_OF_WHOLE if self.view == "whole" else _SAMPLED_ROWS
        steps = {day: 1 << max((rows // most).bit_length() - 1, 0) for day, rows in sizes.items()}
        self._create_sample(db, steps)
        copies = "count(*) - count(id) - count(DISTINCT digest) FILTER (id IS NULL)"
        counts = db.execute(f"SELECT day, count(*), {copies} FROM profile_sample GROUP BY day ORDER BY day").fetchall()
        if not counts:
            return {}
        days = [day for day, *_ in counts]
        columns = self._columns_by_day(db, days, self._new_values(db, median_low(steps[day] for day in days)))
        return {
            day: Day(rows, steps[day], 0 if self.view == "outcomes" else copied, own)
            for (day, rows, copied), own in zip(counts, columns, strict=True)
        }

    @property
    def _moment(self) -> str:
        return {"queries": "time", "whole": f"midnight(DATE '{WHOLE}')"}.get(self.view, "known")

    def _create_sample(self, db: Connection, steps: dict[date, int]) -> None:
        db.execute(
            """CREATE OR REPLACE TEMP TABLE day_steps AS
               SELECT *, epoch(midnight(day))::BIGINT AS midnight, epoch(midnight(day + 1))::BIGINT AS next_midnight
               FROM (SELECT $1::DATE + unnest($2)::INTEGER AS day, unnest($3)::UBIGINT AS step)""",
            [min(steps), [(day - min(steps)).days for day in steps], list(steps.values())],
        )
        (since,) = only_row(db.execute("SELECT min(midnight) FROM day_steps"))  # as a constant, it lets scans skip
        cells = (
            _CELLS[column.role].format(sql, size=f"ln(nullif(abs(finite({sql})), 0))")
            for column, sql in self.columns.items()
        )
        settled = "".join(f", {sql}" for column, sql in self.columns.items() if not column.is_filled_later)
        db.execute(f"""
            CREATE OR REPLACE TEMP MACRO is_left_out(entity) AS {is_forgotten(self.forgotten)};
            CREATE OR REPLACE TEMP VIEW profiled AS
            SELECT entity, time, id, known, {self._moment} AS moment, hash(entity, time{settled}) AS digest,
                [{", ".join(cells)}] AS cells
            FROM {self.rows} WHERE {self._moment} >= to_timestamp({since})""")
        run(db, "profiles/sample")

    def _new_values(self, db: Connection, step: int) -> dict[tuple[date, int], tuple[int, int]]:
        """Return the distinct and the new values of the first few texts by day and column, for a sample of values."""
        texts = [(n, sql) for n, (column, sql) in enumerate(self.columns.items()) if column.role in ("key", "text")]
        if self.view in ("whole", "outcomes") or not texts:
            return {}
        each = (
            f"SELECT {n} AS place, hash({sql}) AS value, {self._moment} AS moment FROM {self.rows}"
            for n, sql in texts[:_MOST_WITH_NEW_VALUES]
        )
        sampled = f"FROM ({' UNION ALL '.join(each)}) WHERE (value >> 8) % {step} = 0"
        db.execute(f"CREATE OR REPLACE TEMP VIEW profiled_values AS {sampled}")
        return {(day, place): (values, new) for day, place, values, new in run(db, "profiles/new_values").fetchall()}

    def _columns_by_day(
        self, db: Connection, days: list[date], values: dict[tuple[date, int], tuple[int, int]]
    ) -> list[tuple[ColumnDay, ...]]:
        roles, slots = [column.role for column in self.columns], _SLOTS_OF_WHOLE if self.view == "whole" else _SLOTS
        places = {f"{role}_place": roles.index(role) if role in roles else -1 for role in ("key", "time")}
        later = [column.is_filled_later for column in self.columns]
        found = run(db, "profiles/cells", slots=slots, filled_later=later, **places).fetchnumpy()
        at = np.searchsorted(np.array(days, "datetime64[D]"), np.asarray(found["day"], "datetime64[D]")), found["place"]

        def summed(name: str, by: str, width: int) -> np.ndarray:
            table = np.zeros((len(days), len(roles), width + 1))  # the other grouping's rows fall into the last place
            np.add.at(table, (*at, found[by]), found[name])
            return table[..., :-1]

        parts, sketches = summed("rows", "part", PARTS).astype(int), summed("signs", "slot", slots).astype(int)
        sized = (parts[..., 1] + parts[..., 3]).clip(1)
        size, squares = (summed(name, "part", PARTS).sum(axis=2) / sized for name in ("sizes", "squares"))
        spread, cells = np.sqrt((squares - size**2).clip(0)), summed("cells", "slot", slots).sum(axis=2).astype(int)
        by_day = zip(*(each.tolist() for each in (parts, size.round(3), spread.round(3), cells, sketches)), strict=True)
        return [
            tuple(
                ColumnDay(tuple(counts), mean, deviation, *values.get((day, n), (0, 0)), distinct, tuple(sketch))
                for n, (counts, mean, deviation, distinct, sketch) in enumerate(zip(*own, strict=True))
            )
            for day, own in zip(days, by_day, strict=True)
        ]


def _role(role: str) -> Literal["number", "text"]:
    """Free text is watched by its length, so that no profile holds any of it."""
    return "number" if role in ("numeric", "text") else "text"
