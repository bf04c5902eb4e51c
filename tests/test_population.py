"""Who is asked under `[population]`, and the labels and predictions of a survival target."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
import torch
from lifelines.utils import concordance_index

import fmpipe
from fmpipe.features.arrays import LATEST_LABEL, Truth
from fmpipe.job.question import MOST_SURVIVAL_DAYS
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.run import run
from fmpipe.runtime.errors import UserError
from fmpipe.starter.command import init
from fmpipe.targets.survival.objective import Survival, concordance
from tests.logs import FORECAST, START, job_over, shop
from tests.stages import prepare

DAY = pd.Timedelta(days=1)
HORIZONS = [3, 6, 10]
SURVIVAL = {"kind": "survival", "horizons": [f"{days} days" for days in HORIZONS]}
EXITS = SURVIVAL | {"of": "population"}
SPLIT = {"valid_from": "2024-03-28", "test_from": "2024-04-08"}
QUERIES = """SELECT split_part(entity, ':', 2)::INT AS user, cutoff::TIMESTAMP AS cutoff, split, label
             FROM queries ORDER BY query"""


def subscriptions(users=400):
    """Basic users leave four times as fast. Every third changes plan first. The log knows only the first 40."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"user": np.arange(users), "plan": random.choice(["basic", "pro"], users)})
    rows["since"] = START + pd.to_timedelta(random.integers(-200, 1_100, users), unit="h")
    lasts = pd.to_timedelta(1 + random.exponential(np.where(rows["plan"] == "basic", 200, 800)).round(), unit="h")
    rows["until"] = rows["since"] + lasts
    trials = rows[::3].assign(plan="trial", since=rows["since"] - 2 * DAY, until=rows["since"])
    rows = pd.concat([trials, rows], ignore_index=True)
    return rows.assign(until=rows["until"].where(rows["until"] < START + 50 * DAY))


def members_job(folder, target=EXITS, rows=None, changes=None, **keys):
    (subscriptions() if rows is None else rows).to_parquet(folder / "members.parquet")
    population = {
        "path": folder / "members.parquet",
        "since": "since",
        "until": "until",
        "categorical": ["plan"],
    } | keys
    return job_over(
        folder, shop(messy=False), {"population": population, "target": target, "split": SPLIT} | (changes or {})
    )


def holding(rows, cutoff):
    return rows[(rows["since"] < cutoff) & ~(rows["until"] < cutoff)]


def test_exactly_those_whose_row_holds_and_meets_the_condition_are_asked(tmp_path):
    target, rows = EXITS | {"every": "1 day"}, subscriptions()
    queries = prepare(
        members_job(tmp_path, target, where="plan <> 'trial' AND cutoff < since + INTERVAL 20 DAY")
    ).table(QUERIES)
    for cutoff, asked in queries.groupby("cutoff")["user"]:
        own = holding(rows, cutoff)
        assert sorted(asked) == sorted(own["user"][(own["plan"] != "trial") & (cutoff < own["since"] + 20 * DAY)])
    assert queries["user"].max() > 40


def test_without_a_table_the_condition_is_on_what_the_query_sees(tmp_path):
    log, columns = shop(messy=False), "SELECT entity, day, field_1 AS price, since_last FROM queries ORDER BY ALL"
    changes = {"population": {"where": "price > 3 AND days_since_last < 2"}}
    everyone, some = (prepare(job_over(tmp_path, log, FORECAST | own)).table(columns) for own in ({}, changes))
    expected = everyone[(everyone["price"] > 3) & (everyone["since_last"] < 2 * 86_400)]
    assert 0 < len(some) < len(everyone)
    pd.testing.assert_frame_equal(some, expected.reset_index(drop=True))


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("lead", [0, 2])
def test_a_label_has_the_days_until_the_exit_within_the_horizons_that_were_over_when_its_split_ended(tmp_path, lead):
    prepared = prepare(members_job(tmp_path, EXITS | {"lead": f"{lead} days"}))
    queries, rows = prepared.table(QUERIES), subscriptions()
    exits = rows[rows["plan"] != "trial"].set_index("user")["until"]  # a change of plan is no exit
    days = np.floor((exits[queries["user"]].to_numpy() - queries["cutoff"]) / DAY) - lead
    days = days.where(days >= 0, np.inf)
    (end,) = prepared.table("SELECT labels_until()::TIMESTAMP").iloc[0]
    ends = (
        queries["split"].map({"train": SPLIT["valid_from"], "valid": SPLIT["test_from"]}).astype("M8[us]").fillna(end)
    )
    latest = pd.Series(prepared.arrays.labels[LATEST_LABEL])
    for labels, until in ((queries["label"].where(queries["split"] != "refit", latest), ends), (latest, end)):
        over = sum((queries["cutoff"] + (lead + each) * DAY <= until) * 1 for each in HORIZONS)
        assert set(over) == {1, 2, 3}
        np.testing.assert_array_equal(labels, over * MOST_SURVIVAL_DAYS + np.minimum(days, np.take(HORIZONS, over - 1)))


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("lead", [0, 2])
def test_no_end_from_the_test_split_on_reaches_an_earlier_query_or_its_label(tmp_path, lead):
    rows, start = subscriptions(), pd.Timestamp(SPLIT["test_from"])
    later = rows["until"].isna() | (rows["until"] > start)
    other = rows["until"].mask(
        later & (rows["plan"] != "trial"), rows["since"].clip(start) + DAY * (1 + rows.index % 9)
    )
    ours, theirs = (
        prepare(members_job(tmp_path, EXITS | {"lead": f"{lead} days"}, own))
        for own in (rows, rows.assign(until=other))
    )
    assert ours.encoding == theirs.encoding
    for split in ("train", "valid", "test"):
        seen = [
            np.c_[each.label, each.query_index, each.summary][each.rows(split)] for each in (ours.arrays, theirs.arrays)
        ]
        assert np.array_equal(*seen, equal_nan=True) == (split != "test"), split


def test_a_forecast_with_a_lead_counts_only_what_comes_after_it(tmp_path):
    log = shop(messy=False).assign(known=lambda rows: rows["at"])
    keys = FORECAST | {"target.kind": "regression", "target.aggregate": "count(*)", "target.lead": "2 days"}
    queries = prepare(job_over(tmp_path, log, keys)).table(QUERIES)
    for query in queries[::9].itertuples():
        assert (
            query.label
            == ((log["user"] == query.user) & ((log["at"] - query.cutoff) / DAY).between(2, 5, "left")).sum()
        )
    assert queries["cutoff"][queries["split"] == "train"].max() + 5 * DAY <= pd.Timestamp("2024-04-01")


def test_a_table_that_stopped_changing_gives_no_labels_after_that(tmp_path):
    rows, stopped = subscriptions(), pd.Timestamp("2024-04-13")
    rows = rows[rows["since"] < stopped].assign(until=lambda own: own["until"].where(own["until"] < stopped))
    assert prepare(members_job(tmp_path, rows=rows)).table(QUERIES)["cutoff"].max() + 3 * DAY <= stopped


def test_concordance_equals_that_of_lifelines():
    random = np.random.default_rng(0)
    days = random.integers(40, size=500).clip(max=30).astype(float)
    risk = (random.normal(size=500) - days / 10).round(1)
    assert concordance(days, risk, 30) == pytest.approx(concordance_index(days, -risk, days < 30))


def test_the_loss_and_the_metrics_leave_out_the_horizons_that_are_not_over():
    objective = Survival(kind="survival", horizons=HORIZONS, constant=[0.5] * 3, offset=[0.0] * 3)
    labels = np.array([1, 1, 3, 3]) * MOST_SURVIVAL_DAYS + np.array([0.0, 3, 4, 10])
    assert (objective.losses(torch.zeros(4, 3), torch.tensor(labels).float()) / np.log(2)).tolist() == pytest.approx(
        [1, 1, 2, 3]
    )
    metrics = objective.metrics(np.tile([0.2, 0.4, 0.8], (4, 1)), Truth(labels, np.ones(4), np.arange(4), np.arange(4)))
    each = -np.log([0.2 * 0.8**3, 0.4 * 0.6, 0.8 * 0.2]) / [4, 2, 2]
    assert [metrics[f"log_loss_{days}_days"] for days in HORIZONS] == pytest.approx(each)
    assert metrics["log_loss"] == pytest.approx(each.mean())


@pytest.mark.drill
def test_a_run_scores_todays_members_and_monitoring_judges_each_horizon_once_it_is_over(tmp_path, space):
    changes = {"name": "members", "split": {}, "model.blend": True, "promotion": {}, "output": {"reasons": 1}}
    job, day = members_job(tmp_path, changes=changes), date(2024, 4, 10)
    result = run(job, space, as_of=day)
    scores = pd.read_parquet(result.score.path)
    within = [f"within_{days}_days" for days in HORIZONS]
    assert list(scores) == ["user", "score", *within, "expected_days", "reasons", "model_version", "score_date"]
    members = holding(subscriptions(), pd.Timestamp(day)).set_index("user")["plan"]
    assert scores["user"].tolist() == sorted(members.index)
    assert (np.diff(scores[within], axis=1) >= 0).all()
    by_plan = scores.groupby(members[scores["user"]].to_numpy())[["within_10_days", "expected_days"]].mean()
    assert by_plan["within_10_days"]["basic"] == pytest.approx(1 - np.exp(-240 / 200), abs=0.15)
    assert by_plan["expected_days"]["pro"] > by_plan["expected_days"]["basic"] + 1
    assert scores["reasons"].str[0].str["field"].mode()[0] == "population.plan"
    assert "population_plan" in result.train.rules
    monitor(job, space)
    measures = set(pd.read_parquet(space.monitoring_table(job.name))["measure"])
    assert {"log_loss_3_days", "log_loss_6_days", "concordance"} <= measures
    assert "log_loss_10_days" not in measures


@pytest.mark.drill
def test_frames_a_saved_model_and_a_backtest_work_with_a_population(tmp_path):
    job = members_job(tmp_path, changes={"model": {"name": "lightgbm"}})
    model = fmpipe.fit(job, related={"population": subscriptions()})
    model.save(tmp_path / "model")
    fewer = subscriptions().query("user < 300")
    scores = fmpipe.load_model(tmp_path / "model").predict(date="2024-04-15", related={"population": fewer})
    assert scores["user"].tolist() == sorted(holding(fewer, pd.Timestamp("2024-04-15"))["user"])
    assert fmpipe.backtest(
        members_job(tmp_path, changes={"model": {"name": "lightgbm"}, "split": {}}), folds=2, workspace=tmp_path / "w"
    ).report.exists()


@pytest.mark.drill
def test_a_ranking_lists_items_for_every_member(tmp_path):
    target = {"kind": "ranking", "item": "item", "horizon": "3 days", "top_k": 2}
    model = fmpipe.fit(members_job(tmp_path, target, changes={"features": {}}))
    assert set(model.predict(date="2024-04-15")["user"]) == set(
        holding(subscriptions(), pd.Timestamp("2024-04-15"))["user"]
    )


@pytest.mark.parametrize(
    ("target", "keys", "message"),
    [
        (EXITS, {"where": "until IS NULL"}, "says when a row ends"),
        (EXITS, {"where": "plann = 'pro'"}, "population.where: there is no column 'plann'"),
        (EXITS, {"until": None}, "needs until"),
        (EXITS | {"active_within": "9 days"}, {}, "takes the place of target.active_within"),
        (EXITS | {"horizons": ["6 days", "3 days"]}, {}, "must ascend"),
        (EXITS | {"horizons": ["3 days", "40 days"]}, {}, "no training query has 40 days behind it"),
        ({"kind": "binary", "column": "clicked"}, {}, "needs a target with a horizon"),
        (SURVIVAL | {"event": "prize > 2"}, {}, "target.event.*prize"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused(tmp_path, target, keys, message):
    with pytest.raises((UserError, ValueError), match=message):
        prepare(members_job(tmp_path, target, **keys))


@pytest.mark.drill
def test_a_label_that_happens_once_without_a_population_gets_a_warning(tmp_path):
    log = shop(users=300, rows=4_000, messy=False).sort_values("at")
    log["cancelled"] = log.groupby("user").cumcount() == 4
    for aggregate, is_warned in (("bool_or(cancelled)", True), ("bool_or(clicked)", False)):
        keys = FORECAST | {"target.aggregate": aggregate, "target.when_null": "fill"}
        assert ("[population]" in " ".join(prepare(job_over(tmp_path, log, keys)).dataset.warnings)) == is_warned


def test_init_drafts_the_population_and_its_exits(tmp_path, space):
    (folder := tmp_path / "data").mkdir()
    log = shop(users=300, messy=False)[["user", "at", "price"]]
    pd.concat([log, log.assign(at=log["at"] - 50 * DAY)]).to_parquet(folder / "usage.parquet")
    rows = subscriptions().rename(columns={"since": "started_at", "until": "ended_at"})
    pd.concat(
        [
            rows,
            rows.assign(
                user=rows["user"] + 400, started_at=rows["started_at"] - 50 * DAY, ended_at=rows["ended_at"] - 50 * DAY
            ),
        ]
    ).to_parquet(folder / "subscriptions.parquet")
    job = fmpipe.load_job(init(str(folder), tmp_path / "job.toml", False, {}, {}, space).path)
    assert (job.population.since, job.population.until, job.population.names) == ("started_at", "ended_at", ["plan"])
    assert (job.target.of, job.target.horizon_days, job.related) == ("population", [7, 14, 28], {})
