"""The items of a ranking on disk: what each is, when it competes, and its interaction counts."""

from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fmpipe.features.arrays import Arrays, Indices, Predictions, open_mapped, spans
from fmpipe.job.values import DAY

ALWAYS, NEVER = -(2**62), 2**62
"""Times in microseconds that lie before and after all others."""

_EVER = 1_000_000
COUNTS = (
    *(("entities", days) for days in (1, 7, 14, 30, 90, _EVER)),
    *(("repeats", days) for days in (30, _EVER)),
    *(("shares", days) for days in (7, 30, 90)),
)
"""What is counted of an item, and over how many days. `sql/ranking/daily_counts.sql` defines each."""
RECENT, WHOLE_LOG = COUNTS.index(("entities", 30)), COUNTS.index(("entities", _EVER))
POPULARITY_FEATURES = len(COUNTS) + 1
_MOST_KEPT = 2**25
"""With no more counts than this, their features are computed once and kept in memory."""

_OPENED = WeakKeyDictionary[Arrays, "Items"]()
MOST_LINE_NUMBERS = 4
NAMES_FILE = "item_names.arrow"


def empty_lists(queries: int, length: int) -> Predictions:
    """Return predictions (queries, length) with the fields `item` and `score`, the best first. -1 is no item."""
    return np.full((queries, length), np.array((-1, 0.0), [("item", np.int64), ("score", np.float64)]))


class Versions:
    """Finds the version of an item that holds at a cutoff."""

    def __init__(self, item: Indices, since: Indices) -> None:
        self._changes, place = np.unique(since, return_inverse=True)
        self._keys = item << 32 | place

    def at(self, item: Indices, cutoff: Indices) -> Indices:
        if len(self._changes) <= 1:
            return item
        return np.searchsorted(self._keys, item << 32 | np.searchsorted(self._changes, cutoff)) - 1


@dataclass(frozen=True, kw_only=True)
class Items:
    """I items in V versions, L lines of the N events, and Q queries. Times are in microseconds.

    Items are numbered by when they became known. An item has a new version whenever its attributes change. An event is
    a basket: all lines of one entity and time.
    """

    folder: Path
    offered: Indices  # (I,) an item competes at cutoffs after this
    version_item: Indices  # (V,) ascending
    version_since: Indices  # (V,) a version holds at cutoffs after this; ALWAYS for an item's first
    version_index: NDArray[np.int32]  # (V, A) rows of the items' embedding table; the first is the item's own
    version_value: NDArray[np.float32]  # (V, A)
    counts: NDArray[np.float32]  # (D, I, len(COUNTS)) before each of D midnights
    mean_counts: NDArray[np.float32]  # (D, len(COUNTS)) over the items that were known by then
    event_time: Indices  # (N,)
    first_line: Indices  # (N + 1,) of each event, then L
    line_event: Indices  # (L,)
    line_version: NDArray[np.int32]  # (L,)
    line_numbers: NDArray[np.float32]  # (L, MOST_LINE_NUMBERS) its first numeric features, as normal scores
    cutoff: Indices  # (Q,)
    count_day: Indices  # (Q,) its row of `counts`

    @classmethod
    def of(cls, arrays: Arrays) -> "Items":
        if arrays not in _OPENED:
            mapped = {field.name: open_mapped(arrays.folder, field.name) for field in fields(cls)[1:]}
            _OPENED[arrays] = cls(folder=arrays.folder, **mapped)
        return _OPENED[arrays]

    @cached_property
    def names(self) -> pa.Table:
        """Each item's `key`, as the log has it, and its `name` as text."""
        return pa.ipc.open_file(pa.memory_map(str(self.folder / NAMES_FILE))).read_all()

    @cached_property
    def version_until(self) -> Indices:
        """The last cutoff at which each version holds."""
        following = np.append(self.version_since[1:], ALWAYS)[: len(self.version_since)]
        return np.where(following == ALWAYS, NEVER, following)

    @cached_property
    def version_from(self) -> Indices:
        """A version competes at cutoffs after this, up to `version_until`."""
        return np.maximum(self.version_since, self.offered[self.version_item])

    def version_at(self, item: Indices, cutoff: Indices) -> Indices:
        return self._versions.at(item, cutoff)

    def popularity(self, day: Indices | int, item: Indices) -> NDArray[np.float32]:
        """Return what a network reads of these items on these rows of the counts: (..., POPULARITY_FEATURES).

        Each count is taken against that day's mean, so that it means the same in a busy season or a longer log.
        """
        cells = day * len(self.offered) + item
        if self.counts.size <= _MOST_KEPT:
            return self._all_popularity.take(cells, axis=0)
        return _against_mean(self.counts.reshape(-1, len(COUNTS)).take(cells, axis=0), self.mean_counts[day])

    def places_among(self, versions: Indices, wanted: Indices) -> Indices:
        """Return the position of each wanted version among `versions`, or -1."""
        place = np.full(len(self.version_item), -1)
        place[versions] = np.arange(len(versions))
        return place[wanted]

    def outside(self, since: Indices, versions: Indices, cutoff: Indices) -> tuple[Indices, Indices]:
        """Return the pairs of a cutoff and a version that does not hold at it, as positions in the two arguments.

        Each version holds at cutoffs after its `since`, up to its `version_until`.
        """
        until = self.version_until[versions]
        changing = np.flatnonzero((since >= cutoff.min()) | (until < cutoff.max()))
        query, column = np.nonzero((since[changing] >= cutoff[:, None]) | (until[changing] < cutoff[:, None]))
        return query, changing[column]

    def lines(self, start: Indices, end: Indices, most: int) -> tuple[Indices, Indices]:
        """Return the last `most` lines of each range of events: the position of each one's range, and its number."""
        length = np.minimum(self.first_line[end] - self.first_line[start], most)
        return np.repeat(np.arange(len(end)), length), spans(self.first_line[end] - length, length)

    def item_of(self, lines: Indices) -> Indices:
        return self.version_item[self.line_version[lines]]

    @cached_property
    def _versions(self) -> Versions:
        return Versions(self.version_item, self.version_since)

    @cached_property
    def _all_popularity(self) -> NDArray[np.float32]:
        return _against_mean(self.counts, self.mean_counts[:, None]).reshape(-1, POPULARITY_FEATURES)


def _against_mean(counts: NDArray[np.float32], means: NDArray[np.float32]) -> NDArray[np.float32]:
    found = np.concatenate([counts, counts[..., WHOLE_LOG, None] == 0], axis=-1, dtype=np.float32)
    logs = found[..., :-1]
    np.log(np.divide(np.add(logs, 1, out=logs), means + 1, out=logs), out=logs)
    return found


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
        items, end = Items.of(arrays), arrays.end[rows]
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
    query, lines = Items.of(arrays).lines(arrays.start(rows), arrays.end[rows], most)
    return query, Items.of(arrays).item_of(lines)
