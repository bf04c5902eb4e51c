"""The current snapshot of an Iceberg table, from its metadata file or a catalog."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fmpipe.job.inputs import Input, name_parts
from fmpipe.runtime.errors import Denied, Fault, UserError
from fmpipe.runtime.extras import import_extra
from fmpipe.warehouse.sources.tables.table import ArrowTable, Part, write_batches

METADATA_FILE = re.compile(r".*\.metadata\.json(\.gz)?")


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

    def parts(self) -> dict[str, Part]:
        # A column that is dropped and added again has a new id, and no longer reads the old files' values.
        fields = " ".join(str(field.field_id) for field in self._table.schema().fields)
        return {
            name: Part(
                " ".join([fields, *sorted(each.file_path for each in task.delete_files)]), task.file.file_size_in_bytes
            )
            for name, task in self._tasks.items()
        }

    def _copy(self, name: str) -> Path:
        table = self._table
        with _explaining_errors(self.place):
            columns = type(table.schema())(*(table.schema().fields[n] for n in self.needed))
            scan = self._arrow.ArrowScan(table.metadata, table.io, columns, table.scan().row_filter)
            return write_batches(scan.to_record_batches([self._tasks[name]]), self.needed_schema, self.folder)


def _load(named: Input) -> Any:
    from pyiceberg.catalog import load_catalog
    from pyiceberg.table import StaticTable
    from pyiceberg.utils.config import Config

    if not named.table:
        return StaticTable.from_metadata(str(named.path), _s3_properties())
    catalog = Path(str(named.path)).name
    if not Config().get_catalog_config(catalog):
        raise UserError(
            f"There is no database file {named.path}, and no Iceberg catalog '{catalog}'. A path is relative to the "
            "job file, and a catalog is set up in ~/.pyiceberg.yaml or by PYICEBERG_CATALOG__ variables."
        )
    return load_catalog(catalog).load_table(name_parts(named.table))


def _s3_properties() -> dict[str, str]:
    """Return the endpoint and region. Another store always gets a region, or pyiceberg asks AWS for it."""
    region = os.environ.get("AWS_REGION")
    if endpoint := os.environ.get("AWS_ENDPOINT_URL"):
        return {"s3.endpoint": endpoint, "s3.region": region or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"}
    return {"s3.region": region} if region else {}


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
