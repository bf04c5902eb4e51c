"""Field importance, reasons per row, and the warning about leaks."""

import numpy as np
import pytest

from fmpipe.evaluation.evaluate import evaluate
from tests.logs import DAY, job_over, shop
from tests.stages import prepare, scores

LOG = shop(messy=False).assign(noise=np.random.default_rng(1).normal(size=2_000))


def test_the_column_that_decides_the_label_is_most_important_and_each_rows_first_reason(tmp_path):
    log = LOG.assign(clicked=LOG["item"] < "d")
    changes = {"features": {"categorical": ["item"], "numeric": ["noise"]}, "train.epochs": 3, "output.reasons": 2}
    prepared = prepare(job_over(tmp_path, log, changes))
    bundle = prepared.train()
    importance = evaluate(bundle, prepared.arrays).drift.importance
    assert next(iter(importance)) == "item"
    assert importance["item"] > 10 * abs(importance["noise"])
    found = scores(bundle, prepared.job, DAY).merge(log, on="id")
    assert [(len(reasons), reasons[0]["field"]) for reasons in found["reasons"]] == [(2, "item")] * len(found)
    assert [reasons[0]["effect"] > 0 for reasons in found["reasons"]] == found["clicked"].tolist()


@pytest.mark.parametrize(("kind", "column"), [("binary", "clicked"), ("multiclass", "mood"), ("regression", "dwell")])
def test_only_a_visible_column_that_gives_the_label_away_is_named(tmp_path, kind, column):
    log = LOG.assign(clicked=LOG["dwell"] > 2, echo=-np.exp(LOG["dwell"]), hidden=LOG["dwell"], unique=LOG["id"])
    features = {"categorical": ["item", "unique"], "numeric": ["price", "echo", "hidden"], "outcomes": ["hidden"]}
    changes = {
        "target.kind": kind,
        "target.column": column,
        "features": features | {"min_count": 1, "summaries": False},
    }
    prepared = prepare(job_over(tmp_path, log, changes))
    assert list(prepared.dataset.leaks) == ["echo"]
    assert "'echo' alone predicts the label" in " ".join(prepared.dataset.warnings)
