"""What a query's entity has done with each item that it has had."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fmpipe.batches.arrays import Arrays, Indices
from fmpipe.batches.items import MOST_LINE_NUMBERS, NEVER
from fmpipe.job.values import DAY

MOST_LINES = 2_048
"""How far back an entity's history with an item is read. It bounds the work per query."""

_FADING_DAYS, _FADING_BASKETS = (7, 30, 120), (2, 10)
OWN_FEATURES = 10 + len(_FADING_DAYS) + len(_FADING_BASKETS) + 2 * MOST_LINE_NUMBERS


@dataclass(frozen=True)
class OwnItems:
    """P pairs of a query and an item, sorted by both."""

    query: Indices  # (P,) a position in the rows that were asked for
    item: Indices  # (P,)
    times: Indices  # (P,) in how many baskets it was
    days_since: NDArray[np.float32]  # (P,)
    features: NDArray[np.float32]  # (P, OWN_FEATURES)

    @classmethod
    def of(cls, arrays: Arrays, rows: Indices) -> Self:
        items, end = arrays.ranked, arrays.end[rows]
        query, lines = items.lines(arrays.start(rows), end, MOST_LINES)
        # numpy sorts numbers many times faster than it sorts positions, so each line's position rides in its number.
        last_line = items.first_line[end][query] - 1
        back = last_line - lines
        pair, back = np.divmod(np.sort((query << 32 | items.item_of(lines)) * MOST_LINES + back), MOST_LINES)
        lines = last_line - back
        event = items.line_event[lines]
        days = ((items.cutoff[rows][query] - items.event_time[event]) / (DAY * 1e6)).astype(np.float32)
        baskets = (end[query] - 1 - event).astype(np.float32)
        latest = np.flatnonzero(np.diff(pair, prepend=-1))
        times = np.diff(latest, append=len(pair))
        asking, oldest = query[latest], latest + times - 1
        visits, distinct = (end - arrays.start(rows))[asking], np.bincount(asking, minlength=len(rows))
        gap = (days[oldest] - days[latest]).clip(0) / np.maximum(times - 1, 1)
        amounts = [
            times,
            visits,
            days[latest],
            days[oldest],
            gap,
            baskets[latest],
            baskets[oldest],
            distinct[asking],
            items.first_line[event[latest] + 1] - items.first_line[event[latest]],
            8 * times / (baskets[oldest] + 1),
            *(4 * np.add.reduceat(np.exp(days / -scale), latest) for scale in _FADING_DAYS),
            *(4 * np.add.reduceat(np.exp(baskets / -scale), latest) for scale in _FADING_BASKETS),
        ]
        # The numbers of the item's latest line, and how they differ from those of the entity's other items.
        numbers, size = items.line_numbers[lines[latest]], distinct.clip(1)
        usual = np.stack([np.bincount(asking, own, len(rows)) / size for own in numbers.T], axis=1)
        parts = [np.log1p(np.stack(amounts, dtype=np.float32)).T / 2 - 1, numbers / 2, (numbers - usual[asking]) / 2]
        return cls(asking, pair[latest] & 0xFFFFFFFF, times, days[latest], np.hstack(parts, dtype=np.float32))


def had_items(arrays: Arrays, rows: Indices, most: int = NEVER) -> tuple[Indices, Indices]:
    """Return the position in `rows` and the item of each of the queries' last `most` lines."""
    query, lines = arrays.ranked.lines(arrays.start(rows), arrays.end[rows], most)
    return query, arrays.ranked.item_of(lines)
