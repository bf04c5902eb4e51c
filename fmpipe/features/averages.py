"""The counts and averages of the main log: their formula, and computing those within an entity."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fmpipe.features.arrays import Indices
from fmpipe.features.encoding import Averages, Signal
from fmpipe.features.statistics import main_rows
from fmpipe.queries.visibility import Block, blocks
from fmpipe.tables.warehouse import Connection, literal

Values = NDArray[np.float32]

_WHOLE = 2**20
"""Signals are summed as whole multiples of 1 / _WHOLE."""

LEAST_COVERED = 0.02
"""A count is divided by the share of its span that the log reaches back over, but by no less than this."""

_PRIOR_EVENTS = {False: 1, True: 10}
"""The weight of a signal's prior in an average: within an entity, and across entities."""


def key_of(by: list[str]) -> str:
    """Return the SQL key of no column, or of one."""
    return by[0] if by else "''"


def share_of(signal: Signal) -> str:
    """Return the SQL for a signal's value from 0 to 1, or NULL."""
    if signal.equals is not None:
        return f"({signal.column} = {literal(signal.equals)})::INTEGER"
    low, high = f"'{signal.low!r}'::DOUBLE", f"'{signal.high!r}'::DOUBLE"
    share = f"least(greatest(({signal.column} / 2 - {low} / 2) / ({high} / 2 - {low} / 2), 0), 1)"
    return f"CASE WHEN {signal.column} IS NOT NULL THEN {share} END"


def whole_number(signal: Signal) -> str:
    """Return the SQL that is summed. It counts from the prior, so that an event in which it is null says nothing."""
    return f"coalesce(round(({share_of(signal)} - {signal.prior}) * {_WHOLE}), 0)::BIGINT"


def averages(summary: Averages, cutoff: Indices, count: Indices, sums: Sequence[Indices]) -> Iterator[Values]:
    """Yield the log of the count and the logit of each average, from the `sums` of the signals' whole numbers."""
    covered = ((cutoff - summary.since) / 1e6 / summary.seconds).clip(LEAST_COVERED, 1)
    yield np.log(1 + count / covered).astype(np.float32)
    events = (count + _PRIOR_EVENTS[summary.across_entities]) * float(_WHOLE)
    for signal, total in zip(summary.signals, sums, strict=True):
        share = total / events + signal.prior
        yield np.log((share + 0.001) / (1.001 - share)).astype(np.float32)


def within_entities(
    db: Connection, subjects: Sequence[Sequence[Averages]], queries: str
) -> Iterator[tuple[Indices, list[Values]]]:
    """Yield some of the SELECT `queries` at a time: their numbers, and each subject's values (queries, width)."""
    columns = "".join(dict.fromkeys(f", {column}" for subject in subjects for column in subject[0].by[1:]))
    signals = list(dict.fromkeys(signal for subject in subjects for signal in subject[0].signals))
    numbers = "".join(f", {whole_number(signal)} AS signal_{n}" for n, signal in enumerate(signals))
    db.execute(f"CREATE OR REPLACE TEMP VIEW asked AS SELECT query, entity AS key, cutoff{columns} FROM ({queries})")
    db.execute(f"""CREATE OR REPLACE TEMP VIEW offered AS
                   SELECT entity AS key, known, replaced{columns}{numbers} FROM ({main_rows(db)})""")
    for block in blocks(db, max(summary.seconds for subject in subjects for summary in subject)):
        cells = {signal: block.rows[f"signal_{n}"].to_numpy() for n, signal in enumerate(signals)}
        yield block.queries["query"].to_numpy(), [_of_subject(block, subject, cells) for subject in subjects]


def _of_subject(block: Block, subject: Sequence[Averages], cells: dict[Signal, Indices]) -> Values:
    block, values = block.within(subject[0].by[1]) if subject[0].by[1:] else block, list[Values]()
    for summary in subject:
        visible = block.visible(summary.seconds)
        values += averages(summary, block.cutoff, visible.count(), [visible.sum(cells[s]) for s in summary.signals])
    return np.stack(values, axis=1).take(block.point_of_query, axis=0)
