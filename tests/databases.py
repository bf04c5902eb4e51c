"""A real PostgreSQL on loopback, and one log stored in each kind of source."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa

from fmpipe.tables.warehouse import identifier
from tests.drills.servers import free_port

PLACES = [Path(__file__).parents[1] / "build/postgresql/bin", *Path("/usr/lib/postgresql").glob("*/bin")]
"""Where `make test` may have installed it."""


def program(name):
    found = shutil.which(name, path=os.pathsep.join([*map(str, PLACES), os.environ["PATH"]]))
    assert found, "PostgreSQL is not installed. `make test` installs it."
    return found


@dataclass
class Server:
    port: int
    password: str
    log: Path

    def url(self, user="fmpipe"):
        return f"postgresql://{user}:${{TEST_DB_PASSWORD}}@127.0.0.1:{self.port}/postgres"

    def connect(self):
        import psycopg2

        return psycopg2.connect(
            host="127.0.0.1", port=self.port, user="fmpipe", password=self.password, dbname="postgres"
        )

    def sql(self, text):
        """Through another driver than fmpipe's."""
        with closing(self.connect()) as connection, connection.cursor() as cursor:
            connection.autocommit = True
            cursor.execute(text)
            return cursor.fetchall() if cursor.description else None

    def store(self, name, frame):
        from adbc_driver_postgresql import dbapi

        from fmpipe.storage.locations import DatabaseUrl

        with dbapi.connect(DatabaseUrl(self.url()).with_secrets(), autocommit=True) as db, db.cursor() as cursor:
            cursor.adbc_ingest(name, arrow(frame), mode="replace")


@contextmanager
def postgresql(password=None, port=None):
    """Its user `fmpipe` has a password that needs escaping in a URL. PostgreSQL refuses to run as root."""
    user, password = "nobody" if os.geteuid() == 0 else None, password or f"{secrets.token_hex(8)}@/ %#"
    with tempfile.TemporaryDirectory() as folder:
        server = Server(port or free_port(), password, Path(folder, "log"))
        Path(folder, "password").write_text(password)
        if user:
            shutil.chown(folder, user)
        options = "-D data -U fmpipe -E UTF8 --locale C --pwfile password --auth scram-sha-256 --no-sync"
        subprocess.run([program("initdb"), *options.split()], cwd=folder, user=user, check=True, capture_output=True)
        options = f"-D data -h 127.0.0.1 -p {server.port} -F -c timezone=Asia/Tokyo -c log_statement=all -k"
        with server.log.open("w") as log:
            process = subprocess.Popen([program("postgres"), *options.split(), ""], cwd=folder, user=user, stderr=log)
        try:
            while "ready to accept" not in server.log.read_text():
                assert process.poll() is None, server.log.read_text()
                time.sleep(0.05)
            yield server
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()


def arrow(frame):
    """With the types that a warehouse has."""
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()

    def plain(kind):
        if pa.types.is_timestamp(kind):
            return pa.timestamp("us", kind.tz and "UTC")
        return pa.string() if pa.types.is_large_string(kind) else kind

    return table.cast(pa.schema(field.with_type(plain(field.type)) for field in table.schema))


def in_duckdb(folder, frame, name="orders"):
    with duckdb.connect(folder / "shop.duckdb") as db:
        db.register("frame", arrow(frame))
        db.execute(
            f"CREATE SCHEMA IF NOT EXISTS shop.shop; CREATE OR REPLACE TABLE shop.shop.{identifier(name)} AS FROM frame"
        )
    return {"events.path": folder / "shop.duckdb", "events.table": f"shop.{identifier(name)}"}


def in_postgresql(server, frame, name="orders"):
    server.store(name, frame)
    return {"events.path": server.url(), "events.table": identifier(name)}


def in_delta(folder, frame, **options):
    from deltalake import write_deltalake

    write_deltalake(folder / "delta table", arrow(frame), **{"mode": "overwrite"} | options)
    return {"events.path": folder / "delta table"}


def iceberg_table(folder, frame):
    """A new table, or the one that is there, and the properties of its catalog."""
    from pyiceberg.catalog import load_catalog

    properties = {"type": "sql", "uri": f"sqlite:///{folder}/catalog.db", "warehouse": str(folder)}
    catalog = load_catalog("lake", **properties)
    catalog.create_namespace_if_not_exists("raw")
    return catalog.create_table_if_not_exists("raw.orders", arrow(frame).schema), properties


def in_catalog(folder, properties, monkeypatch):
    """Set up the catalog `lake` by variables, and return the keys of its table."""
    from pyiceberg.utils.config import Config

    for key, value in properties.items():
        monkeypatch.setenv(f"PYICEBERG_CATALOG__LAKE__{key.upper().replace('.', '__')}", value)
    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG", Config())  # which it reads when it is imported
    return {"events.path": folder / "lake", "events.table": "raw.orders"}


def in_iceberg(folder, frame):
    table, _ = iceberg_table(folder, frame)
    (table.overwrite if table.current_snapshot() else table.append)(arrow(frame))
    return {"events.path": table.metadata_location}
