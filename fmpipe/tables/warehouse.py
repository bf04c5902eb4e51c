"""A run's DuckDB file, and running the files of `fmpipe.sql` in it."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path
from typing import Any, Self

import duckdb

from fmpipe.runtime.errors import Fault, UserError
from fmpipe.runtime.runner import WorkerPool
from fmpipe.storage.forgotten import Forgotten

Connection = duckdb.DuckDBPyConnection

_USER_FAULTS = (duckdb.ProgrammingError, duckdb.DataError, duckdb.NotSupportedError, duckdb.PermissionException)
_LEAST_BYTES_PER_THREAD = 200_000_000
ROWS_AT_ONCE = 250_000
"""The size of the batches in which results are streamed out of DuckDB."""


@dataclass(frozen=True)
class Warehouse:
    """A scratch folder with one run's DuckDB file and, once they are written, its arrays."""

    folder: Path
    timezone: str
    memory_limit: str | None = None
    workers: WorkerPool | None = None
    bytes_per_thread: int | None = None
    """A second limit on memory, for work that would fill any limit with blocks that it reads only once."""
    forgotten: Forgotten = field(default_factory=Forgotten)
    """The entities that get no queries."""
    cache: Path | None = None
    """A DuckDB file that its views read, under the name `cache`."""

    @property
    def arrays(self) -> Path:
        return self.folder / "arrays"

    @property
    def file(self) -> Path:
        return self.folder / "warehouse.duckdb"

    @property
    def shards(self) -> Path:
        return self.folder / "shards"

    def for_table(self, database: str) -> Self:
        """Return the warehouse of a related table. Once it is loaded, this one attaches it as `database`."""
        return replace(self, folder=self.folder / "related" / database, workers=None, cache=None)

    @contextmanager
    def connect(self, writes_cache: bool = False) -> Iterator[Connection]:
        self.folder.mkdir(parents=True, exist_ok=True)
        settings = offline_settings(self.memory_limit, self.folder / "spill")
        # Workers can open the file only while it is detached, which the database of a connection cannot be.
        name = f":memory:{self.file}" if self.workers else self.file
        with _removed_if_damaged(self.cache), _explain_memory(), duckdb.connect(name, config=settings) as db:
            db.execute("SET enable_progress_bar = false")
            if self.workers:
                db.execute(f"ATTACH IF NOT EXISTS {literal(str(self.file))}; USE warehouse")
            if self.bytes_per_thread:
                lower = "least(parse_formatted_bytes(current_setting('memory_limit')), current_setting('threads') * ?)"
                db.execute(
                    "SET memory_limit = ?", only_row(db.execute(f"SELECT {lower} || 'B'", [self.bytes_per_thread]))
                )
            if self.memory_limit:  # each thread holds blocks that cannot be spilled
                fit = f"parse_formatted_bytes(current_setting('memory_limit')) // {_LEAST_BYTES_PER_THREAD}"
                db.execute(
                    "SET threads = ?",
                    only_row(db.execute(f"SELECT greatest(least(current_setting('threads'), {fit}), 1)")),
                )
            if self.cache:
                db.execute(f"ATTACH IF NOT EXISTS {literal(str(self.cache))} AS cache (READ_ONLY {not writes_cache})")
            self.attach_others(db)
            if not writes_cache:  # the file lasts for one run, so it need not survive a power cut
                db.execute("SET fsync_mode = 'none'")
            if self.workers:  # a user's SQL could read there only the rows that it has made
                db.execute("SET allowed_directories = ?", [[str(self.shards)]])
            try:
                db.execute("SET GLOBAL TimeZone = ?", [self.timezone])
            except duckdb.NotImplementedException as error:
                raise UserError(f"events.timezone: {error_text(error)}") from None
            yield db

    def attach_others(self, db: Connection) -> None:
        """Attach the related tables and the results of workers, each under the name of its folder."""
        for file in (*self.folder.glob(f"related/*/{self.file.name}"), *self.shards.glob(f"*/{self.file.name}")):
            db.execute(f"ATTACH IF NOT EXISTS {literal(str(file))} AS {file.parent.name} (READ_ONLY)")


def remove_database(file: Path) -> None:
    for each in (file, file.with_name(f"{file.name}.wal")):
        each.unlink(missing_ok=True)


@contextmanager
def _removed_if_damaged(cache: Path | None) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        if not (cache and re.search("Corrupt database|Could not read (enough|all) bytes", str(error))):
            raise
        remove_database(cache)
        raise Fault(f"The cache {cache} was damaged, and has been removed. Run the command again.") from None


@contextmanager
def _explain_memory() -> Iterator[None]:
    try:
        yield
    except duckdb.OutOfMemoryException as error:
        if not (used := re.search(r"/([\d.]+) ([KMGT])iB used", str(error))):  # such as a full disk to spill to
            raise
        gigabytes = float(used[1]) * 1024 ** ("KMGT".index(used[2]) + 1) / 1e9
        raise UserError(
            f"resources.memory_limit: DuckDB needs more than its {gigabytes:.2g} GB, even with what it can spill to "
            f"disk. Set it to '{math.ceil(max(2 * gigabytes, 2))}GB', on a machine that has about 2 GB more."
        ) from None


def offline_settings(memory_limit: str | None, spill: Path) -> dict[str, Any]:
    """Return the settings of every DuckDB connection, under which it downloads no extension."""
    limit = {"memory_limit": memory_limit} if memory_limit else {}
    return {
        "autoinstall_known_extensions": False,
        "python_enable_replacements": False,
        "temp_directory": str(spill),
        **limit,
    }


def run(db: Connection, name: str, **parameters: Any) -> Connection:
    """Execute `sql/<name>.sql`."""
    return db.execute(script(name), parameters or None)


def create_view(db: Connection, view: str, name: str, **parameters: object) -> None:
    """Create a lasting view of `sql/<name>.sql`."""
    drop(db, view)
    db.execute(f"CREATE VIEW {view} AS {with_texts(name, **parameters)}")


def with_texts(name: str, **parameters: object) -> str:
    """Return `sql/<name>.sql` with its parameters written into it as text, since views and macros bind none."""
    texts = {key: "NULL" if value is None else literal(str(value)) for key, value in parameters.items()}
    return re.sub(r"\$([a-z_]+)", lambda found: texts[found[1]], script(name))


def drop(db: Connection, name: str) -> None:
    """Drop the lasting table or view of this name, if there is one."""
    is_view = "SELECT count(*) FROM duckdb_views() WHERE view_name = ? AND database_name = current_database()"
    db.execute(f"DROP {'VIEW' if only_row(db.execute(is_view, [name]))[0] else 'TABLE'} IF EXISTS {name}")


def replace_rows(db: Connection, name: str, rows: str) -> None:
    """Replace a table or view by a table of the SELECT `rows`, which may read it."""
    db.execute(f"CREATE TABLE replacement AS {rows}")
    drop(db, name)
    db.execute(f"ALTER TABLE replacement RENAME TO {name}")


def script(name: str) -> str:
    return (resources.files("fmpipe.sql") / f"{name}.sql").read_text(encoding="utf-8")


def subquery(name: str) -> str:
    return f"({script(name).rstrip().removesuffix(';')})"


def only_row(result: Connection) -> tuple[Any, ...]:
    (row,) = result.fetchall()
    return row


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def joined_key(parts: Iterable[str]) -> str:
    """Return SQL that joins texts into one key. Each follows its length, so that no two keys give the same text."""
    return " || ".join(f"length({part}) || ':' || {part}" for part in parts) or "''"


def literal(text: str) -> str:
    """Quote text as an SQL string, for places where DuckDB binds no parameters, such as views."""
    return "'" + text.replace("'", "''") + "'"


def error_text(error: duckdb.Error) -> str:
    """Return DuckDB's message on one line, without its echo of the query and its advice on reader options."""
    text = str(error).split("\nLINE ")[0].split("Possible fix")[0].split("Possible Solution")[0]
    return " ".join(text.split("The search space used")[0].split()).rstrip(".") + "."


@contextmanager
def as_user_error(place: str, advice: str = "") -> Iterator[None]:
    """Turn DuckDB's errors about SQL or data into a `UserError` that names `place`."""
    try:
        yield
    except _USER_FAULTS as error:
        raise UserError(f"{place}: {error_text(error)} {advice}".rstrip()) from None


def is_number(kind: str) -> bool:
    """Whether the DuckDB type of this name is numeric."""
    return kind.endswith(("INT", "INTEGER", "FLOAT", "DOUBLE")) or (kind.startswith("DECIMAL") and kind.endswith(")"))
