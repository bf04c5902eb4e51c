"""Scoring a pandas frame with a registered version."""

from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from fmpipe.inference.bundle import Bundle, verify
from fmpipe.scoring.scorer import score_frame
from fmpipe.storage.locations import locate

VERSION_FILE = "version.txt"
"""Added to the bundle once the registry has given it a number."""


class FrameScorer:
    def __init__(self, folder: str) -> None:
        verify(Path(folder), f"The model in {folder}")
        self.bundle = Bundle.load(Path(folder))
        stamp = Path(folder) / VERSION_FILE
        self.version = int(stamp.read_text()) if stamp.exists() else None

    def __call__(self, events: pd.DataFrame, params: dict[str, Any]) -> pd.DataFrame:
        day, candidates = params.get("date"), params.get("candidates")
        day = day.date() if isinstance(day, datetime) else day
        table = pa.Table.from_pandas(events, preserve_index=False)
        scores = score_frame(self.bundle, self.version, table, day, locate(candidates) if candidates else None)
        return scores.to_pandas(maps_as_pydicts="strict")
