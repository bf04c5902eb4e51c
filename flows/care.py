"""What an unattended run does about faults: retry those that may pass, and tell someone of the rest."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import httpx
from prefect import task
from prefect.blocks.core import Block
from prefect.cache_policies import NO_CACHE
from prefect.logging import get_logger
from prefect.runtime import deployment, flow_run

from fmpipe.job import Job
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.runtime.faults import explain_faults

R = TypeVar("R")

RETRIES_WHEN_DEPLOYED = 4
_MOST_LINES = 20


def with_care(job: Job, name: str, work: Callable[[], R]) -> R:
    """Someone at a terminal wants the answer now, so only a deployment retries by default."""
    retries = job.schedule.retries
    if retries is None:
        retries = RETRIES_WHEN_DEPLOYED if deployment.id else 0

    @task(
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=retries,
        retry_delay_seconds=[job.schedule.retry_seconds * 2**n for n in range(retries)] or None,
        retry_condition_fn=lambda _task, _run, state: not isinstance(state.data, UserError | Damaged),
    )
    def attempt() -> R:
        with explain_faults():
            return work()

    try:
        return attempt()
    except Exception as error:
        notify(job, "failure", f"{name} failed", [str(error) or repr(error)])
        raise


def notify(job: Job, kind: str, subject: str, lines: list[str]) -> None:
    """A message that cannot be sent is logged, and fails nothing."""
    more = [f"And {len(lines) - _MOST_LINES} more."] if lines[_MOST_LINES:] else []
    subject, body = f"{job.name}: {subject}", "\n".join([*lines[:_MOST_LINES], *more, flow_run.ui_url or ""]).strip()
    schedule, channels = job.schedule, dict[str, Callable[[], Any]]()
    if webhook := schedule.webhook.get_secret_value() if schedule.webhook else os.environ.get("FMPIPE_WEBHOOK"):
        message = {"text": f"{subject}\n{body}", "job": job.name, "kind": kind}
        channels["the webhook"] = lambda: httpx.post(webhook, json=message, timeout=10).raise_for_status()
    if block := schedule.notify:
        channels[f"the block {block}"] = lambda: cast(Any, Block.load(block)).notify(body, subject)
    for name, send in channels.items():
        try:
            send()
        except Exception as error:  # its text may hold the address, which is a secret
            get_logger("fmpipe").error("Could not notify %s: %s", name, type(error).__name__)
