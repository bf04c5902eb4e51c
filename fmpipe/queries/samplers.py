"""The samplers: one query per event, per row, per active entity and day, per listed cutoff, or per basket."""

from collections.abc import Collection
from datetime import date, timedelta

from fmpipe.events.coverage import Coverage
from fmpipe.events.labels import LABEL_KINDS
from fmpipe.events.related import EarlierLabels, RelatedTable, label_table
from fmpipe.features.arrays import REFIT_ONLY
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.values import DAY, seconds
from fmpipe.queries.sampler import Sampler
from fmpipe.tables.warehouse import Connection, create_view, only_row, run, with_texts

ROW_NUMBER = "row_number"
"""The key column of a table without an id: a row's position in it, from 1."""
MOST_QUIET_DAYS = 14
"""How many days without events may lie between the end of the log and a scored day."""


_ENOUGH_QUERIES = 120_000


class EachEvent(Sampler):
    @classmethod
    def fits(cls, spec: DataSpec) -> bool:
        return bool(spec.events.entity and spec.own_target.column and not spec.candidates)

    @property
    def key_columns(self) -> list[str]:
        events = self.spec.events
        return list(dict.fromkeys(filter(None, [events.id, *events.entity, events.time])))

    @property
    def is_unique(self) -> bool:
        """Without an id, an entity may have two events at one time."""
        return bool(self.spec.events.id)

    @property
    def label_keys(self) -> list[str]:
        """The id alone if there is one, since two revisions of an event may differ in entity or time."""
        return self.key_columns[:1] if self.spec.events.id else self.key_columns

    def for_training(self, db: Connection) -> str:
        return self.for_days(db, None, None)

    def for_days(self, db: Connection, first: date | None, last: date | None) -> str:
        days = {"first": first, "last": last, "as_of": self.spec.target.as_of}
        create_view(db, "event_queries", "queries/event_queries", **days, **self.spec.split.sql_parameters)
        return "event_queries"


class EachRow(EachEvent):
    """For a table that has no entity, and therefore no histories."""

    has_history = False

    @classmethod
    def fits(cls, spec: DataSpec) -> bool:
        return not spec.events.entity

    @property
    def numbers_rows(self) -> bool:
        return not self.spec.events.id

    @property
    def key_columns(self) -> list[str]:
        return list(dict.fromkeys([ROW_NUMBER, *super().key_columns])) if self.numbers_rows else super().key_columns


class ActiveEntities(Sampler):
    """Each entity with a recent event, at midnight: in training on a grid of days, and in scoring on every day."""

    is_event = has_own_values = uses_own_time = False
    days_ahead = 1
    days_past_log = days_ahead + MOST_QUIET_DAYS
    days_per_batch = 7
    missing_day_advice = "add the newer events"

    @classmethod
    def fits(cls, spec: DataSpec) -> bool:
        return bool(spec.target.horizon and not (spec.target.path or spec.population))

    @property
    def key_columns(self) -> list[str]:
        return self.spec.events.entity

    @property
    def active_within(self) -> str | None:
        return self.spec.target.active_within

    @property
    def step_days(self) -> int:
        target = self.spec.target
        return seconds(target.grid) // DAY if target.horizon and not target.path else 1

    def newest_day(self, log: Coverage, listed: Collection[date], latest: date) -> date | None:
        last = log.last_known_day or log.last_day
        return last and min(last + timedelta(self.days_ahead), latest)

    def for_training(self, db: Connection) -> str:
        grid = {"every": self.spec.target.grid, "days": self.step_days, "stride": self.spec.stride}
        self._name_entities(db)
        db.execute(with_texts("queries/forecast_grid", **grid, **self.spec.split.sql_parameters))
        return self._active(db)

    @property
    def split_sql(self) -> str:
        """Only the days that all entities share are judged. A refit has those that are each entity's own."""
        if self.step_days == 1:
            return super().split_sql
        days = self.step_days * self.spec.stride
        return f"""CASE WHEN split = 'train' THEN {super().split_sql}
                        WHEN day NOT IN (SELECT day FROM judged_days) THEN '{REFIT_ONLY}'
                        WHEN split <> '{REFIT_ONLY}' OR bucket(entity, {days}) = 0 THEN split END"""

    def labels_per_day(self, db: Connection, days: int) -> float:
        """About half of the entities are taken to be active."""
        return float(
            only_row(db.execute(f"SELECT count(DISTINCT entity) FROM {self.keyed_rows}"))[0] / 2 / self.step_days
        )

    def stride(self, db: Connection) -> int:
        """Neighbouring cutoffs of one entity are nearly the same query, for as long as their horizons overlap."""
        heads = [head.target for head in self.spec.heads.values()]
        if self.spec.target.every or self.step_days == 1:
            return 1
        (days,) = only_row(db.execute("SELECT last::DATE - first::DATE + 1 FROM label_span"))
        most = min(seconds(str(own.horizon)) for own in heads) // DAY // self.step_days
        return max(min(round(self.labels_per_day(db, days) * days / _ENOUGH_QUERIES), most), 1)

    def for_days(self, db: Connection, first: date | None, last: date | None) -> str:
        self._name_entities(db)
        run(db, "queries/daily_grid", first=first, last=last)
        return self._active(db)

    def completed(self, db: Connection, queries: str) -> str:
        db.execute(f"CREATE OR REPLACE TEMP VIEW entity_days AS FROM {queries}")
        run(db, "queries/entity_queries")
        return "entity_queries"

    def _name_entities(self, db: Connection) -> None:
        db.execute(f"CREATE OR REPLACE TEMP VIEW grid_entities AS SELECT DISTINCT entity FROM {self.keyed_rows}")

    def _active(self, db: Connection) -> str:
        run(db, "queries/active", within=self.active_within)
        return "active"


class EachBasket(ActiveEntities):
    """Training has a query for each entity and time of an event. A day's scores are for the active entities."""

    @classmethod
    def fits(cls, spec: DataSpec) -> bool:
        return bool(spec.target.item and not spec.target.horizon)

    @property
    def cutoff_column(self) -> str | None:
        return self.spec.events.time

    def labels_per_day(self, db: Connection, days: int) -> float:
        return float(only_row(db.execute("SELECT count(DISTINCT (entity, time)) FROM events"))[0] / days)

    def for_training(self, db: Connection) -> str:
        run(db, "queries/baskets", **self.spec.split.sql_parameters)
        return "basket_queries"


class ListedThenActive(ActiveEntities):
    """Training has a query for each row of a table of labels. Scoring has the active entities, and needs no table."""

    @classmethod
    def fits(cls, spec: DataSpec) -> bool:
        return bool(spec.target.path and spec.target.active_within)

    @property
    def tables(self) -> list[RelatedTable]:
        return [] if self.spec.scoring else [label_table(self.spec)]

    def label_spacing(self, db: Connection) -> int:
        self._name_rows(db)
        return only_row(run(db, "queries/label_spacing"))[0]

    def labels_per_day(self, db: Connection, days: int) -> float:
        self._name_rows(db)
        return self._telling_labels(db, "label_rows") / days

    def for_training(self, db: Connection) -> str:
        return self._listed(db, None, None)

    def completed(self, db: Connection, queries: str) -> str:
        return super().completed(db, queries) if self.spec.scoring and self.active_within else queries

    def _name_rows(self, db: Connection) -> None:
        db.execute(f"CREATE OR REPLACE TEMP VIEW label_rows AS FROM {label_table(self.spec).database}.events")

    def _listed(self, db: Connection, first: date | None, last: date | None) -> str:
        self._name_rows(db)
        run(db, "queries/label_queries", first=first, last=last, **self.spec.split.sql_parameters)
        return "listed_queries"


class ListedCutoffs(ListedThenActive):
    """Each row of a table of labels, with its entity and cutoff. Scoring takes a day's rows, labelled or not."""

    needs_whole_log = True  # a row may name any entity
    days_per_batch = 400

    @classmethod
    def fits(cls, spec: DataSpec) -> bool:
        return bool(spec.target.path and not spec.target.active_within)

    @property
    def tables(self) -> list[RelatedTable]:
        return [label_table(self.spec)]

    @property
    def related(self) -> list[RelatedTable]:
        """Its entity's earlier labels. Active entities get none, since the table may hold only some of them."""
        table, role = label_table(self.spec), LABEL_KINDS[self.spec.target.kind].role
        return [
            EarlierLabels(name=table.name, number=table.number, events=table.events, target=table.target, role=role)
        ]

    @property
    def key_columns(self) -> list[str]:
        return list(label_table(self.spec).key_columns)

    @property
    def log_keys(self) -> list[str]:
        return self.spec.events.entity

    @property
    def is_unique(self) -> bool:
        return False

    def newest_day(self, log: Coverage, listed: Collection[date], latest: date) -> date | None:
        """Return the last listed day for which the events are complete."""
        complete = super().newest_day(log, listed, latest)
        return max((day for day in listed if complete and day <= complete), default=complete)

    def for_days(self, db: Connection, first: date | None, last: date | None) -> str:
        return self._listed(db, first, last)
