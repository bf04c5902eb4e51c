"""Finding the runs that ended without a word: those whose host has died, and those that a stop has cut short."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

import httpx
import prefect
from prefect import State
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.states import Cancelled, Crashed, Scheduled

from fmpipe.flows.heartbeats import has_heartbeat
from fmpipe.flows.runner import PrefectRunner
from fmpipe.job import Job
from fmpipe.pipeline.notifications import notify

_SILENCE = {"RUNNING": timedelta(minutes=3), "CANCELLING": timedelta(minutes=3), "PENDING": timedelta(minutes=15)}
"""How long a run may be silent, by its state. One that is pending sends no heartbeats."""
_SECONDS_BETWEEN_CHECKS, _RERUN = 20, "rerun"
_STOPPED_BY_RUNNER, _NEWEST_FIRST = "Runner is shutting down.", FlowRunSort.START_TIME_DESC


@dataclass(frozen=True)
class Watched:
    job: Job
    flow: str


@contextmanager
def watching(deployments: dict[UUID, Watched]) -> Iterator[None]:
    """Check the deployments' runs from a thread while the block lasts."""
    stop, began = threading.Event(), datetime.now(UTC)

    def watch() -> None:
        since = began
        while not stop.wait(_SECONDS_BETWEEN_CHECKS):
            try:
                crash_silent_runs(deployments, since, datetime.now(UTC))
            except Exception as error:  # a server that is down hears no heartbeats either
                since = datetime.now(UTC)
                logging.getLogger("fmpipe").warning("Could not look for dead runs: %s", type(error).__name__)

    threading.Thread(target=copy_context().run, args=[watch], daemon=True).start()
    try:
        yield
    finally:
        stop.set()
        with suppress(httpx.HTTPError):  # a server that has died is reported by itself
            restart_stopped_runs(deployments, began)


def crash_silent_runs(deployments: dict[UUID, Watched], since: datetime, now: datetime) -> None:
    """Mark the runs as crashed that have been silent too long while the server was up, as it has been `since`.

    That frees their slots. A daily run is started again, once, since it may be what killed its host.
    """
    active = {"deployment_id": {"any_": list(deployments)}, "state": {"type": {"any_": list(_SILENCE)}}}
    with prefect.get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(active)):
            assert run.state is not None
            assert run.deployment_id is not None
            quiet_from = now - _SILENCE[run.state.type.value]
            if max(since, run.state.timestamp) > quiet_from or has_heartbeat(client, run.id, quiet_from, now):
                continue
            watched, cause = deployments[run.deployment_id], "The run has gone silent, as when its host is killed."
            client.set_flow_run_state(run.id, Crashed(message=cause), force=True)
            if again := watched.flow == "daily" and _RERUN not in run.tags and not run.state.is_cancelling():
                _start_again(client, run, [_RERUN])
            lines = [cause, *(["It is started again."] if again else [])]
            notify(watched.job, PrefectRunner(), "failure", f"{watched.flow} crashed", lines)


def restart_stopped_runs(deployments: dict[UUID, Watched], since: datetime) -> None:
    """Report the runs that the runner has stopped on its way out, and schedule them for its next start."""
    wanted = {"deployment_id": {"any_": list(deployments)}, "state": {"type": {"any_": [*_SILENCE, "CANCELLED"]}}}
    with prefect.get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(wanted), sort=_NEWEST_FIRST):
            assert run.state is not None
            assert run.deployment_id is not None
            by_person = run.state.type.value.startswith("CANCEL") and run.state.message != _STOPPED_BY_RUNNER
            if run.work_pool_name or by_person or run.state.timestamp < since:
                continue
            watched, cause = deployments[run.deployment_id], "`fmpipe serve` was stopped during the run."
            client.set_flow_run_state(run.id, Cancelled(message=cause), force=True)
            if again := watched.flow != "rollback":  # which could go back twice
                _start_again(client, run)
            lines = [cause, *(["It starts again when `fmpipe serve` does."] if again else [])]
            notify(watched.job, PrefectRunner(), "failure", f"{watched.flow} was stopped", lines)


def _start_again(client: SyncPrefectClient, run: FlowRun, tags: Sequence[str] = ()) -> None:
    assert run.deployment_id is not None
    slot: State[Any] = Scheduled(scheduled_time=run.expected_start_time)
    client.create_flow_run_from_deployment(run.deployment_id, parameters=run.parameters, state=slot, tags=tags)
