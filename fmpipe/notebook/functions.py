"""Training, backtesting and loading a model from Python, with frames in place of files."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fmpipe.api import Day, Folder, JobOrPath, as_job, parse_day
from fmpipe.evaluation.drift_baseline import DriftBaseline
from fmpipe.evaluation.evaluate import evaluate
from fmpipe.inference.bundle import Bundle
from fmpipe.inference.bundle_format import verify
from fmpipe.inference.devices import check_devices
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.inputs import NO_PATH
from fmpipe.models.catalog import notices
from fmpipe.notebook.bars import progress_shown
from fmpipe.notebook.fitted_model import FittedModel
from fmpipe.notebook.tables import Frames
from fmpipe.pipeline import backtest as backtesting
from fmpipe.pipeline import fit as fitting
from fmpipe.pipeline.findings import model_warnings, training_report
from fmpipe.pipeline.refit import scoring_model
from fmpipe.registry.store import Registry
from fmpipe.results import BacktestResult
from fmpipe.runtime.errors import UserError
from fmpipe.storage.locations import locate
from fmpipe.storage.owner_locks import scratch_in
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.frames import Frame
from fmpipe.training.loop import ValidationPoint

_REGISTERED = re.compile(r"models:/(\w[\w.-]*)(?:@(\w+)|/(\d+))")


def fit(
    job: JobOrPath,
    events: Frame = None,
    *,
    related: Mapping[str, Frame] | None = None,
    labels: Frame = None,
    candidates: Frame = None,
    as_of: Day = None,
) -> FittedModel:
    """Train, evaluate and refit the job's model in this process. A table without a frame is read from its path."""
    job, cutoff, points = as_job(job), parse_day(as_of), list[ValidationPoint]()
    frames = Frames(events, {} if related is None else related, labels, candidates)
    check_devices(job.train)
    with frames.session(job, job.resources) as session, progress_shown():
        dataset = session.dataset(DataSpec.of(job), cutoff, refit=job.refits)
        validated, _ = fitting.fit(job, dataset, points.append)
        evaluation = evaluate(validated, dataset.arrays, dataset.profiles)
        bundle, drift = scoring_model(job, validated, dataset, evaluation.drift)
        title, learned = f"{job.name}: {job.model.name}", bundle.manifest.learned
        report = training_report(title, points, evaluation, learned, dataset)
    found = notices(job.model) + dataset.warnings + model_warnings(dataset, evaluation)
    for warning in found:
        warnings.warn(warning, stacklevel=2)
    return FittedModel(bundle, drift, job, replace(frames, events=None), report, dataset.rows, found)


def backtest(
    job: JobOrPath,
    events: Frame = None,
    *,
    related: Mapping[str, Frame] | None = None,
    labels: Frame = None,
    folds: int | None = None,
    against: Frame | str | Path = None,
    top: int | None = None,
    workspace: Folder = None,
) -> BacktestResult:
    """Do what `fmpipe backtest` does, in this process. The report and the predictions go into the workspace."""
    for name, number in {"folds": folds, "top": top}.items():
        if number is not None and (not isinstance(number, int) or number < 1):
            raise UserError(f"{name} must be a whole number from 1 up, and not {number!r}.")
    job, space = as_job(job), Workspace.at(workspace)
    check_devices(job.train)
    is_frame = not isinstance(against, str | Path | None)
    frames = Frames(events, {} if related is None else related, labels, against=against if is_frame else None)
    with frames.session(job, job.resources) as session, progress_shown():
        rival = NO_PATH if is_frame else against and locate(against)
        return backtesting.backtest(job, space, folds, rival or None, top, store=session.store)


def load_model(source: str | Path, *, workspace: Folder = None) -> FittedModel:
    """Load a folder that `FittedModel.save` wrote, "models:/NAME@champion" or "models:/NAME/3"."""
    if not isinstance(source, str | Path):
        raise UserError(f"A model is named by a path or by 'models:/NAME@champion', and not a {type(source).__name__}.")
    if not str(source).startswith("models:"):
        if not (Path(source) / "bundle.json").exists():
            raise UserError(f"There is no model in {source}. Name a folder that FittedModel.save wrote.")
        verify(Path(source), f"The model in {source}")
        return _loaded(Path(source), None)
    if not (found := _REGISTERED.fullmatch(str(source))):
        raise UserError(f"Write '{source}' as 'models:/NAME@champion', 'models:/NAME@challenger' or 'models:/NAME/3'.")
    registry = Registry(Workspace.at(workspace), found[1])
    if not (version := int(found[3]) if found[3] else registry.aliases().get(found[2])):
        raise UserError(f"'{found[1]}' has no version that is @{found[2]}. Check the name and the workspace.")
    with scratch_in() as folder:
        return _loaded(registry.download(version, folder), version)


def _loaded(folder: Path, version: int | None) -> FittedModel:
    return FittedModel(Bundle.load_whole(folder), DriftBaseline.load(folder), version=version)
