"""The promotion gate: whether a challenger is better, on rows that neither model was trained or validated on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from fmpipe.evaluation import bootstrap
from fmpipe.features.arrays import Arrays, Floats, Indices, Predictions, Truth
from fmpipe.features.encoding import Categories
from fmpipe.inference.bundle import Bundle
from fmpipe.inference.explain import columns
from fmpipe.job import Promotion, Split
from fmpipe.job.related import undated_remedies
from fmpipe.results import Metrics, as_loss, gain
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.terms import option
from fmpipe.targets.objective import Objective

_ROUNDING = 1e-6
"""A smaller gain counts as none: equal models differ in the last digits when their batches differ."""
_CLEARLY = 0.9
"""A model that loses in this share of the resamples is clearly worse."""
_NO_WORSE = 0.01
"""Two trainings of one job differ by up to this much, however many rows compare them."""
_LEANS = 0.005
"""A model leans on features if it is clearly worse without them, and by this much."""
_FLATTERED = 0.01
"""A champion that does this much better on today's data than it did live sees something that it did not see then."""


@dataclass(frozen=True)
class ComparedModel:
    """A model, the arrays of its own encoding, and the numbers in those arrays of the queries to compare on."""

    bundle: Bundle
    arrays: Arrays
    rows: Indices
    undated: Mapping[str, str] = field(default_factory=dict)
    """Its features that may hold the future, each with the setting that vouches for it."""


@dataclass(frozen=True)
class Published:
    """What the champion predicted live for some of the compared rows, which are given by their positions."""

    positions: Indices
    predictions: Predictions
    by_refit: bool = False
    """Whether they are those of a refit of the compared model, which knows newer rows than the challenger."""


@dataclass(frozen=True)
class Verdict:
    better: bool
    reason: str
    rows: int = 0
    metrics: dict[str, Metrics] = field(default_factory=dict)
    evidence: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Scored:
    objective: Objective
    predictions: Predictions
    truth: Truth

    def part(self, rows: Indices) -> "_Scored":
        return _Scored(self.objective, self.predictions[rows], self.truth.part(rows))

    def error(self) -> float:
        return self.objective.error(self.predictions, self.truth)

    def gain_over(self, rival: float) -> float:
        return gain(self.objective.criterion, self.error(), rival)


def later_split(challenger: Split, champion: Split) -> Split | None:
    """Return the split whose test begins later, or None unless both are by time.

    Both models are tested under it, so that two forecasts use the same grid of days.
    """
    if not (challenger.test_from and champion.test_from):
        return None
    return challenger if challenger.test_from > champion.test_from else champion


def judge(
    challenger: ComparedModel,
    champion: ComparedModel | None,
    rules: Promotion,
    published: Published | None = None,
    is_refresh: bool = False,
    has_adapted: bool = False,
) -> Verdict:
    """Compare the models row by row. Without a champion the rival is the constant.

    A refresh is the champion's own job on newer labels. Unless the job asks for a margin, it only has to be no worse.
    If its refit `has_adapted` to a change that came after training, neither validated model can be expected to do well.
    """
    rows = challenger.rows
    if len(rows) < rules.min_rows:
        return incomparable(
            f"{len(rows):,} labelled rows are later than the validation of every model compared, and "
            f"promotion.min_rows is {rules.min_rows:,}"
        )
    ours, rival = _score(challenger), "champion" if champion else "constant"
    if not ours.objective.can_judge(ours.truth):
        return incomparable(f"all {len(rows):,} rows have the same label")
    theirs = _paired(_score(champion), ours) if champion else _constant(challenger, ours)
    evidence: dict[str, Any] = {"published_rows": len(published.positions)} if published else {}
    if published:
        theirs, kept = _as_published(theirs, published, rules.min_rows)
        challenger, ours, rows = replace(challenger, rows=rows[kept]), ours.part(kept), rows[kept]
    metrics = {name: s.objective.metrics(s.predictions, s.truth) for name, s in [("challenger", ours), (rival, theirs)]}
    lead, margin = ours.gain_over(theirs.error()), rules.margin if champion else 0.0
    by_rule = {
        name: replace(ours, predictions=rule.predict(challenger.arrays, rows))
        for name, rule in challenger.bundle.manifest.rules.items()
    }
    evidence |= {"gain": lead, "rules": rules.model_dump()}
    evidence["rule_errors"] = {name: own.error() for name, own in by_rule.items()}
    objections = [*_leaning_on_undated(challenger, ours), *_below_floors(metrics["challenger"], rules)]
    refreshes = is_refresh and margin <= 0
    if rules.beat_rules or not (refreshes and has_adapted):
        objections += _behind_rules(ours, by_rule, rules.beat_rules)
        if champion and _is_clearly_worse(ours, constant := _constant(challenger, ours)):
            objections.append(f"It is clearly worse than a constant prediction, which has {constant.error():.5g}.")
    if champion:
        evidence["refresh"] = refreshes
        gains = _resampled_gains(ours, theirs)
        evidence |= {"gain_interval": np.percentile(gains, [2.5, 97.5]).tolist()}
        evidence |= {"confidence": float(np.mean(gains > margin + _ROUNDING))}
        objections += [
            *([] if refreshes else _unsure(evidence, rules)),
            *_worse_segments(challenger, ours, theirs, rules),
        ]
    ahead, passes = lead > _ROUNDING, lead > margin + _ROUNDING
    reason = (
        f"The challenger's {ours.objective.criterion} of {ours.error():.5g} {'beats' if ahead else 'does not beat'} "
        f"the {rival}'s {theirs.error():.5g} on {len(rows):,} rows."
    )
    if refreshes:
        passes |= lead >= -_NO_WORSE or not _is_clearly_worse(ours, theirs)
        reason += (
            f" It is the same job with newer labels, {'and not clearly worse' if passes else 'but clearly worse'}."
        )
    return Verdict(passes and not objections, " ".join([reason, *objections[:3]]), len(rows), metrics, evidence)


def incomparable(why: str) -> Verdict:
    return Verdict(False, f"No fair comparison is possible: {why}. To promote anyway, use {option('force')}.")


def _score(model: ComparedModel) -> _Scored:
    objective = model.bundle.manifest.objective
    return _Scored(objective, model.bundle.predict(model.arrays, model.rows), model.arrays.truth(model.rows))


def _constant(challenger: ComparedModel, ours: _Scored) -> _Scored:
    return replace(ours, predictions=ours.objective.constant_predictions(challenger.arrays, challenger.rows))


def _paired(theirs: _Scored, ours: _Scored) -> _Scored:
    """Give a rival the challenger's weights and entities, so that both are measured alike and on the same resamples."""
    return replace(theirs, truth=replace(theirs.truth, weight=ours.truth.weight, entity=ours.truth.entity))


def _as_published(today: _Scored, published: Published, least: int) -> tuple[_Scored, Indices]:
    """Return the champion as it was live, and the positions of the rows to judge on.

    Those are the published ones alone if today's data flatters the champion, since it then does on the others too.
    """
    positions, every = published.positions, np.arange(len(today.predictions))
    predictions = today.predictions.copy()
    predictions[positions] = published.predictions
    live = replace(today, predictions=predictions)
    counted = today.truth.weight[positions].any() and len(positions) >= least
    if counted and today.part(positions).gain_over(live.part(positions).error()) > _FLATTERED:
        return live.part(positions), positions
    return today if published.by_refit else live, every


def _resampled_gains(ours: _Scored, theirs: _Scored) -> Floats:
    """Return the gain in each resample of entities."""
    errors = (bootstrap.errors(each.objective, each.predictions, each.truth) for each in (ours, theirs))
    return gain(ours.objective.criterion, *errors)


def _is_clearly_worse(ours: _Scored, theirs: _Scored) -> bool:
    behind = ours.gain_over(theirs.error()) < -_ROUNDING
    return behind and bool(np.mean(_resampled_gains(ours, theirs) < 0) >= _CLEARLY)


def _leaning_on_undated(challenger: ComparedModel, ours: _Scored) -> Iterator[str]:
    """Yield an objection if the challenger owes part of its result to features that may hold the future."""
    inputs = columns(challenger.bundle.manifest, challenger.arrays)
    if not (names := [name for name in challenger.undated if name in inputs]):
        return

    def without(chosen: list[str]) -> _Scored:
        withheld = reduce(or_, (inputs[name] for name in chosen))
        return replace(ours, predictions=challenger.bundle.predict(challenger.arrays, challenger.rows, withheld))

    blind = without(names)
    if (owed := ours.gain_over(blind.error())) > _LEANS and _is_clearly_worse(blind, ours):
        each = {name: ours.gain_over(without([name]).error()) if names[1:] else owed for name in names}
        most = [
            name for name in sorted(each, key=each.__getitem__, reverse=True) if each[name] >= max(each.values()) / 3
        ]
        most = most[:5] or names[:5]
        yield (
            f"But it owes {owed:.1%} of that to columns that are not dated, above all {', '.join(map(repr, most))}. A "
            "table with one row per key shows today's value to every past query, so live scores may be far worse. "
            + undated_remedies({name: challenger.undated[name] for name in most})
        )


def _unsure(evidence: dict[str, Any], rules: Promotion) -> Iterator[str]:
    if _ROUNDING < evidence["gain"] <= rules.margin:
        yield f"Its gain of {evidence['gain']:.2%} is within promotion.margin, {rules.margin:.2%}."
    elif evidence["gain"] > rules.margin + _ROUNDING and evidence["confidence"] < rules.confidence:
        yield (
            f"It wins in only {evidence['confidence']:.0%} of the resamples of entities, and promotion.confidence is "
            f"{rules.confidence:.0%}."
        )


def _behind_rules(ours: _Scored, rules: dict[str, _Scored], must_beat: bool) -> Iterator[str]:
    """Yield an objection that names the best rule which stands in the challenger's way."""
    criterion = ours.objective.criterion
    for name, rule in sorted(rules.items(), key=lambda item: as_loss(criterion, item[1].error())):
        which = f"the rule '{name}', whose {criterion} is {rule.error():.5g}"
        if must_beat and ours.gain_over(rule.error()) <= _ROUNDING:
            yield f"It does not beat {which}, as promotion.beat_rules asks."
            return
        if _is_clearly_worse(ours, rule):
            yield f"It is clearly worse than {which}."
            return


def _below_floors(metrics: Metrics, rules: Promotion) -> Iterator[str]:
    for name, floor in rules.floors.items():
        if name not in metrics:
            yield f"It has no {name} on these rows, which promotion.floors asks for."
        elif as_loss(name, metrics[name]) > as_loss(name, floor):
            yield f"Its {name} of {metrics[name]:.4g} misses the floor of {floor:g}."


def _worse_segments(challenger: ComparedModel, ours: _Scored, theirs: _Scored, rules: Promotion) -> Iterator[str]:
    """Yield an objection for each segment that is worse by more than `segment_margin`, with enough confidence."""
    for column in rules.segments:
        for value, members in segments(challenger, column, rules.min_rows):
            pair = ours.part(members), theirs.part(members)
            loss = -pair[0].gain_over(pair[1].error())
            if loss > rules.segment_margin and np.mean(_resampled_gains(*pair) < 0) >= rules.confidence:
                yield f"It is {loss:.1%} worse where {column} is {value}."


def segments(challenger: ComparedModel, column: str, least: int) -> Iterator[tuple[str, Indices]]:
    """Yield each value of a categorical feature that has `least` rows, with their positions among the model's rows."""
    encoding, arrays, rows = challenger.bundle.manifest.encoding, challenger.arrays, challenger.rows
    for each, start, place in zip(encoding.fields, encoding.starts, encoding.places, strict=False):
        if each.name == column and each.in_query and isinstance(each, Categories):
            names = ["null", "unseen", *(f"'{value}'" for value in each.values), "rare"]
            position = np.minimum(arrays.query_index[rows, place.start].astype(np.int64) - start, len(names) - 1)
            counted = arrays.weight[rows] > 0
            for large in np.flatnonzero(np.bincount(position[counted]) >= least):
                yield names[large], np.flatnonzero((position == large) & counted)
            return
    raise UserError(f"promotion.segments: the challenger's queries have no categorical feature '{column}'.")
