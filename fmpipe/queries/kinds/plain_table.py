"""One query per row of a table that has no entity, and therefore no histories."""

from fmpipe.queries.kinds.event import EventQueries

ROW_NUMBER = "row_number"
"""The key column of a table without an id: a row's position in it, from 1."""


class PlainTableQueries(EventQueries):
    has_history = False

    @property
    def numbers_rows(self) -> bool:
        return not self.spec.events.id

    @property
    def key_columns(self) -> list[str]:
        return list(dict.fromkeys([ROW_NUMBER] * self.numbers_rows + super().key_columns))
