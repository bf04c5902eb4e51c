"""From the table `new_queries` to `queries`, and the `history_events` of the histories that they may see."""

from functools import partial

from fmpipe.job.data_spec import DataSpec
from fmpipe.warehouse.database import Connection, Warehouse, run
from fmpipe.warehouse.events.casting import features_of
from fmpipe.warehouse.shards import run_in_shards


def attach_histories(db: Connection, warehouse: Warehouse, spec: DataSpec) -> None:
    if warehouse.workers and spec.events.entity:
        tables = {"new_queries": "FROM new_queries", "revisions": "FROM revisions SEMI JOIN new_queries USING (entity)"}
        work = partial(_attach, spec=spec)
        with run_in_shards(db, warehouse, tables, "entity", work, ["histories", "history_events", "queries"]):
            run(db, "queries/renumbered")
    else:
        _attach(db, spec)
    db.execute("DROP TABLE new_queries")


def _attach(db: Connection, spec: DataSpec) -> None:
    run(db, "queries/histories")
    run(db, "queries/history_events", window=spec.window, has_entities=bool(spec.events.entity))
    run(db, "queries/queries")
    if spec.per_entity:
        _carry_last_event(db, spec)


def _carry_last_event(db: Connection, spec: DataSpec) -> None:
    """A query that is no event takes the keys and fields that it lacks from the last event that it sees."""
    own = {row[0] for row in db.execute("DESCRIBE queries").fetchall()}
    needed = ["keys", *(feature.column for feature in features_of(spec))]
    carried = "".join(f", revisions.{column}" for column in needed if column not in own)
    db.execute(f"""
        CREATE OR REPLACE TABLE queries AS
        SELECT queries.*{carried} FROM queries LEFT JOIN revisions ON last_revision = revisions.revision ORDER BY query""")
