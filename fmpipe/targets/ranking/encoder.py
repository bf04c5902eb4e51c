"""The arrays of a ranking's items, from the tables `items` and `label_items`."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from fmpipe.events.related import RelatedTable
from fmpipe.events.schema import Feature
from fmpipe.features.arrays import SPLITS, Arrays, Indices, Sets, create_mapped, save_labels, save_mapped
from fmpipe.features.coding import encode, encoded, selected
from fmpipe.features.encoding import NULL, Encoding, Level
from fmpipe.features.vocabulary import fit_fields
from fmpipe.job.values import fold
from fmpipe.queries.related_rows import with_attributes
from fmpipe.queries.task import Task
from fmpipe.tables.warehouse import ROWS_AT_ONCE, Connection, only_row, script, subquery
from fmpipe.targets.ranking.items import ALWAYS, COUNTS, MOST_LINE_NUMBERS, NAMES_FILE, NEVER, WHOLE_LOG, Versions

MOST_TRAINING_DAYS = 256
"""Over a longer training period, a query reads the counts of an earlier midnight. It bounds their size on disk."""
_CELLS_AT_ONCE = 5_000_000


def fit_items(db: Connection, task: Task) -> Encoding:
    """Fit the items' names to the training events, and their attributes to the items of those, each counted once."""
    name = Feature(str(task.spec.target.item), "field_item", "categorical")
    fields = fit_fields(db, "training_events", [name], task.spec.features, in_history=True)
    _create_item_versions(db, task)
    db.execute("""CREATE TEMP VIEW training_items AS FROM item_versions SEMI JOIN training_events USING (field_item)
                  WHERE since < (SELECT max(cutoff) FROM training_queries)""")
    for table in _item_tables(task):
        fields += fit_fields(db, "training_items", table.prefixed(table.features), table.roles, in_history=True)
    return Encoding(fields=fields, classes=[])


def _item_tables(task: Task) -> list[RelatedTable]:
    """Return the attribute tables that describe items."""
    columns = {link.column for link in task.schema.links if fold(link.name) == fold(str(task.spec.target.item))}
    found = []
    for table in task.attribute_tables:
        if all(link.column in columns for link in table.key):
            found.append(table)
            columns |= {link.column for link in table.links}
    return found


def _create_item_versions(db: Connection, task: Task) -> None:
    """Create `item_versions`: a row per item and stretch of time in which its attributes stay the same."""
    tables = _item_tables(task)
    links = "".join(
        f", name AS {link.column}" for link in task.schema.links if any(link in table.key for table in tables)
    )
    db.execute("CREATE OR REPLACE TEMP TABLE changes AS SELECT item, '-infinity'::TIMESTAMPTZ AS since FROM items")
    rows = f"""SELECT item, since, since + INTERVAL 1 MICROSECOND AS moment, name AS field_item{links}
               FROM changes JOIN items USING (item)"""
    for n, table in enumerate(tables):
        if table.has_days:
            keys = f"SELECT item, {table.key_sql} AS entity FROM ({with_attributes(rows, tables[:n], 'moment')})"
            moments = f"SELECT item, holds_from FROM ({keys}) JOIN {table.timeline} USING (entity)"
            db.execute(f"INSERT INTO changes {moments} EXCEPT FROM changes")
    db.execute(f"CREATE OR REPLACE TEMP TABLE item_versions AS {with_attributes(rows, tables, 'moment')}")


def write_items(db: Connection, task: Task, whole: Encoding, arrays: Arrays, folder: Path) -> None:
    """Write the items of `arrays`, whose queries and events are written."""
    new, save, encoding = partial(create_mapped, folder), partial(save_mapped, folder), whole.items
    assert encoding is not None
    _create_item_versions(db, task)
    shown = list(range(len(encoding.fields)))
    columns = ", ".join(["item", f"{_micros('since')} AS micros", *selected(encoding, shown)])
    versions = db.sql(f"SELECT {columns} FROM item_versions ORDER BY item, since").to_arrow_table().combine_chunks()
    cells = next(iter(versions.to_batches()), pa.RecordBatch.from_pylist([], versions.schema))
    index, value = encoded(encoding, shown, cells)
    save(version_item=cells["item"].to_numpy(), version_since=cells["micros"].to_numpy())
    offered, cutoff = (
        _column(db, _micros("offered"), "items", "item"),
        _column(db, "epoch_us(cutoff)", "queries", "query"),
    )
    save(version_index=index, version_value=value, offered=offered, cutoff=cutoff)
    save(event_time=_column(db, "epoch_us(time)", "history_events", "event_number"))
    labelled = "label_items JOIN queries USING (entity, cutoff) JOIN items USING (name)"
    starts = np.append(0, np.nan_to_num(arrays.label).astype(np.int64).cumsum())
    label_items = Sets(starts, _column(db, "item", labelled, "query, item"))
    save_labels(folder, items=label_items, choices=np.searchsorted(np.sort(offered), cutoff))
    days, count_day = _count_days(arrays)
    (items,) = only_row(db.execute("SELECT count(*) FROM items"))
    _write_counts(db, days, counts := new("counts", np.float32, len(days), items, len(COUNTS)))
    save(count_day=count_day, mean_counts=_mean_counts(counts))
    own = {feature.column for feature in task.schema.features}
    levels = [field for field in whole.fields if isinstance(field, Level) and field.column in own][:MOST_LINE_NUMBERS]
    _write_lines(
        db, levels, Versions(cells["item"].to_numpy(), cells["micros"].to_numpy()), len(arrays.event_index), folder
    )
    names = db.sql("SELECT key, name FROM items ORDER BY item").to_arrow_table()
    (folder / NAMES_FILE).unlink(missing_ok=True)
    with pa.ipc.new_file(folder / NAMES_FILE, names.schema) as writer:
        writer.write_table(names)


def _micros(time: str) -> str:
    return f"CASE WHEN isfinite({time}) THEN epoch_us({time}) WHEN {time} = 'infinity' THEN {NEVER} ELSE {ALWAYS} END"


def _column(db: Connection, value: str, rows: str, order: str) -> Indices:
    return db.sql(f"SELECT ({value})::BIGINT FROM {rows} ORDER BY {order}").to_arrow_table()[0].to_numpy()


def _count_days(arrays: Arrays) -> tuple[Indices, Indices]:
    """Return the days at whose midnight items are counted, and each query's position among them."""
    day, trains = arrays.day.astype(np.int64), arrays.split == SPLITS.index("train")
    trained = np.unique(day[trains])
    kept = trained[:: -(-len(trained) // MOST_TRAINING_DAYS) or 1]
    day[trains] = kept[np.searchsorted(kept, day[trains], side="right") - 1]
    days, position = np.unique(day, return_inverse=True)
    return days, position


def _write_counts(db: Connection, days: Indices, counts: np.ndarray) -> None:
    """Each row counts on a run of the days, so its steps up and down are marked and then added up."""
    rows = db.sql(script("ranking/daily_counts")).to_arrow_table()
    item, day, last_day = (rows[name].to_numpy() for name in ("item", "day", "last_day"))
    counted = [(span, rows[name].to_numpy()) for name, span in COUNTS]
    for first in range(0, counts.shape[1], width := _CELLS_AT_ONCE // (len(days) + 1) + 1):
        part = slice(*np.searchsorted(item, [first, first + width]))
        for n, (span, numbers) in enumerate(counted):
            steps = np.zeros((len(days) + 1, min(width, counts.shape[1] - first)), np.int64)
            for after, sign in ((day[part], 1), (np.minimum(day[part] + span, last_day[part]), -1)):
                place = np.searchsorted(days, after, side="right"), item[part] - first
                np.add.at(steps, place, sign * numbers[part])
            counts[:, first : first + width, n] = steps.cumsum(axis=0)[:-1] / 2**16


def _mean_counts(counts: np.ndarray) -> np.ndarray:
    means = [day.sum(axis=0, dtype=np.float64) / max(np.count_nonzero(day[:, WHOLE_LOG]), 1) for day in counts]
    return np.array(means, np.float32).reshape(len(counts), len(COUNTS))


def _write_lines(db: Connection, levels: list[Level], versions: Versions, events: int, folder: Path) -> None:
    """Lines of one basket and item become one, with the largest of each number."""
    numbers = "".join(f", max({level.column}) AS {level.column}" for level in levels)
    db.execute(f"""CREATE OR REPLACE TEMP TABLE lines AS
                   SELECT event_number, item, epoch_us(min(known)) AS known{numbers}
                   FROM {subquery("ranking/lines")} GROUP BY event_number, item ORDER BY event_number, item""")
    (lines,), new, done = only_row(db.execute("SELECT count(*) FROM lines")), partial(create_mapped, folder), 0
    event, first = new("line_event", np.int64, lines), new("first_line", np.int64, events + 1)
    version, scores = new("line_version", np.int32, lines), new("line_numbers", np.float32, lines, MOST_LINE_NUMBERS)
    for cells in db.sql("FROM lines").to_arrow_reader(ROWS_AT_ONCE):
        place = slice(done, done := done + len(cells))
        event[place] = cells["event_number"].to_numpy()
        version[place] = versions.at(cells["item"].to_numpy(), cells["known"].to_numpy() + 1)
        for n, level in enumerate(levels):
            position, value = encode(level, cells[level.column])
            scores[place, n] = (value * (position != NULL))[:, 0]
        np.add.at(first, event[place] + 1, 1)
    np.cumsum(first, out=first)
