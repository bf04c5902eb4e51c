"""Joining related tables to `queries` and `history_events`, and measuring how well their keys match."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fmpipe.events.entities import readable_key
from fmpipe.events.related import LabelTable, RelatedEvents, RelatedTable
from fmpipe.features.arrays import REFIT_ONLY
from fmpipe.queries.task import Task
from fmpipe.queries.visibility import append, blocks
from fmpipe.tables.shards import gather_by_key
from fmpipe.tables.warehouse import Connection, Warehouse, only_row, replace_rows, run


def attach_related(db: Connection, warehouse: Warehouse, task: Task) -> None:
    """Give each query the rows that hold at its cutoff, and each event of a history the attributes of its own time."""
    if task.attribute_tables:
        _replace(db, "queries", with_attributes("FROM queries", task.attribute_tables, "cutoff"), "query")
    if any(table.describes_events for table in task.related):
        rows = with_attributes("FROM history_events", task.attribute_tables, "time")
        _replace(db, "history_events", rows, "event_number")
    if not (events := [table for table in task.related if isinstance(table, RelatedEvents)]):
        return
    rows = "FROM queries"
    for table in events:
        _find_latest(db, warehouse, table)
        latest = f"(FROM latest_{table.number} JOIN {table.revisions} USING (revision))"
        rows = f"SELECT own.*{_cells(table, 'cutoff')} FROM ({rows}) AS own LEFT JOIN {latest} AS found USING (query)"
    _replace(db, "queries", rows, "query")


def with_attributes(rows: str, tables: list[RelatedTable], moment: str) -> str:
    """Return the SELECT `rows` with the columns of each attribute table, as known strictly before their `moment`."""
    for table in tables:
        join = f"LEFT JOIN {table.revisions} AS found ON link = found.entity"
        if table.has_days:
            join = (
                f"ASOF LEFT JOIN {table.timeline} AS found ON link = found.entity AND own.{moment} > found.holds_from"
            )
        keyed = f"SELECT *, {table.key_sql} AS link FROM ({rows})"
        rows = f"SELECT own.* EXCLUDE (link){_cells(table, moment)} FROM ({keyed}) AS own {join}"
    return rows


def _cells(table: RelatedTable, moment: str) -> str:
    ages = (f", epoch(own.{moment}) - epoch(found.{age.role}) AS {age.column}" for age in table.ages)
    return "".join([*(f", found.{feature.column}" for feature in table.columns), *ages])


def _replace(db: Connection, table: str, rows: str, number: str) -> None:
    replace_rows(db, table, f"FROM ({rows}) ORDER BY {number}")


def _find_latest(db: Connection, warehouse: Warehouse, table: RelatedTable) -> None:
    """Create `latest_<number>`, with the revision of the latest event that each query can see."""
    views = {
        "input_queries": f"SELECT query, {table.key_sql} AS key, cutoff FROM queries",
        "input_rows": f"SELECT entity AS key, known, replaced, time, id, content, revision FROM {table.revisions}",
    }
    name = f"latest_{table.number}"
    gather_by_key(db, warehouse, name, views, partial(_latest_revisions, table=name))


def _latest_revisions(db: Connection, table: str) -> None:
    db.execute(f"CREATE TABLE {table} (query BIGINT, revision BIGINT)")
    for block in blocks(db, order="time, known, length(id), id, content"):
        position = block.visible().maximum(np.arange(len(block.rows), dtype=np.float64))[block.point_of_query]
        found = ~np.isnan(position)
        revisions = block.rows["revision"].to_numpy()[position[found].astype(np.int64)]
        append(db, table, {"query": block.queries["query"].to_numpy()[found], "revision": revisions})


_FEW = 0.5


class Match(NamedTuple):
    rate: float
    """The share of the labelled queries whose key the table has, at any time. For labels: that the events have."""
    warning: str | None


def measure_matches(db: Connection, task: Task) -> dict[str, Match]:
    return {table.name: _match(db, table) for table in task.other_tables}


def _match(db: Connection, table: RelatedTable) -> Match:
    is_labels = isinstance(table, LabelTable)
    key, rows = ("entity", "revisions") if is_labels else (table.key_sql, table.revisions)
    db.execute(
        f"CREATE OR REPLACE TEMP VIEW our_keys AS SELECT {key} AS key FROM queries WHERE split <> '{REFIT_ONLY}'"
    )
    db.execute(f"CREATE OR REPLACE TEMP VIEW their_keys AS SELECT entity AS key FROM {rows}")
    rate, used, ours, theirs = only_row(run(db, "queries/matches"))
    # Few customers may have a ticket. Its key is right all the same if most tickets have a customer.
    if (
        rate >= _FEW
        or (table.kind == "treatments" and not theirs)
        or (not (is_labels or table.has_attributes) and used >= _FEW)
    ):
        return Match(rate, None)
    place, other = ("target.path", "the events") if is_labels else (f"{table.section}.on", f"'{table.name}'")
    ours, theirs = (", ".join(map(readable_key, keys or [])) for keys in (ours, theirs))
    return Match(
        rate,
        f"{place}: only {rate:.1%} of the queries find their key in {other}. "
        + (f"Keys of queries that are not found: {ours}. " if ours else "The others have no key. ")
        + (f"Keys in {other} that no query has: {theirs}. " if theirs else "")
        + "Keys are compared as text, so check that both sides write them alike.",
    )
