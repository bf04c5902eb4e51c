"""Scoring a frame with a registered version."""

import warnings
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from fmpipe.events.frame_source import FrameSource
from fmpipe.events.loading import MAIN
from fmpipe.events.raw_rows import Source
from fmpipe.inference.bundle import Bundle
from fmpipe.inference.bundle_format import VERSION_FILE, verify
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.related import LABELS
from fmpipe.queries.kinds import kind_of
from fmpipe.runtime.errors import UserError, suggest
from fmpipe.scoring.days import check_dated
from fmpipe.scoring.scorer import load_scorer
from fmpipe.storage.database_urls import DataLocation
from fmpipe.storage.locations import locate
from fmpipe.storage.owner_locks import scratch_in
from fmpipe.tables.frames import Frame, as_frame, as_table, library_of
from fmpipe.tables.warehouse import Warehouse


class FrameScorer:
    def __init__(self, folder: str) -> None:
        verify(Path(folder), f"The model in {folder}")
        self.bundle = Bundle.load(Path(folder))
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
        sources = _sources(frames, spec)
        with scratch_in() as folder:
            warehouse = Warehouse(folder, spec.events.timezone)
            scorer = load_scorer(self.bundle, self.version, spec, warehouse, day, sources=sources)
            day = day or scorer.default_day()
            for warning in scorer.warnings(day):
                warnings.warn(warning, stacklevel=2)
            return as_frame(scorer.table(day), library_of(frames[MAIN]))

    def _spec(self, day: date | None, path: str | None) -> DataSpec:
        """Candidates are those at `path`, or else those that the model's job names. A model of events needs a `day`."""
        spec = self.bundle.manifest.spec
        check_dated(kind_of(spec), day)
        candidates = spec.candidates if day or spec.target.item else None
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
    _refuse_unknown(paths, [table.name for table in kind_of(spec).other_tables], "The parameter 'related'")
    moved = {name: {"path": path, "table": None} for name, path in paths.items()}
    related = {name: table.model_copy(update=moved.get(name)) for name, table in spec.related.items()}
    return spec.model_copy(update={"related": related, "target": spec.target.model_copy(update=moved.get(LABELS))})


def _sources(frames: Mapping[str, Frame], spec: DataSpec) -> dict[str, Source]:
    specs = {MAIN: spec} | {table.name: table.spec for table in kind_of(spec).other_tables}
    _refuse_unknown(frames, list(specs), "The frames")
    if MAIN not in frames:
        raise UserError(f"The frames have none named '{MAIN}'. Add the main log under that name.")
    return {
        name: FrameSource(
            as_table(frame, name),
            {} if specs[name].sql else specs[name].events.rename,
            name,
        )
        for name, frame in frames.items()
    }


def _refuse_unknown(names: Iterable[str], known: list[str], place: str) -> None:
    if unknown := next((name for name in names if name not in known), None):
        raise UserError(f"{place}: the model reads no table '{unknown}'. {suggest(unknown, known) * bool(known)}")
