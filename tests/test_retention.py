"""`fmpipe clean` and `fmpipe forget`."""

import shutil
from datetime import UTC, datetime, timedelta

import pandas as pd
import pyarrow.parquet as pq
import pytest

from fmpipe.pipeline import clean as cleaning
from fmpipe.pipeline.clean import clean
from fmpipe.pipeline.daily import daily
from fmpipe.pipeline.forget import forget
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.promote import promote, rollback
from fmpipe.pipeline.score import score
from fmpipe.pipeline.status import status
from fmpipe.pipeline.train import train
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.scoring.score_table import day_file, read_metadata, scored_days
from tests.trained import LOG, NEXT, WEEK

STRICT = {"scores": "3 days", "shadow": "1 day", "monitoring": "5 days", "versions": 0, "rollbacks": 1}


def stored(site):
    files = {file for file in site.space.root.rglob("*") if file.is_file() and file.parent.name != "locks"}
    return files, [int(each.version) for each in site.registry.versions()]


def test_by_default_and_in_a_dry_run_nothing_is_removed(operated):
    before = stored(operated)
    assert not any(clean(operated.job(), operated.space).model_dump().values())
    planned = clean(operated.job({"retention": STRICT}), operated.space, dry_run=True)
    assert (planned.scores, planned.versions, stored(operated)) == (WEEK[:4], [1], before)


@pytest.mark.drill
def test_daily_removes_old_days_and_does_not_fill_them_again(operated):
    shutil.copytree(operated.table, operated.space.shadow("shop"))
    job = operated.job({"retention": STRICT | {"versions": None}})
    monitor(job, operated.space)
    assert daily(job, operated.space, NEXT).clean.scores == WEEK[:5]
    assert (scored_days(operated.table), scored_days(operated.space.shadow("shop"))) == ([*WEEK[5:], NEXT], [])
    assert min(pd.read_parquet(operated.space.monitoring_table("shop"))["day"]) == WEEK[3]
    score(job, operated.space, WEEK[0])
    assert (status(job, operated.space).gaps, daily(job, operated.space, NEXT).dates) == ([], [])


@pytest.mark.drill
def test_what_the_champion_the_challenger_an_approval_or_a_rollback_needs_stays(operated):
    job, space = operated.job({"promotion.refit": True}), operated.space
    assert promote(job, space, version=train(job, space).version).champion == 4
    manual = operated.job({"promotion.mode": "manual"})
    promote(manual, space, version=train(manual, space).version)
    unneeded, _ = (train(job, space) for _ in range(2))
    assert clean(operated.job({"retention.versions": 0}), space, dry_run=True).versions == [6]
    assert clean(operated.job({"retention": STRICT}), space).versions == [1, 2, 6]
    files, versions = stored(operated)
    assert versions == [3, 4, 5, 7]
    assert not [file for file in files if unneeded.run_id in str(file) or file == unneeded.report]
    assert (rollback(job, space).champion, score(job, space, NEXT).version) == (3, 3)


def test_old_runs_and_logs_go_but_not_the_run_of_a_version_or_of_a_user(operated, monkeypatch):
    job, client = operated.job({"retention": {"runs": "1 day", "logs": "1 day"}}), operated.registry.client
    own, first = client.create_run("1"), monitor(job, operated.space)
    client.set_terminated(own.info.run_id)
    (log := operated.space.folder("logs") / "mlflow.log").write_text("old")
    assert not any(clean(job, operated.space).model_dump().values())
    monkeypatch.setattr(cleaning, "_ago", lambda duration: datetime.now(UTC) + timedelta(1))
    result = clean(job, operated.space)
    assert (result.mlflow_runs, result.logs, log.read_text()) == ([first.run_id], [log], "")
    assert len(client.get_metric_history(monitor(job, operated.space).run_id, "rows")) == len(WEEK)


def test_forget_removes_an_entity_everywhere_and_nothing_else(operated):
    shutil.copytree(operated.table, operated.space.shadow("shop"))
    files = [day_file(table, day) for table in (operated.table, operated.space.shadow("shop")) for day in WEEK]
    before = [(pd.read_parquet(file), read_metadata(file), pq.read_schema(file)) for file in files]
    assert list(operated.space.cache("shop").rglob("*.npy"))
    result = forget(operated.job(), operated.space, [" 1.0"])
    for file, (rows, metadata, schema) in zip(files, before, strict=True):
        assert pd.read_parquet(file).equals(rows[rows["user"] != 1].reset_index(drop=True))
        gone = {"rule_sample", "checksum"} if (rows["user"] == 1).any() else set()
        after = read_metadata(file)
        assert {key for key in metadata if after.get(key) != metadata[key]} == gone
        assert (after.keys() <= metadata.keys(), pq.read_schema(file)) == (True, schema)
    assert result.rows == sum((rows["user"] == 1).sum() for rows, *_ in before) > 0
    assert (result.versions, "still in the log" in result.warnings[0]) == ([1, 2, 3], True)
    assert not list(operated.space.cache("shop").rglob("*.npy"))
    assert daily(operated.job(), operated.space, WEEK[-1]).late == []


@pytest.mark.drill
def test_forget_lists_only_the_versions_that_were_trained_while_the_entity_was_in_the_log(operated):
    newcomer = LOG[:1].assign(id=-1, user=777, at=pd.Timestamp("2024-04-25"), known=pd.Timestamp("2024-04-25"))
    train(job := operated.job(log=pd.concat([LOG, newcomer])), operated.space)
    assert forget(job, operated.space, ["777"]).versions == [4]
    assert forget(operated.job(log=LOG), operated.space, ["777"]).versions == [1, 2, 3, 4]


def test_forget_names_a_file_that_it_could_not_search_and_refuses_a_partial_key(operated):
    day_file(operated.table, WEEK[0]).write_bytes(b"x")
    with pytest.raises(Damaged, match=f"{WEEK[0]}/scores.parquet was not searched"):
        forget(operated.job(), operated.space, ["0"])
    assert 0 not in set(pd.read_parquet(day_file(operated.table, WEEK[1]))["user"])
    with pytest.raises(UserError, match="in order: user, item"):
        forget(operated.job({"events.entity": ["user", "item"]}), operated.space, ["0"])
