"""A forgotten entity is gone from every table and stays gone, and no reason names another entity."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fmpipe.pipeline.daily import daily
from fmpipe.pipeline.forget import forget
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.scoring.score_table import day_file, read_metadata, read_rows, replacing, write_parts
from fmpipe.storage.workspace import Workspace
from tests.logs import DAY, FORECAST, job_over, shop
from tests.related import LABELS, tables
from tests.trained import NEXT, QUICK, WEEK

GONE = "customer-0-secret"


def named(log):
    return log.assign(user=[f"customer-{user}-secret" for user in log["user"]])


LOG = named(shop(messy=False))


def champion(folder, log, changes):
    job, space = job_over(folder, log, QUICK | changes), Workspace(folder / "workspace")
    train(job, space)
    promote(job, space, forced_because="a test")
    return job, space


@pytest.mark.drill
def test_the_key_leaves_the_duckdb_files_bytes_and_stays_out_after_a_restore_and_new_labels(tmp_path):
    named(tables()["labels"]).to_parquet(labels := tmp_path / "labels.parquet")
    file = tmp_path / "bi.duckdb"
    job, space = champion(tmp_path, LOG, {"target": LABELS | {"path": labels}, "output.publish": file})
    score(job, space, WEEK[0], WEEK[-1])
    with duckdb.connect(file) as db:
        db.execute("CREATE TABLE notes AS SELECT 'mine' AS note; CREATE VIEW high AS FROM shop_latest WHERE score > 0")
        db.execute("SET force_compression = 'uncompressed'; INSERT INTO shop FROM shop WHERE user = ?", [GONE])
    backup = file.read_bytes()
    assert GONE.encode() in backup
    day_file(space.scores("shop"), WEEK[0]).unlink()  # so that only the published table has this day

    def assert_gone():
        with duckdb.connect(file) as db:
            assert db.execute("SELECT count(*) FROM shop WHERE user = ?", [GONE]).fetchall() == [(0,)]
            assert db.execute("SELECT count(DISTINCT score_date) FROM shop").fetchall()[0][0] >= len(WEEK)
            assert db.sql("SELECT DISTINCT note FROM notes, high").fetchall() == [("mine",)]
        assert GONE.encode() not in file.read_bytes()
        assert GONE not in set(pd.read_parquet(space.scores("shop"))["user"])

    forget(job, space, [GONE])
    assert_gone()
    assert GONE not in (space.root / "forgotten/shop.json").read_text()
    file.write_bytes(backup)
    assert daily(job, space, NEXT).rows == len(set(tables()["labels"]["user"])) - 1
    assert_gone()


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("changes", [{}, FORECAST], ids=["event", "forecast"])
def test_a_forgotten_entity_that_is_still_in_the_log_is_neither_scored_nor_trained_on(tmp_path, changes):
    job, space = champion(tmp_path, LOG, changes)
    before, trained = pd.read_parquet(day_file(score(job, space, DAY).path, DAY)), train(job, space)
    forget(job, space, [GONE])
    after = pd.read_parquet(day_file(score(job, space, DAY).path, DAY))
    assert len(after) < len(before)
    pd.testing.assert_frame_equal(after, before[before["user"] != GONE].reset_index(drop=True), atol=1e-5)
    assert train(job, space).rows.train < trained.rows.train


def test_reasons_quote_common_values_and_their_own_and_none_of_another_entity(tmp_path):
    referrer = np.random.default_rng(0).choice(sorted(set(LOG["user"]))[:4], len(LOG))
    log = LOG.assign(email="mail@" + LOG["user"], referrer=referrer)
    features = {"categorical": ["user", "email", "referrer", "item"]}
    job, space = champion(
        tmp_path, log, FORECAST | {"features": features, "features.summaries": True, "output.reasons": 20}
    )
    rows = pd.read_parquet(day_file(score(job, space, DAY).path, DAY)).explode("reasons")
    told = [
        f"{reason['value']} {reason['text']}".replace(user, "own") for user, reason in rows[["user", "reasons"]].values
    ]
    assert not [text for text in told if "secret" in text]
    assert any("email is mail@own" in text for text in told)
    assert any("item is" in text and "typical is" in text for text in told)


@pytest.mark.drill
def test_forget_takes_the_entity_out_of_reasons_that_an_earlier_release_wrote(tmp_path):
    log = LOG.assign(email="mail@" + LOG["user"])
    job, space = champion(tmp_path, log, FORECAST | {"features": {"categorical": ["email", "item"]}})
    file = day_file(score(job, space, DAY).path, DAY)
    texts = {
        "user": f"user is x; typical is {GONE}",
        "email": f"email is mail@x; typical is mail@{GONE}",
        "friend": f"friend is {GONE}",
        "item": "item is a; typical is b",
    }
    reasons = [{"field": name, "effect": 0.5, "value": text.split()[2], "text": text} for name, text in texts.items()]
    rows, metadata = read_rows(file), read_metadata(file)
    with replacing(file, file.parent.parent) as draft:
        write_parts(iter([rows.append_column("reasons", pa.array([reasons] * len(rows)))]), draft, lambda: metadata)
    forget(job, space, [GONE])
    (left,) = {tuple((each["value"], each["text"]) for each in own) for own in pd.read_parquet(file)["reasons"]}
    assert "secret" not in str(left)
    assert [text for _, text in left] == ["user is x", "email is mail@x", "the value of friend", texts["item"]]
