"""What each column contributes, measured by predicting with that column withheld."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fmpipe.batches.arrays import Arrays, Floats, Indices
from fmpipe.batches.batch import Batch
from fmpipe.batches.encoding import Encoding
from fmpipe.inference.predictor import Predictor

MOST_IMPORTANCE_ROWS = 4_000


@dataclass
class Column:
    """The inputs that come from one of the user's columns: its slots, and the summaries of it or by it."""

    slots: list[int] = field(default_factory=list)
    summaries: list[int] = field(default_factory=list)


def columns(encoding: Encoding) -> dict[str, Column]:
    found: dict[str, Column] = defaultdict(Column)
    for encoded, place in zip(encoding.fields, encoding.places, strict=True):
        found[encoded.name].slots += range(place.start, place.stop)
    for summary, place in zip(encoding.summaries, encoding.summary_places, strict=True):
        for position, owner in enumerate(summary.owners, start=place.start):
            found[owner].summaries.append(position)
    return found


def without_each(model: Predictor, encoding: Encoding, arrays: Arrays, rows: Indices) -> Iterator[tuple[str, Floats]]:
    """Yield each column's name, and the predictions (len(rows), outputs) without it."""
    unseen, summaries = torch.tensor(arrays.unseen, device=model.device), arrays.summary.shape[1]
    for name, column in columns(encoding).items():
        slots = torch.tensor(np.isin(np.arange(len(unseen)), column.slots), device=model.device)
        kept = torch.tensor(~np.isin(np.arange(summaries), column.summaries), device=model.device)
        yield name, model.predict(arrays, rows, partial(_withheld, slots=slots, unseen=unseen, kept=kept))


def _withheld(batch: Batch, slots: Tensor, unseen: Tensor, kept: Tensor) -> Batch:
    return replace(batch.withholding(slots, unseen), summary=batch.summary * kept)


def importance(model: Predictor, encoding: Encoding, arrays: Arrays) -> dict[str, float]:
    """Return how much withholding each column raises the criterion on a sample of the valid split, largest first."""
    rows = arrays.sample("valid", MOST_IMPORTANCE_ROWS)
    truth = arrays.truth(rows)
    whole = model.objective.error(model.predict(arrays, rows), truth)
    rises = {
        name: model.objective.error(found, truth) - whole for name, found in without_each(model, encoding, arrays, rows)
    }
    return dict(sorted(rises.items(), key=lambda item: -item[1]))
