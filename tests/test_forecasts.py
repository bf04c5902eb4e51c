from datetime import timedelta

import pandas as pd
import pytest

from fmpipe.runtime.errors import UserError
from tests.logs import DAY, FORECAST, job_over, shop
from tests.stages import prepare, scores

LOG = shop(messy=False)
VALID, TEST, LAST = pd.Timestamp("2024-04-01"), pd.Timestamp("2024-04-10"), pd.Timestamp("2024-04-19")


def forecast(tmp_path, changes=None, log=LOG):
    return prepare(job_over(tmp_path, log, FORECAST | {"features.summaries": False} | (changes or {})))


def labels(prepared, where="split <> 'refit'"):
    return prepared.table(
        f"SELECT keys.key_0 AS user, cutoff::TIMESTAMP AS cutoff, label, split FROM queries WHERE {where}"
    )


def horizon(query):
    known = LOG[LOG["known"] < {"train": VALID, "valid": TEST}.get(query.split, pd.Timestamp.max)]
    return known[(known["user"] == query.user) & known["at"].between(query.cutoff, query.cutoff + timedelta(3), "left")]


def active(cutoff):
    return set(LOG["user"][(LOG["known"] < cutoff) & (LOG["at"] >= cutoff - timedelta(10))])


def test_labels_are_the_aggregate_over_each_active_entitys_horizon(tmp_path):
    found = labels(forecast(tmp_path))
    for query in found.sample(100, random_state=0).itertuples():
        assert (query.label == "true") == horizon(query)["clicked"].any()
    for cutoff, rows in found[found["split"] != "train"].groupby("cutoff"):
        assert sorted(rows["user"]) == sorted(active(cutoff))
        assert (cutoff - TEST).days % 3 == 0


@pytest.mark.parametrize("delay", [0, 2])
def test_labels_that_cross_a_split_or_are_unfinished_are_dropped(tmp_path, delay):
    found = labels(forecast(tmp_path, {"target.every": "1 day", "target.label_delay": f"{delay} days"}))
    newest = found.groupby("split")["cutoff"].max() + timedelta(3 + delay)
    assert newest.to_dict() == {"train": VALID, "valid": TEST, "test": LAST}


def test_training_covers_every_weekday_and_evaluation_one(tmp_path):
    found = labels(forecast(tmp_path, {"target.every": "1 week"}), "true")
    assert found["cutoff"].dt.day_of_week.groupby(found["split"]).nunique().to_dict() == {
        "train": 7,
        "refit": 6,
        "valid": 1,
        "test": 1,
    }


def test_a_null_aggregate_is_filled_with_a_warning_or_skipped(tmp_path):
    spend = {"target.kind": "regression", "target.aggregate": "sum(price)"}
    filled, skipped = forecast(tmp_path, spend), forecast(tmp_path, spend | {"target.when_null": "skip"})
    found = labels(filled)
    assert found["label"].tolist() == pytest.approx([horizon(query)["price"].sum() for query in found.itertuples()])
    assert f"null for {(labels(filled, 'true')['label'] == 0).sum()} horizons" in filled.dataset.warnings[0]
    assert (len(labels(skipped)), skipped.dataset.warnings) == ((found["label"] > 0).sum(), filled.dataset.warnings[1:])


def test_the_next_category_has_a_class_for_no_event(tmp_path):
    prepared = forecast(tmp_path, {"target.kind": "multiclass", "target.aggregate": 'first(item ORDER BY "at", id)'})
    assert prepared.encoding.classes == ["(none)", *"abcdef"]
    for query in labels(prepared).sample(50, random_state=0).itertuples():
        assert query.label == [*horizon(query).sort_values(["at", "id"])["item"], "(none)"][0]


def test_an_aggregate_over_a_csv_file_sees_numeric_features_as_numbers(tmp_path):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    largest = {"target.kind": "regression", "target.aggregate": "max(Price) FILTER (WHERE clicked)"}
    from_text = labels(forecast(tmp_path, largest | {"events.path": tmp_path / "log.csv"}))
    assert from_text["label"].sum() == labels(forecast(tmp_path, largest))["label"].sum()


def test_the_default_split_leaves_room_for_the_horizon(tmp_path):
    rows = forecast(tmp_path, {"split": {}, "target.horizon": "10 days"}).dataset.rows
    assert min(rows.valid, rows.test) > 20


def test_any_day_can_be_scored_for_its_active_entities(tmp_path):
    prepared = forecast(tmp_path)
    found = scores(prepared.train(), prepared.job, DAY)
    assert list(found) == ["user", "score", "model_version"]
    assert found["user"].tolist() == sorted(active(pd.Timestamp(DAY)))


@pytest.mark.parametrize(
    ("aggregate", "message"),
    [
        ("sum(prize) > 0", "prize"),
        ("price > 0", "price"),
        ("count(*)", "A binary label is"),
        ("count(*) > 0) FROM events; DROP TABLE revisions; --", "target.aggregate"),
        ("count(*) > (SELECT count(*) FROM read_csv('{folder}/other.csv'))", "has a subquery"),
        ("count(*) >= 0", "only one class"),
    ],
)
def test_a_bad_aggregate_is_refused(tmp_path, aggregate, message):
    (tmp_path / "other.csv").write_text("a\n1\n")
    with pytest.raises(UserError, match=message):
        forecast(tmp_path, {"target.aggregate": aggregate.format(folder=tmp_path)})
