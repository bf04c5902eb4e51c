"""The view `typed`: each column that the job names, cast by its role and renamed.

The user's names end here. Later SQL sees `entity`, `time`, `id`, `known`, `label`, `weight`, `rank_group` (the group that
is ranked), `given_split` (the split), `field_0`, `field_1`, ..., `content` (a hash of what a model can see of the row),
`keys` (the key cells as they came, for the output) and `cells` (the columns that a forecast's aggregate names).
"""

from dataclasses import replace

from fmpipe.job.data_spec import ROW_NUMBER, DataSpec
from fmpipe.job.values import fold
from fmpipe.runtime.errors import UserError
from fmpipe.warehouse.database import Connection, identifier, only_row
from fmpipe.warehouse.events.casting import Cast, RawColumns, features_of, packed
from fmpipe.warehouse.events.cell_formats import cast_all
from fmpipe.warehouse.sources.source import mentions

LABEL_ADVICE = (
    "A binary label is true/false, yes/no, 1/0 or 1/-1. Map it in events.sql, or set target.kind = 'multiclass'."
)
_NOTHING = Cast("NULL::VARCHAR")


def event_casts(cells: RawColumns) -> dict[str, Cast]:
    """This reads no row, and refuses a missing column."""
    spec, events = cells.spec, cells.spec.events
    time = cells.time(events.time, "events.time") if events.time else Cast("'epoch'::TIMESTAMPTZ")
    return {
        "entity": cells.joined(events.entity, "events.entity"),
        "time": time,
        "id": cells.text(events.id, "events.id") if events.id else _NOTHING,
        "known": cells.time(events.known_at, "events.known_at") if events.known_at else Cast(time.sql),
        **{feature.column: cells.feature(feature) for feature in features_of(spec)},
        **_label(cells),
        **_for_training(cells),
        "keys": _keys(cells),
    }


def cast_events(db: Connection, cells: RawColumns, casts: dict[str, Cast]) -> list[str]:
    """Create the view of that name. Returns the signs of how the data is written."""
    target, signs = cells.spec.target, cast_all(db, cells, casts, "cast_events")
    # 0 and -1 each mean false, so a column that has both has a third value.
    if only_row(db.execute("SELECT count(DISTINCT flag) FROM cast_events WHERE flag <= 0"))[0] > 1:
        raise UserError(f"{target.place} has both 0 and -1, or false and -1, in {cells.raw.place}. {LABEL_ADVICE}")
    return signs


def create_typed(db: Connection, spec: DataSpec) -> None:
    """From the rows `needed_rows`."""
    split = spec.split
    fields = "".join(f", {feature.column}" for feature in features_of(spec))
    # Equal rows without an id are numbered, so that each is drawn on its own and the order of rows does not matter.
    drawn = "coalesce(id, content || ' ' || row_number() OVER (PARTITION BY content ORDER BY weight))"
    marked = f"random_split({drawn}, {split.valid_share}, {split.test_share})" if split.at_random else "given_split"
    db.execute(f"""
        CREATE TEMP VIEW typed AS
        SELECT * EXCLUDE (flag) REPLACE ({marked} AS given_split)
        FROM (SELECT *, md5_number_lower(row(entity, epoch_us(time), label{fields})::VARCHAR) AS content
              FROM needed_rows)""")


def _keys(cells: RawColumns) -> Cast:
    spec = cells.spec
    numbered = not (spec.events.id or spec.events.entity)
    named = [name for name in spec.key_columns if not (numbered and name == ROW_NUMBER)]
    return packed(["row_number() OVER ()"] * numbered + cells.key_cells(named, "events"))


def _label(cells: RawColumns) -> dict[str, Cast]:
    spec = cells.spec
    name, kind, key = spec.target.column, spec.target.kind, "target.column"
    no_flag = Cast("NULL::DOUBLE")
    if not name or (spec.scoring and not spec.events.entity):
        return {"label": Cast("NULL::DOUBLE") if kind == "regression" else _NOTHING, "flag": no_flag}
    if kind == "multiclass":
        return {"label": cells.text(name, key), "flag": no_flag}
    if kind == "regression":
        number = cells.number(name, key)
        return {"label": replace(number, sql=f"finite({number.sql})", fault="is not a finite number"), "flag": no_flag}
    cell = cells.find(name, key)
    if cells.types[cell.column] == "BOOLEAN":
        return {"label": Cast(f"{cell.sql}::VARCHAR"), "flag": no_flag}
    label = replace(cell, sql=f"as_flag({cell.sql})", fault="is not binary", advice=LABEL_ADVICE)
    return {"label": label, "flag": Cast(f"flag_number({cell.sql})")}


def _for_training(cells: RawColumns) -> dict[str, Cast]:
    spec = cells.spec
    casts = {"weight": Cast("1.0::DOUBLE"), "rank_group": _NOTHING, "given_split": _NOTHING, "cells": _NOTHING}
    if spec.scoring:
        return casts
    target = spec.target
    if target.weight:
        number = cells.number(target.weight, "target.weight")
        casts["weight"] = replace(number, sql=f"as_weight({number.sql})", fault="is not a finite number from 0 up")
    if target.group:
        casts["rank_group"] = cells.text(target.group, "target.group")
    elif spec.events.entity:
        casts["rank_group"] = cells.joined(spec.events.entity, "events.entity")
    if name := spec.split.column:
        cell = cells.find(name, "split.column")
        advice = "Use train, valid and test."
        casts["given_split"] = replace(cell, sql=f"as_split({cell.sql})", fault="names no split", advice=advice)
    if target.aggregate:
        casts["cells"] = _aggregated(cells, target.aggregate)
    return casts


def _aggregated(cells: RawColumns, aggregate: str) -> Cast:
    """The time and the columns that the aggregate's text mentions: times and numeric features cast, others as read."""
    events, features = cells.spec.events, cells.spec.features
    casts = {fold(name): cells.number for name in features.numeric}
    casts |= {fold(name): cells.time for name in (events.time, events.known_at) if name}
    casts |= {fold(name): cells.items for name in features.multi_valued}
    members = [
        f"{identifier(name.strip())} := {casts.get(fold(name), cells.find)(name, 'target.aggregate').sql}"
        for name in cells.types
        if mentions(f"{aggregate} {events.time}", name)
    ]
    return Cast(f"struct_pack({', '.join(members)})")
