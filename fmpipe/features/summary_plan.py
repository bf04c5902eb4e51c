"""Choosing a model's summaries from the training period: of which tables and columns, and over which spans."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator

import numpy as np

from fmpipe.events.raw_rows import mentions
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
_MOST_PEER_KEYS, _MOST_PEER_SIGNALS = 4, 8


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


def summary_frames(db: Connection, task: Task, table: RelatedTable | None) -> list[Statistics]:
    """Return a summary without statistics for each span of related events, or with None of the entity's own."""
    rows, before = table.revisions if table else "revisions", "(SELECT max(cutoff) FROM training_queries)"
    keyed = f"SELECT entity AS key, known FROM {rows} WHERE known < {before}"
    since, until = only_row(db.execute(f"SELECT epoch_us(min(known)), epoch_us(max(known)) FROM ({keyed})"))
    if since is None:
        return []
    return [
        _frame(table, span, since)
        for span in _spans(task, typical_gap(db, keyed, since, until) or 0, (until - since) / 1e6)
    ]


def _frame(table: RelatedTable | None, span: int, since: int) -> Statistics:
    name, by = (table.name, [link.column for link in table.key]) if table else ("(frequency)", ["entity"])
    return Statistics(name=name, table=table.name if table else None, by=by, seconds=span, since=since, statistics=[])


def _filled(
    frames: list[Statistics], statistics: list[Statistic], more: Iterable[list[Statistic]], most: int
) -> list[Statistics]:
    """Give the frames `statistics`, and those of each further column that still fit."""
    for own in more:
        statistics = statistics + own if (len(statistics) + len(own)) * len(frames) <= most else statistics
    return [frame.model_copy(update={"statistics": statistics}) for frame in frames if statistics]


def _plan_table(
    db: Connection, task: Task, table: RelatedTable | None, fields: list[Field], most: int
) -> list[Statistics]:
    """Plan the statistics of related events, or with None those of the entity's own events and their attributes.

    The sum of an attribute over events, such as of a contract's length, means nothing.
    """
    left_out = {each.column: ("",) if table else ("mean",) for each in (table or task.schema).features}
    described = [each for each in task.related if each.describes_events and not table]
    left_out |= {feature.column: ("sum",) for each in described for feature in each.features}
    more = (
        [each for each in _statistics(field) if each.function not in left_out[field.column]]
        for field in fields
        if field.column in left_out
    )
    count = [Statistic(name=table.named("(count)"), function="count")] if table else []
    return _filled(summary_frames(db, task, table), count, more, most)


def plan_ahead(task: Task, table: RelatedTable, fields: list[Field]) -> list[Statistics]:
    """Plan a planned table's statistics: over the horizon before the cutoff, and over one and four after it."""
    span, count = seconds(task.spec.target.horizon or "1 day"), Statistic(name=table.named("(count)"), function="count")
    past = _frame(table, span, 0)
    ahead = [past.model_copy(update={"seconds": span * factor, "ahead": True}) for factor in _SPAN_FACTORS]
    until_next = count.model_copy(update={"function": "age", "spread": span / DAY})
    found = _filled([past, *ahead[:-1]], [count], (list(_statistics(field)) for field in fields), MOST_STATISTICS // 4)
    return [*found, ahead[-1].model_copy(update={"statistics": [until_next]})]


def peer_candidates(db: Connection, task: Task, fields: list[Field]) -> list[Averages]:
    """Return what recently happened to the entities that share a category with the query's last event.

    It has the signals of the columns in a forecast's aggregate first. Labelled events have such averages in any case.
    """
    columns = {feature.column for feature in task.schema.features}
    own = [field for field in fields if field.column in columns and not task.sampler.has_own_values]
    keys = [
        field for field in own if isinstance(field, Categories) and field.kind == "categorical" and field.values[1:]
    ]
    keys = [field for field in keys if fold(field.name) not in map(fold, task.spec.events.entity)][:_MOST_PEER_KEYS]
    if not keys:
        return []
    labels = " ".join(head.own_target.sql for head in task.spec.heads.values())
    outcomes = [field for field in own if field.kind != "multi_valued" and mentions(labels, field.name)]
    numbers = [field for field in own if isinstance(field, Level) and field not in outcomes]
    signals = _with_priors(
        db, [signal for field in outcomes + numbers for signal in _signals(field)][:_MOST_PEER_SIGNALS]
    )
    frames = summary_frames(db, task, None)[:2]
    return [
        Averages(name=key.name, by=[key.column], seconds=frame.seconds, since=frame.since, signals=signals)
        for key in keys
        for frame in frames
    ]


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
