"""Queries for candidates: each active entity with every row of a table, or the pairs that the table gives."""

from datetime import date
from pathlib import Path

from fmpipe.job import Candidates
from fmpipe.job.data_spec import CellFormats, DataSpec
from fmpipe.job.values import fold
from fmpipe.runtime.errors import UserError
from fmpipe.warehouse.database import Connection, only_row, run
from fmpipe.warehouse.events.casting import Cast, RawColumns, features_of, packed
from fmpipe.warehouse.events.cell_formats import cast_all
from fmpipe.warehouse.sources.missing_columns import check_missing_columns
from fmpipe.warehouse.sources.source import open_table


def check_candidates(db: Connection, spec: DataSpec, scratch: Path) -> None:
    """Refuse missing files and columns, from the headers alone."""
    candidates = spec.candidates
    assert candidates is not None
    with open_table(db, candidates.path, "candidates.path", spec.events, scratch, rows=False) as raw:
        _casts(RawColumns(db, spec, raw), candidates)


def _casts(cells: RawColumns, candidates: Candidates) -> dict[str, Cast]:
    spec, entity = cells.spec, cells.spec.events.entity
    if clash := next((name for name in candidates.id if fold(name) in map(fold, entity)), None):
        raise UserError(f"candidates.id: '{clash}' is part of the entity. Name only the columns of the candidate.")
    casts = {
        "id": cells.joined(candidates.id, "candidates.id"),
        "candidate_keys": packed(cells.key_cells(candidates.id, "candidates.id")),
    }
    if all(map(cells.has, entity)):
        casts["entity"] = cells.joined(entity, "events.entity")
        casts["keys"] = packed(cells.key_cells(entity, "events.entity"))
    carried = {fold(name) for name in candidates.from_last_event}
    for feature in features_of(spec):
        if feature.outcome or fold(feature.name) in carried:
            continue
        if cells.has(feature.name):
            casts[feature.column] = cells.feature(feature)
        elif fold(feature.name) not in map(fold, entity):
            raise UserError(
                f"candidates.path: {candidates.path} has no column '{feature.name}', which the model reads. Add it, or "
                "if it describes the entity, list it in candidates.from_last_event."
            )
    # Candidates have no history in which a column could have been gained.
    check_missing_columns(cells.raw, cells.used, spec.model_copy(update={"sql": None, "cell_formats": CellFormats()}))
    return casts


def want_candidates(db: Connection, spec: DataSpec, day: date, scratch: Path) -> None:
    """Create `wanted`. Given pairs are all scored, whether or not their entity is active."""
    candidates = spec.candidates
    assert candidates is not None
    with open_table(db, candidates.path, "candidates.path", spec.events, scratch, rows=True) as raw:
        cells = RawColumns(db, spec, raw)
        casts = _casts(cells, candidates)
        cast_all(db, cells, casts, "candidates")
    _refuse_unclear_rows(db, candidates, "entity || id" if "entity" in casts else "id")
    if "entity" in casts:
        db.execute(
            "CREATE TEMP TABLE entity_days AS SELECT *, $1::DATE AS day, midnight($1) AS cutoff FROM candidates", [day]
        )
        return
    run(db, "queries/daily_grid", first=day, last=day)
    run(db, "queries/active", within=candidates.active_within)
    db.execute("CREATE TEMP VIEW entity_days AS FROM active, candidates")


def _refuse_unclear_rows(db: Connection, candidates: Candidates, key: str) -> None:
    rows, named, distinct = only_row(
        db.execute(f"SELECT count(*), count({key}), count(DISTINCT {key}) FROM candidates")
    )
    if not rows:
        raise UserError(f"candidates.path: {candidates.path} has no rows.")
    if distinct < rows:
        raise UserError(
            f"candidates.id: {candidates.path} has {rows - named:,} rows with a null key and {named - distinct:,} that "
            f"repeat one. Give each candidate one row, named by {', '.join(candidates.id)}."
        )
