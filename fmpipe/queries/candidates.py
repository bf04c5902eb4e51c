"""The samplers of a job with `[candidates]`: it is trained on events, and then ranks candidates for each entity."""

from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pyarrow as pa

from fmpipe.events.casting import Cast, RawColumns, create_macros, packed
from fmpipe.events.cell_formats import cast_all
from fmpipe.events.keys import KeyColumn, check_spellings, key_parts
from fmpipe.events.labels import LABEL_KINDS
from fmpipe.events.missing_columns import check_missing_columns
from fmpipe.events.schema import Schema
from fmpipe.events.source import Lookup
from fmpipe.events.store import Logs
from fmpipe.job import Candidates
from fmpipe.job.data_spec import CellFormats, DataSpec
from fmpipe.job.values import fold
from fmpipe.queries.sampler import AllScores, KeyedRows, Sampler, keyed_rows
from fmpipe.queries.samplers import ActiveEntities, EachEvent
from fmpipe.runtime.errors import UserError
from fmpipe.tables.snapshot import Snapshot
from fmpipe.tables.warehouse import Connection, Warehouse, only_row, run, script, subquery

PAIRS_AT_ONCE = 2_000_000
"""About how many pairs are encoded and scored together. Only the best of each entity outlast their part."""

_NEVER_IDS = ("numeric", "multi_valued", "text", "time")
"""The roles of columns that cannot name a candidate."""


class _WithCandidates(Sampler):
    uses_own_time = False
    needs_whole_log = True  # pairs may be given for any entity

    @property
    def candidates(self) -> Candidates:
        assert self.spec.candidates is not None
        return self.spec.candidates

    @property
    def lookups(self) -> list[Lookup]:
        spec = self.spec
        columns = [*self.candidates.id, *spec.events.entity, *spec.features.names, *spec.link_columns]
        return [Lookup("candidates.path", self.candidates, spec.events, columns)]

    def check_inputs(self, warehouse: Warehouse, snapshot: Snapshot, schema: Schema) -> None:
        with warehouse.connect() as db, self.lookups[0].open(db, snapshot, rows=False) as raw:
            _casts(RawColumns(db, schema, raw), self.candidates)

    def create_actual_items(self, db: Connection, schema: Schema, first: date, last: date) -> list[str]:
        """They are those of each day's positive events, if the events have the candidates' id among their features."""
        known = {fold(each.name): each.column for each in schema.columns if each.role not in _NEVER_IDS}
        if not (
            LABEL_KINDS[schema.target.kind].has_classes and all(fold(name) in known for name in self.candidates.id)
        ):
            return []
        name = ", ".join(known[fold(name)] for name in self.candidates.id)
        db.execute(f"CREATE TEMP VIEW shown AS SELECT *, [{name}]::VARCHAR[] AS name FROM query_events")
        run(db, "queries/positive_items", first=first, last=last, positive=self.candidates.rank_by or "true")
        return self.candidates.id


class LoggedCandidates(_WithCandidates, EachEvent):
    """The logged events, which the model is trained and judged on."""

    @classmethod
    def fits(cls, spec: DataSpec) -> bool:
        return bool(spec.candidates and spec.own_target.column and not spec.scoring)


@dataclass(frozen=True)
class CandidatePairs(_WithCandidates, ActiveEntities):
    """Each active entity with every row of the candidates' table, or else the pairs that the table gives."""

    part: int = 0

    has_own_values = True
    measures_drift = False
    days_per_batch = 1

    @classmethod
    def fits(cls, spec: DataSpec) -> bool:
        return bool(spec.candidates and spec.own_target.column and spec.scoring)

    @property
    def active_within(self) -> str:
        return self.candidates.active_within

    @property
    def item_columns(self) -> list[str]:
        return self.candidates.id

    def in_parts(self, logs: Logs, days: list[date] | None) -> list[Sampler]:
        """Read the candidates, and divide the day's entities so that a part has about `PAIRS_AT_ONCE` pairs."""
        assert days
        with logs.warehouse.connect() as db:
            with self.lookups[0].open(db, logs.snapshot) as raw:
                cells = RawColumns(db, logs.schema, raw)
                casts = _casts(cells, self.candidates)
                create_macros(db, self.spec.events)
                cast_all(db, cells, casts, "cast_candidates")
            db.execute("CREATE OR REPLACE TABLE candidates AS FROM cast_candidates")
            _refuse_unclear_rows(db, self.candidates, "entity || id" if "entity" in casts else "id")
            _check_spellings(db, logs, self.candidates, casts, raw.place)
            if "entity" in casts:  # pairs that the table gives are all scored, active or not
                pairs = "SELECT entity, min(keys) AS keys, count(*) AS pairs FROM candidates GROUP BY entity"
            else:
                super().for_days(db, days[0], days[-1])
                pairs = f"FROM {subquery('queries/active_keys')}, (SELECT count(*) AS pairs FROM candidates)"
            db.execute(f"CREATE TEMP VIEW pair_counts AS {pairs}")
            run(db, "queries/entity_parts", most=PAIRS_AT_ONCE)
            parts = db.execute("SELECT DISTINCT part FROM entity_parts ORDER BY part").fetchall()
        return [replace(self, part=part) for (part,) in parts or [(0,)]]

    def for_days(self, db: Connection, first: date | None, last: date | None) -> str:
        """Pair this part's entities with the candidates that `in_parts` has read."""
        given = any(name == "entity" for name, *_ in db.execute("DESCRIBE candidates").fetchall())
        pairs = "JOIN candidates USING (entity)" if given else "CROSS JOIN candidates"
        db.execute(
            f"""CREATE TEMP TABLE pairs AS
                SELECT * EXCLUDE (part), $1::DATE AS day, midnight($1) AS cutoff
                FROM entity_parts {pairs} WHERE part = $2""",
            [first, self.part],
        )
        return "pairs"

    def score_rows(self, warehouse: Warehouse, day: date | None, scores: AllScores) -> KeyedRows:
        """Yield each entity's best `top_k` candidates, sorted by entity and rank."""
        found = scores(self.candidates.rank_by)
        with warehouse.connect() as db:
            db.register("ranking_scores", pa.table({"query": np.arange(len(found)), "ranking_score": found}))
            best = db.sql(script("queries/top_candidates"), params={"top_k": self.candidates.top_k})
            yield from keyed_rows(best, [*self.key_columns, *self.item_columns, "rank"])


def _casts(cells: RawColumns, candidates: Candidates) -> dict[str, Cast]:
    schema, entity = cells.schema, cells.events.entity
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
    for feature in schema.columns:
        if feature.outcome or fold(feature.name) in carried:
            continue
        if cells.has(feature.name):
            casts[feature.column] = cells.feature(feature)
        elif fold(feature.name) not in map(fold, entity):
            raise UserError(
                f"candidates.path: {candidates.place} has no column '{feature.name}', which the model reads. Add it, "
                "or if it describes the entity, list it in candidates.from_last_event."
            )
    # Candidates have no history in which a column could have been gained.
    check_missing_columns(cells.raw, cells.used, replace(schema, sql=None, cell_formats=CellFormats()))
    return casts


def _check_spellings(db: Connection, logs: Logs, candidates: Candidates, casts: dict[str, Cast], place: str) -> None:
    """Refuse candidates whose entity or id the log writes in another way."""
    schema, ids = logs.schema, list(map(fold, candidates.id))
    values = {
        each.name: f"SELECT DISTINCT {each.column} AS value FROM {{}}"
        for each in schema.columns
        if each.column in casts and fold(each.name) in ids and each.role not in _NEVER_IDS
    }
    if "entity" in casts:
        parts = key_parts("SELECT DISTINCT entity AS rest FROM {}", len(schema.events.entity))
        values |= {
            name: f"SELECT DISTINCT value FROM ({part})" for name, part in zip(schema.events.entity, parts, strict=True)
        }
    for name, rows in values.items():
        listed, logged = rows.format("candidates"), rows.format("revisions")
        check_spellings(
            db, schema, "candidates.path", KeyColumn(name, place, listed), KeyColumn(name, logs.log.place, logged)
        )


def _refuse_unclear_rows(db: Connection, candidates: Candidates, key: str) -> None:
    rows, named, distinct = only_row(
        db.execute(f"SELECT count(*), count({key}), count(DISTINCT {key}) FROM candidates")
    )
    if not rows:
        raise UserError(f"candidates.path: {candidates.place} has no rows.")
    if distinct < rows:
        raise UserError(
            f"candidates.id: {candidates.place} has {rows - named:,} rows with a null key and {named - distinct:,} "
            f"that repeat one. Give each candidate one row, named by {', '.join(candidates.id)}."
        )
