"""Counts and sums across entities, from running sums by key and time that any query can look up.

Time is counted in ticks from the first cutoff: a unit that all cutoffs and spans are whole multiples of. So with
cutoffs at midnight the sums are few, however long the log. They are of whole numbers, so no other day in a run changes
a digit.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Self

import numpy as np

from fmpipe.features.arrays import Indices, create_mapped, open_mapped
from fmpipe.features.windows import Window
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
    """The sums for windows with one key, in mapped files. The table `<name>_keys` numbers its keys."""

    windows: Sequence[Window]
    ticks: Ticks
    folder: Path
    name: str

    @classmethod
    def write(cls, db: Connection, warehouse: Warehouse, windows: Sequence[Window], cutoffs: Ticks, name: str) -> Self:
        spans, values = [seconds * 10**6 for seconds in _spans(windows)], _values(windows)
        ticks = Ticks(cutoffs.first, cutoffs.last, math.gcd(cutoffs.length, *spans))
        sums, netted = cls(windows, ticks, warehouse.folder / "running_sums", name), f"{name}_netted"
        work = partial(_net, table=netted, signals=len(values))
        gather_by_key(db, warehouse, netted, {"signals": _signals(windows[0].by, values, ticks, spans)}, work)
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

    def columns(self, key: Indices, cutoff: Indices) -> Iterator[Indices]:
        """Yield each window's count, or sum of whole numbers, for these keys and cutoffs."""
        now, values = key + 1j * ((cutoff - self.ticks.first) // self.ticks.length), ["", *_values(self.windows)]
        ever, spans = self._before("known", now), _spans(self.windows)
        for seconds, windows in groupby(self.windows, key=lambda window: window.seconds):
            too_old = self._before("known", now - 1j * (seconds * 10**6 // self.ticks.length))
            sums = (ever - too_old - self._before(f"replaced_{spans.index(seconds)}", now)).T
            yield from (sums[values.index(window.value)] for window in windows)

    def _before(self, name: str, places: np.ndarray) -> Indices:
        """A place packs (key, tick) into one sortable value: NumPy sorts complex numbers by each part in turn."""
        position = np.searchsorted(open_mapped(self.folder, f"{self.name}_{name}_places"), places)
        return open_mapped(self.folder, f"{self.name}_{name}_sums").take(position, axis=0)

    def _accumulate(self, db: Connection, name: str, changes: str) -> None:
        (rows,), done = only_row(db.execute(f"SELECT count(*) FROM ({changes})")), 0
        places = create_mapped(self.folder, f"{self.name}_{name}_places", np.complex128, rows)
        sums = create_mapped(
            self.folder, f"{self.name}_{name}_sums", np.int64, rows + 1, 1 + len(_values(self.windows))
        )
        for cells in db.sql(f"FROM ({changes}) ORDER BY number, tick").to_arrow_reader(ROWS_AT_ONCE) if rows else ():
            key, tick, *steps = (column.to_numpy() for column in cells.columns)
            places[done : done + len(key)] = key + 1j * tick
            sums[done + 1 : done + 1 + len(key)] = sums[done] + np.column_stack(steps).cumsum(axis=0)
            done += len(key)


def key_of(by: Sequence[str]) -> str:
    """Return the SQL key of no column, or of one."""
    return by[0] if by else "''"


def _spans(windows: Sequence[Window]) -> list[int]:
    return list(dict.fromkeys(window.seconds for window in windows))


def _values(windows: Sequence[Window]) -> list[str]:
    return list(dict.fromkeys(window.value for window in windows if window.value))


def _signals(by: Sequence[str], values: list[str], ticks: Ticks, spans: list[int]) -> str:
    """Return a SELECT of the revisions in some query's span. Shards take ranges of time, so that scans can skip."""
    signals = "".join(f", {value} AS signal_{n}" for n, value in enumerate(values, start=1))
    first, last, oldest = (f"make_timestamptz({time})" for time in (ticks.first, ticks.last, ticks.first - max(spans)))
    return f"""SELECT {key_of(by)} AS value, known AS key, {ticks.sql("known", spans)} AS known_at,
                   {ticks.sql("replaced", [])} AS replaced_at{signals}
               FROM revisions_of_all
               WHERE known >= {oldest} AND known < {last}
                   AND coalesce(replaced >= {first}, true) AND value IS NOT NULL"""


def _net(db: Connection, table: str, signals: int) -> None:
    sums = "".join(f", sum(signal_{n})::BIGINT AS sum_{n}" for n in range(1, signals + 1))
    db.execute(f"""CREATE TABLE {table} AS
                   SELECT value, known_at AS known, replaced_at AS replaced, count(*) AS sum_0{sums}
                   FROM signals GROUP BY ALL""")
