import numpy as np
import pytest

from fmpipe.evaluation.evaluate import evaluate
from fmpipe.features import sample
from fmpipe.queries.building import Queries
from tests.logs import DAY, PLAIN, job_over, shop
from tests.stages import prepare, scores

LOG = shop(messy=False)


def drawn(prepared):
    return prepared.table("SELECT id, content::VARCHAR AS content, split FROM queries ORDER BY ALL")


@pytest.mark.parametrize("key", ["id", None])
def test_a_random_split_has_the_shares_asked_for_whatever_the_row_order(tmp_path, key):
    changes = PLAIN | {"events.id": key, "split": {"valid_share": 0.2}}
    ours, theirs = (prepare(job_over(tmp_path, rows, changes)) for rows in (LOG, LOG[::-1]))
    assert np.array(list(ours.dataset.rows.model_dump().values())) / len(LOG) == pytest.approx(
        [0.7, 0.2, 0.1], abs=0.03
    )
    assert drawn(ours).equals(drawn(theirs))


def test_a_split_column_is_followed(tmp_path):
    log = LOG.assign(part=np.resize(["train", "Train", "valid", "test "], len(LOG)))
    rows = prepare(job_over(tmp_path, log, PLAIN | {"split": {"column": "part"}})).dataset.rows
    assert (rows.train, rows.valid, rows.test) == (1_000, 500, 500)


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("model", ["fm_lstm", "fm_llama"])
def test_a_table_without_keys_is_learned_and_scored_by_row_number_without_its_label(tmp_path, model):
    changes = PLAIN | {"events.id": None, "model.name": model, "train.epochs": 3}
    prepared = prepare(job_over(tmp_path, LOG, changes))
    bundle = prepared.train()
    assert evaluate(bundle, prepared.arrays).drift.metrics.test["auc"] > 0.75
    found = scores(bundle, job_over(tmp_path, LOG[["item", "price", "tags"]], changes), None)
    assert found["row_number"].tolist() == list(range(1, len(LOG) + 1))
    assert found["score"].groupby(LOG["item"]).std().max() < 1e-5 < found["score"].std()


def test_a_table_with_time_but_no_entity_is_split_and_scored_by_day(tmp_path):
    prepared = prepare(job_over(tmp_path, LOG, {"events.entity": []}))
    assert (len(prepared.arrays.event_index), prepared.encoding.summaries) == (0, [])
    found = scores(prepared.train(), prepared.job, DAY)
    assert list(found) == ["id", "at", "score", "model_version"]
    assert found["id"].tolist() == LOG["id"][LOG["at"].dt.date == DAY].tolist()


def test_rows_without_a_key_or_a_time_are_sampled_and_parted_whatever_their_label(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "MOST_QUERIES", 400)
    log = LOG.assign(amount=np.random.default_rng(0).permutation(len(LOG)) + 1.0)
    job = job_over(tmp_path, log, PLAIN | {"events.id": None, "target": {"kind": "regression", "column": "amount"}})
    prepared = prepare(job)
    with prepared.warehouse.connect() as db:
        found = sample.Sample.draw(db, Queries(prepared.dataset.task, prepared.warehouse))
    labels = prepared.arrays.label[found.rows]
    assert len(labels) == 400
    assert labels.mean() == pytest.approx(len(LOG) / 2, rel=0.1)
    assert abs(np.corrcoef(labels, found.recency)[0, 1]) < 0.15
