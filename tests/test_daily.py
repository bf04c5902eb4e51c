"""Daily scoring and monitoring, on a log in Berlin's time zone whose test split has a day of 23 hours."""

import shutil
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import fmpipe
from fmpipe import api
from fmpipe.job.days import day_of, last_scheduled_time
from fmpipe.pipeline.daily import daily as run_daily
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.score import score
from fmpipe.pipeline.status import status
from fmpipe.pipeline.train import train
from fmpipe.registry.store import Registry
from fmpipe.scoring.arrival import NotArrived
from fmpipe.scoring.score_table import day_file, scored_days
from tests.logs import FORECAST, job_over, pending, shop

LOG = shop(users=120, rows=8_000, messy=False)
LOG[["at", "known"]] = LOG[["at", "known"]].apply(
    lambda times: times.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
)
DAYS = LOG["at"].dt.date
CHANGE = date(2024, 3, 31)
BERLIN = {
    "name": "berlin",
    "events.timezone": "Europe/Berlin",
    "split": {"valid_from": "2024-03-22", "test_from": "2024-03-28"},
    "features.summaries": False,
    "model.name": "deepfm",
}


def day(offset):
    return CHANGE + timedelta(offset)


@pytest.fixture(scope="module")
def space(space, tmp_path_factory):
    job = job_over(tmp_path_factory.mktemp("berlin"), LOG, BERLIN)
    train(job, space)
    promote(job, space)
    return space


@pytest.fixture
def daily(space, tmp_path, hook):
    shutil.rmtree(space.scores("berlin"), ignore_errors=True)
    space.monitoring_table("berlin").unlink(missing_ok=True)
    space.guards("berlin").unlink(missing_ok=True)

    def run(offset, log=LOG, changes=None, as_of=None, with_prefect=False):
        job = job_over(tmp_path, log, BERLIN | {"schedule.webhook": hook.url} | (changes or {}))
        return api.daily(job, day(offset), as_of, space) if with_prefect else run_daily(job, space, day(offset), as_of)

    return run


def test_missing_days_are_filled_in_any_order_and_their_quality_is_that_of_the_published_scores(daily, space, hook):
    assert [daily(offset).dates for offset in (-1, 2, 1)] == [[day(-1)], [day(0), day(1), day(2)], []]
    found = pd.read_parquet(day_file(space.scores("berlin"), CHANGE)).merge(LOG, on="id")
    assert sorted(found["id"]) == sorted(LOG["id"][DAYS == CHANGE])
    monitoring_table = (
        pd.read_parquet(space.monitoring_table("berlin"))
        .query("day == @CHANGE")
        .set_index(["measure", "column"])["value"]
    )
    assert monitoring_table["log_loss", ""] == pytest.approx(log_loss(found["clicked"], found["score"]))
    assert set(monitoring_table["drift"].index) == {"item", "price", "tags", "dwell"}
    assert hook.messages == []


@pytest.mark.drill
def test_a_day_before_the_log_is_not_taken_for_an_empty_one(daily, space):
    with pytest.raises(fmpipe.UserError, match="the events begin on 2024-03-01"):
        daily(-365)
    daily(-1)
    filled = daily(1, LOG[DAYS > CHANGE])
    assert (filled.dates, "2024-03-31 cannot be filled in" in " ".join(filled.warnings)) == ([day(1)], True)


@pytest.fixture
def run_log(caplog):
    """Prefect replaces the root logger's handlers when it first logs, so that must happen before the test."""
    from prefect.logging.configuration import ensure_logging_setup

    ensure_logging_setup()
    return caplog


@pytest.mark.drill
def test_data_that_has_not_arrived_is_retried_then_fails_and_a_marked_empty_day_is_written(
    daily, space, hook, tmp_path, run_log
):
    daily(-1)
    with pytest.raises(NotArrived, match="2024-04-01 has not arrived: the newest event is of 2024-03-31 23:00"):
        daily(1, LOG[DAYS <= CHANGE], {"schedule.retries": 2, "schedule.retry_seconds": 0.01}, with_prefect=True)
    assert (run_log.text.count("Retry "), [message["kind"] for message in hook.messages]) == (2, ["failure"])
    assert scored_days(space.scores("berlin")) == [day(-1), day(0)]
    assert daily(1, LOG[day(1) != DAYS], {"output.guards": "warn"}).rows == 0
    marked = {"schedule.marker": tmp_path / "{date}.done"}
    with pytest.raises(NotArrived, match="no marker file"):
        daily(2, LOG[DAYS <= CHANGE], marked)
    (tmp_path / "2024-04-02.done").touch()
    assert daily(2, LOG[DAYS <= CHANGE], marked).dates == [day(2)]


@pytest.mark.drill
def test_late_rows_are_noticed_and_redone_but_outcomes_that_come_in_time_are_not_late(daily, space):
    first = daily(0, as_of=day(0))
    assert "log_loss" not in set(pd.read_parquet(first.monitor.path)["measure"])
    assert daily(1, as_of=day(1)).late == []
    extra = pd.concat([LOG, pending(LOG[DAYS == CHANGE].head(1).assign(id=-1))])
    noticed, redone = daily(1, extra), daily(1, extra, {"schedule.redo_late": True})
    assert (noticed.late, noticed.dates, redone.dates, redone.rows) == ([CHANGE], [], [CHANGE], first.rows + 1)


@pytest.mark.drill_after(1)
@pytest.mark.parametrize(
    ("cells", "bounds", "message"),
    [
        ({"price": np.nan}, {}, "'price' is null in 100%"),
        ({"item": "new"}, {}, "'item' is unseen in 100%"),
        ({}, {"output.min_rows": 1_000}, "output.min_rows is 1,000"),
    ],
)
def test_a_failed_check_leaves_the_day_as_it_was(space, tmp_path, cells, bounds, message):
    file = day_file(score(job_over(tmp_path, LOG, BERLIN), space, CHANGE).path, CHANGE)
    before = file.read_bytes()
    with pytest.raises(fmpipe.UserError, match=message):
        score(job_over(tmp_path, LOG.assign(**cells), BERLIN | bounds), space, CHANGE, release=True)
    assert file.read_bytes() == before


@pytest.mark.drill
def test_a_users_mistake_is_not_retried(daily, hook, run_log):
    with pytest.raises(fmpipe.UserError, match="no column 'price'"):
        daily(0, LOG.drop(columns="price"), {"schedule.retries": 3, "schedule.retry_seconds": 0.01}, with_prefect=True)
    assert ("Retry " in run_log.text, "no column 'price'" in hook.messages[0]["text"]) == (False, True)


@pytest.mark.drill
def test_a_failure_goes_to_a_notification_block_too(daily, space, hook):
    from prefect.blocks.notifications import CustomWebhookNotificationBlock

    from fmpipe.flows.server.connection import connected

    with connected(space):
        block = CustomWebhookNotificationBlock(name="oncall", url=hook.url, json_data={"subject": "{{subject}}"})
        block.save("oncall")
    with pytest.raises(NotArrived):
        daily(400, changes={"schedule.notify": "custom-webhook/oncall", "schedule.webhook": None}, with_prefect=True)
    assert hook.messages == [{"subject": "berlin: daily scoring failed"}]


@pytest.mark.drill
def test_a_forecast_needs_the_day_before_and_is_measured_once_its_horizon_is_over(space, tmp_path):
    changes = BERLIN | FORECAST | {"name": "berlin-forecast", "target.every": "1 day"}
    job = job_over(tmp_path, LOG, changes)
    train(job, space)
    promote(job, space, forced_because="a test")
    job = job_over(tmp_path, LOG[DAYS <= CHANGE], changes)
    assert run_daily(job, space, day(1)).rows > 0
    with pytest.raises(NotArrived):
        run_daily(job, space, day(2))
    run_daily(job_over(tmp_path, None, changes | {"schedule.allowed_lag": "3 days"}), space, day(2))
    monitoring_table = pd.read_parquet(monitor(job_over(tmp_path, LOG, changes), space, day(4)).path)
    found = pd.read_parquet(day_file(space.scores(job.name), day(1)))
    clicked = found["user"].isin(
        LOG["user"][DAYS.between(day(1), day(3)) & LOG["clicked"] & (LOG["known"].dt.date < day(4))]
    )
    measured = monitoring_table.query("measure == 'log_loss'").set_index("day")["value"].to_dict()
    assert measured == {day(1): pytest.approx(log_loss(clicked, found["score"]))}


@pytest.mark.drill
def test_a_shift_raises_one_alert_that_names_its_column_and_starts_one_retraining(daily, space, hook):
    shifted = LOG.assign(price=LOG["price"] * np.where(day(1) <= DAYS, 8, 1))
    changes = {"monitor.retrain": True, "output.guards": "warn"}
    clean, first, again, second = (daily(offset, shifted, changes).monitor for offset in (0, 1, 1, 2))
    assert (clean.alerts, again.alerts) == ([], [])
    assert [alert.split("'")[1] for alert in first.alerts if "'" in alert] == ["price"]
    assert (first.retrain, second.retrain, Registry(space, "berlin").challenger()) == (True, False, 2)
    assert "drift of 'price'" in hook.messages[1]["text"]
    assert "<h3>Input drift</h3>" in first.report.read_text()
    assert len(Registry(space, "berlin").client.get_metric_history(first.run_id, "drift.price")) >= 3


@pytest.mark.parametrize(
    ("now", "slot", "due"),
    [
        ("2024-03-30 23:45", "2024-03-30 23:30", "2024-03-31"),
        ("2024-03-31 22:45", "2024-03-31 22:30", "2024-04-01"),
        ("2024-10-27 23:15", "2024-10-26 22:30", "2024-10-27"),
        ("2024-10-27 23:45", "2024-10-27 23:30", "2024-10-28"),
    ],
)
def test_the_day_of_a_slot_is_local_through_clock_changes(tmp_path, now, slot, due):
    job = job_over(tmp_path, None, BERLIN | {"schedule.score": "30 0 * * *"})
    found = last_scheduled_time(job, datetime.fromisoformat(now).replace(tzinfo=UTC))
    assert (f"{found.astimezone(UTC):%Y-%m-%d %H:%M}", str(day_of(job, found))) == (slot, due)


def test_scores_are_overdue_once_the_grace_after_a_slot_has_passed(daily, space, tmp_path):
    daily(0)
    job = job_over(tmp_path, None, BERLIN)
    assert [status(job, space, datetime(2024, 4, 1, hour, 30, tzinfo=UTC)).overdue for hour in (3, 4)] == [
        False,
        True,
    ]
