"""Computing windows as plain numbers.

A key's rows are sorted with its queries, a block of keys at a time, and all windows over one table and key share that
pass. Across entities one key may have the whole log, so those windows are looked up in running sums.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from fmpipe.events.related import PLANNED_TIME, PlannedRows, RelatedTable
from fmpipe.features.aggregates import NEEDS_TIMES, Cells, window_values
from fmpipe.features.arrays import Floats, Indices
from fmpipe.features.running_sums import RunningSums, Ticks, key_of
from fmpipe.features.windows import OWN_ROW, Window
from fmpipe.queries.building import Queries
from fmpipe.queries.related_rows import with_attributes
from fmpipe.queries.task import Task
from fmpipe.queries.visibility import Block, Visible, blocks
from fmpipe.tables.warehouse import ROWS_AT_ONCE, Connection

Group = Sequence[Window]
"""Windows of one table and key. Those of a planned table also have one span."""


class Numbers(NamedTuple):
    """One group's windows for some queries. Queries with the same key and cutoff share a point."""

    group: int
    queries: Indices
    point_of_query: Indices
    cutoff: Indices
    """Of each point, in microseconds."""
    columns: Iterator[Floats | Indices]
    """For each window in turn, its value at each point. A mean, extreme or share of no rows is NaN."""


@dataclass(frozen=True)
class Engine:
    """It can be sent to workers, which each compute some of the queries."""

    groups: Sequence[Group]
    passes: Sequence["_Pass"]
    sums: Mapping[int, RunningSums]

    @classmethod
    def prepare(cls, db: Connection, queries: Queries, groups: Sequence[Group]) -> Self:
        """Do the work that needs all queries."""
        by_key: dict[object, dict[int, Group]] = {}
        across = {n: group for n, group in enumerate(groups) if group and group[0].across_entities}
        for n, group in ((n, group) for n, group in enumerate(groups) if group and n not in across):
            first = group[0]
            planned = (first.ahead, first.seconds) if first.table in queries.task.planned_tables else None
            by_key.setdefault((first.table, first.by[:1], first.of_cells, planned), {})[n] = group
        ticks = Ticks.of(db) if across else Ticks(0, 0, 1)
        sums = {n: RunningSums.write(db, queries.warehouse, group, ticks, f"sums_{n}") for n, group in across.items()}
        return cls(groups, [_Pass.of(db, queries.task, own) for own in by_key.values()], sums)

    def compute(self, db: Connection, chosen: str) -> Iterator[Numbers]:
        """Yield the numbers of the queries that meet the SQL condition `chosen`. Use each before taking the next."""
        for each in self.passes:
            yield from each.compute(db, chosen)
        if not self.sums:
            return
        numbers = "".join(f", coalesce({each.name}_keys.number, 0)" for each in self.sums.values())
        joins = (
            f"LEFT JOIN {s.name}_keys ON {key_of(s.windows[0].by)} = {s.name}_keys.value" for s in self.sums.values()
        )
        rows = f"SELECT query, epoch_us(cutoff){numbers} FROM (FROM queries WHERE {chosen}) {' '.join(joins)}"
        for cells in db.sql(rows).to_arrow_reader(ROWS_AT_ONCE):
            query, cutoff, *keys = (column.to_numpy() for column in cells.columns)
            cutoffs, place = np.unique(cutoff, return_inverse=True)
            for (n, sums), key in zip(self.sums.items(), keys, strict=True):
                points, point_of_query = np.unique(key * len(cutoffs) + place, return_inverse=True)
                key, at = points // len(cutoffs), cutoffs[points % len(cutoffs)]
                yield Numbers(n, query, point_of_query, at, sums.columns(key, at))


def visible_cells(db: Connection, task: Task, window: Window, chosen: str) -> Iterator[tuple[Block, Visible, pa.Array]]:
    """Yield each block of the chosen queries, with the rows in their window and the values of those rows."""
    own = _Pass.of(db, task, {0: [window]})
    for block in own.blocks(db, chosen):
        visible = block.visible(window.seconds if own.has_span else None)
        yield block, visible, block.rows[own.columns[window.value]].take(visible.rows).combine_chunks()


def table_rows(task: Task, table: RelatedTable | None, sql: Iterable[str], events: str = "revisions_of_queried") -> str:
    """Return the revisions of a related table, or else `events` with any attributes that the SQL names."""
    if table:
        return table.revisions
    names = set(re.findall(r"field_\w+", " ".join(sql)))
    if names.isdisjoint(each.column for other in task.attribute_tables for each in other.columns):
        return events
    return f"({with_attributes(f'FROM {events}', task.attribute_tables, 'time')})"


def user_rows(revisions: str) -> str:
    """Return a SELECT of these revisions with the user's columns, beside names that no user's column hides."""
    return f"""SELECT COLUMNS('^(entity|known|replaced|field_.*)$') AS "(\\0)", cells.* FROM {revisions}"""


@dataclass(frozen=True)
class _Pass:
    groups: Mapping[int, Group]
    queries: str
    rows: str
    columns: Mapping[str, str]
    """The column of `rows` that has each window's value, and each one's type."""
    has_span: bool
    """Whether a row leaves a window by its age, and not only when it is replaced."""

    @classmethod
    def of(cls, db: Connection, task: Task, groups: Mapping[int, Group]) -> Self:
        first, *_ = windows = [window for group in groups.values() for window in group]
        table = next((each for each in task.related if each.name == first.table), None)
        read = [*(w.value for w in windows if w.value), *(w.where[0] for w in windows if w.where)]
        columns = {sql: f"value_{n}" for n, sql in enumerate(dict.fromkeys(read))}
        within = "".join(dict.fromkeys(f", {column}" for each in windows if not table for column in each.by[1:]))
        source, name = table_rows(task, table, columns), '"({})"'.format if first.of_cells else str
        source = f"({user_rows(source)})" if first.of_cells else source
        key = table.key_sql if table and first.by != ("entity",) else "entity"
        row_key, time, known, replaced = map(name, ("entity", "time", "known", "replaced"))
        if first.by == OWN_ROW:
            source, key, row_key = "queries", "query::VARCHAR", "query::VARCHAR"
            known, replaced = "cutoff - INTERVAL 1 MICROSECOND", "cutoff"
        elif is_planned := isinstance(table, PlannedRows):
            time, span = name(PLANNED_TIME), f"to_microseconds({first.seconds * 10**6})"
            opens, closes = (f"{time} - {span}", time) if first.ahead else (time, f"{time} + {span}")
            known, replaced = f"greatest({known}, {opens})", f"least({replaced}, {closes})"
            source += f" WHERE {time} IS NOT NULL AND {name('known')} IS NOT NULL"
        values = "".join(f", {sql} AS {column}" for sql, column in columns.items())
        values += f", epoch_us({time}) AS time" * any(window.function in NEEDS_TIMES for window in windows)
        rows = f"SELECT {row_key} AS key, {known} AS known, {replaced} AS replaced{within}{values} FROM {source}"
        db.execute(f"DESCRIBE {rows}")  # so that a missing column fails here, and not on a worker
        queries = f"SELECT query, {key} AS key, cutoff{within} FROM queries"
        return cls(groups, queries, rows, columns, has_span=first.by != OWN_ROW and not is_planned)

    @property
    def windows(self) -> list[Window]:
        return [window for group in self.groups.values() for window in group]

    def blocks(self, db: Connection, chosen: str) -> Iterator[Block]:
        db.execute(f"CREATE OR REPLACE TEMP VIEW input_queries AS {self.queries} WHERE {chosen}")
        db.execute(f"CREATE OR REPLACE TEMP VIEW input_rows AS {self.rows}")
        return blocks(db, max(window.seconds for window in self.windows) if self.has_span else None)

    def compute(self, db: Connection, chosen: str) -> Iterator[Numbers]:
        for block in self.blocks(db, chosen):
            cells, queries = Cells(block.rows, self.columns, self.windows), block.queries["query"].to_numpy()
            for n, group in self.groups.items():
                own = block.within(group[0].by[1]) if group[0].by[1:] and not group[0].table else block
                yield Numbers(
                    n, queries, own.point_of_query, own.cutoff, window_values(own, cells, group, self.has_span)
                )
