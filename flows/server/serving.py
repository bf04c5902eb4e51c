"""`fmpipe serve`: the servers, the jobs' deployments, the runner and its watchdog."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import prefect
import psutil
from filelock import Timeout
from prefect.deployments import run_deployment
from prefect.settings import get_current_settings

from fmpipe.flows.server.connection import connected, set_aside_damaged_database, starting
from fmpipe.flows.server.deployments import apply, deployments_of, is_paused
from fmpipe.flows.server.services import Service, mlflow_ui, prefect_server
from fmpipe.flows.server.watchdog import Watched, watching
from fmpipe.job import Job
from fmpipe.job.days import due_day, last_scheduled_time
from fmpipe.registry.store import CHAMPION, Registry
from fmpipe.results import ServeResult
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.arrival import missing_days
from fmpipe.scoring.score_table import scored_days, table_of
from fmpipe.storage import files
from fmpipe.storage.workspace import PASSWORD, SERVED, Workspace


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
        planned = [(job, each) for path, job in jobs for each in deployments_of(path, job, overrides, workspace)]
        watched = {apply(each): Watched(job, each.flow_name or "") for job, each in planned}
        deployments = [each for _, each in planned]
        for _, job in jobs:
            _catch_up(job, workspace)
        idle = [name for name in names if CHAMPION not in Registry(workspace, name).aliases()]
        warnings = [f"'{name}' has no champion to score with yet. Run retrain/{name}." for name in idle]
        if addresses:
            warnings.append(f"To sign in, use the user:password in {workspace.root / PASSWORD}.")
        announce(
            ServeResult(
                prefect=str(get_current_settings().ui_url),
                mlflow=addresses.get("mlflow")
                or os.environ.get("FMPIPE_MLFLOW_UI")
                or os.environ.get("MLFLOW_TRACKING_URI"),
                deployments=[f"{each.flow_name}/{each.name}" for each in deployments],
                warnings=warnings,
            )
        )
        # Pausing would delete the scheduled runs, and those missed meanwhile would never happen.
        own = [each for each in deployments if not each.work_pool_name]
        with watching(watched), _ending_new_children():
            prefect.serve(*own, pause_on_shutdown=False, print_starting_message=False)


@contextmanager
def _ending_new_children() -> Iterator[None]:
    """Kill the processes that the block has started and left. Prefect's runner leaves a run that was just starting."""
    earlier = set(psutil.Process().children())
    try:
        yield
    finally:
        for child in set(psutil.Process().children()) - earlier:
            with suppress(psutil.Error):
                child.kill()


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
        set_aside_damaged_database(workspace)
        with starting(workspace):
            if not get_current_settings().api.url:
                services["prefect"] = stack.enter_context(prefect_server(workspace, ports[0]))
            if registry.is_database:
                registry.client.search_experiments(max_results=1)  # creates the store, under its lock
                services["mlflow"] = stack.enter_context(mlflow_ui(workspace, ports[1]))
            for service in services.values():
                service.wait_until_up()
                service.interrupt_if_it_ends()
        addresses = {name: service.url for name, service in services.items()}
        with files.replacing(workspace.root / SERVED, workspace.folder("scratch")) as draft:
            draft.write_text(json.dumps(addresses), encoding="utf-8")
        stack.callback((workspace.root / SERVED).unlink)
        try:
            yield addresses
        finally:
            for service in services.values():
                if service.process.poll() is not None:
                    service.fail()


def _catch_up(job: Job, workspace: Workspace) -> None:
    """Start a daily run if days are missing. Prefect schedules only a few runs ahead, too few for a long downtime."""
    name, table = f"daily/{job.name}", table_of(job, workspace)
    scheduled = last_scheduled_time(job, datetime.now(UTC))
    if scored_days(table) and missing_days(job, table, due_day(job, scheduled)) and not is_paused(name):
        run_deployment(name, scheduled_time=scheduled, timeout=0, as_subflow=False)
