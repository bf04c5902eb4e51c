"""Telling someone about a failure or an alert, by webhook or Prefect notification block."""

import logging
import os
from collections.abc import Callable

import httpx

from fmpipe.job import Job
from fmpipe.runtime.runner import Runner

_MOST_LINES = 20


def notify(job: Job, runner: Runner, kind: str, subject: str, lines: list[str]) -> None:
    """Send a message to each of the job's channels. A failure to send is logged, and does not fail the run."""
    more = [f"And {len(lines) - _MOST_LINES} more."] if lines[_MOST_LINES:] else []
    subject, body = f"{job.name}: {subject}", "\n".join([*lines[:_MOST_LINES], *more, runner.run_url]).strip()
    schedule, channels = job.schedule, dict[str, Callable[[], object]]()
    if webhook := schedule.webhook.get_secret_value() if schedule.webhook else os.environ.get("FMPIPE_WEBHOOK"):
        message = {"text": f"{subject}\n{body}", "job": job.name, "kind": kind}
        channels["the webhook"] = lambda: httpx.post(webhook, json=message, timeout=10).raise_for_status()
    if block := schedule.notify:
        channels[f"the block {block}"] = lambda: runner.notify_block(block, subject, body)
    for name, send in channels.items():
        try:
            send()
        except Exception as error:  # its text may hold the address, which is a secret
            logging.getLogger("fmpipe").error("Could not notify %s: %s", name, type(error).__name__)
