"""Showing the Prefect server that a run is alive.

Prefect's own heartbeats travel over a WebSocket, which many proxies do not pass, so these are plain requests.
"""

import logging
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from datetime import UTC, datetime, timedelta

import prefect
from prefect.client.orchestration import SyncPrefectClient
from prefect.events.filters import EventFilter
from prefect.runtime import flow_run

_EVENT, _SECONDS_APART = "prefect.flow-run.heartbeat", 30


@contextmanager
def heartbeats() -> Iterator[None]:
    """Send the current run's heartbeats from a thread while the block lasts."""
    stop, resource = threading.Event(), {"prefect.resource.id": f"prefect.flow-run.{flow_run.id}"}

    def beat() -> None:
        while not stop.wait(_SECONDS_APART):
            event = {"event": _EVENT, "id": str(uuid.uuid4()), "occurred": str(datetime.now(UTC)), "resource": resource}
            try:
                with prefect.get_client(sync_client=True) as client:
                    client.request("POST", "/events", json=[event])
            except Exception as error:  # the server may be restarting
                logging.getLogger("fmpipe").debug("Could not send a heartbeat: %s", type(error).__name__)

    threading.Thread(target=copy_context().run, args=[beat], daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def has_heartbeat(client: SyncPrefectClient, run: uuid.UUID, since: datetime, until: datetime) -> bool:
    wanted = {
        "event": {"name": [_EVENT]},
        "resource": {"id": [f"prefect.flow-run.{run}"]},
        "occurred": {"since": since, "until": until + timedelta(hours=1)},  # a worker's clock may be ahead
    }
    return bool(client.read_events(EventFilter.model_validate(wanted), limit=1).events)
