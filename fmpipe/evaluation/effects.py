"""Estimating what a treatment changed, from those who were chosen for it and left alone at random."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import t as student

from fmpipe.features.arrays import Floats, Indices
from fmpipe.features.segments import Segments
from fmpipe.results import Effect, EffectByScore, EffectBySegment, TargetEffect

_LEAST_ENTITIES = 5
"""In each arm of a group that is compared."""


@dataclass(frozen=True)
class Trial:
    """A row for each time that an entity was chosen. Chance alone decides its arm."""

    outcome: Floats
    is_control: NDArray[np.bool_]
    entity: Indices
    period: Indices
    """The share of controls may differ from one to the next."""
    treated: NDArray[np.bool_]
    """Where a holdout gives the controls, not all others need have been treated."""
    touched: NDArray[np.bool_]
    """Whether it was treated, then or later in its horizon."""

    def __getitem__(self, rows: Indices) -> Self:
        return type(self)(*(own[rows] for own in vars(self).values()))

    @property
    def weights(self) -> Floats:
        """Each period's controls count as much as its others. A period that lacks an arm counts for nothing."""
        period = np.unique(self.period, return_inverse=True)[1]
        controls, others = np.bincount(period, self.is_control), np.bincount(period, ~self.is_control)
        return np.where(self.is_control, (others / controls.clip(1))[period], controls[period] > 0)


def estimate(trial: Trial, weights: Floats) -> Effect | None:
    """Compare the arms, and share their difference among those who were treated. None if an arm is too small."""
    arms = [weights * own / (float(weights @ own) or 1) for own in (~trial.is_control, trial.is_control)]
    treated, entities = (arms[0] > 0) & trial.treated, [len(set(trial.entity[arm > 0])) for arm in arms]
    if min(*entities, treated.sum()) < _LEAST_ENTITIES:
        return None
    means, entity = [arm @ trial.outcome for arm in arms], np.unique(trial.entity, return_inverse=True)[1]
    by_entity = np.bincount(entity, arms[0] * (trial.outcome - means[0]) - arms[1] * (trial.outcome - means[1]))
    # A small arm may show no variance by chance, so the interval is at least that of arms that vary alike.
    alike = trial.outcome[weights > 0].var() * sum(arm @ arm for arm in arms)
    half = student.ppf(0.975, min(entities) - 1) * np.sqrt(max(by_entity @ by_entity, alike))
    difference, half = np.array([means[0] - means[1], half]) / (arms[0] @ trial.touched)
    return Effect(
        treated=(outcome := trial.outcome[treated].mean()),
        control=outcome - difference,
        difference=difference,
        low=difference - half,
        high=difference + half,
        treated_rows=int(treated.sum()),
        control_rows=int(np.count_nonzero(arms[1])),
    )


def effects(trial: Trial, scores: Floats, segments: Segments) -> TargetEffect | None:
    """Return the effect on all, on each tenth of those with a score, and on each segment."""
    if not (overall := estimate(trial, weights := trial.weights)):
        return None
    scored = np.flatnonzero(np.isfinite(scores) & (weights[: len(scores)] > 0))
    tenths = np.array_split(scored[np.argsort(-scores[scored], kind="stable")], 10)
    by_score = [
        EffectByScore(**dict(own), tenth=n, lowest_score=scores[rows].min(), highest_score=scores[rows].max())
        for n, rows in enumerate(tenths, 1)
        if (own := estimate(trial[rows], weights[rows]))
    ]
    by_segment = [
        EffectBySegment(**dict(own), column=column, value=value)
        for (column, value), rows in segments.items()
        if (own := estimate(trial[rows], weights[rows]))
    ]
    verdict = _verdict(overall) + _where(overall, by_score, by_segment)
    return TargetEffect(verdict=verdict, overall=overall, by_score=by_score, by_segment=by_segment)


def _verdict(found: Effect) -> str:
    figures = f"{found.difference:+.3g} (95% interval {found.low:+.3g} to {found.high:+.3g})"
    if found.low <= 0 <= found.high:
        return (
            f"No effect is shown. The mean outcome was {found.treated:.3g} with the treatment and {found.control:.3g} "
            f"without, a difference of {figures} that chance can explain."
        )
    least, most = sorted(abs(each * found.treated_rows) for each in (found.low, found.high))
    verb, change = ("lowered", "less") if found.difference < 0 else ("raised", "more")
    return (
        f"The treatment {verb} the mean outcome from {found.control:.3g} to {found.treated:.3g}, by {figures}. Over "
        f"{found.treated_rows:,} treatments that is {abs(found.difference) * found.treated_rows:,.0f} {change} in "
        f"all, or from {least:,.0f} to {most:,.0f}."
    )


def _where(overall: Effect, by_score: list[EffectByScore], by_segment: list[EffectBySegment]) -> str:
    """With no effect overall, one group in twenty would show one by chance."""
    groups: dict[str, Effect] = {f"tenth {each.tenth}": each for each in by_score}
    groups |= {f"{each.column} = {each.value}": each for each in by_segment}
    clear = ", ".join(name for name, own in groups.items() if min(own.low * overall.low, own.high * overall.high) > 0)
    return f" It shows beyond chance in {clear}." if clear and overall.low * overall.high > 0 else ""
