"""Retraining at past cutoffs, and scoring the period after each. Nothing is registered or published.

Each fold is exactly a training, with its refit, as of its cutoff. The folds share what cannot leak: one snapshot of the
sources, and the queries, histories and labels of the periods.
"""

import shutil
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fmpipe.evaluation.evaluate import lost_to_rules
from fmpipe.evaluation.periods import Period, measure_period
from fmpipe.events.store import EventStore
from fmpipe.features.encoder import Encoded, write_arrays
from fmpipe.inference.bundle import Bundle
from fmpipe.job import Job, Split
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.inputs import Input
from fmpipe.pipeline.fit import fit
from fmpipe.pipeline.refit import refit
from fmpipe.queries.building import held_out_queries
from fmpipe.queries.matching import rival_scores
from fmpipe.queries.splits import backtest_periods
from fmpipe.reports.backtest import backtest_report
from fmpipe.reports.views import logged
from fmpipe.results import BacktestResult
from fmpipe.runtime import progress
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.session import Session
from fmpipe.storage import files
from fmpipe.storage.locations import DataLocation
from fmpipe.storage.workspace import Workspace

DEFAULT_FOLDS = 4


def backtest(
    job: Job,
    workspace: Workspace,
    folds: int | None = None,
    against: DataLocation | None = None,
    top: int | None = None,
    runner: Runner = PLAIN_RUNNER,
    store: EventStore | None = None,
) -> BacktestResult:
    """Retrain at past cutoffs, and compare each period's scores with the rules and with the file `against`."""
    spec = _moving_split(job)
    periods, tables = list[Period](), list[pa.Table]()
    with Session.of_job(job, workspace, runner, store) as session, session.load(task := session.task(spec)) as logs:
        warnings, spans = list(logs.log.warnings), backtest_periods(logs.warehouse, task, folds or DEFAULT_FOLDS)
        midnight = datetime.combine(spans[0][0], time())
        task = task.with_spec(split=Split.model_construct(valid_from=midnight, test_from=midnight))
        queries = runner.step("build-queries", held_out_queries, task, logs)
        theirs = rival_scores(logs, task, Input(path=against)) if against else None
        for n, (first, last) in enumerate(spans):
            with progress.about(f"as of {first}"):
                bundle, found = _train_as_of(session, job, spec, first)
                encoded = runner.step("write-arrays", write_arrays, queries, bundle.manifest.encoding)
            warnings += found if n == len(spans) - 1 else []
            if period := measure_period(bundle, encoded.arrays, spans[n:], theirs, job.promotion.segments):
                periods.append(period)
                tables.append(_predictions(encoded, bundle, period))
                warnings += _fold_warnings(period, bool(against))
            else:
                warnings.append(f"The period from {first} to {last} has no labels, and is left out.")
    return logged(runner, _write(job, workspace, periods, tables, runner.warn(list(dict.fromkeys(warnings))), top))


def _moving_split(job: Job) -> DataSpec:
    """Return the job's spec with a split that moves with the cutoff. Fixed dates give way to the default split."""
    if not job.events.time or job.split.column or job.split.at_random:
        raise UserError("A backtest moves through time, so it needs events.time and a split by time.")
    moving = Split(valid_entities=job.split.valid_entities) if job.split.test_from else job.split
    return DataSpec.of(job).model_copy(update={"split": moving})


def _train_as_of(session: Session, job: Job, spec: DataSpec, day: date) -> tuple[Bundle, list[str]]:
    try:
        dataset = session.dataset(spec, day, refit=job.refits, profiled=False)
    except UserError as error:
        raise UserError(
            f"The fold as of {day} cannot be trained. With fewer --folds the first is later. {error}"
        ) from None
    bundle, _ = session.runner.step("fit-model", fit, job, dataset)
    if job.refits:
        bundle = session.runner.step("refit-model", refit, bundle, dataset)
    shutil.rmtree(dataset.folder)
    return bundle, dataset.warnings


def _predictions(encoded: Encoded, bundle: Bundle, period: Period) -> pa.Table:
    """Return a period's rows: the key, `score_date`, the score columns and `label`."""
    warehouse, task, arrays = encoded.queries.warehouse, encoded.queries.task, encoded.arrays
    numbers, keys = zip(*task.sampler.keyed_queries(warehouse, None), strict=True)
    source, scores = period.objective.score_rows(period.predictions, arrays, period.classes)
    table = pa.concat_tables(keys).take(np.argsort(np.concatenate(numbers))[period.rows][source])
    day = (period.day[source] - date(1970, 1, 1).toordinal()).astype(np.int32)
    columns: dict[str, Any] = {"score_date": pa.array(day).cast(pa.date32())}
    if name := task.sampler.cutoff_column:
        with warehouse.connect() as db:
            columns[name] = (
                db.sql("SELECT cutoff FROM queries ORDER BY query").to_arrow_table()[0].take(period.rows[source])
            )
    quantiles = bundle.quantiles(arrays, period.rows).T
    columns |= scores | dict(zip(bundle.manifest.spec.target.quantile_columns, quantiles, strict=True))
    columns["label"] = period.objective.label_column(period.predictions, period.truth, period.classes)
    for name, column in columns.items():
        table = table.append_column(name, pa.array(column))
    return table.sort_by([(name, "ascending") for name in ("score_date", *task.sampler.key_columns)])


def _fold_warnings(period: Period, has_rival: bool) -> list[str]:
    fold = period.fold
    where, matched = f"from {fold.first_day} to {fold.last_day}", fold.against.rows if fold.against else 0
    gaps = f"--against has a score for {matched:,} of the {fold.rows:,} rows {where}. It is compared on those alone."
    return lost_to_rules(period.objective.criterion, fold.metrics, fold.rules, where) + (
        [gaps] if has_rival and matched < fold.rows else []
    )


def _write(
    job: Job, workspace: Workspace, periods: list[Period], tables: list[pa.Table], warnings: list[str], top: int | None
) -> BacktestResult:
    if not periods:
        raise UserError("No period of the backtest has a label. " + " ".join(warnings))
    report: Path = workspace.report(job.name, "backtest")
    result = BacktestResult(
        criterion=periods[0].objective.criterion,
        folds=[period.fold for period in periods],
        report=report,
        predictions=report.with_suffix(".parquet"),
        warnings=warnings,
    )
    with files.replacing(result.predictions, report.parent / ".drafts") as draft:
        pq.write_table(pa.concat_tables(tables), draft)
    report.write_text(backtest_report(job.name, result, periods, top), encoding="utf-8")
    return result
