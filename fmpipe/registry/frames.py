"""Scoring a frame with a registered version."""

import warnings
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from fmpipe.evaluation.drift_baseline import DriftBaseline
from fmpipe.inference.bundle import Bundle
from fmpipe.inference.bundle_format import VERSION_FILE, verify
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.related import LABELS
from fmpipe.runtime.errors import UserError, suggest
from fmpipe.scoring.days import check_dated
from fmpipe.scoring.scorer import Scorer
from fmpipe.session import Session
from fmpipe.storage.locations import DataLocation, locate
from fmpipe.tables.frames import Frame, as_frame, library_of
from fmpipe.tasks import task_of

MAIN = "events"


class FrameScorer:
    def __init__(self, folder: str) -> None:
        verify(Path(folder), f"The model in {folder}")
        self.bundle = Bundle.load(Path(folder))
        self.trained = DriftBaseline.load(Path(folder)).tables
        stamp = Path(folder) / VERSION_FILE
        self.version = int(stamp.read_text()) if stamp.exists() else None

    def __call__(self, events: Frame | Mapping[str, Frame], params: dict[str, Any]) -> Frame:
        """Score events that are as the user's SQL would leave them, history included.

        Frames by name may also stand in for other tables. Those that are not given are read from their paths.
        """
        day = params.get("date")
        day = day.date() if isinstance(day, datetime) else day
        spec = _with_paths(self._spec(day, params.get("candidates")), params.get("related") or "")
        frames = events if isinstance(events, Mapping) else {MAIN: events}
        spec, given = _reading_frames(spec, frames)
        with (
            Session.of_frames(given) as session,
            Scorer.open(session, self.bundle, self.version, spec, day, every_row=not day) as scorer,
        ):
            day = day or scorer.default_day()
            for warning in scorer.warnings(day, self.trained):
                warnings.warn(warning, stacklevel=2)
            return as_frame(scorer.table(day), library_of(frames[MAIN]))

    def _spec(self, day: date | None, path: str | None) -> DataSpec:
        """Candidates are those at `path`, or else those that the model's job names. A model of events needs a `day`."""
        spec = self.bundle.manifest.spec
        check_dated(task := task_of(spec), day)
        candidates = spec.candidates if day or not task.sampler.is_event else None
        if path and not candidates:
            raise UserError("The parameter 'candidates' needs a date, and a model whose job has [candidates].")
        if path and candidates:
            candidates = candidates.model_copy(update={"path": locate(path), "table": None})
        return spec.model_copy(update={"candidates": candidates})


def _with_paths(spec: DataSpec, text: str) -> DataSpec:
    """Return the spec with the paths of the parameter 'related', a JSON object of paths by table."""
    try:
        paths = TypeAdapter(dict[str, DataLocation]).validate_json(text or "{}")
    except ValidationError:
        raise UserError("""The parameter 'related' must be JSON such as {"plans": "plans.parquet"}.""") from None
    _refuse_unknown(paths, [table.name for table in task_of(spec).other_tables], "The parameter 'related'")
    moved = {name: {"path": path, "table": None} for name, path in paths.items()}
    related = {name: table.model_copy(update=moved.get(name)) for name, table in spec.related.items()}
    return spec.model_copy(update={"related": related, "target": spec.target.model_copy(update=moved.get(LABELS))})


def _reading_frames(spec: DataSpec, frames: Mapping[str, Frame]) -> tuple[DataSpec, dict[str, tuple[str, Frame]]]:
    """Return the spec without the SQL of the tables that come as frames, and those by the key of their path."""
    keys = {MAIN: "events.path"} | {table.name: table.events.key("path") for table in task_of(spec).other_tables}
    _refuse_unknown(frames, list(keys), "The frames")
    if MAIN not in frames:
        raise UserError(f"The frames have none named '{MAIN}'. Add the main log under that name.")
    after_sql: dict[str, Any] = {"sql": None, "tables": {}, "rename": {}}
    ran = [name for name, sql in spec.related_sql.items() if sql and name in frames]
    changes = {
        "events": spec.events.model_copy(update=after_sql if spec.sql else {}),
        "sql": None,
        "related": spec.related | {name: spec.related[name].model_copy(update=after_sql) for name in ran},
        "related_sql": spec.related_sql | dict.fromkeys(ran),
    }
    return spec.model_copy(update=changes), {keys[name]: (name, frame) for name, frame in frames.items()}


def _refuse_unknown(names: Iterable[str], known: list[str], place: str) -> None:
    if unknown := next((name for name in names if name not in known), None):
        raise UserError(f"{place}: the model reads no table '{unknown}'. {suggest(unknown, known) * bool(known)}")
