"""What must hold of a whole table of attributes or labels, and which of its rows a query sees when."""

import re
from dataclasses import replace
from functools import singledispatch

from fmpipe.events.entities import readable_key
from fmpipe.events.log import EventLog
from fmpipe.events.related import ChangingAttributes, FixedAttributes, LabelTable, RelatedTable
from fmpipe.events.schema import Schema
from fmpipe.job.related import RECORDED_AT
from fmpipe.job.values import fold
from fmpipe.runtime.errors import UserError
from fmpipe.tables.warehouse import Connection, create_view, only_row, run

_FEW_KEYS = 0.01
"""A table in which fewer of the keys have several rows does not record its changes."""


@singledispatch
def apply_rules(table: Schema, db: Connection, log: EventLog) -> EventLog:
    """Refuse a loaded table that breaks a rule of its kind. Return its log with what was found."""
    return log


@apply_rules.register
def _fixed(table: FixedAttributes, db: Connection, log: EventLog) -> EventLog:
    db.execute("CREATE TEMP VIEW holding_rows AS FROM revisions")
    _refuse_repeated_keys(db, table, log.place)
    return replace(log, records_changes=False)


@apply_rules.register
def _changing(table: ChangingAttributes, db: Connection, log: EventLog) -> EventLog:
    """Create `timeline`."""
    gap = _end_gap(db, table)
    if table.until or table.deleted:
        create_view(db, "spans", "events/spans", end_gap=gap or "0 days")
        run(db, "events/timeline")
        create_view(db, "exits", "events/exits")
    else:
        db.execute("CREATE VIEW spans AS SELECT *, NULL::TIMESTAMPTZ AS ended FROM revisions")
        create_view(db, "timeline", "events/latest_rows")
    db.execute("CREATE TEMP VIEW holding_rows AS FROM spans WHERE coalesce(ended > known, true)")
    _refuse_repeated_keys(db, table, log.place)
    is_record = table.events.time == RECORDED_AT
    if not (table.cell_formats or is_record):
        _refuse_hindsight(db, table, log.place)
    changed = "SELECT avg(changed::INTEGER) FROM (SELECT count(*) > 1 AS changed FROM revisions GROUP BY entity)"
    is_dated = is_record or (only_row(db.execute(changed))[0] or 0) >= _FEW_KEYS
    if table.key_columns:  # of a population, whose ends may be labels
        days = "SELECT known::DATE FROM spans UNION SELECT ended::DATE FROM spans"
        changes = db.execute(f"FROM ({days}) AS days (day) WHERE day < DATE '2200-01-01'").fetchall()
        log = replace(log, coverage=replace(log.coverage, changes=frozenset(day for (day,) in changes)))
    return replace(log, records_changes=is_dated, cell_formats=log.cell_formats.model_copy(update={"end_gap": gap}))


@apply_rules.register
def _labels(table: LabelTable, db: Connection, log: EventLog) -> EventLog:
    """Keep one row per entity and cutoff. With weights, several rows are shares of one query."""
    if table.target.weight:
        return log
    count, entity, cutoff = only_row(run(db, "events/conflicting_labels"))
    if count:
        raise UserError(
            f"target.path: {log.place} has several rows with different '{table.target.column}' for one entity and "
            f"cutoff, {count:,} times, such as {readable_key(entity)} at {cutoff:%Y-%m-%d %H:%M:%S}. Keep one row "
            "for each, or if they are shares of one query, give each a target.weight."
        )
    (copies,) = only_row(run(db, "events/drop_repeated_labels"))
    warnings = [f"Rows of {log.place} that repeat an entity and cutoff count once: {copies:,}."] if copies else []
    return replace(log, events=log.events - copies, warnings=log.warnings + warnings)


def tells_of_the_end(db: Connection, name: str, rows: str) -> bool:
    """Whether a column shows which rows have ended since, as a flag for the current row does.

    `rows` is a SELECT of its `value`, with `entity`, `time` and `ended`. If every key has changed, such a flag looks
    like a state that all keys pass through, so then only its name gives it away.
    """
    db.execute(f"CREATE OR REPLACE TEMP VIEW judged_rows AS {rows}")
    fewer, misjudged, never_changed = only_row(run(db, "events/hindsight"))
    is_named = re.search(r"current|active|latest|valid|expired", fold(name))
    return bool(fewer and misjudged <= 0.05 * fewer and (is_named or (fewer >= 10 and never_changed >= 0.05)))


def _refuse_hindsight(db: Connection, table: ChangingAttributes, place: str) -> None:
    vouched = [] if isinstance(table.events.fixed, bool) else list(map(fold, table.events.fixed))
    for each in (each for each in table.formula_columns if each.role != "time"):
        rows = f"SELECT {each.column} AS value, entity, time, ended FROM spans"
        if fold(each.name) not in vouched and tells_of_the_end(db, each.name, rows):
            raise UserError(
                f"{table.section}: '{each.name}' shows which rows of {place} have ended since, so it tells a past "
                "query its future. Leave it out. If each row really had its value from the start, name it in "
                f"{table.events.key('fixed')}."
            )


def _end_gap(db: Connection, table: ChangingAttributes) -> str | None:
    """Return how long before the next row's start the table writes an end: a day, if it names the last day."""
    if table.cell_formats:
        return table.cell_formats.end_gap
    return only_row(run(db, "events/end_gap"))[0] if table.until else None


def _refuse_repeated_keys(db: Connection, table: RelatedTable, place: str) -> None:
    """Refuse an attribute table in which a key does not name one row. A join would multiply the queries."""
    events, (count, key, time) = table.events, only_row(run(db, "events/repeated_keys"))
    if not count:
        return
    when, advice = f" with the same '{events.time}', {time:%Y-%m-%d %H:%M:%S}", "Keep one row per key and time."
    if not events.time:
        when, advice = "", "Keep one row per key. If its attributes change, name the column that says when as since."
    raise UserError(
        f"{events.key('entity')}: {count:,} of the keys in {place} have several rows, such as "
        f"{readable_key(key)}{when}. {advice} If the rows are events, name their time column as time."
    )
