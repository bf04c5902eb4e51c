"""Training learns nothing from the splits that judge it. `test_tasks.py` holds what a query may see."""

import numpy as np
import pandas as pd
import pytest

from tests.jobs import KNOWN_AT, Case, with_other_values
from tests.logs import DAY, FORECAST, TEST_FROM, job_over, pending, shop
from tests.stages import assert_same, prepare

MIDNIGHT = pd.Timestamp(DAY)


def test_training_ignores_row_order_and_everything_from_the_test_split_on(tmp_path):
    log = shop(messy=False)
    late = log["known"] >= pd.Timestamp("2024-04-10")
    other = log.assign(clicked=log["clicked"] ^ late, price=log["price"] + 1e6 * late).sample(frac=1, random_state=0)
    ours, theirs = (prepare(job_over(tmp_path, rows)).train() for rows in (log, other))
    assert ours.manifest == theirs.manifest
    for name, weight in ours.network.network.state_dict().items():
        assert weight.equal(theirs.network.network.state_dict()[name]), name


@pytest.mark.drill_after(1)
@pytest.mark.parametrize(
    "name", ["forecast of related events", "listed labels", "horizon ranking", "several targets", "eligible entities"]
)
def test_the_encoding_and_the_labels_that_train_and_validate_ignore_the_test_split(tmp_path, name):
    case, start = Case(name, tmp_path), pd.Timestamp(TEST_FROM) + pd.Timedelta(seconds=1)
    changed = {
        name: with_other_values(name, rows, ~(KNOWN_AT[name](rows) < start)) for name, rows in case.tables.items()
    }
    ours, theirs = case.dataset, prepare(case.job(changed)).dataset
    assert ours.encoding == theirs.encoding
    for split in ("train", "valid", "test"):
        labels = [each.arrays.label[each.arrays.rows(split)] for each in (ours, theirs)]
        assert np.array_equal(*labels, equal_nan=True) == (split != "test"), split


def test_a_query_has_its_fields_as_they_first_arrived_and_its_latest_label(tmp_path):
    log = shop(messy=False)
    rewritten = log.assign(price=np.where(log["clicked"], 0.0, 999.0))
    prepared = prepare(job_over(tmp_path, pd.concat([pending(log), rewritten]), {"features.summaries": False}))
    found = prepared.table("SELECT id::INT AS id, field_1, label FROM queries").merge(log, on="id")
    assert len(found) > 1_500
    assert (found["field_1"] == found["price"]).all()
    assert ((found["label"] == "true") == found["clicked"]).all()


def test_an_event_reported_after_the_next_split_began_changes_no_earlier_label(tmp_path):
    log = shop(messy=False).assign(known=lambda log: log["at"])
    late = log[log["at"] < "2024-04-10"][::20].assign(id=lambda log: -1 - log["id"], clicked=True, known=MIDNIGHT)
    clean, found = (prepare(job_over(tmp_path, rows, FORECAST)) for rows in (log, pd.concat([log, late])))
    labels = "SELECT entity, day, label FROM queries WHERE split <> 'test' ORDER BY ALL"
    assert_same(found.table(labels), clean.table(labels))
    assert ("target.label_delay" in " ".join(found.dataset.warnings), clean.dataset.warnings) == (True, [])
