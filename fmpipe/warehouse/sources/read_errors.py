"""Messages for files that turn out to be damaged, or to change, while DuckDB reads them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import duckdb

from fmpipe.runtime.errors import IncompleteFile
from fmpipe.warehouse.database import as_user_error, error_text
from fmpipe.warehouse.sources.source import RawRows
from fmpipe.warehouse.sources.source_file import SourceFile


@contextmanager
def naming_files(raw: RawRows) -> Iterator[None]:
    """Turn DuckDB's read errors into messages that name the user's file, and not its copy."""
    with as_user_error(f"Cannot read {raw.place}"):
        try:
            yield
        except (duckdb.InvalidInputException, duckdb.IOException) as error:
            named = (part for part in chain(raw.parts, *raw.side_tables.values()) if str(part.readable) in str(error))
            if not (part := next(named, None)):
                raise
            raise IncompleteFile(_explain_damage(part, error), part.file) from None


@contextmanager
def unchanged(parts: list[SourceFile]) -> Iterator[None]:
    """Refuse a file that grows while it is read in place."""
    sizes = [part.readable.stat().st_size for part in parts]
    yield
    for part, size in zip(parts, sizes, strict=True):
        if part.readable.stat().st_size != size:
            raise IncompleteFile(f"{part.file} changed while it was read. Wait until it is complete.", part.file)


def _explain_damage(part: SourceFile, error: duckdb.Error) -> str:
    if not (line := re.search(r"CSV Error on Line: (\d+)\s+Original Line: (.*)", str(error))):
        return f"{part.file} cannot be read: {error_text(error).replace(str(part.readable), str(part.file))}"
    cause = (
        "has a quote that is not closed"
        if "unterminated quote" in str(error)
        else f"does not have {len(part.reader.columns)} cells"
    )
    return (
        f"{part.file} cannot be split into columns: line {int(line[1]):,} ({line[2][:80]!r}) {cause}, as when a file "
        "is cut off or has a footer. Mend it, state its dialect in events.delimiter, skip_rows, quote or escape, or "
        "allow a few ragged lines with events.max_bad_rows."
    )
