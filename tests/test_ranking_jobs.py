"""A ranking job through the commands: the gate, mornings, monitoring, backtests, notebooks and `init`."""

from datetime import timedelta

import duckdb
import mlflow
import numpy as np
import pandas as pd
import pytest

import fmpipe
from fmpipe.pipeline.backtest import backtest
from fmpipe.pipeline.compare import compare
from fmpipe.pipeline.daily import daily
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.registry.store import Registry
from fmpipe.scoring.arrival import NotArrived
from fmpipe.scoring.monitoring_table import read_monitoring_table
from fmpipe.scoring.score_table import day_file
from fmpipe.starter.command import init
from tests.logs import DAY, TEST_FROM, job_over, shop
from tests.purchases import HORIZON, NEXT, PRODUCTS, plain_metrics, purchases, ranking_job
from tests.stages import assert_same, prepare, scores

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LOG = purchases(users=800, baskets=3_500, messy=False)
KEYS = {"name": "ranking", "train.epochs": 2, "promotion.beat_rules": True}
UNTRAINED = {"train.learning_rate": 1e-12, "train.epochs": 1, "related": {}, "model.combination_size": 2}


@pytest.fixture(scope="module")
def trained(tmp_path_factory, space):
    folder = tmp_path_factory.mktemp("ranking")
    job = ranking_job(folder, LOG, HORIZON, KEYS | {"output.publish": folder / "bi.duckdb"})
    return job, train(job, space), promote(job, space)


def stored(space, name, day):
    return pd.read_parquet(day_file(space.scores(name), day), partitioning=None)


def measured(space, name, day):
    return {entry.measure: entry for entry in read_monitoring_table(space.monitoring_table(name)) if entry.day == day}


@pytest.mark.drill
def test_it_beats_the_rules_and_the_gate_prefers_the_higher_ndcg(trained, space):
    job, result, first = trained
    rules = {name: rule.test["ndcg"] for name, rule in result.rules.items()}
    assert result.metrics.test["ndcg"] > rules["buys_again"] > 1.5 * rules["most_popular"] > 0
    assert (first.promoted, result.loss, "beats" in " ".join(result.warnings)) == (True, "softmax", False)
    assert result.importance["products.aisle"] > abs(result.importance["(item counts)"]) > 0
    assert "Hit rate by rank" in result.report.read_text()
    untrained = ranking_job(job.events.path.parent, None, HORIZON, KEYS | UNTRAINED)
    assert "The one-line rule 'buys_again' beats this model" in " ".join(train(untrained, space).warnings)
    second = promote(job, space)
    assert (second.promoted, second.evidence["gain"] < 0) == (False, True)
    assert "does not beat the rule 'buys_again'" in second.reason


@pytest.mark.drill
def test_mornings_publish_the_lists_and_measure_them_once_their_horizon_is_over(trained, space):
    job, days = trained[0], [TEST_FROM + timedelta(n) for n in range(1, 6)]
    for day in (days[0], days[-1]):
        daily(job, space, day, as_of=day)
    lists = stored(space, "ranking", days[0])
    assert list(lists) == ["user", "product", "rank", "score", "model_version"]
    with duckdb.connect(job.output.publish) as db:
        assert_same(
            db.sql("SELECT * EXCLUDE (score_date) FROM ranking_latest ORDER BY user, rank").df(),
            stored(space, "ranking", days[-1]),
        )
    start = pd.Timestamp(days[0])
    bought = LOG[LOG["at"].between(start, start + timedelta(3), "left") & LOG["user"].isin(lists["user"])]
    expected = plain_metrics(lists.groupby("user")["product"].agg(list), bought.groupby("user")["product"].agg(set), 5)
    found = measured(space, "ranking", days[0])
    assert {name: found[name].value for name in expected} == pytest.approx(expected)
    assert (found["gain_over_rule"].column, found["gain_over_rule"].value > 0) == ("buys_again", True)
    assert not found["ndcg"].alert
    assert "recall" not in measured(space, "ranking", days[-2])


def test_lists_that_stop_being_right_raise_an_alert(trained, space, tmp_path):
    later = LOG["at"] >= pd.Timestamp(DAY)
    job = ranking_job(tmp_path, LOG.assign(product=LOG["product"].mask(later, 5)), HORIZON, KEYS)
    score(job, space, DAY)
    assert any(f"{DAY}: ndcg is 0, below its limit" in alert for alert in monitor(job, space).alerts)


def test_a_thin_day_is_held(trained, space, tmp_path):
    day = DAY + timedelta(2)
    thin = LOG[(LOG["at"].dt.date != day - timedelta(1)) | (LOG["id"] % 50 == 0)]
    with pytest.raises(NotArrived, match="far fewer events"):
        daily(ranking_job(tmp_path, thin, HORIZON, KEYS), space, day)
    assert not day_file(space.scores("ranking"), day).exists()


@pytest.mark.drill
def test_the_notebook_and_the_pyfunc_model_give_the_lists_of_fmpipe_score(trained, space):
    day = DAY + timedelta(3)
    score(trained[0], space, day)
    model, expected = fmpipe.load_model("models:/ranking@champion", workspace=space.root), stored(space, "ranking", day)
    assert_same(model.predict(LOG, day), expected)
    pyfunc = mlflow.pyfunc.load_model(Registry(space, "ranking").client.get_model_version("ranking", "1").source)
    assert_same(pyfunc.predict(LOG, {"date": pd.Timestamp(day)}), expected)
    assert (
        model.embed(LOG, day)["user"].tolist()
        == model.features(LOG, day)["user"].tolist()
        == sorted(set(expected["user"]))
    )


def test_an_item_that_nobody_has_had_is_recommended_by_its_attributes(trained, space, tmp_path):
    job = ranking_job(tmp_path, LOG, HORIZON, KEYS | {"candidates": {"path": tmp_path / "stock.csv"}})
    new = pd.DataFrame({"product": 900 + np.arange(5), "aisle": list("abcde")})
    pd.concat([PRODUCTS, new]).to_csv(tmp_path / "products.csv", index=False)
    bundle = fmpipe.load_model("models:/ranking@champion", workspace=space.root)._bundle
    pd.DataFrame({"product": [*new["product"], 100]}).to_csv(tmp_path / "stock.csv", index=False)
    lists = scores(bundle, job, DAY)
    assert set(lists["product"]) == {*new["product"], 100}
    first = lists[lists["product"] >= 900].groupby("user")["product"].first()
    assert (first - 900 == first.index % 5).mean() > 0.8
    for rows, message in [
        (["x1", 100], "has 'x1', which is no value"),
        ([1, 2], "none of the items"),
        ([], "no items"),
    ]:
        pd.DataFrame({"product": rows}).to_csv(tmp_path / "stock.csv", index=False)
        with pytest.raises(fmpipe.UserError, match=message):
            scores(bundle, job, DAY)


@pytest.mark.drill
def test_next_baskets_are_compared_refitted_and_monitored(tmp_path, space):
    job = ranking_job(tmp_path, LOG, NEXT, {"name": "next", "train.ensemble": 2, "promotion.refit": True})
    result = compare(job, space)
    assert sorted(row.model for row in result.leaderboard) == ["fm_llama", "fm_lstm"]
    assert result.leaderboard[0].metrics.valid["ndcg"] > result.leaderboard[1].metrics.valid["ndcg"]
    assert promote(job, space).learned.refit
    score(job, space, DAY)
    monitor(job, space)
    lists, later = stored(space, "next", DAY), LOG[LOG["at"] >= pd.Timestamp(DAY)]
    baskets = later[(later["at"] == later.groupby("user")["at"].transform("min")) & later["user"].isin(lists["user"])]
    expected = plain_metrics(lists.groupby("user")["product"].agg(list), baskets.groupby("user")["product"].agg(set), 5)
    assert measured(space, "next", DAY)["recall"].value == pytest.approx(expected["recall"])


@pytest.mark.drill
def test_a_backtest_has_the_lists_of_a_training_as_of_its_cutoff_and_judges_someone_elses(tmp_path, space):
    job = ranking_job(tmp_path, LOG, HORIZON, {"name": "folds", "split": {}})
    days = pd.DataFrame({"score_date": pd.date_range("2024-04-01", "2024-04-20")})
    theirs = LOG[["user"]].drop_duplicates().merge(PRODUCTS, how="cross").merge(days, how="cross")
    theirs.assign(score=-theirs["product"]).to_parquet(tmp_path / "theirs.parquet")
    result = backtest(job, space, 1, tmp_path / "theirs.parquet")
    (fold,), rows = result.folds, pd.read_parquet(result.predictions)
    first = rows[rows["score_date"] == fold.first_day].reset_index(drop=True)
    expected = scores(prepare(job, fold.first_day).train(), job, fold.first_day)
    columns = ["user", "product", "rank", "score"]
    assert_same(first[columns], expected[expected["user"].isin(first["user"])][columns].reset_index(drop=True))
    wanted = {
        (user, day): set(LOG["product"][(LOG["user"] == user) & LOG["at"].dt.date.between(day, day + timedelta(2))])
        for user, day in rows[["user", "score_date"]].drop_duplicates().to_numpy()
    }
    assert rows["label"].tolist() == [row.product in wanted[row.user, row.score_date] for row in rows.itertuples()]
    assert fold.against.metrics["map"] == pytest.approx(
        plain_metrics(dict.fromkeys(wanted, range(100, 105)), wanted, 5)["map"]
    )
    assert "Higher is better" in result.report.read_text()


@pytest.mark.drill
def test_init_drafts_a_ranking_and_a_target_of_positives_points_to_it(tmp_path, space):
    LOG.drop(columns=["known", "id"]).to_csv(tmp_path / "orders.csv", index=False)
    assert '--item "product"' in init(str(tmp_path / "orders.csv"), tmp_path / "a.toml", False, {}, {}, space).toml
    drafted = init(str(tmp_path / "orders.csv"), tmp_path / "b.toml", False, {"target.kind": "ranking"}, {}, space)
    job = fmpipe.load_job(drafted.path)
    assert (job.target.item, job.target.repeat, job.features.names) == ("product", True, ["units"])
    with pytest.raises(fmpipe.UserError, match=r"target\.kind = 'ranking'"):
        prepare(job_over(tmp_path, shop(messy=False).assign(clicked=True)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target.item": None}, "go together"),
        ({"target.kind": "binary"}, "go together"),
        ({"target.item": "user"}, "part of the entity"),
        ({"features.multi_valued": ["product"]}, "one item per row"),
        ({"target.weight": "units"}, "weight goes with"),
        ({"target.horizon": None}, "go with a horizon"),
        ({"model.name": "lightgbm"}, "fm_lstm or fm_llama"),
        ({"model.blend": True}, "cannot rank"),
        ({"output.reasons": 2}, "output.reasons"),
        ({"split": {"column": "part"}}, "split by time"),
        ({"candidates": {"path": "x.csv", "top_k": 3}}, "Set target.top_k"),
    ],
)
def test_keys_that_do_not_suit_a_ranking_are_refused(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        ranking_job(tmp_path, None, HORIZON, changes)
