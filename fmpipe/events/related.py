"""The schemas of related tables and of the table of labels.

Each is loaded into a DuckDB file of its own, which the run's warehouse attaches. Its key is its `entity` there.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from fmpipe.events.formula_columns import aggregated_columns, formula_links, is_formula_link
from fmpipe.events.profile import View
from fmpipe.events.schema import Feature, Schema
from fmpipe.job import Events, Target
from fmpipe.job.data import TableKeys
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.question import LABEL_FILE_KEYS
from fmpipe.job.related import LABELS, POPULATION, RECORDED_AT, TableKind, in_hop_order, links_of, section_of
from fmpipe.job.treatment import TREATMENT
from fmpipe.job.values import fold
from fmpipe.tables.warehouse import identifier, joined_key, literal

PLANNED_TIME = "field_planned"
"""The column that holds the time of a planned row."""

CONTROL = "field_control"
"""The column that says whether a row of the treatments was left alone."""
_EARLIEST = "TIMESTAMPTZ '1900-01-02 00:00:00+00'"


class _OtherKeys(Events):
    """The keys of another section of the job, in the form of `[events]`."""

    section: str
    spellings: dict[str, str]

    def key(self, name: str) -> str:
        return self.spellings.get(name, f"{self.section}.{name}")


@dataclass(frozen=True, kw_only=True)
class RelatedTable(Schema):
    number: int
    key: tuple[Feature, ...] = ()
    """The columns of a query that equal its key."""
    by_entity: bool = True
    """Whether its key is the same for all events and queries of one entity."""

    kind: ClassVar[TableKind]
    has_attributes: ClassVar[bool] = False
    """Whether one row holds for a key at any time."""
    has_latest_row: ClassVar[bool] = True
    """Whether a query has the cells of one of its rows."""
    is_log = has_strays = False

    @property
    def database(self) -> str:
        """The name under which it is attached."""
        return f"related_{self.number}"

    @property
    def revisions(self) -> str:
        return f"{self.database}.revisions"

    @property
    def outcomes(self) -> str:
        """The rows that a forecast of this table counts, in the form of revisions."""
        return self.revisions

    @property
    def timeline(self) -> str:
        """Of changing attributes: for each key, the row that a query sees after each `holds_from`."""
        return f"{self.database}.timeline"

    @property
    def key_sql(self) -> str:
        """The SQL of a query's key, in the form that `entity` has."""
        return joined_key(link.column for link in self.key)

    @property
    def features(self) -> list[Feature]:
        return [replace(each, column=f"field_{self.number}_{n}") for n, each in enumerate(super().features)]

    @property
    def ages(self) -> list[Feature]:
        """The seconds from the time of the row that a query sees to its cutoff, and from when that row was known."""
        names = {"time": "(age)"} | ({"known": "(since known)"} if self.events.known_at else {})
        return [Feature(name, f"age_{self.number}_{of}", of) for of, name in names.items() if self.has_days]

    @property
    def formula_columns(self) -> list[Feature]:
        """The columns that a formula may name: its features, and those that it carries for formulas."""
        return [*self.features, *filter(is_formula_link, self.links)]

    @property
    def describes_events(self) -> bool:
        """Whether its features are also fields of the events in a history."""
        return False

    @property
    def section(self) -> str:
        return section_of(self.name)

    def named(self, column: str) -> str:
        """Return the name of one of its columns among the features of all tables."""
        return f"{self.name}.{column}"

    def prefixed(self, features: list[Feature]) -> list[Feature]:
        return [replace(feature, name=self.named(feature.name)) for feature in features]


class RelatedEvents(RelatedTable):
    kind = "events"
    is_log = has_strays = True


class FixedAttributes(RelatedTable):
    kind = "fixed attributes"
    has_attributes = True

    @property
    def views(self) -> list[View]:
        return ["whole"]

    @property
    def describes_events(self) -> bool:
        return not self.by_entity  # or they would be the same in all of them


class ChangingAttributes(RelatedTable):
    kind = "changing attributes"
    has_attributes = True

    @property
    def views(self) -> list[View]:
        return ["whole", "known"]

    @property
    def describes_events(self) -> bool:
        return True

    @property
    def outcomes(self) -> str:
        """The exits, each with the features of the row that ended."""
        named = {str(self.until or "ended"): "time"} | {each.name: each.column for each in self.features}
        cells = ", ".join(f"{identifier(name)} := {column}" for name, column in named.items())
        return f"(SELECT *, struct_pack({cells}) AS cells FROM {self.database}.exits)"

    def timing(self, time: str, dated: str, known: str) -> tuple[str, str]:
        """A year such as 0001 means 'from the start'. A change that is announced early counts once it holds."""
        since, holds = (f"if({each} < {_EARLIEST}, {_EARLIEST}, {each})" for each in (time, dated))
        return since, f"if({known} < {holds}, {holds}, {known})"


class PlannedRows(RelatedTable):
    """Rows that are known before their time. They are loaded by when they were announced."""

    kind = "planned"
    has_latest_row = False

    @property
    def views(self) -> list[View]:
        return ["whole"]

    @property
    def ages(self) -> list[Feature]:
        return []


@dataclass(frozen=True, kw_only=True)
class LabelTable(RelatedTable):
    wait: str

    kind = "labels"
    has_strays = True

    @property
    def views(self) -> list[View]:
        return ["queries", "outcomes"]

    @property
    def section(self) -> str:
        return "target"

    def timing(self, time: str, dated: str, known: str) -> tuple[str, str]:
        return time, f"{time} + {literal(self.wait)}::INTERVAL"


class Treatments(RelatedTable):
    """Who was chosen for a treatment, and when."""

    kind = "treatments"

    @property
    def key_sql(self) -> str:
        return "entity"

    @property
    def section(self) -> str:
        return TREATMENT


@dataclass(frozen=True, kw_only=True)
class EarlierLabels(RelatedEvents):
    """The rows of a table of labels whose horizon is over, as events of their entity. It is loaded as `LabelTable`."""

    role: str

    @property
    def revisions(self) -> str:
        return f"(SELECT *, label AS earlier_label FROM {self.database}.revisions WHERE label IS NOT NULL)"

    @property
    def key_sql(self) -> str:
        return "entity"

    @property
    def features(self) -> list[Feature]:
        return [Feature(str(self.target.column), "earlier_label", self.role)]


_CLASSES: dict[str, type[RelatedTable]] = {
    each.kind: each for each in (RelatedEvents, ChangingAttributes, FixedAttributes, PlannedRows)
}


def links_in(spec: DataSpec, table: str | None) -> list[Feature]:
    """Return the columns of a related table, or with None of the events, that other tables' keys or formulas name."""
    return [link for (owner, _), link in _all_links(spec).items() if owner == table] + formula_links(spec, table)


def related_tables(spec: DataSpec) -> list[RelatedTable]:
    """Return the related tables, each after those that its key comes from."""
    links, entity = _all_links(spec), list(map(fold, spec.events.entity))
    found: dict[str, RelatedTable] = {}
    for name in in_hop_order(spec.related):
        keys, section = spec.related[name], section_of(name)
        # In the order of the entity's columns, a key that is the entity equals it as text.
        key = sorted(
            links_of(name, spec.related), key=lambda link: [*entity, fold(link.column)].index(fold(link.column))
        )
        events = {field: getattr(keys, field) for field in TableKeys.model_fields}
        events |= {"entity": [link.own for link in key], "time": keys.time or keys.since}
        events |= {"time": keys.known_at, "known_at": None} if keys.planned else {}
        if not (keys.kind == "events" or keys.watermark):  # they are edited in place, which no time of theirs shows
            events["incremental"] = bool(keys.incremental)
        spellings = {"entity": f"{section}.on", "time": f"{section}.{'since' if keys.since else 'time'}"}
        spellings |= {"path": f"{section}.record"} if keys.since == RECORDED_AT else {}
        found[name] = _CLASSES[keys.kind](
            **_common(spec, name, events, section, spellings),
            number=len(found),
            roles=keys.features(spec.features),
            target=Target.model_construct(kind=spec.target.kind),
            aggregated=spec.aggregated(name) if keys.time else "",
            aggregated_columns=aggregated_columns(spec, name),
            links=links_in(spec, name) + [Feature(str(keys.time), PLANNED_TIME, "time")] * keys.planned,
            key_columns=[link.own for link in key] if spec.population and name == POPULATION else (),
            until=keys.until,
            deleted=keys.deleted,
            key=tuple(links[link.table, fold(link.column)] for link in key),
            by_entity=all(
                not found[link.table].describes_events if link.table else fold(link.column) in entity for link in key
            ),
        )
    return list(found.values())


def label_table(spec: DataSpec) -> LabelTable:
    """Return the table of labels. Its rows bring the links that are part of the entity, since it may have no event."""
    target, entity = spec.target, spec.events.entity
    events = {key: getattr(target, key) for key in LABEL_FILE_KEYS}
    events |= {"entity": entity, "time": target.time, "incremental": False}  # labels are filled in later
    return LabelTable(
        **_common(spec, LABELS, events, "target", {"entity": "events.entity", "sql": "the table"}),
        number=len(spec.related),
        target=Target(kind=target.kind, column=target.column, weight=target.weight, group=target.group),
        links=[link for link in links_in(spec, None) if fold(link.name) in map(fold, entity)],
        key_columns=[*entity, str(target.time)],
        wait=target.wait,
    )


def treatment_table(spec: DataSpec) -> Treatments:
    keys = spec.treatment
    assert keys is not None
    events = {field: getattr(keys, field) for field in TableKeys.model_fields}
    events |= {"entity": keys.on or spec.events.entity, "incremental": bool(keys.incremental)}
    common = _common(spec, TREATMENT, events, TREATMENT, {"entity": "treatment.on"})
    common["sql"] = spec.treatment_sql
    return Treatments(
        **common,
        number=len(spec.related) + 1,
        target=Target.model_construct(kind="multiclass"),
        links=[Feature(keys.control, CONTROL, "treatment.control")] if keys.control else [],
    )


def _common(
    spec: DataSpec, name: str, events: dict[str, Any], section: str, spellings: dict[str, str]
) -> dict[str, Any]:
    events = events | {"timezone": spec.events.timezone, "exact_keys": spec.events.exact_keys}
    return {
        "name": name,
        "events": _OtherKeys.model_construct(**events, section=section, spellings=spellings),
        "sql": spec.related_sql.get(name),
        "cell_formats": spec.cell_formats and spec.cell_formats.related.get(name),
        "known_at_day_end": spec.known_at_day_end,
        "scoring": spec.scoring,
    }


def _all_links(spec: DataSpec) -> dict[tuple[str | None, str], Feature]:
    """Return the columns that keys of related tables name, by their table (None for the events) and folded name."""
    found: dict[tuple[str | None, str], Feature] = {}
    for name in spec.related:
        for table, column, _ in links_of(name, spec.related):
            found.setdefault(
                (table, fold(column)), Feature(column, f"field_link_{len(found)}", f"{section_of(name)}.on")
            )
    return found
