"""Replay November 2013 of the flights day by day, as an unattended job would have lived it.

    python benchmarks/replay.py WORKSPACE [JOB]

It retrains every seventh day on rolling splits, and runs `daily` for each day, all with `--as-of`. Then it scores the
first of December with one column shifted. JOB is one over the same flights, by default that of the demo.
"""

import sys
from datetime import date, timedelta
from pathlib import Path

import duckdb

import fmpipe
from fmpipe import api, demo
from fmpipe.results import DailyResult
from fmpipe.scoring.arrival import NotArrived
from fmpipe.scoring.holds import Held
from fmpipe.storage.workspace import Workspace

FIRST, DAYS = date(2013, 11, 1), 30
ROLLING = {"split": {"valid_days": 14, "test_days": 14}, "train": {}}


def morning(job: fmpipe.Job, day: date, workspace: Workspace) -> DailyResult:
    """Run `daily`. A day that it does not publish is printed with its cause, and released."""
    try:
        return api.daily(job, day, day, workspace)
    except (Held, NotArrived) as error:
        print(day, error, flush=True)
        fmpipe.score(job, day, as_of=day, release=True, workspace=workspace.root)
        return api.daily(job, day, day, workspace)


def replay(job: fmpipe.Job, workspace: Workspace) -> None:
    noisy = 0
    for day in (FIRST + timedelta(n) for n in range(DAYS)):
        if (day - FIRST).days % 7 == 0:
            fmpipe.train(job, as_of=day, workspace=workspace.root)
            decision = fmpipe.promote(job, as_of=day, workspace=workspace.root)
            print(day, f"champion {decision.champion}.", decision.reason, flush=True)
        result = morning(job, day, workspace)
        alerts = result.monitor.alerts if result.monitor else []
        noisy += bool(alerts)
        print(day, f"{result.rows} rows.", *result.warnings, *alerts, flush=True)
    print(f"Runs with alerts: {noisy} of {DAYS}.")


def shifted(job: fmpipe.Job, workspace: Workspace) -> None:
    """From one day on, distances come in kilometres."""
    day, source = FIRST + timedelta(DAYS), job.events.path
    file = workspace.folder("shifted") / source.name
    reader = "read_parquet($1)" if source.suffix == ".parquet" else "read_csv($1, all_varchar = true)"
    month = "month(scheduled_at)" if source.suffix == ".parquet" else "month::INTEGER"
    changed = f"SELECT * REPLACE (distance::DOUBLE * if({month} = 12, 1.609, 1) AS distance) FROM {reader}"
    duckdb.execute(f"COPY ({changed}) TO $2", [str(source), str(file)])
    result = morning(job.model_copy(update={"events": job.events.model_copy(update={"path": file})}), day, workspace)
    print(day, "with distance in kilometres:", *(result.monitor.alerts if result.monitor else []))


if __name__ == "__main__":
    space = Workspace.at(sys.argv[1])
    flights = fmpipe.load_job(Path(sys.argv[2]) if sys.argv[2:] else demo.write_files(space), ROLLING)
    replay(flights, space)
    shifted(flights, space)
