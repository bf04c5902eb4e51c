"""The time and memory of preparing each kind of feature, as the rows and the types grow.

    python benchmarks/kinds.py [ROWS TYPES]

Each simulated log has 50 typed readings per entity, and a tenth of them have a note. Each size runs in its own process.
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import fmpipe

SIZES = [(500_000, 30), (5_000_000, 30), (500_000, 1_000), (5_000_000, 1_000)]
START = pd.Timestamp("2025-01-01")


def write_tables(folder: Path, rows: int, types: int) -> None:
    random, entities = np.random.default_rng(0), rows // 50
    entity, day, level = np.arange(rows) // 50, random.integers(5, 200, entities), random.normal(size=entities)
    kind = np.where(np.arange(rows) % 25 == 0, 7, random.integers(types, size=rows))
    notes = np.array([" ".join(f"w{n}" for n in random.integers(3_000, size=8)) for _ in range(rows // 100)], object)
    log = {
        "entity": entity,
        "at": START + pd.to_timedelta(day[entity] * 86_400 - random.integers(1, 250_000, rows), unit="s"),
        "kind": kind,
        "value": 10 * kind + random.normal(size=rows) + level[entity] * (kind == 7),
        "note": np.where(random.random(rows) < 0.1, random.choice(notes, rows), None),
    }
    labels = {"entity": np.arange(entities), "cutoff": START + pd.to_timedelta(day, unit="D")}
    pd.DataFrame(log).to_parquet(folder / "log.parquet")
    pd.DataFrame(labels | {"label": random.logistic(size=entities) < 2 * level}).to_parquet(folder / "labels.parquet")


def measure(folder: Path) -> None:
    labels = {"path": folder / "labels.parquet", "time": "cutoff", "column": "label", "horizon": "1 day"}
    job = {
        "name": "kinds",
        "events": {"path": folder / "log.parquet", "entity": "entity", "time": "at"},
        "features": {"categorical": ["kind"], "numeric": ["value"], "text": ["note"]},
        "derived": {"spread": {"value": "max(value) - min(value)", "over": "2 days"}},
        "target": {"kind": "binary"} | labels,
        "model": {"name": "lightgbm", "trees": 50},
        "promotion": {"refit": False},
    }
    result = fmpipe.train(fmpipe.Job.model_validate(job), workspace=folder / "workspace")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{result.seconds.features:.0f} s | {peak:.1f} GB | {result.inputs[0].name} |")


def main() -> None:
    if len(sys.argv) == 2:
        measure(Path(sys.argv[1]))
        return
    print("| Rows | Types | Features | Peak memory | The input with most effect |\n|---|---|---|---|---|")
    for rows, types in [(int(sys.argv[1]), int(sys.argv[2]))] if sys.argv[1:] else SIZES:
        with tempfile.TemporaryDirectory() as folder:
            write_tables(Path(folder), rows, types)
            print(
                f"| {rows:,} | {types:,} |",
                subprocess.check_output([sys.executable, __file__, folder], text=True),
                end="",
                flush=True,
            )


if __name__ == "__main__":
    main()
