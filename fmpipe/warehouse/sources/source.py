"""The interface of a source of events."""

import re
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from fmpipe.job.values import fold
from fmpipe.warehouse.database import Connection, identifier
from fmpipe.warehouse.sources.readers import SourceFile, select


@dataclass(frozen=True)
class RawRows:
    """Where the rows of `raw` come from."""

    place: str
    """How a message names them all."""
    parts: list[SourceFile] = field(default_factory=list)
    side_tables: list[list[SourceFile]] = field(default_factory=list)

    def place_of(self, db: Connection, column: str, cell: str) -> str:
        """Return the first file that has this cell in this column, or else `place`."""
        for part in self.parts:
            for name in (name for name in part.names if fold(name) == fold(column)):
                query = f"SELECT 1 FROM ({select([part])}) WHERE {identifier(name)}::VARCHAR = ? LIMIT 1"
                if db.execute(query, [cell]).fetchall():
                    return str(part.file)
        return self.place


class Source(ABC):
    @abstractmethod
    def open(self, db: Connection, scratch: Path, rows: bool = True) -> AbstractContextManager[RawRows]:
        """Create the view `raw`, valid inside the block. Without `rows`, only its columns need to be right."""


def mentions(sql: str, name: str) -> bool:
    """Whether the name of a column stands in this SQL as a whole word."""
    return bool(fold(name) and re.search(rf"(?<!\w){re.escape(fold(name))}(?!\w)", fold(sql.replace('""', '"'))))
