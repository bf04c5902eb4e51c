"""A job's question: a sampler and a target, and what follows from the two together."""

from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any, Self

from fmpipe.events.formula_columns import aggregated_columns
from fmpipe.events.log import EventLog
from fmpipe.events.related import RelatedTable, links_in, related_tables, treatment_table
from fmpipe.events.schema import Schema
from fmpipe.events.source import Lookup
from fmpipe.events.stored_rows import Reach
from fmpipe.features.encoding import Encoding
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.targets import column_of
from fmpipe.job.values import seconds
from fmpipe.queries.completeness import gap_warnings
from fmpipe.queries.sampler import Sampler
from fmpipe.targets.target import Target


@dataclass(frozen=True)
class Task:
    spec: DataSpec
    sampler: Sampler
    target: Target

    def with_spec(self, **changes: Any) -> Self:
        """Return the same sampler and target over a changed spec."""
        spec = self.spec.model_copy(update=changes)
        return type(self)(spec, replace(self.sampler, spec=spec), replace(self.target, spec=spec))

    @cached_property
    def heads(self) -> dict[str, "Task"]:
        """By name, the task of each forecast as if it were the only one. A single target has the empty name."""
        heads = self.target.heads.items()
        return {
            name: Task(own.spec, replace(self.sampler, spec=own.spec), own) if name else self for name, own in heads
        }

    @property
    def score_columns(self) -> list[str]:
        """The column of each head's `score`. The guards and drift follow the first."""
        return list(map(column_of, self.heads))

    @cached_property
    def schema(self) -> Schema:
        """How the main log is read."""
        spec, sampler = self.spec, self.sampler
        return Schema(
            events=spec.events,
            sql=spec.sql,
            roles=spec.features,
            target=spec.own_target,
            aggregated=spec.aggregated(),
            aggregated_columns=aggregated_columns(spec, None),
            split=spec.split,
            cell_formats=spec.cell_formats,
            first_revision=spec.first_revision,
            known_at_day_end=spec.known_at_day_end,
            scoring=spec.scoring,
            links=[*links_in(spec, None), *self.target.columns],
            key_columns=[*sampler.log_keys, *self.target.item_columns],
            numbers_rows=sampler.numbers_rows,
            has_history=sampler.has_history,
            is_event=sampler.is_event,
            has_own_values=sampler.has_own_values,
        )

    @property
    def has_days(self) -> bool:
        """Whether scores are written day by day. A table without times is scored whole."""
        return self.schema.has_days

    @cached_property
    def related(self) -> list[RelatedTable]:
        """The tables that a query sees, each after those that its key comes from."""
        return [*related_tables(self.spec), *self.sampler.related]

    @property
    def attribute_tables(self) -> list[RelatedTable]:
        return [table for table in self.related if table.has_attributes]

    @property
    def planned_tables(self) -> list[str]:
        return [table.name for table in self.related if not table.has_latest_row]

    @property
    def other_tables(self) -> list[RelatedTable]:
        """All tables that are loaded besides the main log."""
        return [*related_tables(self.spec), *self.sampler.tables, *filter(None, [self.treatments])]

    @property
    def treatments(self) -> RelatedTable | None:
        """Only labels depend on them, so scoring does not read them."""
        return treatment_table(self.spec) if self.spec.treatment and not self.spec.scoring else None

    @property
    def label_tables(self) -> list[RelatedTable]:
        """The tables that a day's queries and their labels need, besides the main log."""
        needed = (*self.sampler.label_tables, *(head.source for head in self.target.heads.values()), self.treatments)
        return list({table.name: table for table in needed if table}.values())

    @property
    def lookups(self) -> list[Lookup]:
        return self.sampler.lookups + self.target.lookups

    @property
    def item_columns(self) -> list[str]:
        """The columns that name an item, if lists are published."""
        return self.sampler.item_columns + self.target.item_columns

    @property
    def unique_columns(self) -> list[str]:
        """The leading columns of the scores that no two rows of a day may share, or none if rows may repeat."""
        return self.sampler.key_columns + self.item_columns if self.sampler.is_unique else []

    @property
    def leading_columns(self) -> list[str]:
        """All columns of the scores that come before `score`."""
        return [*self.unique_columns, "rank"] if self.item_columns else self.sampler.key_columns

    @property
    def measures_drift(self) -> bool:
        return self.sampler.measures_drift and self.target.measures_drift

    def scoring_reach(self, encoding: Encoding, first: date | None, compared_from: date | None = None) -> Reach:
        """Return which rows are needed to score the days from `first` on, or by default the newest."""
        related = [each.seconds for each in encoding.summaries if each.table]
        related += [rule.seconds for rule in encoding.rules if rule.table]
        return Reach(
            first=first,
            compared_from=compared_from,
            window=self.spec.window,
            active_within=self.sampler.active_within,
            whole_log=self.sampler.needs_whole_log or self.target.needs_whole_log,
            seconds=max((each.seconds for each in encoding.summaries if each.across_entities), default=0),
            related_seconds=max(related, default=0),
        )

    def labels_reach(self, first: date) -> Reach:
        """Return which rows are needed for the labels of the days from `first` on."""
        within, whole_log = self.sampler.active_within, self.target.needs_whole_log
        return Reach(first=first, active_within=within, whole_log=whole_log, labels_only=True)

    def gap_warnings(self, log: EventLog) -> list[str]:
        """Name the gaps of the tables that labels depend on."""
        heads = self.target.heads.values()
        # No gap in the log falsifies exits.
        counting = [head for head in heads if head.horizon and not (head.source and head.source.has_attributes)]
        shortest_last = sorted(counting, key=lambda head: -seconds(str(head.horizon)))
        found = gap_warnings(log.coverage, shortest_last[-1].horizon if counting else None, "The log", "events")
        for head in {head.spec.target.of: head for head in shortest_last}.values():
            if table := head.source:
                found += gap_warnings(
                    head.coverage_of_labels(log), head.horizon, f"The table '{table.name}'", table.section
                )
        return found
