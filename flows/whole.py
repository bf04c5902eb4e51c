"""Train, promote and score in one run."""

from datetime import date
from pathlib import Path

from prefect import flow

from fmpipe.flows.promotion import promote
from fmpipe.flows.scoring import score
from fmpipe.flows.training import train
from fmpipe.job import Job
from fmpipe.results import RunResult
from fmpipe.runtime.errors import UserError


@flow(name="run", flow_run_name="run {job.name}", persist_result=False)
def run(
    job: Job, workspace: Path, first: date | None = None, last: date | None = None, as_of: date | None = None
) -> RunResult:
    """Train a challenger, promote it if it is better, and score with whichever model is then the champion."""
    trained = train(job, workspace, as_of)
    promoted = promote(job, workspace, as_of)
    if promoted.champion is None:
        raise UserError(
            f"'{job.name}' has no champion to score with: version {trained.version} was trained but not promoted. "
            f"{promoted.reason} To score with it anyway, run `fmpipe promote --force --reason TEXT`."
        )
    return RunResult(train=trained, promote=promoted, score=score(job, workspace, first, last, None, as_of))
