"""Scoring days with a registered version, and publishing them."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date

from fmpipe.inference.bundle import Bundle
from fmpipe.job import Job
from fmpipe.pipeline.prepare import open_warehouse
from fmpipe.registry.store import Registry
from fmpipe.results import ScoreResult
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.scoring.days import check_dated, days_to_score, in_sample_warnings, stale_warnings
from fmpipe.scoring.publishing import publish_days
from fmpipe.scoring.score_table import table_of
from fmpipe.scoring.scorer import Scorer, load_scorer
from fmpipe.storage.locations import Location
from fmpipe.storage.workspace import Workspace


def score(
    job: Job,
    workspace: Workspace,
    first: date | None = None,
    last: date | None = None,
    version: int | None = None,
    as_of: date | None = None,
    runner: Runner = PLAIN_RUNNER,
) -> ScoreResult:
    """Score the days from `first` to `last` with `version`; by default the newest day, with the champion."""
    registry = Registry(workspace, job.name)
    with open_scorer(job, registry, registry.resolve(version), first, as_of, runner) as scorer:
        kind = scorer.kind
        check_dated(kind, first)
        first = first or (as_of if kind.days_ahead else None)
        days = days_to_score(first, last, kind, scorer.log) if kind.has_days else []
        scored = publish(job, scorer, days, table_of(job, workspace))
    warnings = scored.warnings + ([] if version else score_in_shadow(job, registry, scored, as_of, runner))
    return scored.model_copy(update={"warnings": runner.warn(warnings)})


@contextmanager
def open_scorer(
    job: Job, registry: Registry, version: int, first: date | None, as_of: date | None, runner: Runner
) -> Iterator[Scorer]:
    """Fetch a version, and load the job's events for the days from `first` on, or by default for the newest day."""
    with registry.workspace.scratch() as scratch:
        bundle = Bundle.load(runner.step("fetch-model", registry.download, version, scratch), job.train.scoring_device)
        spec = bundle.manifest.spec.reading(job)
        with open_warehouse(job, scratch, spec, runner) as warehouse:
            yield load_scorer(bundle, version, spec, warehouse, first, as_of, runner=runner)


def publish(job: Job, scorer: Scorer, days: list[date], table: Location) -> ScoreResult:
    """Write the scores of `days` into `table`. A table without times has no days, and is written whole."""
    assert scorer.version is not None
    rows = publish_days(scorer, days if scorer.kind.has_days else None, table, job.name)
    warnings = scorer.log.warnings + stale_warnings(days, scorer.log)
    warnings += in_sample_warnings(days, scorer.bundle.manifest.spec, scorer.version)
    return ScoreResult(rows=rows, dates=days, version=scorer.version, path=table, warnings=warnings)


def score_in_shadow(job: Job, registry: Registry, scored: ScoreResult, as_of: date | None, runner: Runner) -> list[str]:
    """With `promotion.shadow`, score the same days with the challenger. Return any failure as a warning."""
    if not (job.promotion.shadow and (scored.dates or scored.rows) and (version := registry.distinct_challenger())):
        return []
    try:
        with open_scorer(job, registry, version, min(scored.dates, default=None), as_of, runner) as scorer:
            publish(job, scorer, scored.dates, registry.workspace.shadow(job.name))
    except Exception as error:
        return [f"Shadow scoring with version {version} failed: {error}"]
    return []
