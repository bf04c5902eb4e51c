"""No command publishes a day that is doubted, has not begun, is empty by mistake or answers another question."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import pandas as pd
import pytest

import fmpipe
from fmpipe import api
from fmpipe.pipeline.daily import daily
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.run import run
from fmpipe.pipeline.score import score
from fmpipe.pipeline.status import status
from fmpipe.pipeline.train import train
from fmpipe.scoring.score_table import day_file, scored_days
from tests.logs import FORECAST, job_over, pending
from tests.purchases import HORIZON, purchases
from tests.related import LABELS, tables
from tests.store_release import fmpipe as command
from tests.trained import LOG, NEXT, QUICK, WEEK

DAYS = LOG["at"].dt.date
TODAY, ONE_DAY = datetime.now(UTC).date(), timedelta(1)
IN_CENTS = LOG.assign(price=LOG["price"].mask(DAYS == NEXT, LOG["price"] * 100))
LAST = DAYS.max()


def published_days(site):
    with duckdb.connect(site.folder / "bi.duckdb") as db:
        return [day for (day,) in db.sql("SELECT DISTINCT score_date FROM shop ORDER BY 1").fetchall()]


def until_today(log, days_ahead=0):
    shift = pd.Timedelta(TODAY - LAST + timedelta(days_ahead))
    return log.assign(at=log["at"] + shift, known=log["known"] + shift)


def champion(job, space):
    train(job, space)
    promote(job, space, forced_because="a test")
    return job


def test_score_holds_a_doubted_day_publishes_the_others_and_releases_it_on_request(operated):
    job = operated.job({"output.publish": operated.folder / "bi.duckdb"}, IN_CENTS)
    with pytest.raises(fmpipe.UserError, match=f"Held.*scale of 'price'.*--date {NEXT} --release"):
        score(job, operated.space, WEEK[-1], NEXT)
    assert scored_days(operated.table) == published_days(operated) == WEEK
    released = score(job, operated.space, NEXT, release=True)
    assert "may be wrong" in released.warnings[-1]
    assert published_days(operated) == [*WEEK, NEXT]


def test_the_good_days_of_a_range_reach_the_database_when_one_fails_its_checks(operated):
    log = LOG.assign(price=LOG["price"].mask(DAYS == NEXT + ONE_DAY))
    job = operated.job({"output.publish": operated.folder / "bi.duckdb", "output.guards": "warn"}, log)
    with pytest.raises(fmpipe.UserError, match="'price' is null in 100%"):
        score(job, operated.space, NEXT, NEXT + ONE_DAY)
    assert published_days(operated) == [*WEEK, NEXT]


@pytest.mark.drill
def test_run_and_the_backfill_form_hold_a_doubted_day(space, tmp_path):
    from fmpipe.flows import deployed
    from fmpipe.flows.server.connection import connected

    job = champion(job_over(tmp_path, IN_CENTS, QUICK | {"name": "held"}), space)
    with pytest.raises(fmpipe.UserError, match=r"Version 2 was trained.*Held"):
        run(job, space, NEXT)
    (file := tmp_path / "job.toml").write_text(
        'name = "held"\nevents = { path = "log.parquet", entity = "user", time = "at" }\n'
        'target = { kind = "binary", column = "clicked" }'
    )
    form = {"first_day": NEXT, "job_file": str(file), "workspace": str(space.root)}
    with connected(space):
        with pytest.raises(fmpipe.UserError, match=f"'backfill' with first_day {NEXT}, release"):
            deployed.backfill(**form)
        assert scored_days(space.scores("held")) == []
        deployed.backfill(**form, release=True)
    assert scored_days(space.scores("held")) == [NEXT]


def test_without_a_date_an_export_that_is_cut_within_its_last_day_scores_the_day_before_once(operated):
    job = operated.job(log=LOG[LOG["at"] < f"{LAST} 03:00"])
    assert score(job, operated.space).dates == [LAST - ONE_DAY]
    with pytest.raises(OSError, match=f"{LAST} has not arrived"):
        score(job, operated.space)


def test_a_forecast_for_a_day_that_has_not_begun_is_refused_and_is_not_the_default(space, tmp_path):
    changes = QUICK | FORECAST | {"name": "future", "split": {}, "output.guards": "warn"}
    job = champion(job_over(tmp_path, until_today(LOG.assign(known=LOG["at"])), changes), space)
    for attempt in (
        lambda: score(job, space, TODAY, TODAY + ONE_DAY, release=True),
        lambda: daily(job, space, TODAY + ONE_DAY),
        lambda: fmpipe.run(job, TODAY + ONE_DAY, workspace=space.root),
    ):
        with pytest.raises(fmpipe.UserError, match="in the future, so its data cannot exist yet"):
            attempt()
    assert score(job, space).dates == scored_days(space.scores("future")) == [TODAY]


def test_planned_rows_are_scored_only_on_release_hide_no_dead_scheduler_and_can_be_taken_back(operated):
    log, ahead = until_today(LOG, days_ahead=2), TODAY + 2 * ONE_DAY
    planned = log["at"].dt.date >= TODAY
    job = operated.job(
        {"output.publish": operated.folder / "bi.duckdb"}, pd.concat([log[~planned], pending(log[planned])])
    )
    with pytest.raises(fmpipe.UserError, match="in the future"):
        score(job, operated.space, ahead)
    score(job, operated.space, ahead, release=True)
    found = status(job, operated.space)
    assert found.overdue
    assert f"unscore JOB --date {ahead}" in found.warnings[0]
    assert status(job, operated.space, datetime.now(UTC) + 3 * ONE_DAY - timedelta(hours=12)).overdue
    assert api.unscore(job, TODAY, ahead, operated.space).dates == [ahead]
    assert scored_days(operated.table) == published_days(operated) == WEEK


def test_unscore_says_what_it_removed_and_a_backup_does_not_bring_the_day_back(operated):
    job = operated.job({"output.publish": (file := operated.folder / "bi.duckdb")})
    daily(job, operated.space, WEEK[-1])
    backup = file.read_bytes()
    (toml := operated.folder / "job.toml").write_text(
        'name = "shop"\nevents = { path = "log.parquet" }\nfeatures.numeric = "price"\n'
        'target = { kind = "binary", column = "clicked" }\noutput.publish = "bi.duckdb"'
    )
    found = command(
        "unscore", str(toml), "--date", str(WEEK[-2]), "--until", str(NEXT), "--workspace", str(operated.space.root)
    )
    assert found["dates"] == list(map(str, WEEK[-2:]))
    assert found["published"] == f"shop in {file}"
    assert max(pd.read_parquet(operated.space.monitoring_table("shop"))["day"]) == WEEK[-3]
    file.write_bytes(backup)
    daily(job, operated.space, WEEK[-3])
    assert published_days(operated) == WEEK[:-2]


@pytest.mark.drill
def test_the_newest_day_is_scored_again_when_its_data_changes_and_older_days_stay(operated):
    daily(operated.job(log=LOG.drop(LOG[DAYS == NEXT].index[:5])), operated.space, NEXT)
    older = day_file(operated.table, WEEK[-1]).read_bytes()
    late = pd.concat([LOG, pending(LOG[WEEK[-1] == DAYS][:1].assign(id=-1))])
    again = daily(operated.job(log=late), operated.space, NEXT)
    assert again.dates == [NEXT]
    assert again.rows == (DAYS == NEXT).sum()
    assert day_file(operated.table, WEEK[-1]).read_bytes() == older
    assert daily(operated.job(), operated.space, NEXT).dates == []
    newest = day_file(operated.table, NEXT).read_bytes()
    with pytest.raises(fmpipe.UserError, match="Held"):
        daily(operated.job(log=IN_CENTS), operated.space, NEXT)
    assert day_file(operated.table, NEXT).read_bytes() == newest


@pytest.mark.drill
def test_a_forecast_does_not_wait_for_the_days_of_a_closure(space, tmp_path):
    changes = QUICK | FORECAST | {"name": "closed"}
    job, reopening = champion(job_over(tmp_path, LOG, changes), space), LAST + timedelta(11)
    closed = [[LAST + ONE_DAY, reopening - ONE_DAY]]
    for waiting in (job, job_over(tmp_path, None, changes | {"events.outages": closed})):
        with pytest.raises(OSError, match="has not arrived"):
            daily(waiting, space, reopening)
    assert daily(job_over(tmp_path, None, changes | {"events.closures": closed}), space, reopening).dates == [reopening]


@pytest.mark.drill
def test_the_newest_day_follows_a_table_that_has_no_times(space, tmp_path):
    items = tables()["items"]
    items.to_parquet(tmp_path / "items.parquet")
    related = {"items": {"path": tmp_path / "items.parquet", "on": "item", "numeric": ["weight"]}}
    job = champion(job_over(tmp_path, LOG, QUICK | {"name": "attributes", "related": related}), space)
    daily(job, space, NEXT)
    items.assign(weight=items["weight"].mask(items.index == 0, items["weight"][1])).to_parquet(
        tmp_path / "items.parquet"
    )
    assert daily(job, space, NEXT).dates == [NEXT]


@pytest.mark.drill
def test_a_day_without_its_rows_of_labels_has_not_arrived_unless_its_weekday_has_none(space, tmp_path):
    labels, file = tables(users=100)["labels"], tmp_path / "labels.parquet"
    labels = labels[labels["cutoff"].dt.day_of_week != WEEK[-1].weekday()]
    labels[labels["cutoff"].dt.date < NEXT].to_parquet(file)
    job = champion(job_over(tmp_path, LOG, QUICK | {"name": "listed", "target": LABELS | {"path": file}}), space)
    assert daily(job, space, WEEK[-1]).rows == 0
    with pytest.raises(OSError, match=f"{NEXT} has not arrived: it has far fewer.* 0 events.*in the table of labels"):
        daily(job, space, NEXT)
    unusual = labels[:3].assign(user=[1, 2, 3], cutoff=pd.Timestamp(WEEK[-1]))
    pd.concat([labels, unusual]).to_parquet(file)
    filled = daily(job, space, NEXT)
    assert filled.dates == [WEEK[-1], NEXT]
    assert filled.rows == 3 + (labels["cutoff"].dt.date == NEXT).sum()


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("change", [{"target.as_of": "event"}, {"events.timezone": "Asia/Tokyo"}], ids=str)
def test_another_question_stops_run_and_score_and_is_an_open_alert_of_daily(operated, change):
    job = operated.job(change)
    for attempt in (run, score):
        with pytest.raises(fmpipe.UserError, match=f"answers another question.*{next(iter(change))}"):
            attempt(job, operated.space, NEXT)
    assert scored_days(operated.table) == WEEK
    assert daily(job, operated.space, NEXT).dates == [NEXT]
    assert [each.column for each in status(job, operated.space).open_alerts if "question" in each.measure] == [*change]
    promote(job, operated.space, forced_because="the new question")
    assert not [each for each in monitor(job, operated.space).open_alerts if "question" in each.measure]


@pytest.mark.drill
def test_a_ranking_with_decimal_ids_is_monitored(space, tmp_path):
    log = purchases(messy=False)
    log = log.assign(**{name: [Decimal(f"{cell}.00") for cell in log[name]] for name in ("user", "product")})
    changes = {"name": "decimals", "target": HORIZON, "features": {}, "output.guards": "warn"}
    job = champion(job_over(tmp_path, log, changes), space)
    score(job, space, date(2024, 4, 12))
    assert pd.read_parquet(monitor(job, space).path).query("measure == 'recall'")["value"].item() > 0
