"""The distributions of a model's inputs and scores at training time, and how far a day differs from them.

Days differ for ordinary reasons such as weekdays and weather, so each limit comes from the days of the training data.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import BaseModel, TypeAdapter

from fmpipe.events.profile import Profile
from fmpipe.features.arrays import Arrays, Floats, Indices
from fmpipe.features.encoding import NULL, RESERVED, SCALED, UNSEEN, Encoding
from fmpipe.results import InputEffect, SplitMetrics, TargetResult, as_loss
from fmpipe.runtime.errors import UserError
from fmpipe.targets.metrics import rounding_margin

if TYPE_CHECKING:
    from fmpipe.inference.bundle import Manifest  # with torch, which `status` does without

LEAST_ROWS = 50
"""With fewer rows, a day is not measured."""

_BUCKETS, _MOST_ROWS = 10, 1_000_000
LEAST_DRIFT_LIMIT, _RATE_ROOM, _ERROR_ROOM = 0.2, 0.1, 1.1


class Measurement(BaseModel):
    measure: str
    column: str = ""
    value: float
    normal: float | None = None
    limit: float | None = None
    """A value that is worse than it raises an alert."""


MEASUREMENTS = TypeAdapter(list[Measurement])


class Distribution(BaseModel):
    """The shares of about ten buckets, and the drift that an ordinary day stays below."""

    edges: list[float]
    shares: list[float]
    limit: float = LEAST_DRIFT_LIMIT

    @classmethod
    def of(cls, reference: Floats, days: list[Floats]) -> Self:
        cuts = np.quantile(reference if len(reference) else [0], np.arange(1, _BUCKETS) / _BUCKETS, method="lower")
        margin = rounding_margin(cuts)
        is_new = np.diff(cuts, prepend=-np.inf) > margin
        # A value that fills a bucket alone gets an edge on each side, or all below it would hide behind it.
        fills = is_new & np.append(~is_new[1:], False)
        edges = np.unique([*(cuts + margin)[is_new], *np.nextafter(cuts - margin, -np.inf)[fills]]).tolist()
        spread = cls(edges=edges, shares=_shares(edges, reference).tolist())
        usual = [spread.drift(day) for day in days if len(day) >= LEAST_ROWS]
        return spread.model_copy(update={"limit": max(spread.limit, 2 * float(np.percentile(usual or [0], 95)))})

    def drift(self, values: Floats) -> float:
        """Return the population stability index, minus what sampling so few rows adds to it on average."""
        found = _shares(self.edges, values)
        return max(float((found - self.shares) @ np.log(found / self.shares)) - len(self.edges) / len(values), 0.0)


class InputBaseline(BaseModel):
    """The baseline of one feature, by the query's own value or, for an outcome, by that of its last visible event."""

    name: str
    slot: int
    start: int
    own: bool
    spread: Distribution | None = None
    rates: dict[str, tuple[float, float]] = {}
    """For `null_rate` and `unseen_rate`: the normal rate, and the limit."""

    def positions(self, arrays: Arrays, rows: Indices) -> Floats:
        if self.own:
            return arrays.query_index[rows, self.slot].astype(np.float64) - self.start
        ends = arrays.end[rows]
        return arrays.event_index[ends[ends > arrays.start(rows)] - 1, self.slot].astype(np.float64) - self.start


class DriftBaseline(BaseModel):
    """What is stored with a model for monitoring, as `profile.json`."""

    inputs: list[InputBaseline]
    scores: Distribution
    error: float
    error_limit: float
    """`error` is the criterion over the valid and test splits. This is that of their worst day, plus a margin."""
    importance: dict[str, float]
    """Per column, how much worse the validation criterion is without it."""
    effects: list[InputEffect] = []
    heads: dict[str, "DriftBaseline"] = {}
    """Of several targets, without `inputs` and `tables`."""
    metrics: SplitMetrics | None = None
    baseline: SplitMetrics | None = None
    rules: dict[str, SplitMetrics] = {}
    """As training reported them, for a model that is loaded later. Formats 1 and 2 have none."""
    tables: list[Profile] = []
    """What training saw, which the guards compare a job's first morning with. Formats 1 to 3 have none."""

    def result(self, manifest: "Manifest") -> TargetResult:
        if not (self.metrics and self.baseline):
            raise UserError("This model was stored without its metrics. Its MLflow run has them.")
        return TargetResult(
            metrics=self.metrics,
            baseline=self.baseline,
            rules=self.rules,
            blend=manifest.weights,
            loss=manifest.objective.loss_name,
            importance=self.importance,
            inputs=self.effects,
        )

    def target_results(self, manifest: "Manifest") -> dict[str, TargetResult]:
        return {name: own.result(manifest.of_head(name)) for name, own in self.heads.items()}

    def save(self, folder: Path) -> None:
        (folder / "profile.json").write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / "profile.json").read_bytes())

    def measurements(self, arrays: Arrays, rows: Indices, scores: Floats | None) -> Iterator[Measurement]:
        """Yield the null rate, unseen rate and drift of each feature in `rows`. Without `scores`, leave out drift."""
        for each in self.inputs:
            if len(found := each.positions(arrays, rows)) < LEAST_ROWS:
                continue
            for measure, value in _rates(found).items():
                normal, limit = each.rates[measure]
                yield Measurement(measure=measure, column=each.name, value=value, normal=normal, limit=limit)
            if scores is not None and each.spread and len(known := found[found >= RESERVED]) >= LEAST_ROWS:
                yield Measurement(
                    measure="drift", column=each.name, value=each.spread.drift(known), limit=each.spread.limit
                )
        if scores is not None and len(scores) >= LEAST_ROWS:
            yield Measurement(measure="score_drift", value=self.scores.drift(scores), limit=self.scores.limit)


def input_baselines(encoding: Encoding, arrays: Arrays) -> list[InputBaseline]:
    train = arrays.sample("train", _MOST_ROWS)
    later = np.concatenate([arrays.sample(split, _MOST_ROWS) for split in ("valid", "test")])
    rows = np.concatenate([train, later])
    days = [rows[day] for day in by_day(arrays, rows)]
    return [
        _fitted(
            InputBaseline(name=field.name, slot=place.start, start=start, own=field.in_query),
            arrays,
            train,
            later,
            days,
        )
        for field, start, place in zip(encoding.fields, encoding.starts, encoding.places, strict=False)
        if field.from_user and not isinstance(field, SCALED)
    ]


def score_distribution(scores: Floats, days: list[Indices]) -> Distribution:
    return Distribution.of(scores, [scores[day] for day in days])


def error_limit(criterion: str, values: list[float]) -> float:
    """Return the worst of the values, made worse by a margin."""
    return max(values, key=lambda value: as_loss(criterion, value)) * _ERROR_ROOM ** as_loss(criterion, 1)


def by_day(arrays: Arrays, rows: Indices) -> list[Indices]:
    """Group the positions in `rows` by day, leaving out days with too few."""
    order = np.argsort(arrays.day[rows], kind="stable")
    days = np.split(order, np.flatnonzero(np.diff(arrays.day[rows][order])) + 1)
    return [day for day in days if len(day) >= LEAST_ROWS]


def _fitted(blank: InputBaseline, arrays: Arrays, train: Indices, later: Indices, days: list[Indices]) -> InputBaseline:
    """Fill in a feature's baseline.

    Each normal rate is the higher of the train split's and the later splits', since new values keep appearing after
    training.
    """
    trained, afterwards, *daily = (blank.positions(arrays, rows) for rows in [train, later, *days])
    rates = {}
    for measure in ("null_rate", "unseen_rate"):
        normal = max(_rates(trained)[measure], _rates(afterwards)[measure])
        high = np.percentile([normal, *(_rates(day)[measure] for day in daily)], 99)
        rates[measure] = (normal, max(normal, float(high)) + _RATE_ROOM)
    spread = Distribution.of(trained[trained >= RESERVED], [day[day >= RESERVED] for day in daily])
    return blank.model_copy(update={"spread": spread, "rates": rates})


def _rates(positions: Floats) -> dict[str, float]:
    count = max(len(positions), 1)
    return {
        "null_rate": float((positions == NULL).sum() / count),
        "unseen_rate": float((positions == UNSEEN).sum() / count),
    }


def _shares(edges: list[float], values: Floats) -> Floats:
    """Return each bucket's share of the values, smoothed so that none is zero and every logarithm is finite."""
    counts = np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1) + 0.5 + len(values) / 1_000
    return counts / counts.sum()
