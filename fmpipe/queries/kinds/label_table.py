"""One query per row of a table of labels, which names an entity and a cutoff."""

from collections.abc import Collection
from datetime import date

from fmpipe.events.coverage import Coverage
from fmpipe.events.labels import LABEL_KINDS
from fmpipe.events.related import EarlierLabels, RelatedTable, label_table, related_tables
from fmpipe.queries.completeness import Completeness, of_listed_labels
from fmpipe.queries.kinds.entity import EntityQueries
from fmpipe.tables.warehouse import Connection, Warehouse, only_row, run


class LabelQueries(EntityQueries):
    has_own_values = False

    @property
    def label_source(self) -> RelatedTable:
        return label_table(self.spec)

    @property
    def other_tables(self) -> list[RelatedTable]:
        return [*related_tables(self.spec), self.label_source]

    def completeness(self, log: Coverage, label_source: Coverage) -> Completeness:
        return of_listed_labels(self.spec.target, log)

    @property
    def label_span(self) -> str:
        complete = f"FROM {self._rows} WHERE label IS NOT NULL AND is_complete(time)"
        return f"SELECT min(time) AS first, max(time) AS last {complete}"

    def label_spacing(self, db: Connection) -> int:
        self._name_rows(db)
        return only_row(run(db, "queries/label_spacing"))[0]

    def create_labelled(self, db: Connection) -> list[str]:
        self._create(db, None, None)
        return []

    def actual_labels_sql(self, db: Connection, first: date, last: date) -> str:
        pending = "known IS NULL OR NOT is_complete(time)"
        return f"SELECT time::DATE AS day, keys.*, label, weight, {pending} AS pending FROM {self._rows}"

    @property
    def _rows(self) -> str:
        return f"{self.label_source.database}.events"

    def _name_rows(self, db: Connection) -> None:
        db.execute(f"CREATE OR REPLACE TEMP VIEW label_rows AS FROM {self._rows}")

    def _create(self, db: Connection, first: date | None, last: date | None) -> None:
        self._name_rows(db)
        run(db, "queries/label_queries", first=first, last=last, **self.spec.split.sql_parameters)


class ListedLabelQueries(LabelQueries):
    """Scoring a day scores the table's rows of that day, labelled or not."""

    needs_whole_log = True  # a row may name any entity

    @property
    def related(self) -> list[RelatedTable]:
        """With its entity's earlier labels. Active entities get none, since it may hold only some of them."""
        table, role = self.label_source, LABEL_KINDS[self.spec.target.kind].role
        return [*super().related, EarlierLabels(table.spec, table.name, table.number, (), (), True, role)]

    @property
    def key_columns(self) -> list[str]:
        return self.label_source.key_columns

    @property
    def own_keys(self) -> list[str]:
        return self.spec.events.entity

    @property
    def unique_columns(self) -> list[str]:
        return []

    def newest_day(self, log: Coverage, listed: Collection[date], latest: date) -> date | None:
        """Return the last listed day for which the events are complete."""
        complete = super().newest_day(log, listed, latest)
        return max((day for day in listed if complete and day <= complete), default=complete)

    def create_for_days(self, db: Connection, days: list[date] | None, warehouse: Warehouse) -> None:
        assert days
        self._create(db, days[0], days[-1])


class ActiveLabelQueries(LabelQueries):
    """Scoring a day scores every active entity, and does not read the table."""

    days_per_batch = 7

    @property
    def active_within(self) -> str | None:
        return self.spec.target.active_within

    @property
    def other_tables(self) -> list[RelatedTable]:
        return self.related if self.spec.scoring else super().other_tables
