"""The survival target. A query is labelled once its first horizon is over, with all that is known of the others."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np

from fmpipe.evaluation.leaks import leaking_features
from fmpipe.events.casting import Cast, RawColumns
from fmpipe.features.arrays import LATEST_LABEL, Arrays, save_labels
from fmpipe.features.encoding import Encoding
from fmpipe.job import Split
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.question import MOST_SURVIVAL_DAYS
from fmpipe.queries.task import Task
from fmpipe.runtime.errors import UserError
from fmpipe.tables.sql_tree import parsed_expression
from fmpipe.tables.warehouse import Connection, as_user_error, only_row, run
from fmpipe.targets.forecast import HorizonTarget

_VALID_ENTITIES = 0.2
_ROOM_TO_TRAIN = 1.25
"""Training should have this many times the last horizon, so that some of its queries have seen that one out."""

_OVER, _DAYS = f"(label::INTEGER // {MOST_SURVIVAL_DAYS})", f"label % {MOST_SURVIVAL_DAYS}"


class TimeToEvent(HorizonTarget):
    @classmethod
    def fits(cls, spec: DataSpec) -> bool:
        return bool(spec.target.horizons)

    @property
    def plain_label(self) -> str:
        """Whether the event came within the horizons that are over, less the share of like queries in which it did."""
        return f"{self._has_come} - avg({self._has_come}) OVER (PARTITION BY {_OVER}, split = 'train')"

    @property
    def outcome(self) -> str:
        return f"({self._happens})::INTEGER"

    @property
    def latest_label(self) -> str:
        return "latest_label"

    def default_split(self, db: Connection, most_days: int, wait: timedelta) -> Split | None:
        """Validate on other entities, whose labels have every horizon. Test on as many horizons as the log allows."""
        days = self.spec.target.horizon_days
        last, span = only_row(db.execute("SELECT last::DATE, last::DATE - first::DATE + 1 FROM label_span"))
        tested = max(min(round(span / 10), most_days), 1)
        waited = days[0] + (wait - self.spec.target.waits()).days
        room = span - tested - _ROOM_TO_TRAIN * days[-1] + waited
        judged = max([waited, *(each for each in days if each - waited <= room)])
        first = last - timedelta(judged - waited + tested - 1)
        (test_from,) = only_row(db.execute("SELECT midnight(?::DATE)", [first]))
        return Split(test_from=test_from.isoformat(), valid_entities=_VALID_ENTITIES)

    def check_labels(self, db: Connection, rows: str) -> None:
        target = self.spec.target
        over, events = only_row(
            db.execute(f"SELECT max({_OVER}), sum({self._has_come}) FROM {rows} WHERE split = 'train'")
        )
        if over and over < len(target.horizons):
            raise UserError(
                f"target.horizons: no training query has {target.horizons[over]} behind it before the next split "
                "begins, so that horizon cannot be learned. Add older events, move the split later, or leave it out."
            )
        if over and not events:
            raise UserError(f"{target.place} has no event in the train split, so there is nothing to learn.")

    def write_arrays(self, db: Connection, task: Task, encoding: Encoding, arrays: Arrays, folder: Path) -> None:
        if not self.spec.scoring:
            save_labels(
                folder,
                **{
                    LATEST_LABEL: db.sql("SELECT latest_label FROM queries ORDER BY query").fetchnumpy()["latest_label"]
                },
            )

    def leaks(self, encoding: Encoding, arrays: Arrays) -> dict[str, float]:
        early = (arrays.label % MOST_SURVIVAL_DAYS < self.spec.target.horizon_days[0]).astype(np.float64)
        return leaking_features(
            encoding.model_copy(update={"classes": ["false", "true"]}), replace(arrays, label=early)
        )

    def rival_casts(self, cells: RawColumns, key: str) -> dict[str, Cast]:
        raise UserError(f"{key} compares one score per row, and a survival target has one per horizon.")

    @property
    def _happens(self) -> str:
        return f"{_DAYS} < {self.spec.target.horizon_days[0]}"

    @property
    def _has_come(self) -> str:
        return f"({_DAYS} < {self.spec.target.horizon_days}[{_OVER}])::INTEGER"

    def _label_horizons(self, db: Connection) -> list[str]:
        target = self.spec.target
        event = parsed_expression(db, target.sql, target.place)
        own = ", ".join(f'{name} AS "({name})"' for name in ("entity", "time", "known", "replaced"))
        db.execute("SET enable_external_access = false")
        with as_user_error(target.place, "It is a condition on one row, such as \"status = 'paid'\"."):
            db.execute(f"""CREATE OR REPLACE TEMP TABLE outcome_events AS
                           SELECT "(entity)" AS entity, "(time)" AS time, "(known)" AS known, "(replaced)" AS replaced
                           FROM (SELECT {own}, cells.* FROM outcome_revisions)
                           WHERE "(known)" IS NOT NULL AND {event}""")
        run(db, "queries/survival", days=target.horizon_days, most=MOST_SURVIVAL_DAYS)
        return []
