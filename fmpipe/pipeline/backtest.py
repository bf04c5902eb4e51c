"""Retraining at past cutoffs, and scoring the period after each. Nothing is registered or published.

Each fold is exactly a training, with its refit, as of its cutoff. The folds share what cannot leak: one snapshot of the
sources, and the queries, histories and labels of the periods.
"""

import shutil
from collections import defaultdict
from dataclasses import replace
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fmpipe.evaluation.evaluate import lost_to_rules
from fmpipe.evaluation.periods import Period, measure_period
from fmpipe.evaluation.unchecked import has_suspects, importance_warnings
from fmpipe.events.store import EventStore
from fmpipe.features.encoder import Encoded, write_arrays
from fmpipe.features.segments import stored_cells
from fmpipe.inference.bundle import Bundle
from fmpipe.inference.explain import importance
from fmpipe.job import Job, Split
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.inputs import Input
from fmpipe.job.targets import column_of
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
    sample: float | None = None,
) -> BacktestResult:
    """Retrain at past cutoffs, and compare each period's scores with the rules and with the file `against`."""
    spec = moving_split(job).model_copy(update={"sample": sample})
    periods, tables = defaultdict[str, list[Period]](list), list[pa.Table]()
    with Session.of_job(job, workspace, runner, store) as session, session.load(task := session.task(spec)) as logs:
        warnings, spans = list(logs.log.warnings), backtest_periods(logs.warehouse, task, folds or DEFAULT_FOLDS)
        midnight = datetime.combine(spans[0][0], time())
        task = task.with_spec(split=Split.model_construct(valid_from=midnight, test_from=midnight))
        with logs.warehouse.connect() as db:  # all folds have the values that were frequent before the first
            spec = spec.model_copy(update={"targets": task.target.resolved(db)})
        task = task.with_spec(targets=spec.targets)
        queries = runner.step("build-queries", held_out_queries, task, logs)
        theirs = rival_scores(logs, task, Input(path=against)) if against else None
        for n, (first, last) in enumerate(spans):
            with progress.about(f"as of {first}"):
                bundle, found = train_as_of(session, job, spec, first, warns=n == len(spans) - 1)
                encoded = runner.step("write-arrays", write_arrays, queries, bundle.manifest.encoding)
            warnings += found
            for name, (model, arrays) in ({"": (bundle, encoded.arrays)} | bundle.by_head(encoded.arrays)).items():
                if period := measure_period(model, arrays, spans[n:], theirs, job.promotion.segments):
                    periods[name].append(period)
                    warnings += _fold_warnings(name, period, bool(against))
            if periods[""][len(tables) :]:
                tables.append(_predictions(encoded, bundle, periods[""][-1]))
            else:
                warnings.append(f"The period from {first} to {last} has no labels, and is left out.")
    return logged(
        runner, _write(job, spec, workspace, periods, tables, runner.warn(list(dict.fromkeys(warnings))), top)
    )


def moving_split(job: Job) -> DataSpec:
    """Return the job's spec with a split that moves with the cutoff. Fixed dates give way to the default split."""
    if not job.events.time or job.split.column or job.split.at_random:
        raise UserError("A backtest moves through time, so it needs events.time and a split by time.")
    moving = Split(valid_entities=job.split.valid_entities) if job.split.test_from else job.split
    return DataSpec.of(job).model_copy(update={"split": moving})


def train_as_of(session: Session, job: Job, spec: DataSpec, day: date, warns: bool = False) -> tuple[Bundle, list[str]]:
    """Return the model that a training on that morning would have made and, if it `warns`, its warnings."""
    try:
        dataset = session.dataset(spec, day, refit=job.refits, profiled=False)
    except UserError as error:
        raise UserError(
            f"The fold as of {day} cannot be trained. With fewer --folds the first is later. {error}"
        ) from None
    bundle, _ = session.runner.step("fit-model", fit, job, dataset)
    warnings = list(dataset.warnings) if warns else []
    if warns and has_suspects(dataset.task, dataset.log):
        warnings += importance_warnings(dataset.task, dataset.log, importance(*bundle.first_head(dataset.arrays)))
    if job.refits:
        bundle = session.runner.step("refit-model", refit, bundle, dataset)
    shutil.rmtree(dataset.folder)
    return bundle, warnings


def _predictions(encoded: Encoded, bundle: Bundle, period: Period) -> pa.Table:
    """Return a period's rows: the key, `score_date`, the score columns, `label`, any `weight` and segments."""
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
    columns |= scores | dict(zip(bundle.manifest.spec.quantile_columns, quantiles, strict=True))
    for name, (head, own) in bundle.by_head(arrays).items():
        truth, manifest = own.truth(period.rows), head.manifest
        filled = replace(truth, label=np.nan_to_num(truth.label))
        predictions = head.predict(own, period.rows) if name else period.predictions
        labels = manifest.objective.label_column(predictions, filled, manifest.encoding.classes)
        columns[column_of(name, "label")] = pa.array(labels, mask=np.isnan(truth.label)[source])
    if task.spec.target.weight or task.treatments:
        columns["weight"] = period.truth.weight[source]
    if (cells := stored_cells(arrays.folder, period.rows[source])) is not None:
        columns |= {name: cells[name].combine_chunks() for name in cells.column_names if name not in table.column_names}
    for name, column in columns.items():
        table = table.append_column(name, pa.array(column))
    return table.sort_by([(name, "ascending") for name in ("score_date", *task.sampler.key_columns)])


def _fold_warnings(head: str, period: Period, has_rival: bool) -> list[str]:
    fold = period.fold
    where, matched = (
        f"{f'for {head} ' if head else ''}from {fold.first_day} to {fold.last_day}",
        fold.against.rows if fold.against else 0,
    )
    gaps = f"--against has a score for {matched:,} of the {fold.rows:,} rows {where}. It is compared on those alone."
    return lost_to_rules(period.objective.criterion, fold.metrics, fold.rules, where) + (
        [gaps] if has_rival and matched < fold.rows else []
    )


def _write(
    job: Job,
    spec: DataSpec,
    workspace: Workspace,
    periods: dict[str, list[Period]],
    tables: list[pa.Table],
    warnings: list[str],
    top: int | None,
) -> BacktestResult:
    if not tables:
        raise UserError("No period of the backtest has a label. " + " ".join(warnings))
    report: Path = workspace.report(job.name, "backtest")
    result = BacktestResult(
        criterion=periods[""][0].objective.criterion,
        folds=[period.fold for period in periods[""]],
        targets={name: [period.fold for period in own] for name, own in periods.items() if name},
        report=report,
        predictions=report.with_suffix(".parquet"),
        warnings=warnings,
    )
    with files.replacing(result.predictions, report.parent / ".drafts") as draft:
        pq.write_table(pa.concat_tables(tables), draft)
    report.write_text(backtest_report(job.name, spec, result, periods, top), encoding="utf-8")
    return result
