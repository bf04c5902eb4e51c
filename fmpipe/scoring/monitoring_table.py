"""The monitoring table: one row per day, measure and column."""

from datetime import date
from itertools import takewhile
from pathlib import Path
from typing import Any

import pyarrow as pa

from fmpipe.evaluation.drift_baseline import MEASUREMENTS, Measurement
from fmpipe.job import Monitor
from fmpipe.results import OpenAlert, as_loss
from fmpipe.scoring.score_table import read_metadata, read_rows, replacing, version_of, write_parts

RETRAINED = "retrained"
"""The measure that marks a day on which alerts started a retraining."""
OTHER_QUESTION = "other_question"
"""The measure that is 1 for each key in which the job file asks another question than the champion answers."""

_SCHEMA = pa.schema(
    {
        "day": pa.date32(),
        "model_version": pa.int64(),
        "measure": pa.string(),
        "column": pa.string(),
        "value": pa.float64(),
        "normal": pa.float64(),
        "limit": pa.float64(),
        "alert": pa.bool_(),
    }
)


class Entry(Measurement):
    day: date
    model_version: int
    alert: bool = False

    @property
    def key(self) -> tuple[date, str, str]:
        return self.day, self.measure, self.column

    def __str__(self) -> str:
        return f"{self.day}: {self.words}"

    @property
    def words(self) -> str:
        if self.measure == OTHER_QUESTION:
            return f"the champion answers another question than the job file, whose {self.column} differs."
        subject = f"{self.measure} of '{self.column}'" if self.column else self.measure
        side = "above" if as_loss(self.measure, 1) > 0 else "below"
        return f"{subject} is {self.value:.3g}, {side} its limit of {self.limit:.3g}."


def read_monitoring_table(file: Path) -> list[Entry]:
    if not file.exists():
        return []
    read_metadata(file)
    return [Entry(**row) for row in read_rows(file).to_pylist()]


def write_monitoring_table(file: Path, entries: list[Entry]) -> None:
    rows = [entry.model_dump() for entry in sorted(entries, key=lambda entry: entry.key)]
    with replacing(file, file.parent) as draft:
        write_parts(iter([pa.Table.from_pylist(rows, _SCHEMA)]), draft)


def entries_of(file: Path, day: date, quality: list[Measurement], rules: Monitor) -> list[Entry]:
    """Return a day's entries: the measurements in its score file and its `quality`, each compared with its limit."""
    metadata = read_metadata(file)
    version = version_of(metadata)

    def judged(measurement: Measurement) -> Entry:
        normal = measurement.normal or 0.0
        limit = None if measurement.limit is None else normal + (measurement.limit - normal) * rules.tolerance
        beyond = limit is not None and as_loss(measurement.measure, measurement.value - limit) > 0
        alert = beyond and measurement.column not in rules.ignore
        return Entry(
            **measurement.model_dump(exclude={"limit"}), limit=limit, day=day, model_version=version, alert=alert
        )

    return list(map(judged, [*MEASUREMENTS.validate_json(metadata["readings"]), *quality]))


def question_entries(entries: list[Entry], changed_keys: list[str]) -> list[Entry]:
    """Return entries of the newest day that open an alert for each changed key, and close those of the others."""
    if not (newest := max(entries, key=lambda entry: entry.day, default=None)):
        return []
    keys = {*changed_keys, *(each.column for each in open_alerts(entries) if each.measure == OTHER_QUESTION)}
    shared: dict[str, Any] = {
        "measure": OTHER_QUESTION,
        "limit": 0,
        "day": newest.day,
        "model_version": newest.model_version,
    }
    return [Entry(**shared, column=key, value=key in changed_keys, alert=key in changed_keys) for key in sorted(keys)]


def merged(before: list[Entry], measured: list[Entry]) -> list[Entry]:
    """Merge new entries into old ones.

    A day keeps those that were not measured again, unless another version has scored it since.
    """
    versions = {entry.day: entry.model_version for entry in measured}
    kept = (e for e in before if versions.get(e.day, e.model_version) == e.model_version or e.measure == RETRAINED)
    return list({entry.key: entry for entry in [*kept, *measured]}.values())


def changes_and_alerts(before: list[Entry], after: list[Entry]) -> tuple[list[Entry], list[Entry]]:
    """Return the entries that are new or have changed, and the alerts that have not been raised before."""
    old = {entry.key: entry for entry in before}
    changed = [entry for entry in after if old.get(entry.key) != entry]
    return changed, [entry for entry in changed if entry.alert and not (entry.key in old and old[entry.key].alert)]


def open_alerts(entries: list[Entry]) -> list[OpenAlert]:
    """Return the alerts of the newest day on which their measure was judged, with the first day of their streak."""
    judged = sorted((entry for entry in entries if entry.limit is not None), key=lambda entry: entry.key)
    newest, found = {entry.measure: entry.day for entry in judged}, []
    for last in (entry for entry in judged if entry.alert and entry.day == newest[entry.measure]):
        series = (entry for entry in reversed(judged) if entry.key[1:] == last.key[1:])
        *_, first = takewhile(lambda entry: entry.alert, series)
        facts = last.model_dump(include={"measure", "column", "value", "limit"})
        found.append(OpenAlert(**facts, first_day=first.day, last_day=last.day))
    return found
