"""The part of a job that decides what a model sees. A trained model carries its own copy."""

from typing import Any, Self, TypeVar

from fmpipe.job.data import Events, Features, TableKeys
from fmpipe.job.formulas import Formula, by_key
from fmpipe.job.population import WHERE, Eligibility
from fmpipe.job.question import LABEL_FILE_KEYS, Candidates, Output, Split, Target
from fmpipe.job.reading import read_text
from fmpipe.job.related import RECORDED_AT, Related, links_of, section_of, tables_read
from fmpipe.job.sections import Job
from fmpipe.job.targets import column_of, heads_of
from fmpipe.job.treatment import TREATMENT, Treatment
from fmpipe.job.values import Section, fold

_DIALECT_KEYS = ("format", "encoding", "delimiter", "decimal", "skip_rows", "quote", "escape", "null")
_LENIENCY_KEYS = ("max_bad_rows", "outages", "closures", "allowed_lag", "fixed")
TODAYS_KEYS = ("path", "table", "watermark", *_DIALECT_KEYS, "rename", *_LENIENCY_KEYS)
"""The keys of a table that describe today's files, so that a stored model takes them from the job file."""

SEGMENTS = "report.segments"

Keys = TypeVar("Keys", bound=TableKeys)
Roles = TypeVar("Roles", Features, Related)


class CellFormats(Section):
    """How the training data was written. Later data may show less of it, but may not contradict it."""

    signs: list[str] = []
    """What the cells proved about the decimal mark, the order of day and month, and epoch times."""
    gained: list[str] = []
    """The columns that the earliest files lacked."""
    dates: list[str] = []
    """Where midnights stand for dates: 'time', 'known' or 'until', each with 'local' or 'UTC'."""
    end_gap: str | None = None
    """How long before the next row's start a row's end is written, as an SQL interval."""
    related: dict[str, "CellFormats"] = {}


class DataSpec(Section):
    events: Events
    sql: str | None
    """The text of `events.sql`, so that editing the file changes no trained model."""
    features: Features
    related: dict[str, Related] = {}
    population: Eligibility | None = None
    """Its table, if it has one, is among the related."""
    related_sql: dict[str, str | None] = {}
    target: Target
    targets: dict[str, Target] = {}
    """Once the data has been read, each `for_each` lists its values."""
    treatment: Treatment | None = None
    treatment_sql: str | None = None
    segments: list[str] = []
    stride: int = 1
    """Training has each entity on only one in so many of a forecast's days."""
    sample: float | None = None
    """The share of the entities that get queries, in a trial."""
    derived: dict[str, Formula] = {}
    rules: dict[str, Formula] | None = None
    """None in models before format 3, which have no rules at all."""
    split: Split
    window: int
    candidates: Candidates | None = None
    output: Output = Output()
    cell_formats: CellFormats | None = None
    """None until the data has been read."""
    first_revision: bool = False
    """Whether a query has the fields of its event's first revision. Models of format 1 have those of the latest."""
    known_at_day_end: bool = False
    """Whether a date is known at the end of its day. Models before format 4 know it from the start."""
    scoring: bool = False
    """Scoring does not read the columns that only training needs, so the data need not have them."""

    @classmethod
    def of(cls, job: Job) -> Self:
        split, related = job.split, tables_read(job.all_related, job.formula_text)
        if split.at_random or not (job.events.time or split.column):
            split = Split(valid_share=split.valid_share or 0.1, test_share=split.test_share or 0.1)
        features = job.features
        for own in (own for own in job.targets.values() if own.for_each):  # a model must see what its targets are of
            if own.of:
                related[own.of] = _with_category(related[own.of], str(own.for_each))
            else:
                features = _with_category(features, str(own.for_each))
        return cls(
            events=job.events,
            sql=sql_of(job.events),
            features=features,
            related=related,
            related_sql={name: sql_of(table, section_of(name)) for name, table in related.items()},
            population=job.population.eligibility if job.population else None,
            target=job.target,
            targets=job.targets,
            **_treatment_of(job),
            segments=job.report.segments,
            derived=job.derived,
            rules=job.rules,
            split=split,
            window=job.model.window,
            candidates=job.candidates,
            output=job.output,
            first_revision=True,
            known_at_day_end=True,
        )

    def reading(self, job: Job) -> Self:
        """Return this spec with the file locations, candidates and output that `job` has today."""
        related = {
            name: _today(
                table, self.related_sql[name], _counterpart(table, job.all_related.get(name)), section_of(name)
            )
            for name, table in self.related.items()
        }
        labels = {key: getattr(job.target, key) for key in LABEL_FILE_KEYS if self.target.path and job.target.path}
        own = self.own_target
        changes = {
            "events": _today(self.events, self.sql, job.events, "events"),
            "related": related,
            "target": self.target.model_copy(update=labels),
            "candidates": job.candidates if self.events.entity and (own.column or own.item) else None,
            "output": job.output,
            "segments": [],
        }
        return self.model_copy(update=changes | (_treatment_of(job) if self.events.entity and not own.item else {}))

    @property
    def heads(self) -> dict[str, Self]:
        """By name, the spec of each forecast as if it were the only one. A single target has the empty name."""
        alone = heads_of(self.targets).items()
        return {name: self.model_copy(update={"target": own, "targets": {}}) for name, own in alone} or {"": self}

    @property
    def quantile_columns(self) -> list[str]:
        return [column_of(name, each) for name, own in self.heads.items() for each in own.target.quantile_columns]

    @property
    def own_target(self) -> Target:
        """The target as far as it is read from the events. If the labels come from another table, only its kind."""
        return Target.model_construct(kind=self.target.kind) if self.target.path or self.target.of else self.target

    @property
    def formulas(self) -> dict[str, Formula]:
        where = {WHERE: Formula(value=self.population.where)} if self.population and self.population.where else {}
        segments = {f"{SEGMENTS}: {name}": Formula(value=_quoted(name)) for name in self.segments if not self.scoring}
        return where | by_key(self.derived, self.rules or {}) | segments

    def aggregated(self, table: str | None = None) -> str:
        """Return the user's SQL that runs over the cells of a related table, or with None of the events.

        Scoring runs a forecast's aggregate only for the sake of rules.
        """
        targets = [] if self.scoring and self.rules is None else [self.target, *self.targets.values()]
        labels = (f"{each.sql} {each.for_each or ''}".strip() for each in targets if each.of == table)
        own = (each.value for each in self.formulas.values() if each.span and each.of == table)
        return " ".join([*labels, *own]).strip()

    @property
    def link_columns(self) -> list[str]:
        """The columns by which related tables are joined to these rows."""
        return [link.column for name in self.related for link in links_of(name, self.related) if not link.table]

    @property
    def columns(self) -> list[str]:
        """The columns that the keys name. `aggregated` may mention others."""
        events, target = self.events, self.own_target
        keys = (events.time, events.id, events.known_at, target.column, target.weight, target.group, self.split.column)
        return [*events.entity, *filter(None, (*keys, target.item)), *self.features.names, *self.link_columns]

    def for_scoring(self) -> Self:
        return self.model_copy(update={"split": Split(), "scoring": True})


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _with_category(roles: Roles, name: str) -> Roles:
    is_listed = fold(name) in map(fold, roles.names)
    return roles if is_listed else roles.model_copy(update={"categorical": [*roles.categorical, name]})


def _treatment_of(job: Job) -> dict[str, Any]:
    return {"treatment": job.treatment, "treatment_sql": job.treatment and sql_of(job.treatment, TREATMENT)}


def _counterpart(stored: Related, today: Related | None) -> Related:
    """Return what a model reads of today's section: the record if it was trained on one, and else the table."""
    if today and stored.since == RECORDED_AT:
        return today.as_read() if today.record or today.since == RECORDED_AT else stored
    return today or stored


def _today(stored: Keys, sql: str | None, today: Keys, section: str) -> Keys:
    """Return a model's keys for a table, with those that describe its files as they are today."""
    storage = {key: getattr(today, key) for key in TODAYS_KEYS if key in type(today).model_fields}
    storage["tables"] = stored.tables | today.tables
    storage["time_format"] = today.time_format or stored.time_format
    if isinstance(stored, Events) and isinstance(today, Events):
        storage["exact_keys"] = stored.exact_keys or today.exact_keys
    if today.incremental != stored.incremental and today.incremental is not None:
        vouches = not today.incremental or sql == sql_of(today, section)  # for today's SQL alone
        storage["incremental"] = today.incremental if vouches else stored.incremental
    return stored.model_copy(update=storage)


def sql_of(table: TableKeys, section: str = "events") -> str | None:
    return read_text(table.sql, f"{section}.sql") if table.sql else None
