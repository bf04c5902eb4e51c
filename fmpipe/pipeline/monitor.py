"""Recording the drift and quality of the scored days in a table, MLflow, a report and alerts."""

from contextlib import suppress
from datetime import date, timedelta

from fmpipe.events.store import EventStore
from fmpipe.guards.memory import Memory
from fmpipe.job import Job
from fmpipe.pipeline.measure import measure_days
from fmpipe.pipeline.notifications import alert, send_alerts
from fmpipe.pipeline.questions import changed_keys, stored_spec
from fmpipe.registry.store import Registry
from fmpipe.registry.tracking import log_monitoring
from fmpipe.reports.monitoring import monitoring_report
from fmpipe.reports.shared_parts import (
    open_alert_line,
)
from fmpipe.reports.views import logged
from fmpipe.results import MonitorResult
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.scoring.monitoring_table import (
    OTHER_QUESTION,
    RETRAINED,
    Entry,
    changes_and_alerts,
    merged,
    open_alerts,
    question_entries,
    read_monitoring_table,
    write_monitoring_table,
)
from fmpipe.session import Session
from fmpipe.storage.workspace import Workspace


def monitor(
    job: Job,
    workspace: Workspace,
    as_of: date | None = None,
    runner: Runner = PLAIN_RUNNER,
    store: EventStore | None = None,
) -> MonitorResult:
    """Measure the scored days, raise the alerts that are new, and retrain on them if the job says so."""
    registry = Registry(workspace, job.name)
    file, report = workspace.monitoring_table(job.name), workspace.report(job.name, "monitoring")
    with workspace.lock(f"monitoring-{job.name}"), Session.of_job(job, workspace, runner, store) as session:
        before = read_monitoring_table(file)
        measured = runner.step("measure-days", measure_days, session, job, registry, before, as_of)
        entries = merged(before, measured.entries)
        entries = merged(entries, question_entries(entries, _changed_keys(job, registry)))
        changed, alerts = changes_and_alerts(before, entries)
        memory = Memory.load(workspace, job.name)
        html = monitoring_report(job.name, entries, memory.held)
        report.write_text(html, encoding="utf-8")
        run_id, still_open = log_monitoring(registry, entries, changed, html), open_alerts(entries)
        for each in still_open:
            runner.flag(open_alert_line(each))
        if alerts:
            alert(job, workspace, runner, f"{len(alerts)} new alerts", list(map(str, alerts)))
        else:
            send_alerts(job, workspace, runner)
        write_monitoring_table(file, entries)
        measured.remember(entries)
    if retrain := _should_retrain(job, alerts, entries):
        _retrain(job, workspace, max(entries, key=lambda entry: entry.day), as_of, runner)
    result = MonitorResult(
        days=len({entry.day for entry in entries}),
        alerts=list(map(str, alerts)),
        open_alerts=still_open,
        held=memory.open_holds,
        retrain=retrain,
        path=file,
        report=report,
        run_id=run_id,
        warnings=runner.warn(measured.warnings),
    )
    return logged(runner, result)


def _changed_keys(job: Job, registry: Registry) -> list[str]:
    with suppress(Damaged, UserError):  # a champion that cannot be read is reported by scoring
        return changed_keys(stored_spec(registry, registry.resolve(None)), job)
    return []


def _should_retrain(job: Job, alerts: list[Entry], entries: list[Entry]) -> bool:
    """Whether there are alerts that are new, or open and not yet answered, and no retraining lies too near."""
    # No retraining answers a changed question, since the gate cannot promote its model.
    alerts, entries = ([each for each in own if each.measure != OTHER_QUESTION] for own in (alerts, entries))
    retrained = max((entry.day for entry in entries if entry.measure == RETRAINED), default=date.min)
    if not (job.monitor.retrain and (alerts or any(each.last_day > retrained for each in open_alerts(entries)))):
        return False
    return retrained <= max(entry.day for entry in entries) - timedelta(job.monitor.retrain_after_days)


def _retrain(job: Job, workspace: Workspace, newest: Entry, as_of: date | None, runner: Runner) -> None:
    """Retrain, and then record that. Under `fmpipe serve`, training has a deployment that may run on a GPU worker."""
    if runner.deployed:
        runner.start_deployment(f"retrain/{job.name}")
    else:
        from fmpipe.pipeline.promote import promote  # which a morning otherwise does without
        from fmpipe.pipeline.train import train

        promote(job, workspace, as_of, runner=runner, version=train(job, workspace, as_of, runner).version)
    done = Entry(measure=RETRAINED, value=1, day=newest.day, model_version=newest.model_version)
    with workspace.lock(f"monitoring-{job.name}"):
        file = workspace.monitoring_table(job.name)
        write_monitoring_table(file, [*read_monitoring_table(file), done])
