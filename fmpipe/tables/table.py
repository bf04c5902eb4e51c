"""The interface of a table, and the base of those that a library reads in Arrow batches."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from fmpipe.job import Events
from fmpipe.storage import cache
from fmpipe.tables.parts import Reader, SourceFile, describe, place_for_copy
from fmpipe.tables.warehouse import Connection


class Part(NamedTuple):
    """A file of a table, or one day of a database's rows."""

    version: str
    """It changes whenever the rows do."""
    size: int


class Table(ABC):
    """A table as it was at one moment."""

    place: str
    """How a message names it."""
    has_fixed_order = False
    """Whether its rows come in the same order on each read, so that a position can name one."""
    version: str = ""
    """How its format names that moment, such as 'Delta version 7'."""
    warnings: tuple[str, ...] = ()
    why_read_whole: str | None = None
    """Why its new rows cannot be read without the others."""

    @abstractmethod
    def headers(self, db: Connection, events: Events) -> list[SourceFile]:
        """Return files that have the table's columns, and need not have its rows."""

    @abstractmethod
    def parts(self) -> dict[str, Part]:
        """Return the parts by name, in order."""

    @abstractmethod
    def open(self, db: Connection, events: Events, names: Collection[str] | None = None) -> list[SourceFile]:
        """Return one file for each of the named parts, by default all. Each part is fetched only once."""


class ArrowTable(Table):
    """A table whose needed columns are copied to Parquet files, so that the user's SQL gains no access to it."""

    def __init__(self, place: str, schema: pa.Schema, folder: Path) -> None:
        self.place, self.schema, self.folder = place, schema, folder
        self.needed: list[int] = []
        """The positions of the columns that are read. The others are null."""
        self._copies: dict[str, Path] = {}
        self._identity = ""
        """All but the columns' names and types that decides how any part is read."""

    def parts(self) -> dict[str, Part]:
        """A part's version covers the columns too, since the same stored cells may get other names."""
        layout = cache.key_of(self._identity, [(field.name, str(field.type)) for field in self.schema])
        return {name: Part(f"{layout} {version}", size) for name, (version, size) in self._parts().items()}

    @abstractmethod
    def _parts(self) -> dict[str, Part]:
        """Return the parts, with versions that change when their stored rows do."""

    @abstractmethod
    def _copy(self, name: str) -> Path:
        """Return a Parquet file with the needed columns of a part."""

    @property
    def needed_schema(self) -> pa.Schema:
        return pa.schema(self.schema.field(n).with_nullable(True) for n in self.needed)

    def headers(self, db: Connection, events: Events) -> list[SourceFile]:
        values = [f"#{n + 1}" for n in range(len(self.schema))]
        return [self._file(self.place, write_batches([], self.schema, self.folder), values)]

    def open(self, db: Connection, events: Events, names: Collection[str] | None = None) -> list[SourceFile]:
        (header,) = self.headers(db, events)
        types = describe(db, f"FROM {header.call()}").values()
        values = [
            f"#{self.needed.index(n) + 1}" if n in self.needed else f"NULL::{kind}" for n, kind in enumerate(types)
        ]
        chosen = [name for name in self.parts() if names is None or name in names]
        self._copies |= {name: self._copy(name) for name in chosen if name not in self._copies}
        opened = [
            self._file(f"{self.place} ({name})" if name else self.place, self._copies[name], values) for name in chosen
        ]
        return opened or ([header] if names is None else [])

    def _file(self, place: str, copy: Path, values: list[str]) -> SourceFile:
        columns = tuple(zip(self.schema.names, values, strict=True))
        return SourceFile(place, copy, Reader("read_parquet", "", columns, types=str(self.schema.types)))


def write_batches(batches: Iterable[pa.RecordBatch], schema: pa.Schema, folder: Path) -> Path:
    """Stream batches into a new Parquet file. Its columns are numbered, since DuckDB would change some names."""
    numbered = pa.schema(field.with_name(f"c{n}") for n, field in enumerate(schema))
    with pq.ParquetWriter(file := place_for_copy(folder), numbered) as writer:
        for batch in batches:
            writer.write_batch(batch.rename_columns(numbered.names).cast(numbered))
    return file
