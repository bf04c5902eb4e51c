"""Related tables and the table of labels, described as logs so that the code of the main log reads them.

Each is loaded into a DuckDB file of its own, which the run's warehouse attaches. Its key is its `entity` there.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from fmpipe.events.schema import Feature, LogKind, all_links
from fmpipe.job import Events, Features, Related, Split, Target
from fmpipe.job.data import TableKeys
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.question import LABEL_FILE_KEYS
from fmpipe.job.related import LABELS, TableKind, in_hop_order, links_of
from fmpipe.job.values import fold
from fmpipe.runtime.errors import MissingColumn, UserError
from fmpipe.tables.warehouse import joined_key, literal

_JOB_KEY = re.compile(rf"(?<![\w/.'])(?:events|features)\.(entity|{'|'.join(Related.model_fields)})\b")
_EARLIEST = "TIMESTAMPTZ '1900-01-02 00:00:00+00'"


class TableSpec(DataSpec):
    """The spec of one table alone."""

    linked: list[str]

    @property
    def link_columns(self) -> list[str]:
        return self.linked


@dataclass(frozen=True)
class RelatedTable(LogKind):
    name: str
    number: int
    key: tuple[Feature, ...]
    """The columns of a query that equal its key."""
    own_links: tuple[Feature, ...]
    by_entity: bool
    """Whether its key is the same for all events and queries of one entity."""

    kind: ClassVar[TableKind]
    is_event = False
    has_own_values = False
    needs_whole_log = True
    drops_stray_days = False
    is_guarded = False

    @property
    def database(self) -> str:
        """The name under which it is attached."""
        return f"related_{self.number}"

    @property
    def revisions(self) -> str:
        return f"{self.database}.revisions"

    @property
    def key_sql(self) -> str:
        """The SQL of a query's key, in the form that `entity` has."""
        return joined_key(link.column for link in self.key)

    @property
    def features(self) -> list[Feature]:
        return [replace(each, column=f"field_{self.number}_{n}") for n, each in enumerate(super().features)]

    @property
    def links(self) -> list[Feature]:
        return list(self.own_links)

    @property
    def ages(self) -> list[Feature]:
        """The seconds from the time of the row that a query sees to its cutoff, and from when that row was known."""
        names = {"time": "(age)"} | ({"known": "(since known)"} if self.spec.events.known_at else {})
        return [Feature(name, f"age_{self.number}_{of}", of) for of, name in names.items() if self.has_days]

    @property
    def describes_events(self) -> bool:
        """Whether its features are also fields of the events in a history."""
        return False

    @property
    def section(self) -> str:
        return f"related.{self.name}"

    def named(self, column: str) -> str:
        """Return the name of one of its columns among the features of all tables."""
        return f"{self.name}.{column}"

    def reworded(self, text: str) -> str:
        """Return a message that was written for the main log, with the job keys of this table."""
        text = text if self.key_columns else text.replace(", and neither trained on nor scored", "")
        return _JOB_KEY.sub(lambda found: self._job_key(found[1]), text)

    @contextmanager
    def rewording(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            error.args = (self.reworded(str(error)),)
            if isinstance(error, MissingColumn):
                error.section = self.section
            raise

    def _job_key(self, key: str) -> str:
        return f"{self.section}.{'on' if key == 'entity' else key}"


class RelatedEvents(RelatedTable):
    kind = "events"
    drops_stray_days = True
    is_guarded = True


class FixedAttributes(RelatedTable):
    kind = "fixed attributes"

    @property
    def describes_events(self) -> bool:
        return not self.by_entity  # or they would be the same in all of them


class ChangingAttributes(RelatedTable):
    kind = "changing attributes"

    @property
    def describes_events(self) -> bool:
        return True

    def timing(self, time: str, known: str) -> tuple[str, str]:
        """A year such as 0001 means 'from the start'. A change that is announced early counts once it holds."""
        since = f"if({time} < {_EARLIEST}, {_EARLIEST}, {time})"
        return since, f"if({known} < {since}, {since}, {known})"

    def _job_key(self, key: str) -> str:
        return super()._job_key("since" if key == "time" else key)


@dataclass(frozen=True)
class LabelTable(RelatedTable):
    wait: str = ""

    kind = "labels"

    @property
    def key_columns(self) -> list[str]:
        return [*self.spec.events.entity, str(self.spec.events.time)]

    @property
    def section(self) -> str:
        return "target"

    def timing(self, time: str, known: str) -> tuple[str, str]:
        return time, f"{time} + {literal(self.wait)}::INTERVAL"

    def _job_key(self, key: str) -> str:
        return {"entity": "events.entity", "sql": "the table"}.get(key, f"target.{key}")


@dataclass(frozen=True)
class EarlierLabels(RelatedEvents):
    """The rows of a table of labels whose horizon is over, as events of their entity. It is loaded as `LabelTable`."""

    role: str = ""

    @property
    def revisions(self) -> str:
        return f"(SELECT *, label AS earlier_label FROM {self.database}.revisions WHERE label IS NOT NULL)"

    @property
    def key_sql(self) -> str:
        return "entity"

    @property
    def features(self) -> list[Feature]:
        return [Feature(str(self.spec.target.column), "earlier_label", self.role)]


_CLASSES: dict[str, type[RelatedTable]] = {
    each.kind: each for each in (RelatedEvents, ChangingAttributes, FixedAttributes)
}


def related_tables(spec: DataSpec) -> list[RelatedTable]:
    """Return the related tables, each after those that its key comes from."""
    links, entity = all_links(spec), list(map(fold, spec.events.entity))
    found: dict[str, RelatedTable] = {}
    for name in in_hop_order(spec.related):
        keys, is_target = spec.related[name], name == spec.target.of
        # In the order of the entity's columns, a key that is the entity equals it as text.
        key = sorted(
            links_of(name, spec.related), key=lambda link: [*entity, fold(link.column)].index(fold(link.column))
        )
        own_links = tuple(link for (table, _), link in links.items() if table == name)
        events = {field: getattr(keys, field) for field in TableKeys.model_fields}
        events |= {"entity": [link.own for link in key], "time": keys.time or keys.since}
        if not (keys.time or keys.watermark):  # attributes are edited in place, which no time of theirs shows
            events["incremental"] = bool(keys.incremental)
        target = spec.target.model_copy(update={"of": None}) if is_target else None
        own = _spec_of(spec, name, events, keys.features(spec.features), target, own_links)
        by_entity = all(
            not found[link.table].describes_events if link.table else fold(link.column) in entity for link in key
        )
        columns = tuple(links[link.table, fold(link.column)] for link in key)
        found[name] = _CLASSES[keys.kind](own, name, len(found), columns, own_links, by_entity)
    return list(found.values())


def label_table(spec: DataSpec) -> LabelTable:
    """Return the table of labels. Its rows bring the links that are part of the entity, since it may have no event."""
    target, entity = spec.target, spec.events.entity
    links = tuple(link for (table, name), link in all_links(spec).items() if not table and name in map(fold, entity))
    events = {key: getattr(target, key) for key in LABEL_FILE_KEYS}
    events |= {"entity": entity, "time": target.time, "incremental": False}  # labels are filled in later
    on_rows = Target(kind=target.kind, column=target.column, weight=target.weight, group=target.group)
    own = _spec_of(spec, LABELS, events, Features(), on_rows, links)
    return LabelTable(own, LABELS, len(spec.related), (), links, True, target.wait)


def _spec_of(
    main: DataSpec,
    name: str,
    events: dict[str, Any],
    features: Features,
    target: Target | None,
    links: tuple[Feature, ...],
) -> TableSpec:
    return TableSpec.model_construct(
        events=Events.model_construct(**events, timezone=main.events.timezone),
        sql=main.related_sql.get(name),
        features=features,
        target=target or Target.model_construct(kind=main.target.kind),
        rules=None if main.rules is None else {},
        split=Split(),
        window=1,
        cell_formats=main.cell_formats and main.cell_formats.related.get(name),
        first_revision=True,
        scoring=main.scoring,
        linked=[link.name for link in links],
    )
