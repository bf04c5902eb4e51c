"""The time to an answer: whole commands beside those of release 0.2.0, and a network beside its reference.

    python benchmarks/answers.py train JOB...   # `fmpipe train` in a new workspace
    python benchmarks/answers.py mornings       # `fmpipe daily` on four of the examples
    python benchmarks/answers.py network [JOB]  # from arrays to the best validation loss of fm_lstm_reference

Both sides use this environment's libraries. CPU seconds include the Prefect server.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from releases import ROOT, install_both

RELEASE, ROUNDS = "7668f6f", 3
SMALL_JOBS = ["churn.toml", "spend.toml", "click.toml", "labels.toml"]


def command(site: Path, *arguments: object) -> tuple[dict, float, float]:
    """Return a command's result, its seconds, and its CPU seconds."""
    began, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    line = [sys.executable, "-m", "fmpipe", *map(str, arguments), "--json"]
    done = subprocess.run(line, cwd=site, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, check=False)
    if done.returncode:
        sys.exit(done.stderr.decode())
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return json.loads(done.stdout), time.perf_counter() - began, cpu


def row(work: str, ours: tuple[float, ...], theirs: tuple[float, ...], more: str = "") -> None:
    sides = (f"{seconds:.1f} s, {cpu:.0f} CPU s" for seconds, cpu in (ours, theirs))
    print(f"| {work} | {' | '.join(sides)} | {ours[0] / theirs[0]:.2f} | {more} |", flush=True)


def trainings(sites: tuple[Path, Path], jobs: list[Path]) -> None:
    for job in jobs:
        ours, theirs = (command(site, "train", job.resolve(), "--workspace", job.stem) for site in sites)
        metric = next(name for name in ("log_loss", "rmse", "ndcg") if name in ours[0]["metrics"]["test"])
        quality = " against ".join(f"{side[0]['metrics']['test'][metric]:.4f}" for side in (ours, theirs))
        row(f"`train` on `{job.stem}`", ours[1:], theirs[1:], f"Test {metric} {quality}")


def mornings(sites: tuple[Path, Path]) -> None:
    """Each side trains its own models. The first morning fills the caches, and is left out."""
    examples = shutil.copytree(ROOT / "examples", sites[0].parent / "examples")
    subprocess.run([sys.executable, examples / "make_data.py"], check=True, capture_output=True)
    for name in SMALL_JOBS:  # a key that the release does not know
        (examples / name).write_text("".join(line for line in (examples / name).open() if "fixed" not in line))
    jobs, (new, old) = [examples / name for name in SMALL_JOBS], sites
    for site, job in ((site, job) for site in sites for job in jobs):
        command(site, "train", job, "--set", "train.epochs=1")
        command(site, "promote", job, "--force", "--reason", "the only one")
    together, alone, plain, first = [], [], [], []
    for n in range(2 * ROUNDS + 1):
        day = ["--date", f"2025-08-{10 + n}", "--set", "output.guards=warn"]
        theirs = [command(old, "daily", job, *day)[1:] for job in jobs]
        if n <= ROUNDS:
            together.append(command(new, "daily", *jobs, *day)[1:])
            alone.append(tuple(map(sum, zip(*theirs, strict=True))))
        else:
            plain.append(command(new, "daily", jobs[0], *day, "--no-prefect")[1:])
            first.append(theirs[0])
    row("A morning of four small jobs in one command", median(together[1:]), median(alone[1:]))
    row("A small morning with `--no-prefect`", median(plain), median(first))


def median(rounds: list[tuple[float, ...]]) -> tuple[float, ...]:
    return tuple(map(statistics.median, zip(*rounds, strict=True)))


def network(job_file: Path | None, folder: Path) -> None:
    from fmpipe import demo, load_job
    from fmpipe.job.data_spec import DataSpec
    from fmpipe.models.catalog import with_model
    from fmpipe.pipeline.fit import fit
    from fmpipe.session import Session
    from fmpipe.storage.workspace import Workspace

    keys = {"train": {"ensemble": 1, "half_life": "never"}, "model.blend": False}
    job = load_job(job_file or demo.write_files(Workspace.at(folder)), keys)

    def curve(name: str) -> list[tuple[float, float, float]]:
        began, points = (time.perf_counter(), time.process_time()), []

        def note(point) -> None:
            points.append((point.loss, time.perf_counter() - began[0], time.process_time() - began[1]))

        fit(with_model(job, name), dataset, note)
        return points

    with Session.of_frames({}) as session:
        dataset = session.dataset(DataSpec.of(job), profiled=False)
        ours, (best, *theirs) = curve("fm_lstm"), min(curve("fm_lstm_reference"))
    loss, *reached = next((point for point in ours if point[0] <= best), min(ours))
    more = f"{theirs[0] / reached[0]:.0f} times as fast, to {loss:.4f} against {best:.4f}"
    row("`fm_lstm` to the reference's best loss", tuple(reached), tuple(theirs), more)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["train", "mornings", "network"])
    parser.add_argument("jobs", nargs="*", type=Path, metavar="JOB")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if arguments.what == "network":
            network(next(iter(arguments.jobs), None), Path(name))
        elif arguments.what == "train":
            trainings(install_both(Path(name), RELEASE), arguments.jobs)
        else:
            mornings(install_both(Path(name), RELEASE))


if __name__ == "__main__":
    main()
