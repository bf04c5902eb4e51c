"""Events in an Arrow table, as the pyfunc model receives them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from fmpipe.events.raw_rows import RawRows, Source
from fmpipe.job.values import fold
from fmpipe.tables.warehouse import Connection, Warehouse, as_user_error


@dataclass(frozen=True)
class FrameSource(Source):
    """The user's SQL is not run: the table must already be as that SQL would leave it."""

    table: pa.Table
    rename: Mapping[str, str]
    name: str

    @contextmanager
    def open(self, db: Connection, warehouse: Warehouse, rows: bool = True) -> Iterator[RawRows]:
        raw = RawRows(f"the {self.name} given")
        new_names = {fold(old): new for old, new in self.rename.items()}
        db.register(
            "raw", self.table.rename_columns([new_names.get(fold(name), name) for name in self.table.column_names])
        )
        with as_user_error(f"Cannot read {raw.place}"):
            yield raw
