"""Telling people about an unattended run, and which of its failures are retried."""

import json
import logging
import os
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import httpx

from fmpipe.job import Job
from fmpipe.runtime.errors import Damaged, Denied, UserError
from fmpipe.runtime.faults import explain_faults
from fmpipe.runtime.runner import Runner
from fmpipe.scoring.arrival import StillMissing
from fmpipe.scoring.holds import Held
from fmpipe.storage import files
from fmpipe.storage.workspace import Workspace

_MOST_LINES, _MOST_UNSENT, _SECONDS_TO_ANSWER = 20, 100, 10


class _Message(NamedTuple):
    channel: str
    kind: str
    subject: str
    body: str


def notify(job: Job, runner: Runner, kind: str, subject: str, lines: list[str]) -> None:
    """Send a message once to each of the job's channels. Use it for what the next run would find and send again."""
    _send(job, runner, _messages(job, runner, kind, subject, lines))


def alert(job: Job, workspace: Workspace, runner: Runner, subject: str, lines: list[str]) -> None:
    """Mark the run as one with alerts, and send this one. If a channel fails, it is kept for the next run."""
    runner.flag(subject.capitalize() + ".")
    send_alerts(job, workspace, runner, _messages(job, runner, "alert", subject, lines))


def send_alerts(job: Job, workspace: Workspace, runner: Runner, new: list[_Message] | None = None) -> None:
    """Send the alerts that earlier runs could not, and then the `new` ones."""
    file = workspace.root / "unsent" / f"{job.name}.json"
    with workspace.lock(f"unsent-{job.name}"):
        kept = [_Message(*each) for each in json.loads(file.read_bytes())] if file.exists() else []
        if not (unsent := _send(job, runner, [*kept, *(new or [])])):
            file.unlink(missing_ok=True)
            return
        with files.replacing(file, file.parent) as draft:
            draft.write_text(json.dumps(unsent[-_MOST_UNSENT:]), encoding="utf-8")


def _messages(job: Job, runner: Runner, kind: str, subject: str, lines: list[str]) -> list[_Message]:
    more = [f"And {len(lines) - _MOST_LINES} more."] if lines[_MOST_LINES:] else []
    body = "\n".join([*lines[:_MOST_LINES], *more, runner.run_url]).strip()
    return [_Message(channel, kind, f"{job.name}: {subject}", body) for channel in _channels(job, runner)]


def _send(job: Job, runner: Runner, messages: list[_Message]) -> list[_Message]:
    """Return the messages that could not be sent. That is logged, and does not fail the run."""
    channels, unsent = _channels(job, runner), list[_Message]()
    for message in (message for message in messages if message.channel in channels):
        if any(each.channel == message.channel for each in unsent):
            unsent.append(message)
            continue
        try:
            channels[message.channel](message)
        except Exception as error:  # its text may hold the address, which is a secret
            logging.getLogger("fmpipe").error("Could not notify %s: %s", message.channel, type(error).__name__)
            runner.flag(f"Could not notify {message.channel}: {type(error).__name__}.")
            unsent.append(message)
    return unsent


def _channels(job: Job, runner: Runner) -> dict[str, Callable[[_Message], object]]:
    def post(message: _Message) -> None:
        content = {"text": f"{message.subject}\n{message.body}", "job": job.name, "kind": message.kind}
        httpx.post(webhook, json=content, timeout=_SECONDS_TO_ANSWER).raise_for_status()

    schedule, channels = job.schedule, dict[str, Callable[[_Message], object]]()
    if webhook := schedule.webhook.get_secret_value() if schedule.webhook else os.environ.get("FMPIPE_WEBHOOK", ""):
        channels["the webhook"] = post
    if block := schedule.notify:
        channels[f"the block {block}"] = lambda message: runner.notify_block(block, message.subject, message.body)
    return channels


R = TypeVar("R")

RETRIES_WHEN_DEPLOYED = 4
"""The default under a deployment. At a terminal it is 0, since someone is waiting for the answer."""


def with_retries(job: Job, runner: Runner, name: str, work: Callable[[], R]) -> R:
    """Call `work`, retrying with doubling delays unless the error is permanent. Send a notification if it fails."""
    retries = job.schedule.retries
    if retries is None:
        retries = RETRIES_WHEN_DEPLOYED if runner.deployed else 0
    delays = [job.schedule.retry_seconds * 2**n for n in range(retries)]
    try:
        return runner.retrying(name, explain_faults()(work), delays, final=(UserError, Damaged, Denied, StillMissing))
    except Exception as error:
        kind, subject = ("alert", "a day is held") if isinstance(error, Held) else ("failure", f"{name} failed")
        notify(job, runner, kind, subject, [str(error) or repr(error)])
        raise
