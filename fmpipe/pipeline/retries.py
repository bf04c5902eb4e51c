"""Which failures an unattended run retries, and for how long."""

from collections.abc import Callable
from typing import TypeVar

from fmpipe.job import Job
from fmpipe.pipeline.holds import Held
from fmpipe.pipeline.notifications import notify
from fmpipe.runtime.errors import Damaged, Denied, UserError
from fmpipe.runtime.faults import explain_faults
from fmpipe.runtime.runner import Runner
from fmpipe.scoring.arrival import StillMissing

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
