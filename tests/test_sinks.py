"""The published table equals the Parquet table, day by day, whatever interrupts it."""

import json
import random
import re
import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from fmpipe.pipeline.clean import clean
from fmpipe.runtime.errors import Denied, Fault, UserError
from fmpipe.scoring.published_table import publish_scores
from fmpipe.scoring.score_table import day_file, replacing, write_parts
from fmpipe.storage.locations import DatabaseUrl, locate_data
from fmpipe.storage.workspace import Workspace
from fmpipe.tables.databases import adbc
from fmpipe.tables.databases.dialects import WAREHOUSES
from fmpipe.tables.sinks.opening import open_sink
from fmpipe.tables.warehouse import identifier
from tests.logs import DAY, job_over

NEXT = DAY + timedelta(1)
REASON = [[{"field": "item", "effect": 0.5}]]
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
        places |= {"sqlite": f"sqlite://{self.folder}/bi.sqlite", "adbc": "duckdb://bi.duckdb"}
        self.schema = "ml." if self.kind in ("duckdb", "postgresql") else ""
        self.path = places.get(self.kind) or self.postgres.url()

    def job(self, changes=None):
        keys = {"output.publish": self.path, "output.table": self.schema + identifier(self.name)}
        return job_over(self.folder, None, keys | (changes or {}))

    def score(self, day, rows=3, version=1, **more):
        table, columns = self.space.scores("shop"), {KEY: np.arange(rows), "score": np.full(rows, 0.25), **more}
        columns = {name: cells for name, cells in columns.items() if cells is not None}
        with replacing(day_file(table, day), table) as draft:
            write_parts(iter([pa.table(columns | {"model_version": np.full(rows, version)})]), draft)

    def publish(self):
        return publish_scores(self.job(), self.space)

    def sql(self, query, view=""):
        if self.kind == "delta":
            with duckdb.connect() as db:
                db.register("scores", pa.table(DeltaTable(self.path).scan()))
                return db.execute(query.format("scores")).fetchall()
        query = query.format(self.schema + identifier(self.name + view))
        if self.kind == "postgresql":
            return self.postgres.sql(query)
        if self.kind == "sqlite":
            with closing(sqlite3.connect(self.folder / "bi.sqlite", detect_types=sqlite3.PARSE_COLNAMES)) as db, db:
                return db.execute(query.replace("SELECT score_date", 'SELECT score_date AS "d [date]"')).fetchall()
        with duckdb.connect(self.folder / "duckdb:/bi.duckdb" if self.kind == "adbc" else self.path) as db:
            return db.execute(query).fetchall()

    def days(self, view=""):
        return self.sql("SELECT score_date, model_version, count(*) FROM {} GROUP BY 1, 2 ORDER BY 1, 2", view)


@pytest.fixture(params=["duckdb", "postgresql", "delta"])
def target(request, tmp_path, postgres, monkeypatch):
    (tmp_path / "duckdb:").mkdir()  # DuckDB's ADBC driver takes the whole URL for a relative path
    monkeypatch.chdir(tmp_path)
    return Target(request.param, tmp_path, postgres)


GENERIC = ["sqlite", "adbc"]
"""The ADBC drivers of SQLite and DuckDB."""
every_sink = pytest.mark.parametrize("target", ["duckdb", "postgresql", "delta", *GENERIC], indirect=True)


@pytest.mark.drill_after(2)
@every_sink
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


@pytest.mark.parametrize("target", ["duckdb", "postgresql", "delta", "adbc"], indirect=True)
def test_a_column_of_another_type_is_refused_and_left_alone(target):
    target.score(DAY)
    target.publish()
    target.score(DAY, version=2, **{KEY: ["1", "2", "3"]})
    with pytest.raises(UserError, match=r"was not published.*holds integer values.*changes no column's type"):
        target.publish()
    assert target.days() == [(DAY, 1, 3)]


def test_new_columns_are_added_and_the_view_and_views_on_it_follow(target):
    target.score(DAY, rows=1, p90=[2.0])
    target.publish()
    if target.kind != "delta":
        target.sql(f"CREATE VIEW ml.{identifier(target.name + '_mine')} AS SELECT score FROM {{}}", "_latest")
    target.score(NEXT, rows=1, reasons=REASON)
    assert target.publish() == [NEXT]
    assert target.sql("SELECT p90, reasons FROM {} ORDER BY score_date") == [(2.0, None), (None, REASON[0])]
    assert target.publish() == []
    if target.kind != "delta":
        assert target.sql("SELECT reasons FROM {}", "_latest") == [(REASON[0],)]
        assert target.sql("SELECT * FROM {}", "_mine") == [(0.25,)]


@pytest.mark.drill_after(2)
@every_sink
@pytest.mark.parametrize("rows", [0, 2])
def test_days_may_gain_and_lack_columns_and_need_none_named_score(target, rows):
    def score(day, rows, **columns):
        target.score(day, rows, score=None, **{name: np.full(rows, cell) for name, cell in columns.items()})
        assert (target.publish(), target.publish()) == ([day], [])

    query = 'SELECT churn, "Spend, p90", plan FROM {} ORDER BY score_date'
    score(DAY, 1, churn=0.5)
    score(NEXT, rows, **{"Spend, p90": 2.5, "plan": "a"})
    score(NEXT + timedelta(1), 1, plan="b", **{"Spend, p90": 1.5, "churn": 0.25})
    assert target.sql(query) == [(0.5, None, None), *[(None, 2.5, "a")] * rows, (0.25, 1.5, "b")]
    score(DAY, 1, plan="c", late=1)
    assert target.sql(query) == [(None, None, "c"), *[(None, 2.5, "a")] * rows, (0.25, 1.5, "b")]
    assert target.kind == "delta" or target.sql("SELECT late, plan FROM {}", "_latest") == [(None, "b")]


@pytest.mark.parametrize("target", GENERIC, indirect=True)
def test_any_driver_takes_lists_as_json_and_removes_an_entity_by_its_text(target):
    target.score(None, rows=2, reasons=REASON * 2, **{KEY: ["a\\' OR 1 = 1 --", "b"]})
    target.publish()
    with open_sink(target.job()) as sink:
        sink.remove(None, {KEY: min(sink.texts(None, [KEY]))[0]})
    ((key, reasons),) = target.sql(f"SELECT {identifier(KEY)}, reasons FROM {{}}", "_latest")
    assert (key, json.loads(reasons)) == ("b", REASON[0])


@pytest.mark.parametrize("target", GENERIC, indirect=True)
def test_any_driver_keeps_the_old_day_if_the_new_one_is_refused(target):
    target.score(DAY)
    target.publish()
    target.sql(f"CREATE UNIQUE INDEX once ON {{}} ({identifier(KEY)})")
    target.score(DAY, version=2, **{KEY: [7, 7, 7]})
    with pytest.raises((UserError, Fault), match=r"(?i)constraint"):
        target.publish()
    assert target.days() == [(DAY, 1, 3)]


@pytest.mark.parametrize("target", ["sqlite"], indirect=True)
def test_a_warehouses_quotes_are_used_for_publishing_and_reading(target, monkeypatch):
    """SQLite takes backticks too. Unlike Databricks it also takes double quotes, so the statements are looked at."""
    from adbc_driver_manager.dbapi import Cursor

    sent, execute = [], Cursor.execute
    monkeypatch.setattr(Cursor, "execute", lambda cursor, sql: (sent.append(sql), execute(cursor, sql)))
    monkeypatch.setattr(adbc, "STANDARD", replace(WAREHOUSES["databricks"], text="TEXT"))
    target.score(DAY, **{KEY: None})
    target.score(NEXT, **{KEY: None, "a`b": [1, 2, 3]})
    target.publish()
    with closing(adbc.AdbcDatabase(DatabaseUrl(target.path))) as db:
        cell = next(column.sql for column in db.columns((target.name,)) if column.field.name == "a`b")
        assert db.rows(f"SELECT sum({cell}) FROM {db.sql_name((target.name,))}") == [(6,)]
    assert [sql for sql in sent if re.search(r'"|[^`]score_date', sql)] == []


@pytest.mark.parametrize(
    ("scheme", "name", "text"),
    [
        ("snowflake", r'"a\`""b"', r"'a\\\'\nb'"),
        ("bigquery", r'`a\\\`"b`', r"'a\\\'\nb'"),
        ("databricks", r'`a\``"b`', r"'a\\\'\nb'"),
    ],
)
def test_names_and_texts_stay_text_in_a_warehouse_and_its_driver_is_named(scheme, name, text, monkeypatch):
    assert (WAREHOUSES[scheme].identifier('a\\`"b'), WAREHOUSES[scheme].literal("a\\'\nb")) == (name, text)
    monkeypatch.setitem(WAREHOUSES, "nowhere", WAREHOUSES[scheme])
    with pytest.raises(UserError, match="dbc install nowhere"):
        adbc.AdbcDatabase(DatabaseUrl("nowhere://127.0.0.1/shop"))


def test_a_bigquery_key_in_the_url_is_refused_and_the_path_of_its_file_is_not():
    assert locate_data("bigquery:///shop?AuthCredentials=/keys/a.json")
    with pytest.raises(UserError, match="a password in the URL"):
        locate_data("bigquery:///shop?AuthCredentials=%7B%22type%22")


def test_rows_that_were_deleted_added_or_changed_in_the_table_are_mended(target):
    third = NEXT + timedelta(1)
    for day in (DAY, NEXT, third):
        target.score(day)
    target.publish()
    first, second = (f"score_date = '{day}' AND {identifier(KEY)} = 1" for day in (DAY, NEXT))
    if target.kind == "delta":
        DeltaTable(target.path).delete(first)
        DeltaTable(target.path).update({"score": "0.5"}, predicate=second)
    else:
        target.sql(f"DELETE FROM {{0}} WHERE {first}; UPDATE {{0}} SET score = 0.5 WHERE {second}")
    assert target.publish() == [NEXT, DAY]
    assert target.sql("SELECT count(*), max(score) FROM {}") == [(9, 0.25)]


@every_sink
def test_a_table_refuses_another_workspace(target, tmp_path):
    target.score(DAY)
    target.publish()
    (other := Target(target.kind, tmp_path / "other", target.postgres)).score(DAY, version=2)
    with pytest.raises(UserError, match="belongs to the job 'shop'"):
        publish_scores(target.job(), other.space)
    assert target.days() == [(DAY, 1, 3)]
    publish_scores(target.job(), other.space, take_over=True)
    assert target.days() == [(DAY, 2, 3)]


def test_postgresqls_view_follows_the_new_table_after_a_rename(tmp_path, postgres):
    (target := Target("postgresql", tmp_path, postgres)).score(DAY, p90=[1.0] * 3)
    target.publish()
    target.sql(f"ALTER TABLE {{}} RENAME TO {identifier(target.name + '_old')}")
    target.score(DAY)
    target.score(NEXT, rows=1, reasons=REASON)
    target.publish()
    assert target.sql("SELECT score_date, reasons, p90 FROM {}", "_latest") == [(NEXT, REASON[0], None)]


def test_postgresql_takes_a_nul_and_replaces_a_day_under_a_publication(tmp_path, postgres):
    target = Target("postgresql", tmp_path, postgres)
    postgres.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    try:
        for version in (1, 2):
            target.score(DAY, 1, version, note=["a\0"], reasons=[[{"text": "a\0 \\u0000"}]])
            target.publish()
    finally:
        postgres.sql("DROP PUBLICATION everything")
    assert target.sql("SELECT model_version, note, reasons FROM {}") == [(2, "a\ufffd", [{"text": "a\ufffd \\u0000"}])]


def test_a_commit_leaves_no_temporary_table_in_a_session_that_a_pooler_would_pass_on(tmp_path, postgres, monkeypatch):
    from adbc_driver_manager.dbapi import Connection

    left, commit = [], Connection.commit

    def commit_and_look(connection):
        commit(connection)
        left.append(postgres.sql("SELECT relname FROM pg_class WHERE relpersistence = 't'"))

    monkeypatch.setattr(Connection, "commit", commit_and_look)
    (target := Target("postgresql", tmp_path, postgres)).score(DAY)
    target.publish()
    assert left == [[]]


def test_a_user_who_may_only_write_rows_goes_on_publishing(tmp_path, postgres):
    (target := Target("postgresql", tmp_path, postgres)).score(DAY)
    target.publish()
    postgres.sql(f"CREATE ROLE writer LOGIN PASSWORD '{postgres.password}'; GRANT USAGE ON SCHEMA ml TO writer")
    postgres.sql("GRANT SELECT, INSERT, DELETE ON ALL TABLES IN SCHEMA ml TO writer")
    target.sql("COMMENT ON TABLE {} IS NULL")
    target.path = postgres.url("writer")
    target.score(NEXT)
    assert NEXT in target.publish()


def test_a_new_duckdb_file_has_the_format_that_older_drivers_open(tmp_path):
    (target := Target("duckdb", tmp_path, None)).score(DAY)
    target.publish()
    assert target.path.read_bytes()[8:20] == b"DUCK" + (64).to_bytes(8, "little")  # as DuckDB 1.0 writes it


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
        publish_scores(job, space, take_over=True)
    print(flush=True)
"""


@pytest.mark.drill
def test_a_reader_sees_a_whole_day_once_also_after_a_kill(target, tmp_path):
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
    for _ in range(25):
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
