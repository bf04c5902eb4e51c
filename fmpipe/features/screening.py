"""Choosing among many candidate features those that add to what a model already sees.

Small boosted trees learn from the older queries of a sample, and are judged on its newest, so a feature that only tells
the time is not chosen. Candidates learn the errors of the trees on the other features: two separate fits would differ
more by chance than by a weak feature.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fmpipe.features.arrays import Floats, Indices
from fmpipe.features.sample import Sample

LEAST_QUERIES = 300
_JUDGED, _ROUNDS = 0.3, (10, 30, 80)
_WIDTHS = (6, 24, 96, 256)
_STANDARD_ERRORS, _LEAST_GAIN = 2.0, 0.005
"""By how much the chosen features must lower the error. Once some do, more need only the share."""

_TREES = {
    "objective": "l2",
    "learning_rate": 0.1,
    "num_leaves": 8,
    "min_data_in_leaf": 30,
    "lambda_l2": 10.0,
    "max_bin": 31,
    "bin_construct_sample_cnt": 2_000,
    "enable_bundle": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


@dataclass(frozen=True)
class Screen:
    sample: Sample
    known: Floats
    """What the model sees in any case: a row for each of the sample's queries."""

    def with_more(self, values: Floats) -> "Screen":
        return Screen(self.sample, np.hstack([self.known, values])) if values.size else self

    def promise(self, values: Floats) -> Floats:
        """Return for each column how far it, or its distance from its mean, goes with the errors. It is quick."""
        errors, found = self._without[0][self._learned], np.zeros(values.shape[1])
        for n, own in enumerate(values.T):
            own = own[self._learned]
            if len(known := np.flatnonzero(np.isfinite(own))) > 1:
                ranks = np.unique(own[known], return_inverse=True)[1].astype(np.float64)
                for shape in (ranks, np.abs(ranks - ranks.mean())):
                    centred = shape - shape.mean()
                    found[n] = max(found[n], ((centred @ errors[known]) ** 2).sum() / (centred @ centred or 1))
        return found

    def choose(self, candidates: Floats, most: int) -> Indices:
        """Return the ascending positions of up to `most` columns, or none if they do not clearly help."""
        from fmpipe.training.blending import standard_error  # with torch, which `check` does without

        seen = {hash(column.tobytes()) for column in self.known.T}
        distinct = {hash(column.tobytes()): n for n, column in reversed(list(enumerate(candidates.T)))}
        offered = np.array(sorted(n for key, n in distinct.items() if key not in seen), np.int64)
        if not len(offered):
            return offered
        before = self._without[0]
        gains = self._fit(candidates[:, offered], before)[1]
        ranked = offered[np.argsort(-gains, kind="stable")][: min(np.count_nonzero(gains), most)]
        chosen, errors = ranked[:0], self._judged(before)
        for width in sorted({min(width, len(ranked)) for width in _WIDTHS} - {0}):
            own = self._judged(self._fit(candidates[:, ranked[:width]], before)[0])
            noise = standard_error(errors - own, [each[~self._learned] for each in self.sample.groups])
            if (errors - own).sum() > max(_LEAST_GAIN * errors.sum(), _STANDARD_ERRORS * noise * (not len(chosen))):
                chosen, errors = ranked[:width], own
        return np.sort(chosen)

    @cached_property
    def _learned(self) -> np.ndarray:
        return self.sample.recency < 1 - _JUDGED

    @cached_property
    def _without(self) -> tuple[Floats, Floats]:
        return self._fit(self.known, self.sample.labels)

    def _judged(self, errors: Floats) -> Floats:
        """A change of the general level is no feature's merit, so it is taken out."""
        newest = errors[~self._learned]
        return ((newest - newest.mean(axis=0)) ** 2).sum(axis=1)

    def _fit(self, values: Floats, labels: Floats) -> tuple[Floats, Floats]:
        """Return the errors of all queries after the round that suits the newest best, and the gain of each column."""
        from fmpipe.inference.trees import load_lightgbm, tree_threads

        lightgbm, table = load_lightgbm(), values.clip(-1e30, 1e30).astype(np.float32)
        errors, gains, learned = labels.copy(), np.zeros(table.shape[1]), self._learned
        share = float(np.clip(80 / table.shape[1], 0.2, 0.7))
        settings = _TREES | {"feature_fraction": share, "num_threads": tree_threads(), "feature_pre_filter": False}
        for own in errors.T:
            booster = lightgbm.train(settings, lightgbm.Dataset(table[learned], own[learned]), _ROUNDS[-1])
            tried = (booster.predict(table, num_iteration=rounds, num_threads=tree_threads()) for rounds in _ROUNDS)
            own[:] = min((own - each for each in tried), key=lambda left: left[~learned].var())
            gains += booster.feature_importance("gain")
        return errors, gains
