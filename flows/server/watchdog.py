"""Marking runs as crashed whose host has died. Nothing else tells Prefect, so they would stay Running for good."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

import prefect
from prefect import State
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import FlowRunFilter
from prefect.events.filters import EventFilter
from prefect.states import Crashed, Scheduled

from fmpipe.flows.runner import PrefectRunner
from fmpipe.job import Job
from fmpipe.pipeline.notifications import notify

HEARTBEATS = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30"}
"""The environment of a run. 30 seconds is Prefect's least."""

_SILENCE = {"RUNNING": timedelta(minutes=3), "CANCELLING": timedelta(minutes=3), "PENDING": timedelta(minutes=15)}
"""How long a run may be silent, by its state. One that is pending sends no heartbeats."""
_SECONDS_BETWEEN_CHECKS, _RERUN = 20, "rerun"


@dataclass(frozen=True)
class Watched:
    job: Job
    flow: str


@contextmanager
def watching(deployments: dict[UUID, Watched]) -> Iterator[None]:
    """Check the deployments' runs from a thread while the block lasts."""
    stop = threading.Event()

    def watch() -> None:
        since = datetime.now(UTC)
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
            if max(since, run.state.timestamp) > quiet_from or _has_heartbeat(client, run, quiet_from, now):
                continue
            watched, cause = deployments[run.deployment_id], "The run has gone silent, as when its host is killed."
            client.set_flow_run_state(run.id, Crashed(message=cause), force=True)
            if again := watched.flow == "daily" and _RERUN not in run.tags and not run.state.is_cancelling():
                slot: State[Any] = Scheduled(scheduled_time=run.expected_start_time)
                client.create_flow_run_from_deployment(
                    run.deployment_id, parameters=run.parameters, state=slot, tags=[_RERUN]
                )
            lines = [cause, *(["It is started again."] if again else [])]
            notify(watched.job, PrefectRunner(), "failure", f"{watched.flow} crashed", lines)


def _has_heartbeat(client: SyncPrefectClient, run: FlowRun, since: datetime, until: datetime) -> bool:
    wanted = {
        "event": {"name": ["prefect.flow-run.heartbeat"]},
        "resource": {"id": [f"prefect.flow-run.{run.id}"]},
        "occurred": {"since": since, "until": until + timedelta(hours=1)},  # a worker's clock may be ahead
    }
    return bool(client.read_events(EventFilter.model_validate(wanted), limit=1).events)
