"""`fmpipe serve`: the servers, each job's deployments, and the runner."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import prefect
from filelock import Timeout
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.deployments import run_deployment
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectAlreadyExists
from prefect.schedules import Cron
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker

from fmpipe.flows import deployed
from fmpipe.flows.server.connection import connected, starting
from fmpipe.flows.server.services import Service, mlflow_ui, prefect_server
from fmpipe.job import Job
from fmpipe.job.schedule_times import day_of, last_scheduled_time, schedule_zone
from fmpipe.registry.store import CHAMPION, Registry
from fmpipe.results import ServeResult
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.arrival import missing_days
from fmpipe.scoring.score_table import scored_days, table_of
from fmpipe.storage.workspace import SERVED, Workspace


def serve(
    jobs: list[tuple[Path, Job]],
    overrides: list[str],
    workspace: Workspace,
    ports: tuple[int | None, int | None],
    announce: Callable[[ServeResult], None],
) -> None:
    names = [job.name for _, job in jobs]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UserError(f"Two of the jobs are named '{twice}'. Give each its own name.")
    with _servers(workspace, Registry(workspace, names[0]), ports) as addresses, connected(workspace):
        deployments = [each for path, job in jobs for each in _deployments(path, job, overrides, workspace)]
        for each in deployments:
            _apply(each)
        for _, job in jobs:
            _catch_up(job, workspace)
        idle = [name for name in names if CHAMPION not in Registry(workspace, name).aliases()]
        announce(
            ServeResult(
                prefect=str(get_current_settings().ui_url),
                mlflow=addresses.get("mlflow")
                or os.environ.get("FMPIPE_MLFLOW_UI")
                or os.environ.get("MLFLOW_TRACKING_URI"),
                deployments=[f"{each.flow_name}/{each.name}" for each in deployments],
                warnings=[f"'{name}' has no champion to score with yet. Run retrain/{name}." for name in idle],
            )
        )
        # Pausing would delete the scheduled runs, and those missed meanwhile would never happen.
        own = [each for each in deployments if not each.work_pool_name]
        prefect.serve(*own, pause_on_shutdown=False, print_starting_message=False)


@contextmanager
def _servers(
    workspace: Workspace, registry: Registry, ports: tuple[int | None, int | None]
) -> Iterator[dict[str, str]]:
    """Start the servers that are not configured, and write their addresses where other commands find them."""
    services: dict[str, Service] = {}
    with ExitStack() as stack:
        try:
            stack.enter_context(workspace.lock("serve").acquire(timeout=1))
        except Timeout:
            raise UserError(f"`fmpipe serve` is already running on {workspace.root}. Give one all the jobs.") from None
        (workspace.root / SERVED).unlink(missing_ok=True)
        with starting(workspace):
            if not get_current_settings().api.url:
                services["prefect"] = stack.enter_context(prefect_server(workspace, ports[0]))
            if not registry.server:
                registry.client.search_experiments(max_results=1)  # creates the store, under its lock
                services["mlflow"] = stack.enter_context(mlflow_ui(workspace, registry.uri, ports[1]))
            for service in services.values():
                service.wait_until_up()
                service.interrupt_if_it_ends()
        addresses = {name: service.url for name, service in services.items()}
        (workspace.root / SERVED).write_text(json.dumps(addresses), encoding="utf-8")
        stack.callback((workspace.root / SERVED).unlink)
        try:
            yield addresses
        finally:
            for service in services.values():
                if service.process.poll() is not None:
                    service.fail()


def _deployments(path: Path, job: Job, overrides: list[str], workspace: Workspace) -> Iterator[RunnerDeployment]:
    schedule, shares_scratch = job.schedule, job.train.hosts > 1 or isinstance(job.resources.dask, str)
    plans: list[tuple[Any, str, str | None]] = [
        (deployed.daily, schedule.score, schedule.score_pool),
        (deployed.retrain, schedule.retrain, schedule.train_pool),
        (deployed.train, "", schedule.train_pool),
        (deployed.compare, "", schedule.train_pool),
        (deployed.backfill, "", schedule.score_pool),
        (deployed.promote, "", schedule.score_pool),
        (deployed.rollback, "", schedule.score_pool),
    ]
    for flow, cron, pool in plans:
        yield RunnerDeployment.from_flow(
            flow,
            job.name,
            schedules=[Cron(cron, timezone=schedule_zone(job), slug="job")] if cron else [],
            parameters={"job_file": str(path), "workspace": str(workspace.root), "overrides": overrides},
            description=flow.description.partition("\n")[0],
            tags=[job.name],
            concurrency_limit=1,
            work_pool_name=pool,
            # A worker gives each run a folder of its own, and removes it afterwards.
            job_variables={"env": {"FMPIPE_SCRATCH": "."}} if pool and not shares_scratch else None,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )


def _apply(deployment: RunnerDeployment) -> None:
    if name := deployment.work_pool_name:
        pool = WorkPoolCreate(
            name=name, type="process", base_job_template=ProcessWorker.get_default_base_job_template()
        )
        with prefect.get_client(sync_client=True) as client, suppress(ObjectAlreadyExists):
            client.create_work_pool(pool)
    _redirect(deployment.apply(), deployment.parameters)


def _redirect(deployment_id: Any, parameters: dict[str, Any]) -> None:
    """Point waiting runs at this workspace. After a move or a copy they still name the original."""
    paths = {key: parameters[key] for key in ("job_file", "workspace")}
    ours = DeploymentFilter.model_validate({"id": {"any_": [deployment_id]}})
    waiting = FlowRunFilter.model_validate({"state": {"type": {"any_": ["SCHEDULED"]}}})
    with prefect.get_client(sync_client=True) as client:
        for run in client.read_flow_runs(deployment_filter=ours, flow_run_filter=waiting):
            if run.parameters.get("workspace") != paths["workspace"]:
                client.update_flow_run(run.id, parameters=run.parameters | paths)


def _catch_up(job: Job, workspace: Workspace) -> None:
    """Start a daily run if days are missing. Prefect schedules only a few runs ahead, too few for a long downtime."""
    table, scheduled = table_of(job, workspace), last_scheduled_time(job, datetime.now(UTC))
    if scored_days(table) and missing_days(table, day_of(job, scheduled)):
        run_deployment(f"daily/{job.name}", scheduled_time=scheduled, timeout=0, as_subflow=False)
