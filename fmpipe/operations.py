"""The commands that are not part of the public API. Each refuses what it can before Prefect starts."""

from fmpipe.api import Day, parse_day, trainable
from fmpipe.flows.server.connection import orchestrated
from fmpipe.job import Job
from fmpipe.models.catalog import CATALOG
from fmpipe.registry import champion_history
from fmpipe.registry.store import Registry
from fmpipe.results import CompareResult, DailyResult, MonitorResult, PromoteResult, TuneResult
from fmpipe.runtime.errors import UserError, suggest
from fmpipe.scoring.days import check_request
from fmpipe.scoring.score_table import scored_days, table_of
from fmpipe.storage.workspace import Workspace
from fmpipe.training import launch


def compare(job: Job, models: list[str], as_of: Day, workspace: Workspace) -> CompareResult:
    if unknown := next((name for name in models if name not in CATALOG), None):
        raise UserError(f"--models: there is no model '{unknown}'. {suggest(unknown, CATALOG)}")
    moment, job = parse_day(as_of), trainable(job)
    with orchestrated(workspace):
        from fmpipe.flows import comparison

        return comparison.compare(job, workspace.root, models, moment)


def tune(job: Job, trials: int | None, minutes: float | None, as_of: Day, workspace: Workspace) -> TuneResult:
    moment, job = parse_day(as_of), trainable(job)
    with orchestrated(workspace):
        from fmpipe.flows import tuning

        return tuning.tune(job, workspace.root, trials, minutes, moment)


def join(job: Job, workspace: Workspace) -> None:
    if job.train.hosts == 1:
        raise UserError("train.hosts is 1, so this job trains on one host and there is nothing to join.")
    launch.join(workspace.rendezvous(job.name))


def rollback(job: Job, steps: int, reason: str | None, workspace: Workspace) -> PromoteResult:
    champion_history.check_rollback(Registry(workspace, job.name), steps)
    with orchestrated(workspace):
        from fmpipe.flows import promotion

        return promotion.rollback(job, workspace.root, steps, reason)


def daily(job: Job, day: Day, as_of: Day, workspace: Workspace) -> DailyResult:
    last, moment = parse_day(day), parse_day(as_of)
    check_request(last, None, moment)
    Registry(workspace, job.name).resolve(None)
    with orchestrated(workspace):
        from fmpipe.flows import daily

        return daily.daily(job, workspace.root, last or moment, moment)


def monitor(job: Job, as_of: Day, workspace: Workspace) -> MonitorResult:
    moment = parse_day(as_of)
    Registry(workspace, job.name).resolve(None)
    if not scored_days(table := table_of(job, workspace)):
        raise UserError(f"'{job.name}' has no scored day to monitor in {table}. Run `fmpipe score` first.")
    with orchestrated(workspace):
        from fmpipe.flows import monitoring

        return monitoring.monitor(job, workspace.root, moment)
