"""Matching queries by their keys: with another model's, with published scores, and with someone else's scores."""

from dataclasses import replace
from datetime import date

import pyarrow as pa

from fmpipe.events.casting import Cast, RawColumns, create_macros
from fmpipe.events.cell_formats import cast_all
from fmpipe.events.source import Lookup
from fmpipe.events.store import Logs
from fmpipe.features.arrays import Indices, Predictions
from fmpipe.job import Events
from fmpipe.job.inputs import Input
from fmpipe.queries.building import Queries
from fmpipe.queries.task import Task
from fmpipe.queries.treatments import EXPOSURE, exposures
from fmpipe.runtime.errors import UserError
from fmpipe.tables.warehouse import Connection, only_row, script


def rows_in_common(ours: Queries, theirs: Queries) -> tuple[Indices, Indices]:
    """Return the numbers, among each, of the queries that both hold."""
    key = "coalesce(id, nullif(entity, '') || ' ' || epoch_us(time), keys::VARCHAR)"
    query = f"SELECT query, label, {key} AS key FROM queries"
    with theirs.warehouse.connect() as db:
        their_tests = db.sql(query).to_arrow_table()
    with ours.warehouse.connect() as db:
        db.register("their_tests", their_tests)
        db.execute(f"CREATE TEMP VIEW our_tests AS {query}")
        pairs = db.sql(script("queries/rows_in_common")).to_arrow_table()
    return pairs["ours"].to_numpy(), pairs["theirs"].to_numpy()


def actual_labels(logs: Logs, task: Task, keys: dict[date, pa.Table]) -> pa.Table:
    """Return `day`, `position` within that day, `label` and `weight` for the rows whose key columns are in `keys`.

    With `[treatment]`, each also has the columns of its exposure.
    """
    with logs.warehouse.connect() as db:
        task.target.completeness(logs.log).create_macros(db, logs.log.coverage)
        key = _create_published(db, task, keys)
        labels = f"({task.target.actual_labels(db, task.sampler, min(keys), max(keys))})"
        labels = (
            f"({labels} LEFT JOIN {exposures(db, task, labels)} USING (entity, cutoff))" if task.treatments else labels
        )
        cells = ", ".join(
            ["day", f"{key} AS key", "label", "weight", "pending", *(EXPOSURE if task.treatments else ())]
        )
        db.execute(f"CREATE TEMP VIEW labels_by_key AS SELECT {cells} FROM {labels}")
        return db.sql(script("queries/actual_labels")).to_arrow_table()


def published_queries(queries: Queries, scores: dict[date, pa.Table]) -> pa.Table:
    """Return each `row` of the scores, counted through all days in order, with the `query` that it answers."""
    warehouse, task = queries.warehouse, queries.task
    has_time = task.sampler.is_event or task.sampler.key_columns != task.spec.events.entity
    with warehouse.connect() as db:
        key = _create_published(db, task, scores)
        asked = f"SELECT query, day, keys.* FROM queries WHERE {has_time} OR cutoff = midnight(day)"
        db.execute(f"CREATE TEMP VIEW queries_by_key AS SELECT query, day, {key} AS key FROM ({asked})")
        return db.sql(script("queries/published_queries")).to_arrow_table()


def _create_published(db: Connection, task: Task, scores: dict[date, pa.Table]) -> str:
    """Create `published`, and return the SQL that makes its `key` from the columns key_0, key_1..."""
    names = [f"key_{n}" for n in range(len(task.sampler.label_keys))]
    key = "[" + ", ".join(f"canonical({name})" for name in names) + "]"
    db.execute("CREATE TEMP TABLE published (day DATE, position BIGINT, key VARCHAR[])")
    for day, table in scores.items():
        named = table.select(range(len(names))).rename_columns(names)
        db.register("one_day", named.append_column("position", pa.array(range(len(named)), pa.int64())))
        db.execute(f"INSERT INTO published SELECT ?, position, {key} FROM one_day", [day])
    return key


_KEY = "--against"


def rival_scores(logs: Logs, task: Task, file: Input) -> tuple[Indices, Predictions]:
    """Return the ascending numbers of the queries that someone else has scored, and their predictions for those.

    The file needs a time only where an entity has several rows a day.
    """
    plain = Events.model_construct(timezone=task.spec.events.timezone)
    lookup = Lookup(_KEY, file, plain, [*task.schema.key_columns, "score", "score_date"])
    with logs.warehouse.connect() as db:
        with lookup.open(db, logs.snapshot) as raw:
            cells = RawColumns(db, replace(task.schema, events=plain, cell_formats=None), raw)
            item, keys = task.target.rival_casts(cells, _KEY), _key_casts(cells, task)
            create_macros(db, plain)
            casts = keys | item | {"score": cells.number("score", _KEY), "dated": cells.time("score_date", _KEY)}
            cast_all(db, cells, casts, "cast_scores")
        db.execute("CREATE TEMP VIEW theirs AS SELECT *, dated::DATE AS day FROM cast_scores WHERE isfinite(score)")
        on, unique = ", ".join([*keys, "day"]), ", ".join([*keys, *item, "day"])
        repeated = f"SELECT count(*) FROM (SELECT 1 FROM theirs GROUP BY {unique} HAVING min(score) < max(score))"
        if count := only_row(db.execute(repeated))[0]:
            raise UserError(f"{_KEY}: {raw.place} has several scores for {count:,} keys on one day. Keep one of each.")
        rows = f"queries JOIN (SELECT DISTINCT {unique}, score FROM theirs) USING ({on})"
        queries, found = task.target.rival_predictions(db, f"(SELECT {', '.join(['query', *item])}, score FROM {rows})")
    if not len(queries):
        raise UserError(
            f"{_KEY}: no row of {raw.place} has the key and score_date of a query in the backtest's periods."
        )
    return queries, found


def _key_casts(cells: RawColumns, task: Task) -> dict[str, Cast]:
    """Return the casts of the file's key, by the columns of `queries` that they equal."""
    events = task.spec.events
    if task.sampler.is_event and events.id and (cells.has(events.id) or not events.entity):
        return {"id": cells.text(events.id, _KEY)}
    if not events.entity:
        raise UserError(f"{_KEY} needs events.id or events.entity, to tell which row a score is for.")
    time = next((name for name in (task.spec.target.time, events.time) if name in task.sampler.key_columns), None)
    timed = {"time": cells.time(time, _KEY)} if time and cells.has(time) else {}
    return {"entity": cells.joined(events.entity, _KEY), **timed}
