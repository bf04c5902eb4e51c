"""Choosing a model's summaries from the training period: of which tables and columns, and over which spans."""

from collections.abc import Iterator

import numpy as np

from fmpipe.batches.encoding import Categories, Field, Level, Statistic, Statistics, Summary
from fmpipe.job.values import DAY, seconds
from fmpipe.warehouse.database import Connection, only_row
from fmpipe.warehouse.features.averages_plan import SPANS, plan_averages
from fmpipe.warehouse.features.distributions import typical_gap
from fmpipe.warehouse.query_kind import QueryKind
from fmpipe.warehouse.related_table import RelatedEvents, RelatedTable

MOST_STATISTICS = 480
"""Over all tables and spans. Each table has an equal part, which its first columns fill."""
MOST_SHARES = 4
_SPAN_FACTORS = (1, 4, 16)


def plan_summaries(db: Connection, kind: QueryKind, fields: list[Field]) -> list[Summary]:
    """Choose the summaries, without computing them or their scales. Those across entities come last."""
    if not kind.spec.features.summaries:
        return []
    related = {feature.column for table in kind.related for feature in table.features + table.ages}
    planned: list[Summary] = [*plan_averages(db, kind, [field for field in fields if field.column not in related])]
    tables: list[RelatedTable | None] = [] if kind.has_own_values else [None]
    tables += [table for table in kind.related if isinstance(table, RelatedEvents)]
    for table in tables:
        planned += _plan_table(db, kind, table, fields, MOST_STATISTICS // len(tables))
    return sorted(planned, key=lambda summary: summary.across_entities)


def _plan_table(
    db: Connection, kind: QueryKind, table: RelatedTable | None, fields: list[Field], most: int
) -> list[Statistics]:
    """Plan the statistics of related events, or with None those of the entity's own events and their attributes."""
    rows, before = table.revisions if table else "revisions", "(SELECT max(cutoff) FROM training_queries)"
    keyed = f"SELECT entity AS key, known FROM {rows} WHERE known < {before}"
    since, until = only_row(db.execute(f"SELECT epoch_us(min(known)), epoch_us(max(known)) FROM ({keyed})"))
    if since is None:
        return []
    spans = _spans(kind, typical_gap(db, keyed, since, until) or 0, (until - since) / 1e6)
    described = [kind, *(each for each in kind.related if each.describes_events)]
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


def _spans(kind: QueryKind, gap: float, covered: float) -> list[int]:
    """Return 1, 4 and 16 times the horizon, up to the first that covers the training data.

    Without a horizon, or if it is far shorter than the usual `gap` between a key's rows, that gap sets the shortest.
    """
    target = kind.spec.target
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
