"""Drift and realised quality of the scored days, into a table, MLflow, a report and alerts."""

from datetime import date, timedelta
from pathlib import Path

from prefect import flow
from prefect.deployments import run_deployment
from prefect.runtime import deployment

from fmpipe.flows.care import notify
from fmpipe.flows.promotion import promote
from fmpipe.flows.stages import fetch_model, load_events, stage, warn
from fmpipe.flows.training import train
from fmpipe.inference.bundle import read_manifest
from fmpipe.job import Job, Split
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
from fmpipe.registry.store import Registry
from fmpipe.registry.tracking import log_monitoring
from fmpipe.reports.monitoring import monitoring_report
from fmpipe.results import MonitorResult
from fmpipe.runtime import progress
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.score_table import day_file, on_disk, scored_days, table_of
from fmpipe.storage.workspace import Workspace
from fmpipe.warehouse.database import Warehouse
from fmpipe.warehouse.events.needed_rows import NeededRows

OPEN_DAYS = 90
"""For this many days after its horizon a day is measured again on every run, since its labels may still change."""


@flow(name="monitor", flow_run_name="monitor {job.name}", persist_result=False)
def monitor(job: Job, workspace: Path, as_of: date | None = None) -> MonitorResult:
    """Measure the scored days, raise the alerts that are new, and retrain on them if the job says so."""
    registry = Registry(Workspace(workspace), job.name)
    file, report = registry.workspace.monitoring_table(job.name), registry.workspace.report(job.name, "monitoring")
    with registry.workspace.lock(f"monitoring-{job.name}"):
        before = read_monitoring_table(file)
        measured, warnings = measure_days(job, registry, {entry.day for entry in before}, as_of)
        entries = merged(before, measured)
        changed, alerts = changes_and_alerts(before, entries)
        if retrain := _should_retrain(job, alerts, entries):
            newest = max(measured, key=lambda entry: entry.day)
            entries.append(Entry(measure=RETRAINED, value=1, day=newest.day, model_version=newest.model_version))
        html = monitoring_report(job.name, entries)
        report.write_text(html, encoding="utf-8")
        run_id = log_monitoring(registry, changed, html)
        if alerts:
            notify(job, "alert", f"{len(alerts)} new alerts", list(map(str, alerts)))
        write_monitoring_table(file, entries)
    if retrain:
        _retrain(job, workspace, as_of)
    count = len({entry.day for entry in entries})
    return MonitorResult(
        days=count,
        alerts=list(map(str, alerts)),
        retrain=retrain,
        path=file,
        report=report,
        run_id=run_id,
        warnings=warn(warnings),
    )


@stage
def measure_days(job: Job, registry: Registry, known: set[date], as_of: date | None) -> tuple[list[Entry], list[str]]:
    """The days that are new, still open, or scored again since the last run. Labels follow the champion's target."""
    table, monitoring_table = table_of(job, registry.workspace), registry.workspace.monitoring_table(job.name)
    days = [day for day in scored_days(table) if not as_of or day <= as_of]
    with registry.workspace.scratch() as scratch, progress.stage("Monitoring"):
        manifest = read_manifest(fetch_model(registry, registry.resolve(None), scratch))
        spec = manifest.spec.reading(job).model_copy(update={"split": Split()})
        target = spec.target
        wait = timedelta(OPEN_DAYS, seconds(target.horizon or "0 days") + seconds(target.label_delay))
        days = [
            day
            for day in days
            if day not in known
            or day >= days[-1] - wait
            or day_file(table, day).stat().st_mtime > monitoring_table.stat().st_mtime
        ]
        warehouse, local = Warehouse.of(job, scratch, spec), on_disk(table, days, scratch / "scores")
        try:
            load_events(warehouse, spec, as_of, NeededRows(min(days, default=None)))
            quality, warnings = measure_quality(warehouse, spec, manifest.objective, local, days), []
        except UserError as error:  # the data that is scored need not have all that labels are made from
            quality, warnings = {}, [f"Realised quality was not measured: {error}"]
        entries = [entry for day in days for entry in entries_of(local, day, quality.get(day, []), job.monitor)]
    return entries, warnings


def _should_retrain(job: Job, alerts: list[Entry], entries: list[Entry]) -> bool:
    if not (job.monitor.retrain and alerts):
        return False
    rested = max(entry.day for entry in entries) - timedelta(job.monitor.retrain_after_days)
    return not any(entry.measure == RETRAINED and entry.day > rested for entry in entries)


def _retrain(job: Job, workspace: Path, as_of: date | None) -> None:
    """Under `fmpipe serve` training has a deployment of its own, perhaps on a GPU worker."""
    if deployment.id:
        run_deployment(f"retrain/{job.name}", timeout=0, as_subflow=False)
    else:
        train(job, workspace, as_of)
        promote(job, workspace, as_of)
