"""The interface of a source of events."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from fmpipe.job.values import fold
from fmpipe.warehouse.database import Connection, Warehouse
from fmpipe.warehouse.sources.bad_rows import BadRow
from fmpipe.warehouse.sources.source_file import Header, SourceFile
from fmpipe.warehouse.sources.union import Columns


@dataclass(frozen=True)
class RawRows:
    """Where the rows of `raw` come from."""

    place: str
    """How a message names them all."""
    parts: list[SourceFile] = field(default_factory=list)
    side_tables: dict[str, list[SourceFile]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    side_columns: dict[str, bool] = field(default_factory=dict)
    """The folded names of the columns that come from side tables, each with whether it is joined as of a time."""
    bad_rows: list[BadRow] = field(default_factory=list)
    """The rows that have been set aside so far, under `events.max_bad_rows`."""
    headers: Sequence[SourceFile | Header] = ()
    """Of all the table's files, also if `parts` has only some."""
    inputs: dict[str, Columns] = field(default_factory=dict)
    """The columns of each table that the user's SQL can read."""
    why_read_whole: str | None = None
    """Why the table's new rows cannot be read without the others."""
    versions: dict[str, str] = field(default_factory=dict)
    """The Delta version or Iceberg snapshot that was read, by the job key that names the table."""


class Source(ABC):
    @abstractmethod
    def open(self, db: Connection, warehouse: Warehouse, rows: bool = True) -> AbstractContextManager[RawRows]:
        """Create the view `raw`, valid inside the block. Without `rows`, only its columns need to be right."""


def mentions(sql: str, name: str) -> bool:
    """Whether the name of a column stands in this SQL as a whole word."""
    return bool(fold(name) and re.search(rf"(?<!\w){re.escape(fold(name))}(?!\w)", fold(sql.replace('""', '"'))))
