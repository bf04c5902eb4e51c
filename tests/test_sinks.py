"""The published table equals the Parquet table, day by day, whatever interrupts it."""

import random
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from fmpipe.pipeline.clean import clean
from fmpipe.runtime.errors import Denied, UserError
from fmpipe.scoring.published_table import publish_scores
from fmpipe.scoring.score_table import day_file, replacing, write_parts
from fmpipe.storage.workspace import Workspace
from fmpipe.warehouse.database import identifier
from tests.logs import DAY, job_over

NEXT = DAY + timedelta(1)
KEY = 'user"; --'


@dataclass
class Target:
    """A job that publishes, and another program's view of its table."""

    kind: str
    folder: object
    postgres: object

    def __post_init__(self):
        self.space, self.name = Workspace(self.folder / "workspace"), f"it's {uuid.uuid4().hex}"
        places = {"duckdb": self.folder / "bi.duckdb", "delta": self.folder / "my scores"}
        self.path = places.get(self.kind) or self.postgres.url()

    def job(self, changes=None):
        keys = {"output.publish": self.path, "output.table": f"ml.{identifier(self.name)}"}
        return job_over(self.folder, None, keys | (changes or {}))

    def score(self, day, rows=3, version=1, **more):
        table, columns = self.space.scores("shop"), {KEY: np.arange(rows), "score": np.full(rows, 0.25), **more}
        with replacing(day_file(table, day), table) as draft:
            write_parts(iter([pa.table(columns | {"model_version": np.full(rows, version)})]), draft)

    def publish(self):
        return publish_scores(self.job(), self.space)

    def sql(self, query, view=""):
        if self.kind == "delta":
            with duckdb.connect() as db:
                db.register("scores", pa.table(DeltaTable(self.path).scan()))
                return db.execute(query.format("scores")).fetchall()
        query = query.format(f"ml.{identifier(self.name + view)}")
        if self.kind == "postgresql":
            return self.postgres.sql(query)
        with duckdb.connect(self.path) as db:
            return db.execute(query).fetchall()

    def days(self, view=""):
        return self.sql("SELECT score_date, model_version, count(*) FROM {} GROUP BY 1, 2 ORDER BY 1, 2", view)


@pytest.fixture(params=["duckdb", "postgresql", "delta"])
def target(request, tmp_path, postgres):
    return Target(request.param, tmp_path, postgres)


def test_days_are_added_replaced_restored_and_removed(target):
    target.score(DAY)
    target.score(NEXT, rows=2)
    assert (target.publish(), target.publish()) == ([NEXT, DAY], [])
    target.score(DAY, rows=5, version=2)
    assert (target.publish(), target.days()) == ([DAY], [(DAY, 2, 5), (NEXT, 1, 2)])
    if target.kind == "delta":
        DeltaTable(target.path).delete()
    else:
        assert target.days("_latest") == [(NEXT, 1, 2)]
        target.sql("DELETE FROM {}")
    assert target.publish() == [NEXT, DAY]
    target.space.ledger("shop").unlink()
    target.publish()
    assert target.days() == [(DAY, 2, 5), (NEXT, 1, 2)]
    clean(target.job({"retention.scores": "1 day"}), target.space)
    assert target.days() == [(NEXT, 1, 2)]
    target.score(NEXT, rows=0)
    assert (target.publish(), target.publish(), target.days()) == ([NEXT], [], [])


def test_a_table_without_days_is_replaced_whole_and_every_type_arrives(target):
    more = {
        "at": pa.array([1_700_000_000 * 10**9], pa.timestamp("ns", "Asia/Tokyo")),
        "exact": [Decimal("12.50")],
        "big": pa.array([2**63], pa.uint64()),
        "probabilities": pa.array([[("é", 0.5)]], pa.map_(pa.string(), pa.float64())),
        "reasons": [[{"field": "item", "effect": 0.5}]],
    }
    for version in (1, 2):
        target.score(None, rows=1, version=version, **more)
        target.publish()
    assert target.days() == [(None, 2, 1)]
    assert target.sql('SELECT extract(epoch FROM "at"), exact, big, probabilities, reasons FROM {}') == [
        (1_700_000_000, Decimal("12.50"), 2**63, {"é": 0.5}, [{"field": "item", "effect": 0.5}])
    ]


def test_a_table_of_another_shape_is_refused_and_left_alone(target):
    target.score(DAY)
    target.publish()
    for changed in ({"extra": [1, 2, 3]}, {KEY: ["1", "2", "3"]}):
        target.score(DAY, version=2, **changed)
        with pytest.raises(UserError, match=r"was not published.*has the columns.*does not alter"):
            target.publish()
    assert (target.days(), len(target.sql("SELECT * FROM {}")[0])) == ([(DAY, 1, 3)], 4)


def test_earlier_days_are_published_after_a_job_has_gained_or_lost_a_column(target):
    target.score(DAY, rows=1, p90=[2.0])
    target.score(NEXT, rows=1, reasons=[[{"field": "item", "effect": 0.5}]])
    assert target.publish() == [NEXT, DAY]
    assert target.sql("SELECT reasons IS NULL FROM {} ORDER BY score_date") == [(True,), (False,)]
    assert len(target.sql("SELECT * FROM {}")[0]) == 5


def test_a_folder_or_table_that_holds_other_data_is_refused(tmp_path):
    (target := Target("delta", tmp_path, None)).score(DAY)
    target.path.mkdir()
    (target.path / "notes.txt").touch()
    with pytest.raises(UserError, match="holds files, and is no Delta table"):
        target.publish()
    write_deltalake(target.path, pa.table({"a": [1]}))
    with pytest.raises(UserError, match="no table of scores"):
        target.publish()


def test_a_missing_right_is_named(tmp_path, postgres):
    postgres.sql(f"CREATE ROLE guest LOGIN PASSWORD '{postgres.password}'")
    (target := Target("postgresql", tmp_path, postgres)).score(DAY)
    target.path = postgres.url("guest")
    with pytest.raises(Denied, match=r"permission denied.*Grant that right"):
        target.publish()


PUBLISH_FOR_GOOD = """
import pathlib, sys
from fmpipe.job import Job
from fmpipe.scoring.published_table import publish_scores
from fmpipe.storage.workspace import Workspace

job, spaces = Job.model_validate_json(sys.argv[1]), [Workspace(pathlib.Path(each)) for each in sys.argv[2:]]
while True:
    for space in spaces:
        space.ledger("shop").unlink(missing_ok=True)
        publish_scores(job, space)
    print(flush=True)
"""


@pytest.mark.parametrize("kills", [2, pytest.param(25, marks=pytest.mark.drill)])
@pytest.mark.drill_after(1)
def test_a_reader_sees_a_whole_day_once_also_after_a_kill(target, tmp_path, kills):
    draw, whole = random.Random(0), ([(DAY, 1, 20_000)], [(DAY, 2, 30_000)])
    target.score(DAY, 20_000)
    (other := Target(target.kind, tmp_path / "other", target.postgres)).score(DAY, 30_000, version=2)
    command = [
        sys.executable,
        "-c",
        PUBLISH_FOR_GOOD,
        target.job().model_dump_json(),
        target.space.root,
        other.space.root,
    ]
    for _ in range(kills):
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            try:
                assert writer.stdout.readline()
                end = time.monotonic() + draw.random() * 0.6
                while time.monotonic() < end:  # a DuckDB file has no reader beside its writer
                    assert target.kind == "duckdb" or target.days() in whole
            finally:
                writer.kill()
        assert target.days() in whole


@pytest.mark.parametrize("first", [0, 1])
def test_a_table_takes_the_reasons_of_older_and_newer_models(target, first):
    reasons = [{"field": "item", "effect": 0.5}, {"field": "item", "effect": 0.5, "value": "a", "text": "item is a"}]
    for day, reason in ((DAY, reasons[first]), (NEXT, reasons[1 - first])):
        target.score(day, rows=1, reasons=[[reason]])
        assert target.publish() == [day]
    assert [row[0]["field"] for (row,) in target.sql("SELECT reasons FROM {}")] == ["item", "item"]
    assert len(pq.read_table(target.space.scores("shop"))) == 2
