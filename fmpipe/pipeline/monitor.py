"""Measuring the drift and quality of the scored days, and recording them in a table, MLflow, a report and alerts."""

from collections import defaultdict
from datetime import date, timedelta
from pathlib import Path

from fmpipe.evaluation.drift_baseline import Measurement
from fmpipe.inference.bundle import read_manifest
from fmpipe.job import Job, Split, Target
from fmpipe.job.days import listed
from fmpipe.job.values import seconds
from fmpipe.monitoring.monitoring_table import (
    RETRAINED,
    Entry,
    changes_and_alerts,
    entries_of,
    merged,
    read_monitoring_table,
    write_monitoring_table,
)
from fmpipe.monitoring.quality import measure_quality
from fmpipe.pipeline.notifications import notify
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.train import train
from fmpipe.registry.store import Registry
from fmpipe.registry.tracking import log_monitoring
from fmpipe.reports.monitoring import monitoring_report
from fmpipe.results import MonitorResult
from fmpipe.runtime import progress
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.scoring.score_table import day_file, read_metadata, scored_days, table_of
from fmpipe.storage import files
from fmpipe.storage.workspace import Workspace
from fmpipe.warehouse.database import Warehouse
from fmpipe.warehouse.events.loading import load_events
from fmpipe.warehouse.events.needed_rows import NeededRows
from fmpipe.warehouse.queries.kinds import kind_of

OPEN_DAYS = 90
"""For this many days after its horizon a day is measured again on every run, since its labels may still change."""


def monitor(job: Job, workspace: Workspace, as_of: date | None = None, runner: Runner = PLAIN_RUNNER) -> MonitorResult:
    """Measure the scored days, raise the alerts that are new, and retrain on them if the job says so."""
    registry = Registry(workspace, job.name)
    file, report = workspace.monitoring_table(job.name), workspace.report(job.name, "monitoring")
    with workspace.lock(f"monitoring-{job.name}"):
        before = read_monitoring_table(file)
        known = {entry.day for entry in before}
        measured, warnings = runner.step("measure-days", _measure_days, job, registry, known, as_of, runner)
        entries = merged(before, measured)
        changed, alerts = changes_and_alerts(before, entries)
        if retrain := _should_retrain(job, alerts, entries):
            newest = max(measured, key=lambda entry: entry.day)
            entries.append(Entry(measure=RETRAINED, value=1, day=newest.day, model_version=newest.model_version))
        html = monitoring_report(job.name, entries)
        report.write_text(html, encoding="utf-8")
        run_id = log_monitoring(registry, changed, html)
        if alerts:
            notify(job, runner, "alert", f"{len(alerts)} new alerts", list(map(str, alerts)))
        write_monitoring_table(file, entries)
    if retrain:
        _retrain(job, workspace, as_of, runner)
    return MonitorResult(
        days=len({entry.day for entry in entries}),
        alerts=list(map(str, alerts)),
        retrain=retrain,
        path=file,
        report=report,
        run_id=run_id,
        warnings=runner.warn(warnings),
    )


def _measure_days(
    job: Job, registry: Registry, known: set[date], as_of: date | None, runner: Runner
) -> tuple[list[Entry], list[str]]:
    """Measure the days that are new, still open, or scored again since the last run."""
    table, own_file = table_of(job, registry.workspace), registry.workspace.monitoring_table(job.name)
    days = [day for day in scored_days(table) if not as_of or day <= as_of]
    metadata = dict(zip(days, files.map_in_threads(lambda day: read_metadata(day_file(table, day)), days), strict=True))

    def is_due(day: date) -> bool:
        target = Target.model_validate_json(metadata[day]["target"])
        wait = timedelta(OPEN_DAYS, seconds(target.horizon or "0 days") + seconds(target.label_delay))
        return (
            day not in known
            or day >= days[-1] - wait
            or files.modified(day_file(table, day)) > files.modified(own_file)
        )

    by_target, entries, warnings = defaultdict[str, list[date]](list), [], []
    for day in filter(is_due, days):
        by_target[metadata[day]["target"]].append(day)
    with progress.stage("Monitoring"):
        for own_days in by_target.values():
            with registry.workspace.scratch() as scratch:
                day_files = {day: files.local_file(day_file(table, day), day_file(scratch, day)) for day in own_days}
                version = int(metadata[own_days[-1]]["model"].rpartition("/")[2])
                try:
                    quality = _quality(job, registry, version, day_files, scratch, as_of, runner)
                except (UserError, Damaged) as error:  # the scored data may lack columns that labels are made from
                    quality = {}
                    warnings.append(f"Realised quality was not measured for {listed(own_days)}: {error}")
                entries += [
                    entry
                    for day, file in day_files.items()
                    for entry in entries_of(file, day, quality.get(day, []), job.monitor)
                ]
    return entries, warnings


def _quality(
    job: Job,
    registry: Registry,
    version: int,
    day_files: dict[date, Path],
    scratch: Path,
    as_of: date | None,
    runner: Runner,
) -> dict[date, list[Measurement]]:
    """Measure days that were scored for one target, with the labels that `version`, which scored the last, defines."""
    manifest = read_manifest(runner.step("fetch-model", registry.download, registry.resolve(version), scratch))
    kind = kind_of(manifest.spec.reading(job)).with_spec(split=Split())
    warehouse = Warehouse.of(job, scratch, kind.spec)
    runner.step("load-events", load_events, warehouse, kind, as_of, NeededRows(min(day_files)))
    return measure_quality(warehouse, kind, manifest.objective, day_files)


def _should_retrain(job: Job, alerts: list[Entry], entries: list[Entry]) -> bool:
    if not (job.monitor.retrain and alerts):
        return False
    too_recent = max(entry.day for entry in entries) - timedelta(job.monitor.retrain_after_days)
    return not any(entry.measure == RETRAINED and entry.day > too_recent for entry in entries)


def _retrain(job: Job, workspace: Workspace, as_of: date | None, runner: Runner) -> None:
    """Under `fmpipe serve`, training has a deployment of its own, which may run on a GPU worker."""
    if runner.deployed:
        runner.start_deployment(f"retrain/{job.name}")
    else:
        train(job, workspace, as_of, runner)
        promote(job, workspace, as_of, runner=runner)
