"""How well the keys of the queries match those of each other table. Ids in two forms would join nothing, silently."""

from typing import NamedTuple

from fmpipe.warehouse.database import Connection, only_row, run
from fmpipe.warehouse.events.entities import readable_key
from fmpipe.warehouse.query_kind import QueryKind
from fmpipe.warehouse.related_table import LabelTable, RelatedEvents, RelatedTable

_FEW = 0.5


class Match(NamedTuple):
    rate: float
    """The share of the labelled queries whose key the table has, at any time. For labels: that the events have."""
    warning: str | None


def measure_matches(db: Connection, kind: QueryKind) -> dict[str, Match]:
    return {table.name: _match(db, table) for table in kind.other_tables}


def _match(db: Connection, table: RelatedTable) -> Match:
    is_labels = isinstance(table, LabelTable)
    key, rows = ("entity", "revisions") if is_labels else (table.key_sql, table.revisions)
    db.execute(f"CREATE OR REPLACE TEMP VIEW our_keys AS SELECT {key} AS key FROM queries")
    db.execute(f"CREATE OR REPLACE TEMP VIEW their_keys AS SELECT entity AS key FROM {rows}")
    rate, used, ours, theirs = only_row(run(db, "queries/matches"))
    # Few customers may have a ticket. Its key is right all the same if most tickets have a customer.
    if rate >= _FEW or (isinstance(table, RelatedEvents) and used >= _FEW):
        return Match(rate, None)
    place, other = ("target.path", "the events") if is_labels else (f"{table.section}.on", f"'{table.name}'")
    ours, theirs = (", ".join(map(readable_key, keys or [])) for keys in (ours, theirs))
    return Match(
        rate,
        f"{place}: only {rate:.1%} of the queries find their key in {other}. "
        + (f"Keys of queries that are not found: {ours}. " if ours else "The others have no key. ")
        + f"Keys in {other} that no query has: {theirs}. " * bool(theirs)
        + "Keys are compared as text, so check that both sides write them alike.",
    )
