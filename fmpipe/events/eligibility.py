"""Whether a job's rows can be read and checked part by part."""

from fmpipe.events.raw_rows import RawRows
from fmpipe.events.schema import Schema
from fmpipe.events.source import one_select
from fmpipe.events.user_sql import why_not_per_row
from fmpipe.tables.warehouse import Connection


def why_checked_whole(db: Connection, schema: Schema, raw: RawRows) -> str | None:
    """Return why all rows must be checked together, or None. No row is read."""
    if schema.events.incremental is False:
        return f"{schema.events.key('incremental')} is false."
    if not schema.has_days or schema.numbers_rows:
        return "its rows have no time, or are named by their position."
    if (
        schema.sql
        and not schema.events.incremental
        and (why := why_not_per_row(raw.inputs, one_select(db, schema.sql, schema.events)))
    ):
        return (
            f"{schema.events.key('sql')} {why}. If it gives the same rows for each file, or each day of a database, "
            f"on its own as for all together, set {schema.events.key('incremental')} = true."
        )
    return None
