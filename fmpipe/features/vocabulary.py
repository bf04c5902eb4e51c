"""Fitting the fields of an encoding: their vocabularies and scalers, from the training period alone."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, pairwise
from statistics import NormalDist
from typing import Any

from fmpipe.events.formula_columns import named_columns
from fmpipe.events.labels import LABEL_KINDS
from fmpipe.events.related import RelatedTable
from fmpipe.events.schema import Feature
from fmpipe.features.arrays import Floats
from fmpipe.features.distributions import frequent_values, quantiles, sorted_numbers
from fmpipe.features.encoding import Bins, Categories, Encoding, Field, Level
from fmpipe.features.privacy import with_privacy
from fmpipe.job import Features
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.values import fold
from fmpipe.queries.building import Queries
from fmpipe.queries.task import Task
from fmpipe.tables.warehouse import Connection, only_row, run

MOST_BINS = 32
ROWS_PER_BIN = 200
"""Small data gets fewer bins, so that each one's embedding has rows to learn from."""

_LEAST_SPARE = 16
_NORMAL = NormalDist()
_KNOT_SHARES = [0.0, *(_NORMAL.cdf(score / 8) for score in range(-24, 25)), 1.0]
_EVERY_VALUE = Features(min_count=1)


def classes_of(db: Connection, task: Task, rows: str = "queries") -> list[str]:
    labels = ["label"] if LABEL_KINDS[task.spec.target.kind].has_classes else []
    learned = f"(FROM {rows} WHERE split = 'train' AND weight > 0)"
    return sorted(_vocabularies(db, learned, labels, _EVERY_VALUE).get("label", []))


def with_later_values(queries: Queries, encoding: Encoding) -> Encoding:
    """Return the encoding of a refit, which also has the categories that came after the training period."""
    with queries.warehouse.connect() as db:
        run(db, "queries/whole_period")
        later = Encoding(fields=fit_all_fields(db, queries.task), classes=[])
        return encoding.with_values_of(queries.task.target.fit_encoding(db, queries.task, later))


def fit_all_fields(db: Connection, task: Task) -> list[Field]:
    spec, features, has_history = task.spec, task.schema.features, task.sampler.has_history
    if (label := spec.own_target.column) and has_history:
        features.append(Feature(label, "label", LABEL_KINDS[spec.target.kind].role, outcome=True))
    fields = _time_fields(db, task) + fit_fields(db, "training_events", features, spec.features, has_history)
    for table in (table for table in task.related if table.has_latest_row):
        own = _related_fields(db, table, has_history and table.describes_events)
        fields += _with_coarse_age(own, table) if _derives_from_time(spec, table) else own
    if not fields:  # a network needs one, and a table without times has the same hour in all rows
        fields = fit_fields(db, "training_queries", [Feature("(constant)", "hour", "categorical")], _EVERY_VALUE, False)
    return with_privacy(db, task, sorted(fields, key=lambda field: field.kind == "multi_valued"))


def _derives_from_time(spec: DataSpec, table: RelatedTable) -> bool:
    read = (each for name, own in spec.derived.items() for each in named_columns(spec, f"derived.{name}", own))
    time = table.name, fold(table.events.time or ""), False
    return any((each.table, fold(each.column), each.is_aggregated) == time for each in read)


def _with_coarse_age(fields: list[Field], table: RelatedTable) -> list[Field]:
    """Keep only the quarters of a row's age, where the user has said how that time matters.

    In a short log the exact age can stand in for a feature such as the days until renewal, and fails in the next cycle.
    """
    ages = {age.column for age in table.ages}
    coarse = [
        each.model_copy(update={"edges": each.edges[(step := -(-len(each.edges) // 4) or 1) - 1 :: step][:3]})
        for each in fields
        if each.column in ages and isinstance(each, Bins)
    ]
    return [each for each in fields if each.column not in ages] + coarse


def _time_fields(db: Connection, task: Task) -> list[Field]:
    """Fit the fields that are derived from times: the gaps, the hour and the weekday."""
    timed = task.sampler.uses_own_time
    table = "training_queries" if timed else "training_history_events"

    def feature(column: str, role: str, in_query: bool = True) -> list[Feature]:
        return [Feature(f"({column.replace('_', ' ')})", column, role, outcome=not in_query)]

    fields: list[Field] = []
    if task.sampler.has_history:
        fields += fit_fields(db, table, feature("gap", "numeric", timed), _EVERY_VALUE, in_history=True)[:1]
        fields += fit_fields(db, "training_queries", feature("since_last", "numeric"), _EVERY_VALUE, in_history=False)[
            :1
        ]
    if task.has_days:
        fields += fit_fields(db, table, feature("hour", "categorical", timed), _EVERY_VALUE, task.sampler.has_history)
        fields += fit_fields(
            db, "training_queries", feature("weekday", "categorical"), _EVERY_VALUE, task.sampler.has_history
        )
    return fields


def _related_fields(db: Connection, table: RelatedTable, in_history: bool) -> list[Field]:
    """Fit a table's features to the rows that training sees, each counted as often as it is seen."""
    columns, settings = ", ".join(feature.column for feature in table.features), table.roles
    sources = ["training_queries", *(["training_history_events"] if in_history else [])]
    cells = " UNION ALL ".join(f"SELECT {columns} FROM {rows}" for rows in sources)
    ages = [replace(age, role="numeric") for age in table.ages]
    fields = fit_fields(db, f"({cells})", table.prefixed(table.features), settings, in_history)
    return fields + fit_fields(db, "training_queries", table.prefixed(ages), settings, in_history=False)


def fit_fields(
    db: Connection, table: str, features: Sequence[Feature], settings: Features, in_history: bool
) -> list[Field]:
    """Fit the features to the rows of `table`. A number has two fields: its bins, and then its level."""
    about: dict[str, dict[str, Any]] = {
        each.column: {"name": each.name, "column": each.column, "in_query": not each.outcome, "in_history": in_history}
        for each in features
    }
    numbers, categories, sets = (
        [each.column for each in features if each.role == role] for role in ("numeric", "categorical", "multi_valued")
    )
    fitted: dict[str, list[Field]] = {}
    (rows,) = only_row(db.execute(f"SELECT count(*) FROM {table}")) if numbers else (0,)
    for column, cells in sorted_numbers(db, table, numbers):
        fitted[column] = [_bins(cells, rows, **about[column]), _level(cells, **about[column])]
    for column, values in _vocabularies(db, table, categories, settings).items():
        fitted[column] = [_categories(values, settings, **about[column])]
    for column in sets:
        (longest,) = only_row(db.execute(f"SELECT max(len({column})) FROM {table}"))
        values = _vocabularies(db, f"(SELECT unnest({column}) AS {column} FROM {table})", [column], settings)[column]
        slots = min(longest or 1, settings.max_items)
        fitted[column] = [_categories(values, settings, kind="multi_valued", slots=slots, **about[column])]
    return [field for each in features for field in fitted.get(each.column, [])]


def _vocabularies(db: Connection, table: str, columns: list[str], settings: Features) -> dict[str, list[str]]:
    """Return each column's most frequent values, with one more than `max_values` if there are too many."""
    return frequent_values(db, table, columns, settings.min_count, settings.max_values + 1)


def _categories(values: list[str], settings: Features, **about: Any) -> Categories:
    overflows = len(values) > settings.max_values
    kept = Categories(values=values[: settings.max_values], buckets=settings.hash_buckets * overflows, **about)
    room = min(max(len(values) // 4, _LEAST_SPARE), settings.max_values - len(kept.values))
    return kept.model_copy(update={"spare": room}) if kept.from_user else kept


def _bins(numbers: Floats, rows: int, **about: Any) -> Bins:
    """Fit bins with about equal shares of the rows.

    Edges lie midway between seen values, so rounding moves none across.
    """
    count = min(max(rows // ROWS_PER_BIN, 4), MOST_BINS)
    centres, _ = quantiles(numbers, [(n + 0.5) / count for n in range(count)])
    return Bins(edges=[low / 2 + high / 2 for low, high in pairwise(centres)], **about)


def _level(numbers: Floats, **about: Any) -> Level:
    knots, shares = quantiles(numbers, _KNOT_SHARES)
    return Level(knots=knots or [0.0], scores=list(map(_NORMAL.inv_cdf, shares or [0.5])), **about)


MOST_CROSSED_BY_DEFAULT = 10


def with_layout(encoding: Encoding, spec: DataSpec) -> Encoding:
    return encoding.model_copy(update={"groups": _groups(encoding, spec), "crosses": _crosses(encoding, spec)})


def _groups(encoding: Encoding, spec: DataSpec) -> list[list[int]]:
    """Return the job's groups, then groups of the other fields: the entity's, the query's own, and the context."""
    named = {fold(name): group for group, names in spec.features.groups.items() for name in names}
    entity = set(map(fold, spec.events.entity))
    homes = [
        named.get(fold(field.name), 0 if fold(field.name) in entity else 1 if field.from_user else 2)
        for field in encoding.own_fields
    ]
    homes += [2 if subject[0].across_entities else 0 for subject in encoding.subjects]
    if len(set(homes)) == 1:  # a plain table says nothing about its columns, so take them by thirds
        homes = [3 * position // len(homes) for position in range(len(homes))]
    order = [*spec.features.groups, 0, 1, 2]
    return [[n for n, home in enumerate(homes) if home == group] for group in order if group in homes]


def _crosses(encoding: Encoding, spec: DataSpec) -> list[list[int]]:
    """Return the job's crosses or, by default, all pairs of the first few single-valued fields, the user's first."""
    discrete = {n: field for n, field in enumerate(encoding.own_fields) if not isinstance(field, Level)}
    if crosses := spec.features.crosses:
        position = {fold(field.name): n for n, field in discrete.items()}
        return [[position[fold(name)] for name in cross] for cross in crosses]
    single = sorted((n for n in discrete if discrete[n].slots == 1), key=lambda n: not discrete[n].from_user)
    return [list(pair) for pair in combinations(single[:MOST_CROSSED_BY_DEFAULT], 2)]
