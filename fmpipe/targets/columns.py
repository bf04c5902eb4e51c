"""The targets whose label is a column: of the query's own event, or of its row in a table of labels."""

from datetime import date

from fmpipe.events.log import EventLog
from fmpipe.events.related import RelatedTable, label_table
from fmpipe.job.data_spec import DataSpec
from fmpipe.queries.completeness import Completeness, of_listed_labels
from fmpipe.queries.sampler import Sampler
from fmpipe.tables.warehouse import Connection
from fmpipe.targets.target import Target


class EventLabel(Target):
    @classmethod
    def fits(cls, spec: DataSpec) -> bool:
        return bool(spec.own_target.column)

    @property
    def span(self) -> str:
        rows = f"{self.source.database}.events" if self.source else "events"
        return f"SELECT min(time) AS first, max(time) AS last FROM {rows} WHERE label IS NOT NULL AND is_complete(time)"

    def labelled(self, db: Connection, queries: str, log: EventLog) -> tuple[str, list[str]]:
        """The sampler's rows bring their labels along."""
        return queries, []

    def actual_labels(self, db: Connection, sampler: Sampler, first: date, last: date) -> str:
        rows = f"{self.source.database}.events" if self.source else "query_events"
        pending = "known IS NULL OR NOT is_complete(time)"
        return (
            f"SELECT time::DATE AS day, entity, time AS cutoff, keys.*, label, weight, {pending} AS pending FROM {rows}"
        )


class ListedLabel(EventLabel):
    @classmethod
    def fits(cls, spec: DataSpec) -> bool:
        return bool(spec.target.path)

    @property
    def source(self) -> RelatedTable:
        return label_table(self.spec)

    def completeness(self, log: EventLog) -> Completeness:
        return of_listed_labels(self.spec.target, log.coverage)
