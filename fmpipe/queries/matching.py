"""Matching queries by their keys: with another model's, with published scores, and with someone else's scores."""

from datetime import date

import numpy as np
import pyarrow as pa

from fmpipe.events.casting import Cast, RawColumns, create_macros
from fmpipe.events.cell_formats import cast_all
from fmpipe.events.source import open_table
from fmpipe.features.arrays import Floats, Indices
from fmpipe.job import Events
from fmpipe.job.inputs import Input
from fmpipe.queries.task import QueryKind
from fmpipe.runtime.errors import UserError
from fmpipe.tables.warehouse import Connection, Warehouse, only_row, script


def rows_in_common(ours: Warehouse, theirs: Warehouse) -> tuple[Indices, Indices, bool]:
    """Return the numbers, in each warehouse, of the queries that both hold, and whether all their labels agree."""
    key = "coalesce(id, nullif(entity, '') || ' ' || epoch_us(time), keys::VARCHAR)"
    query = f"SELECT query, label, {key} AS key FROM queries"
    with theirs.connect() as db:
        their_tests = db.sql(query).to_arrow_table()
    with ours.connect() as db:
        db.register("their_tests", their_tests)
        db.execute(f"CREATE TEMP VIEW our_tests AS {query}")
        pairs = db.sql(script("queries/rows_in_common")).to_arrow_table()
    return pairs["ours"].to_numpy(), pairs["theirs"].to_numpy(), bool(np.all(pairs["same_label"].to_numpy()))


def actual_labels(warehouse: Warehouse, kind: QueryKind, keys: dict[date, pa.Table]) -> pa.Table:
    """Return `day`, `position` within that day, `label` and `weight` for the rows whose key columns are in `keys`."""
    with warehouse.connect() as db:
        key = _create_published(db, kind, keys)
        labels = kind.actual_labels_sql(db, min(keys), max(keys))
        db.execute(
            f"CREATE TEMP VIEW labels_by_key AS SELECT day, {key} AS key, label, weight, pending FROM ({labels})"
        )
        return db.sql(script("queries/actual_labels")).to_arrow_table()


def published_queries(warehouse: Warehouse, kind: QueryKind, scores: dict[date, pa.Table]) -> pa.Table:
    """Return each `row` of the scores, counted through all days in order, with the `query` that it answers."""
    has_time = kind.is_event or kind.key_columns != kind.spec.events.entity
    with warehouse.connect() as db:
        key = _create_published(db, kind, scores)
        asked = f"SELECT query, day, keys.* FROM queries WHERE {has_time} OR cutoff = midnight(day)"
        db.execute(f"CREATE TEMP VIEW queries_by_key AS SELECT query, day, {key} AS key FROM ({asked})")
        return db.sql(script("queries/published_queries")).to_arrow_table()


def _create_published(db: Connection, kind: QueryKind, scores: dict[date, pa.Table]) -> str:
    """Create `published`, and return the SQL that makes its `key` from the columns key_0, key_1..."""
    names = [f"key_{n}" for n in range(len(kind.label_keys))]
    key = "[" + ", ".join(f"canonical({name})" for name in names) + "]"
    db.execute("CREATE TEMP TABLE published (day DATE, position BIGINT, key VARCHAR[])")
    for day, table in scores.items():
        named = table.select(range(len(names))).rename_columns(names)
        db.register("one_day", named.append_column("position", pa.array(range(len(named)), pa.int64())))
        db.execute(f"INSERT INTO published SELECT ?, position, {key} FROM one_day", [day])
    return key


_KEY = "--against"


def their_scores(warehouse: Warehouse, kind: QueryKind, file: Input) -> Floats:
    """Return the file's prediction for every query, or NaN. In a ranking, that is the items with its highest scores.

    It needs a time only where an entity has several rows a day.
    """
    spec, plain = kind.spec, Events.model_construct(timezone=kind.spec.events.timezone)
    wanted = [*kind.own_keys, "score", "score_date"]
    with warehouse.connect() as db:
        with open_table(db, file, _KEY, plain, warehouse, wanted, rows=True) as raw:
            cells = RawColumns(db, spec.model_copy(update={"events": plain, "cell_formats": None}), raw)
            keys = _key_casts(cells, kind)
            create_macros(db, plain)
            item = {"name": cells.text(spec.target.item, _KEY)} if spec.target.item else {}
            casts = keys | item | {"score": cells.number("score", _KEY), "dated": cells.time("score_date", _KEY)}
            cast_all(db, cells, casts, "cast_scores")
        db.execute("CREATE TEMP VIEW theirs AS SELECT *, dated::DATE AS day FROM cast_scores WHERE isfinite(score)")
        on, unique = ", ".join([*keys, "day"]), ", ".join([*keys, *item, "day"])
        repeated = f"SELECT count(*) FROM (SELECT 1 FROM theirs GROUP BY {unique} HAVING min(score) < max(score))"
        if count := only_row(db.execute(repeated))[0]:
            raise UserError(f"{_KEY}: {file.place} has several scores for {count:,} keys on one day. Keep one of each.")
        rows = f"queries JOIN (SELECT DISTINCT {unique}, score FROM theirs) USING ({on})"
        db.execute(f"CREATE TEMP VIEW their_rows AS SELECT {', '.join(['query', *item])}, score FROM {rows}")
        found = (
            db.sql(script("ranking/their_lists"), params={"top_k": spec.target.top_k})
            if item
            else db.view("their_rows")
        )
        table, (queries,) = found.to_arrow_table(), only_row(db.execute("SELECT count(*) FROM queries"))
    if not len(table):
        raise UserError(
            f"{_KEY}: no row of {file.place} has the key and score_date of a query in the backtest's periods."
        )
    query, k = table["query"].to_numpy(), spec.target.top_k
    predictions = np.full((queries, 2 * k if item else 1), np.nan)
    if not item:
        predictions[query, 0] = table["score"].to_numpy()
        return predictions
    predictions[query] = [-1] * k + [0] * k
    predictions[query, table["place"].to_numpy()] = table["item"].to_numpy()
    return predictions


def _key_casts(cells: RawColumns, kind: QueryKind) -> dict[str, Cast]:
    """Return the casts of the file's key, by the columns of `queries` that they equal."""
    events = kind.spec.events
    if kind.is_event and events.id and (cells.has(events.id) or not events.entity):
        return {"id": cells.text(events.id, _KEY)}
    if not events.entity:
        raise UserError(f"{_KEY} needs events.id or events.entity, to tell which row a score is for.")
    time = next((name for name in (kind.spec.target.time, events.time) if name in kind.key_columns), None)
    timed = {"time": cells.time(time, _KEY)} if time and cells.has(time) else {}
    return {"entity": cells.joined(events.entity, _KEY), **timed}
