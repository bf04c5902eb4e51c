"""Checks of whole rows: impossible times, missing keys, conflicting revisions, and rows that stay pending."""

from fmpipe.events.entities import readable_key
from fmpipe.events.raw_rows import BadRow, RawRows
from fmpipe.events.schema import Schema
from fmpipe.job import Events
from fmpipe.runtime.errors import UserError
from fmpipe.tables.warehouse import Connection, only_row, run

FIRST_YEAR, LAST_YEAR = 1900, 2199

_NULL_WORDS = ("NULL", "null", "NA", "N/A", "NaN", "nan", "None", "<NA>")

Faults = dict[str, tuple[int, str | None]]
"""By the name of a fault: how many rows have it, and an example."""


def check_rows(db: Connection, events: Events, raw: RawRows) -> Faults:
    """Create `possible_rows` from `cast_events`, without the rows that cannot be used. Return their counts.

    Rows with impossible times are refused, unless `events.max_bad_rows` lets them be set aside.
    """
    db.execute("SET VARIABLE years = ?", [[FIRST_YEAR, LAST_YEAR]])
    run(db, "events/row_faults")
    entities = [f"{len(word)}:{word}" for word in _NULL_WORDS]
    found = {fault: (n, one) for fault, n, one in run(db, "events/faulty_rows", null_words=entities).fetchall()}
    years = f"is outside the years {FIRST_YEAR} to {LAST_YEAR}"
    no_time = f"Check {events.key('time_format')}, or if that stands for no time, make it null in {events.key('sql')}."
    impossible = {
        "far time": ("time", f"'{events.time}' {years}", no_time),
        "far known": ("known_at", f"'{events.known_at}' {years}", no_time),
        "early": (
            "known_at",
            f"'{events.known_at}' is before '{events.time}'",
            "An outcome known before its event would leak into its own score. Check that both columns use one time "
            f"zone, or take greatest() of the two in {events.key('sql')}.",
        ),
    }
    for fault, (key, cause, advice) in impossible.items():
        count, example = found.get(fault, (0, ""))
        if count and len(raw.bad_rows) + count > events.max_bad_rows:
            raise UserError(
                f"{events.key(key)}: {cause} in {count:,} of the rows of {raw.place}, such as {example}. {advice} "
                f"To set such rows aside, raise {events.key('max_bad_rows')} from {events.max_bad_rows}."
            )
        rows = db.execute("SELECT named FROM row_faults WHERE fault = ?", [fault]).fetchall() if count else []
        raw.bad_rows.extend(BadRow(f"{raw.place}, {named}", cause) for (named,) in rows)
    return found


def fault_warnings(found: Faults, schema: Schema, raw: RawRows) -> list[str]:
    events, effect = schema.events, ", and neither trained on nor scored" if schema.key_columns else ""
    missing = {"no entity": " or ".join(f"'{name}'" for name in events.entity), "no time": f"'{events.time}'"}
    warnings = [
        f"Rows of {raw.place} with no {names}{f', such as {found[fault][1]},' if found[fault][1] else ''} are set "
        f"aside{effect}: {found[fault][0]:,}."
        for fault, names in missing.items()
        if fault in found
    ]
    if "null word" in found:
        warnings.append(
            f"{found['null word'][0]:,} rows of {raw.place} have {missing['no entity']} written as "
            f"'{found['null word'][1]}', and count as one entity. If that means none, list it in {events.key('null')}."
        )
    return warnings


def refuse_conflicts(db: Connection, events: Events, place: str) -> None:
    count, example = only_row(run(db, "events/conflicts"))
    if count:
        raise UserError(
            f"{events.key('id')}: {count:,} of the values of '{events.id}', such as '{example}', have rows in {place} "
            "that differ but were known at the same time. Use a unique id, or give each revision its own "
            f"{events.key('known_at')}."
        )


def refuse_repeated_keys(db: Connection, events: Events, place: str) -> None:
    """Refuse an attribute table in which a key does not name one row. A join would multiply the queries."""
    count, key, time = only_row(run(db, "events/repeated_keys"))
    if not count:
        return
    when, advice = f" with the same '{events.time}', {time:%Y-%m-%d %H:%M:%S}", "Keep one row per key and time."
    if not events.time:
        when, advice = "", "Keep one row per key. If its attributes change, name the column that says when as since."
    raise UserError(
        f"{events.key('entity')}: {count:,} of the keys in {place} have several rows, such as "
        f"{readable_key(key)}{when}. {advice} If the rows are events, name their time column as time."
    )


def pending_warnings(db: Connection, events: Events, place: str) -> list[str]:
    """Warn about events that are still pending long after others of their time became known."""
    count, oldest = only_row(run(db, "events/long_pending")) if events.known_at else (0, None)
    if not count:
        return []
    return [
        f"{events.key('known_at')}: {count:,} old rows of {place}, from {oldest} on, still have no "
        f"'{events.known_at}'. They stay pending, so they are neither history nor labels. If they are complete, fill "
        f"it in, in the file or in {events.key('sql')}."
    ]
