"""Metrics against scikit-learn's."""

from dataclasses import astuple, replace

import numpy as np
import pytest
from sklearn import metrics

from fmpipe.evaluation.bootstrap import intervals
from fmpipe.features.arrays import Truth
from fmpipe.targets.catalog import OBJECTIVES

ROWS = 600


def truth_of(labels, weight, group):
    return Truth(labels, weight, group, entity=np.arange(len(labels)))


def objective_of(kind, outputs):
    return OBJECTIVES[kind](kind=kind, constant=[0.5] * outputs, offset=[0.0] * outputs)


def measured(kind, predictions, truth):
    predictions = predictions.reshape(len(truth.label), -1)
    return objective_of(kind, predictions.shape[1]).metrics(predictions, truth)


@pytest.fixture(params=range(3))
def random(request):
    return np.random.default_rng(request.param)


def test_binary_and_ranking_metrics_with_ties_and_weights(random):
    scores, weight, group = random.integers(1, 9, ROWS) / 10, random.random(ROWS), random.integers(60, size=ROWS) ** 3
    labels = (random.random(ROWS) < scores**2) * 1.0
    found = measured("binary", scores, truth_of(labels, weight, group))
    groups = [group == name for name in np.unique(group) if labels[group == name].any() and (group == name).sum() > 1]
    mixed = [rows for rows in groups if not labels[rows].all()]
    aucs = [metrics.roc_auc_score(labels[rows], scores[rows]) for rows in mixed]
    del found["calibration_error"]
    assert found == pytest.approx(
        {
            "auc": metrics.roc_auc_score(labels, scores, sample_weight=weight),
            "log_loss": metrics.log_loss(labels, scores, sample_weight=weight),
            "accuracy": metrics.accuracy_score(labels, scores > 0.5, sample_weight=weight),
            "total_ratio": (scores * weight).sum() / (labels * weight).sum(),
            "group_auc": np.average(aucs, weights=np.sum(mixed, axis=1)),
            "ndcg": np.mean([metrics.ndcg_score([labels[rows]], [scores[rows]], k=10) for rows in groups]),
        }
    )


def test_regression_metrics_beside_a_large_mean(random):
    labels, weight = -1e6 + random.normal(size=ROWS) / 100, random.random(ROWS)
    scores = labels + random.normal(size=ROWS) / 200
    rivals = {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error, "r2": metrics.r2_score}
    expected = {name: rival(labels, scores, sample_weight=weight) for name, rival in rivals.items()}
    expected["total_ratio"] = np.average(scores, weights=weight) / np.average(labels, weights=weight)
    assert measured("regression", scores, truth_of(labels, weight, np.full(ROWS, -1))) == pytest.approx(expected)


def test_multiclass_metrics(random):
    scores, labels = random.dirichlet([1, 1, 1], ROWS), random.integers(3, size=ROWS) * 1.0
    found = measured("multiclass", scores, truth_of(labels, np.ones(ROWS), np.full(ROWS, -1)))
    assert found["log_loss"] == pytest.approx(metrics.log_loss(labels, scores))
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(labels, scores.argmax(axis=1)))


def test_calibration_error_is_the_gap_between_scores_and_rates(random):
    scores = random.uniform(0.2, 0.8, 100_000)
    truth = truth_of((random.random(len(scores)) < scores) * 1.0, np.ones(len(scores)), np.full(len(scores), -1))
    errors = [measured("binary", scores + shift, truth)["calibration_error"] for shift in (0, 0.1)]
    assert errors == pytest.approx([0, 0.1], abs=0.01)


def test_intervals_hold_the_metric_and_widen_when_an_entitys_rows_are_alike(random):
    scores = random.random(ROWS)
    truth = truth_of((random.random(ROWS) < scores) * 1.0, np.ones(ROWS), np.full(ROWS, -1))
    objective = objective_of("binary", 1)
    found = intervals(objective, scores[:, None], truth)
    copies = Truth(*(np.tile(part, 9) for part in astuple(truth)[:4]))
    by_entity = intervals(objective, np.tile(scores, 9)[:, None], copies)
    by_row = intervals(objective, np.tile(scores, 9)[:, None], replace(copies, entity=np.arange(9 * ROWS)))
    for name, (low, high) in found.items():
        assert low < measured("binary", scores, truth)[name] < high
        assert by_entity[name] == pytest.approx((low, high))
        assert np.ptp(by_row[name]) == pytest.approx((high - low) / 3, rel=0.3)
