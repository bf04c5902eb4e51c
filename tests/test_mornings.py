"""`daily` with its cache, a database and a published table, from end to end."""

import shutil
from datetime import timedelta

import pandas as pd
import pytest

import fmpipe
from fmpipe import api
from fmpipe.pipeline.daily import daily
from fmpipe.pipeline.forget import forget
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.promote import rollback
from fmpipe.pipeline.score import score
from fmpipe.registry.store import Registry
from fmpipe.runtime.errors import Denied, Fault
from fmpipe.runtime.runner import Runner
from fmpipe.scoring.score_table import day_file, read_metadata
from tests.databases import in_delta, in_postgresql
from tests.logs import DAY, job_over, pending
from tests.stages import assert_same
from tests.trained import LOG, NEXT, QUICK, WEEK

ONE_DAY = timedelta(1)


class Recording(Runner):
    def __init__(self):
        self.lines = []

    def log(self, text):
        self.lines.append(text)


@pytest.mark.drill
def test_monitoring_late_data_and_a_rollback_are_as_without_the_cache(operated):
    (folder := operated.folder / "log").mkdir()
    job, space, days = operated.job({"events.path": folder, "output.guards": "warn"}), operated.space, LOG["at"].dt.date

    def deliver(day, rows):
        rows.to_parquet(folder / f"{day}.parquet")

    def morning(day):
        result = daily(job, space, day, runner=(runner := Recording()))
        ours = pd.read_parquet(day_file(operated.table, day)), pd.read_parquet(result.monitor.path)
        shutil.copytree(space.root, again := space.root.with_name("again"), dirs_exist_ok=True)
        theirs = type(space)(again)
        score(job, theirs, day)
        assert_same(ours[0], pd.read_parquet(day_file(theirs.scores("shop"), day)))
        assert_same(ours[1], pd.read_parquet(monitor(job, theirs).path))
        return result, " ".join(runner.lines)

    deliver("0", LOG[days < WEEK[0]])
    for day in WEEK:
        deliver(day, LOG[days == day])
    deliver(NEXT, pending(LOG[days == NEXT]))
    morning(NEXT)
    deliver(NEXT, LOG[days == NEXT])
    deliver(NEXT + ONE_DAY, pending(LOG[days == NEXT + ONE_DAY]))
    result, log = morning(NEXT + ONE_DAY)
    assert (result.late, ": 2 read, 8 from the cache" in log) == ([], True)
    corrected = LOG[days == WEEK[4]].assign(known=pd.Timestamp(NEXT + ONE_DAY), clicked=True)
    deliver(NEXT + 2 * ONE_DAY, pd.concat([pending(LOG[days == NEXT + 2 * ONE_DAY]), corrected]))
    rollback(job, space, 1, None)
    result, log = morning(NEXT + 2 * ONE_DAY)
    assert (result.version, result.late, ": 1 read, 10 from the cache" in log) == (2, [], True)
    deliver(WEEK[-1], LOG[days == WEEK[-1]][1:])
    assert daily(job, space, NEXT + 2 * ONE_DAY).late[0] == WEEK[-1]


@pytest.mark.drill
def test_a_morning_fetches_once_and_a_day_that_failed_to_publish_comes_with_the_next(operated, postgres):
    keys = in_postgresql(postgres, LOG, "once") | {"output.publish": postgres.url("absent"), "promotion.shadow": True}
    operated.registry.point("challenger", 1)
    start = len(postgres.log.read_text())
    with pytest.raises(Denied):
        daily(operated.job(keys), operated.space, NEXT)
    assert day_file(operated.space.shadow("shop"), NEXT).exists()
    assert operated.space.monitoring_table("shop").exists()
    assert postgres.log.read_text()[start:].count('COPY (SELECT ("item') == 1
    job = operated.job(keys | {"output.publish": postgres.url(), "output.table": "mornings"})
    daily(job, operated.space, NEXT + ONE_DAY)
    assert '"known" >= DATE \'2024-04-2' in postgres.log.read_text()[start:]
    assert postgres.sql("SELECT count(DISTINCT score_date), max(score_date) FROM mornings") == [(9, NEXT + ONE_DAY)]
    forget(job, operated.space, ["0"])
    assert postgres.sql('SELECT min("user") FROM mornings') == [(1,)]
    assert list((operated.space.cache("shop") / "daily").iterdir()) == []


@pytest.mark.drill
def test_a_password_is_stored_nowhere_and_a_delta_version_is_recorded(space, tmp_path, postgres, capfd, monkeypatch):
    (tmp_path / "a.sql").write_text("FROM source JOIN prices USING (id)")
    keys = in_postgresql(postgres, LOG.drop(columns="price"), "unpriced") | {
        "name": "planted",
        "events.fixed": True,
        "events.sql": tmp_path / "a.sql",
    }
    keys |= {"events.tables": {"prices": in_delta(tmp_path, LOG[["id", "price"]])["events.path"]}}
    job = job_over(tmp_path, None, QUICK | keys | {"output.publish": postgres.url()})
    result = fmpipe.run(job, DAY, workspace=space.root)
    recorded = Registry(space, "planted").client.get_run(result.train.run_id).data.params
    assert recorded["data.events.tables.prices"] == "Delta version 0"
    assert "Delta version 0" in read_metadata(day_file(result.score.path, DAY))["source_versions"]
    assert postgres.sql("SELECT count(*) FROM planted_latest") == [(result.score.rows,)]
    with monkeypatch.context() as patch:
        patch.setenv("TEST_DB_PASSWORD", postgres.password + "wrong")
        with pytest.raises(Fault, match="password authentication failed"):
            api.daily(job, DAY + ONE_DAY, None, space)
    secret, files = postgres.password[:16], [file for file in space.root.rglob("*") if file.is_file()]
    assert {"prefect.db", "mlflow.db"} <= {file.name for file in files}
    assert [file for file in files if secret.encode() in file.read_bytes()] == []
    assert secret not in "".join(capfd.readouterr())
