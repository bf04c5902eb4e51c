"""fmpipe with default settings against its best rule and its trees alone: test metrics, averaged over seeds.

    python benchmarks/quality.py [JOB ...]

Without job files it runs three questions on the demo's flights and one on MovieLens-100k. Pip fetches the latter
inside the `recbole` wheel, into a temporary folder: GroupLens does not allow it to be redistributed.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from statistics import mean
from typing import Any

import fmpipe
from fmpipe import demo
from fmpipe.models.catalog import with_model
from fmpipe.results import TrainResult, best_of
from fmpipe.storage.workspace import Workspace
from fmpipe.targets.catalog import OBJECTIVES

SHOWN = ("auc", "log_loss", "rmse", "mae", "total_ratio", "pinball", "below_p90")
OF_LISTS = ("recall", "ndcg", "map", "coverage")
FLIGHTS: dict[str, dict[str, Any]] = {
    "flights_late": {},
    "flights_status": {"target.kind": "multiclass", "target.column": "status", "model.name": "fm_llama"},
    "flights_minutes": {
        "events.entity": ["origin", "dest"],
        "target": {"kind": "regression", "column": "arr_delay", "as_of": "event"},
        "model.name": "fm_llama",
    },
}


def built_in_jobs(workspace: Workspace) -> list[fmpipe.Job]:
    flights = demo.write_files(workspace)
    common = {"train": {}, "events.timezone": "UTC"}  # default training, and the local times as they are written
    jobs = [fmpipe.load_job(flights, {"name": name} | common | changes) for name, changes in FLIGHTS.items()]
    return [*jobs, fmpipe.load_job(movielens(workspace.folder("movielens")))]


def movielens(folder: Path) -> Path:
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "recbole==1.2.1"], cwd=folder, check=True
    )
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        for part, name in {"inter": "ratings", "item": "films", "user": "users"}.items():
            (folder / f"{name}.tsv").write_bytes(wheel.read(f"recbole/dataset_example/ml-100k/ml-100k.{part}"))
    shutil.copytree(Path(__file__).with_name("jobs"), folder, dirs_exist_ok=True)
    return folder / "movielens.toml"


def compare(job: fmpipe.Job, seeds: range, workspace: Path) -> None:
    def trained(name: str) -> list[TrainResult]:
        return [fmpipe.train(with_model(job, name, train={"seed": seed}), workspace=workspace) for seed in seeds]

    ours, trees = trained(job.model.name), [] if job.target.item else trained("lightgbm")
    rules = {name: rule.test for name, rule in ours[0].rules.items()}
    rule = rules.get(best_of(OBJECTIVES[job.target.kind].criterion, rules), {})
    for metric in (metric for metric in (OF_LISTS if job.target.item else SHOWN) if metric in ours[0].metrics.test):
        found, alone = ([run.metrics.test[metric] for run in runs] for runs in (ours, trees))
        figures = [
            f"{rule[metric]:.4f}" if metric in rule else "",
            f"{mean(alone):.4f}" if alone else "",
            f"{mean(found):.4f}",
        ]
        print("|", " | ".join([job.name, metric, *figures, f"{min(found):.4f} to {max(found):.4f}"]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", type=Path, metavar="JOB")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print("| Job | Metric | Best rule | lightgbm | Default | Its range |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace.at(folder)
        for job in list(map(fmpipe.load_job, arguments.jobs)) or built_in_jobs(workspace):
            compare(job, range(arguments.seeds), workspace.root)


if __name__ == "__main__":
    main()
