"""Wall time and memory of `fmpipe daily` behind a short and a long log of daily files. Linux only.

    python benchmarks/morning.py [growth] [large]

`growth` compares mornings behind 30 and 300 days of 100,000 events. `large` times one behind 50 million events.
The log and the job are those of scale.py. All mornings use one model, which is trained on a thin log of the same 300
days, so that its summaries span the whole log. The guards notice that, and only warn.
"""

import shutil
import statistics
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

import duckdb
from scale import EVENT, JOB, measured

START, MORNINGS = date(2025, 1, 1), 3
DAY = f"""
COPY (SELECT {EVENT}, $day::TIMESTAMP + to_seconds((n - $first) * 86400 // $events) AS "at"
      FROM range($first, $first + $events) AS numbers (n)) TO $file
"""


def write_days(folder: Path, days: range, events: int) -> None:
    (folder / "events").mkdir(parents=True, exist_ok=True)
    with duckdb.connect() as db:
        for n in days:
            day = START + timedelta(n)
            db.execute(
                DAY, {"day": day, "first": n * events, "events": events, "file": f"{folder}/events/{day}.parquet"}
            )


def train(folder: Path) -> Path:
    write_days(folder, range(300), 2_000)
    (folder / "job.toml").write_text(JOB.replace("events.parquet", "events"), encoding="utf-8")
    measured(folder, "train")
    measured(folder, "promote", "--force", "--reason", "the only one")
    shutil.rmtree(folder / "events")
    return folder


def morning(folder: Path, n: int, events: int) -> tuple[float, int]:
    """Deliver the n-th day's file, and return the seconds and the memory of its morning."""
    write_days(folder, range(n, n + 1), events)
    day = ["--date", str(START + timedelta(n)), "--set", "output.guards=warn"]
    result, seconds, memory, _ = measured(folder, "daily", *day)
    assert result["rows"] == events, result
    return seconds, memory


def mornings(folder: Path, days: int, events: int) -> float:
    """Print the first morning, which fills the cache, and the median of the next ones. Return that median."""
    write_days(folder, range(days - MORNINGS), events)
    first, *later = (morning(folder, n, events) for n in range(days - MORNINGS, days + 1))
    seconds, memory = statistics.median(each for each, _ in later), max(each for _, each in later)
    cache = sum(file.stat().st_size for file in (folder / "workspace/cache/scale/daily").rglob("*"))
    cells = f"{seconds:.0f} s, {memory / 1e9:.1f} GB | {first[0]:.0f} s, {first[1] / 1e9:.1f} GB | {cache / 1e9:.1f} GB"
    print(f"| {days} days of {events:,} | {cells} |", flush=True)
    return seconds


def main(parts: list[str]) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trained = train(folder / "trained")
        print("| Behind | A morning | The first morning | Cache |\n|---|---|---|---|")
        if "growth" in parts:
            short, long = (mornings(shutil.copytree(trained, folder / str(n)), n, 100_000) for n in (30, 300))
            print(f"Behind 300 days, a morning takes {long / short:.2f} times as long as behind 30.", flush=True)
        if "large" in parts:
            mornings(shutil.copytree(trained, folder / "large"), 200, 250_000)


if __name__ == "__main__":
    main(sys.argv[1:] or ["growth", "large"])
