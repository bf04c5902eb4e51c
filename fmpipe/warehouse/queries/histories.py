"""From the table `new_queries` to `queries`, and the `history_events` of the histories that they may see."""

from functools import partial

from fmpipe.warehouse.database import Connection, Warehouse, run
from fmpipe.warehouse.queries.related_rows import attach_related
from fmpipe.warehouse.query_kind import QueryKind
from fmpipe.warehouse.shards import run_in_shards


def attach_histories(db: Connection, warehouse: Warehouse, kind: QueryKind) -> None:
    if warehouse.workers and kind.has_history:
        tables = {"new_queries": "FROM new_queries", "revisions": "FROM revisions SEMI JOIN new_queries USING (entity)"}
        work = partial(_attach, kind=kind)
        with run_in_shards(db, warehouse, tables, "entity", work, ["histories", "history_events", "queries"]):
            run(db, "queries/renumbered")
    else:
        _attach(db, kind)
    db.execute("DROP TABLE new_queries")
    attach_related(db, warehouse, kind)


def _attach(db: Connection, kind: QueryKind) -> None:
    run(db, "queries/histories")
    kind.create_history_events(db)
    run(db, "queries/queries")
    if not kind.is_event:
        _carry_last_event(db, kind)


def _carry_last_event(db: Connection, kind: QueryKind) -> None:
    """Fill the keys and fields that the queries lack from the last event that each one sees."""
    own = {row[0] for row in db.execute("DESCRIBE queries").fetchall()}
    needed = ["keys", *(feature.column for feature in kind.columns)]
    carried = "".join(f", revisions.{column}" for column in needed if column not in own)
    db.execute(f"""
        CREATE OR REPLACE TABLE queries AS
        SELECT queries.*{carried} FROM queries
        LEFT JOIN revisions ON last_revision = revisions.revision ORDER BY query""")
