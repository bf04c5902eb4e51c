"""The promotion gate: whether a challenger is better, on rows that neither model was trained or validated on."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import chain
from operator import or_
from statistics import mean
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

    @property
    def heads(self) -> "dict[str, ComparedModel]":
        found = self.bundle.by_head(self.arrays)
        return {name: replace(self, bundle=bundle, arrays=arrays) for name, (bundle, arrays) in found.items()}

    def part(self, positions: Indices) -> "ComparedModel":
        return replace(self, rows=self.rows[positions])

    @property
    def labels(self) -> np.ndarray:
        """Numbers, or the names of classes. Those that the model has never seen are None."""
        labels, classes = self.arrays.label[self.rows], self.bundle.manifest.encoding.classes
        return np.array([*classes, None])[labels.astype(np.int64)] if classes else labels


@dataclass(frozen=True)
class Published:
    """What the champion predicted live for some of the compared rows, which are given by their positions."""

    positions: Indices
    predictions: Predictions
    by_refit: bool = False
    """Whether they are those of a refit of the compared model, which knows newer rows than the challenger."""


Live = Callable[[ComparedModel], Published | None]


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


@dataclass(frozen=True)
class _Contest:
    """One head of the challenger, beside the champion's or else the constant."""

    challenger: ComparedModel
    ours: _Scored
    theirs: _Scored
    rival: str
    published_rows: int = 0

    @property
    def lead(self) -> float:
        return self.ours.gain_over(self.theirs.error())

    @cached_property
    def by_rule(self) -> dict[str, _Scored]:
        model, rules = self.challenger, self.challenger.bundle.manifest.rules
        return {
            name: replace(self.ours, predictions=own.predict(model.arrays, model.rows)) for name, own in rules.items()
        }


class _Incomparable(Exception):
    pass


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
    live: Live | None = None,
    is_refresh: bool = False,
    has_adapted: bool = False,
) -> Verdict:
    """Compare the models row by row. Without a champion the rival is the constant.

    A refresh is the champion's own job on newer labels. Unless the job asks for a margin, it only has to be no worse.
    If its refit `has_adapted` to a change that came after training, neither validated model can be expected to do well.
    Several targets must be better on average, and none clearly worse. With a new one, no worse is enough.
    """
    try:
        contests = _contests(challenger, champion, rules, live)
    except _Incomparable as why:
        return incomparable(str(why))
    rival, margin = ("champion", rules.margin) if champion else ("constant", 0.0)
    judged = {name: each for name, each in contests.items() if each.rival == rival}
    if not judged:
        return incomparable("the two models have no target in common")
    lead, rows = mean(each.lead for each in judged.values()), max(len(each.challenger.rows) for each in judged.values())
    is_lenient = margin <= 0 and (is_refresh or len(judged) < len(contests))
    evidence = {"gain": lead, "rules": rules.model_dump()} | _evidence(contests)
    objections, sure = [], 1 - (1 - _CLEARLY) / len(contests)  # or one of many would seem worse by chance
    for name, contest in contests.items():
        found = _objections(contest, rules, sure, is_excused=is_lenient and has_adapted)
        if name and contest.lead < -_NO_WORSE and _is_clearly_worse(contest.ours, contest.theirs, sure):
            found = chain([f"It is clearly worse than the {contest.rival}, by {-contest.lead:.1%}."], found)
        objections += [f"For {name}: {text}" if name else text for text in found]
    passes, reason = lead > margin + _ROUNDING, _comparison(judged, lead, rows)
    if champion:
        gains = _mean_gains(list(judged.values()))
        evidence |= {"refresh": is_lenient, "gain_interval": np.percentile(gains, [2.5, 97.5]).tolist()}
        evidence |= {"confidence": float(np.mean(gains > margin + _ROUNDING))}
        if is_lenient:
            passes |= lead >= -_NO_WORSE or bool(np.mean(gains < 0) < _CLEARLY)
            what = "is the same job with newer labels" if len(judged) == len(contests) else "has a new target"
            reason += f" It {what}, {'and not clearly worse' if passes else 'but clearly worse'}."
        else:
            objections += _unsure(evidence, rules)
    metrics = defaultdict[str, Metrics](dict)
    for name, contest in contests.items():
        for side, own in (("challenger", contest.ours), (contest.rival, contest.theirs)):
            found_metrics = own.objective.metrics(own.predictions, own.truth)
            metrics[side] |= {f"{name}.{key}" if name else key: value for key, value in found_metrics.items()}
    return Verdict(passes and not objections, " ".join([reason, *objections[:3]]), rows, dict(metrics), evidence)


def _contests(
    challenger: ComparedModel, champion: ComparedModel | None, rules: Promotion, live: Live | None
) -> dict[str, _Contest]:
    """Leave out a head whose labels cannot judge it, unless that is so of all."""
    found, rivals, causes = {}, champion.heads if champion else {}, []
    for name, model in challenger.heads.items():
        rival, counts = rivals.get(name), model.arrays.split[model.rows] >= 0
        kept = np.flatnonzero(counts & np.isfinite(rival.arrays.label[rival.rows]) if rival else counts)
        if len(kept) < rules.min_rows:
            causes.append(
                f"{len(kept):,} labelled rows are later than the validation of every model compared, and "
                f"promotion.min_rows is {rules.min_rows:,}"
            )
        elif rival and not _have_same_labels(model.part(kept), rival.part(kept)):
            raise _Incomparable("the two models' SQL gives the same rows different labels")
        elif not model.bundle.manifest.objective.can_judge(model.arrays.truth(model.rows[kept])):
            causes.append(f"all {len(kept):,} rows have the same label")
        else:
            found[name] = _contest(model.part(kept), rival and rival.part(kept), rules, live)
    if not found:
        raise _Incomparable(causes[0])
    return found


def _have_same_labels(model: ComparedModel, rival: ComparedModel) -> bool:
    ours, theirs = model.labels, rival.labels
    if model.bundle.manifest.encoding.classes:
        return all(one == other or None in (one, other) for one, other in set(zip(ours, theirs, strict=True)))
    return np.allclose(ours, theirs, rtol=1e-12, atol=1e-6)  # a sum of floats can differ in its last digits


def _contest(model: ComparedModel, rival: ComparedModel | None, rules: Promotion, live: Live | None) -> _Contest:
    ours = _score(model)
    if not rival:
        return _Contest(model, ours, _constant(model, ours), "constant")
    theirs = _paired(_score(rival), ours)
    if not (published := live and live(rival)):
        return _Contest(model, ours, theirs, "champion")
    theirs, kept = _as_published(theirs, published, rules.min_rows)
    return _Contest(model.part(kept), ours.part(kept), theirs, "champion", len(published.positions))


def _evidence(contests: dict[str, _Contest]) -> dict[str, Any]:
    found = {
        name: {"gain": each.lead, "rule_errors": {rule: own.error() for rule, own in each.by_rule.items()}}
        | ({"published_rows": each.published_rows} if each.published_rows else {})
        for name, each in contests.items()
    }
    return found.get("") or {"targets": found}


def _comparison(judged: dict[str, _Contest], lead: float, rows: int) -> str:
    first, beats = next(iter(judged.values())), "beats" if lead > _ROUNDING else "does not beat"
    if "" not in judged:
        gained = f"its error is {abs(lead):.2%} {'lower' if lead >= 0 else 'higher'}"
        return f"The challenger {beats} the {first.rival} on {rows:,} rows: over {len(judged)} targets, {gained}."
    return (
        f"The challenger's {first.ours.objective.criterion} of {first.ours.error():.5g} {beats} the {first.rival}'s "
        f"{first.theirs.error():.5g} on {rows:,} rows."
    )


def _objections(contest: _Contest, rules: Promotion, sure: float, is_excused: bool) -> Iterator[str]:
    """Yield what speaks against one head, whatever its gain."""
    model, ours = contest.challenger, contest.ours
    yield from _leaning_on_undated(model, ours)
    if rules.floors:
        yield from _below_floors(ours.objective.metrics(ours.predictions, ours.truth), rules, model)
    if rules.beat_rules or not is_excused:
        yield from _behind_rules(ours, contest.by_rule, rules.beat_rules, sure)
        if contest.rival == "champion" and _is_clearly_worse(ours, constant := _constant(model, ours), sure):
            yield f"It is clearly worse than a constant prediction, which has {constant.error():.5g}."
    if contest.rival == "champion":
        yield from _worse_segments(model, ours, contest.theirs, rules)


def _mean_gains(contests: list[_Contest]) -> Floats:
    """Return the heads' mean gain in each resample of entities."""
    among = np.concatenate([each.ours.truth.entity for each in contests])
    gains = [_resampled_gains(each.ours, each.theirs, among) for each in contests]
    return np.mean([own[: min(map(len, gains))] for own in gains], axis=0)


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


def _resampled_gains(ours: _Scored, theirs: _Scored, among: Indices | None = None) -> Floats:
    """Return the gain in each resample of entities."""
    errors = (bootstrap.errors(each.objective, each.predictions, each.truth, among) for each in (ours, theirs))
    return gain(ours.objective.criterion, *errors)


def _is_clearly_worse(ours: _Scored, theirs: _Scored, sure: float = _CLEARLY) -> bool:
    behind = ours.gain_over(theirs.error()) < -_ROUNDING
    return behind and bool(np.mean(_resampled_gains(ours, theirs) < 0) >= sure)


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


def _behind_rules(ours: _Scored, rules: dict[str, _Scored], must_beat: bool, sure: float) -> Iterator[str]:
    """Yield an objection that names the best rule which stands in the challenger's way."""
    criterion = ours.objective.criterion
    for name, rule in sorted(rules.items(), key=lambda item: as_loss(criterion, item[1].error())):
        which = f"the rule '{name}', whose {criterion} is {rule.error():.5g}"
        if must_beat and ours.gain_over(rule.error()) <= _ROUNDING:
            yield f"It does not beat {which}, as promotion.beat_rules asks."
            return
        if _is_clearly_worse(ours, rule, sure):
            yield f"It is clearly worse than {which}."
            return


def _below_floors(metrics: Metrics, rules: Promotion, model: ComparedModel) -> Iterator[str]:
    """Of several targets, a floor holds for those that have its metric."""
    for name, floor in rules.floors.items():
        if name not in metrics and not model.bundle.manifest.encoding.head:
            yield f"It has no {name} on these rows, which promotion.floors asks for."
        elif name in metrics and as_loss(name, metrics[name]) > as_loss(name, floor):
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
