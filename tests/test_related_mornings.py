"""Related tables in operation: a stored model, the gate, incremental mornings, the guards, monitoring and pyfunc."""

import json
from datetime import timedelta

import duckdb
import mlflow
import pandas as pd
import pytest

from fmpipe.pipeline.daily import daily
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.registry.packaging import save_pyfunc
from fmpipe.registry.store import Registry
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.arrival import NotArrived
from fmpipe.scoring.score_table import day_file
from tests.logs import DAY, shop
from tests.related import SECTIONS, related_job, tables
from tests.stages import assert_same

LOG, FRAMES = shop(rows=1_200), tables()
KEYS = {"name": "related", "output.reasons": 2, "promotion": {"margin": -0.9, "confidence": 0}, "model.name": "fm"}


class Site:
    """Version 1 of a job with a table of labels is the champion."""

    def __init__(self, folder, space):
        self.folder, self.space = folder, space
        self.trained = train(self.job(), space)
        promote(self.job(), space, forced_because="a test")

    def job(self, frames=None, **changes):
        return related_job(self.folder, "labels", FRAMES | (frames or {}), LOG, KEYS | changes)

    def stored(self, day):
        return pd.read_parquet(day_file(self.space.scores("related"), day), partitioning=None).drop(columns="reasons")


@pytest.fixture(scope="module")
def site(tmp_path_factory, space):
    return Site(tmp_path_factory.mktemp("related"), space)


@pytest.mark.drill
def test_importance_names_the_columns_by_their_table(site):
    assert {"tickets.minutes", "tickets.(count)", "tickets.(age)", "plans.plan"} <= site.trained.importance.keys()


@pytest.mark.drill
def test_mornings_from_a_database_equal_a_whole_read_and_notice_late_and_stale_rows(site):
    def job(frames):
        with duckdb.connect(site.folder / "shop.duckdb") as db:
            for name, frame in (FRAMES | frames).items():
                db.register("frame", frame)
                db.execute(f"CREATE OR REPLACE TABLE {name} AS FROM frame")
        moved = {name: keys | {"path": site.folder / "shop.duckdb", "table": name} for name, keys in SECTIONS.items()}
        return site.job(related=moved)

    first, news = DAY - timedelta(3), FRAMES["news"]
    daily(job({}), site.space, first)
    late = pd.concat([news, news[:1].assign(at=pd.Timestamp(first - timedelta(1)))])
    result = daily(job({"news": late}), site.space, DAY)
    assert (result.late, len(result.dates)) == ([first], 3)
    table = pd.read_parquet(result.monitor.path)
    assert table["value"][table["measure"] == "labelled_rows"].tolist() == [22] * 4
    incremental = site.stored(DAY)
    score(site.job({"news": late}), site.space, DAY)
    assert_same(incremental, site.stored(DAY))
    with pytest.raises(NotArrived, match=r"far fewer events than before.*related table 'news'"):
        daily(job({"news": late[late["at"] < "2024-04-13"]}), site.space, DAY + timedelta(1))


@pytest.mark.drill
def test_a_table_that_has_lost_history_or_changed_its_unit_is_named(site):
    news = FRAMES["news"][FRAMES["news"]["at"] > "2024-04-05"]
    result = score(site.job({"news": news.assign(tone=news["tone"] * 1e4)}), site.space, DAY, release=True)
    assert "lost history: it begins on 2024-04-05" in result.warnings[-1]
    assert "scale of 'tone' seems to have changed" in result.warnings[-1]


@pytest.mark.drill
def test_the_pyfunc_model_takes_related_tables_from_their_paths_from_frames_or_from_a_parameter(site, tmp_path):
    score(site.job(), site.space, DAY)
    bundle = Registry(site.space, "related").download(1, tmp_path / "bundle")
    model, params = mlflow.pyfunc.load_model(str(save_pyfunc(bundle, tmp_path))), {"date": pd.Timestamp(DAY)}
    expected = site.stored(DAY)
    assert_same(model.predict(LOG, params).drop(columns="reasons"), expected)
    (site.folder / "plans_table.parquet").rename(tmp_path / "plans.parquet")
    (site.folder / "news_table.parquet").unlink()
    params["related"] = json.dumps({"plans": str(tmp_path / "plans.parquet")})
    assert_same(model.predict({"events": LOG, "news": FRAMES["news"]}, params).drop(columns="reasons"), expected)
    with pytest.raises(UserError, match=r"reads no table 'new'\. Did you mean 'news'"):
        model.predict({"events": LOG, "new": FRAMES["news"]}, params)


@pytest.mark.drill
def test_the_gate_compares_models_whose_labels_have_moved_and_promotes_the_refit(site, tmp_path):
    job = related_job(
        tmp_path, "labels", FRAMES, LOG, KEYS | {"promotion.refit": True, "model.blend": True}, names=["plans"]
    )
    assert train(job, site.space).learned.refit
    site.job()  # the champion finds the tables that the job no longer names where they were
    result = promote(job, site.space)
    assert result.promoted, result.reason
    assert (result.champion, set(result.metrics)) == (2, {"challenger", "champion"})
