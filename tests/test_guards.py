"""Bad mornings: `daily` holds the day and names the cause, and whatever has a person behind it warns."""

import os
import shutil
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from fmpipe.pipeline.daily import daily
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.registry.frames import FrameScorer
from fmpipe.registry.store import Registry
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.arrival import NotArrived
from fmpipe.scoring.score_table import day_file, scored_days
from fmpipe.session import Session
from tests.logs import job_over
from tests.stages import scorer_for

FIRST, BAD = date(2025, 1, 1), date(2025, 4, 24)
"""The log's first day, and the Thursday whose file is bad."""
ONE_DAY = timedelta(1)
JOB = {
    "events.id": None,
    "events.known_at": None,
    "features": {"categorical": "item", "numeric": "price"},
    "split": {"valid_from": "2025-03-20", "test_from": "2025-04-05"},
    "model.name": "deepfm",
}
KINDS = {
    "event": {"target": {"kind": "binary", "column": "clicked"}},
    "forecast": {"target": {"kind": "binary", "aggregate": "count(*) = 0", "horizon": "7 days"}},
}


def orders(seed=0, per_day=200):
    """A log with quiet weekends, days that differ by about a tenth, and customers who keep arriving."""
    random, days = np.random.default_rng(seed), pd.date_range(FIRST, BAD + 3 * ONE_DAY)
    counts = random.poisson(per_day * np.where(days.day_of_week < 5, 1, 0.4) * random.lognormal(0, 0.08, len(days)))
    at = days.repeat(counts) + pd.to_timedelta(random.integers(86_400, size=counts.sum()), "s")
    users = ((400 + 3 * (at - days[0]).days) * random.random(len(at)) ** 2).astype(int)
    price = random.lognormal(3, 1, len(at)).round(2)
    items, clicked = random.choice(list("abc"), len(at)), random.logistic(size=len(at)) < np.log(price) - 3
    return pd.DataFrame({"user": [f"c{n}" for n in users], "at": at, "item": items, "price": price, "clicked": clicked})


LOG = orders()
DAYS = LOG["at"].dt.date
BEFORE, OWN, AFTER = LOG[DAYS < BAD], LOG[DAYS == BAD], LOG[DAYS > BAD]
USUAL = r"Thursday usually has about \d{3}"
MORNINGS = {
    "three rows": ([BEFORE, OWN[:3]], NotArrived, f"far fewer events.* has 3 events.*{USUAL}"),
    "half a file": ([BEFORE, OWN[::2]], NotArrived, f"far fewer events.* has {len(OWN[::2])} events.*{USUAL}"),
    "a file twice": ([BEFORE, OWN, OWN], UserError, f"far more events.* has {2 * len(OWN)} events.*are duplicates"),
    "only the next file": ([BEFORE, AFTER], NotArrived, "has 0 events"),
    "prefixed ids": ([BEFORE, OWN.assign(user="eu-" + OWN["user"])], UserError, "far more new entities"),
    "a cut log": ([BEFORE[BEFORE["at"] >= "2025-03-26"], OWN], UserError, "lost history: it begins on 2025-03-26"),
    "cents": ([BEFORE, OWN.assign(price=OWN["price"] * 100)], UserError, "unit or scale of 'price'"),
    "all in cents": ([LOG.assign(price=LOG["price"] * 100)], UserError, "scale of 'price'.*in training"),
}


class Site:
    """A job with a champion that has scored the day before the one which depends on the bad file."""

    def __init__(self, kind, space, folder):
        self.changes, self.space, self.folder = JOB | KINDS[kind] | {"name": f"guarded-{kind}"}, space, folder
        self.day, self.table = BAD + ONE_DAY * (kind == "forecast"), space.scores(f"guarded-{kind}")
        train(job := self.job(BEFORE), space)
        promote(job, space, forced_because="a test")
        self.bundle = Registry(space, job.name).download(1, folder)

    def job(self, log, **changes):
        log = pd.concat(log) if isinstance(log, list) else log
        return job_over(self.folder, log, self.changes | {key.replace("__", "."): changes[key] for key in changes})

    def daily(self, log, later=0, **changes):
        return daily(self.job(log, **changes), self.space, self.day + ONE_DAY * later)

    @property
    def published(self):
        return [(day - self.day).days for day in scored_days(self.table)]


@pytest.fixture(scope="module", params=KINDS)
def trained(request, space, tmp_path_factory):
    site = Site(request.param, space, tmp_path_factory.mktemp("guards"))
    score(site.job(BEFORE), space, site.day - ONE_DAY)
    return site


@pytest.fixture
def site(trained, hook):
    trained.changes["schedule.webhook"] = hook.url
    yield trained
    for day in scored_days(trained.table)[1:]:
        shutil.rmtree(day_file(trained.table, day).parent)
    trained.space.monitoring_table(trained.changes["name"]).unlink(missing_ok=True)


@pytest.mark.parametrize("morning", MORNINGS)
def test_daily_holds_a_bad_morning_and_sends_its_cause_once(site, hook, morning):
    log, error, cause = MORNINGS[morning]
    with pytest.raises(error, match=f"{site.day}.*{cause}") as raised:
        site.daily(log)
    assert site.published == [-1]
    assert sum(str(raised.value) in message["text"] for message in hook.messages) == 1


def test_a_held_day_is_published_once_its_file_is_mended(site, hook):
    with pytest.raises(UserError):
        site.daily(MORNINGS["cents"][0])
    hook.messages.clear()
    mended = site.daily([BEFORE, OWN])
    assert (mended.dates, mended.warnings, hook.messages) == ([site.day], [], [])


def test_score_releases_a_held_day_with_a_warning_and_daily_then_leaves_it_alone(site):
    log = [BEFORE, OWN, OWN, AFTER]
    assert "far more events" in " ".join(score(site.job(log), site.space, site.day, release=True).warnings)
    assert site.daily(log, later=1).dates == [site.day + ONE_DAY]


def test_with_guards_set_to_warn_daily_publishes_and_alerts(site, hook):
    result = site.daily(MORNINGS["prefixed ids"][0], output__guards="warn")
    assert (result.dates, "new entities" in " ".join(result.warnings)) == ([site.day], True)
    assert (hook.messages[0]["kind"], "new entities" in hook.messages[0]["text"]) == ("alert", True)


def test_the_days_after_a_change_of_ids_are_held_too(site):
    later = pd.concat([OWN, AFTER])
    with pytest.raises(UserError, match="new entities"):
        site.daily([BEFORE, later.assign(user="eu-" + later["user"])], later=3)
    assert site.published == [-1]


def test_a_marker_publishes_a_thin_day_with_an_alert_but_not_a_doubled_one(site, hook, tmp_path):
    (tmp_path / f"{BAD}.done").touch()
    with pytest.raises(UserError, match="far more events"):
        site.daily([BEFORE, OWN, OWN], schedule__marker=tmp_path / "{date}.done")
    assert site.daily([BEFORE, OWN[:3]], schedule__marker=tmp_path / "{date}.done").dates == [site.day]
    assert any("has 3 events" in message["text"] for message in hook.messages)


def test_a_marker_that_appears_while_the_files_are_read_does_not_count(site, tmp_path, monkeypatch):
    def read_then_mark(*arguments, load=Session.load):
        (tmp_path / f"{BAD}.done").touch()
        return load(*arguments)

    monkeypatch.setattr(Session, "load", read_then_mark)
    with pytest.raises(NotArrived, match="no marker file"):
        site.daily([BEFORE, OWN[:-10]], schedule__marker=tmp_path / "{date}.done")


def test_a_file_that_is_being_written_has_not_arrived_and_one_that_stays_cut_off_is_refused(site, tmp_path):
    BEFORE.to_parquet(tmp_path / "1.parquet")
    (tmp_path / "2.parquet").write_bytes(OWN.to_parquet()[:-500])
    with pytest.raises(NotArrived, match=r"still being written.*2\.parquet"):
        site.daily(None, events__path=tmp_path)
    os.utime(tmp_path / "2.parquet", (0, 0))
    with pytest.raises(UserError, match=r"2\.parquet cannot be read"):
        site.daily(None, events__path=tmp_path)


def test_a_declared_outage_is_not_held(site):
    assert site.daily([BEFORE, OWN[:3]], events__outages=[[BAD, BAD]]).dates == [site.day]


@pytest.mark.parametrize("morning", ["a cut log", "cents"])
def test_the_pyfunc_model_warns(site, morning):
    log, _, cause = MORNINGS[morning]
    with pytest.warns(UserWarning, match=cause):
        assert len(FrameScorer(str(site.bundle))(pd.concat(log), {"date": site.day})) > 0


@pytest.mark.parametrize(("seed", "per_day"), [(1, 5), (2, 30), (3, 200), (4, 2_000)])
def test_no_ordinary_day_is_doubted_at_any_volume(site, seed, per_day):
    days = [BAD - ONE_DAY * back for back in range(60)]
    guards = scorer_for(FrameScorer(str(site.bundle)).bundle, site.job(orders(seed, per_day)), days[-1]).guards
    assert {day: doubts for day in days if (doubts := guards.doubts(day))} == {}


def test_a_weekday_on_which_the_shop_is_always_closed_is_not_waited_for(site):
    result = site.daily(LOG[(DAYS < BAD) & (LOG["at"].dt.day_of_week != BAD.weekday())], schedule__late_days=0)
    assert result.dates == [site.day]
