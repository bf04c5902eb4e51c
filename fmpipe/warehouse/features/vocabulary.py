"""Fitting the encoding: vocabularies and scalers, from the training period alone."""

from dataclasses import replace
from itertools import pairwise
from statistics import NormalDist
from typing import Any

from fmpipe.batches.encoding import Bins, Categories, Encoding, Field, Level
from fmpipe.job import Features
from fmpipe.warehouse.database import Connection, Warehouse, only_row, run
from fmpipe.warehouse.events.labels import LABEL_KINDS
from fmpipe.warehouse.features.items import create_item_versions
from fmpipe.warehouse.features.layout import with_layout
from fmpipe.warehouse.features.rule_plan import plan_rules
from fmpipe.warehouse.features.summaries import fit_summaries
from fmpipe.warehouse.features.summary_plan import plan_summaries
from fmpipe.warehouse.log_kind import Feature
from fmpipe.warehouse.query_kind import QueryKind
from fmpipe.warehouse.related_table import RelatedTable

MOST_BINS = 32
ROWS_PER_BIN = 200
"""Small data gets fewer bins, so that each one's embedding has rows to learn from."""

_NORMAL = NormalDist()
_KNOT_SHARES = [_NORMAL.cdf(score / 8) for score in range(-24, 25)]
_EVERY_VALUE = Features(min_count=1)


def fit_encoding(warehouse: Warehouse, kind: QueryKind) -> Encoding:
    spec, features, has_history = kind.spec, kind.features, kind.has_history
    label_kind = LABEL_KINDS[spec.target.kind]
    if (label := spec.own_target.column) and has_history:
        features.append(Feature(label, "label", label_kind.role, outcome=True))
    with warehouse.connect() as db:
        fields = _time_fields(db, kind)
        for feature in features:
            fields += _encodings(db, "training_events", feature, spec.features, has_history)
        for table in kind.related:
            fields += _related_fields(db, table, has_history and table.describes_events)
        fields.sort(key=lambda field: field.kind == "multi_valued")
        learned = "(FROM training_queries WHERE weight > 0)"
        classes = sorted(_vocabulary(db, learned, "label", _EVERY_VALUE)) if label_kind.has_classes else []
        summaries = fit_summaries(db, warehouse, kind, plan_summaries(db, kind, fields))
        items = _item_encoding(db, kind) if kind.ranks_items else None
        encoding = Encoding(fields=fields, summaries=summaries, classes=classes, items=items)
        return with_layout(encoding.model_copy(update={"rules": plan_rules(db, kind, encoding)}), spec)


def _item_encoding(db: Connection, kind: QueryKind) -> Encoding:
    """Fit the items' names to the training events, and their attributes to the items of those, each counted once."""
    name = Feature(str(kind.spec.target.item), "field_item", "categorical")
    fields = _encodings(db, "training_events", name, kind.spec.features, has_history=True)
    create_item_versions(db, kind)
    db.execute("""CREATE TEMP VIEW training_items AS FROM item_versions SEMI JOIN training_events USING (field_item)
                  WHERE since < (SELECT max(cutoff) FROM training_queries)""")
    for table in kind.item_tables:
        for feature in table.features:
            named = replace(feature, name=table.named(feature.name))
            fields += _encodings(db, "training_items", named, table.spec.features, has_history=True)
    return Encoding(fields=fields, classes=[])


def _time_fields(db: Connection, kind: QueryKind) -> list[Field]:
    """Fit the fields that are derived from times: the gaps, the hour and the weekday."""
    has_history, timed = kind.has_history, kind.uses_own_time
    table = "training_queries" if timed else "training_history_events"

    def role(column: str, in_query: bool, in_history: bool = has_history) -> dict[str, Any]:
        return {
            "name": f"({column.replace('_', ' ')})",
            "column": column,
            "in_query": in_query,
            "in_history": in_history,
        }

    fields: list[Field] = []
    if has_history:
        fields += [
            _bins(db, table, **role("gap", timed)),
            _bins(db, "training_queries", **role("since_last", True, False)),
        ]
    if kind.has_days:
        fields += [
            _categories(db, table, _EVERY_VALUE, **role("hour", timed)),
            _categories(db, "training_queries", _EVERY_VALUE, **role("weekday", True)),
        ]
    return fields


def _related_fields(db: Connection, table: RelatedTable, in_history: bool) -> list[Field]:
    """Fit a table's features to the rows that training sees, each counted as often as it is seen."""
    fields, sources = list[Field](), ["training_queries", *["training_history_events"] * in_history]
    for feature in table.features:
        cells = " UNION ALL ".join(f"SELECT {feature.column} FROM {rows}" for rows in sources)
        db.execute(f"CREATE OR REPLACE TEMP VIEW related_cells AS {cells}")
        named = replace(feature, name=table.named(feature.name))
        fields += _encodings(db, "related_cells", named, table.spec.features, in_history)
    for age in table.ages:
        as_number = Feature(table.named(age.name), age.column, "numeric")
        fields += _encodings(db, "training_queries", as_number, table.spec.features, has_history=False)
    return fields


def _encodings(db: Connection, table: str, feature: Feature, settings: Features, has_history: bool) -> list[Field]:
    column = feature.column
    role: dict[str, Any] = {"name": feature.name, "column": column}
    role |= {"in_query": not feature.outcome, "in_history": has_history}
    if feature.role == "numeric":
        return [_bins(db, table, **role), _level(db, table, **role)]
    if feature.role == "categorical":
        return [_categories(db, table, settings, **role)]
    (longest,) = only_row(db.execute(f"SELECT max(len({column})) FROM {table}"))
    items = f"(SELECT unnest({column}) AS {column} FROM {table})"
    return [_categories(db, items, settings, kind="multi_valued", slots=min(longest or 1, settings.max_items), **role)]


def _categories(db: Connection, table: str, settings: Features, **role: Any) -> Categories:
    values = _vocabulary(db, table, role["column"], settings)
    overflows = len(values) > settings.max_values
    return Categories(values=values[: settings.max_values], buckets=settings.hash_buckets * overflows, **role)


def _vocabulary(db: Connection, table: str, column: str, settings: Features) -> list[str]:
    """Return a column's most frequent values, with one more than `max_values` if there are too many."""
    db.execute(f"CREATE OR REPLACE TEMP VIEW categories AS SELECT {column} AS category FROM {table}")
    return [
        value
        for (value,) in run(
            db, "features/vocabulary", min_count=settings.min_count, most=settings.max_values + 1
        ).fetchall()
    ]


def _bins(db: Connection, table: str, **role: Any) -> Bins:
    """Fit bins with about equal shares of the rows.

    Edges lie midway between seen values, so rounding moves none across.
    """
    (rows,) = only_row(db.execute("SELECT count(*) FROM query_table(?)", [table]))
    count = min(max(rows // ROWS_PER_BIN, 4), MOST_BINS)
    shares = [(n + 0.5) / count for n in range(count)]
    centres = [
        number
        for number, _ in run(db, "features/quantiles", table=table, column=role["column"], shares=shares).fetchall()
    ]
    return Bins(edges=[low / 2 + high / 2 for low, high in pairwise(centres)], **role)


def _level(db: Connection, table: str, **role: Any) -> Level:
    knots = run(
        db, "features/quantiles", table=table, column=role["column"], shares=[0.0, *_KNOT_SHARES, 1.0]
    ).fetchall()
    knots = knots or [(0.0, 0.5)]
    return Level(knots=[number for number, _ in knots], scores=[_NORMAL.inv_cdf(share) for _, share in knots], **role)
