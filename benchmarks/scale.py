"""Time and memory of one training epoch and one day's scoring, on generated logs. Linux only.

    python benchmarks/scale.py [MILLIONS_OF_EVENTS ...] [--against COMMIT]

With `--against` it also times the features of an earlier commit.
Memory is the most anonymous memory that the command and its children held together, so mapped files do not count.
"""

import argparse
import contextlib
import json
import os
import shutil
import sqlite3
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import duckdb
import psutil
from releases import install_both

JOB = """
name = "scale"
events = { path = "events.parquet", entity = "customer", time = "at" }
features = { categorical = ["item"], numeric = ["price"] }
target = { kind = "binary", column = "bought" }
train = { epochs = 1 }
resources = { memory_limit = "2GB" }

[model]  # small, so that the pipeline's own cost shows
blend = false
window = 16
embedding_size = 8
deep_sizes = [32]
combination_size = 16
lstm_size = 16
attention_size = 16
"""

EVENT = """
    if(n % 20 = 0, 0, hash(n, 1) % 1000000)::BIGINT AS customer,  -- one of them has 5% of the events
    (hash(n, 2) % 1000)::INTEGER AS item,
    hash(n, 3) % 10000 / 100 AS price,
    hash(n, 4) % 100 < 5 + customer % 20 + item % 20 AS bought
"""

LOG = f"""
COPY (SELECT {EVENT}, TIMESTAMP '2025-01-01' + to_seconds(n * 200 * 86400 // $events) AS "at"
      FROM range($events) AS numbers (n)) TO $file
"""

STAGES = """
SELECT task_run.name, (julianday(task_run.end_time) - julianday(task_run.start_time)) * 86400
FROM task_run JOIN flow_run ON flow_run.id = flow_run_id WHERE flow_run.name = ? ORDER BY task_run.start_time
"""


def anonymous_memory(process: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for each in [process, *process.children(recursive=True)]:
            memory = each.memory_info()
            total += memory.rss - memory.shared
    return total


def measured(
    folder: Path, *arguments: str, site: Path | None = None, job: Path = Path("job.toml")
) -> tuple[dict[str, Any], float, int, int]:
    """A command's result, its seconds, its peak memory, and the most that it added to the disk.

    `site` is a folder with another copy of fmpipe to run.
    """
    variables = os.environ | ({"PYTHONPATH": str(site)} if site else {})
    command = [sys.executable, "-m", "fmpipe", arguments[0], job, "--json", "--workspace", "workspace", *arguments[1:]]
    began, peak, disk = time.perf_counter(), 0, [shutil.disk_usage(folder).used]
    with (
        tempfile.TemporaryFile() as output,  # a pipe would fill up, since nothing reads it meanwhile
        tempfile.TemporaryFile() as progress,
        psutil.Popen(command, cwd=folder, env=variables, stdout=output, stderr=progress) as process,
    ):
        while process.poll() is None:
            peak = max(peak, anonymous_memory(process))
            disk.append(shutil.disk_usage(folder).used)
            time.sleep(0.2)
        if process.returncode:
            progress.seek(0)
            sys.exit(f"{progress.read().decode()}fmpipe {arguments[0]} failed")
        output.seek(0)
        return json.load(output), time.perf_counter() - began, peak, max(disk) - disk[0]


def stages(folder: Path, command: str) -> dict[str, float]:
    """The seconds of each stage, as Prefect recorded them."""
    with contextlib.closing(sqlite3.connect(folder / "workspace/prefect/prefect.db")) as db:
        found = db.execute(STAGES, [f"{command} scale"]).fetchall()
    return {f"`{command}`: {name.rpartition('-')[0]}": seconds for name, seconds in found}


def write_log(folder: Path, millions: float) -> None:
    with duckdb.connect() as db:
        db.execute(LOG, {"events": int(millions * 1e6), "file": str(folder / "events.parquet")})
    (folder / "job.toml").write_text(JOB, encoding="utf-8")


def feature_seconds(folder: Path, site: Path | None, *options: str, job: Path = Path("job.toml")) -> float:
    """Return `seconds.features` of a training in a new workspace. The quickest model has the same features as any."""
    shutil.rmtree(folder / "workspace", ignore_errors=True)
    quickest = ["--set", "model.name=lr", "--set", "train.epochs=1", "--set", "train.batch_size=8192"]
    return measured(folder, "train", *options, *quickest, site=site, job=job)[0]["seconds"]["features"]


def column(millions: float, commit: str | None) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as name:
        folder, seconds, cells = Path(name), dict[str, float](), {}
        write_log(folder, millions)
        for command, *options in (["train"], ["score", "--version", "1"]):
            result, total, memory, disk = measured(folder, command, *options)
            seconds |= stages(folder, command) | {f"`{command}`, whole": total}
            seconds |= {"Features": result["seconds"]["features"]} if command == "train" else {}
            cells[f"`{command}`: memory, disk"] = f"{memory / 1e9:.1f} GB, {disk / 1e9:.1f} GB"
        if commit:
            old = feature_seconds(folder, install_both(folder, commit)[1])
            cells[f"Features at {commit}, and the ratio"] = f"{old:,.0f} s, {seconds['Features'] / old:.2f}"
    return {name: f"{value:,.0f} s" for name, value in seconds.items()} | cells | {"Rows scored": f"{result['rows']:,}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("millions", nargs="*", default=["5", "50"])
    parser.add_argument("--against", metavar="COMMIT")
    arguments = parser.parse_args()
    columns = {f"{size}M events": column(float(size), arguments.against) for size in arguments.millions}
    print("| |", " | ".join(columns), "|\n" + "|---" * (len(columns) + 1) + "|")
    for row in next(iter(columns.values())):
        print(f"| {row} |", " | ".join(cells.get(row, "") for cells in columns.values()), "|")


if __name__ == "__main__":
    main()
