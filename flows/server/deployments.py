"""A job's deployments, and making those on the server equal them."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, cast
from uuid import UUID

import prefect
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentUpdate, WorkPoolCreate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker

from fmpipe.flows import deployed
from fmpipe.flows.old_runs import workspace_tag
from fmpipe.job import Job
from fmpipe.job.days import schedule_zone
from fmpipe.storage.workspace import Workspace

_SLUG = "job"


def deployments_of(path: Path, job: Job, overrides: list[str], workspace: Workspace) -> Iterator[RunnerDeployment]:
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
    # A worker gives each run a folder of its own, and removes it afterwards.
    scratch = {} if shares_scratch else {"FMPIPE_SCRATCH": "."}
    for flow, cron, pool in plans:
        yield RunnerDeployment.from_flow(
            flow,
            job.name,
            schedules=[Cron(cron, timezone=schedule_zone(job), slug=_SLUG)] if cron else [],
            parameters={"job_file": str(path), "workspace": str(workspace.root), "overrides": overrides},
            description=flow.description.partition("\n")[0],
            tags=[job.name, workspace_tag(workspace)],
            concurrency_limit=1,
            work_pool_name=pool,
            job_variables={"env": scratch} if pool else {},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )


def apply(deployment: RunnerDeployment) -> UUID:
    """Create or update a deployment. By itself, Prefect would keep a schedule or a pool that it no longer has.

    It would also resume a schedule that someone has paused.
    """
    with prefect.get_client(sync_client=True) as client:
        with suppress(ObjectNotFound):
            before = client.read_deployment_by_name(f"{deployment.flow_name}/{deployment.name}")
            deployment.paused = before.paused
            for planned in deployment.schedules or ():
                planned.active = all(each.active for each in before.schedules if each.slug == _SLUG)
        if pool := deployment.work_pool_name:
            template = ProcessWorker.get_default_base_job_template()
            with suppress(ObjectAlreadyExists):
                client.create_work_pool(WorkPoolCreate(name=pool, type="process", base_job_template=template))
        stored = client.read_deployment(cast(UUID, deployment.apply()))
        for schedule in stored.schedules:
            if not (deployment.schedules and schedule.slug == _SLUG):
                client.delete_deployment_schedule(stored.id, schedule.id)
        if stored.work_pool_name and not pool:
            client.update_deployment(stored.id, DeploymentUpdate(work_pool_name=None, job_variables={}))
        _update_waiting_runs(client, stored.id, deployment)
    return stored.id


def is_paused(name: str) -> bool:
    with prefect.get_client(sync_client=True) as client:
        found = client.read_deployment_by_name(name)
    return found.paused or not any(schedule.active for schedule in found.schedules)


def _update_waiting_runs(client: SyncPrefectClient, stored: UUID, deployment: RunnerDeployment) -> None:
    """Delete the late runs of a schedule that is gone, and point the others at this workspace, which may have moved."""
    paths = {key: deployment.parameters[key] for key in ("job_file", "workspace")}
    waiting = {"deployment_id": {"any_": [stored]}, "state": {"type": {"any_": ["SCHEDULED"]}}}
    for run in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(waiting)):
        if run.auto_scheduled and not deployment.schedules:
            client.delete_flow_run(run.id)
        elif run.parameters.get("workspace") != paths["workspace"]:
            client.update_flow_run(run.id, parameters=run.parameters | paths)
