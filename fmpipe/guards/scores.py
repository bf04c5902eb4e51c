"""Comparing a day's scores with those published before it, which catches what no check of an input foresaw."""

from datetime import date, timedelta
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmpipe.guards.doubts import SCORES, Doubt
from fmpipe.guards.memory import Changes
from fmpipe.targets.metrics import rounding_margin

_LEAST_MORNINGS, _RECENT_DAYS = 3, 100
_LEAST_SHARE, _LEAST_ROWS = 0.1, 10
_TIMES_USUAL, _TIMES_MOST = 3, 2
_WORDS = {
    "came": "of the entities are new since",
    "went": "of the entities are gone since",
    "moved": "of the same entities' scores have moved by over half their deviation since",
    "replaced": "of the items in the same entities' lists are others than on",
}


def changes_of(
    before: pa.Table, after: pa.Table, entity: list[str], items: list[str], same_model: bool
) -> dict[str, float]:
    """Return the shares by which two days differ. Another model's scores are not compared."""
    old, new = (_with_text_keys(rows, entity + items) for rows in (before, after))
    then, now = (rows.group_by(entity).aggregate([]) for rows in (old, new))
    if min(len(then), len(now)) < _LEAST_ROWS:
        return {}
    stayed = then.join(now, entity, join_type="inner")
    found = {"came": 1 - len(stayed) / len(now), "went": 1 - len(stayed) / len(then)}
    if not (same_model and len(stayed) >= _LEAST_ROWS):
        return found
    pairs = old.join(new, entity + items, join_type="inner", right_suffix=" now")
    if items:
        return found | {"replaced": 1 - len(pairs) / len(old.join(stayed, entity, join_type="left semi"))}
    earlier, later = pairs["score"].to_numpy(), pairs["score now"].to_numpy()
    least = np.maximum(earlier.std() / 2, rounding_margin(earlier))
    return found | {"moved": float(np.mean(np.abs(later - earlier) > least))}


def doubts_about(
    changes: dict[str, float], day: date, before: date, healthy: Changes, burst: float, entities: int
) -> list[Doubt]:
    """Judge the changes since the day `before` by the `healthy` ones.

    The log's busiest day has `burst` times the usual rows, and changes as much more, also when it leaves a window.
    """
    found = []
    for measure, share in changes.items():
        recent = (own for each, own in healthy.items() if day - timedelta(_RECENT_DAYS) <= each < day)
        if len(usual := [own[measure] for own in recent if measure in own]) < _LEAST_MORNINGS:
            continue
        limit = max(_TIMES_USUAL * median(usual) * burst, _TIMES_MOST * max(usual)) * (day - before).days
        if share > max(limit, _LEAST_SHARE, _LEAST_ROWS / entities):
            text = f"{share:.0%} {_WORDS[measure]} {before}, against {median(usual):.0%} a day on healthy mornings"
            found.append(Doubt(SCORES, "", text))
    return found


def _with_text_keys(rows: pa.Table, keys: list[str]) -> pa.Table:
    return pa.table({name: pc.cast(rows[name], pa.string()) for name in keys} | {"score": rows["score"]})
