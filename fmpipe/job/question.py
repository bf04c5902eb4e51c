"""The sections that say what is asked: `[target]`, `[split]`, `[candidates]` and `[output]`."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from fmpipe.job.inputs import DATABASE_SUFFIXES, DUCKDB_SUFFIXES, Dialect, Input, TableName
from fmpipe.job.values import DAY, Columns, Delay, Duration, Instant, Kind, Section, seconds
from fmpipe.storage.locations import DatabaseUrl, DataLocation, Location

Share = Annotated[float, Field(gt=0, lt=0.5)]

LABEL_FILE_KEYS = ("path", "table", *Dialect.model_fields)
"""The keys of `[target]` that say where a table of labels is and how it is written, and not what is asked."""

MOST_SURVIVAL_DAYS, MOST_TARGETS = 10_000, 100

_KEYS_OF_TASK = {
    "column": ("as_of", "weight", "group"),
    "aggregate": ("horizon", "every", "active_within", "label_delay", "when_null", "of", "lead", "for_each"),
    "horizons": ("horizon", "event", "every", "active_within", "label_delay", "of", "lead", "for_each"),
    "path": ("time", "weight", "group", "horizon", "active_within", "label_delay", *LABEL_FILE_KEYS),
    "item": ("top_k", "repeat", "horizon", "every", "active_within", "label_delay"),
}


class Target(Dialect):
    kind: Kind
    column: str | None = None
    as_of: Literal["day", "event"] = "day"
    weight: str | None = None
    group: str | None = None
    aggregate: str | None = None
    horizon: Duration | None = None
    horizons: list[Duration] = Field(default=[], max_length=12)
    event: str | None = None
    lead: Delay = "0 days"
    every: Duration | None = None
    active_within: Duration | None = "365 days"
    label_delay: Delay = "0 days"
    when_null: Literal["fill", "skip"] | None = None
    quantiles: list[Annotated[float, Field(gt=0, lt=1)]] = Field(default=[], max_length=19)
    of: str | None = None
    for_each: str | None = None
    values: Annotated[int, Field(ge=1, le=MOST_TARGETS)] | Annotated[list[str], Field(min_length=1)] = 20
    path: DataLocation | None = None
    table: TableName | None = None
    time: str | None = None
    item: str | None = None
    top_k: int = Field(default=10, ge=1, le=1_000)
    repeat: bool = True

    @model_validator(mode="before")
    @classmethod
    def _labels_score_their_rows(cls, keys: Any) -> Any:
        """With a table of labels, `active_within` has no default: setting it changes who is scored."""
        return {"active_within": None} | keys if isinstance(keys, dict) and keys.get("path") else keys

    @model_validator(mode="after")
    def _first_horizon(self) -> Self:
        """A survival target's queries are labelled once the first of its horizons is over."""
        days = self.horizon_days
        if any(seconds(each) % DAY for each in (*self.horizons, self.lead)) or days != sorted(set(days)):
            raise ValueError("horizons and lead must be whole days, and horizons must ascend")
        if days and days[-1] >= MOST_SURVIVAL_DAYS:
            raise ValueError(f"horizons must be under {MOST_SURVIVAL_DAYS:,} days")
        if (self.kind == "survival") != bool(days) or (days and (self.column or self.aggregate or self.path)):
            raise ValueError(
                "kind = 'survival' and horizons, such as ['30 days', '90 days'], go together, without a label"
            )
        if days and self.horizon not in (None, f"{days[0]} days"):
            raise ValueError("a survival target has horizons. Remove horizon")
        if days:
            vars(self)["horizon"] = f"{days[0]} days"
        return self

    @field_validator("values", mode="before")
    @classmethod
    def _as_texts(cls, values: Any) -> Any:
        if not isinstance(values, list):
            return values
        return list(dict.fromkeys(str(each).lower() if isinstance(each, bool) else str(each) for each in values))

    @field_validator("quantiles")
    @classmethod
    def _ascending(cls, shares: list[float]) -> list[float]:
        return sorted({round(share, 6) for share in shares})

    @model_validator(mode="after")
    def _one_task(self) -> Self:
        if self.kind == "several":  # each of [targets] is checked by itself
            return self
        if self.values != Target.model_fields["values"].default and not self.for_each:
            raise ValueError("values goes with for_each, the category that they are values of")
        if self.path and not (self.column and self.time and self.horizon):
            raise ValueError(
                "a table of labels needs column, time (the cutoff of each row) and horizon (how long after the "
                "cutoff its label is known)"
            )
        if (self.kind == "ranking") != bool(self.item) or (self.item and (self.column or self.aggregate)):
            raise ValueError("kind = 'ranking' and item, the column of what is ranked, go together, without a label")
        if not (self.item or self.horizons) and bool(self.column) == bool(self.aggregate):
            raise ValueError("give either column, for a label on each row, or aggregate, for a forecast per entity")
        own = _KEYS_OF_TASK[
            next(task for task in ("path", "column", "aggregate", "item", "horizons") if getattr(self, task))
        ]
        for task, key in ((task, key) for task, keys in _KEYS_OF_TASK.items() for key in keys if key not in own):
            if getattr(self, key) != Target.model_fields[key].default:
                raise ValueError(f"{key} goes with {task}{', and not with path' * bool(self.path)}. Remove it")
        if isinstance(self.path, DatabaseUrl) and not self.table:
            raise ValueError("a database URL needs table, such as table = 'raw.labels'")
        if self.quantiles and self.kind != "regression":
            raise ValueError("quantiles are ranges of a number, so they need kind = 'regression'")
        if self.aggregate and not self.horizon:
            raise ValueError("an aggregate needs a horizon, such as '30 days'")
        if not self.horizon and (self.every or seconds(self.label_delay)):
            raise ValueError("every and label_delay go with a horizon, such as '30 days'")
        if self.every and seconds(self.every) % DAY:
            raise ValueError("every must be whole days, since forecasts are made at midnight")
        return self

    @property
    def quantile_columns(self) -> list[str]:
        """Such as p10 for 0.1, and p2_5 for 0.025."""
        return [f"p{100 * share:g}".replace(".", "_") for share in self.quantiles]

    @property
    def horizon_days(self) -> list[int]:
        return [seconds(each) // DAY for each in self.horizons]

    @property
    def sql(self) -> str:
        """The user's SQL that runs over the rows of a horizon."""
        return self.aggregate or ((self.event or "true") if self.horizons else "")

    @property
    def only_value(self) -> str | None:
        """The value of `for_each` that the rows of a horizon must have, once there is just one."""
        return self.values[0] if isinstance(self.values, list) and not self.values[1:] else None

    def waits(self, horizon: int = 0) -> timedelta:
        """Return about how long after its cutoff a label is complete, for one of several horizons."""
        own = (self.horizons or [self.horizon or "0 days"])[horizon]
        return timedelta(seconds=sum(map(seconds, (self.lead, own, self.label_delay))))

    @property
    def wait(self) -> str:
        """How long after its cutoff a label with a horizon is known, as an SQL interval."""
        return f"{self.horizon} {self.label_delay}"

    @property
    def place(self) -> str:
        """How a message names the label."""
        if self.horizons:
            return f"target.event: '{self.event}'" if self.event else "the survival target"
        key = "column" if self.column else "item" if self.item else "aggregate"
        return f"target.{key}: '{getattr(self, key)}'"

    @property
    def grid(self) -> str:
        """`every`, or by default the horizon in whole days, up to a week."""
        assert self.horizon is not None
        return self.every or f"{min(-(-seconds(self.horizon) // DAY), 7)} days"


class Split(Section):
    valid_from: Instant | None = None
    test_from: Instant | None = None
    valid_days: PositiveInt | None = None
    test_days: PositiveInt | None = None
    valid_share: Share | None = None
    test_share: Share | None = None
    valid_entities: Share | None = None
    column: str | None = None

    @property
    def by_time(self) -> bool:
        return bool(self.valid_from or self.test_from or self.valid_days or self.test_days or self.valid_entities)

    @property
    def at_random(self) -> bool:
        return bool(self.valid_share or self.test_share)

    @property
    def sql_parameters(self) -> dict[str, str | None]:
        """The split's times as text for SQL, which reads them in the job's time zone unless they name one."""
        times = {"valid_from": self.valid_from or self.test_from, "test_from": self.test_from}
        return {name: time.isoformat() if time else None for name, time in times.items()}

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        ways = [self.valid_from or self.test_from, self.valid_days or self.test_days, self.at_random, self.column]
        if sum(map(bool, ways)) > 1:
            raise ValueError("choose one way to split: by dates, by days, by shares, or by column")
        if self.valid_entities and (self.valid_from or self.valid_days or self.at_random or self.column):
            raise ValueError("valid_entities takes the place of valid_from or valid_days, in a split by time")
        if bool(self.valid_from) != bool(self.test_from) and not self.valid_entities:
            raise ValueError("give both valid_from and test_from")
        if self.valid_from and self.test_from:
            if bool(self.valid_from.tzinfo) != bool(self.test_from.tzinfo):
                raise ValueError("give valid_from and test_from both with a UTC offset, or both without")
            if self.valid_from >= self.test_from:
                raise ValueError("valid_from must be before test_from")
        return self


class Candidates(Input):
    id: Columns = []
    top_k: PositiveInt = 10
    active_within: Duration = "365 days"
    from_last_event: Columns = []
    rank_by: str | None = None


class Output(Section):
    path: Location | None = None
    publish: DataLocation | None = None
    table: TableName | None = None
    reasons: NonNegativeInt = 0
    percentile: bool = False
    holdout: Annotated[float, Field(gt=0, lt=1)] | None = None
    guards: Literal["hold", "warn"] = "hold"
    min_rows: NonNegativeInt = 0
    max_rows: PositiveInt | None = None
    max_null_rise: float = Field(default=0.5, ge=0, le=1)
    max_unseen_rise: float = Field(default=0.9, ge=0, le=1)

    @model_validator(mode="after")
    def _known_sink(self) -> Self:
        if self.table and not self.publish:
            raise ValueError("table goes with publish. Name a DuckDB file or a database's URL there")
        local_duckdb = isinstance(self.publish, Path) and self.publish.suffix.lower() in DUCKDB_SUFFIXES
        is_file = str(self.publish).lower().endswith((*DATABASE_SUFFIXES, ".csv", ".parquet", ".json", ".jsonl"))
        if is_file and not (local_duckdb or isinstance(self.publish, DatabaseUrl)):
            raise ValueError("publish must be a local DuckDB file, a database's URL or a Delta folder")
        return self
