"""Delta tables as other engines write them, from a log written by hand."""

import json
import struct
import zlib
from urllib.parse import quote

import pyarrow.parquet as pq
from deltalake import Schema
from pyroaring import BitMap64


def write_table(folder, schema, adds, features=(), partitions=()):
    """Commit `adds` as the only version of a table with this Arrow schema."""
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}
    described = {"schemaString": Schema.from_arrow(schema).to_json(), "partitionColumns": partitions}
    table = {"id": folder.name, "format": {"provider": "parquet", "options": {}}, "configuration": {}, **described}
    actions = [{"protocol": protocol}, {"metaData": table}, *({"add": add} for add in adds)]
    (folder / "_delta_log").mkdir()
    (folder / "_delta_log" / f"{0:020}.json").write_text("\n".join(map(json.dumps, actions)))
    return {"events.path": folder}


def data_file(file, rows, deleted=(), **options):
    """Write a Parquet file, and return the action that adds it by its name. `deleted` has positions of rows."""
    file.parent.mkdir(exist_ok=True)
    pq.write_table(rows, file, store_schema=False, **options)
    add = {"path": quote(file.name), "size": file.stat().st_size, "modificationTime": 1, "dataChange": True}
    add |= {"partitionValues": {}, "stats": json.dumps({"numRecords": len(rows)})}
    if deleted:
        bitmap, place = struct.pack("<i", 1681511377) + BitMap64(deleted).serialize(), file.with_suffix(".bin")
        place.write_bytes(struct.pack(">bi", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
        stored = {"storageType": "p", "pathOrInlineDv": place.as_uri(), "offset": 1}
        add["deletionVector"] = stored | {"sizeInBytes": len(bitmap), "cardinality": len(deleted)}
    return add
