"""A score depends on its query, on what that query may see, and on the model. On nothing else, for any kind."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from tests.logs import DAY, FORECAST, START, job_over, pending, shop, with_candidates
from tests.stages import assert_same, prepare, scores

MIDNIGHT = pd.Timestamp(DAY)
SIDE_JOIN = """
    SELECT source.*, tier FROM source ASOF LEFT JOIN tiers ON source.user = tiers.user AND source."at" > tiers.since
"""


class Case:
    """A model for one kind, with summaries and a side table whose values change."""

    def __init__(self, kind, folder):
        self.kind, self.folder = kind, folder
        random = np.random.default_rng(0)
        since = START + pd.to_timedelta(random.choice(50 * 24, 300, replace=False), unit="h")
        self.tiers = pd.DataFrame(
            {"user": random.integers(40, size=300), "since": since, "tier": random.integers(3, size=300)}
        )
        self.bundle = prepare(self.job(shop())).train()

    def job(self, log, tiers=None, **more):
        (self.tiers if tiers is None else tiers).to_parquet(self.folder / "tiers.parquet")
        (self.folder / "join.sql").write_text(SIDE_JOIN)
        changes = {
            "day": {},
            "trees": {"model.name": "lightgbm", "rules": {"mine": {"value": "sum(dwell)", "over": "9 days"}}},
            "event": {"target.as_of": "event", "model.name": "fm_llama"},
            "forecast": FORECAST | {"model.blend": True},
            "candidates": with_candidates(self.folder, from_last_event="tier"),
        }[self.kind]
        side = {"events.sql": self.folder / "join.sql", "events.tables": {"tiers": self.folder / "tiers.parquet"}}
        return job_over(self.folder, log, changes | side | {"features.categorical": ["item", "tier"]} | more)

    def scores(self, log, tiers=None, **options):
        return scores(self.bundle, self.job(log, tiers), DAY, **options)


@pytest.fixture(scope="module", params=["day", "trees", "event", "forecast", "candidates"])
def case(request, tmp_path_factory):
    return Case(request.param, tmp_path_factory.mktemp(request.param))


def moment_and_rows(case, log):
    """A moment of the day, and the ids of the events that are asked about at it."""
    today = log[log["at"].dt.date == DAY]
    if case.kind == "event":
        moment = today["at"].mode()[0]
        return moment, today["id"][today["at"] == moment]
    return MIDNIGHT, today["id"] if case.kind in ("day", "trees") else today["id"][:0]


def of_rows(table, ids):
    return table[table["id"].isin(ids)].reset_index(drop=True) if len(ids) else table


@pytest.mark.parametrize("seed", [1, 2])
def test_changing_or_deleting_what_a_query_may_not_see_changes_nothing(case, seed):
    log, random = shop(seed), np.random.default_rng(seed)
    moment, ids = moment_and_rows(case, log)
    unknown, own = ~(log["known"] < moment), log["id"].isin(ids)
    changed = log.copy()
    changed.loc[unknown, "clicked"] = ~log["clicked"]
    changed.loc[unknown, "dwell"] = log["dwell"] * -7
    changed.loc[unknown & ~own, ["item", "price"]] = ["a", 77.0]
    deleted = log[~unknown | own | (random.random(len(log)) < 0.2)]
    # An event's own fields include the side table's values up to its time.
    later = case.tiers["since"] >= (MIDNIGHT + pd.Timedelta(days=1) if case.kind in ("day", "trees") else moment)
    expected = of_rows(case.scores(log), ids)
    assert_same(of_rows(case.scores(changed, case.tiers.assign(tier=case.tiers["tier"] + later)), ids), expected)
    assert_same(of_rows(case.scores(deleted, case.tiers[~later]), ids), expected)


def test_changing_what_a_query_may_see_changes_its_score(case):
    log = shop(1)
    changed = log.assign(clicked=log["clicked"] ^ (log["known"] < MIDNIGHT), dwell=log["dwell"] + 3)
    assert np.abs(case.scores(changed)["score"] - case.scores(log)["score"]).median() > 1e-4


@pytest.mark.drill_after(2)
def test_shuffling_rows_and_splitting_files_changes_nothing(case, tmp_path):
    log = shop(3)
    shuffled = log.sample(frac=1, random_state=0)
    for part in range(3):
        shuffled[part::3].to_parquet(tmp_path / f"{part}.parquet")
    assert_same(scores(case.bundle, case.job(None, **{"events.path": tmp_path}), DAY), case.scores(log))


@pytest.mark.drill_after(2)
def test_a_day_alone_equals_that_day_in_a_range(case):
    log = shop(4)
    assert_same(case.scores(log, within=(DAY - timedelta(9), DAY + timedelta(3))), case.scores(log))


@pytest.mark.drill_after(2)
def test_a_midnight_snapshot_scores_as_the_backfill_does(case):
    log = shop(5)
    unknown = ~(log["known"] < MIDNIGHT)
    snapshot = pd.concat([log[~unknown], pending(log[unknown & (log["at"].dt.date <= DAY)])])
    live, replayed, backfilled = case.scores(snapshot), case.scores(log, as_of=DAY), case.scores(log)
    assert_same(replayed, live)
    if case.kind != "event":  # whose queries do see the day's earlier outcomes
        assert_same(live, backfilled)


def test_training_ignores_row_order_and_everything_from_the_test_split_on(tmp_path):
    log = shop(messy=False)
    late = log["known"] >= pd.Timestamp("2024-04-10")
    other = log.assign(clicked=log["clicked"] ^ late, price=log["price"] + 1e6 * late).sample(frac=1, random_state=0)
    ours, theirs = (prepare(job_over(tmp_path, rows)).train() for rows in (log, other))
    assert ours.manifest == theirs.manifest
    for name, weight in ours.network.network.state_dict().items():
        assert weight.equal(theirs.network.network.state_dict()[name]), name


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
