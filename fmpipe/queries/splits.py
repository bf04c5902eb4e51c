"""Where the splits and a backtest's periods begin, and whether anything can be learned from them."""

import math
from datetime import UTC, date, datetime, timedelta
from typing import NoReturn

from fmpipe.events.labels import LABEL_KINDS
from fmpipe.features.arrays import SPLITS
from fmpipe.job import Split, Target
from fmpipe.queries.task import Task
from fmpipe.runtime.errors import UserError
from fmpipe.tables.warehouse import Connection, Warehouse, only_row, run

MOST_CLASSES = 1_000
_ENOUGH_DAYS, _ENOUGH_LABELS = 28, 500
_LEAST_TRAINING, _LEAST_OF_WAIT = 0.4, 0.25
"""Training should have this share of the labelled days, and must have this share of the days that a label takes."""
_VALID_ENTITIES, _LEAST_ENTITIES = 0.2, 30
_ONLY_POSITIVES = (
    " If the log holds only what was bought or clicked, recommend from it: set target.kind = 'ranking' and "
    "target.item, in place of target.column."
)


def resolve(db: Connection, task: Task) -> Split:
    """Return a split by time as two fixed times. A split by column or at random is returned as it is."""
    split, target = task.spec.split, task.spec.target
    db.execute(f"CREATE OR REPLACE TEMP VIEW label_span AS {task.target.span}")
    if only_row(db.execute("SELECT last IS NULL FROM label_span"))[0]:
        raise UserError(f"{target.place} has no value in any known event, or none whose horizon is over.")
    if split.column or split.at_random:
        return split
    if split.test_from:
        times = db.execute("SELECT $valid_from::TIMESTAMPTZ, $test_from::TIMESTAMPTZ", split.sql_parameters)
    else:
        most = _most_days(db, task)
        if split == Split() and (own := task.target.default_split(db, most, target.waits())):
            return own
        lengths = {"valid_days": split.valid_days, "test_days": split.test_days, "most": most}
        times = run(db, "queries/split_times", least=task.sampler.label_spacing(db), **lengths)
    valid_from, test_from = only_row(times)
    if share := split.valid_entities or (split == Split() and _share_if_starved(db, task, valid_from, test_from)):
        return Split(test_from=test_from.isoformat(), valid_entities=share)
    if valid_from.astimezone(UTC) >= test_from.astimezone(UTC):
        raise UserError("split: all labelled events have the same time, so time cannot split them. Use split.column.")
    return Split(valid_from=valid_from.isoformat(), test_from=test_from.isoformat())


def _most_days(db: Connection, task: Task) -> int:
    """Return the longest default split. A model that is judged on older days than needed cannot show that it adapts."""
    days, wait = only_row(
        db.execute("SELECT last::DATE - first::DATE + 1, epoch(label_wait()) / 86400 FROM label_span")
    )
    enough = max(_ENOUGH_DAYS, math.ceil(wait), task.sampler.label_spacing(db))
    if days <= 10 * enough:
        return int(days + 1)
    return int(max(enough, min(math.ceil(_ENOUGH_LABELS / max(task.sampler.labels_per_day(db, days), 1e-6)), days)))


def _share_if_starved(db: Connection, task: Task, valid_from: datetime, test_from: datetime) -> float | None:
    """Return the share of the entities to validate on, if a period of its own would leave training too few days.

    Each split by time costs training a whole horizon. Refuse a log that is too short even without that. With a
    treatment, a short period would also have too few controls to judge the treated group by.
    """
    before = "SELECT (epoch(?::TIMESTAMPTZ - label_wait()) - epoch(first)) / 86400 FROM label_span"
    by_time, by_entity = (only_row(db.execute(before, [each.isoformat()]))[0] for each in (valid_from, test_from))
    wait, days = only_row(
        db.execute("SELECT epoch(label_wait()) / 86400, last::DATE - first::DATE + 1 FROM label_span")
    )
    can_part = (
        only_row(db.execute(f"SELECT count(DISTINCT entity) FROM {task.sampler.keyed_rows}"))[0] >= _LEAST_ENTITIES
    )
    if not task.target.horizon or by_time >= _LEAST_TRAINING * days:
        return _VALID_ENTITIES if task.spec.treatment and can_part else None
    if (lacking := _LEAST_OF_WAIT * wait - (by_entity if can_part else by_time)) > 0:
        _refuse_short_log(days + wait, days + wait + lacking / (0.9 if can_part else 0.8) + 1, wait)
    return _VALID_ENTITIES if can_part else None


def _refuse_short_log(days: float, needed: float, wait: float) -> NoReturn:
    raise UserError(
        f"The log is too short to judge a model: it has {days:,.0f} days, and needs about {math.ceil(needed):,}. A "
        f"label takes {wait:g} days to be complete, and the training labels must be so before the test split begins. "
        "Add older events, or shorten target.horizon."
    )


def after_everything(db: Connection, task: Task) -> Split:
    """Return the split of a model that has learned from all that is known."""
    if not task.spec.split.test_from:
        return task.spec.split
    (end,) = only_row(db.execute("SELECT max(known) FILTER (known < labels_until() + INTERVAL 2 DAYS) FROM events"))
    return Split(valid_from=end.isoformat(), test_from=(end.astimezone(UTC) + timedelta(microseconds=1)).isoformat())


def check_rows(db: Connection, task: Task, rows: str) -> None:
    """Refuse splits and labels of the queries `rows` that nothing can be learned from."""
    counts = dict(db.execute(f"SELECT split, count(*) FROM {rows} GROUP BY split").fetchall())
    if empty := next((split for split in SPLITS if split not in counts), None):
        raise UserError(_explain_empty(db, empty, task))
    _check_labels(db, task.spec.target, rows)


def _explain_empty(db: Connection, name: str, task: Task) -> str:
    split = task.spec.split
    if split.column:
        return f"split.column: no labelled row has '{name}' in '{split.column}'. Mark some rows for each split."
    if split.at_random:
        return f"split: no labelled row was drawn for the {name} split. The table needs more rows."
    first, last = only_row(db.execute(f"SELECT first::DATE, last::DATE FROM ({task.target.span})"))
    wait, gaps = only_row(db.execute("SELECT label_wait()::VARCHAR, label_gaps()::VARCHAR"))
    causes = "" if wait == "00:00:00" else f" A label is complete {wait} after its cutoff."
    if gaps != "[]":
        causes += (
            f" No label is made from a horizon that touches these days without events: {gaps}. If nothing happened "
            "on them, list them in events.closures."
        )
    return (
        f"split: the {name} split has no labelled rows. Complete labels run from {first} to {last}; valid begins at "
        f"{split.valid_from or first} and test at {split.test_from}. Move them inside that span. A label counts "
        f"for train or valid only if it was known before the next split began.{causes}"
    )


def _check_labels(db: Connection, target: Target, rows: str) -> None:
    (unweighted,) = only_row(db.execute("SELECT count(*) - count(weight) FROM queries"))
    if unweighted:
        raise UserError(f"target.weight: '{target.weight}' is null in {unweighted:,} labelled rows. Fill it in.")
    for (name,) in db.execute("SELECT split FROM queries GROUP BY split HAVING sum(weight) = 0").fetchall():
        if name in SPLITS:
            raise UserError(f"target.weight: '{target.weight}' is 0 in every row of the {name} split.")
    labels = f"SELECT count(DISTINCT label), min(label) FROM {rows} WHERE split = 'train' AND weight > 0"
    distinct, example = only_row(db.execute(labels))
    has_classes = LABEL_KINDS[target.kind].has_classes
    if distinct == 1 and LABEL_KINDS[target.kind].varies:
        raise UserError(
            f"{target.place} has only one {'class' if has_classes else 'value'} in the train "
            f"split ({example}), so there is nothing to learn. Check it, or move the split."
            + _ONLY_POSITIVES
            * (bool(target.column) and example in ("true", "1", 1))
        )
    if has_classes and distinct > MOST_CLASSES:
        raise UserError(
            f"{target.place} has {distinct:,} classes, and the limit is {MOST_CLASSES:,}. "
            "Group them in events.sql, or set target.kind = 'regression' for a number."
        )


def one_class_warnings(db: Connection, target: Target, queries: str) -> list[str]:
    """Warn about a valid or test split whose labels are all the same."""
    word = "class" if LABEL_KINDS[target.kind].has_classes else "value"
    alike = f"""SELECT split, min(label), count(*) FROM {queries} WHERE weight > 0 GROUP BY split
               HAVING min(label) = max(label) ORDER BY split DESC"""
    return [
        f"The {split} split has only one {word} ({label}, in all {rows:,} rows), so its metrics cannot show whether "
        "the model tells rows apart. Check the labels of those days, or move the split."
        for split, label, rows in db.execute(alike).fetchall()
        if split in SPLITS and LABEL_KINDS[target.kind].varies
    ]


_SPAN_PER_PERIOD = 10


def backtest_periods(warehouse: Warehouse, task: Task, folds: int) -> list[tuple[date, date]]:
    """Return the first and last day of equal periods that end with the newest label, and fill at most half the span.

    Each is `split.test_days` long, or else a tenth of the span, and a whole number of a forecast's steps.
    """
    with warehouse.connect() as db:
        least = task.sampler.label_spacing(db)
        first, last = only_row(db.execute(f"SELECT first::DATE, last::DATE FROM ({task.target.span})"))
    days = (last - first).days + 1 if last else 0
    step = task.sampler.step_days
    length = task.spec.split.test_days or days // max(_SPAN_PER_PERIOD, 2 * folds)
    length = max(length // step * step, least)
    if folds * length >= days:
        raise UserError(
            f"The labels span {max(days, 0)} days, too few for {folds} periods of {length}. Use fewer --folds."
        )
    starts = [last - timedelta(n * length - 1) for n in range(folds, 0, -1)]
    return [(start, start + timedelta(length - 1)) for start in starts]
