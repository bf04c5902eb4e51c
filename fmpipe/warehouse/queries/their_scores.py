"""Matching someone else's scores with the queries, by key and `score_date`."""

import numpy as np

from fmpipe.batches.arrays import Floats
from fmpipe.job import Events
from fmpipe.job.inputs import Input
from fmpipe.runtime.errors import UserError
from fmpipe.warehouse.database import Warehouse, only_row, script
from fmpipe.warehouse.events.casting import Cast, RawColumns
from fmpipe.warehouse.events.cell_formats import cast_all
from fmpipe.warehouse.events.macros import create_macros
from fmpipe.warehouse.query_kind import QueryKind
from fmpipe.warehouse.sources.job_source import open_table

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
