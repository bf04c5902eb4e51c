"""`[targets]` and `for_each`: each head has the labels that it would have alone, and all are one table."""

from datetime import date, timedelta

import duckdb
import numpy as np
import pandas as pd
import pytest
import torch

import fmpipe
from fmpipe.evaluation import gate
from fmpipe.features.arrays import LATEST_LABEL
from fmpipe.job import Promotion, Target
from fmpipe.job.targets import heads_of
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.run import run
from fmpipe.runtime.errors import UserError
from tests.jobs import SEVERAL
from tests.logs import job_over, shop
from tests.stages import prepare

LOG = shop(users=150, rows=4_000, messy=False)
TARGETS = SEVERAL["targets"]
MOOD = {"kind": "multiclass", "aggregate": "mode(mood)", "horizon": "3 days", "when_null": "skip"}


def several(folder, targets=TARGETS, changes=None, log=LOG):
    return job_over(folder, log, SEVERAL | {"targets": targets, "target.every": "2 days"} | (changes or {}))


def labels_of(prepared, arrays):
    keys = prepared.table("SELECT entity, day FROM queries ORDER BY query")
    latest = arrays.labels.get(LATEST_LABEL, arrays.label)
    rows = keys.assign(split=arrays.split, label=np.where(arrays.split >= 0, arrays.label, -1), latest=latest)
    return rows.assign(rate=arrays.run_rate)[np.isfinite(latest)].reset_index(drop=True)


@pytest.fixture(scope="module")
def together(tmp_path_factory):
    return prepare(several(tmp_path_factory.mktemp("several"), TARGETS | {"mood": MOOD}))


@pytest.mark.drill_after(2)
@pytest.mark.parametrize("name", ["when", "spend", "buys_a", "mood"])
def test_a_head_has_the_labels_and_splits_that_it_would_have_alone(tmp_path, together, name):
    own = {"buys_a": TARGETS["buys"] | {"aggregate": "count(*) FILTER (item = 'a') > 0"}, "mood": MOOD}
    keys = {key: value for key, value in (TARGETS | own)[name].items() if key not in ("for_each", "values")}
    alone = prepare(job_over(tmp_path, LOG, {"target": keys | {"every": "2 days", "active_within": "10 days"}}))
    if name == "buys_a":
        together = prepare(
            several(tmp_path, {"buys": TARGETS["buys"] | {"values": ["b", "a"]}, "when": TARGETS["when"]})
        )
    head = together.arrays.heads[list(together.dataset.spec.heads).index(name)]
    assert np.isnan(head.label).any() == (name != "when")
    expected = labels_of(alone, alone.arrays)
    found = labels_of(together, head).merge(expected[["entity", "day"]], how="left", indicator=True)
    assert (found["split"][found["_merge"] == "left_only"] == -1).all()  # which only a refit learns from
    pd.testing.assert_frame_equal(found[found.pop("_merge") == "both"].reset_index(drop=True), expected)


def test_for_each_takes_the_values_that_are_frequent_before_validation(together):
    counts = LOG[LOG["known"] < "2024-04-01"]["item"].value_counts()
    assert together.dataset.spec.targets["buys"].values == counts.index[:2].tolist()


def test_values_that_are_spelled_alike_get_columns_of_their_own():
    values = ["DRUG GM", "drug-gm", "'; --", "x" * 70]
    target = Target(kind="binary", aggregate="count(*) > 0", horizon="1 day", for_each="c", values=values)
    names = list(heads_of({"buys": target}))
    assert names[0] == "buys_DRUG_GM"
    assert len({name.lower() for name in names}) == len(values)
    assert all(name.isidentifier() and len(name) < 40 for name in names)


def test_a_masked_label_teaches_only_its_own_head_nothing(together):
    objective = together.train().manifest.objective
    raw, labels = torch.zeros(1, objective.outputs, requires_grad=True), torch.tensor([[20_001.0, 9, 1, 0, 1]])
    labels[0, 1] = np.nan
    objective.losses(raw, labels).sum().backward()
    assert [bool(raw.grad[0, place].any()) for place in objective.places] == [True, False, True, True, True]


def test_the_gate_refuses_a_better_whole_with_one_clearly_worse_target(together):
    bundle, arrays = together.train(), together.arrays

    def model(**levels):
        heads = [
            head.changed(level=[levels.get(name, 0.0)] * head.manifest.objective.outputs)
            for name, head in bundle.heads.items()
        ]
        heads = [head.changed(rules={}) for head in heads]
        return gate.ComparedModel(bundle.with_heads(heads), arrays, arrays.rows("test"))

    first = list(bundle.heads)[2]
    assert gate.judge(model(), model(when=4), Promotion()).better
    verdict = gate.judge(model(**{first: 1.5}), model(when=4), Promotion())
    assert verdict.evidence["gain"] > 0
    assert not verdict.better
    assert f"For {first}: It is clearly worse than the champion" in verdict.reason


@pytest.mark.drill
def test_a_new_target_adds_columns_and_keeps_the_history_of_the_others(tmp_path, space):
    output = {"publish": tmp_path / "scores.duckdb", "reasons": 1, "percentile": True}
    changes = {"name": "wide", "split": {}, "model": {"name": "lightgbm"}, "promotion": {}, "output": output}
    fewer, day = {name: TARGETS[name] for name in ("when", "spend")}, date(2024, 4, 13)
    first = run(several(tmp_path, fewer, changes), space, as_of=day)
    job = several(tmp_path, fewer | {"buys": TARGETS["buys"] | {"values": ["a"]}}, changes)
    second = run(job, space, as_of=day + timedelta(1))
    assert second.promote.promoted, second.promote.reason
    assert list(second.train.targets) == ["when", "spend", "buys_a"]
    assert "run_rate" in first.train.targets["spend"].rules
    assert "run_rate" not in first.train.targets["when"].rules
    with duckdb.connect(output["publish"]) as db:
        table = db.sql("FROM wide").df()
    own = {
        "when",
        "when_within_4_days",
        "when_expected_days",
        "spend",
        "spend_p90",
        "spend_reasons",
        "buys_a_percentile",
    }
    assert own <= set(table)
    assert not table.duplicated(["user", "score_date"]).any()
    assert table.groupby("score_date")[["spend", "buys_a"]].count().gt(0).to_numpy().tolist() == [[1, 0], [1, 1]]

    monitor(job, space)
    found = pd.read_parquet(space.monitoring_table(job.name)).set_index(["day", "measure", "column"])["value"]
    scores = table[table["score_date"] == pd.Timestamp(day)].set_index("user")["spend"]
    spent = (
        LOG[LOG["at"].between(pd.Timestamp(day), pd.Timestamp(day + timedelta(3)), "left")]
        .groupby("user")["price"]
        .sum()
    )
    assert found[day, "rmse", "spend"] == pytest.approx(
        np.sqrt(((scores - spent.reindex(scores.index, fill_value=0)) ** 2).mean())
    )
    assert (day + timedelta(1), "log_loss", "buys_a") in found


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ({"a": {"kind": "binary", "column": "clicked"}}, "targets.a"),
        ({"a": TARGETS["spend"] | {"every": "3 days"}}, "all targets share"),
        ({"user": TARGETS["spend"]}, "Rename one"),
        ({"a": TARGETS["spend"], "a_p90": TARGETS["when"]}, "Rename one"),
        ({"a b": TARGETS["spend"]}, "letters, digits"),
        ({"a": TARGETS["buys"] | {"for_each": "id"}}, "no value of 'id'"),
        ({"a": TARGETS["when"], "b": TARGETS["spend"] | {"aggregate": "sum(prize)"}}, "For b: .*prize"),
        ({"a": TARGETS["buys"] | {"values": ["a", "absent"]}}, "For a_absent: .*only one class"),
    ],
)
def test_targets_that_cannot_be_answered_are_refused(tmp_path, targets, message):
    with pytest.raises((UserError, ValueError), match=message):
        prepare(several(tmp_path, targets))


def test_a_lone_for_each_names_its_columns_after_the_score(tmp_path):
    job = job_over(
        tmp_path, LOG, {"target": TARGETS["buys"] | {"values": ["a"]}, "features": {}, "model": {"name": "lightgbm"}}
    )
    model = fmpipe.fit(job)
    assert list(model.predict()) == ["user", "score_a", "model_version"]
    assert "item" in model.targets["score_a"].importance
