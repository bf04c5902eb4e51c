"""The job, and its sections on how to train: `[model]`, `[train]` and `[resources]`."""

import re
from typing import Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fmpipe.job.data import Events, Features
from fmpipe.job.formulas import Formula, by_key, formula_faults
from fmpipe.job.operation import Monitor, Promotion, Report, Retention, Schedule
from fmpipe.job.population import Population, population_faults
from fmpipe.job.question import Candidates, Output, Split, Target
from fmpipe.job.ranking import RANKING_DEFAULTS, ranking_faults
from fmpipe.job.related import POPULATION, Related, check_related, is_named_in, links_of
from fmpipe.job.targets import targets_faults, with_shared_keys
from fmpipe.job.treatment import Treatment, treatment_faults
from fmpipe.job.values import Duration, Section, fold
from fmpipe.runtime.errors import suggest

MOST_FEATURES = 1_000
"""In [features] and all related tables together."""


class Model(Section):
    """The network's name and window. Its other keys belong to the network, and the model catalog checks them."""

    model_config = ConfigDict(extra="allow")

    name: str = "fm_lstm"
    window: int = Field(default=16, ge=1, le=1024)
    blend: bool | None = None

    @property
    def blends(self) -> bool:
        """Whether validation weighs the model against trees and the best rule."""
        return self.name in ("fm_lstm", "fm_llama") if self.blend is None else self.blend


Stage = Literal["networks", "trees", "refit"]
_SHARES_OF_TIME: dict[Stage, float] = {"networks": 0.5, "trees": 0.15, "refit": 0.15}
"""Of `train.minutes`. The refit's trees take as many rounds as the first, and so about the rest."""


class Train(Section):
    epochs: PositiveInt = 10
    minutes: PositiveFloat | None = None
    patience: PositiveInt = 3
    checks_per_epoch: PositiveInt = 2
    batch_size: PositiveInt | None = None
    learning_rate: PositiveFloat = 3e-3
    plateau_factor: float = Field(default=1.0, gt=0, le=1)
    weight_decay: NonNegativeFloat | None = None
    embedding_l2: NonNegativeFloat = 0.0
    field_dropout: float = Field(default=0.05, ge=0, lt=1)
    ensemble: int | None = Field(default=None, ge=1, le=32)
    averaging: bool = True
    half_life: Literal["auto", "never"] | Duration = "auto"
    select_by: Literal["loss", "auc"] = "loss"
    seed: int = Field(default=0, ge=0, lt=2**63)
    device: str = "auto"
    mixed_precision: bool = True
    cuda_graphs: bool = True
    processes: int = Field(default=1, ge=1, le=256)
    hosts: int = Field(default=1, ge=1, le=1024)
    loss: Literal["auto", "squared", "tweedie"] = "auto"
    negatives: PositiveInt = 4_096
    warmup_steps: PositiveInt = 20
    max_gradient_norm: PositiveFloat = 1.0
    start_at_base_rate: bool = True

    @property
    def decay(self) -> float:
        """The weight decay in effect. Its default is 0 when `embedding_l2` is set."""
        return self.weight_decay if self.weight_decay is not None else 0.0 if self.embedding_l2 else 0.1

    def of_member(self, n: int, members: int, stage: Stage = "networks") -> Self:
        """Return the settings of the nth network of an ensemble."""
        return self.model_copy(update={"seed": self.seed * members + n, "minutes": self.minutes_for(stage, members)})

    def minutes_for(self, stage: Stage, parts: int) -> float | None:
        """Return the time budget of each of a stage's equal parts."""
        return self.minutes and self.minutes * _SHARES_OF_TIME[stage] / parts

    @property
    def scoring_device(self) -> str:
        """The device for promotion and scoring, which may run on a machine without the GPU that training asks for."""
        return "cpu" if self.device == "cpu" else "auto"

    @field_validator("device")
    @classmethod
    def _known_device(cls, name: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
            raise ValueError(f"'{name}' is not a device. {suggest(name, ['auto', 'cpu', 'cuda', 'cuda:0'])}")
        return name


class Resources(Section):
    memory_limit: str | None = None
    dask: int | str | None = None

    @field_validator("dask", mode="before")
    @classmethod
    def _workers_or_address(cls, dask: object) -> object:
        if dask is not None and not re.fullmatch(r"[1-9]\d{0,2}|(\w+://)?[^/\s]+:\d+", str(dask)):
            raise ValueError(f"'{dask}' is neither a number of local workers nor an address like 'tcp://host:8786'")
        return int(str(dask)) if str(dask).isdecimal() else dask

    @field_validator("memory_limit")
    @classmethod
    def _is_a_size(cls, size: str | None) -> str | None:
        if size is not None and not re.fullmatch(r"\d+(\.\d+)? ?[MGT]i?B", size, re.IGNORECASE):
            raise ValueError(f"'{size}' is not a size; write it like '4GB' or '500MB'")
        return size


class Job(Section):
    """A checked job file. Its paths are absolute."""

    name: str
    events: Events
    features: Features = Features()
    population: Population | None = None
    related: dict[str, Related] = {}
    target: Target
    targets: dict[str, Target] = {}
    treatment: Treatment | None = None
    derived: dict[str, Formula] = {}
    rules: dict[str, Formula] = {}
    split: Split = Split()
    model: Model = Field(default=Model(), validate_default=True)
    train: Train = Field(default=Train(), validate_default=True)
    candidates: Candidates | None = None
    output: Output = Output()
    schedule: Schedule = Schedule()
    promotion: Promotion = Promotion()
    monitor: Monitor = Monitor()
    report: Report = Report()
    resources: Resources = Resources()
    retention: Retention = Retention()

    @model_validator(mode="before")
    @classmethod
    def _shared_by_targets(cls, tables: Any) -> Any:
        return with_shared_keys(tables) if isinstance(tables, dict) else tables

    @model_validator(mode="after")
    def _longest_horizon(self) -> Self:
        """Several targets are split in time, and get their summaries, as the one does whose labels come last."""
        if slowest := max(self.targets.values(), key=Target.waits, default=None):
            vars(self)["target"] = self.target.model_copy(update={"horizon": slowest.horizon})
        return self

    @field_validator("name")
    @classmethod
    def _safe_name(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
            raise ValueError(
                "it names a folder and a registered model, so use up to 100 letters, digits, '_', '.' and '-', "
                "and start with a letter or a digit"
            )
        return name

    @field_validator("related")
    @classmethod
    def _usable_tables(cls, tables: dict[str, Related]) -> dict[str, Related]:
        check_related(tables)
        return tables

    @field_validator("model", "train")
    @classmethod
    def _with_ranking_defaults(cls, section: Section, info: ValidationInfo) -> Section:
        defaults = RANKING_DEFAULTS[str(info.field_name)] if getattr(info.data.get("target"), "item", None) else {}
        return section.model_copy(update={key: defaults[key] for key in defaults.keys() - section.model_fields_set})

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if (count := len(self._features("names"))) > MOST_FEATURES:
            raise ValueError(f"{count:,} columns are listed, and the limit is {MOST_FEATURES:,} in all. List fewer")
        events, target, split = self.events, self.target, self.split
        faults: dict[str, object] = {
            "[targets] needs events.entity and events.time": self.targets and not events.entity,
            "output.holdout chooses among entities, so it needs events.entity": self.output.holdout
            and not events.entity,
            "target.aggregate needs events.entity and events.time": target.aggregate and not events.entity,
            "target.horizons needs events.entity and events.time": target.horizons and not events.entity,
            "a forecast is split by time. Remove split.column": target.horizon and not target.path and split.column,
            "a table of labels needs events.entity and events.time": target.path and not events.entity,
            "a table of labels is split by time. Remove split.column": target.path and split.column,
            "train.select_by = 'auc' needs a binary target": self.train.select_by == "auc" and target.kind != "binary",
            "several processes take the GPUs in order. Set train.device = 'cuda', and choose them with "
            "CUDA_VISIBLE_DEVICES": ":" in self.train.device and self.train.processes * self.train.hosts > 1,
            "train.loss chooses how a number is learned, so it needs kind = 'regression'": self.train.loss != "auto"
            and all(each.kind != "regression" for each in (target, *self.targets.values())),
            "a key column is named as a quantile's column, percentile or holdout is. Rename it": {
                *target.quantile_columns,
                *(name for name in ("percentile", "holdout") if getattr(self.output, name)),
            }
            & {fold(name or "") for name in (*events.entity, events.id, events.time, target.time)},
            "split.valid_entities needs events.entity": split.valid_entities and not events.entity,
            "train.half_life needs events.time": self.train.half_life not in ("auto", "never") and not events.time,
            "a split by dates or days needs events.time": split.by_time and not events.time,
            "a random split would leak an entity's future. Split by dates or days": split.at_random and events.entity,
            "a plain table needs features: list some that are not outcomes": not (
                events.entity or self.related or self.derived
            )
            and not set(self.features.names) - {*self.features.outcomes, target.column},
            "[candidates] needs events.entity and target.column, and no target.path": self.candidates
            and not (target.item or (events.entity and target.column and not target.path)),
            "candidates.id is missing. Name the columns that tell the candidates apart": self.candidates
            and not (self.candidates.id or target.item),
            "candidates.rank_by names the class to rank by; a multiclass target needs it, and no other has one": (
                self.candidates and (self.candidates.rank_by is None) == (target.kind == "multiclass")
            ),
        }
        faults = (population_faults(self, self.population) if self.population else {}) | faults
        faults = (targets_faults(target, self.targets, events.entity) if target.kind == "several" else {}) | faults
        faults |= treatment_faults(self, self.treatment) if self.treatment else {}
        faults = (ranking_faults(self) if target.item else {}) | faults
        hidden = [] if target.horizon or target.item else [*self.features.outcomes, target.column]
        faults |= self._related_faults([*hidden, events.known_at] if hidden else [])
        faults |= formula_faults(by_key(self.derived, self.rules), self.all_related, bool(events.entity))
        for name in self.derived:
            faults[f"derived.{name}: a feature has that name. Choose another"] = fold(name) in map(
                fold, self.features.names
            )
        for name in (name for cross in self.features.crosses for name in cross if name in hidden):
            faults[f"features.crosses: a query cannot see '{name}', so it cannot be crossed"] = True
        for name in self.promotion.segments:
            visible = name in self._features("categorical") and name not in hidden
            faults[f"promotion.segments: '{name}' must be a categorical feature that a query can see"] = not visible
        for name in self.monitor.ignore:
            faults[f"monitor.ignore: '{name}' is not a feature"] = name not in self._features("names")
        if fault := next((message for message, found in faults.items() if found), None):
            raise ValueError(fault)
        return self

    @property
    def refits(self) -> bool:
        """Whether the model that scores learns from every label. Rows that a column holds out stay so by default."""
        return not self.split.column if self.promotion.refit is None else self.promotion.refit

    @property
    def all_related(self) -> dict[str, Related]:
        """The related tables, with the population's."""
        return self.related | (self.population.as_related(self.events.entity) if self.population else {})

    @property
    def formula_text(self) -> str:
        return " ".join([*(each.value for each in by_key(self.derived, self.rules).values()), *self.report.segments])

    def _features(self, role: str) -> list[str]:
        """Return the features of a role in all tables, those of related tables as `table.column`."""
        related = (f"{name}.{column}" for name, table in self.all_related.items() for column in getattr(table, role))
        return [*getattr(self.features, role), *related]

    def _related_faults(self, hidden: list[str | None]) -> dict[str, object]:
        """Return by message whether each fault is there. `hidden` has the columns that a query cannot see."""
        faults, outcomes = dict[str, object](), {fold(name) for name in hidden if name}
        hops = {link.table for name in self.related for link in links_of(name, self.related)}
        for name, table in self.related.items():
            faults[f"related.{name} has times, so it needs events.time"] = (
                table.time or table.since or table.record
            ) and not self.events.time
            faults[
                f"related.{name} has attributes, and lists none. Add categorical, numeric, multi_valued or text"
            ] = not (
                table.time
                or table.since
                or table.record
                or table.names
                or name in hops
                or is_named_in(self.formula_text, name)
            )
            for link in links_of(name, self.related):
                text = f"related.{name}.on: '{link.column}' is an outcome, which a query cannot know. Use another key"
                faults[text] = not link.table and fold(link.column) in outcomes
        for of in filter(None, (each.of for each in (self.target, *self.targets.values()))):
            if of not in self.all_related:
                advice = suggest(of, self.related) if self.related else f"Add [related.{of}]"
                faults[f"target.of: there is no related table '{of}'. {advice}"] = True
            elif not (self.population and of == POPULATION):
                by_entity = set(map(fold, self.related[of].on)) == set(map(fold, self.events.entity))
                faults[f"target.of: '{of}' must hold events, with time, and its on must be events.entity"] = not (
                    self.related[of].kind == "events" and by_entity
                )
        return faults
