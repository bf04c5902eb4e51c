"""Measuring what the treatments changed, against those who were left alone at random."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np
import pyarrow as pa

from fmpipe.evaluation.effects import Trial, effects
from fmpipe.events.entities import register_keys
from fmpipe.events.store import Logs
from fmpipe.features.arrays import Floats
from fmpipe.features.encoder import write_arrays
from fmpipe.features.segments import Segments, segment_cells, segments_in
from fmpipe.job import Job, Split
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.targets import column_of
from fmpipe.models.catalog import TREES, with_model
from fmpipe.pipeline.backtest import moving_split, train_as_of
from fmpipe.queries.building import Queries
from fmpipe.queries.histories import attach_histories
from fmpipe.queries.task import Task
from fmpipe.queries.treatments import exposures, lasting, name_treatment_rows
from fmpipe.reports.page import Section, page
from fmpipe.reports.question import predicted
from fmpipe.reports.shared_parts import effect_parts
from fmpipe.reports.views import logged
from fmpipe.results import EffectResult, TargetEffect
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.runner import PLAIN_RUNNER, Runner
from fmpipe.scoring.score_table import day_file, read_rows, read_schema, scored_days, table_of
from fmpipe.session import Session
from fmpipe.storage.locations import Location
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.warehouse import Connection, joined_key, run

_OLDEST_SCORES = timedelta(7)
"""A day's treatments were chosen by the newest scores that are at most this old."""
_MOST_SEGMENTS = 3
_METHOD = (
    "Each time that an entity was chosen, its outcome is taken over the horizon that follows. The treated are compared "
    "with those of the same month who were left alone at random. Tenths are of the compared rows, by their score."
)


def effect(job: Job, workspace: Workspace, as_of: date | None = None, runner: Runner = PLAIN_RUNNER) -> EffectResult:
    """Compare the treated with the controls, over the horizon that follows each treatment."""
    refuse_without_controls(job)
    members = [f"population.{name}" for name in job.population.categorical] if job.population else []
    segments = job.report.segments or job.promotion.segments or [*members, *job.features.categorical][:_MOST_SEGMENTS]
    spec, found = DataSpec.of(job).model_copy(update={"segments": segments}), dict[str, TargetEffect]()
    with Session.of_job(job, workspace, runner) as session, session.load(task := session.task(spec), as_of) as logs:
        with logs.warehouse.connect() as db:
            task = task.with_spec(targets=_splitting_at(task, datetime.max).target.resolved(db))
        warnings, task = list(logs.log.warnings), _splitting_at(task, datetime(1900, 1, 1))
        for name, head in ((name, head) for name, head in task.heads.items() if head.target.outcome):
            trial, scores, parts, first = runner.step("find-trial", _trial, head, logs, table_of(job, workspace), name)
            if len(scores) and np.isnan(scores).mean() > 0.5:
                scores = _scores_as_of(session, job, Queries(head, logs.warehouse), first, warnings)
            if own := effects(trial, scores, parts):
                found[name] = own
                warnings += _without_controls(trial, parts)
    if not found:
        raise UserError("Too few treated entities and controls have their horizon behind them. Try again later.")
    warnings, report = runner.warn(list(dict.fromkeys(warnings))), workspace.report(job.name, "effect")
    sections = [Section("", [_METHOD, *(f"Warning: {text}" for text in warnings)])]
    for name, own in found.items():
        about = [f"The outcome is what the score predicts: {predicted(task.heads[name].spec.target)}."]
        sections.append(Section(name, [*about, *([own.verdict] if name else []), *effect_parts(own)]))
    first_found = next(iter(found.values()))
    report.write_text(page(f"{job.name}: effect", first_found.verdict, sections), encoding="utf-8")
    targets = {name: own for name, own in found.items() if name}
    return logged(runner, EffectResult(**dict(first_found), targets=targets, report=report, warnings=warnings))


def refuse_without_controls(job: Job) -> None:
    if not job.treatment:
        raise UserError("The job has no [treatment]. Add the table that says who was acted on, and when.")
    if not (job.treatment.control or job.output.holdout):
        raise UserError(
            "An effect cannot be measured without random controls, since the treated differ from the others. Set "
            "output.holdout and leave those entities alone, or name the column of controls in treatment.control."
        )
    if not any(each.sql and each.kind != "multiclass" for each in (job.target, *job.targets.values())):
        raise UserError("An effect is measured on a forecast of a number, of a yes or no, or of a time.")


def _splitting_at(task: Task, moment: datetime) -> Task:
    return task.with_spec(split=Split.model_construct(valid_from=moment, test_from=moment))


def _trial(task: Task, logs: Logs, table: Location, head: str) -> tuple[Trial, Floats, Segments, date]:
    """Return the trial, its rows' published scores and segments, and its first day. Its rows become `queries`."""
    keys = task.spec.treatment
    with logs.warehouse.connect() as db:
        task.target.completeness(logs.log).create_macros(db, logs.log.coverage)
        name_treatment_rows(db, task)
        _create_day_scores(db, task, table, head)
        if by_column := bool(keys and keys.control):
            run(db, "queries/chosen_by_column")
        else:
            run(db, "queries/chosen_by_holdout", lasts=lasting(task), holdout=task.spec.output.holdout)
        labelled, _ = task.target.labelled(db, "(SELECT entity, day, cutoff FROM chosen)", logs.log)
        attach_histories(db, logs.warehouse, task, task.sampler.completed(db, labelled))
        took = ("NOT is_control",) * 2 if by_column else ("treated_after < 1", "isfinite(treated_after)")
        rows = db.sql(f"""
            SELECT ({task.target.outcome})::DOUBLE, is_control, dense_rank() OVER (ORDER BY entity),
                year(day) * 12 + month(day), {", ".join(took)}, score, day
            FROM queries JOIN chosen USING (entity, day, cutoff)
            JOIN {exposures(db, task, "queries")} USING (entity, cutoff)
            LEFT JOIN day_scores USING (entity, day) ORDER BY query""").to_arrow_table()
        *columns, scores, days = (column.to_numpy() for column in rows.columns)
        trial = Trial(*columns)
        segments = segments_in(segment_cells(db, task), trial.entity) if task.spec.segments else {}
    return trial, scores, segments, days.min().item() if len(days) else date.min


def _create_day_scores(db: Connection, task: Task, table: Location, head: str) -> None:
    """Create `day_scores`, with who could be chosen on each day of a treatment, and any score that was published."""
    db.execute("CREATE OR REPLACE TEMP TABLE day_scores (entity VARCHAR, day DATE, score DOUBLE)")
    stored, names = scored_days(table), [*task.sampler.key_columns, column_of(head)]
    for (day,) in db.execute("SELECT DISTINCT time::DATE FROM treatment_rows").fetchall():
        newest = max((each for each in stored if day - _OLDEST_SCORES <= each <= day), default=None)
        if newest and set(names) <= set(read_schema(day_file(table, newest)).names):
            rows = read_rows(day_file(table, newest), names)
            entity = joined_key(register_keys(db, "listed", rows.select(names[:-1])))
            db.register("scores", pa.table({"score": rows[names[-1]]}))
            db.execute(f"INSERT INTO day_scores SELECT {entity}, ?, score FROM listed POSITIONAL JOIN scores", [day])
        elif not (task.spec.treatment and task.spec.treatment.control):
            db.execute(f"INSERT INTO day_scores SELECT entity, day, NULL FROM {task.sampler.for_days(db, day, day)}")


def _scores_as_of(session: Session, job: Job, queries: Queries, day: date, warnings: list[str]) -> Floats:
    """Return the scores of trees that were trained before the first treatment. Later ones know the controls' labels."""
    spec = moving_split(job).model_copy(update={"target": queries.task.spec.target, "targets": {}, "treatment": None})
    scoring = replace(queries, task=queries.task.with_spec(treatment=None, segments=[], scoring=True))
    with suppress(UserError):
        bundle, _ = train_as_of(session, with_model(job, TREES), spec, day)
        arrays = write_arrays(scoring, bundle.manifest.encoding).arrays
        warnings.append(f"No scores were published for most of these days, so tenths are by trees trained as of {day}.")
        return bundle.predict(arrays, np.arange(len(arrays.day)))[:, 0]
    warnings.append("No scores were published for most of these days, so there are no tenths.")
    return np.empty(0)


def _without_controls(trial: Trial, segments: Segments) -> Iterator[str]:
    unknown = "so their risk if left alone cannot be known"
    if count := (trial.treated & (trial.weights == 0)).sum():
        yield f"{count:,} treatments were given in months with no controls, {unknown}. They are left out."
    for (column, value), rows in segments.items():
        if trial.treated[rows].any() and not trial.is_control[rows].any():
            yield f"Those with {column} = {value} were treated with no controls, {unknown}."
