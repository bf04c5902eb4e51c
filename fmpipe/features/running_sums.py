"""Counts and averages across entities, from running sums by key and time that any query can look up.

Time is counted in ticks from the first cutoff: a unit that all cutoffs and spans are whole multiples of. So with
cutoffs at midnight the sums are few, however long the log. They are of whole numbers, so no other day in a run changes
a digit.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from fmpipe.events.cached_rows import RECENT_REVISIONS, has_older_events
from fmpipe.features.arrays import Indices, create_mapped, open_mapped
from fmpipe.features.averages import Values, averages, key_of, whole_number
from fmpipe.features.encoding import Averages
from fmpipe.tables.shards import gather_by_key
from fmpipe.tables.warehouse import ROWS_AT_ONCE, Connection, Warehouse, only_row, run


@dataclass(frozen=True)
class Ticks:
    """The first and last cutoff and the length of a tick, in microseconds."""

    first: int
    last: int
    length: int

    @classmethod
    def of(cls, db: Connection) -> Self:
        first, last, length = only_row(run(db, "features/cutoff_range"))
        return cls(first or 0, last or 0, length or 1)

    def sql(self, time: str, spans: Sequence[int]) -> str:
        """Return the SQL of a time's tick. Times that all cutoffs see alike in all spans share one."""
        since, reach, cases = f"(epoch_us({time}) - {self.first})", self.last - self.first, ""
        for span in sorted([0, *spans], reverse=True):
            start = -span // self.length
            cases += f" WHEN {since} < {-span} THEN {start - 1}"
            cases += f" WHEN {since} < {reach - span} THEN ({since} + {span}) // {self.length} + {start}"
        return f"CASE{cases} END"


@dataclass(frozen=True)
class RunningSums:
    """The sums of one subject, in mapped files. The table `<name>_keys` numbers its keys."""

    subject: Sequence[Averages]
    ticks: Ticks
    folder: Path
    name: str

    @classmethod
    def write(
        cls, db: Connection, warehouse: Warehouse, subject: Sequence[Averages], cutoffs: Ticks, name: str
    ) -> Self:
        spans = [summary.seconds * 10**6 for summary in subject]
        ticks = Ticks(cutoffs.first, cutoffs.last, math.gcd(cutoffs.length, *spans))
        sums, netted = cls(subject, ticks, warehouse.folder / "running_sums", name), f"{name}_netted"
        work = partial(_net, table=netted, signals=len(subject[0].signals))
        gather_by_key(db, warehouse, netted, {"signals": _signals(db, subject[0], ticks, spans)}, work)
        db.execute(f"""CREATE OR REPLACE TABLE {name}_keys AS
                       SELECT value, row_number() OVER () AS number FROM (SELECT DISTINCT value FROM {netted})""")
        rows, cells = f"FROM {netted} JOIN {name}_keys USING (value)", "COLUMNS('^sum_')"
        sums._accumulate(db, "known", f"SELECT number, known AS tick, {cells} {rows}")
        for n, span in enumerate(spans):  # a replaced row is taken off again, until it would have left the span
            early, leaves = f"{rows} WHERE replaced < known + {span // ticks.length}", f"known + {span // ticks.length}"
            changes = (
                f"SELECT number, replaced AS tick, {cells} {early} UNION ALL SELECT number, {leaves}, -{cells} {early}"
            )
            sums._accumulate(db, f"replaced_{n}", changes)
        return sums

    def values(self, key: Indices, cutoffs: Indices, place: Indices) -> Values:
        """Return the values (queries, width) of queries that have these keys and the cutoffs `cutoffs[place]`."""
        points, point_of_query = np.unique(key * len(cutoffs) + place, return_inverse=True)
        key, place = np.divmod(points, len(cutoffs))
        cutoff, values = cutoffs[place], list[Values]()
        now = key + 1j * ((cutoff - self.ticks.first) // self.ticks.length)
        ever = self._before("known", now)
        for n, summary in enumerate(self.subject):
            too_old = self._before("known", now - 1j * (summary.seconds * 10**6 // self.ticks.length))
            count, *sums = (ever - too_old - self._before(f"replaced_{n}", now)).T
            values += averages(summary, cutoff, count, sums)
        return np.stack(values, axis=1).take(point_of_query, axis=0)

    def _before(self, name: str, places: np.ndarray) -> Indices:
        """A place is a key and a tick as one complex number, since NumPy sorts those by each part in turn."""
        position = np.searchsorted(open_mapped(self.folder, f"{self.name}_{name}_places"), places)
        return open_mapped(self.folder, f"{self.name}_{name}_sums").take(position, axis=0)

    def _accumulate(self, db: Connection, name: str, changes: str) -> None:
        (rows,), done = only_row(db.execute(f"SELECT count(*) FROM ({changes})")), 0
        places = create_mapped(self.folder, f"{self.name}_{name}_places", np.complex128, rows)
        sums = create_mapped(self.folder, f"{self.name}_{name}_sums", np.int64, rows + 1, self.subject[0].width)
        for cells in db.sql(f"FROM ({changes}) ORDER BY number, tick").to_arrow_reader(ROWS_AT_ONCE) if rows else ():
            key, tick, *steps = (column.to_numpy() for column in cells.columns)
            places[done : done + len(key)] = key + 1j * tick
            sums[done + 1 : done + 1 + len(key)] = sums[done] + np.column_stack(steps).cumsum(axis=0)
            done += len(key)


def across_entities(
    db: Connection, subjects: Sequence[RunningSums], queries: str
) -> Iterator[tuple[Indices, list[Values]]]:
    """Yield some of the SELECT `queries` at a time: their numbers, and each subject's values (queries, width)."""
    numbers = "".join(f", coalesce({sums.name}_keys.number, 0)" for sums in subjects)
    joins = " ".join(f"LEFT JOIN {s.name}_keys ON {key_of(s.subject[0].by)} = {s.name}_keys.value" for s in subjects)
    for cells in db.sql(f"SELECT query, epoch_us(cutoff){numbers} FROM ({queries}) {joins}").to_arrow_reader(
        ROWS_AT_ONCE
    ):
        query, cutoff, *keys = (column.to_numpy() for column in cells.columns)
        cutoffs, place = np.unique(cutoff, return_inverse=True)
        yield query, [sums.values(key, cutoffs, place) for sums, key in zip(subjects, keys, strict=True)]


def _signals(db: Connection, summary: Averages, ticks: Ticks, spans: list[int]) -> str:
    """Return a SELECT of the revisions in some query's span. Their `key`, which picks a shard, is their tick."""
    signals = "".join(f", {whole_number(signal)} AS signal_{n}" for n, signal in enumerate(summary.signals, start=1))
    cells, rows = "known, COLUMNS('^(label$|field_)')", "revisions"
    if has_older_events(db):
        rows = f"(SELECT {cells}, replaced FROM {RECENT_REVISIONS} UNION ALL SELECT {cells}, NULL FROM older_events)"
    first, last, oldest = (f"make_timestamptz({time})" for time in (ticks.first, ticks.last, ticks.first - max(spans)))
    return f"""SELECT {key_of(summary.by)} AS value, {ticks.sql("known", spans)} AS key,
                   {ticks.sql("replaced", [])} AS replaced_at{signals}
               FROM {rows}
               WHERE known >= {oldest} AND known < {last}
                   AND coalesce(replaced >= {first}, true) AND value IS NOT NULL"""


def _net(db: Connection, table: str, signals: int) -> None:
    sums = "".join(f", sum(signal_{n})::BIGINT AS sum_{n}" for n in range(1, signals + 1))
    db.execute(f"""CREATE TABLE {table} AS
                   SELECT value, key AS known, replaced_at AS replaced, count(*) AS sum_0{sums}
                   FROM signals GROUP BY ALL""")
