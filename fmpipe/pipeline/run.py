"""Train, promote and score in one run."""

from datetime import date

from fmpipe.job import Job
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.results import RunResult
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.runtime.terms import command
from fmpipe.scoring.arrival import NotArrived
from fmpipe.scoring.holds import Held
from fmpipe.session import Session
from fmpipe.storage.workspace import Workspace


def run(
    job: Job,
    workspace: Workspace,
    first: date | None = None,
    last: date | None = None,
    as_of: date | None = None,
    runner: Runner = PLAIN_RUNNER,
    release: bool = False,
    take_over: bool = False,
) -> RunResult:
    """Train a challenger, promote it if it is better, and score with whichever model is then the champion."""
    with Session.of_job(job, workspace) as session:
        trained = train(job, workspace, as_of, runner, session.store)
        promoted = promote(job, workspace, as_of, runner=runner, version=trained.version, store=session.store)
        if promoted.champion is None:
            raise UserError(
                f"'{job.name}' has no champion to score with: version {trained.version} was trained but not promoted. "
                f"{promoted.reason} To score with it anyway, run {command('promote', force=True)}."
            )
        try:
            scored = score(job, workspace, first, last, None, as_of, runner, release, take_over, session.store)
        except (Held, NotArrived) as error:
            outcome = "promoted" if promoted.promoted else "not promoted"
            raise type(error)(f"Version {trained.version} was trained, and {outcome}. {error}") from None
    return RunResult(train=trained, promote=promoted, score=scored)
