"""The sections on running unattended: `[schedule]`, `[promotion]`, `[monitor]` and `[retention]`."""

import re
from datetime import datetime
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
)

from fmpipe.job.values import Columns, Delay, Duration, Section, Zone
from fmpipe.storage.locations import Location

Metric = Literal[
    "auc", "group_auc", "ndcg", "recall", "map", "coverage", "accuracy", "r2", "log_loss", "rmse", "mae",
    "calibration_error",
]  # fmt: skip


def _cron(text: str) -> str:
    """Accept the lines that Prefect's scheduler runs."""
    from croniter import croniter  # a host that only trains need not have it

    try:
        if len(text.split()) != 5:
            raise ValueError("it needs five fields")
        if re.search(r"(?i)\b[hr]\b", text):
            raise ValueError("Prefect takes no random or hashed fields")
        croniter(text, datetime(2000, 1, 1)).get_next()
    except ValueError as error:
        raise ValueError(f"'{text}' is not a cron line ({error}). '30 2 * * *' is every day at 02:30") from None
    return text


Cron = Annotated[str, AfterValidator(_cron)]


class Schedule(Section):
    score: Cron = "0 3 * * *"
    retrain: Annotated[str, AfterValidator(lambda text: text and _cron(text))] = "0 5 * * 0"
    day: Literal["today", "yesterday"] | None = None
    timezone: Zone | None = None
    marker: Location | None = None
    allowed_lag: Delay | None = None
    retries: int | None = Field(default=None, ge=0, le=20)
    retry_seconds: NonNegativeFloat = 300
    late_days: int = Field(default=7, ge=0, le=366)
    redo_late: bool = False
    full_read_days: PositiveInt = 7
    grace: Delay = "3 hours"
    train_pool: str | None = None
    score_pool: str | None = None
    notify: str | None = None
    webhook: SecretStr | None = None

    @field_validator("marker")
    @classmethod
    def _names_a_day(cls, path: Location | None) -> Location | None:
        if path and "{date}" not in str(path):
            raise ValueError("put {date} where the day goes, such as 'ready/{date}.done'")
        return path

    @field_validator("webhook")
    @classmethod
    def _is_http(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("http://", "https://")):
            raise ValueError("it must begin with https:// or http://")
        return url


class Promotion(Section):
    mode: Literal["auto", "manual"] = "auto"
    min_rows: PositiveInt = 50
    margin: float = Field(default=0.0, gt=-1, lt=1)
    confidence: float = Field(default=0.9, ge=0, le=1)
    floors: dict[Metric, float] = {}
    segments: Columns = []
    segment_margin: NonNegativeFloat = 0.02
    beat_rules: bool = False
    refit: bool | None = None
    refresh: bool = True
    shadow: bool = False


class Report(Section):
    segments: Columns = []


class Monitor(Section):
    tolerance: PositiveFloat = 1.0
    ignore: Columns = []
    retrain: bool = False
    retrain_after_days: PositiveInt = 7


class Retention(Section):
    """What `fmpipe clean` and `daily` keep. Whatever has no key is kept for good."""

    scores: Duration | None = None
    shadow: Duration | None = None
    monitoring: Duration | None = None
    versions: NonNegativeInt | None = None
    rollbacks: NonNegativeInt | None = None
    runs: Duration | None = None
    logs: Duration | None = None
