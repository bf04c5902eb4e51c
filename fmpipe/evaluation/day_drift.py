"""The drift of the rows that became known on one day.

A query has those only through its entity's last event, and most entities' last events are old.
"""

from collections.abc import Iterator
from datetime import date

import numpy as np

from fmpipe.evaluation.drift_baseline import LEAST_DRIFT_LIMIT, LEAST_ROWS, Measurement
from fmpipe.events.profile import NEGATIVE_PART, PARTS, POSITIVE_PART, Day, Profile
from fmpipe.features.arrays import Floats


def day_drift(trained: Profile, today: Profile, day: date) -> Iterator[Measurement]:
    """Yield each column's population stability index against training, whose own days give its limit."""
    earlier = [each for each in trained.days.values() if each.rows >= LEAST_ROWS]
    if trained.form == today.form and earlier and (own := today.days.get(day, Day())).rows >= LEAST_ROWS:
        for n, column in enumerate(today.columns):
            *usual, value = _indices([*earlier, own], n, column.role == "number")
            limit = max(LEAST_DRIFT_LIMIT, 2 * float(np.percentile(usual, 95)))
            yield Measurement(measure="drift", column=column.name, value=value, limit=limit)


def _indices(days: list[Day], n: int, is_number: bool) -> Floats:
    """Return each day's index against all but the last: of its parts, plus that of its log sizes as if normal."""
    table = np.array([(*day.columns[n].parts, day.columns[n].size, day.columns[n].spread) for day in days])
    parts, (size, spread) = table[:, :PARTS], table[:, PARTS:].T
    rows, used = parts.sum(axis=1), np.count_nonzero(parts.sum(axis=0))
    smoothed = parts + 0.5 + rows[:, None] / 1_000
    shares, usual = smoothed / smoothed.sum(axis=1, keepdims=True), smoothed[:-1].sum(axis=0) / smoothed[:-1].sum()
    index = ((shares - usual) * np.log(shares / usual)).sum(axis=1) - (used - 1) / rows
    sized = parts[:, NEGATIVE_PART] + parts[:, POSITIVE_PART]
    if is_number and sized[:-1].any():
        mean = np.average(size[:-1], weights=sized[:-1])
        variance = np.average(spread[:-1] ** 2 + (size[:-1] - mean) ** 2, weights=sized[:-1]) + 0.01
        index += ((size - mean) ** 2 / variance - 1 / sized.clip(1)) * sized / rows
    return index.clip(0)
