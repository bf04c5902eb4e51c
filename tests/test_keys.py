"""Keys that are written in two ways or have lost digits, and labels that repeat."""

import uuid
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from fmpipe.pipeline.score import score
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.holds import Held
from tests.exports import LOG, assert_alike, csv, read
from tests.jobs import day_inputs, untrained
from tests.logs import ITEMS, with_candidates
from tests.related import related_job, tables
from tests.stages import prepare
from tests.trained import LOG as TRAINED
from tests.trained import NEXT

MANY = LOG.assign(user=LOG["id"] % 60)
LATE = MANY["id"] >= 200
UUIDS = MANY["user"].map(lambda n: uuid.uuid5(uuid.NAMESPACE_OID, str(n)))
LONG = pd.Series(np.random.default_rng(0).integers(10**18, 9 * 10**18, 60)[MANY["user"]])
RESPELLED = {
    "case": UUIDS.astype(str).mask(LATE, UUIDS.astype(str).str.upper()),
    "zeros": MANY["user"].astype(str).mask(LATE, MANY["user"].map("{:04}".format)),
    "dashes": UUIDS.astype(str).mask(LATE, UUIDS.map(lambda each: each.hex)),
}
ROUNDED = {
    "scientific": LONG.astype(str).mask(LATE, LONG.map("{:.5E}".format)),
    "fifteen digits": LONG // 10_000 * 10_000,
    "through a float": LONG.astype(float).astype(int),
    "one file through a float": LONG.mask(LATE, LONG.astype(float).astype(int)),
}


@pytest.mark.drill_after(2)
@pytest.mark.parametrize("way", [*RESPELLED, *ROUNDED])
def test_unclear_entities_are_refused_with_the_key_that_settles_it(tmp_path, way):
    log = csv(MANY.assign(user=(RESPELLED | ROUNDED)[way]))
    cause = "written in two ways" if way in RESPELLED else "lost their last digits"
    with pytest.raises(UserError, match=f"events.entity: (?=.*'user')(?=.*{cause}).*events.exact_keys = true"):
        read(tmp_path, log)
    assert len(read(tmp_path, log, {"events.exact_keys": True}).rows) == len(LOG)


@pytest.mark.parametrize("keys", [LONG, 10**17 + MANY["id"], "a+" + UUIDS.astype(str)])
def test_long_keys_that_are_whole_pass(tmp_path, keys):
    assert read(tmp_path, csv(MANY.assign(user=keys))).log.entities == keys.nunique()


def test_each_part_of_a_key_counts_and_one_pair_may_be_chance(tmp_path):
    def respelled(count):
        log = MANY.assign(user=np.where(LATE & (MANY["user"] < count), "U", "u") + MANY["user"].astype(str))
        return read(tmp_path, csv(log), {"events.entity": ["item", "user"]})

    assert "two ways" in respelled(1).log.warnings[0]
    with pytest.raises(UserError, match="'U0' and 'u0'"):
        respelled(2)


def test_a_morning_with_more_than_a_few_respelled_keys_is_held_until_it_is_released(operated):
    def job(count):
        users = TRAINED["user"].astype(str)
        return operated.job(log=TRAINED.assign(user=users.mask(chosen & (TRAINED["user"] >= 100 - count), "0" + users)))

    chosen = ~TRAINED.duplicated("user") & TRAINED.duplicated("user", keep=False)
    with pytest.raises(Held, match="8 keys of 'user' are written in two ways"):
        score(job(8), operated.space, NEXT)
    score(job(8), operated.space, NEXT, release=True)
    assert score(job(12), operated.space, NEXT + timedelta(1)).rows


@pytest.mark.drill_after(1)
@pytest.mark.parametrize(
    ("table", "column", "key"),
    [("plans", "user", "related.plans"), ("news", "maker", "related.news"), ("labels", "user", "target")],
)
def test_a_table_that_writes_some_keys_in_another_way_is_refused(tmp_path, table, column, key):
    frames = tables()
    frames[table][column] = frames[table][column].astype(str).replace({"4": "004", "x": "X"})
    with pytest.raises(UserError, match=f"{key}: keys are written in two ways.*{table}_table.parquet"):
        prepare(related_job(tmp_path, "labels", frames))


def test_candidates_that_the_log_writes_in_another_way_are_refused(tmp_path):
    job = related_job(tmp_path, "candidates", names=[])
    bundle = untrained(prepare(job).dataset)
    with_candidates(tmp_path, ITEMS.assign(item=list("abcdEf")))
    with pytest.raises(UserError, match=r"candidates.path: .*'E' and 'e'"):
        day_inputs(bundle, job)


@pytest.mark.drill
def test_labels_count_once_per_entity_and_cutoff_and_may_not_conflict(tmp_path):
    def rows(labels, **target):
        changes = {f"target.{key}": value for key, value in target.items()}
        return prepare(related_job(tmp_path, "labels", tables() | {"labels": labels}, None, changes, [])).dataset.rows

    labels = tables()["labels"]
    stray, pending = labels[:1].assign(cutoff=pd.Timestamp("2042-03-05")), labels[::4].assign(lapsed=pd.NA)
    assert rows(pd.concat([pending, labels, labels[::3], stray]).astype({"lapsed": "boolean"})) == rows(labels)
    opposed = pd.concat([labels, labels[::3].assign(lapsed=~labels["lapsed"])])
    with pytest.raises(UserError, match="several rows with different 'lapsed' for one entity and cutoff"):
        rows(opposed)
    assert rows(opposed.assign(share=0.5), weight="share").train > rows(labels).train


def test_postgresql_numeric_ids_keep_all_their_digits(tmp_path, postgres):
    log = LOG.assign(user=10**19 + 1 + LOG["user"].astype(object))
    postgres.store("long_ids", log.astype({"user": str}))
    postgres.sql('ALTER TABLE long_ids ALTER "user" TYPE numeric USING "user"::numeric, ALTER price TYPE numeric')
    in_database = {"events.path": postgres.url(), "events.table": "long_ids"}
    assert_alike(read(tmp_path, "", in_database), read(tmp_path, csv(log)))
    postgres.sql("CREATE EXTENSION IF NOT EXISTS citext")
    postgres.sql(
        """ALTER TABLE long_ids ALTER "user" TYPE citext USING CASE WHEN id < 9 THEN 'A' ELSE 'a' END || id % 2"""
    )
    with pytest.raises(UserError, match="'A0' and 'a0'"):
        read(tmp_path, "", in_database)
