"""The tables that one run reads, each as it was when the run first asked for it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from fmpipe.job import Events
from fmpipe.job.inputs import DATABASE_SUFFIXES, Dialect, Input
from fmpipe.runtime.errors import UserError
from fmpipe.storage.locations import DatabaseUrl
from fmpipe.tables.database import DatabaseTable, Transactions
from fmpipe.tables.day_copies import DayCopies
from fmpipe.tables.delta import DeltaTable, is_delta_table
from fmpipe.tables.files import FileTable
from fmpipe.tables.finding import find_files
from fmpipe.tables.iceberg import IcebergTable
from fmpipe.tables.table import ArrowTable, Table

Tables = dict[str, Table]
"""By the job key that names each."""
ColumnChoice = Callable[[Tables], dict[str, set[int]]]
"""Return the positions of the needed columns of each table."""


@dataclass
class Snapshot:
    folder: Path
    memory_limit: str | None
    given: Mapping[str, Table] = field(default_factory=dict)
    """Tables that stand in for those of the job, by the key of their path."""
    copies: DayCopies | None = None
    """Where a morning keeps the days of databases for the next."""
    _tables: dict[str, list[Table]] = field(default_factory=dict)
    """By the way in which they are read. A further one has columns that were not foreseen."""
    _transactions: Transactions | None = None

    def is_fetched(self, key: str, named: Input) -> bool:
        """Whether a table's rows come from a database, in the transaction of a `together` block."""
        return key not in self.given and format_of(named) == "database"

    @contextmanager
    def together(self) -> Iterator[Transactions]:
        """Fetch the databases' tables that are taken in the block at its end, those of one database at one moment."""
        if self._transactions:
            yield self._transactions
            return
        before = {way: list(tables) for way, tables in self._tables.items()}
        with closing(Transactions(self.memory_limit, self.folder / "spill", self.copies)) as self._transactions:
            try:
                yield self._transactions
                self._transactions.fetch()
            except BaseException:
                self._tables = before  # the new ones lack their rows
                raise
            finally:
                self._transactions = None

    def take(self, inputs: dict[str, Input], events: Events, choose: ColumnChoice | None) -> Tables:
        """Return the tables, each as the run first read it. Without `choose`, no rows are fetched."""
        ways = {key: _way_to_read(key, named, events) for key, named in inputs.items()}
        with self.together() as transactions:
            taken = {key: self._tables.get(ways[key], []) for key in inputs}
            tables = {
                key: taken[key][0] if taken[key] else self._open(key, inputs[key], events, transactions)
                for key in inputs
            }
            if not choose:
                return tables
            chosen = choose(tables) if any(isinstance(table, ArrowTable) for table in tables.values()) else {}
            for key, table in tables.items():
                if not isinstance(table, ArrowTable):
                    if self.copies:  # files have no snapshot, so longer runs than a morning list them again
                        self._tables[ways[key]] = [table]
                        table.parts()  # now, so that no version is newer than the rows that an earlier job opened
                elif enough := next((each for each in taken[key] if _has_columns(each, chosen[key])), None):
                    tables[key] = enough
                else:
                    tables[key] = new = self._open(key, inputs[key], events, transactions) if taken[key] else table
                    assert isinstance(new, ArrowTable)
                    new.needed, self._tables[ways[key]] = sorted(chosen[key]), [*taken[key], new]
                    if isinstance(new, DatabaseTable):
                        transactions.waiting[new] = ways[key]
        return tables

    def _open(self, key: str, named: Input, events: Events, transactions: Transactions) -> Table:
        if key in self.given:
            return self.given[key]
        path, table_format = named.path, format_of(named)
        if table_format == "database":
            return DatabaseTable(
                named, transactions.connect(path), self.folder, events if key == events.key("path") else None
            )
        assert not isinstance(path, DatabaseUrl)
        if table_format == "iceberg":
            return IcebergTable(named, self.folder)
        if table_format == "delta":
            return DeltaTable(path, self.folder)
        if path.name.lower().endswith(DATABASE_SUFFIXES) and isinstance(path, Path) and path.is_file():
            raise UserError(f"{key}: {path} is a database. Name its table beside the path, as in table = 'orders'.")
        return FileTable(named.place, find_files(path, key, events), self.folder)


def _way_to_read(key: str, named: Input, events: Events) -> str:
    """Return a text for all that decides which rows a table gives, and in which parts."""
    keys = [*Dialect.model_fields, "watermark", "known_at", "time", "incremental"]
    return repr((key == events.key("path"), named.path, named.table, [getattr(events, name) for name in keys]))


def _has_columns(table: Table, needed: set[int]) -> bool:
    return isinstance(table, ArrowTable) and needed <= set(table.needed)


def _is_in_database(named: Input) -> bool:
    """Whether it has a table, and its path is not just the name of an Iceberg catalog."""
    path = named.path
    return bool(named.table) and not (isinstance(path, Path) and not path.suffix and not path.is_file())


def format_of(named: Input) -> Literal["database", "iceberg", "delta", "files"]:
    path = named.path
    if isinstance(path, DatabaseUrl) or _is_in_database(named):
        return "database"
    if named.table or path.name.endswith((".metadata.json", ".metadata.json.gz")):
        return "iceberg"
    return "delta" if is_delta_table(path) else "files"
