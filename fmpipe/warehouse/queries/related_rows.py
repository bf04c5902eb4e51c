"""Adding related tables to `queries` and `history_events`: attributes, and the latest row of related events."""

from functools import partial

import numpy as np

from fmpipe.warehouse.blocks import append, blocks
from fmpipe.warehouse.database import Connection, Warehouse, replace_rows
from fmpipe.warehouse.query_kind import QueryKind
from fmpipe.warehouse.related_table import RelatedTable
from fmpipe.warehouse.shards import gather_by_key


def attach_related(db: Connection, warehouse: Warehouse, kind: QueryKind) -> None:
    """Give each query the rows that hold at its cutoff, and each event of a history the attributes of its own time."""
    if kind.attribute_tables:
        _replace(db, "queries", with_attributes("FROM queries", kind.attribute_tables, "cutoff"), "query")
    if any(table.describes_events for table in kind.related):
        rows = with_attributes("FROM history_events", kind.attribute_tables, "time")
        _replace(db, "history_events", rows, "event_number")
    if not (events := [table for table in kind.related if table not in kind.attribute_tables]):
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
        if table.has_days:  # a change that became known late does not undo one that holds from a later time
            holding = f"""FROM {table.revisions} WHERE known IS NOT NULL
                          QUALIFY time = max(time) OVER (PARTITION BY entity ORDER BY known)"""
            join = f"ASOF LEFT JOIN ({holding}) AS found ON link = found.entity AND own.{moment} > found.known"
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
        "asked": f"SELECT query, {table.key_sql} AS key, cutoff FROM queries",
        "offered": f"SELECT entity AS key, known, replaced, time, id, content, revision FROM {table.revisions}",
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
