"""The share of the features' time in which no Dask worker has work, on five million events in 200 daily files.

Two workers are running before the command starts. The times are those that Prefect has recorded.
"""

import contextlib
import sqlite3
import tempfile
from pathlib import Path

import numpy as np
from distributed import LocalCluster
from morning import write_days
from scale import JOB, feature_seconds

from fmpipe.flows.cluster import local_cluster
from fmpipe.flows.run_logs import quiet_console

STEPS = ("load-events", "build-queries", "fit-vocabulary", "write-arrays", "look-for-leaks")
TASKS = "SELECT name, julianday(start_time) * 86400, julianday(end_time) * 86400 FROM task_run"


def main() -> None:
    with (
        quiet_console(),  # for the workers, which would log each shard
        tempfile.TemporaryDirectory() as name,
        LocalCluster(**local_cluster(2, Path(name, "dask"))) as cluster,
    ):
        write_days(folder := Path(name), range(200), 25_000)
        (folder / "job.toml").write_text(JOB.replace("events.parquet", "events"), encoding="utf-8")
        for _ in range(2):  # in the first, the workers import fmpipe
            feature_seconds(folder, None, "--set", f"resources.dask={cluster.scheduler_address}")
        with contextlib.closing(sqlite3.connect(folder / "workspace/prefect/prefect.db")) as db:
            tasks = db.execute(TASKS).fetchall()
    shards = np.array([times for task, *times in tasks if "-shard" in task])
    print("| Step | Seconds | Of those serial |\n|---|---|---|")
    total = np.zeros(2)
    for step in STEPS:
        start, end = next(times for task, *times in tasks if task.startswith(step))
        moments = np.linspace(start, end, 10_000)[:, None]
        serial = 1 - ((moments >= shards[:, 0]) & (moments < shards[:, 1])).any(axis=1).mean()
        total += [end - start, (end - start) * serial]
        print(f"| {step} | {end - start:.1f} | {(end - start) * serial:.1f} |")
    print(f"| All | {total[0]:.1f} | {total[1]:.1f}, or {total[1] / total[0]:.0%} |")


if __name__ == "__main__":
    main()
