"""Count the real days that `fmpipe daily` would hold, over the last three months of a job's log.

    python benchmarks/holds.py JOB

A model is trained as of the first of those days, on rolling splits. Each day is then scored with `--as-of`, as it would
have been that morning. A day that is not published is printed with its cause, and released.
"""

import sys
import tempfile
from datetime import timedelta

import fmpipe
from fmpipe.job import Output
from fmpipe.job.days import every_day
from fmpipe.pipeline.check import check
from fmpipe.pipeline.daily import daily
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.arrival import NotArrived
from fmpipe.storage.workspace import Workspace

DAYS = 92


def main(path: str) -> None:
    job, held = fmpipe.load_job(path, {"split": {}, "train": {"epochs": 1, "ensemble": 1}}), 0
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace.at(folder)
        last = check(job, workspace).last_day
        assert last is not None
        days = every_day(last - timedelta(DAYS - 1), last)
        train(job, workspace, days[0])
        promote(job, workspace, forced_because="the first")
        for day in days:
            try:
                daily(job, workspace, day, as_of=day)
            except (NotArrived, UserError) as error:
                held += 1
                print(day, error, flush=True)
                lenient = job.model_copy(update={"output": Output(max_null_rise=1, max_unseen_rise=1)})
                score(lenient, workspace, day, as_of=day, release=True)
    print(f"{job.name}: {held} of {DAYS} days from {days[0]} to {last} were held.")


if __name__ == "__main__":
    main(sys.argv[1])
