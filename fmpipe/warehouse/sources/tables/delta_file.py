"""One data file of a Delta table, read under the names and types that the table has today."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq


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
