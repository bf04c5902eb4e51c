"""The live error of a job that is retrained every week, with the default split and gate.

    python benchmarks/weekly.py JOB LAST_DAY [--weeks N] [KEY=VALUE ...]

Each week's training sees the log as of its first day, and the champion then scores seven days. The error is that of
monitoring, over all those days. It uses only documented names, so it also runs on earlier releases.
"""

import argparse
import subprocess
import sys
import tempfile
import tomllib
from datetime import date, timedelta
from pathlib import Path

import pandas as pd

import fmpipe


def replay(job: fmpipe.Job, last: date, weeks: int, workspace: str) -> None:
    for week in range(weeks, 0, -1):
        first = last - timedelta(7 * week - 1)
        fmpipe.train(job, as_of=first, workspace=workspace)
        verdict = fmpipe.promote(job, as_of=first, workspace=workspace)
        print(f"{first}: {'promoted' if verdict.promoted else 'refused'}. {verdict.reason}", flush=True)
        if verdict.champion is None:
            fmpipe.promote(job, force=True, reason="there is no champion", as_of=first, workspace=workspace)
        fmpipe.score(job, date=first, until=first + timedelta(6), workspace=workspace)


def live_error(file: Path, job: fmpipe.Job, workspace: str) -> str:
    command = [sys.executable, "-m", "fmpipe", "monitor", str(file), "--workspace", workspace]
    subprocess.run(command, check=True, capture_output=True)
    rows = pd.read_parquet(Path(workspace, "monitoring", job.name, "monitoring.parquet"))
    days = rows[rows["column"].fillna("") == ""].pivot_table("value", "day", "measure").dropna(subset="labelled_rows")
    name, power = ("rmse", 2) if "rmse" in days else ("log_loss", 1)
    error = (days[name] ** power @ days["labelled_rows"] / days["labelled_rows"].sum()) ** (1 / power)
    ratio = f", total_ratio {days['total_ratio'].mean():.3f}" if "total_ratio" in days else ""
    return f"{job.name}: {name} {error:.5g}{ratio}, on {days['labelled_rows'].sum():,.0f} rows of {len(days)} days"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", type=Path)
    parser.add_argument("last", type=date.fromisoformat)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--weeks", type=int, default=8)
    arguments = parser.parse_args()
    pairs = (setting.split("=", 1) for setting in arguments.settings)
    changes = {key: tomllib.loads(f"value = {value}")["value"] for key, value in pairs}
    job = fmpipe.load_job(arguments.job, {"split": {}, "output.guards": "warn"} | changes)
    with tempfile.TemporaryDirectory() as workspace:
        replay(job, arguments.last, arguments.weeks, workspace)
        print(live_error(arguments.job, job, workspace))


if __name__ == "__main__":
    main()
