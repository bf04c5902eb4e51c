"""The keys of related tables that the job leaves out, and the tables' headers settle."""

from functools import cache

from fmpipe.events.conventions import implied_keys
from fmpipe.events.related import related_tables
from fmpipe.events.source import Source
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.related import in_hop_order, links_of
from fmpipe.job.values import fold
from fmpipe.runtime.errors import UserError
from fmpipe.tables.snapshot import Snapshot
from fmpipe.tables.warehouse import Warehouse


def with_implied_keys(warehouse: Warehouse, snapshot: Snapshot, spec: DataSpec) -> DataSpec:
    """Return the spec with `table.column` for each column in `on` that the events lack and an attribute table has.

    A snapshot of a known tool also gets its `until` and `deleted`. A model stores the result, so a column that a table
    gains later changes nothing. Only headers are read.
    """
    tables = {table.name: table for table in related_tables(spec) if not spec.related[table.name].time}
    listed = set(map(fold, spec.model_copy(update={"related": {}}).columns))

    @cache
    def header(name: str | None) -> set[str]:
        read = tables[name] if name else spec
        return Source(snapshot, read.events, read.sql).column_names(warehouse)

    def owner(name: str, column: str) -> str | None:
        # A table that is itself joined by the column cannot supply it.
        others = [each for each in tables if each != name and fold(column) not in map(fold, spec.related[each].on)]
        if fold(column) in listed or not others or fold(column) in header(None):
            return None
        if len(found := [each for each in others if fold(column) in header(each)]) > 1:
            raise UserError(f"related.{name}.on: {' and '.join(found)} have '{column}'. Write '{found[0]}.{column}'.")
        return next(iter(found), None)

    related = {}
    for name, table in spec.related.items():
        links = ((link.table or owner(name, link.column), link) for link in links_of(name, spec.related))
        on = {f"{hop}.{link.column}" if hop else link.column: link.own for hop, link in links}
        related[name] = table.model_copy(
            update={"on": on, **(implied_keys(table, header(name)) if table.since else {})}
        )
    try:
        in_hop_order(related)
    except ValueError as error:
        raise UserError(f"related: {error}.") from None
    return spec.model_copy(update={"related": related})
