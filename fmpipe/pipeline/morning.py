"""Scoring days with a registered version, and publishing them. `score` and `daily` differ only in their policy."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, partial

from fmpipe.evaluation.drift_baseline import DriftBaseline
from fmpipe.guards.guards import Guards
from fmpipe.guards.memory import Memory
from fmpipe.inference.bundle import Bundle
from fmpipe.job import Job
from fmpipe.job.days import listed, today
from fmpipe.pipeline.bad_rows import save_bad_rows
from fmpipe.pipeline.questions import name_of, question_warnings
from fmpipe.queries.task import Task
from fmpipe.registry.store import CHAMPION, Registry
from fmpipe.reports.views import logged
from fmpipe.results import ScoreResult
from fmpipe.runtime.errors import MissingColumn
from fmpipe.runtime.runner import Runner
from fmpipe.scoring.days import in_sample_warnings, stale_warnings
from fmpipe.scoring.holds import Decisions
from fmpipe.scoring.published_table import publish_scores
from fmpipe.scoring.publishing import publish_days
from fmpipe.scoring.scorer import Scorer
from fmpipe.session import Session
from fmpipe.storage.locations import Location
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.sinks.opening import place_of
from fmpipe.tasks import task_of


class Policy(ABC):
    """Which days a morning scores."""

    is_guarded = True

    @abstractmethod
    def plan(self, morning: "Morning") -> tuple[date | None, date | None]:
        """Return the first day that may be scored, by default the newest, and the first to compare with its scores."""

    @abstractmethod
    def decide(self, morning: "Morning", scorer: Scorer) -> Decisions: ...

    def while_reading(self) -> AbstractContextManager[None]:
        return nullcontext()


@dataclass(frozen=True)
class Morning:
    """One version's scoring into one table."""

    session: Session
    job: Job
    registry: Registry
    version: int
    table: Location
    as_of: date | None

    @cached_property
    def bundle(self) -> Bundle:
        folder = self.session.runner.step(
            "fetch-model", self.registry.download, self.version, self.session.new_folder()
        )
        return Bundle.load(folder, self.job.train.scoring_device)

    @cached_property
    def task(self) -> Task:
        """As the model reads the job's tables."""
        return task_of(self.bundle.manifest.spec.reading(self.job).for_scoring())

    @property
    def today(self) -> date:
        return today(self.job, self.session.runner.scheduled_time)

    def guards(self, scorer: Scorer, days: list[date]) -> Guards:
        assert self.bundle.folder is not None
        trained, memory = (
            DriftBaseline.load(self.bundle.folder).tables,
            Memory.load(self.registry.workspace, self.job.name),
        )
        return Guards(self.bundle.manifest, scorer.task, scorer.log, trained, memory, days)

    def score(self, policy: Policy) -> tuple[ScoreResult, Decisions]:
        """Write the days that the policy finds ready. Return the result, and what became of all days."""
        runner, is_champion = self.session.runner, self.registry.aliases().get(CHAMPION) == self.version
        with ExitStack() as stack:
            with _naming_the_model(self.version, is_champion):
                first, compared_from = policy.plan(self)
                with policy.while_reading():
                    opened = Scorer.open(
                        self.session,
                        self.bundle,
                        self.version,
                        self.task.spec,
                        first,
                        self.as_of,
                        compared_from,
                        guarded=policy.is_guarded,
                    )
                    scorer = stack.enter_context(opened)
            log = scorer.log
            runner.log(f"Version {self.version} reads {log.events:,} events, the newest of {log.last_day}.")
            warnings = question_warnings(self.job, self.task.spec, self.version, is_champion) + log.warnings
            warnings += save_bad_rows(log, self.registry.workspace, self.job.name)
            decisions = policy.decide(self, scorer)
            ready, accepts = (
                decisions.ready if self.task.has_days else None,
                partial(decisions.accepts, self.table, self.version),
            )
            rows, decisions.failed = publish_days(scorer, ready, self.table, self.job.name, accepts)
        if decisions.guards:
            with Memory.changing(self.registry.workspace, self.job.name) as memory:
                decisions.remember(memory)
        days = decisions.published
        warnings += stale_warnings(days, log) + in_sample_warnings(days, self.bundle.manifest.spec, self.version)
        result = ScoreResult(rows=rows, dates=days, version=self.version, path=self.table, warnings=warnings)
        return logged(runner, result) if days or rows else result, decisions

    def score_in_shadow(self, scored: ScoreResult) -> list[str]:
        """With `promotion.shadow`, score the same days with the challenger. Return any failure as a warning."""
        job, registry = self.job, self.registry
        if not (job.promotion.shadow and (scored.dates or scored.rows) and (version := registry.distinct_challenger())):
            return []
        try:
            shadow = replace(self, version=version, table=registry.workspace.shadow(job.name))
            shadow.score(_SameDays(scored.dates))[1].raise_unless_complete()
        except Exception as error:
            return [f"Shadow scoring with version {version} failed: {error}"]
        return []


@dataclass(frozen=True)
class _SameDays(Policy):
    days: list[date]

    is_guarded = False

    def plan(self, morning: Morning) -> tuple[date | None, date | None]:
        return min(self.days, default=None), None

    def decide(self, morning: Morning, scorer: Scorer) -> Decisions:
        return Decisions(ready=self.days)


def update_published_table(job: Job, workspace: Workspace, runner: Runner, take_over: bool = False) -> str | None:
    """Bring the table that `output.publish` names up to date, and return where it is."""
    if not job.output.publish:
        return None
    if days := runner.step("publish-scores", publish_scores, job, workspace, take_over):
        runner.log(f"Published {listed(sorted(filter(None, days))) or 'the scores'} to {place_of(job)}.")
    return place_of(job)


@contextmanager
def _naming_the_model(version: int, is_champion: bool) -> Iterator[None]:
    """Say that it is the model which needs a missing column, since the job file may not name it."""
    try:
        yield
    except MissingColumn as error:
        raise MissingColumn(
            f"{name_of(version, is_champion)} needs the column '{error.column}': a model reads what it was trained "
            "on, whatever the job file says today. If the column was renamed, set "
            f'{error.rename_key} = {{ NEW_NAME = "{error.column}" }}. {error}',
            error.column,
        ) from None
