"""Scores that differ only by rounding errors are equal to percentiles, drift and guards."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fmpipe.evaluation.drift_baseline import Distribution
from fmpipe.guards.scores import changes_of
from fmpipe.scoring.columns import ScoredPart, with_percentiles

SCALES = [1e-6, 0.01, 1e6, -3.0]


def blurred(scores, random):
    return scores * (1 + random.uniform(-1e-6, 1e-6, len(scores)))


def percentiles(scores, days=None):
    days = np.zeros(len(scores), np.int32) if days is None else days
    parts = [
        ScoredPart(pa.table({"score": scores[rows]}), np.zeros(len(rows), bool), days[rows])
        for rows in np.array_split(np.arange(len(scores)), 3)
    ]
    return np.concatenate([part.table["percentile"].to_numpy() for part in with_percentiles(parts, [""])])


@pytest.mark.parametrize("scale", SCALES)
def test_equal_scores_share_a_percentile(scale):
    random = np.random.default_rng(0)
    exact, days = scale * random.integers(20, size=500), random.integers(3, size=500, dtype=np.int32)
    by_day = pd.Series(exact).groupby(days)
    expected = 100 * (by_day.rank() - 1) / (by_day.transform("size") - 1)
    np.testing.assert_allclose(percentiles(blurred(exact, random), days), expected)


def test_many_close_scores_do_not_merge_into_one_place():
    scores = np.linspace(0.5, 0.51, 100_001)
    found = percentiles(scores)
    assert (np.diff(found) >= 0).all()
    np.testing.assert_allclose(found, np.linspace(0, 100, len(scores)), atol=0.05)


def test_a_lone_score_is_in_the_middle_and_a_day_may_have_none():
    assert percentiles(np.array([0.3])).tolist() == [50]
    assert percentiles(np.empty(0)).tolist() == []


@pytest.mark.parametrize("scale", SCALES)
def test_a_common_score_drifts_when_it_moves_and_not_when_it_is_rounded_otherwise(scale):
    random = np.random.default_rng(0)
    exact = scale * random.choice([1, 2, 3, 4], 2_000, p=[0.03, 0.5, 0.12, 0.35])
    for trained in (exact, blurred(exact, random)):
        baseline = Distribution.of(trained, [])
        assert len(baseline.edges) == 5
        for today in (exact * (1 + 1e-6), exact * (1 - 1e-6), blurred(exact, random)):
            assert baseline.drift(today) == 0
        assert min(baseline.drift(exact * 0.99), baseline.drift(exact * 1.01)) > baseline.limit


@pytest.mark.parametrize(("factor", "moved"), [(1 + 1e-6, 0), (1.01, 1)])
def test_scores_that_are_all_alike_have_not_moved_by_a_rounding_error(factor, moved):
    before, after = (pa.table({"user": range(50), "score": [score] * 50}) for score in (0.25, 0.25 * factor))
    assert changes_of(before, after, ["user"], [], same_model=True)["moved"] == moved
