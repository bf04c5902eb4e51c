"""Refusing a table whose rows lie in another time than the labelled queries, since a model would learn nothing true."""

from datetime import date, timedelta
from itertools import pairwise

from fmpipe.events.log import EventLog
from fmpipe.events.related import ChangingAttributes, RelatedTable, related_tables
from fmpipe.job.related import RECORDED_AT
from fmpipe.queries.task import Task
from fmpipe.runtime.errors import UserError
from fmpipe.tables.warehouse import Connection, only_row

_LEAST_SHARE, _SMALL_SHARE = 0.02, 0.5
"""Of the training queries: so many must lie after a table's first row, and fewer than the second get a warning."""
_LEAST_SILENCE = timedelta(28)


def check_overlap(db: Connection, task: Task, log: EventLog) -> list[str]:
    """Judge each table with times beside `queries`. Return warnings."""
    if task.sampler.has_history and not _share_after(db, log.first_day):
        raise UserError(f"events.path: {_begins(db, log)} Add older events, or move the split later.")
    warnings = []
    for table in related_tables(task.spec):
        if not (own := log.related[table.name]).events:
            raise UserError(f"{table.section}: there are no rows in {own.place}. Fill it, or leave the table out.")
        if not (table.has_days and table.has_latest_row):  # a plan is announced when it is made
            continue
        if (share := _share_after(db, own.first_day)) < _LEAST_SHARE:
            advice = "Add its older rows, move the split later, or leave the table out."
            if table.events.time == RECORDED_AT:
                advice = "Until its record is longer, list none of its columns. It is recorded all the same."
            raise UserError(f"{table.section}: {_begins(db, own)} {advice}")
        if share < _SMALL_SHARE:
            warnings.append(
                f"{table.section}: {own.place} begins on {own.first_day}, so {1 - share:.0%} of the training queries "
                "see nothing of it."
            )
        if _has_ended(db, table, own):
            raise UserError(
                f"{table.section}: {own.place} has ended long before the newest labelled queries, which see none of "
                f"its recent rows. Its last row is of {own.last_day}. Add the newer ones, or leave the table out. If "
                f"it really has none, list that time in {table.events.key('closures')}."
            )
    return warnings


def _share_after(db: Connection, day: date) -> float:
    share = "SELECT avg((cutoff > midnight(?::DATE))::INTEGER) FROM queries WHERE split = 'train'"
    return float(only_row(db.execute(share, [day]))[0])


def _begins(db: Connection, log: EventLog) -> str:
    first, last = only_row(db.execute("SELECT min(cutoff)::DATE, max(cutoff)::DATE FROM queries WHERE split = 'train'"))
    return (
        f"{log.place} begins on {log.first_day}, too late for the training queries, whose cutoffs run from {first} "
        f"to {last}."
    )


def _has_ended(db: Connection, table: RelatedTable, own: EventLog) -> bool:
    """Whether the test split lies after all that the table has to show."""
    (tested,) = only_row(db.execute("SELECT min(cutoff)::DATE FROM queries WHERE split = 'test'"))
    if not tested or table.events.is_quiet(tested):
        return False
    if isinstance(table, ChangingAttributes):
        ends = f"SELECT bool_and(coalesce(ended < midnight(?::DATE), false)) FROM {table.database}.spans"
        return bool(only_row(db.execute(ends, [tested]))[0])
    longest = max((after - before for before, after in pairwise(own.rows_by_day)), default=timedelta.max / 4)
    return tested - own.last_day > max(3 * longest, _LEAST_SILENCE)
