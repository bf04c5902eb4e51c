"""What the demo shows last: what it predicted, how that compares with simple rules, and what to open next."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from fmpipe.reports.parts import Part, grid
from fmpipe.results import RunResult, TrainResult, best_of, gain
from fmpipe.scoring.score_table import day_file, read_rows
from fmpipe.storage.workspace import Workspace

_SHOWN = ("carrier", "flight", "scheduled_at", "score", "prediction")


def after_demo(result: RunResult, job: Path, workspace: Workspace) -> list[Part]:
    day = result.score.dates[0]
    rows = read_rows(day_file(result.score.path, day)).sort_by([("score", "descending")])[:5].to_pylist()
    rows = [{name: row[name] for name in row if name in _SHOWN} for row in rows]
    where = "" if workspace == Workspace.at(None) else f" --workspace {_short(workspace.root)}"
    fmpipe, target = _program(), _short(job) + where
    question = [line.lstrip("# ") for line in job.read_text("utf-8-sig").splitlines()[:1] if line.startswith("#")]
    return [
        "\nWhat was predicted",
        *question,
        f"These flights had the highest scores on {day}:",
        grid(rows[0], (row.values() for row in rows)) if rows else "",
        "How good it is",
        *_comparison(result.train),
        "\nWhat to open next",
        f"The model's report, in a browser: {_short(result.train.report)}",
        f"The job, to edit or to copy for your own data: {_short(job)}",
        f"  {fmpipe} backtest {target}  # how it would have done in earlier months",
        f"  {fmpipe} serve {target}  # its schedule, with Prefect's UI and MLflow's",
        f"  {fmpipe} init YOUR_FILE.csv  # a first job for your own data",
    ]


def _comparison(trained: TrainResult) -> list[str]:
    """Compare on the test split with the constant, and with the rule that validation prefers."""
    metric = next(name for name in ("log_loss", "rmse", "ndcg") if name in trained.metrics.test)
    ours, rivals = trained.metrics.test[metric], {"the same prediction for all": trained.baseline.test[metric]}
    if rule := best_of(metric, {name: metrics.valid for name, metrics in trained.rules.items()}):
        rivals[f"the best one-line rule, {rule}"] = trained.rules[rule].test[metric]
    lines = [f"On {trained.rows.test:,} later flights that it has not learned from, its {metric} is {ours:.4f}."]
    for name, theirs in rivals.items():
        share = gain(metric, ours, theirs)
        lines.append(f"That is {abs(share):.1%} {'better' if share > 0 else 'worse'} than {name} ({theirs:.4f}).")
    return lines


def _short(path: Path) -> str:
    return shlex.quote(os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path))


def _program() -> str:
    """Return the command that starts fmpipe. `make demo` activates no environment, so it may not be on the PATH."""
    beside_python = Path(sys.executable).with_name("fmpipe")
    return _short(beside_python) if beside_python.exists() and not shutil.which("fmpipe") else "fmpipe"
