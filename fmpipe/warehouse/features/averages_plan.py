"""Choosing the counts and averages of the main log: by which columns, over which spans, and of which signals."""

from bisect import bisect_left
from collections.abc import Iterator

from fmpipe.batches.encoding import Averages, Categories, Field, Level, Signal
from fmpipe.job.values import DAY, fold
from fmpipe.warehouse.database import Connection, only_row
from fmpipe.warehouse.features.averages import key_of, share_of
from fmpipe.warehouse.features.distributions import typical_gap
from fmpipe.warehouse.query_kind import QueryKind

SPANS = (300, 1_800, 10_800, DAY, 7 * DAY, 30 * DAY, 90 * DAY, 365 * DAY)
MOST_SPANS, MOST_COLUMNS, MOST_SIGNALS, MOST_CLASSES = 4, 12, 16, 6

_SHORTEST_OVERNIGHT = 10_800
_EVENTS_ACROSS_ENTITIES = 5
"""A span across entities should usually hold this many events."""


def plan_averages(db: Connection, kind: QueryKind, fields: list[Field]) -> list[Averages]:
    """Choose them from the training period and the main log's own `fields`."""
    if not kind.has_history:
        return []
    since, until = only_row(db.execute("SELECT epoch_us(min(known)), epoch_us(max(known)) FROM training_events"))
    spans = list(SPANS[: bisect_left(SPANS, (until - since) / 1e6) + 1])
    if kind.spec.target.as_of == "day":
        spans = [span for span in spans if span >= _SHORTEST_OVERNIGHT] or spans[-1:]
    return [
        Averages(name=name, by=by, seconds=seconds, signals=signals, since=since)
        for name, by, signals in _subjects(db, kind, fields)
        for seconds in _spans_for(db, by, spans, since, until)
    ]


def _subjects(db: Connection, kind: QueryKind, fields: list[Field]) -> Iterator[tuple[str, list[str], list[Signal]]]:
    """Yield the name, key columns and signals of each subject to summarise."""
    label = [signal for field in fields if field.column == "label" for signal in _signals(field)]
    numbers = [field for field in fields if isinstance(field, Level) and field.column != "label"]
    signals = _with_priors(db, [*label, *(signal for field in numbers for signal in _signals(field))][:MOST_SIGNALS])
    label = signals[: len(label)]
    yield "(frequency)", ["entity"], signals
    if not kind.has_own_values:
        return
    own = [field for field in fields if field.in_query and field.from_user]
    keys = [field for field in own if field.kind == "categorical"]
    entity = [fold(name) for name in kind.spec.events.entity]
    for field in keys[:MOST_COLUMNS]:
        if fold(field.name) not in entity:
            yield field.name, ["entity", field.column], label
    yield "(all events)", [], label
    for field in keys[:MOST_COLUMNS]:
        if [fold(field.name)] != entity:
            yield field.name, [field.column], label


def _signals(field: Field) -> list[Signal]:
    if isinstance(field, Categories):
        # With two classes, the share of one says it all.
        values = field.values[1:] if len(field.values) == 2 else field.values[:MOST_CLASSES]
        return [Signal(name=field.name, column=field.column, equals=value) for value in values]
    if isinstance(field, Level) and len(field.knots) > 1:
        inner = field.knots[1:-1] if len(field.knots) > 8 else field.knots  # the outermost knots are the extremes
        return [Signal(name=field.name, column=field.column, low=inner[0], high=inner[-1])]
    return []


def _with_priors(db: Connection, signals: list[Signal]) -> list[Signal]:
    means = ", ".join(f"round(avg({share_of(signal)}), 6)" for signal in signals)
    priors = only_row(db.execute(f"SELECT {means} FROM training_events")) if signals else ()
    return [signal.model_copy(update={"prior": prior}) for signal, prior in zip(signals, priors, strict=True)]


def _spans_for(db: Connection, by: list[str], spans: list[int], since: int, until: int) -> list[int]:
    """Choose spans from the shortest that usually holds events of one key to the longest.

    A key of both an entity and a value gets only the longest.
    """
    if len(by) > 1:
        return spans[-1:]
    gap = typical_gap(db, f"SELECT {key_of(by)} AS key, known FROM training_events", since, until)
    if gap is None:
        return []
    shortest = gap * (1 if by == ["entity"] else _EVENTS_ACROSS_ENTITIES)
    usable = [span for span in spans if span >= shortest] or spans[-1:]
    if by != ["entity"]:
        return sorted({*usable[: MOST_SPANS - 1], usable[-1]})
    return sorted({usable[round(n * (len(usable) - 1) / (MOST_SPANS - 1))] for n in range(MOST_SPANS)})
