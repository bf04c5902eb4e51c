"""The view `typed`: each column that the job names, cast by its role and renamed.

The user's names end here. Later SQL sees `entity`, `time`, `id`, `known`, `label`, `weight`, `rank_group`,
`given_split`, `field_0`, `field_1`, ..., `content` (a hash of what a model can see of the row), `keys` (the key cells
as they came, for the scores) and `cells` (the columns that a forecast's aggregate or a formula names, or a row's end).
"""

from dataclasses import replace
from datetime import date

from fmpipe.events.casting import Cast, RawColumns, packed
from fmpipe.events.dates import time_casts
from fmpipe.events.labels import LABEL_KINDS
from fmpipe.events.raw_rows import mentions
from fmpipe.events.schema import Schema
from fmpipe.job.values import fold
from fmpipe.tables.warehouse import Connection, identifier, subquery

_NOTHING = Cast("NULL::VARCHAR")


def event_casts(cells: RawColumns) -> dict[str, Cast]:
    """Return the cast of each column of `written_events`, or refuse a missing column. No row is read."""
    schema, events = cells.schema, cells.events
    reads_label = schema.has_history or not schema.scoring  # scoring needs labels only as a part of histories
    row_number = ["row_number() OVER ()"] if schema.numbers_rows else []
    return {
        "entity": cells.joined(events.entity, events.key("entity")),
        "id": cells.text(events.id, events.key("id")) if events.id else _NOTHING,
        **time_casts(cells),
        **{feature.column: cells.feature(feature) for feature in schema.columns},
        **LABEL_KINDS[schema.target.kind].casts(cells, schema.target.column if reads_label else None),
        **_for_training(cells),
        "keys": packed(row_number + cells.key_cells(list(schema.key_columns[len(row_number) :]), "events")),
    }


def content_sql(schema: Schema) -> str:
    """Return the SQL of `content`. Stored fingerprints depend on it."""
    fields = "".join(f", {feature.column}" for feature in schema.columns)
    return f"md5_number_lower(row(entity, epoch_us(time), label{fields})::VARCHAR) AS content"


def create_revisions(
    db: Connection, schema: Schema, as_of: date | None, has_content: bool, by_entity: bool = False
) -> None:
    """Create `revisions` from `needed_rows`, with any random split, and each row's content hash unless they have it."""
    split, rows = schema.split, "needed_rows" if has_content else f"(SELECT *, {content_sql(schema)} FROM needed_rows)"
    # Equal rows without an id are numbered, so that each is drawn on its own and the order of rows does not matter.
    drawn = "coalesce(id, content || ' ' || row_number() OVER (PARTITION BY content ORDER BY weight))"
    marked = f"random_split({drawn}, {split.valid_share}, {split.test_share})" if split.at_random else "given_split"
    db.execute(f"CREATE TEMP VIEW typed AS SELECT * EXCLUDE (flag) REPLACE ({marked} AS given_split) FROM {rows}")
    create = f"CREATE TABLE unnumbered_revisions AS FROM {subquery('events/revisions')}{' ORDER BY entity' * by_entity}"
    db.execute(create, {"as_of": as_of, "first_revision": schema.first_revision})
    db.execute(f"CREATE VIEW revisions AS {numbered('unnumbered_revisions')}")


def numbered(table: str, first: int = 0) -> str:
    """Return a SELECT of a table of revisions with their numbers. `reported` is stored only where `known` is hidden."""
    return f"SELECT * REPLACE (coalesce(known, reported) AS reported), rowid + {first} AS revision FROM {table}"


def _for_training(cells: RawColumns) -> dict[str, Cast]:
    schema = cells.schema
    casts = {"weight": Cast("1.0::DOUBLE"), "rank_group": _NOTHING, "given_split": _NOTHING, "cells": _NOTHING}
    if schema.aggregated:
        casts["cells"] = _aggregated(cells, schema.aggregated)
    if schema.scoring:
        return casts
    target = schema.target
    if target.weight:
        number = cells.number(target.weight, "target.weight")
        casts["weight"] = replace(number, sql=f"as_weight({number.sql})", fault="is not a finite number from 0 up")
    if target.group:
        casts["rank_group"] = cells.text(target.group, "target.group")
    elif schema.events.entity:
        casts["rank_group"] = cells.joined(schema.events.entity, schema.events.key("entity"))
    if name := schema.split.column:
        cell = cells.find(name, "split.column")
        advice = "Use train, valid and test."
        casts["given_split"] = replace(cell, sql=f"as_split({cell.sql})", fault="names no split", advice=advice)
    return casts


def _aggregated(cells: RawColumns, aggregate: str) -> Cast:
    """Pack the time and the columns that the aggregate mentions.

    Times, numbers and lists are cast; others stay as read.
    """
    events, features = cells.events, cells.schema.roles
    for name, key in cells.schema.aggregated_columns.items():
        cells.find(name, key)
    times = [link.name for link in cells.schema.links if link.role == "time"]
    casts = {fold(name): cells.number for name in features.numeric}
    casts |= {fold(name): cells.time for name in (events.time, events.known_at) if name}
    casts |= {fold(name): cells.time for name in times}
    casts |= {fold(name): cells.items for name in features.multi_valued}
    members = [
        f"{identifier(name.strip())} := {casts.get(fold(name), cells.find)(name, 'target.aggregate').sql}"
        for name in cells.types
        if mentions(f"{aggregate} {events.time}", name) or fold(name) in map(fold, times)
    ]
    return Cast(f"struct_pack({', '.join(members)})")
