"""Whether a job's rows can be read and checked part by part."""

from fmpipe.events.raw_rows import RawRows
from fmpipe.events.schema import LogKind
from fmpipe.events.source import one_select
from fmpipe.events.user_sql import why_not_per_row
from fmpipe.tables.warehouse import Connection


def why_checked_whole(db: Connection, kind: LogKind, raw: RawRows) -> str | None:
    """Return why all rows must be checked together, or None. No row is read."""
    spec = kind.spec
    if spec.events.incremental is False:
        return "events.incremental is false."
    if not kind.has_days or kind.numbers_rows:
        return "its rows have no time, or are named by their position."
    if spec.sql and not spec.events.incremental and (why := why_not_per_row(raw.inputs, one_select(db, spec.sql))):
        return (
            f"events.sql {why}. If it gives the same rows for each file, or each day of a database, on its own as for "
            "all together, set events.incremental = true."
        )
    return None
