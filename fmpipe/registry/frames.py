"""Scoring a pandas frame with a registered version."""

import warnings
from datetime import date, datetime
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from fmpipe.inference.bundle import Bundle
from fmpipe.inference.bundle_format import VERSION_FILE, verify
from fmpipe.job.data_spec import DataSpec
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.days import check_dated
from fmpipe.scoring.scorer import load_scorer
from fmpipe.storage.locations import locate
from fmpipe.storage.owner_locks import scratch_in
from fmpipe.warehouse.database import Warehouse
from fmpipe.warehouse.queries.kinds import kind_of
from fmpipe.warehouse.sources.frame_source import FrameSource


class FrameScorer:
    def __init__(self, folder: str) -> None:
        verify(Path(folder), f"The model in {folder}")
        self.bundle = Bundle.load(Path(folder))
        stamp = Path(folder) / VERSION_FILE
        self.version = int(stamp.read_text()) if stamp.exists() else None

    def __call__(self, events: pd.DataFrame, params: dict[str, Any]) -> pd.DataFrame:
        """Score events that are as the user's SQL would leave them, history included."""
        day = params.get("date")
        day = day.date() if isinstance(day, datetime) else day
        spec = self._spec(day, params.get("candidates"))
        source = FrameSource(pa.Table.from_pandas(events, preserve_index=False), {} if spec.sql else spec.events.rename)
        with scratch_in() as folder:
            scorer = load_scorer(
                self.bundle, self.version, spec, Warehouse(folder, spec.events.timezone), day, source=source
            )
            if not scorer.kind.is_event:  # such queries exist only for a day
                day = day or scorer.kind.newest_day(scorer.log.last_day, scorer.log.last_known_day)
            judged = [day or scorer.log.last_day] * scorer.kind.has_days
            for warning in scorer.log.warnings + scorer.doubt_warnings(judged):
                warnings.warn(warning, stacklevel=2)
            return scorer.table(day).to_pandas(maps_as_pydicts="strict")

    def _spec(self, day: date | None, path: str | None) -> DataSpec:
        """Candidates are ranked only for a `day`: those at `path`, or else those that the model's job names."""
        spec = self.bundle.manifest.spec
        check_dated(kind_of(spec), day)
        candidates = spec.candidates if day else None
        if path and not candidates:
            raise UserError("The parameter 'candidates' needs a date, and a model whose job has [candidates].")
        if path and candidates:
            candidates = candidates.model_copy(update={"path": locate(path), "table": None})
        return spec.model_copy(update={"candidates": candidates})
