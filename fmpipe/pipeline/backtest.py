"""Retraining at past cutoffs, and scoring the period after each. Nothing is registered or published.

Each fold is exactly a training as of its cutoff. The folds share what cannot leak: one snapshot of the sources, and the
queries, histories and labels of the periods.
"""

import shutil
from dataclasses import replace
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fmpipe.evaluation.evaluate import lost_to_rules
from fmpipe.evaluation.periods import Period, measure_period
from fmpipe.events.hops import with_named_hops
from fmpipe.events.loading import load_events
from fmpipe.features.arrays import Arrays, Floats
from fmpipe.features.encoder import write_arrays
from fmpipe.inference.bundle import Bundle
from fmpipe.job import Job, Split
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.inputs import Input
from fmpipe.pipeline.fit import fit
from fmpipe.pipeline.prepare import open_warehouse, prepare
from fmpipe.pipeline.run_log import logged
from fmpipe.queries.building import build_test_queries
from fmpipe.queries.kinds import kind_of
from fmpipe.queries.matching import their_scores
from fmpipe.queries.splits import backtest_periods
from fmpipe.queries.task import QueryKind
from fmpipe.reports.backtest import backtest_report
from fmpipe.results import BacktestResult
from fmpipe.runtime import progress
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.storage import files
from fmpipe.storage.database_urls import DataLocation
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.snapshot import one_snapshot
from fmpipe.tables.warehouse import Warehouse

DEFAULT_FOLDS = 4


def backtest(
    job: Job,
    workspace: Workspace,
    folds: int | None = None,
    against: DataLocation | None = None,
    top: int | None = None,
    runner: Runner = PLAIN_RUNNER,
) -> BacktestResult:
    """Retrain at past cutoffs, and compare each period's scores with the rules and with the file `against`."""
    spec = _moving_split(job, against)
    periods, tables = list[Period](), list[pa.Table]()
    with (
        one_snapshot(job, workspace),
        workspace.scratch() as scratch,
        open_warehouse(job, workspace, scratch / "periods", spec, runner) as warehouse,
    ):
        kind = kind_of(with_named_hops(warehouse, spec))
        warnings = list(runner.step("load-events", load_events, warehouse, kind).warnings)
        spans, start = backtest_periods(warehouse, kind, folds or DEFAULT_FOLDS), scratch / "fold"
        midnight = datetime.combine(spans[0][0], time())
        kind = kind.with_spec(split=Split.model_construct(valid_from=midnight, test_from=midnight))
        runner.step("build-queries", build_test_queries, warehouse, kind)
        theirs = their_scores(warehouse, kind, Input(path=against)) if against else None
        for n, (first, last) in enumerate(spans):
            with progress.about(f"as of {first}"):
                bundle, found = _train_as_of(job, spec, replace(warehouse, folder=start), first, runner)
                arrays = runner.step("write-arrays", write_arrays, warehouse, kind, bundle.manifest.encoding)
            warnings += found if n == len(spans) - 1 else []
            if period := measure_period(bundle, arrays, spans[n:], theirs, job.promotion.segments):
                periods.append(period)
                tables.append(_predictions(warehouse, kind, bundle, arrays, period))
                warnings += _fold_warnings(period, bool(against))
            else:
                warnings.append(f"The period from {first} to {last} has no labels, and is left out.")
    return logged(runner, _write(job, workspace, periods, tables, runner.warn(list(dict.fromkeys(warnings))), top))


def _moving_split(job: Job, against: DataLocation | None) -> DataSpec:
    """Return the job's spec with a split that moves with the cutoff. Fixed dates give way to the default split."""
    if not job.events.time or job.split.column or job.split.at_random:
        raise UserError("A backtest moves through time, so it needs events.time and a split by time.")
    if against and job.target.kind == "multiclass":
        raise UserError("--against compares one score per row, and a multiclass target has one per class.")
    return DataSpec.of(job).model_copy(update={"split": Split()} if job.split.valid_from else {})


def _train_as_of(job: Job, spec: DataSpec, warehouse: Warehouse, day: date, runner: Runner) -> tuple[Bundle, list[str]]:
    try:
        dataset = prepare(warehouse, spec, day, runner=runner)
    except UserError as error:
        raise UserError(
            f"The fold as of {day} cannot be trained. With fewer --folds the first is later. {error}"
        ) from None
    bundle, _ = runner.step("fit-model", fit, job, dataset)
    shutil.rmtree(warehouse.folder)
    return bundle, dataset.warnings


def _predictions(warehouse: Warehouse, kind: QueryKind, bundle: Bundle, arrays: Arrays, period: Period) -> pa.Table:
    """Return a period's rows: the key, `score_date`, the score columns and `label`."""
    numbers, keys = zip(*kind.score_rows(warehouse, None, _no_ranking), strict=True)
    source, scores = period.objective.score_rows(period.predictions, arrays, period.classes)
    table = pa.concat_tables(keys).take(np.argsort(np.concatenate(numbers))[period.rows][source])
    day = (period.day[source] - date(1970, 1, 1).toordinal()).astype(np.int32)
    columns: dict[str, Any] = {"score_date": pa.array(day).cast(pa.date32())}
    if arrays.items and not kind.spec.target.horizon:  # an entity may have several baskets a day
        cutoff = arrays.items.cutoff[period.rows][source]
        columns[str(kind.spec.events.time)] = pa.array(cutoff, pa.timestamp("us", kind.spec.events.timezone))
    quantiles = bundle.quantiles(arrays, period.rows).T
    columns |= scores | dict(zip(bundle.manifest.spec.target.quantile_columns, quantiles, strict=True))
    columns["label"] = period.objective.label_column(period.predictions, period.truth, period.classes)
    for name, column in columns.items():
        table = table.append_column(name, pa.array(column))
    return table.sort_by([(name, "ascending") for name in ("score_date", *kind.key_columns)])


def _no_ranking(rank_by: str | None) -> Floats:
    raise AssertionError("labelled queries are not ranked")


def _fold_warnings(period: Period, has_rival: bool) -> list[str]:
    fold = period.fold
    where, matched = f"from {fold.first_day} to {fold.last_day}", fold.against.rows if fold.against else 0
    gaps = f"--against has a score for {matched:,} of the {fold.rows:,} rows {where}. It is compared on those alone."
    return lost_to_rules(period.objective.criterion, fold.metrics, fold.rules, where) + [gaps] * (
        has_rival and matched < fold.rows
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
