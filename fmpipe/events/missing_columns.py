"""Finding files that lack a column which others have. DuckDB would silently fill it with nulls."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fmpipe.events.members import roots_of
from fmpipe.events.raw_rows import RawRows, mentions
from fmpipe.events.schema import Schema
from fmpipe.job.values import fold
from fmpipe.runtime.errors import MissingColumn, UserError
from fmpipe.tables.parts import Header, SourceFile


@dataclass(frozen=True)
class AddedColumn:
    """A column that only the earliest files lack."""

    name: str
    warning: str


def check_missing_columns(raw: RawRows, used: set[str], schema: Schema) -> list[AddedColumn]:
    """Refuse a file that lacks a column of `used` or of the user's SQL, unless the log gained it later."""
    added, used = [], {root for name in used for root in roots_of(name)}
    for parts in (raw.headers, *raw.side_tables.values()):
        names = {fold(name): name for part in parts for name in part.names}
        needed = {key: name for key, name in names.items() if key in used or mentions(schema.sql or "", name)}
        added += _check_table(parts, needed, schema)
    return added


def _check_table(parts: Sequence[SourceFile | Header], needed: dict[str, str], schema: Schema) -> list[AddedColumn]:
    first: dict[str, SourceFile | Header] = {}
    awaited: Counter[str] = Counter()
    for part in parts:
        counts = Counter(map(fold, part.names))
        if twice := next((name for key, name in needed.items() if counts[key] > 1), None):
            raise UserError(f"{part.file} has more than one column named '{twice}'. Rename or remove the others.")
        lacking = _lacking(needed, set(counts), schema)
        for key in lacking:
            if key in first or 2 * len(lacking) > len(needed) or not _may_be_gained(key, schema):
                if len(needed) > 1 and needed.keys().isdisjoint(counts):
                    raise UserError(
                        f"{part.file} does not begin with the header of the other files. Mend or remove it."
                    )
                raise MissingColumn(
                    f"{part.file} has no column '{needed[key]}', which the job reads and other files have. Export it "
                    "again with that column, or add the column with no values if it really has none.",
                    needed[key],
                    schema.events.key("rename"),
                )
        awaited.update(lacking)
        first = dict.fromkeys(needed.keys() & counts, part) | first
    return [
        AddedColumn(
            key, f"The column '{needed[key]}' begins with {first[key].file}. It is null in the files before: {files:,}."
        )
        for key, files in awaited.items()
    ]


def _lacking(needed: dict[str, str], present: set[str], schema: Schema) -> list[str]:
    """Return the needed columns that a file lacks.

    One with no known_at, label or outcome is pending, and needs none.
    """
    known_at = schema.events.known_at
    later = {fold(name) for name in (known_at, schema.target.column, *schema.roles.outcomes) if name}
    pending = known_at and later.isdisjoint(present)
    return [key for key in needed if key not in present and not (pending and key in later)]


def _may_be_gained(key: str, schema: Schema) -> bool:
    """Whether early files may lack this column. They may not if the model was trained with it in every file."""
    events, cell_formats = schema.events, schema.cell_formats
    vital = {fold(name) for name in (*events.entity, events.time, events.known_at) if name}
    return key not in vital and (cell_formats is None or key in cell_formats.gained)
