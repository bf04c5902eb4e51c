"""The current snapshot of an Iceberg table, from its metadata file or a catalog."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fmpipe.job.inputs import Input, name_parts
from fmpipe.runtime.errors import Denied, Fault, UserError, import_extra
from fmpipe.storage import s3
from fmpipe.tables.table import ArrowTable, Part, write_batches

_EXTRAS = {"sqlite": "sql-sqlite", "postgresql": "sql-postgres", "thrift": "hive"}
"""By the scheme of a catalog's URI."""


class IcebergTable(ArrowTable):
    """Each data file is a part, with the files that delete some of its rows."""

    def __init__(self, named: Input, folder: Path) -> None:
        self._arrow = import_extra("pyiceberg.io.pyarrow", "iceberg", named.place)
        with _explaining_errors(named.place):
            self._table = table = _load(named)
            super().__init__(named.place, table.schema().as_arrow(), folder)
            tasks = sorted(table.scan().plan_files(), key=lambda task: task.file.file_path)
        self._tasks = {task.file.file_path: task for task in tasks}
        self.version = f"Iceberg snapshot {table.metadata.current_snapshot_id}"
        # A column that is dropped and added again has a new id, and no longer reads the old files' values.
        self._identity = f"{table.schema().as_struct()} {table.name_mapping()}"

    def _parts(self) -> dict[str, Part]:
        return {
            name: Part(" ".join(sorted(each.file_path for each in task.delete_files)), task.file.file_size_in_bytes)
            for name, task in self._tasks.items()
        }

    def _copy(self, name: str) -> Path:
        table = self._table
        with _explaining_errors(self.place):
            columns = type(table.schema())(*(table.schema().fields[n] for n in self.needed))
            scan = self._arrow.ArrowScan(table.metadata, table.io, columns, table.scan().row_filter)
            return write_batches(scan.to_record_batches([self._tasks[name]]), self.needed_schema, self.folder)


def catalog_extra(named: Input) -> str | None:
    """Return the extra of pyiceberg that the table's catalog needs, if it has a catalog that needs one."""
    settings = _catalog_settings(named) if named.table and find_spec("pyiceberg") else {}
    kind, scheme = str(settings.get("type", "")).lower(), re.split(r"[+:]", settings.get("uri", ""))[0]
    return kind if kind in ("glue", "dynamodb", "bigquery") else _EXTRAS.get(scheme)


def _catalog_settings(named: Input) -> dict[str, Any]:
    from pyiceberg.utils.config import Config

    return Config().get_catalog_config(Path(str(named.path)).name) or {}


def _load(named: Input) -> Any:
    from pyiceberg.catalog import load_catalog
    from pyiceberg.table import StaticTable

    if not named.table:
        region = {"s3.region": os.environ["AWS_REGION"]} if os.getenv("AWS_REGION") else {}
        return StaticTable.from_metadata(str(named.path), region | _s3_properties({}))
    catalog = Path(str(named.path)).name
    if not (settings := _catalog_settings(named)):
        raise UserError(
            f"There is no database file {named.path}, and no Iceberg catalog '{catalog}'. A path is relative to the "
            "job file, and a catalog is set up in ~/.pyiceberg.yaml or by PYICEBERG_CATALOG__ variables."
        )
    table = load_catalog(catalog, **_s3_properties(settings)).load_table(name_parts(named.table))
    table.io.properties = table.io.properties | _s3_properties(table.io.properties)  # a server may name the endpoint
    return table


def _s3_properties(given: Mapping[str, Any]) -> dict[str, str]:
    """Return what `given` lacks for a store other than AWS's. Without a region, pyiceberg would ask AWS for it."""
    if not (endpoint := given.get("s3.endpoint") or s3.endpoint()):
        return {}
    return {"s3.endpoint": endpoint, "s3.region": given.get("s3.region") or given.get("client.region") or s3.region()}


@contextmanager
def _explaining_errors(place: str) -> Iterator[None]:
    """Turn the errors of pyiceberg and of each catalog's own client into one message."""
    from pyiceberg import exceptions

    try:
        yield
    except (Fault, UserError):
        raise
    except Exception as error:
        text = " ".join(re.sub(r"(?<=://)\S*@", "", str(error)).split()).rstrip(".")
        message = f"The Iceberg table {place}: {text}."
        if isinstance(error, exceptions.UnauthorizedError | exceptions.ForbiddenError | exceptions.OAuthError):
            raise Denied(message) from None
        missing = exceptions.NoSuchTableError | exceptions.NoSuchNamespaceError | FileNotFoundError
        lasting = isinstance(
            error,
            missing | ValueError | NotImplementedError | exceptions.NotInstalledError | exceptions.ValidationError,
        )
        raise (UserError if lasting else Fault)(message) from None
