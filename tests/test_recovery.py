"""Faults of stored files and of the registry: a run goes on, or ends with one message that gives the remedy."""

import shutil
import socket
import sqlite3
from contextlib import closing
from datetime import timedelta
from importlib import resources

import numpy as np
import pandas as pd
import pytest
from alembic import command
from alembic.config import Config

from fmpipe.pipeline import notifications
from fmpipe.pipeline.daily import daily
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.promote import promote, rollback
from fmpipe.pipeline.score import score
from fmpipe.pipeline.status import status
from fmpipe.pipeline.train import train
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.runtime.runner import Runner
from fmpipe.scoring.arrival import StillMissing
from fmpipe.scoring.score_table import day_file, read_metadata, read_rows, scored_days
from tests.trained import LOG, NEXT, WEEK

WARN = {"output.guards": "warn"}
SHIFTED = LOG.assign(item=np.where(LOG["at"].dt.date >= NEXT, "a", LOG["item"]))


def monitored_days(site):
    return set(pd.read_parquet(site.space.monitoring_table("shop"))["day"])


def flip(file, position):
    content = bytearray(file.read_bytes())
    content[position] ^= 4
    file.write_bytes(content)


def test_a_flipped_bit_never_reads_back_as_other_scores_or_measurements(operated):
    def content():
        return read_metadata(file).get("readings"), [column.to_pylist() for column in read_rows(file)]

    file = day_file(operated.table, WEEK[0])
    written, noticed = content(), 0
    for position in np.random.default_rng(0).choice(file.stat().st_size, 400, replace=False):
        flip(file, position)
        try:
            assert content() == written, position
        except Damaged:
            noticed += 1
        flip(file, position)
    assert noticed > 200


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("position", [200, -6], ids=["in a page", "in the footer"])
def test_a_damaged_day_is_a_gap_and_daily_does_the_good_days_and_monitors_before_it_fails(operated, position):
    job, bad = operated.job(), WEEK[-2]
    flip(day_file(operated.table, bad), position)
    found = status(job, operated.space)
    assert (found.gaps, str(bad) in found.warnings[0]) == ([bad], True)
    with pytest.raises(Damaged, match=f"`fmpipe score JOB --date {bad}`"):
        daily(job, operated.space, NEXT)
    assert monitored_days(operated) == {*WEEK, NEXT} - {bad}
    score(job, operated.space, bad)
    assert (daily(job, operated.space, NEXT).dates, status(job, operated.space).gaps) == ([], [])


def test_an_old_day_that_keeps_failing_stops_neither_new_days_nor_monitoring(operated):
    old = LOG["at"].dt.date == WEEK[2]
    day_file(operated.table, WEEK[2]).unlink()
    with pytest.raises(UserError, match=f"{WEEK[2]} was not published: 'price' is null"):
        daily(operated.job(WARN, LOG.assign(price=LOG["price"].mask(old))), operated.space, NEXT)
    assert NEXT in monitored_days(operated)
    for day in (day for day in (*WEEK, NEXT, NEXT + timedelta(1)) if day != WEEK[2]):
        (operated.folder / f"{day}.done").touch()
    marked = operated.job(WARN | {"schedule.marker": operated.folder / "{date}.done"})
    with pytest.raises(StillMissing, match=str(WEEK[2])):  # which is not retried
        daily(marked, operated.space, NEXT + timedelta(1))
    assert NEXT + timedelta(1) in monitored_days(operated)


@pytest.mark.drill
def test_an_alert_that_could_not_be_sent_is_sent_once_by_a_later_run(operated, hook):
    job, hook.status = operated.job(WARN | {"schedule.webhook": hook.url}, SHIFTED), 500
    assert daily(job, operated.space, NEXT).monitor.alerts
    monitor(job, operated.space)
    hook.status = 200
    for _ in range(2):
        monitor(job, operated.space)
    assert ["drift of 'item'" in message["text"] for message in hook.messages] == [False, True]


@pytest.mark.drill
def test_a_retraining_that_failed_is_tried_again(operated, monkeypatch):
    def failing(*arguments):
        raise OSError("passing")

    job = operated.job(WARN | {"monitor.retrain": True}, SHIFTED)
    with monkeypatch.context() as patch:
        patch.setattr("fmpipe.pipeline.train.train", failing)
        with pytest.raises(OSError, match="passing"):
            daily(job, operated.space, NEXT)
    assert [monitor(job, operated.space).retrain for _ in range(2)] == [True, False]
    assert operated.registry.challenger() == 4


@pytest.mark.drill
def test_an_approval_is_for_the_version_that_was_held_or_named(operated):
    job, space = operated.job({"promotion.mode": "manual"}), operated.space
    train(job, space)
    assert "--approve --version 4" in promote(job, space).reason
    train(job, space)
    assert promote(job, space, approved=True).champion == 4
    for version in (5, 1):
        promote(job, space, version=version)
    with pytest.raises(UserError, match="Versions 5, 1 await approval"):
        promote(job, space, approved=True)
    assert promote(job, space, approved=True, version=5).champion == 5


def test_a_rollback_describes_each_version_by_what_happened_to_it(operated):
    rollback(operated.job(), operated.space, reason="too bold")
    found = [version.description for version in operated.registry.versions()]
    assert found[1:] == ["The champion again, in place of version 3.", "Rolled back to version 2: too bold"]


@pytest.mark.drill
def test_a_deleted_experiment_is_restored(operated):
    client, job = operated.registry.client, operated.job()
    client.delete_experiment(client.get_experiment_by_name("shop").experiment_id)
    assert daily(job, operated.space, NEXT).monitor.days == 8
    assert train(job, operated.space).version == 4


def test_a_deleted_version_is_skipped_by_rollback_and_its_days_are_still_measured(operated):
    job, space = operated.job(), operated.space
    operated.registry.client.delete_model_version("shop", "2")
    result = monitor(job, space)
    assert (result.warnings, "log_loss" in set(pd.read_parquet(result.path)["measure"])) == ([], True)
    assert rollback(job, space).champion == 1


def test_a_deleted_champion_is_one_message_and_rollback_goes_to_the_one_before(operated):
    job, space = operated.job(), operated.space
    operated.registry.client.delete_model_version("shop", "3")
    with pytest.raises(UserError, match=r"no champion.*`fmpipe rollback JOB`"):
        daily(job, space, NEXT)
    assert (rollback(job, space).champion, daily(job, space, NEXT).version) == (2, 2)


def revision(file):
    with closing(sqlite3.connect(file)) as db:
        return db.execute("SELECT version_num FROM alembic_version").fetchone()[0]


@pytest.mark.drill
def test_a_store_of_an_older_mlflow_is_backed_up_and_migrated_and_one_of_a_newer_refused(operated):
    file, config = (
        operated.space.root / "mlflow.db",
        Config(resources.files("mlflow.store.db_migrations") / "alembic.ini"),
    )
    config.set_main_option("script_location", "mlflow.store:db_migrations")
    config.set_main_option("sqlalchemy.url", operated.registry.uri)
    newest = revision(file)
    command.downgrade(config, "-1")
    older = revision(file)
    assert train(operated.job(), operated.space).version == 4
    assert (revision(file), revision(operated.space.root / f"backups/mlflow-schema-{older}.db")) == (newest, older)
    with closing(sqlite3.connect(file)) as db, db:
        db.execute("UPDATE alembic_version SET version_num = 'later'")
    with pytest.raises(UserError, match="newer MLflow"):
        train(operated.job(), operated.space)


@pytest.mark.drill_after(1)
@pytest.mark.parametrize(
    "damage", [lambda old: b"x" * 999, lambda old: b"", lambda old: old[: len(old) // 2]], ids=range(3)
)
def test_a_damaged_registry_is_one_message_and_its_backup_restores_it(operated, damage):
    job, file = operated.job(), operated.space.root / "mlflow.db"
    file.write_bytes(damage(file.read_bytes()))
    for attempt in (status, train):
        with pytest.raises(Damaged, match=r"mlflow\.db is damaged.*copy \S+backups/mlflow\.db over it"):
            attempt(job, operated.space)
    shutil.copy(operated.space.root / "backups" / "mlflow.db", file)
    assert (rollback(job, operated.space).champion, daily(job, operated.space, NEXT).version) == (2, 2)
    assert scored_days(operated.table)[-1] == NEXT


def test_a_webhook_that_hangs_delays_the_run_briefly_and_gets_its_alert_later(operated, hook, monkeypatch):
    monkeypatch.setattr(notifications, "_SECONDS_TO_ANSWER", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        job = operated.job({"schedule.webhook": f"http://127.0.0.1:{silent.getsockname()[1]}"})
        notifications.alert(job, operated.space, Runner(), "a test", [])
    notifications.send_alerts(operated.job({"schedule.webhook": hook.url}), operated.space, Runner())
    assert [message["text"].strip() for message in hook.messages] == ["shop: a test"]
