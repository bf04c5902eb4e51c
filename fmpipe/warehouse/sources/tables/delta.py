"""The live rows of a Delta table, at the version that it had when it was opened."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from fmpipe.storage.locations import Location
from fmpipe.warehouse.connections import delta
from fmpipe.warehouse.sources.tables.table import ArrowTable, Part, write_batches


class DeltaTable(ArrowTable):
    """Each data file is a part. With deletion vectors or column mapping, the library reads only the whole table."""

    def __init__(self, path: Location, folder: Path) -> None:
        library, self._path = delta.library(path), path
        self._fragments: dict[str, Any] | None = None
        with delta.explaining_errors(path):
            self._table = library.DeltaTable(**delta.address(path))
            super().__init__(str(path), pa.schema(self._table.schema().to_arrow()), folder)
            self.version, identity = f"Delta version {self._table.version()}", self._table.metadata().id
            with suppress(library.exceptions.DeltaProtocolError):
                self._fragments = {each.path: each for each in self._table.to_pyarrow_dataset().get_fragments()}
            added = pa.table(self._table.get_add_actions())
        sizes = dict(zip(map(unquote, added["path"].to_pylist()), added["size_bytes"].to_pylist(), strict=True))
        self._parts = {"": Part(f"{identity} {self.version}", sum(sizes.values()))}
        if self._fragments is None:
            self.why_read_whole = "its Delta table uses deletion vectors or column mapping."
        else:  # a data file is never changed
            self._parts = {name: Part(identity, sizes.get(unquote(name), 0)) for name in sorted(self._fragments)}

    def parts(self) -> dict[str, Part]:
        return self._parts

    def _copy(self, name: str) -> Path:
        columns = self.needed_schema.names
        with delta.explaining_errors(self._path):
            if self._fragments is None:
                batches = pa.RecordBatchReader.from_stream(self._table.scan(columns=columns))
            else:
                batches = self._fragments[name].to_batches(self.schema, columns=columns, batch_readahead=1)
            return write_batches(batches, self.needed_schema, self.folder)
