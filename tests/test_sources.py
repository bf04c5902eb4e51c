"""Databases, Delta and Iceberg give the events that a Parquet file gives, or one message."""

import json
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import duckdb
import pandas as pd
import pytest
from deltalake import DeltaTable

from fmpipe.events.source import Source
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.reading import parse_job
from fmpipe.pipeline.check import check, preflight
from fmpipe.runtime.errors import Denied, Fault, UserError
from fmpipe.session import Session
from fmpipe.starter.command import init
from fmpipe.tables.snapshot import Snapshot
from fmpipe.tables.table import Table
from fmpipe.tables.warehouse import Warehouse
from fmpipe.tasks import task_of
from tests.databases import arrow, iceberg_table, in_delta, in_duckdb, in_iceberg, in_postgresql
from tests.exports import LOG, TYPED, assert_alike, read
from tests.jobs import implementations
from tests.logs import DAY, ITEMS, job_over, with_candidates
from tests.stages import assert_same, prepare, scores

ZONED = TYPED.assign(**{name: TYPED[name].dt.tz_localize("UTC") for name in ("at", "known")})
NEW_YORK = {"events.timezone": "America/New_York"}
SOURCES = ("duckdb", "postgresql", "delta", "iceberg")


@pytest.fixture
def store(tmp_path, postgres):
    writers = {"duckdb": in_duckdb, "postgresql": in_postgresql, "delta": in_delta, "iceberg": in_iceberg}
    return lambda source, *arguments: writers[source](postgres if source == "postgresql" else tmp_path, *arguments)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read(tmp_path_factory.mktemp("clean"), {"log.parquet": TYPED})


def test_every_kind_of_table_gives_the_same_checked_rows(tmp_path, store, clean):
    jobs = [(job_over(tmp_path, None, store(source, TYPED)), {}) for source in SOURCES]
    jobs += [(job_over(tmp_path, TYPED), frames) for frames in ({}, {"events.path": ("events", TYPED)})]
    read_from = set()
    for job, frames in jobs:
        with Session.of_frames(frames) as session, session.load(task_of(DataSpec.of(job))) as logs:
            assert logs.log.fingerprint == clean.log.fingerprint, job.events.place
            with logs.warehouse.connect() as db:
                read_from |= set(map(type, Source.of(logs.snapshot, logs.schema).tables(db, rows=False).values()))
    assert read_from == set(implementations(Table))


def raw_rows(folder, keys, sql=None):
    """All columns, as the user's SQL sees them."""
    job = job_over(folder, None, keys)
    with (
        Warehouse(folder / "w", job.events.timezone).connect() as db,
        Source(Snapshot(folder, None), job.events, sql).open(db),
    ):
        return db.sql("FROM raw").to_arrow_table()


@pytest.mark.drill_after(2)
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("zoned", [False, True])
def test_a_source_reads_as_the_file_with_local_and_zoned_times(tmp_path, store, source, zoned):
    log = ZONED if zoned else TYPED
    assert_alike(read(tmp_path, {}, store(source, log) | NEW_YORK), read(tmp_path, {"log.parquet": log}, NEW_YORK))


def test_sqlite_types_a_column_by_all_its_cells_also_through_a_generic_adbc_driver(tmp_path, clean):
    with closing(sqlite3.connect(file := tmp_path / "shop #1.db")) as db, db:
        LOG.to_sql("orders", db, index=False, dtype={"price": "NUMERIC"})  # whole prices are stored as integers
        LOG.to_sql("plain", db, index=False)
    assert_alike(read(tmp_path, {}, {"events.path": file, "events.table": "orders"}), clean)
    file.rename(tmp_path / "shop.db")
    assert_alike(read(tmp_path, {}, {"events.path": f"sqlite://{tmp_path}/shop.db", "events.table": "plain"}), clean)


def test_postgresql_types_keep_their_meaning(tmp_path, postgres):
    postgres.sql("""
        CREATE TYPE mood AS ENUM ('low', 'high'); CREATE DOMAIN cents AS numeric(20, 2);
        CREATE TABLE kinds AS SELECT
            '123456789012345678.91'::cents AS exact, 1.5::numeric AS loose, 'NaN'::numeric(5, 2) AS nan,
            'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid AS key, 'high'::mood AS mood, '{low,high}'::mood[] AS moods,
            '{1,NULL}'::int[] AS counts, '2024-03-01 12:00+02'::timestamptz AS zoned, 'infinity'::date AS open,
            '{"a": 1}'::jsonb AS doc, 'ab'::char(5) AS code, 12.5::money AS paid""")
    (row,) = raw_rows(tmp_path, {"events.path": postgres.url(), "events.table": "kinds"}).to_pylist()
    assert list(map(str, row.values())) == [
        *("123456789012345678.91", "1.5", "None", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "high", "['low', 'high']"),
        *("[1, None]", "2024-03-01 10:00:00+00:00", "9999-12-31", '{"a": 1}', "ab", "12.5"),
    ]


def test_duckdb_types_keep_their_meaning(tmp_path):
    with duckdb.connect(tmp_path / "a.duckdb") as db:
        db.execute("""CREATE VIEW kinds AS SELECT 1.10::DECIMAL(30, 2) AS exact, ['b']::ENUM('a', 'b')[] AS moods,
                      'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::UUID AS key, INTERVAL 2 DAYS AS wait, {'a': 1} AS doc""")
    (row,) = raw_rows(tmp_path, {"events.path": tmp_path / "a.duckdb", "events.table": "kinds"}).to_pylist()
    assert list(map(str, row.values())) == [
        "1.10",
        "['b']",
        "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        "2 days",
        "{'a': 1}",
    ]


@pytest.mark.parametrize("source", ["duckdb", "postgresql"])
def test_names_stay_text(tmp_path, store, clean, source):
    name = """x"; DROP TABLE a.b --'{0}%s?\\ 注文"""
    keys = store(source, TYPED.rename(columns={"item": name}), name) | {"features.categorical": [name]}
    assert_alike(read(tmp_path, {}, keys), clean)


@pytest.mark.parametrize(
    ("sql", "secret_is_read"),
    [
        (None, False),
        ("SELECT * EXCLUDE (note) FROM source WHERE note <> 'x'", False),
        ("SELECT DISTINCT * FROM source", True),
    ],
)
def test_only_the_needed_columns_are_asked_for(tmp_path, postgres, clean, sql, secret_is_read):
    keys = in_postgresql(postgres, TYPED.assign(note="n", secret=1), "guarded")
    postgres.sql(f"""DROP ROLE IF EXISTS narrow; CREATE ROLE narrow LOGIN PASSWORD '{postgres.password}';
                     GRANT SELECT ({", ".join(f'"{name}"' for name in TYPED)}, note) ON guarded TO narrow""")
    (tmp_path / "a.sql").write_text(sql or "")
    keys |= {"events.path": postgres.url("narrow"), "events.sql": sql and tmp_path / "a.sql"}
    if secret_is_read:
        with pytest.raises(Denied, match=r"permission denied for table guarded\. Grant"):
            read(tmp_path, {}, keys)
    else:
        assert_alike(read(tmp_path, {}, keys), clean)


def test_the_tables_of_one_database_come_from_one_transaction(tmp_path, postgres):
    postgres.sql("""CREATE TABLE totals AS SELECT 1 AS total;
                    CREATE VIEW slow AS SELECT pg_advisory_xact_lock_shared(7)::text AS waited""")
    keys = {"events.path": postgres.url(), "events.table": "slow", "events.sql": tmp_path / "a.sql"}
    keys["events.tables"] = {"totals": {"path": postgres.url(), "table": "totals"}}
    with closing(postgres.connect()) as writer, writer.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(7); UPDATE totals SET total = 2")
        threading.Thread(target=lambda: (_until_blocked(postgres), writer.commit())).start()
        assert raw_rows(tmp_path, keys, "FROM source, totals")["total"].to_pylist() == [1]


def test_a_connection_that_drops_midway_is_a_passing_fault(tmp_path, postgres):
    postgres.sql("""CREATE VIEW dropping AS SELECT n,
                    CASE WHEN n = 2000000 THEN pg_terminate_backend(pg_backend_pid()) END
                    FROM generate_series(1, 2500000) AS n""")
    with pytest.raises(Fault, match="connection dropped") as caught:
        raw_rows(tmp_path, {"events.path": postgres.url(), "events.table": "dropping"})
    assert caught.type is Fault


def test_each_mistake_in_a_database_has_one_message_without_the_password(tmp_path, postgres, monkeypatch):
    def refusal(path, table="orders"):
        with pytest.raises((UserError, Fault)) as caught:
            preflight(job_over(tmp_path, None, {"events.path": path, "events.table": table}))
        assert "\n" not in str(caught.value)
        assert "hunter2" not in str(caught.value)
        return f"{caught.type.__name__} {caught.value}"

    assert "UserError postgresql://fmpipe:${TEST" in (missing := refusal(postgres.url(), "raw.nothing"))
    assert "does not exist. Check the key table" in missing
    assert refusal(postgres.url().replace("/postgres", "/other")).startswith("UserError")
    assert refusal(postgres.url().replace("TEST_DB", "UNSET")).endswith("is not set. Set it where fmpipe runs.")
    assert "no ADBC driver 'otherdb'" in refusal("otherdb://127.0.0.1/x")
    assert "does not exist" in refusal(in_duckdb(tmp_path, TYPED)["events.path"], "nothing")
    assert "is a database. Name its table" in refusal(tmp_path / "shop.duckdb", None)
    assert "no Iceberg catalog 'lake'" in refusal(tmp_path / "lake")
    monkeypatch.setenv("TEST_DB_PASSWORD", "hunter2")
    assert refusal(postgres.url()).startswith("Denied")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    (tmp_path / "delta/_delta_log").mkdir(parents=True)
    assert "pip install '.[delta]'" in refusal(tmp_path / "delta", None)


@pytest.mark.parametrize(
    "url", ["postgresql://me:hunter2@db/x", "postgresql://me:hunter2/@a@db/x", "postgres://db/x?password=hunter2"]
)
def test_a_password_in_the_job_is_refused_and_not_repeated(tmp_path, url):
    for section in (
        f"[events]\npath = '{url}'\ntable = 't'",
        f"[events]\npath = 'a'\ntables.b = {{ path = '{url}', table = 't' }}",
    ):
        with pytest.raises(UserError, match=r"Write \$\{NAME\}") as caught:
            parse_job(f"name = 'a'\n{section}", tmp_path / "job.toml", {})
        assert "hunter2" not in str(caught.value)


def test_a_locked_duckdb_file_is_a_passing_fault(tmp_path):
    keys = in_duckdb(tmp_path, TYPED)
    hold = "import duckdb, sys; db = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", hold, keys["events.path"]], stdin=-1, stdout=-1) as other:
        other.stdout.readline()
        with pytest.raises(Fault, match="is locked, since another program"):
            read(tmp_path, {}, keys)
        other.communicate(b"\n")


@pytest.mark.parametrize(
    "configuration", [None, {"delta.enableDeletionVectors": "true"}], ids=["plain", "deletion vectors"]
)
def test_delta_gives_its_live_rows_and_their_version(tmp_path, clean, configuration):
    options = {"partition_by": ["item"], "configuration": configuration}
    keys = in_delta(tmp_path, pd.concat([TYPED, TYPED.assign(id=-1)]), **options)
    DeltaTable(keys["events.path"]).delete("id < 0")
    assert_alike(found := read(tmp_path, {}, keys), clean)
    assert found.log.versions == {"events.path": "Delta version 1"}


def test_iceberg_gives_the_current_snapshot_of_a_catalog_under_its_current_names(tmp_path, clean):
    old = pd.concat([TYPED, TYPED.assign(id=-1)]).rename(columns={"price": "cost"})
    table, properties = iceberg_table(tmp_path, old)
    table.append(arrow(old))
    table.delete("id < 0")
    table.update_schema().rename_column("cost", "price").commit()
    (tmp_path / "job.json").write_text(
        job_over(tmp_path, None, {"events.path": tmp_path / "lake", "events.table": "raw.orders"}).model_dump_json()
    )
    code = """if 1:
        import json, pathlib, fmpipe
        from fmpipe.job.data_spec import DataSpec
        from fmpipe.session import Session
        job = fmpipe.Job.model_validate_json(pathlib.Path("job.json").read_text())
        with Session.of_frames({}) as session, session.load(session.task(DataSpec.of(job))) as logs:
            log = logs.log
        print(json.dumps([log.fingerprint, log.versions]))"""
    # pyiceberg reads its settings when it is imported.
    (tmp_path / ".pyiceberg.yaml").write_text("catalog:\n  lake:\n    type: sql\n    uri: " + properties["uri"])
    printed = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    snapshot = f"Iceberg snapshot {table.current_snapshot().snapshot_id}"
    assert json.loads(printed) == [clean.log.fingerprint, {"events.path": snapshot}]


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("source", SOURCES)
def test_init_drafts_a_job_that_check_accepts(tmp_path, store, space, source):
    keys = store(source, TYPED)
    data = str(keys.pop("events.path"))
    drafted = init(data, tmp_path / "job.toml", False, keys | {"target.column": "clicked"}, {}, space)
    checked = check(parse_job(drafted.toml, tmp_path / "job.toml", {}), space)
    assert (checked.events, checked.read_whole) == (len(TYPED), None)


def test_side_tables_and_candidates_come_from_any_source(tmp_path, store):
    (tmp_path / "a.sql").write_text("FROM source JOIN items USING (item)")
    quick = {"features.summaries": False, "model.name": "fm"} | with_candidates(tmp_path)
    bundle = prepare(plain := job_over(tmp_path, TYPED, quick)).train()
    items = store("postgresql", ITEMS, "items")
    keys = store("delta", TYPED.drop(columns=["price", "tags"])) | {"events.sql": tmp_path / "a.sql"}
    keys["events.tables"] = {"items": {"path": items["events.path"], "table": "items"}}
    job = job_over(
        tmp_path, None, quick | keys | {"candidates.path": items["events.path"], "candidates.table": "items"}
    )
    assert DataSpec.model_validate_json(DataSpec.of(job).model_dump_json()).events == job.events
    assert_same(scores(prepare(job).train(), job, DAY), scores(bundle, plain, DAY))


def _until_blocked(postgres):
    while not postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"):
        time.sleep(0.05)
