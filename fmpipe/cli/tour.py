"""What the demo shows last: some of its scores, and what to try next."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from fmpipe.reports.views import Part, grid
from fmpipe.results import RunResult
from fmpipe.scoring.score_table import day_file, read_rows
from fmpipe.storage.workspace import Workspace

_SHOWN = ("carrier", "flight", "scheduled_at", "score", "prediction", "model_version")


def after_demo(result: RunResult, job: Path, workspace: Workspace) -> list[Part]:
    rows = read_rows(day_file(result.score.path, result.score.dates[0]))[:5].to_pylist()
    rows = [{name: row[name] for name in row if name in _SHOWN} for row in rows]
    where = "" if workspace == Workspace.at(None) else f" --workspace {_short(workspace.root)}"
    fmpipe, target = _program(), _short(job) + where
    return [
        grid(rows[0], (row.values() for row in rows)) if rows else "",
        f"MLflow keeps the run and the model in {_short(workspace.root / 'mlflow.db')}.",
        f"The job is {_short(job)}. Edit it, or copy it for your own data. Try next:",
        f"  {fmpipe} check {target}",
        f"  {fmpipe} run {target} --set model.name=fm_llama",
        f"  {fmpipe} score {target} --date 2013-12-24",
        f"  {fmpipe} compare {target} --models lr,deepfm,dcnv2",
        f"  {fmpipe} serve {target}",
        f"  {fmpipe} status {target}",
    ]


def _short(path: Path) -> str:
    return shlex.quote(os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path))


def _program() -> str:
    """Return the command that starts fmpipe. `make demo` activates no environment, so it may not be on the PATH."""
    beside_python = Path(sys.executable).with_name("fmpipe")
    return _short(beside_python) if beside_python.exists() and not shutil.which("fmpipe") else "fmpipe"
