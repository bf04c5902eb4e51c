"""Writing days of scores into the score table, after the checks that each must pass."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fmpipe.evaluation.day_drift import day_drift
from fmpipe.evaluation.drift_baseline import MEASUREMENTS, DriftBaseline, Measurement
from fmpipe.features.arrays import Floats, Indices
from fmpipe.job import Output
from fmpipe.queries.day_fingerprints import day_fingerprints
from fmpipe.queries.task import Task
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.columns import metadata_key
from fmpipe.scoring.score_table import (
    RULE_SAMPLE,
    day_file,
    read_metadata,
    read_rows,
    refuse_newer,
    replacing,
    scored_days,
    version_of,
    write_parts,
)
from fmpipe.scoring.scorer import EncodedDays, Scorer
from fmpipe.storage.locations import Location

_SAME = 1e-4
"""Scores that differ by less than this share of the largest one differ only by rounding."""

Failures = dict[date | None, str]
"""Why each day, or with None the whole table, was not published."""
Accepts = Callable[[date, Path], bool]
"""Whether a day's draft may be published."""


class FailedCheck(UserError):
    """A day's scores were not published because they failed a check."""


class _NotAccepted(Exception):
    """Ends a day's draft without putting it in place."""


def publish_days(
    scorer: Scorer, days: list[date] | None, table: Location, model_name: str, accepts: Accepts
) -> tuple[int, Failures]:
    """Score `days`, or with None the whole table, into `table`. Return the number of rows written, and the failures.

    A day that fails its checks or is not accepted is left as it was.
    """
    rows, failures = 0, Failures()
    for encoded in scorer.encode(days):
        written, failed = scorer.runner.step("write-scores", _publish_batch, encoded, table, model_name, accepts)
        rows, failures = rows + written, failures | failed
    return rows, failures


def scores_have_changed(scorer: Scorer, table: Location, day: date) -> bool:
    """Whether the model that scored a stored day would now give it other scores."""
    if version_of(read_metadata(day_file(table, day))) != scorer.version:
        return False
    names = scorer.task.score_columns
    then, now = (_scores(rows, names) for rows in (read_rows(day_file(table, day), names), scorer.table(day)))
    return then.shape != now.shape or bool((np.abs(then - now) > _SAME * np.abs(then).max(axis=0, initial=1)).any())


def _scores(rows: pa.Table, names: list[str]) -> Floats:
    return np.column_stack([rows[name].to_numpy() for name in names])


def describe_failures(failures: Failures) -> str:
    first, *others = failures.values()
    return f"{first} What was there before is unchanged." + (
        f" {len(others)} more days failed their checks." if others else ""
    )


def _publish_batch(encoded: EncodedDays, table: Location, model_name: str, accepts: Accepts) -> tuple[int, Failures]:
    """Return the number of rows written, and the reason for each day that was not."""
    scorer = encoded.scorer
    assert scorer.bundle.folder is not None
    refuse_newer(day_file(table, max(scored_days(table), default=None)))
    baseline = DriftBaseline.load(scorer.bundle.folder)
    metadata = {
        "run": scorer.runner.run_id,
        "model": f"{model_name}/{scorer.version}",
    } | ({"source_versions": json.dumps(scorer.log.versions)} if scorer.log.versions else {})
    for head, spec in ({"": scorer.task.spec} | scorer.task.spec.heads).items():
        own = baseline.heads.get(head, baseline)
        facts = {
            "error": own.error,
            "error_limit": own.error_limit,
            "target": spec.target.model_dump_json(exclude_defaults=True),
        }
        metadata |= {metadata_key(head, key): str(value) for key, value in facts.items()}
    fingerprints = day_fingerprints(scorer.warehouse, scorer.task, encoded.days or [])
    rows, failures = 0, Failures()
    for day in encoded.days or (None,):
        fingerprint = fingerprints[day] if day else scorer.log.fingerprint
        try:
            with suppress(_NotAccepted):
                rows += _publish_day(
                    encoded, day, table, baseline, metadata | {"input_fingerprint": fingerprint}, accepts
                )
        except FailedCheck as failure:
            failures[day] = str(failure)
    return rows, failures


def _publish_day(
    encoded: EncodedDays,
    day: date | None,
    table: Location,
    baseline: DriftBaseline,
    metadata: dict[str, str],
    accepts: Accepts,
) -> int:
    """Write one day and count its rows. Its measurements go into the file's metadata, for monitoring to collect."""
    task = encoded.scorer.task
    scores: list[Floats] = []
    queries: list[Indices] = []
    measurements: list[Measurement] = []

    def parts() -> Iterator[pa.Table]:
        for part in encoded.scores(day, queries.append):
            scores.append(_scores(part, task.score_columns))
            yield part
        measurements.extend(_measure(encoded, day, baseline, np.concatenate(scores)[:, 0]))

    def stamps() -> dict[str, str]:
        found, rows = {"readings": MEASUREMENTS.dump_json(measurements).decode()}, np.concatenate(queries)
        for head, model in encoded.scorer.bundle.heads.items():
            if (name := model.manifest.best_rule) and len(encoded.parts) == 1 and len(rows):
                sample = model.manifest.rules[name].sample(name, encoded.arrays, rows)
                found[metadata_key(head, RULE_SAMPLE)] = sample.model_dump_json()
        return metadata | found

    refuse_newer(day_file(table, day))
    with replacing(day_file(table, day), table) as draft:
        write_parts(parts(), draft, stamps)
        faults = [*_invalid_rows(draft, task, np.concatenate(scores)), *_out_of_bounds(measurements, task.spec.output)]
        if faults:
            raise FailedCheck(f"{day or 'The table'} was not published: {'; '.join(faults)}.")
        if day and not accepts(day, draft):
            raise _NotAccepted
    return sum(map(len, scores))


def _measure(encoded: EncodedDays, day: date | None, baseline: DriftBaseline, scores: Floats) -> list[Measurement]:
    arrays = encoded.arrays
    rows = np.flatnonzero(arrays.day == day.toordinal()) if day else np.arange(len(arrays.day))
    finite = scores[np.isfinite(scores)] if encoded.scorer.task.measures_drift else None
    found = {(each.measure, each.column): each for each in baseline.measurements(arrays, rows, finite)}
    trained = {profile.name: profile for profile in baseline.tables}
    for today in encoded.scorer.log.profiles:
        if day and today.table == "events" and today.view != "queries" and today.name in trained:
            newest = day_drift(trained[today.name], today, day - timedelta(1))
            found |= {("drift", each.column): each for each in newest if ("drift", each.column) in found}
    return [Measurement(measure="rows", value=len(scores)), *found.values()]


def _invalid_rows(draft: Path, task: Task, scores: Floats) -> Iterator[str]:
    if broken := (~np.isfinite(scores)).sum():
        yield f"{broken:,} scores are not finite"
    if positions := range(len(task.unique_columns)):
        keys = pq.ParquetFile(draft).read().select(positions).rename_columns(list(map(str, positions)))
        if repeated := len(keys) - len(keys.group_by(keys.column_names).aggregate([])):
            yield f"{repeated:,} keys are repeated"


def _out_of_bounds(measurements: list[Measurement], bounds: Output) -> Iterator[str]:
    rises = {"null_rate": ("null", bounds.max_null_rise), "unseen_rate": ("unseen", bounds.max_unseen_rise)}
    for found in measurements:
        if found.measure == "rows" and not bounds.min_rows <= found.value <= (bounds.max_rows or np.inf):
            key = "min_rows" if found.value < bounds.min_rows else "max_rows"
            yield f"it has {found.value:,.0f} rows, and output.{key} is {getattr(bounds, key):,}"
        if found.measure in rises and found.normal is not None:
            what, most = rises[found.measure]
            if found.value - found.normal > most:
                yield (
                    f"'{found.column}' is {what} in {found.value:.0%} of the rows against {found.normal:.0%} in "
                    f"training (if that is right, raise output.max_{what}_rise)"
                )
