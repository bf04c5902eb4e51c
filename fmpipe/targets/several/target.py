"""The target of a job with `[targets]`. A query has a label for each forecast whose own is complete."""

from datetime import timedelta
from functools import cached_property
from pathlib import Path

import numpy as np

from fmpipe import job
from fmpipe.events.casting import Cast, RawColumns
from fmpipe.events.log import EventLog
from fmpipe.events.schema import Schema
from fmpipe.features.arrays import LATEST_LABEL, REFIT_ONLY, Arrays, save_labels
from fmpipe.features.coding import label_numbers
from fmpipe.features.encoding import Encoding
from fmpipe.features.vocabulary import classes_of
from fmpipe.job.data_spec import DataSpec
from fmpipe.queries.completeness import Completeness
from fmpipe.queries.task import Task
from fmpipe.runtime.errors import UserError, about_target
from fmpipe.tables.snapshot import Snapshot
from fmpipe.tables.warehouse import Connection, Warehouse, as_user_error, identifier
from fmpipe.targets.forecast import Forecast, HorizonTarget
from fmpipe.targets.survival.target import TimeToEvent
from fmpipe.targets.target import Target

_LEAST_SHARE, _LEAST_ENTITIES = 0.002, 10
"""A value of `for_each` is frequent if it has this share of the rows, and so many entities that it identifies none."""


class SeveralTargets(Target):
    """The nth head's label is the column `label_<n>` of `queries`, which is null where it is masked."""

    @classmethod
    def fits(cls, spec: DataSpec) -> bool:
        return bool(spec.targets)

    @cached_property
    def heads(self) -> dict[str, HorizonTarget]:  # type: ignore[override]
        return {name: _forecast(own) for name, own in self.spec.heads.items()}

    @property
    def horizon(self) -> str | None:
        return self._slowest.horizon

    @property
    def span(self) -> str:
        return self._slowest.span

    @property
    def settles_within(self) -> timedelta | None:
        waits = [head.settles_within for head in self.heads.values()]
        return max(filter(None, waits)) if all(waits) else None

    @property
    def plain_label(self) -> str:
        return "label_plain"

    def completeness(self, log: EventLog) -> Completeness:
        return self._slowest.completeness(log)

    def default_split(self, db: Connection, most_days: int, wait: timedelta) -> job.Split | None:
        longest = max(self.heads.values(), key=lambda head: head.spec.target.waits(-1))
        return longest.default_split(db, most_days, self._slowest.spec.target.waits())

    def resolved(self, db: Connection) -> dict[str, job.Target]:
        found = dict(self.spec.targets)
        for name, own in found.items():
            if own.for_each and isinstance(own.values, int):
                found[name] = own.model_copy(update={"values": self._frequent_values(db, name, own)})
        return found

    def labelled(self, db: Connection, queries: str, log: EventLog) -> tuple[str, list[str]]:
        """A query belongs to its period's split as soon as one of its labels does."""
        db.execute(f"CREATE OR REPLACE TEMP TABLE shared_queries AS FROM {queries}")
        warnings, numbers = dict[str, list[str]](), range(len(self.heads))
        for n, (name, head) in enumerate(self.heads.items()):
            head.completeness(log).create_macros(db, log.coverage)
            with about_target(name):
                rows, found = head.labelled(db, "shared_queries", log)
            plain = head.outcome if head.spec.target.kind == "binary" else head.plain_label
            plain = "label = mode(label) OVER ()" if head.spec.target.kind == "multiclass" else plain
            cells = f"split, label, {head.latest_label} AS latest, ({plain})::DOUBLE AS plain"
            db.execute(f"CREATE OR REPLACE TEMP TABLE head_{n} AS SELECT entity, day, {cells} FROM {rows}")
            for text in found:
                warnings.setdefault(text, []).append(name)
        self.completeness(log).create_macros(db, log.coverage)
        splits = ", ".join(f"nullif(head_{n}.split, '{REFIT_ONLY}')" for n in numbers)
        unmasked = [f"CASE WHEN head_{n}.split = own_split THEN head_{n}.{{}} END" for n in numbers]
        labels = ", ".join(
            f"{unmasked[n].format('label')} AS label_{n}, head_{n}.latest AS latest_{n}" for n in numbers
        )
        db.execute(f"""
            CREATE OR REPLACE TEMP TABLE labelled AS
            SELECT * RENAME (own_split AS split) FROM (
                SELECT entity, day, cutoff, coalesce({splits}, '{REFIT_ONLY}') AS own_split, 0.0::DOUBLE AS label,
                    {labels},
                    [{", ".join(each.format("plain") for each in unmasked)}] AS label_plain
                FROM shared_queries {" ".join(f"LEFT JOIN head_{n} USING (entity, day)" for n in numbers)}
                WHERE coalesce({", ".join(f"head_{n}.split" for n in numbers)}) IS NOT NULL)""")
        return "labelled", [f"For {', '.join(names)}: {text}" for text, names in warnings.items()]

    def labelled_rows(self, head: int) -> str:
        return f"(SELECT * REPLACE (label_{head} AS label) FROM queries WHERE label_{head} IS NOT NULL)"

    def check_inputs(self, warehouse: Warehouse, snapshot: Snapshot, schema: Schema) -> None:
        for name, head in self.heads.items():
            with about_target(name):
                head.check_inputs(warehouse, snapshot, schema)

    def fit_encoding(self, db: Connection, task: Task, encoding: Encoding) -> Encoding:
        heads = enumerate(task.heads.items())
        classes = {name: classes_of(db, head, self.labelled_rows(n)) for n, (name, head) in heads}
        return encoding.model_copy(update={"head_classes": classes})

    def write_arrays(self, db: Connection, task: Task, encoding: Encoding, arrays: Arrays, folder: Path) -> None:
        if self.spec.scoring:
            return
        latest = np.empty_like(arrays.label)
        for n, classes in enumerate(encoding.head_classes.values()):
            found = db.sql(f"SELECT label_{n}, latest_{n} FROM queries ORDER BY query").to_arrow_table()
            arrays.label[:, n], latest[:, n] = (label_numbers(own.combine_chunks(), classes) for own in found.columns)
        save_labels(folder, **{LATEST_LABEL: latest})

    def leaks(self, encoding: Encoding, arrays: Arrays) -> dict[str, float]:
        heads = zip(self.heads.items(), arrays.heads, strict=True)
        return {
            key: value for (name, head), own in heads for key, value in head.leaks(encoding.of_head(name), own).items()
        }

    def rival_casts(self, cells: RawColumns, key: str) -> dict[str, Cast]:
        raise UserError(f"{key} compares one score per row, and this job has several targets.")

    @property
    def _slowest(self) -> HorizonTarget:
        return max(self.heads.values(), key=lambda head: head.spec.target.waits())

    def _frequent_values(self, db: Connection, name: str, target: job.Target) -> list[str]:
        cell = f"as_category(cells.{identifier(str(target.for_each))}::VARCHAR)"
        counts = f"""SELECT {cell} AS value, count(*) AS rows, count(DISTINCT entity) AS entities
                     FROM {self.heads[name].outcome_rows} WHERE known < ?::TIMESTAMPTZ GROUP BY value"""
        frequent = f"""SELECT value FROM ({counts}) WHERE value IS NOT NULL
                       QUALIFY rows >= {_LEAST_SHARE} * sum(rows) OVER () AND entities >= {_LEAST_ENTITIES}
                       ORDER BY rows DESC, value LIMIT {target.values}"""
        with as_user_error(f"targets.{name}.for_each"):
            found = db.execute(frequent, [self.spec.split.sql_parameters["valid_from"]]).fetchall()
        if not found:
            raise UserError(
                f"targets.{name}.for_each: no value of '{target.for_each}' has {_LEAST_ENTITIES} entities in the "
                "training period. Name a broader category, or list its values in values."
            )
        return [value for (value,) in found]


def _forecast(spec: DataSpec) -> HorizonTarget:
    return TimeToEvent(spec) if TimeToEvent.fits(spec) else Forecast(spec)
