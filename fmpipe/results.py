"""What commands return, and which of two metrics is better."""

import pkgutil
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, SerializeAsAny

from fmpipe.storage.locations import Location

Metrics = dict[str, float]

RELATIVE_LOSS = "relative_loss"
"""The criterion of several targets together: the mean of their errors, each as a share of a constant's."""


class Result(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)  # a command needs few of these classes

    def _repr_html_(self) -> str | None:
        """Show the result in a notebook. The function is named as text, since reports build on this module."""
        return pkgutil.resolve_name("fmpipe.reports.notebook:as_html")(self)


class Rows(Result):
    train: int
    valid: int
    test: int


class SplitMetrics(Result):
    valid: Metrics
    test: Metrics


class Seconds(Result):
    features: float
    fit: float
    total: float


class Learned(BaseModel):
    """What the model that scores has learned from."""

    refit: bool = False
    """Whether that is every complete label. The metrics are those of the validated model in any case."""
    rows: int = 0
    until: date | None = None
    """The day of its newest label."""
    half_life: int | None = None
    """In days, or None if old labels count as much as new ones."""
    follows_level: bool = False

    def shows_a_change_since(self, validated: "Learned") -> bool:
        """Whether its labels fade within a month, and faster than the validated model's."""
        return self.half_life is not None and self.half_life < min(validated.half_life or 30, 30)


Direction = Literal["raises", "lowers", "mixed"]


class InputEffect(Result):
    name: str
    column: str
    effect: float
    """By how much it moves a prediction, on average."""
    direction: Direction | None
    """What a larger value does to the prediction. None for categories, histories and several classes."""


class TargetResult(Result):
    """How well one target is predicted, and from what."""

    metrics: SplitMetrics
    baseline: SplitMetrics
    """The metrics of a constant prediction: the training labels' mean, or their class shares."""
    rules: dict[str, SplitMetrics] = {}
    """The metrics of each one-line rule, calibrated on the training split."""
    blend: dict[str, float] = {}
    """The weights of the members that are stored: `network`, `trees` and `rule`."""
    loss: str = ""
    """What training minimised: `log_loss`, `squared`, `tweedie` or `softmax`."""
    importance: dict[str, float]
    """Per column, how much worse the validation criterion is without it."""
    inputs: list[InputEffect] = []
    """The single inputs, the one with the largest effect first."""


class TrainResult(TargetResult):
    version: int | None
    """None in a trial on a sample, which registers nothing."""
    model: str
    run_id: str
    rows: Rows
    targets: dict[str, TargetResult] = {}
    """Of a job with several. The figures beside it are then those of all together."""
    epochs: float
    learned: Learned
    seconds: Seconds
    report: Path
    unchecked: list[str] = []
    """The features that cannot be checked for leaks: from side tables, fixed attributes or a table without times."""
    warnings: list[str]


class PromoteResult(Result):
    promoted: bool
    champion: int | None
    challenger: int | None
    reason: str
    rows: int = 0
    metrics: dict[str, Metrics] = {}
    """By model: `challenger`, and `champion` or `constant`."""
    evidence: dict[str, Any] = {}
    """The gain in the criterion, its interval and confidence over resampled entities, and the rules applied."""
    learned: Learned | None = None
    """Of a challenger that was promoted."""
    warnings: list[str] = []


class ScoreResult(Result):
    rows: int
    dates: list[date]
    version: int
    path: Location
    """The table's folder: a `Path`, or in S3 its URL as a `str`."""
    published: str | None = None
    """The table that `output.publish` names, which has the same scores."""
    warnings: list[str]


class RunResult(Result):
    train: TrainResult
    promote: PromoteResult
    score: ScoreResult


class FieldSummary(Result):
    name: str
    kind: str
    size: int
    in_query: bool
    in_history: bool


class TableSummary(Result):
    name: str
    kind: str
    rows: int
    match_rate: float
    """The share of the labelled queries whose key the table has. For labels: whose entity the events have."""
    first_day: date | None
    last_day: date | None


class CheckResult(Result):
    name: str
    events: int
    pending: int
    entities: int
    first_day: date | None
    last_day: date | None
    valid_from: datetime | None
    test_from: datetime | None
    rows: Rows
    fields: list[FieldSummary]
    summaries: int
    related: list[TableSummary] = []
    unchecked: list[str] = []
    """The features that cannot be checked for leaks: from side tables, fixed attributes or a table without times."""
    leaks: list[str] = []
    """The features that alone predict the label almost perfectly."""
    read_whole: str | None = None
    """Why `daily` reads all events every morning, or None if it reads only what is new."""
    warnings: list[str]


class JobFileResult(Result):
    name: str
    environments: list[str]
    """Those that were checked, besides the job without any."""
    warnings: list[str]


class Failure(Result):
    error: str
    exit_status: int


class JobsResult(Result):
    jobs: dict[str, SerializeAsAny[Result]]
    """By the job's name or, if it cannot be read, by its file."""


class InitResult(Result):
    path: Path
    toml: str
    rows: Rows
    warnings: list[str]


class OpenAlert(Result):
    """A measure that is above its limit on its newest day, and has been since `first_day`."""

    measure: str
    column: str
    value: float
    limit: float
    first_day: date
    last_day: date


class HeldDay(Result):
    """One cause for which a day was not published at once."""

    day: date
    table: str
    column: str
    reason: str
    outcome: Literal["waiting", "held", "released", "mended", "published"]
    """`published` is a day that went out in spite of it, and that nobody released."""

    @property
    def is_open(self) -> bool:
        return self.outcome in ("waiting", "held")


class StatusResult(Result):
    name: str
    champion: int | None
    challenger: int | None
    last_scored: date | None
    gaps: list[date]
    """The days between the first and the last whose scores are missing or damaged."""
    due: date
    """The newest day that the schedule should have scored by now."""
    overdue: bool
    held: list[HeldDay] = []
    """The causes of the days that are still held."""
    open_alerts: list[OpenAlert] = []
    warnings: list[str] = []


class MonitorResult(Result):
    days: int
    alerts: list[str]
    """The alerts that no earlier run has raised."""
    open_alerts: list[OpenAlert] = []
    held: list[HeldDay] = []
    retrain: bool
    """Whether the alerts started a retraining."""
    path: Path
    report: Path
    run_id: str
    warnings: list[str]


class CleanResult(Result):
    """What was removed, or in a dry run would be."""

    dry_run: bool
    scores: list[date]
    shadow: list[date]
    monitoring: list[date]
    versions: list[int]
    mlflow_runs: list[str]
    prefect_runs: list[str]
    logs: list[Path]
    published: str | None = None
    """The published table, if days were removed from it."""


class ForgetResult(Result):
    rows: int
    files: list[Location]
    """The score files that held the entity, and were written again without it."""
    versions: list[int]
    """The model versions that may have learned from the entity."""
    published: str | None = None
    warnings: list[str]


class RecordResult(Result):
    changes: dict[str, int]
    """By table, how many keys were new, changed or gone."""


class UnscoreResult(Result):
    dates: list[date]
    """The days that the Parquet table or the published one had."""
    path: Location
    published: str | None


class DailyResult(ScoreResult):
    late: list[date]
    """Scored days whose data has changed since."""
    monitor: MonitorResult | None
    clean: CleanResult | None = None


class LeaderboardRow(Result):
    """One model's line of a leaderboard. Intervals hold 95%, from resampled entities."""

    model: str
    run_id: str
    metrics: SplitMetrics
    intervals: dict[str, dict[str, tuple[float, float]]]
    """By split, then by metric."""
    parameters: int
    epochs: float
    fit_seconds: float
    rows_per_second: float


class CompareResult(Result):
    winner: str
    version: int
    run_id: str
    rows: Rows
    leaderboard: list[LeaderboardRow]
    """The best by validation first."""
    rules: dict[str, SplitMetrics] = {}
    failed: dict[str, str]
    """What went wrong, by model."""
    warnings: list[str]


class Rival(Result):
    """Someone else's scores, and the model's, on the rows that both have."""

    rows: int
    metrics: Metrics
    model: Metrics
    compared_by: str | None = None
    """The criterion or, if their scores are no probabilities, the AUC."""
    gain_interval: tuple[float, float] | None = None
    """Of the share by which the model is better in that."""


class Fold(Result):
    """A model that was trained as of `first_day`, on the period that follows."""

    first_day: date
    last_day: date
    rows: int
    metrics: Metrics
    intervals: dict[str, tuple[float, float]]
    """They hold 95%, from resampled entities."""
    rules: dict[str, Metrics]
    against: Rival | None = None
    later: list[float]
    """The same model's criterion on each of the later periods."""


class BacktestResult(Result):
    criterion: str
    folds: list[Fold]
    targets: dict[str, list[Fold]] = {}
    """Of a job with several. `folds` then has their relative loss."""
    report: Path
    predictions: Path
    warnings: list[str]


class Effect(Result):
    """The mean outcome of those who were treated, and of their like who were left alone."""

    treated: float
    control: float
    difference: float
    low: float
    high: float
    """With `low`, the difference's 95% interval, by entity."""
    treated_rows: int
    control_rows: int


class EffectByScore(Effect):
    tenth: int
    """Of the compared rows, from 1 for the highest scores."""
    lowest_score: float
    highest_score: float


class EffectBySegment(Effect):
    column: str
    value: str


class TargetEffect(Result):
    verdict: str
    overall: Effect
    by_score: list[EffectByScore]
    by_segment: list[EffectBySegment]


class EffectResult(TargetEffect):
    targets: dict[str, TargetEffect] = {}
    """Of a job with several. The figures beside it are those of the first."""
    report: Path
    warnings: list[str]


class TuneResult(Result):
    model: str
    completed: int
    pruned: int
    failed: int
    """Like `completed` and `pruned`, it includes the trials of earlier runs."""
    loss: float
    """The winner's validation log loss or RMSE, or 1 - AUC."""
    settings: dict[str, dict[str, Any]]
    toml: str
    warnings: list[str]


class ModelEntry(Result):
    name: str
    about: str
    settings: dict[str, Any]


class ModelsResult(Result):
    models: list[ModelEntry]


class ServeResult(Result):
    prefect: str
    mlflow: str | None
    deployments: list[str]
    warnings: list[str]


_HIGHER_IS_BETTER = ("auc", "group_auc", "ndcg", "recall", "map", "coverage", "accuracy", "r2")


def as_loss(metric: str, value: Any) -> Any:
    """Return a metric's value, or an array of them, with the sign under which lower is better."""
    return -value if metric in _HIGHER_IS_BETTER else value


def gain(metric: str, ours: Any, theirs: Any) -> Any:
    """Return by what share of the rival's value ours is better."""
    return as_loss(metric, theirs - ours) / (abs(theirs) + 1e-12 * (theirs == 0))


def best_of(metric: str, rivals: dict[str, dict[str, float]]) -> str | None:
    return min(rivals, key=lambda name: as_loss(metric, rivals[name][metric]), default=None)
