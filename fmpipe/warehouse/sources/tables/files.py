"""A file, folder or glob of Parquet, CSV or JSON Lines files, local or in S3."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from fmpipe.job import Events
from fmpipe.storage import files
from fmpipe.warehouse.database import Connection
from fmpipe.warehouse.sources.finding import FoundFiles
from fmpipe.warehouse.sources.readers import open_files
from fmpipe.warehouse.sources.source_file import SourceFile
from fmpipe.warehouse.sources.tables.table import Part, Table


class FileTable(Table):
    def __init__(self, found: FoundFiles, folder: Path) -> None:
        self._found, self._folder, self.warnings = found, folder, tuple(found.warnings)
        self._parts: dict[str, Part] = {}
        self._opened: dict[str, SourceFile] = {}

    def headers(self, db: Connection, events: Events) -> list[SourceFile]:
        return open_files(db, self._found, events, self._folder, rows=False)

    def parts(self) -> dict[str, Part]:
        """Call this before `open`, so that a file which changes meanwhile is not taken for read."""
        if not self._parts:
            found = zip(self._found.data, files.map_in_threads(files.size_and_version, self._found.data), strict=True)
            self._parts = {str(file): Part(version, size) for file, (size, version) in found}
        return self._parts

    def open(self, db: Connection, events: Events, names: Collection[str] | None = None) -> list[SourceFile]:
        chosen = [file for file in self._found.data if names is None or str(file) in names]
        new = replace(self._found, data=[file for file in chosen if str(file) not in self._opened])
        self._opened |= {str(each.file): each for each in open_files(db, new, events, self._folder, rows=True)}
        return [self._opened[str(file)] for file in chosen]
