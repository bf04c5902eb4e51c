"""Computing the counts and averages of the main log, by the entity, by a value, or by both."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from fmpipe.batches.encoding import Averages, Signal
from fmpipe.warehouse.database import Connection, Warehouse, literal, only_row, run, subquery
from fmpipe.warehouse.events.incremental.cached_rows import RECENT_REVISIONS, has_older_events
from fmpipe.warehouse.shards import run_by_key

_WHOLE = 2**20
"""Signals are summed as whole multiples of 1 / _WHOLE."""

LEAST_COVERED = 0.02
"""A count is divided by the share of its span that the log reaches back over, but by no less than this."""

_PRIOR_EVENTS = {False: 1, True: 10}
"""The weight of a signal's prior in an average: within an entity, and across entities."""


def key_of(by: list[str]) -> str:
    """Return the SQL key of these columns. An entity starts with its length, so another part needs no separator."""
    return " || ".join(by) or "''"


def share_of(signal: Signal) -> str:
    """Return the SQL for a signal's value from 0 to 1, or NULL."""
    if signal.equals is not None:
        return f"({signal.column} = {literal(signal.equals)})::INTEGER"
    low, high = f"'{signal.low!r}'::DOUBLE", f"'{signal.high!r}'::DOUBLE"
    share = f"least(greatest(({signal.column} / 2 - {low} / 2) / ({high} / 2 - {low} / 2), 0), 1)"
    return f"CASE WHEN {signal.column} IS NOT NULL THEN {share} END"


@dataclass(frozen=True)
class CutoffRange:
    """The first and last cutoff, and a unit that divides the distance between any two cutoffs, in microseconds."""

    first: int
    last: int
    tick: int

    @classmethod
    def of(cls, db: Connection, table: str) -> Self:
        first, last, tick = only_row(run(db, "features/cutoff_range", table=table))
        return cls(first or 0, last or 0, tick or 1)


def compute_averages(db: Connection, warehouse: Warehouse, subjects: Mapping[int, Sequence[Averages]]) -> None:
    """Create each subject's table, with the log of each count and the logit of each average.

    A key's rows all go to one shard, so a summary across entities, too, is computed once.
    """
    cutoffs, tables, has_older = CutoffRange.of(db, "queries"), dict[str, str](), has_older_events(db)
    for n, subject in subjects.items():
        summary_queries = (
            f"SELECT query, split = 'train' AS learned, {key_of(subject[0].by)} AS key, cutoff FROM queries"
        )
        signals = _signals(subject, cutoffs, summary_queries, RECENT_REVISIONS if has_older else "revisions")
        older = f" UNION ALL {_older_signals(subject, cutoffs)}" * has_older
        tables |= {f"summary_queries_{n}": summary_queries, f"signals_{n}": signals + older}
    work = partial(_sum_up, subjects=subjects, cutoffs=cutoffs)
    run_by_key(db, warehouse, tables, work, [f"summary_{n}" for n in subjects])


def _whole_signals(subject: Sequence[Averages]) -> list[str]:
    """A signal counts from its prior, so that an event in which it is null says nothing."""
    shares = (f"({share_of(signal)} - {signal.prior})" for signal in subject[0].signals)
    return ["1", *(f"coalesce(round({share} * {_WHOLE}), 0)::BIGINT" for share in shares)]


def _signals(subject: Sequence[Averages], cutoffs: CutoffRange, summary_queries: str, revisions: str) -> str:
    """Return a SELECT of the revisions in some query's span, with times counted back from the last cutoff."""
    whole = [f"{signal} AS signal_{n}" for n, signal in enumerate(_whole_signals(subject))]
    times = f"{cutoffs.last} - epoch_us(known) AS enters, {cutoffs.last} - epoch_us(replaced) AS replaced"
    longest = max(summary.seconds for summary in subject) * 10**6
    wanted = "key IS NOT NULL" if subject[0].across_entities else f"key IN (SELECT key FROM ({summary_queries}))"
    return f"""FROM (SELECT {key_of(subject[0].by)} AS key, {times}, {", ".join(whole)} FROM {revisions})
               WHERE enters > 0 AND greatest(replaced, enters - {longest}) <= {cutoffs.last - cutoffs.first}
                   AND {wanted}"""


def _older_signals(subject: Sequence[Averages], cutoffs: CutoffRange) -> str:
    """Return a SELECT like that of `_signals`, in which the older events that all cutoffs see alike are one row.

    They were known before the first cutoff, so only the few that leave a span between two cutoffs keep their time.
    """
    by, reach = subject[0].by, cutoffs.last - cutoffs.first
    spans = sorted((summary.seconds * 10**6 for summary in subject), reverse=True)
    unit, back = math.gcd(cutoffs.tick, *spans), f"({cutoffs.last} - epoch_us(known))"
    rounded = f"({back} + {unit - 1}) // {unit} * {unit}"
    cases = " ".join(
        f"WHEN {back} > {span + reach} THEN {span + reach + 1} WHEN {back} > {span} THEN {rounded}" for span in spans
    )
    rows = "older_events" if subject[0].across_entities else "own_older_events"
    asked = f"SEMI JOIN queries USING ({', '.join(by)})" if by[1:] else ""
    sums = ", ".join(f"sum({signal})::BIGINT" for signal in _whole_signals(subject))
    return f"""FROM (SELECT {key_of(by)} AS key, CASE {cases} ELSE {reach + 1} END AS enters, NULL, {sums}
                     FROM {rows} {asked} WHERE known >= make_timestamptz({cutoffs.first - spans[0]})
                     GROUP BY {", ".join([*by, "enters"])})
               WHERE key IS NOT NULL"""


def _sum_up(db: Connection, subjects: Mapping[int, Sequence[Averages]], cutoffs: CutoffRange) -> None:
    for n, subject in subjects.items():
        for view in ("summary_queries", "signals"):
            db.execute(f"CREATE OR REPLACE TEMP VIEW {view} AS FROM {view}_{n}")
        used, spans = f"COLUMNS('^sum_[0-{len(subject) - 1}]_')", [each.seconds * 10**6 for each in subject]
        db.execute(
            f"CREATE TEMP TABLE running_sums AS SELECT key, ticks, {used} FROM {subquery('features/running_sums')}",
            {"first": cutoffs.last - cutoffs.first, "tick": cutoffs.tick, "spans": spans},
        )
        values = [value for span, summary in enumerate(subject) for value in _values(summary, f"sum_{span}")]
        columns = ", ".join(f"({value})::FLOAT AS value_{place}" for place, value in enumerate(values))
        db.execute(
            f"""CREATE OR REPLACE TABLE summary_{n} AS
                SELECT query, learned, COLUMNS('^value_')
                FROM summary_queries JOIN (SELECT key, cutoff, {columns} FROM {subquery("features/summary")}) AS found
                ON summary_queries.key IS NOT DISTINCT FROM found.key AND summary_queries.cutoff = found.cutoff
                ORDER BY query""",
            {"last": cutoffs.last, "tick": cutoffs.tick},
        )
        db.execute("DROP TABLE running_sums")


def _values(summary: Averages, sums: str) -> list[str]:
    covered = f"least(greatest((epoch_us(cutoff) - ({summary.since})) / 1e6 / {summary.seconds}, {LEAST_COVERED}), 1)"
    events = f"({sums}_0 + {_PRIOR_EVENTS[summary.across_entities]})"
    averages = [
        f"soft_logit({signal.prior} + {sums}_{position} / {_WHOLE} / {events})"
        for position, signal in enumerate(summary.signals, start=1)
    ]
    return [f"ln(1 + {sums}_0 / {covered})", *averages]
