"""The time of features: of wide tables, and under a small memory limit."""

import json
import resource
import tempfile
from pathlib import Path

import duckdb
from scale import JOB, feature_seconds, measured, write_log

WIDTHS, ROWS = (100, 400, 1_000), 2_000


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
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        seconds = ", ".join(f"{check_seconds(folder, features):.0f}" for features in WIDTHS)
        print(f"| `check` on {ROWS:,} rows with {', '.join(map(str, WIDTHS))} features | {seconds} CPU s | | |")
        write_log(folder, 2)
        small = feature_seconds(folder, None, "--set", "resources.memory_limit=200MB")
        print(f'| Features of 2M events under `memory_limit = "200MB"` | {small:.0f} s | | |')


if __name__ == "__main__":
    main()
