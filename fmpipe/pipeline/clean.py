"""Removing what `[retention]` does not keep."""

import os
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from fmpipe.guards.memory import Memory
from fmpipe.job import Job
from fmpipe.job.days import kept_days
from fmpipe.job.values import seconds
from fmpipe.pipeline.shared_scores import claimed_table
from fmpipe.registry.retention import Expired, find_expired, remove
from fmpipe.registry.store import Registry
from fmpipe.reports.views import logged
from fmpipe.results import CleanResult
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.scoring.monitoring_table import read_monitoring_table, write_monitoring_table
from fmpipe.scoring.published_table import remove_published
from fmpipe.scoring.score_table import day_file, scored_days, table_of
from fmpipe.storage import files
from fmpipe.storage.locations import Location
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.sinks.opening import place_of


def clean(job: Job, workspace: Workspace, dry_run: bool = False, runner: Runner = PLAIN_RUNNER) -> CleanResult:
    """Remove old scores, versions, runs and logs. With `dry_run`, only list them."""
    keep, published = job.retention, None
    table = table_of(job, workspace) if dry_run or not keep.scores else claimed_table(job, workspace)
    with workspace.lock(f"daily-{job.name}"):
        stored = scored_days(table)
        if job.output.publish and not dry_run and (old := _expired(stored, stored, keep.scores)):
            remove_published(job, workspace, old)  # first, so that no published day is left without its record
            published = place_of(job)
        scores = _clean_table(table, stored, keep.scores, dry_run)
        shadow = _clean_table(workspace.shadow(job.name), stored, keep.shadow, dry_run)
    with workspace.lock(f"monitoring-{job.name}"):
        monitoring = _clean_monitoring(workspace.monitoring_table(job.name), keep.monitoring, dry_run)
        expired = runner.step("clean-registry", _clean_registry, job, workspace, dry_run)
    if monitoring and not dry_run:
        with Memory.changing(workspace, job.name) as memory:
            memory.drop_days(lambda day: day <= max(monitoring))
    flow_runs = runner.runs_before(job.name, workspace.root, moment) if (moment := _ago(keep.runs)) else []
    if not dry_run:
        runner.delete_runs(flow_runs)
    result = CleanResult(
        dry_run=dry_run,
        scores=scores,
        shadow=shadow,
        monitoring=monitoring,
        versions=expired.versions,
        mlflow_runs=expired.runs,
        prefect_runs=flow_runs,
        logs=_clean_logs(workspace, _ago(keep.logs), dry_run),
        published=published,
    )
    return logged(runner, result)


def _clean_table(table: Location, scored: list[date], duration: str | None, dry_run: bool) -> list[date]:
    """Remove the oldest day first, so that a run which is killed leaves no gap for `daily` to fill."""
    old = _expired(scored_days(table), scored, duration)
    for day in [] if dry_run else old:
        files.remove(day_file(table, day))
    return old


def _expired(days: list[date], scored: list[date], duration: str | None) -> list[date]:
    return sorted(set(days) - set(kept_days(days, [*scored, *days], duration)))


def _clean_monitoring(file: Path, duration: str | None, dry_run: bool) -> list[date]:
    entries = read_monitoring_table(file) if duration else []
    days = sorted({entry.day for entry in entries})
    if (old := set(days) - set(kept_days(days, days, duration))) and not dry_run:
        write_monitoring_table(file, [entry for entry in entries if entry.day not in old])
    return sorted(old)


def _clean_registry(job: Job, workspace: Workspace, dry_run: bool) -> Expired:
    registry, keep = Registry(workspace, job.name), job.retention
    if keep.versions is None and not keep.runs:
        return Expired([], [])
    expired = find_expired(registry, keep, _ago(keep.runs))
    if dry_run or not (expired.versions or expired.runs):  # without waiting for a promotion
        return expired
    with workspace.lock(f"promotion-{job.name}"), workspace.lock(f"registry-{job.name}"):
        expired = find_expired(registry, keep, _ago(keep.runs))
        for version in expired.versions:
            workspace.report(job.name, f"version-{version}").unlink(missing_ok=True)
        remove(registry, expired)
    return expired


def _clean_logs(workspace: Workspace, before: datetime | None, dry_run: bool) -> list[Path]:
    """Empty the servers' logs that were last written before then. A server may still have its file open."""
    logs = sorted((workspace.root / "logs").glob("*.log"))
    old = [file for file in logs if before and files.size(file) and files.modified(file) < before]
    for file in [] if dry_run else old:
        os.truncate(file, 0)
    return old


def _ago(duration: str | None) -> datetime | None:
    return datetime.now(UTC) - timedelta(seconds=seconds(duration)) if duration else None
