"""`fmpipe train` as a whole process: on `flights_late` in a new workspace, and the rate of its further epochs.

The epochs, with their validation, run on a log of the speed table's shape, in turns with the reference's training.
"""

import argparse
import runpy
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import duckdb
import torch
import workloads
from scale import measured
from speed import CPU_BATCHES, REFERENCES, rates

from fmpipe import demo
from fmpipe.storage.workspace import Workspace

AS_FLIGHTS_LATE = ["--set", "train={}", "--set", "events.timezone=UTC"]
ROUNDS, MORE_EPOCHS = 3, 3
CATEGORIES = [f"c{n}" for n in range(workloads.FIELDS - 5)]  # the label and four fields from times make up the rest
JOB = f"""
name = "epochs"
events = {{ path = "events.parquet", entity = "customer", time = "at" }}
features = {{ categorical = {CATEGORIES}, summaries = false }}
target = {{ kind = "binary", column = "bought", as_of = "event" }}
model = {{ blend = false, window = {workloads.WINDOW} }}
train = {{ patience = 100 }}
"""


def seconds(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def whole(job: str | None, rival: str | None) -> None:
    def ours() -> float:
        with tempfile.TemporaryDirectory() as folder:
            arguments = [job] if job else [str(demo.write_files(Workspace.at(folder))), *AS_FLIGHTS_LATE]
            return seconds([sys.executable, "-m", "fmpipe", "train", *arguments, "--workspace", folder])

    rounds = [(ours(), seconds(shlex.split(rival)) if rival else 0) for _ in range(ROUNDS)]
    own, theirs = (statistics.median(each) for each in zip(*rounds, strict=True))
    against = f"rival {theirs:.0f} s | {own / theirs:.1f} times its time" if rival else "|"
    print(f"| `fmpipe train` on `{Path(job or 'flights_late').stem}` | {own:.0f} s | {against} |", flush=True)


def further_epochs(folder: Path, name: str, rival: Any) -> None:
    cells = "".join(
        f", hash(n, '{column}') % {workloads.FEATURES // len(CATEGORIES)} AS {column}" for column in CATEGORIES
    )
    keys = "hash(n) % 1250 AS customer, TIMESTAMP '2025-01-01' + to_minutes(n) AS \"at\", hash(n, 0) % 2 AS bought"
    rows = f"SELECT {keys}{cells} FROM range({1_250 * workloads.EVENTS_PER_ENTITY}) AS numbers (n)"
    duckdb.execute(f"COPY ({rows}) TO ?", [str(folder / "events.parquet")])
    (folder / "job.toml").write_text(JOB, encoding="utf-8")
    short, long = (
        measured(folder, "train", "--set", f"model.name={name}", "--set", f"train.epochs={epochs}")[0]
        for epochs in (1, 1 + MORE_EPOCHS)
    )
    rate, cpu = (
        MORE_EPOCHS * long["rows"]["train"] / (long["seconds"]["fit"] - short["seconds"]["fit"]),
        torch.device("cpu"),
    )
    theirs = max(rates([workloads.reference(rival, name, batch, cpu, train=True) for batch in CPU_BATCHES], cpu))
    print(f"| Further epochs of `{name}` | {rate:,.0f}/s | {theirs:,.0f}/s | {rate / theirs:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", help="by default flights_late")
    parser.add_argument("--rival", help="a command to time beside it")
    parser.add_argument(
        "--original", help="a Python file with the two original classes, in place of the reference pair"
    )
    arguments = parser.parse_args()
    whole(arguments.job, arguments.rival)
    original = runpy.run_path(arguments.original) if arguments.original else {}
    with tempfile.TemporaryDirectory() as folder:
        for name, reference in REFERENCES.items():
            further_epochs(Path(folder), name, original.get(reference.__name__, reference))


if __name__ == "__main__":
    main()
