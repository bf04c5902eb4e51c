"""Keeping the table that `output.publish` names equal to the Parquet table, which is the record.

A ledger in the workspace says which version of each day's file was published. It is written after the day's commit, so
after a kill, or without the ledger, a day is published again, which changes nothing.
"""

from contextlib import suppress
from datetime import date
from functools import cache
from pathlib import Path

import pyarrow as pa
from pydantic import BaseModel, ValidationError

from fmpipe.job import Job
from fmpipe.runtime.errors import Damaged
from fmpipe.scoring.score_table import day_file, day_versions, read_rows, scored_days, table_of
from fmpipe.storage import files
from fmpipe.storage.locations import Location
from fmpipe.storage.workspace import Workspace
from fmpipe.warehouse.sinks.opening import open_sink
from fmpipe.warehouse.sinks.sink import OtherShape


class _Ledger(BaseModel):
    format_version: int = 1
    place: str
    days: dict[str, tuple[str, int]] = {}
    """The version of each day's file, and its number of rows."""


def check_published_table(job: Job) -> None:
    """Refuse a table that cannot be reached, or that holds no scores."""
    if (path := job.output.publish) and (not isinstance(path, Path) or path.exists()):
        with open_sink(job) as sink:
            sink.days()


def publish_scores(job: Job, workspace: Workspace) -> list[date | None]:
    """Publish the days that the table lacks or has in an older version, newest first, and return them.

    A day that is damaged, or does not fit the table, fails the call only after the others were tried.
    """
    record, published, faults = table_of(job, workspace), list[date | None](), list[Exception]()
    with workspace.lock(f"publish-{job.name}"), open_sink(job) as sink:
        days: list[date | None] = [*reversed(scored_days(record)), *[None] * files.exists(day_file(record, None))]
        ledger, present = _read_ledger(job, workspace, sink.place), sink.days()
        newest = cache(lambda: _columns(day_file(record, days[0])))
        for day, version in day_versions(record, days).items():
            last, rows = ledger.days.get(str(day), ("", 0))
            if last == version and (day in present) == bool(rows):
                continue
            try:
                scores = read_rows(day_file(record, day))
                scores = scores if day in (days[0], None) else _with_outputs(scores, newest())
                sink.replace_day(day, scores)
            except (Damaged, OtherShape) as error:
                faults.append(type(error)(f"{day or 'The table'} was not published. {error}"))
                continue
            ledger.days[str(day)] = version, len(scores)
            _write_ledger(job, workspace, ledger)
            published.append(day)
    if faults:
        raise faults[0]
    return published


def _columns(file: Location) -> pa.Schema | None:
    with suppress(Damaged):
        return read_rows(file).schema
    return None


def _with_outputs(scores: pa.Table, newest: pa.Schema | None) -> pa.Table:
    """Give an earlier day the newest day's columns after `score`, so that a job may gain or lose some."""
    if newest is None:
        return scores
    keys, outputs = (
        scores.column_names[: scores.column_names.index("score")],
        list(newest)[newest.names.index("score") :],
    )
    own = dict(zip(scores.column_names, scores.columns, strict=True))
    return pa.table(
        {key: own[key] for key in keys}
        | {field.name: own.get(field.name, pa.nulls(len(scores), field.type)) for field in outputs}
    )


def remove_published(job: Job, workspace: Workspace, days: list[date]) -> None:
    with workspace.lock(f"publish-{job.name}"), open_sink(job) as sink:
        for day in sorted(set(days) & sink.days()):
            sink.remove_day(day)


def _read_ledger(job: Job, workspace: Workspace, place: str) -> _Ledger:
    with suppress(FileNotFoundError, ValidationError):
        if (ledger := _Ledger.model_validate_json(workspace.ledger(job.name).read_bytes())).place == place:
            return ledger
    return _Ledger(place=place)


def _write_ledger(job: Job, workspace: Workspace, ledger: _Ledger) -> None:
    with files.replacing(workspace.ledger(job.name), workspace.folder("published") / ".drafts") as draft:
        draft.write_text(ledger.model_dump_json(), encoding="utf-8")
