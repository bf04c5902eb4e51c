from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.monitoring_table import read_monitoring_table
from tests.logs import DAY, ITEMS, job_over, pending, shop, with_candidates
from tests.purchases import plain_metrics
from tests.stages import assert_same, prepare, scores

LOG, MIDNIGHT = shop(messy=False), pd.Timestamp(DAY)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("candidates")
    return prepare(job_over(folder, LOG, with_candidates(folder))).train()


def ranked(bundle, folder, table=ITEMS, **keys):
    return scores(bundle, job_over(folder, LOG, with_candidates(folder, table, **keys)), DAY)


def test_the_top_k_are_the_best_of_the_same_pairs_scored_as_events(bundle, tmp_path):
    users = LOG[(LOG["known"] < MIDNIGHT) & (LOG["at"] >= MIDNIGHT - timedelta(10))][["user"]].drop_duplicates()
    pairs = users.merge(ITEMS, how="cross")
    pairs = pairs.assign(id=10_000 + np.arange(len(pairs)), at=MIDNIGHT + timedelta(hours=9))
    log = pd.concat([LOG, pending(LOG.head(len(pairs))).assign(**pairs)])
    every = scores(bundle, job_over(tmp_path, log), DAY).merge(pairs[["id", "item"]])
    best = every.sort_values(["user", "score"], ascending=[True, False]).groupby("user").head(2)
    best = best.assign(rank=best.groupby("user").cumcount() + 1).reset_index()
    assert_same(ranked(bundle, tmp_path, top_k=2), best[["user", "item", "rank", "score", "model_version"]])


def test_given_pairs_are_all_scored_even_for_a_new_entity(bundle, tmp_path):
    pairs = pd.concat([ITEMS[:3].assign(user=0), ITEMS[2:4].assign(user=999)])
    found = ranked(bundle, tmp_path, pairs)
    assert found.groupby("user")["rank"].agg(list).to_dict() == {0: [1, 2, 3], 999: [1, 2]}
    both = found.merge(ranked(bundle, tmp_path), on=["user", "item"])
    assert (len(both), both["score_x"].tolist()) == (3, pytest.approx(both["score_y"].tolist(), abs=1e-5))


def test_each_history_is_encoded_once_for_all_its_candidates(bundle, tmp_path):
    many = ITEMS.sample(300, replace=True, random_state=0).assign(item=[f"new {n}" for n in range(300)])
    shared_windows = []
    hook = bundle.network.network.register_forward_pre_hook(lambda _, given: shared_windows.append(len(given[0].steps)))
    found = ranked(bundle, tmp_path, many)
    hook.remove()
    assert sum(shared_windows) == found["user"].nunique() == len(found) / 10


def test_multiclass_candidates_are_ranked_by_the_chosen_class(tmp_path):
    changes = {"target.kind": "multiclass", "target.column": "mood"} | with_candidates(tmp_path, rank_by="low")
    prepared = prepare(job_over(tmp_path, LOG, changes))
    found = scores(prepared.train(), prepared.job, DAY)
    low = found["probabilities"].map(lambda pairs: dict(pairs)["low"])
    assert low.groupby(found["user"]).is_monotonic_decreasing.all()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (ITEMS.drop(columns="price"), "no column 'price'.*from_last_event"),
        (pd.concat([ITEMS, ITEMS[:1]]), "1 that repeat"),
        (ITEMS.assign(price="free"), "not a number"),
        (ITEMS[:0], "no rows"),
    ],
)
def test_an_unclear_candidate_table_is_refused(bundle, tmp_path, table, message):
    with pytest.raises(UserError, match=message):
        ranked(bundle, tmp_path, table)


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("table", [ITEMS, ITEMS.merge(pd.DataFrame({"user": range(30)}), how="cross")])
def test_pairs_are_scored_in_parts_with_the_same_result(bundle, tmp_path, monkeypatch, table):
    whole, sizes = ranked(bundle, tmp_path, table, top_k=3), []
    monkeypatch.setattr("fmpipe.queries.candidates.PAIRS_AT_ONCE", 100)
    hook = bundle.network.network.register_forward_pre_hook(lambda _, given: sizes.append(given[0].queries))
    assert_same(ranked(bundle, tmp_path, table, top_k=3), whole)
    hook.remove()
    assert max(sizes) <= 100 + len(ITEMS) < sum(sizes)


def test_monitoring_measures_how_many_of_the_days_clicks_the_lists_held(tmp_path, space):
    job = job_over(tmp_path, LOG, with_candidates(tmp_path, top_k=2) | {"name": "listed", "model.name": "lr"})
    lists = pd.read_parquet(score(job, space, DAY, version=train(job, space).version).path)
    clicks = LOG[(LOG["at"].dt.date == DAY) & LOG["clicked"] & LOG["user"].isin(lists["user"])]
    expected = plain_metrics(lists.groupby("user")["item"].agg(list), clicks.groupby("user")["item"].agg(set), 2)
    found = {entry.measure: entry.value for entry in read_monitoring_table(monitor(job, space).path)}
    assert {name: found[name] for name in expected} == pytest.approx(expected)
