"""The live rows of a Delta table, at the version that it had when it was opened."""

import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from fmpipe.runtime.errors import UserError
from fmpipe.storage import files
from fmpipe.storage.locations import Location, Url, locate
from fmpipe.warehouse.connections import delta
from fmpipe.warehouse.sources.tables.delta_file import read_data_file
from fmpipe.warehouse.sources.tables.table import ArrowTable, Part, write_batches

_WIDENING = {"typeWidening", "typeWidening-preview"}
_READ_FEATURES = _WIDENING | {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
}


class DeltaTable(ArrowTable):
    """Each data file is a part. deltalake reads only the log, since its readers lose or refuse some cells."""

    def __init__(self, path: Location, folder: Path) -> None:
        self._path = path
        with delta.explaining_errors(path):
            self._table = table = delta.open_table(path)
            super().__init__(str(path), pa.schema(table.schema().to_arrow()), folder)
            self.version, metadata = f"Delta version {table.version()}", table.metadata()
            added, features = pa.table(table.get_add_actions()), set(table.protocol().reader_features or ())
            # A column that is dropped and added again keeps its name, and is stored under another.
            self._identity = metadata.id + json.dumps(json.loads(table.schema().to_json()), sort_keys=True)
        self._mapping = metadata.configuration.get("delta.columnMapping.mode", "none")
        used = [name for name in ("path", "size_bytes", "partition", "deletion_vector") if name in added.column_names]
        self._files: dict[str, Any] = {each["path"]: each for each in added.select(used).sort_by("path").to_pylist()}
        if unknown := sorted(features - _READ_FEATURES):
            raise UserError(f"The Delta table {path} uses {unknown[0]}, which fmpipe cannot read. Export it without.")
        if features & _WIDENING and any(each.get("deletion_vector") for each in self._files.values()):
            raise UserError(
                f"The Delta table {path} has widened types and rows in deletion vectors, which deltalake cannot read "
                "together. Run REORG TABLE ... APPLY (PURGE) on it."
            )

    def _parts(self) -> dict[str, Part]:
        """A data file is never changed, but more of its rows may be deleted."""
        return {name: Part(str(each.get("deletion_vector")), each["size_bytes"]) for name, each in self._files.items()}

    def _copy(self, name: str) -> Path:
        added, file = self._files[name], self._locate(name)
        with delta.explaining_errors(self._path), files.open_binary(file) as content:
            live = self._live_rows[_resolved(file)] if added.get("deletion_vector") else None
            batches = read_data_file(content, self.needed_schema, self._mapping, added.get("partition") or {}, live)
            return write_batches(batches, self.needed_schema, self.folder)

    @cached_property
    def _live_rows(self) -> dict[Location, pa.BooleanArray]:
        """By each file that has a deletion vector, which of its rows are left."""
        found = pa.RecordBatchReader.from_stream(self._table.deletion_vectors()).read_all()
        masks = zip(found["filepath"].to_pylist(), found["selection_vector"], strict=True)
        return {_resolved(self._locate(uri)): mask.values for uri, mask in masks}

    def _locate(self, uri: str) -> Location:
        """Return the file that the log names. It may lie outside the table's folder, as those of a shallow clone do."""
        scheme, host, path, *_ = urlsplit(uri)
        if not (scheme or path.startswith("/")):
            return self._path / unquote(uri)
        if isinstance(self._path, Path) and scheme in ("", "file"):
            return Path(unquote(path))
        if re.fullmatch(r"(s3[an]?)?", scheme):
            return Url(f"{locate(f's3://{host or self._path.parts[0]}')}{unquote(path)}")
        raise UserError(f"The Delta table {self._path} has a data file under {scheme}://, which fmpipe cannot read.")


def _resolved(file: Location) -> Location:
    return file.resolve() if isinstance(file, Path) else file
