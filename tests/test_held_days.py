"""Bad mornings: `daily` holds the day and names the cause, and whatever has a person behind it warns."""

import gzip
import os
import shutil
from datetime import timedelta

import pandas as pd
import pytest

from fmpipe.guards.memory import Memory
from fmpipe.pipeline.clean import clean
from fmpipe.pipeline.daily import daily
from fmpipe.pipeline.forget import forget
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.score import score
from fmpipe.pipeline.status import status
from fmpipe.pipeline.train import train
from fmpipe.registry.frames import FrameScorer
from fmpipe.registry.store import Registry
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.scoring.arrival import NotArrived
from fmpipe.scoring.score_table import scored_days
from fmpipe.session import Session
from fmpipe.storage.workspace import Workspace
from tests.logs import job_over
from tests.orders import BAD, JOB, KINDS, LOG, ONE_DAY, days_of, since, until, without

DAY = BAD + ONE_DAY
"""The forecast that depends on the bad file."""
BEFORE, OWN = until(LOG, BAD - ONE_DAY), LOG[days_of(LOG) == BAD]
CENTS = since(LOG, BAD, price=lambda rows: rows["price"] * 100)


class Site:
    def __init__(self, folder, webhook=None):
        self.folder, self.space, self.webhook = folder, Workspace(folder / "workspace"), webhook

    def job(self, log, last=BAD, **changes):
        changes = {key.replace("__", "."): changes[key] for key in changes} | {"schedule.webhook": self.webhook}
        log = pd.concat(log) if isinstance(log, list) else log
        return job_over(self.folder, log if log is None else until(log, last), JOB | KINDS["forecast"] | changes)

    def daily(self, log, later=0, **changes):
        return daily(self.job(log, BAD + timedelta(later), **changes), self.space, DAY + timedelta(later))

    @property
    def published(self):
        return [(day - DAY).days for day in scored_days(self.space.scores("shop")) if day >= DAY]

    @property
    def report(self):
        return self.space.report("shop", "monitoring").read_text()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("held"))
    train(job := site.job(BEFORE), site.space)
    promote(job, site.space, forced_because="a test")
    score(job, site.space, DAY - timedelta(6), DAY - ONE_DAY)
    return site


@pytest.fixture
def site(trained, tmp_path, hook):
    """A workspace that has been moved."""
    return Site(shutil.copytree(trained.folder, tmp_path / "site"), hook.url)


def test_a_held_day_is_sent_once_listed_by_status_and_the_report_and_published_once_it_is_mended(site, hook):
    with pytest.raises(UserError, match=f"Held.*{DAY}: the unit or scale of 'price'.*--date {DAY} --release") as raised:
        site.daily(CENTS)
    assert sum(str(raised.value) in message["text"] for message in hook.messages) == 1
    (held,) = status(site.job(None), site.space).held
    assert (held.day, held.table, held.column, held.outcome) == (DAY, "events", "price", "held")
    for words in (f"Not published: {DAY}.", "its typical size is", "Quality is not known yet for 6 days"):
        assert words in site.report
    assert site.daily(LOG).dates == [DAY]
    assert status(site.job(None), site.space).held == []
    assert ">mended<" in site.report


@pytest.mark.drill
def test_one_release_lets_the_next_days_pass_and_their_drift_shows_the_change(site):
    with pytest.raises(UserError, match=f"--date {DAY} --until {DAY + ONE_DAY} --release"):
        site.daily(CENTS, later=1)
    assert "may be wrong" in score(site.job(CENTS), site.space, DAY, release=True).warnings[-1]
    result = site.daily(CENTS, later=2)
    assert result.dates == [DAY + ONE_DAY, DAY + 2 * ONE_DAY]
    drift = pd.read_parquet(result.monitor.path).query("measure == 'drift' and day == @DAY").set_index("column")
    assert list(drift.index[drift["alert"]]) == ["price"]
    assert drift["value"]["price"] > 5


def test_scores_that_change_as_no_input_explains_are_held(site):
    memory = site.space.guards("shop")
    with Memory.changing(site.space, "shop") as remembered:  # so that only the scores can show it
        remembered.released.add(BAD)
    with pytest.raises(UserError, match=r"\d+% of the entities are new since .* \(in the scores\)"):
        site.daily([BEFORE, OWN.assign(user=OWN.index.astype(str))])
    assert site.published == []
    assert memory.stat().st_size < 50_000


@pytest.mark.drill
def test_with_guards_set_to_warn_daily_publishes_and_alerts_and_learns_nothing(site, hook):
    result = site.daily(CENTS, output__guards="warn")
    assert "scale of 'price'" in " ".join(result.warnings)
    assert "scale of 'price'" in hook.messages[0]["text"]
    with pytest.raises(UserError, match="Held"):
        site.daily(CENTS, later=1)
    assert site.published == [0]


@pytest.mark.drill
def test_a_thin_day_is_waited_for_and_its_marker_publishes_it_with_an_alert_but_not_a_doubled_one(site, hook, tmp_path):
    with pytest.raises(NotArrived, match="has 3 events"):
        site.daily([BEFORE, OWN[:3]])
    (tmp_path / f"{BAD}.done").touch()
    with pytest.raises(UserError, match="far more events"):
        site.daily([BEFORE, OWN, OWN], schedule__marker=tmp_path / "{date}.done")
    hook.messages.clear()
    assert site.daily([BEFORE, OWN[:3]], schedule__marker=tmp_path / "{date}.done").dates == [DAY]
    assert "has 3 events" in hook.messages[0]["text"]


def test_a_marker_that_appears_while_the_files_are_read_does_not_count(site, tmp_path, monkeypatch):
    def read_then_mark(*arguments, load=Session.load, **options):
        (tmp_path / f"{BAD}.done").touch()
        return load(*arguments, **options)

    monkeypatch.setattr(Session, "load", read_then_mark)
    with pytest.raises(NotArrived, match="no marker file"):
        site.daily([BEFORE, OWN[:-10]], schedule__marker=tmp_path / "{date}.done")


def test_a_file_that_is_being_written_has_not_arrived_and_one_that_stays_cut_off_is_refused(site, tmp_path):
    (folder := tmp_path / "log").mkdir()
    BEFORE.to_parquet(folder / "1.parquet")
    (folder / "2.parquet").write_bytes(OWN.to_parquet()[:-500])
    with pytest.raises(NotArrived, match=r"still being written.*2\.parquet"):
        site.daily(None, events__path=folder)
    os.utime(folder / "2.parquet", (0, 0))
    with pytest.raises(UserError, match=r"2\.parquet cannot be read"):
        site.daily(None, events__path=folder)


def test_a_declared_outage_is_not_held(site):
    assert score(site.job([BEFORE, OWN[:3]], events__outages=[[BAD, BAD]]), site.space, DAY).dates == [DAY]


@pytest.mark.drill
def test_a_weekday_on_which_the_shop_is_always_closed_is_not_waited_for(site):
    site.space.guards("shop").unlink()
    closed = LOG[LOG["at"].dt.day_of_week != BAD.weekday()]
    train(job := site.job(closed, BAD - ONE_DAY), site.space)
    promote(job, site.space, forced_because="a test")
    assert score(job, site.space, DAY).dates == [DAY]


def test_the_pyfunc_model_warns_of_what_differs_from_training(site, tmp_path):
    model = FrameScorer(str(Registry(site.space, "shop").download(1, tmp_path / "model")))
    with pytest.warns(UserWarning, match="scale of 'price'.* in training"):
        assert len(model(until(LOG.assign(price=LOG["price"] * 100), BAD), {"date": DAY})) > 0


@pytest.mark.drill
def test_the_memory_holds_no_key_and_follows_forget_and_retention(site):
    busiest = LOG["user"].value_counts().index[:3]
    for user in busiest:
        forget(site.job(BEFORE), site.space, [user])
    remaining = without(LOG, LOG["at"].min().date(), among=LOG["user"].isin(busiest))
    assert len(remaining) < 0.94 * len(LOG)
    assert site.daily(remaining).dates == [DAY]
    clean(site.job(None, retention__monitoring="2 days"), site.space)
    assert list(Memory.load(site.space, "shop").scores) == [DAY - ONE_DAY, DAY]
    content = gzip.decompress(site.space.guards("shop").read_bytes()).decode()
    assert not [cell for cell in (*busiest, *LOG["region"].unique()) if f'"{cell}"' in content or f":{cell}" in content]


@pytest.mark.parametrize(
    ("content", "error", "words"),
    [(gzip.compress(b'{"format_version": 2}'), UserError, "newer fmpipe"), (b"cut", Damaged, "is damaged. Remove it")],
    ids=["newer", "damaged"],
)
def test_a_memory_that_cannot_be_read_is_refused(site, content, error, words):
    site.space.guards("shop").write_bytes(content)
    with pytest.raises(error, match=words):
        score(site.job(LOG), site.space, DAY)
