"""Fitting the encoding: vocabularies and scalers, from the training period alone."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import NormalDist
from typing import Any

from fmpipe.batches.arrays import Floats
from fmpipe.batches.encoding import Bins, Categories, Encoding, Field, Level
from fmpipe.job import Features
from fmpipe.warehouse.database import Connection, Warehouse, only_row
from fmpipe.warehouse.events.labels import LABEL_KINDS
from fmpipe.warehouse.features.distributions import frequent_values, quantiles, sorted_numbers
from fmpipe.warehouse.features.items import create_item_versions
from fmpipe.warehouse.features.layout import with_layout
from fmpipe.warehouse.features.privacy import with_privacy
from fmpipe.warehouse.features.rule_plan import plan_rules
from fmpipe.warehouse.features.summary_plan import plan_summaries
from fmpipe.warehouse.log_kind import Feature
from fmpipe.warehouse.query_kind import QueryKind
from fmpipe.warehouse.related_table import RelatedTable

MOST_BINS = 32
ROWS_PER_BIN = 200
"""Small data gets fewer bins, so that each one's embedding has rows to learn from."""

_NORMAL = NormalDist()
_KNOT_SHARES = [0.0, *(_NORMAL.cdf(score / 8) for score in range(-24, 25)), 1.0]
_EVERY_VALUE = Features(min_count=1)


def fit_encoding(warehouse: Warehouse, kind: QueryKind) -> Encoding:
    """Return the encoding. Its summaries get their scales when the arrays are written."""
    spec, features, has_history = kind.spec, kind.features, kind.has_history
    label_kind = LABEL_KINDS[spec.target.kind]
    if (label := spec.own_target.column) and has_history:
        features.append(Feature(label, "label", label_kind.role, outcome=True))
    with warehouse.connect() as db:
        fields = _time_fields(db, kind) + _fields(db, "training_events", features, spec.features, has_history)
        for table in kind.related:
            fields += _related_fields(db, table, has_history and table.describes_events)
        fields.sort(key=lambda field: field.kind == "multi_valued")
        fields = with_privacy(db, kind, fields)
        learned, labels = "(FROM training_queries WHERE weight > 0)", ["label"] * label_kind.has_classes
        classes = sorted(_vocabularies(db, learned, labels, _EVERY_VALUE).get("label", []))
        items = _item_encoding(db, kind) if kind.ranks_items else None
        encoding = Encoding(fields=fields, summaries=plan_summaries(db, kind, fields), classes=classes, items=items)
        return with_layout(encoding.model_copy(update={"rules": plan_rules(db, kind, encoding)}), spec)


def _item_encoding(db: Connection, kind: QueryKind) -> Encoding:
    """Fit the items' names to the training events, and their attributes to the items of those, each counted once."""
    name = Feature(str(kind.spec.target.item), "field_item", "categorical")
    fields = _fields(db, "training_events", [name], kind.spec.features, in_history=True)
    create_item_versions(db, kind)
    db.execute("""CREATE TEMP VIEW training_items AS FROM item_versions SEMI JOIN training_events USING (field_item)
                  WHERE since < (SELECT max(cutoff) FROM training_queries)""")
    for table in kind.item_tables:
        fields += _fields(db, "training_items", _named(table, table.features), table.spec.features, in_history=True)
    return Encoding(fields=fields, classes=[])


def _time_fields(db: Connection, kind: QueryKind) -> list[Field]:
    """Fit the fields that are derived from times: the gaps, the hour and the weekday."""
    timed = kind.uses_own_time
    table = "training_queries" if timed else "training_history_events"

    def feature(column: str, role: str, in_query: bool = True) -> list[Feature]:
        return [Feature(f"({column.replace('_', ' ')})", column, role, outcome=not in_query)]

    fields: list[Field] = []
    if kind.has_history:
        fields += _fields(db, table, feature("gap", "numeric", timed), _EVERY_VALUE, in_history=True)[:1]
        fields += _fields(db, "training_queries", feature("since_last", "numeric"), _EVERY_VALUE, in_history=False)[:1]
    if kind.has_days:
        fields += _fields(db, table, feature("hour", "categorical", timed), _EVERY_VALUE, kind.has_history)
        fields += _fields(db, "training_queries", feature("weekday", "categorical"), _EVERY_VALUE, kind.has_history)
    return fields


def _related_fields(db: Connection, table: RelatedTable, in_history: bool) -> list[Field]:
    """Fit a table's features to the rows that training sees, each counted as often as it is seen."""
    columns, settings = ", ".join(feature.column for feature in table.features), table.spec.features
    sources = ["training_queries", *["training_history_events"] * in_history]
    cells = " UNION ALL ".join(f"SELECT {columns} FROM {rows}" for rows in sources)
    ages = [replace(age, role="numeric") for age in table.ages]
    fields = _fields(db, f"({cells})", _named(table, table.features), settings, in_history)
    return fields + _fields(db, "training_queries", _named(table, ages), settings, in_history=False)


def _named(table: RelatedTable, features: list[Feature]) -> list[Feature]:
    return [replace(feature, name=table.named(feature.name)) for feature in features]


def _fields(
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
    return [field for each in features for field in fitted[each.column]]


def _vocabularies(db: Connection, table: str, columns: list[str], settings: Features) -> dict[str, list[str]]:
    """Return each column's most frequent values, with one more than `max_values` if there are too many."""
    return frequent_values(db, table, columns, settings.min_count, settings.max_values + 1)


def _categories(values: list[str], settings: Features, **about: Any) -> Categories:
    overflows = len(values) > settings.max_values
    return Categories(values=values[: settings.max_values], buckets=settings.hash_buckets * overflows, **about)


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
