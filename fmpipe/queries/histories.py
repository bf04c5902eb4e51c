"""Each query's history: the views `queries` and `history_events`, numbered in the order of their entities.

A history is an entity's log, for as long as none of it is restated. A correction takes the old revision out of the log,
so it opens a new history for the cutoffs after it. A history holds only the events that one of its queries can see.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from fmpipe.events.entities import is_forgotten
from fmpipe.features.arrays import Floats, Indices, spans
from fmpipe.queries.related_rows import attach_related
from fmpipe.queries.task import Task
from fmpipe.queries.visibility import Block, append, read_block, stored_by_block
from fmpipe.tables.shards import gather, run_by_key
from fmpipe.tables.warehouse import Connection, Warehouse, drop, literal, only_row, replace_rows, run


@dataclass(frozen=True)
class Histories:
    """The H histories of a block, with E events in all, as the block's Q queries read them."""

    row: Indices  # (E,) each event's row in the block
    event_history: Indices  # (E,)
    offsets: Indices  # (H + 1,) where each history starts, then E
    history: Indices  # (Q,)
    stop: Indices  # (Q,) the position after the last event that a query sees

    @classmethod
    def of(cls, block: Block, window: int) -> Self:
        """The block's rows must be sorted by key, and then in the order of a log."""
        points, gone = len(block.key), block.first_after(block.rows["replaced"].to_numpy())
        opens = np.append(np.diff(block.key, prepend=-1) != 0, True)
        lasts = gone == np.searchsorted(block.key, block.rows["key_number"].to_numpy(), "right")
        opens[gone] = True
        first_point, history = np.flatnonzero(opens), np.cumsum(opens) - 1
        stop = np.minimum(gone, _pushed_out(block, lasts, window))
        copies = (np.append(-1, history)[stop] - history[block.start] + 1).clip(0)
        row, event_history = np.repeat(np.arange(len(copies)), copies), spans(history[block.start], copies)
        order = np.argsort(event_history, kind="stable")
        row, event_history = row[order], event_history[order]
        seen = np.bincount(np.maximum(block.start[row], first_point[event_history]), minlength=points).cumsum()
        offsets = np.searchsorted(event_history, np.arange(len(first_point)))
        return cls(row, event_history, offsets, history[block.point_of_query], seen[block.point_of_query])


def _pushed_out(block: Block, lasts: np.ndarray, window: int) -> Indices:
    """Return for each row the first point before which a whole window of lasting rows has followed it."""
    key, lasting = block.rows["key_number"].to_numpy(), np.flatnonzero(lasts)
    follower = np.append(lasting, len(key))[np.minimum(np.cumsum(lasts) + (window - 1), len(lasting))]
    return np.where(np.append(key, -1)[follower] == key, np.append(block.start, 0)[follower], len(block.key))


class _Counts(NamedTuple):
    queries: int = 0
    events: int = 0
    histories: int = 0

    def plus(self, other: "_Counts") -> "_Counts":
        return _Counts(*map(sum, zip(self, other, strict=True)))


def attach_histories(db: Connection, warehouse: Warehouse, task: Task, rows: str, splits: Sequence[str] = ()) -> None:
    """Create the views from those of the lasting relation `rows` that are in `splits`, or all, and drop it."""
    placed = f"(SELECT * REPLACE ({task.sampler.split_sql} AS split) FROM {rows})" if splits else rows
    wanted = f"split IN ({', '.join(map(literal, splits))})" if splits else "true"
    chosen = f"FROM {placed} WHERE {wanted} AND NOT {is_forgotten(warehouse.forgotten)}"
    if share := task.spec.sample:
        chosen += (
            f" AND bucket('sample' || coalesce(nullif(entity, ''), id, content::VARCHAR), 10000) < {10_000 * share}"
        )
    _create_views(db, warehouse, task, chosen)
    if counting := task.sampler.condition(db, task):
        db.execute(f"CREATE OR REPLACE TABLE counting_queries AS {counting}")
        _create_views(
            db, warehouse, task, f"FROM (SELECT * {chosen}) SEMI JOIN counting_queries USING (entity, cutoff)"
        )
    drop(db, rows)


def _create_views(db: Connection, warehouse: Warehouse, task: Task, chosen: str) -> None:
    for name in ("queries", "history_events"):
        drop(db, name)
    if task.sampler.has_history:
        _attach_by_entity(db, warehouse, task, chosen)
    else:
        db.execute(f"CREATE OR REPLACE TEMP VIEW input_queries AS {chosen}")
        run(db, "queries/without_histories")
    attach_related(db, warehouse, task)


def _attach_by_entity(db: Connection, warehouse: Warehouse, task: Task, chosen: str) -> None:
    cells = "revision, known, replaced, time, id, content, COLUMNS('^(label$|field_)')"
    views = {
        "input_queries": f"SELECT entity AS key, * {chosen}",
        "input_rows": f"SELECT entity AS key, {cells} FROM revisions",
    }
    counts = run_by_key(db, warehouse, "queries", views, partial(_attach, task=task))
    queries, events = [], []
    for shard, before in zip(counts, accumulate(counts.values(), _Counts.plus, initial=_Counts()), strict=False):
        common = f"history + {before.histories} AS history, hour::VARCHAR AS hour, weekday::VARCHAR AS weekday"
        numbers = f"query + {before.queries} AS query, stop + {before.events} AS stop"
        queries.append(f"SELECT * REPLACE ({common}, {numbers}) FROM {shard.schema}.own_queries")
        numbers = f"event_number + {before.events} AS event_number"
        events.append(f"SELECT * REPLACE ({common}, {numbers}) FROM {shard.schema}.own_events")
    gather(db, "queries", queries)
    gather(db, "history_events", events)


def _attach(db: Connection, task: Task) -> _Counts:
    """Create `own_queries` and `own_events`, which are numbered from 0."""
    done, when = _Counts(), "key_number, epoch_us(time) AS time"
    ties = "time, length(id), id, content"
    with stored_by_block(db, None, f"cutoff, {ties}, weight, rank_group", f"known, {ties}") as numbers:
        run(db, "queries/found")
        for number in numbers:
            block = read_block(db, number, f"{when}, cutoff", f"{when}, known, replaced, revision, rowid AS position")
            found = Histories.of(block, task.target.window)
            unused = {"last_revision": pa.nulls(len(block.queries), pa.int64())} if task.sampler.is_event else {}
            append(db, "found_queries", _query_columns(block, found, done) | unused)
            append(db, "found_events", _event_columns(block, found, done))
            done = done.plus(_Counts(len(block.queries), len(found.row), len(found.offsets) - 1))
        run(db, "queries/queries")
        run(db, "queries/history_events")
    task.target.merge_events(db, task.schema)
    if not task.sampler.is_event:
        _carry_last_event(db, task)
    return done._replace(events=only_row(db.execute("SELECT count(*) FROM own_events"))[0])


def _query_columns(block: Block, found: Histories, done: _Counts) -> dict[str, object]:
    sees_none = found.stop == found.offsets[found.history]
    last = pa.array(np.append(found.row, 0)[found.stop - 1], mask=sees_none)
    of_last = block.rows.select(["revision", "time", "known"]).take(last)
    return {
        "query": done.queries + np.arange(len(block.queries)),
        "history": done.histories + found.history,
        "stop": done.events + found.stop,
        "last_revision": of_last["revision"],
        "gap": _seconds(block.queries["time"]) - _seconds(of_last["time"]),
        "since_last": _seconds(block.queries["cutoff"]) - _seconds(of_last["known"]),
    }


def _event_columns(block: Block, found: Histories, done: _Counts) -> dict[str, Indices | Floats]:
    gap = np.diff(_seconds(block.rows["time"])[found.row], prepend=np.nan)
    gap[np.diff(found.event_history, prepend=-1) != 0] = np.nan
    return {
        "position": block.rows["position"].to_numpy()[found.row],
        "event_number": done.events + np.arange(len(found.row)),
        "history": done.histories + found.event_history,
        "gap": gap,
    }


def _seconds(microseconds: pa.ChunkedArray) -> Floats:
    return microseconds.to_numpy() / 1e6


def _carry_last_event(db: Connection, task: Task) -> None:
    """Fill the keys and fields that the queries lack from the last event that each one sees."""
    own = {row[0] for row in db.execute("DESCRIBE own_queries").fetchall()}
    needed = ["keys", *(feature.column for feature in task.schema.columns)]
    carried = "".join(f", revisions.{column}" for column in needed if column not in own)
    rows = f"SELECT own.*{carried} FROM own_queries AS own LEFT JOIN revisions ON last_revision = revision"
    replace_rows(db, "own_queries", f"{rows} ORDER BY query")
