"""Choosing a model's summaries from the training period: of which tables and columns, and over which spans."""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from fmpipe.events.related import RelatedEvents, RelatedTable
from fmpipe.features.distributions import typical_gap
from fmpipe.features.encoding import Averages, Categories, Field, Level, Signal, Statistic, Statistics, Summary
from fmpipe.features.running_sums import key_of
from fmpipe.features.summaries import share_of
from fmpipe.job.values import DAY, fold, seconds
from fmpipe.queries.task import Task
from fmpipe.tables.warehouse import Connection, only_row

MOST_STATISTICS = 480
"""Over all tables and spans. Each table has an equal part, which its first columns fill."""
MOST_SHARES = 4
_SPAN_FACTORS = (1, 4, 16)


def plan_summaries(db: Connection, task: Task, fields: list[Field]) -> list[Summary]:
    """Choose the summaries, without computing them or their scales. Those across entities come last."""
    if not task.spec.features.summaries:
        return []
    related = {feature.column for table in task.related for feature in table.features + table.ages}
    planned: list[Summary] = [*plan_averages(db, task, [field for field in fields if field.column not in related])]
    tables: list[RelatedTable | None] = [] if task.sampler.has_own_values else [None]
    tables += [table for table in task.related if isinstance(table, RelatedEvents)]
    for table in tables:
        planned += _plan_table(db, task, table, fields, MOST_STATISTICS // len(tables))
    return sorted(planned, key=lambda summary: summary.across_entities)


def _plan_table(
    db: Connection, task: Task, table: RelatedTable | None, fields: list[Field], most: int
) -> list[Statistics]:
    """Plan the statistics of related events, or with None those of the entity's own events and their attributes."""
    rows, before = table.revisions if table else "revisions", "(SELECT max(cutoff) FROM training_queries)"
    keyed = f"SELECT entity AS key, known FROM {rows} WHERE known < {before}"
    since, until = only_row(db.execute(f"SELECT epoch_us(min(known)), epoch_us(max(known)) FROM ({keyed})"))
    if since is None:
        return []
    spans = _spans(task, typical_gap(db, keyed, since, until) or 0, (until - since) / 1e6)
    described = [task.schema, *(each for each in task.related if each.describes_events)]
    columns = {feature.column for each in ([table] if table else described) for feature in each.features}
    statistics = [Statistic(name=table.named("(count)"), function="count")] if table else []
    for field in (field for field in fields if field.column in columns):
        own = [each for each in _statistics(field) if table or each.function != "mean"]
        statistics += own if (len(statistics) + len(own)) * len(spans) <= most else []
    common = {"since": since, "statistics": statistics, "name": "(frequency)", "by": ["entity"]}
    if table:
        key = [link.column for link in table.key]
        common |= {"name": table.name, "table": table.name, "by": key}
    return [Statistics.model_validate(common | {"seconds": span}) for span in spans if statistics]


def _spans(task: Task, gap: float, covered: float) -> list[int]:
    """Return 1, 4 and 16 times the horizon, up to the first that covers the training data.

    Without a horizon, or if it is far shorter than the usual `gap` between a key's rows, that gap sets the shortest.
    """
    target = task.spec.target
    usual = (span for span in SPANS if 2 * span >= gap and (span >= DAY or target.as_of == "event"))
    shortest = seconds(target.horizon) if target.horizon else next(usual, SPANS[-1])
    while 4 * shortest < gap:
        shortest *= 4
    return [shortest * factor for factor in _SPAN_FACTORS if factor == 1 or shortest * factor / 4 < covered]


def _statistics(field: Field) -> Iterator[Statistic]:
    about = {"name": field.name, "column": field.column}
    if isinstance(field, Categories) and len(field.values) > 1:
        if len(field.values) > 2:
            yield Statistic.model_validate(about | {"function": "distinct"})
        pair = field.kind == "categorical" and len(field.values) == 2  # the share of one says it all
        for value in field.values[1:] if pair else field.values[:MOST_SHARES]:
            yield Statistic.model_validate(about | {"function": "share", "equals": value})
    elif isinstance(field, Level) and len(field.knots) > 1:
        low, lower, centre, upper, high = np.interp([-3, -1, 0, 1, 3], field.scores, field.knots).tolist()
        magnitude = max(abs(low), abs(high)) or max(map(abs, field.knots))
        spread = upper / 2 - lower / 2 or magnitude
        about |= {"magnitude": magnitude}  # type: ignore[dict-item]
        yield Statistic.model_validate(about | {"function": "sum", "spread": max(abs(centre), spread)})
        for function in ("mean", "min", "max"):
            yield Statistic.model_validate(about | {"function": function, "centre": centre, "spread": spread})


SPANS = (300, 1_800, 10_800, DAY, 7 * DAY, 30 * DAY, 90 * DAY, 365 * DAY)
MOST_SPANS, MOST_COLUMNS, MOST_SIGNALS, MOST_CLASSES = 4, 12, 16, 6

_SHORTEST_OVERNIGHT = 10_800
_EVENTS_ACROSS_ENTITIES = 5
"""A span across entities should usually hold this many events."""


def plan_averages(db: Connection, task: Task, fields: list[Field]) -> list[Averages]:
    """Choose them from the training period and the main log's own `fields`."""
    if not task.sampler.has_history:
        return []
    since, until = only_row(db.execute("SELECT epoch_us(min(known)), epoch_us(max(known)) FROM training_events"))
    spans = list(SPANS[: bisect_left(SPANS, (until - since) / 1e6) + 1])
    if task.spec.target.as_of == "day":
        spans = [span for span in spans if span >= _SHORTEST_OVERNIGHT] or spans[-1:]
    return [
        Averages(name=name, by=by, seconds=seconds, signals=signals, since=since)
        for name, by, signals in _subjects(db, task, fields)
        for seconds in _spans_for(db, by, spans, since, until)
    ]


def _subjects(db: Connection, task: Task, fields: list[Field]) -> Iterator[tuple[str, list[str], list[Signal]]]:
    """Yield the name, key columns and signals of each subject to summarise."""
    label = [signal for field in fields if field.column == "label" for signal in _signals(field)]
    numbers = [field for field in fields if isinstance(field, Level) and field.column != "label"]
    signals = _with_priors(db, [*label, *(signal for field in numbers for signal in _signals(field))][:MOST_SIGNALS])
    label = signals[: len(label)]
    yield "(frequency)", ["entity"], signals
    if not task.sampler.has_own_values:
        return
    own = [field for field in fields if field.in_query and field.from_user]
    keys = [field for field in own if field.kind == "categorical"]
    entity = [fold(name) for name in task.spec.events.entity]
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
