"""A database that is updated, reloaded or failing while fmpipe reads it gives the right rows, or the right error."""

import re
import threading
import time
from contextlib import closing, contextmanager
from datetime import timedelta

import duckdb
import pandas as pd
import pytest

from fmpipe.inference.bundle import Bundle
from fmpipe.pipeline.check import check
from fmpipe.pipeline.daily import daily
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.registry.store import Registry
from fmpipe.runtime.errors import UserError
from fmpipe.storage.workspace import Workspace
from tests.databases import in_duckdb, in_postgresql
from tests.jobs import differing
from tests.logs import DAY, ITEMS, job_over, shop
from tests.mornings import assert_as_from_nothing, incremental
from tests.stages import assert_same

LOG = shop(rows=1_200, messy=False).drop(columns=["tags", "dwell", "mood"])
WEIGHTS = pd.DataFrame({"item": list("abcdef"), "weight": [1.0, 2, 3, 5, 8, 13]})
SMALL = {"features": {"categorical": ["item"], "numeric": ["price"]}, "model.name": "fm"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A workspace whose champion reads the log and the related table `weights`."""
    folder = tmp_path_factory.mktemp("live")
    WEIGHTS.to_parquet(folder / "weights.parquet")
    job, space = job_over(folder, LOG, SMALL | weights_at(folder / "weights.parquet")), Workspace(folder / "workspace")
    train(job, space)
    promote(job, space, forced_because="a test")
    return space


def weights_at(path, table=None):
    return {"related": {"weights": {"path": path, "table": table, "on": "item", "numeric": ["weight"]}}}


def stored(space, day=DAY):
    return pd.read_parquet(space.scores("shop") / f"score_date={day}")


def unscored(space):
    for file in space.scores("shop").glob("*/*.parquet"):
        file.unlink()
    return space


def update_in_duckdb(folder, sql):
    with duckdb.connect(folder / "shop.duckdb") as db:
        db.execute(f"USE shop.shop; {sql}")


@pytest.mark.drill
@pytest.mark.parametrize("source", ["postgresql", "duckdb", "a driver without a hash"])
def test_a_morning_sees_old_rows_that_were_updated_in_place(tmp_path, site, postgres, monkeypatch, source):
    (folder := tmp_path / "duckdb:").mkdir()  # DuckDB's ADBC driver takes the whole URL for a relative path
    monkeypatch.chdir(tmp_path)
    keys = in_postgresql(postgres, LOG) if source == "postgresql" else in_duckdb(folder, LOG)
    if source == "a driver without a hash":
        keys |= {"events.path": "duckdb://shop.duckdb", "events.table": "shop.shop.orders"}
    job = job_over(tmp_path, None, SMALL | keys)
    bundle = Bundle.load(Registry(site, "shop").download(1, tmp_path / "model"))
    before = incremental(bundle, job, tmp_path)
    update = "UPDATE orders SET clicked = NOT clicked WHERE known < '2024-04-05'"
    postgres.sql(update) if source == "postgresql" else update_in_duckdb(folder, update)
    assert differing(assert_as_from_nothing(bundle, job, tmp_path).inputs, before.inputs)


@pytest.mark.drill
def test_a_morning_fetches_only_the_days_that_changed(tmp_path, site, postgres):
    keys = {"output.guards": "warn"}  # which would hold a day after so large a change to the past
    job = job_over(tmp_path, None, SMALL | in_postgresql(postgres, LOG) | keys)
    daily(job, unscored(site), DAY - timedelta(1))
    postgres.sql("UPDATE orders SET price = price + 1 WHERE known::date = '2024-03-09'")
    start = len(postgres.log.read_text())
    daily(job, site, DAY)
    (where,) = re.findall(r'FROM "orders" (WHERE.*)', postgres.log.read_text()[start:])
    assert re.findall(r"DATE '(.*?)'", where) == [str(LOG["known"].max().date() + timedelta(1)), "2024-03-09"]


@contextmanager
def reloading(postgres, first, then="SELECT"):
    """Run `first`, and once a reader waits for it, `then`, in one transaction."""

    def finish():
        while not (done.is_set() or postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted")):
            time.sleep(0.02)
        cursor.execute(f"{then}; COMMIT")
        finished.set()

    done, finished = threading.Event(), threading.Event()
    with closing(postgres.connect()) as writer, writer.cursor() as cursor:
        cursor.execute(first)
        (thread := threading.Thread(target=finish)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()
    assert finished.is_set(), "The reload failed."


@pytest.fixture
def reader(postgres):
    """The URL of a role that may only select, from the empty schema `live`."""
    postgres.store("all_orders", LOG)
    postgres.store("all_weights", WEIGHTS)
    postgres.sql(f"CREATE SCHEMA live; CREATE ROLE reader LOGIN PASSWORD '{postgres.password}'")
    postgres.sql("GRANT USAGE ON SCHEMA live TO reader; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader")
    yield postgres.url("reader")
    postgres.sql("DROP SCHEMA live CASCADE; DROP OWNED BY reader; DROP ROLE reader")


TABLE = "CREATE TABLE live.orders AS TABLE all_orders"
BASE = "CREATE TABLE live.base AS TABLE all_orders"
REFILL = "TRUNCATE live.{0}; INSERT INTO live.{0} TABLE all_orders"
SWAP = """CREATE {0} live.new AS TABLE all_orders;
          ALTER {0} live.orders RENAME TO old; ALTER {0} live.new RENAME TO orders"""
COLUMNS = ", ".join(f'"{name}"' for name in LOG)
RELOADS = {
    "truncate": (TABLE, REFILL.format("orders")),
    "swap": (TABLE, SWAP.format("TABLE")),
    "view": (f"{BASE}; CREATE VIEW live.orders AS TABLE live.base", REFILL.format("base")),
    "materialized view": (TABLE.replace("TABLE", "MATERIALIZED VIEW", 1), SWAP.format("MATERIALIZED VIEW")),
    "rights to columns": (
        f"{TABLE}; REVOKE SELECT ON live.orders FROM reader; GRANT SELECT ({COLUMNS}) ON live.orders TO reader",
        REFILL.format("orders"),
    ),
    "function": (
        f"""{BASE}; CREATE FUNCTION live.f() RETURNS SETOF live.base STABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN QUERY TABLE live.base; END'; CREATE VIEW live.orders AS SELECT * FROM live.f()""",
        REFILL.format("base"),
    ),
}


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("case", RELOADS)
def test_a_table_that_is_being_reloaded_is_read_once_it_is_whole(tmp_path, space, postgres, reader, case):
    create, reload = RELOADS[case]
    postgres.sql(create)
    job = job_over(tmp_path, None, SMALL | {"events.path": reader, "events.table": "live.orders"})
    with reloading(postgres, reload):
        assert check(job, space).events == len(LOG)


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("command", [score, daily])
def test_the_log_and_its_related_table_and_candidates_are_of_one_moment(tmp_path, site, postgres, reader, command):
    postgres.store("all_items", ITEMS.drop(columns="tags"))
    postgres.sql(f"{TABLE}; CREATE TABLE live.weights AS TABLE all_weights; CREATE TABLE live.items AS TABLE all_items")
    keys = SMALL | {"events.path": reader, "events.table": "live.orders"} | weights_at(reader, "live.weights")
    job = job_over(tmp_path, None, keys | {"candidates": {"path": reader, "table": "live.items", "id": "item"}})
    score(job, unscored(site), DAY)
    expected = stored(site)
    postgres.sql("UPDATE live.orders SET clicked = NOT clicked; UPDATE live.weights SET weight = 0")
    # The reload holds the table that is read last, and needs the others next: a reader that held those would end it.
    rest = f"{REFILL.format('orders')}; TRUNCATE live.weights; INSERT INTO live.weights TABLE all_weights"
    with reloading(postgres, "TRUNCATE live.items; INSERT INTO live.items TABLE all_items", rest):
        command(job, unscored(site), DAY)
    assert_same(stored(site), expected)


@pytest.mark.parametrize("source", ["postgresql", "duckdb", "another driver"])
def test_an_error_while_rows_stream_is_the_users_to_mend(tmp_path, space, postgres, monkeypatch, source):
    columns = "n AS id, n % 2 = 0 AS clicked, (1 % (n - 600000))::int AS price"
    view = f"CREATE OR REPLACE VIEW broken AS SELECT {columns} FROM generate_series(1, 600000) AS numbers (n)"
    (folder := tmp_path / "duckdb:").mkdir()
    monkeypatch.chdir(tmp_path)
    postgres.sql(view)
    with duckdb.connect(folder / "shop.duckdb") as db:
        db.execute(view)
    path = {"postgresql": postgres.url(), "duckdb": folder / "shop.duckdb"}.get(source, "duckdb://shop.duckdb")
    keys = {"events": {"path": path, "table": "broken", "id": "id"}, "features": {"numeric": ["price"]}, "split": {}}
    with pytest.raises(UserError, match=r"(?i)cannot read broken.*division by zero"):
        check(job_over(tmp_path, None, keys), space)


def test_reading_sets_nothing_that_outlasts_its_transaction_and_ends_that(tmp_path, space, postgres):
    """A pooler hands the session to its next client, and must close one that is left inside a transaction."""
    job, start = job_over(tmp_path, None, SMALL | in_postgresql(postgres, LOG)), len(postgres.log.read_text())
    check(job, space)
    statements = postgres.log.read_text()[start:]
    assert set(re.findall(r": SET (\w+)", statements)) == {"LOCAL", "TRANSACTION"}
    assert statements.count(": BEGIN") == statements.count(": ROLLBACK")
