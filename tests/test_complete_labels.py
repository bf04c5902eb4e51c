"""No label is made, tested on or monitored before it is complete, or from days whose events are missing."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from fmpipe import UserError
from fmpipe.pipeline.backtest import backtest
from fmpipe.pipeline.check import check
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from tests.logs import job_over

FIRST, LAST = pd.Timestamp("2024-01-01"), pd.Timestamp("2024-05-29")
QUICK = {
    "features": {"numeric": "price", "summaries": False},
    "model": {"name": "lr"},
    "split": {},
    "target": {"kind": "binary", "aggregate": "count(*) = 0", "horizon": "7 days", "active_within": "20 days"},
}
CLICKS = {"kind": "binary", "column": "clicked"}
FIXED = {"split": {"valid_from": "2024-04-15", "test_from": "2024-05-06"}}


def days(count):
    return pd.Timedelta(days=count)


def orders(per_day=30, seed=0):
    random = np.random.default_rng(seed)
    rows = 150 * per_day
    at = FIRST + pd.to_timedelta(np.sort(random.integers(150 * 24, size=rows)), "h")
    users, price = random.integers(6 * per_day, size=rows), random.lognormal(size=rows)
    clicked = random.logistic(size=rows) < 2 * np.log(price)
    return pd.DataFrame({"id": range(rows), "user": users, "at": at, "known": at, "price": price, "clicked": clicked})


LOG = orders()


def ahead(log, offsets, known=True):
    times = [log["at"].max() + days(offset) for offset in offsets]
    extra = log[: len(times)].assign(id=range(-len(times), 0), at=times, known=times if known else pd.NaT)
    return pd.concat([log, extra.astype(log.dtypes)])


def without(log, first, last):
    return log[~log["at"].dt.normalize().between(first, last)]


@pytest.fixture
def checked(space, tmp_path):
    return lambda log, changes=None: check(job_over(tmp_path, log, QUICK | (changes or {})), space)


@pytest.mark.drill_after(1)
@pytest.mark.parametrize(
    ("per_day", "offsets", "known"),
    [(30, [10], True), (30, [12, 31, 50], True), (30, range(1, 41), True), (30, [3] * 200, False), (2, [40], True)],
    ids=["one mistyped", "three mistyped", "a trickle", "many pending", "a sparse log"],
)
def test_rows_ahead_of_the_log_move_no_split_and_make_no_label(checked, per_day, offsets, known):
    log = orders(per_day)
    clean, found = checked(log), checked(ahead(log, offsets, known))
    # A row on the very next day shows that the last one is over, which completes one more day of labels.
    assert abs(found.test_from - clean.test_from) <= timedelta(1 in offsets)
    assert found.rows == clean.rows or 1 in offsets


def test_a_mistyped_row_before_the_log_moves_no_split(checked):
    clean, found = checked(LOG), checked(ahead(LOG, [-350]))
    assert (found.valid_from, found.test_from) == (clean.valid_from, clean.test_from)


def test_a_row_ahead_is_not_the_newest_day_and_completes_no_label_for_monitoring(space, tmp_path):
    job = job_over(tmp_path, ahead(LOG, [30]), QUICK | {"name": "ahead"})
    train(job, space)
    promote(job, space, forced_because="a test")
    assert score(job, space).dates == [LAST.date() + timedelta(1)]
    score(job, space, date(2024, 5, 21), date(2024, 5, 25))
    quality = pd.read_parquet(monitor(job, space).path).query("measure == 'log_loss'")
    assert list(quality["day"]) == [date(2024, 5, 21), date(2024, 5, 22)]


GAP = ["2024-02-10", "2024-02-19"]
IN_GAP = LOG["at"].dt.normalize().between(*GAP)


@pytest.mark.drill_after(1)
@pytest.mark.parametrize(
    "log",
    [
        without(LOG, *GAP),
        pd.concat([without(LOG, *GAP), LOG[IN_GAP][150:151]]),
        LOG.assign(known=LOG["known"].mask(IN_GAP)),
    ],
    ids=["no rows", "one row inside", "pending rows"],
)
def test_missing_days_make_no_label_just_as_a_listed_outage(checked, log):
    found, listed = checked(log, FIXED), checked(log, FIXED | {"events.outages": [GAP]})
    assert found.rows == listed.rows
    assert "No label is made from a horizon that touches them" in " ".join(found.warnings)
    assert "no events" not in " ".join(listed.warnings)


def test_a_long_gap_in_a_sparse_log_makes_no_label(checked):
    log, gap = without(orders(1, seed=3), "2024-02-01", "2024-03-10"), [["2024-02-01", "2024-03-10"]]
    assert checked(log, FIXED).rows.train <= checked(log, FIXED | {"events.outages": gap}).rows.train


@pytest.mark.drill
def test_a_closure_is_real_and_so_is_a_holiday_within_a_long_horizon(checked):
    closed = checked(without(LOG, *GAP), FIXED | {"events.closures": [GAP]})
    assert closed.rows.train > checked(without(LOG, *GAP), FIXED).rows.train
    assert closed.warnings == []
    month = {"target.horizon": "25 days", "target.active_within": "9 days"}
    holiday = without(LOG, "2024-02-12", "2024-02-12")
    assert checked(holiday, month).rows == checked(holiday, month | {"events.closures": [["2024-02-12"] * 2]}).rows


def test_default_splits_pass_over_a_gap_and_fixed_ones_name_it(checked):
    log = without(LOG, "2024-04-16", "2024-05-03")
    assert checked(log).rows.valid > 0.5 * checked(LOG).rows.valid
    with pytest.raises(UserError, match=r"valid split has no labelled rows.*2024-04-16, 2024-05-03.*events\.closures"):
        checked(log, FIXED)


@pytest.mark.drill
def test_a_backtest_has_no_label_from_missing_days(space, tmp_path):
    job = job_over(tmp_path, without(LOG, "2024-05-10", "2024-05-14"), QUICK | {"target.every": "1 day"})
    tested = set(pd.read_parquet(backtest(job, space, folds=2).predictions)["score_date"])
    assert {date(2024, 5, 3), date(2024, 5, 15)} <= tested
    assert not [day for day in tested if date(2024, 5, 3) < day < date(2024, 5, 15)]


@pytest.mark.parametrize("key", ["outages", "closures"])
def test_the_first_day_after_a_listed_closure_is_no_stray(checked, key):
    closure = [[LAST.date() + timedelta(1), LAST.date() + timedelta(65)]]
    found = checked(ahead(LOG, [66, 66]), {f"events.{key}": closure, "target": CLICKS})
    assert found.events == len(LOG) + 2
    assert found.last_day == LAST.date() + timedelta(66)


def test_rows_of_a_table_of_labels_are_tested_only_once_their_horizon_is_over(space, tmp_path):
    labels = LOG[["user", "at", "clicked"]].drop_duplicates(["user", "at"])
    labels.to_parquet(tmp_path / "labels.parquet")
    target = {"kind": "binary", "path": tmp_path / "labels.parquet", "time": "at", "column": "clicked"}
    changes = FIXED | {"name": "chargebacks", "target": target | {"horizon": "10 days"}}
    job = job_over(tmp_path, LOG, QUICK | changes | {"promotion": {"refit": True, "margin": -0.9, "min_rows": 10}})
    complete = labels["at"] + days(10) <= LAST
    assert train(job, space).rows.test == (complete & (labels["at"] >= "2024-05-06")).sum()
    assert promote(job, space).rows == (complete & (labels["at"] >= "2024-05-06")).sum()


def test_labels_on_events_wait_for_those_that_usually_come_late(checked):
    """A chargeback is known within two days, and that there is none after twelve."""
    known = LOG["at"] + pd.to_timedelta(np.where(LOG["clicked"], 2, 12), "D")
    log = LOG.assign(known=known.mask(known >= LAST + days(1)))
    found = checked(log, FIXED | {"target": CLICKS})
    assert found.rows.valid == (LOG["at"].between("2024-04-15", "2024-04-24") & (known < "2024-05-06")).sum()
    assert found.rows.test == (LOG["at"].between("2024-05-06", LAST - days(11)) & log["known"].notna()).sum()


def test_a_forecast_waits_for_events_that_usually_come_late(checked):
    log = LOG.assign(known=LOG["at"] + days(4))
    assert checked(log, FIXED).rows == checked(log, FIXED | {"target.label_delay": "4 days"}).rows
