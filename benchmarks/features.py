"""The time of features: of one job beside the first release, of wide tables, and under a small memory limit."""

import argparse
import json
import resource
import statistics
import tempfile
from pathlib import Path

import duckdb
from scale import JOB, feature_seconds, measured, write_log
from startup import FIRST_RELEASE, install_both
from whole import AS_FLIGHTS_LATE

from fmpipe import demo
from fmpipe.storage.workspace import Workspace

ROUNDS, WIDTHS, ROWS = 3, (100, 400, 1_000), 2_000


def beside_first_release(folder: Path, given: Path | None) -> None:
    job, options = (given.resolve(), []) if given else (demo.write_files(Workspace.at(folder)), AS_FLIGHTS_LATE)
    sites = install_both(folder, FIRST_RELEASE)
    rounds = [[feature_seconds(folder, site, *options, job=job) for site in sites] for _ in range(ROUNDS)]
    new, old = (statistics.median(own) for own in zip(*rounds, strict=True))
    print(f"| Features of `{job.stem}` | {new:.1f} s | {FIRST_RELEASE}: {old:.1f} s | {new / old:.2f} |", flush=True)


def check_seconds(folder: Path, features: int) -> float:
    """Return the CPU seconds of `fmpipe check` on a table whose features are half numbers and half categories."""
    names = {role: [f"{role}_{n}" for n in range(features // 2)] for role in ("numeric", "categorical")}
    cells = [f"hash(n, '{name}') % 1000 / 7 AS {name}" for name in names["numeric"]]
    cells += [f"'v' || hash(n, '{name}') % 6 AS {name}" for name in names["categorical"]]
    keys = "n % 100 AS customer, TIMESTAMP '2025-01-01' + to_hours(n) AS \"at\", hash(n) % 3 = 0 AS bought"
    rows = f"SELECT {keys}, {', '.join(cells)} FROM range({ROWS}) AS numbers (n)"
    duckdb.execute(f"COPY ({rows}) TO ?", [str(folder / "events.parquet")])
    listed = ", ".join(f"{role} = {json.dumps(own)}" for role, own in names.items())
    (folder / "job.toml").write_text(JOB.replace('categorical = ["item"], numeric = ["price"]', listed), "utf-8")
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    measured(folder, "check")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", type=Path, help="by default flights_late, from the demo's CSV file")
    job = parser.parse_args().job
    with tempfile.TemporaryDirectory() as name:
        beside_first_release(folder := Path(name), job)
        seconds = ", ".join(f"{check_seconds(folder, features):.0f}" for features in WIDTHS)
        print(f"| `check` on {ROWS:,} rows with {', '.join(map(str, WIDTHS))} features | {seconds} CPU s | | |")
        write_log(folder, 2)
        small = feature_seconds(folder, None, "--set", "resources.memory_limit=200MB")
        print(f'| Features of 2M events under `memory_limit = "200MB"` | {small:.0f} s | | |')


if __name__ == "__main__":
    main()
