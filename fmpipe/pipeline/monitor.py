"""Measuring the drift and quality of the scored days, and recording them in a table, MLflow, a report and alerts."""

from collections import defaultdict
from datetime import date, timedelta
from pathlib import Path

from fmpipe.evaluation.drift_baseline import Measurement
from fmpipe.inference.bundle import read_manifest
from fmpipe.job import Job, Split, Target
from fmpipe.job.days import kept_days, listed
from fmpipe.job.values import seconds
from fmpipe.monitoring.monitoring_table import (
    RETRAINED,
    Entry,
    changes_and_alerts,
    entries_of,
    merged,
    open_alerts,
    read_monitoring_table,
    write_monitoring_table,
)
from fmpipe.monitoring.quality import measure_quality
from fmpipe.pipeline.notifications import alert, send_alerts
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.questions import stored_spec
from fmpipe.pipeline.run_log import logged
from fmpipe.pipeline.train import train
from fmpipe.registry.store import Registry
from fmpipe.registry.tracking import log_monitoring
from fmpipe.reports import views
from fmpipe.reports.monitoring import monitoring_report
from fmpipe.results import MonitorResult
from fmpipe.runtime import progress
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.scoring.score_table import damaged_days, day_file, readable_metadata, scored_days, table_of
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
        html = monitoring_report(job.name, entries)
        report.write_text(html, encoding="utf-8")
        run_id, still_open = log_monitoring(registry, entries, changed, html), open_alerts(entries)
        for each in still_open:
            runner.flag(views.open_alert_line(each))
        if alerts:
            alert(job, workspace, runner, f"{len(alerts)} new alerts", list(map(str, alerts)))
        else:
            send_alerts(job, workspace, runner)
        write_monitoring_table(file, entries)
    if retrain := _should_retrain(job, alerts, entries):
        _retrain(job, workspace, max(entries, key=lambda entry: entry.day), as_of, runner)
    result = MonitorResult(
        days=len({entry.day for entry in entries}),
        alerts=list(map(str, alerts)),
        open_alerts=still_open,
        retrain=retrain,
        path=file,
        report=report,
        run_id=run_id,
        warnings=runner.warn(warnings),
    )
    return logged(runner, result)


def _measure_days(
    job: Job, registry: Registry, known: set[date], as_of: date | None, runner: Runner
) -> tuple[list[Entry], list[str]]:
    """Measure the days that are new, still open, or scored again since the last run."""
    table, own_file = table_of(job, registry.workspace), registry.workspace.monitoring_table(job.name)
    days = [day for day in scored_days(table) if not as_of or day <= as_of]
    days = kept_days(days, days, job.retention.monitoring)
    metadata = readable_metadata(table, days)

    def is_due(day: date) -> bool:
        target = Target.model_validate_json(metadata[day]["target"])
        wait = timedelta(OPEN_DAYS, seconds(target.horizon or "0 days") + seconds(target.label_delay))
        return (
            day not in known
            or day >= days[-1] - wait
            or files.modified(day_file(table, day)) > files.modified(own_file)
        )

    due = list(filter(is_due, metadata))
    damaged = damaged_days(table, [day for day in days if day in due or day not in metadata])
    by_target, entries, warnings = defaultdict[str, list[date]](list), [], list(damaged.values())
    for day in (day for day in due if day not in damaged):
        by_target[metadata[day]["target"]].append(day)
    with progress.stage("Monitoring"):
        for own_days in by_target.values():
            with registry.workspace.scratch() as scratch:
                day_files = {day: files.local_file(day_file(table, day), day_file(scratch, day)) for day in own_days}
                try:
                    version = _version_for(registry, [metadata[day] for day in own_days])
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


def _version_for(registry: Registry, metadata: list[dict[str, str]]) -> int:
    """Return a version with the target of these days: the last that scored one and still exists, or the champion."""
    scorers = list(dict.fromkeys(int(each["model"].rpartition("/")[2]) for each in reversed(metadata)))
    if version := next(filter(registry.exists, scorers), None):
        return version
    champion = registry.resolve(None)
    if stored_spec(registry, champion).target != Target.model_validate_json(metadata[0]["target"]):
        raise UserError(f"version {scorers[0]} has been deleted, and the champion has another target.")
    return champion


def _quality(
    job: Job,
    registry: Registry,
    version: int,
    day_files: dict[date, Path],
    scratch: Path,
    as_of: date | None,
    runner: Runner,
) -> dict[date, list[Measurement]]:
    """Measure days that were scored for one target, with the labels that `version` defines."""
    manifest = read_manifest(runner.step("fetch-model", registry.download, version, scratch))
    kind = kind_of(manifest.spec.reading(job)).with_spec(split=Split())
    warehouse = Warehouse.of(job, scratch, kind.spec)
    runner.step("load-events", load_events, warehouse, kind, as_of, NeededRows(min(day_files)))
    return measure_quality(warehouse, kind, manifest.objective, day_files)


def _should_retrain(job: Job, alerts: list[Entry], entries: list[Entry]) -> bool:
    """Whether there are alerts that are new, or open and not yet answered, and no retraining lies too near."""
    retrained = max((entry.day for entry in entries if entry.measure == RETRAINED), default=date.min)
    if not (job.monitor.retrain and (alerts or any(each.last_day > retrained for each in open_alerts(entries)))):
        return False
    return retrained <= max(entry.day for entry in entries) - timedelta(job.monitor.retrain_after_days)


def _retrain(job: Job, workspace: Workspace, newest: Entry, as_of: date | None, runner: Runner) -> None:
    """Retrain, and then record that. Under `fmpipe serve`, training has a deployment that may run on a GPU worker."""
    if runner.deployed:
        runner.start_deployment(f"retrain/{job.name}")
    else:
        promote(job, workspace, as_of, runner=runner, version=train(job, workspace, as_of, runner).version)
    done = Entry(measure=RETRAINED, value=1, day=newest.day, model_version=newest.model_version)
    with workspace.lock(f"monitoring-{job.name}"):
        file = workspace.monitoring_table(job.name)
        write_monitoring_table(file, [*read_monitoring_table(file), done])
