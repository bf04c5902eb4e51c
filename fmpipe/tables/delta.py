"""A Delta table: opening it, and reading its live rows file by file."""

import json
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq

from fmpipe.runtime.errors import Fault, UserError, import_extra
from fmpipe.storage import files, s3
from fmpipe.storage.locations import Location, Url, locate
from fmpipe.tables import delta
from fmpipe.tables.table import ArrowTable, Part, write_batches

_ODD_NAME = re.compile(r"[\[\]|\\]|%[0-9A-Fa-f]{2}")


def is_delta_table(path: Location) -> bool:
    return files.exists(path / "_delta_log")


def library(path: Location) -> Any:
    return import_extra("deltalake", "delta", path)


def address(path: Location) -> dict[str, Any]:
    """Return the arguments by which deltalake finds a table.

    It follows AWS's profiles only as long as there is no endpoint, so with one it is given all settings.
    """
    if isinstance(path, Path):
        return {"table_uri": path.as_uri()}
    options = None
    if endpoint := s3.endpoint():
        options = {"aws_endpoint": endpoint, "aws_region": s3.region(), **s3.credentials(path)}
        options["allow_http"] = str(endpoint.startswith("http://")).lower()
    return {"table_uri": quote(path, safe=":/"), "storage_options": options}


def open_table(path: Location) -> Any:
    """Return a table that exists, to read or to write.

    deltalake panics or loses its way under some local names, and resolves a link when it opens a table. So such a
    table is opened in a plain folder that links to its log, and that folder is then replaced by a link to the table.
    """
    if not (isinstance(path, Path) and _ODD_NAME.search(str(path.resolve()))):
        return library(path).DeltaTable(**address(path))
    scratch = tempfile.TemporaryDirectory(prefix="fmpipe-delta-")
    (alias := Path(scratch.name, "table")).mkdir()
    (alias / "_delta_log").symlink_to(path / "_delta_log")
    table = library(path).DeltaTable(**address(alias))
    shutil.rmtree(alias)
    alias.symlink_to(path)
    weakref.finalize(table, scratch.cleanup)
    return table


@contextmanager
def explaining_errors(path: Location) -> Iterator[None]:
    """Turn the library's errors and panics into one message. Some errors are plain `Exception`s, with colours."""
    try:
        yield
    except (Fault, UserError):
        raise
    except BaseException as error:
        if not (isinstance(error, Exception) or type(error).__name__ == "PanicException"):
            raise
        text = " ".join(re.sub(r"\x1b\[[\d;]*m|↳|(?<=://)\S*@", "", str(error)).split()).rstrip(".")
        passing = isinstance(error, OSError | library(path).exceptions.CommitFailedError)
        kind = Fault if passing and not isinstance(error, pa.ArrowInvalid) else UserError
        raise kind(f"The Delta table {path}: {text}.") from None


def read_data_file(
    content: BinaryIO, schema: pa.Schema, mapping: str, partition: Mapping[str, Any], live: pa.BooleanArray | None
) -> Iterator[pa.RecordBatch]:
    """Yield the rows that are `live`, by default all. A column that the file lacks is null, or its partition's value.

    `mapping` is the table's mode of column mapping. INT96 is read in microseconds, since nanoseconds end in 2262.
    """
    file, start = pq.ParquetFile(content, coerce_int96_timestamp_unit="us"), 0
    stored = list(file.schema_arrow)
    names = {field.name: _stored_name(field, stored, mapping) for field in schema if field.name not in partition}
    for batch in file.iter_batches(columns=list(filter(None, names.values()))):
        columns = [
            _conformed(batch[name], field.type, mapping)
            if (name := names.get(field.name))
            else pa.repeat(pa.scalar(partition.get(field.name), field.type), len(batch))
            for field in schema
        ]
        rows = pa.record_batch(columns, schema=schema)
        if live is not None:  # it may end with its last deleted row
            mask = live[start : start + len(rows)]
            rows = rows.filter(pa.concat_arrays([mask, pa.repeat(True, len(rows) - len(mask))]))
        start += len(batch)
        yield rows


def _stored_name(field: pa.Field, stored: Sequence[pa.Field], mapping: str) -> str | None:
    """Return a field's name in the file: by its id or physical name if the table maps columns, and in any case."""
    mapped = {} if mapping == "none" else field.metadata or {}
    if mapping == "id" and (number := mapped.get(b"delta.columnMapping.id")):
        for each in stored:
            if (each.metadata or {}).get(b"PARQUET:field_id") == number:
                return each.name
    name = mapped.get(b"delta.columnMapping.physicalName", field.name.encode()).decode()
    alike = [each.name for each in stored if each.name.lower() == name.lower()]
    return name if name in alike else next(iter(alike), None)


def _conformed(cells: pa.Array, kind: pa.DataType, mapping: str) -> pa.Array:
    """Cast stored cells to `kind`. A cast matches a struct's members by name, so they are renamed first."""
    return (cells.view(_renamed(cells.type, kind, mapping)) if pa.types.is_nested(kind) else cells).cast(kind)


def _renamed(stored: pa.DataType, kind: pa.DataType, mapping: str) -> pa.DataType:
    if pa.types.is_struct(stored):
        members = {_stored_name(field, list(stored), mapping): field for field in kind}
        return pa.struct(
            (members[each.name].name, _renamed(each.type, members[each.name].type, mapping))
            if each.name in members
            else (f"(dropped {n})", each.type)
            for n, each in enumerate(stored)
        )
    if pa.types.is_map(stored):
        return pa.map_(
            _renamed(stored.key_type, kind.key_type, mapping), _renamed(stored.item_type, kind.item_type, mapping)
        )
    if pa.types.is_list(stored) or pa.types.is_large_list(stored):
        list_of = pa.list_ if pa.types.is_list(stored) else pa.large_list
        return list_of(_renamed(stored.value_type, kind.value_type, mapping))
    return stored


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
