"""A ranking's labels, counts, lists and metrics, each against a slow and plain computation."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import torch

from fmpipe.batches import plans
from fmpipe.evaluation.evaluate import evaluate
from fmpipe.job.days import every_day
from fmpipe.targets.ranking import lists as top_k
from fmpipe.targets.ranking.batches import Negatives, RankingFeed
from fmpipe.targets.ranking.items import COUNTS, RECENT, Items, OwnItems
from tests.logs import DAY, START, TEST_FROM
from tests.purchases import HORIZON, NEXT, plain_metrics, prices, purchases, ranking_job, seen_at
from tests.stages import assert_same, prepare, scorer_for, scores

LOG, CPU = purchases(), torch.device("cpu")
ENDS = {"train": pd.Timestamp("2024-04-01"), "valid": pd.Timestamp(TEST_FROM), "test": pd.Timestamp.max}


@pytest.fixture(scope="module", params=[HORIZON, NEXT, HORIZON | {"repeat": False}], ids=["horizon", "next", "new"])
def case(request, tmp_path_factory):
    prepared = prepare(ranking_job(tmp_path_factory.mktemp("ranking"), LOG, request.param, price_rows=prices()))
    prepared.bundle = prepared.train()
    prepared.bundle.network.network.chosen.copy_(torch.tensor([0.6, 0.3]))
    prepared.queries = prepared.table(
        "SELECT keys.key_0 AS user, cutoff::TIMESTAMP AS cutoff, split FROM queries ORDER BY query"
    )
    prepared.keys = Items.of(prepared.arrays).names["key"].to_numpy()
    return prepared


def some_rows(case, count=60):
    return np.sort(np.random.default_rng(0).choice(len(case.queries), count, replace=False))


def label_of(target, user, cutoff, known_by):
    lines, had = (own[own["user"] == user] for own in (seen_at(LOG, known_by), seen_at(LOG, cutoff)))
    inside = lines["at"].between(cutoff, cutoff + timedelta(3), "left") if target.horizon else lines["at"] == cutoff
    return set(lines["product"][inside]) - set([] if target.repeat else had["product"])


@pytest.mark.drill_after(1)
def test_a_label_has_the_items_that_were_known_before_the_next_split(case):
    for row in some_rows(case):
        user, cutoff, split = case.queries.iloc[row]
        if split == "refit":
            continue
        labels = case.arrays.truth(np.array([row])).labels
        assert set(case.keys[labels["items"].members]) == label_of(case.job.target, user, cutoff, ENDS[split]) != set()
        assert labels["choices"][0] == LOG["product"][LOG["known"] < cutoff].nunique()


def test_counts_and_own_items_are_those_of_the_lines_in_sight(case):
    items = Items.of(case.arrays)
    for row in some_rows(case, 25):
        user, cutoff, _ = case.queries.iloc[row]
        lines = seen_at(LOG, midnight := cutoff.normalize()).assign(day=lambda rows: rows["known"].dt.normalize())
        lines = lines.drop_duplicates(["user", "product", "day"])
        ever = LOG.dropna(subset="product").assign(day=LOG["known"].dt.normalize())
        first = (
            ever.groupby(["user", "product"])["day"].min().reindex(pd.MultiIndex.from_frame(lines[["user", "product"]]))
        )
        size = (
            ever.groupby(["user", "day"])["product"].nunique().reindex(pd.MultiIndex.from_frame(lines[["user", "day"]]))
        )
        lines = lines.assign(entities=1, repeats=lines["day"] > first.to_numpy(), shares=16 / size.to_numpy())
        for n, (name, days) in enumerate(COUNTS):
            counts = lines[lines["day"] >= midnight - timedelta(min(days, 999))].groupby("product")[name].sum()
            expected = counts.reindex(case.keys, fill_value=0).to_numpy()
            assert items.counts[items.count_day[row], :, n] == pytest.approx(expected, abs=0.01), (name, days)
        own, had = OwnItems.of(case.arrays, np.array([row])), seen_at(LOG, cutoff).query(f"user == {user}")
        times = had.drop_duplicates(["product", "at", "known"])["product"].value_counts()
        assert dict(zip(case.keys[own.item], own.times, strict=True)) == times.to_dict()


def test_a_basket_is_one_step_however_many_lines_it_has(tmp_path):
    log = purchases(messy=False)
    large = pd.DataFrame({"user": 0, "at": START + timedelta(30.01), "product": 1_000 + np.arange(100), "units": 1})
    log = pd.concat([log, large.assign(known=large["at"], id=10_000 + large.index)])
    prepared = prepare(ranking_job(tmp_path, log, HORIZON))
    (row,) = prepared.table(f"SELECT query FROM queries WHERE keys.key_0 = 0 AND day = '{DAY}'")["query"]
    baskets = log["at"][(log["user"] == 0) & (log["at"] < pd.Timestamp(DAY))].nunique()
    assert prepared.arrays.end[row] - prepared.arrays.start(row) == baskets


def all_scores(case, row):
    """Every item's score for one query, and the batch that gave them."""
    arrays, items, network, rows = (
        case.arrays,
        Items.of(case.arrays),
        case.bundle.network.network.eval(),
        np.array([row]),
    )
    ((_, plan),) = plans.scoring_batches(arrays, rows, window=6, budget=1_000, cost=1)
    (batch,) = RankingFeed(arrays, CPU, repeat=case.job.target.repeat).batches([plan])
    vectors = network.item_vectors(batch.item_index, batch.item_value)
    query = network.queries(batch, vectors)
    since = pd.Series(items.version_since)[items.version_since < items.cutoff[row]]
    versions = since.groupby(items.version_item[since.index]).idxmax().to_numpy()
    every = network.item_vectors(
        torch.tensor(items.version_index[versions]).long(), torch.tensor(items.version_value[versions])
    )
    counts = torch.tensor(items.popularity(items.count_day[row], np.arange(len(versions))))
    found = network.other_vectors(every, counts, network.chosen) @ query[0]
    found[batch.pair_item] = network.own_scores(batch, query, vectors, network.chosen[None])[0]
    return pd.Series(found.detach().numpy(), case.keys), plan


def test_a_list_is_the_best_of_all_items_that_compete(case):
    rows = some_rows(case)
    for row, prediction in zip(rows, case.bundle.predictor.predict(case.arrays, rows), strict=True):
        user, cutoff, _ = case.queries.iloc[row]
        had = [] if case.job.target.repeat else seen_at(LOG, cutoff).query(f"user == {user}")["product"]
        every = all_scores(case, row)[0]
        best = every[every.index.isin(LOG["product"][LOG["known"] < cutoff]) & ~every.index.isin(had)].nlargest(5)
        listed = prediction["item"][prediction["item"] >= 0]
        assert prediction["score"][: len(listed)] == pytest.approx(best.to_numpy(), abs=1e-4)
        assert every.iloc[listed].to_numpy() == pytest.approx(best.to_numpy(), abs=1e-4)


def test_the_loss_is_the_softmax_over_all_items_and_a_sample_estimates_it(case):
    arrays, network, target = case.arrays, case.bundle.network.network.eval(), case.job.target
    row, kept = arrays.rows("train")[-1], network.chosen.clone()
    user, cutoff, _ = case.queries.iloc[row]
    had = [] if target.repeat else seen_at(LOG, cutoff).query(f"user == {user}")["product"]
    trained = case.keys[np.unique(Items.of(arrays).version_item[Negatives(arrays, 999, 0).versions])]
    assert set(trained) <= set(LOG["product"][LOG["known"] < ENDS["train"]].dropna()) < set(case.keys)
    label = list(label_of(target, user, cutoff, ENDS["train"]))
    always_scored = {*label, *seen_at(LOG, cutoff).query(f"user == {user}")["product"]}
    expected = np.zeros(2)
    for weight in (0, 1):  # the counts alone, and the whole score
        network.chosen.fill_(weight)
        every, plan = all_scores(case, row)
        terms = np.exp(every[every.index.isin(trained) & ~every.index.isin(had)])
        sampled = terms[~terms.index.isin(always_scored)].sum()
        expected += np.log(terms.sum() + np.array([0, sampled])) - every[label].mean()
    network.chosen.copy_(kept)

    def loss(negatives):
        (batch,) = RankingFeed(arrays, CPU, repeat=target.repeat, negatives=negatives).batches([plan])
        return network(batch).item()

    whole, doubled = Negatives(arrays, 999, 0), Negatives(arrays, 999, 0)
    doubled.draw = lambda: (whole.versions, np.full(len(whole.versions), np.log(2)))  # as if each had the chance 1/2
    assert [loss(whole), loss(doubled)] == pytest.approx(expected, rel=1e-4)
    torch.manual_seed(0)
    negatives = Negatives(arrays, 20, 0)
    drawn = [negatives.draw() for _ in range(2_000)]
    assert np.mean([len(versions) for versions, _ in drawn]) == pytest.approx(20, abs=0.5)
    assert np.mean([np.exp(offsets).sum() for _, offsets in drawn]) == pytest.approx(len(negatives.versions), rel=0.02)


def test_the_rules_list_the_popular_and_the_entitys_most_frequent_items(case):
    rules, rows = case.bundle.manifest.rules, some_rows(case, 20)
    assert list(rules) == ["most_popular", "buys_again"][: 1 + case.job.target.repeat]
    for n, row in enumerate(rows):
        user, cutoff, _ = case.queries.iloc[row]
        had, items = seen_at(LOG, cutoff).query(f"user == {user}"), Items.of(case.arrays)
        recent = pd.Series(items.counts[items.count_day[row], :, RECENT], case.keys)
        recent = recent[recent.index.isin(LOG["product"][LOG["known"] < cutoff])]
        orders = {"most_popular": recent if case.job.target.repeat else recent[~recent.index.isin(had["product"])]}
        times = had.drop_duplicates(["product", "at", "known"])["product"].value_counts()
        orders["buys_again"] = times.reindex(recent.index, fill_value=0)
        for name, rule in rules.items():
            listed = rule.predict(case.arrays, rows)["item"][n, :5]
            assert orders[name][case.keys[listed[listed >= 0]]].tolist() == orders[name].nlargest(5).tolist(), name


@pytest.mark.drill
@pytest.mark.parametrize("repeat", [True, False])
def test_reported_metrics_equal_those_of_the_published_lists(tmp_path, repeat):
    prepared = prepare(ranking_job(tmp_path, LOG, HORIZON | {"repeat": repeat}))
    bundle, lists, wanted = prepared.train(), {}, {}
    days = every_day(TEST_FROM, LOG["at"].max().date() - timedelta(3))
    for batch in scorer_for(bundle, prepared.job, days[0]).encode(days):
        for day in batch.days:
            for user, rows in next(batch.scores(day)).to_pandas().groupby("user"):
                lists[user, day] = rows.sort_values("rank")["product"].tolist()
                wanted[user, day] = label_of(prepared.job.target, user, pd.Timestamp(day), ENDS["test"])
    wanted = {query: own for query, own in wanted.items() if own}
    reported = evaluate(bundle, prepared.arrays).drift.metrics.test
    listed = {item for query in wanted for item in lists[query]}
    expected = plain_metrics(lists, wanted, 5) | {
        "coverage": len(listed) / seen_at(LOG, pd.Timestamp(days[-1]))["product"].nunique()
    }
    assert (prepared.dataset.rows.test, reported) == (len(wanted), pytest.approx(expected))


@pytest.mark.drill_after(1)
def test_an_entity_with_one_line_of_an_unseen_item_gets_a_full_list(case):
    line = LOG.tail(1).assign(user=999, product=999, id=-1, at=pd.Timestamp(DAY) - timedelta(1))
    log = pd.concat([LOG, line.assign(known=line["at"])])
    job = ranking_job(case.job.events.path.parent / "new", log, case.job.target.model_dump(), price_rows=prices())
    assert scores(case.bundle, job, DAY).query("user == 999")["rank"].tolist() == [1, 2, 3, 4, 5]


@pytest.mark.drill
def test_a_text_export_with_a_two_column_entity_and_a_second_hop_gives_the_same_lists(tmp_path):
    log = purchases(messy=False).assign(shop=lambda rows: rows["user"] % 2)
    pd.DataFrame({"aisle": list("abcde"), "floor": list("xxyyy")}).to_csv(tmp_path / "aisles.csv", index=False)
    hop = {"path": tmp_path / "aisles.csv", "on": "aisle", "categorical": ["floor"]}
    keys = {"events.entity": ["shop", "user"], "related.aisles": hop}
    prepared = prepare(ranking_job(tmp_path, log, NEXT, keys))
    bundle, items = prepared.train(), prepared.encoding.items
    assert [field.name for field in items.fields] == ["product", "products.aisle", "aisles.floor"]
    assert len(set(Items.of(prepared.arrays).version_index[:, 2])) == 2
    log.astype({"product": float}).to_csv(tmp_path / "log.csv", index=False, sep=";")
    exported = scores(bundle, ranking_job(tmp_path, None, NEXT, keys | {"events.path": tmp_path / "log.csv"}), DAY)
    exported = exported.astype(float).sort_values(["shop", "user", "rank"], ignore_index=True)
    assert_same(exported, scores(bundle, prepared.job, DAY))


def test_a_day_without_active_entities_has_no_rows_and_all_columns(tmp_path):
    job = ranking_job(tmp_path, LOG, HORIZON | {"active_within": "2 days"})
    found = scores(prepare(job).train(), job, LOG["known"].max().date() + timedelta(5))
    assert (len(found), list(found)) == (0, ["user", "product", "rank", "score", "model_version"])


@pytest.mark.parametrize("seed", range(6))
def test_blocks_give_the_exact_top_k_with_ties_in_order(seed, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setitem(top_k._BLOCKS, "cpu", (16, 128))
    queries, items = (random.integers(-3, 4, (n, 3)) for n in (37, [0, 3, 128, 900, 3_000, 1_024][seed]))
    barred, k = random.random((37, len(items))) < 0.3, [2, 7, 70][seed % 3]
    found, columns = top_k.best_products(
        torch.tensor(queries).float(),
        torch.tensor(items).float(),
        k,
        lambda part: torch.tensor(barred[part]).nonzero(as_tuple=True),
    )
    for row, products in enumerate(np.where(barred, -np.inf, queries @ items.T)):
        best = [column for column in np.argsort(-products, kind="stable")[:k] if not barred[row, column]]
        assert columns[row][found[row].isfinite()].tolist() == best
