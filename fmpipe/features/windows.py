"""The one definition of a feature over earlier rows. Summaries, statistics and the aggregates of rules are all this."""

from dataclasses import dataclass
from typing import Literal

from fmpipe.features.words import Words

Function = Literal["count", "sum", "mean", "min", "max", "distinct", "share", "first", "last", "trend", "age"]
"""A trend is the last value minus the mean. An age is the days since the last row, or until the next planned one."""

OWN_ROW = ("query",)
"""The key of a window that holds only the query's own cells."""


@dataclass(frozen=True, kw_only=True)
class Window:
    """An aggregate of the rows with a query's key that became known in the last `seconds` before its cutoff."""

    table: str | None = None
    """The related table, or None for the main log."""
    by: tuple[str, ...] = ("entity",)
    """The warehouse columns that are the query's key."""
    seconds: int
    function: Function
    value: str = ""
    """The SQL of what is aggregated, for one row. A null is left out."""
    of_cells: bool = False
    """Whether `value` names the user's columns, and not the warehouse's."""
    equals: str | None = None
    """The category of a share."""
    where: tuple[str, str] | None = None
    """A column and a category, if only the rows of that type count."""
    words: Words | None = None
    output: int = 0
    """If `value` is text: the model that makes a number of it, and which of its outputs."""
    ahead: bool = False
    """Whether the span lies after the cutoff. Planned rows count by their time, once they are known."""
    magnitude: float | None = None
    """The size of the largest usual values, from which the precision of sums follows. None for whole numbers."""

    @property
    def across_entities(self) -> bool:
        return not self.table and "entity" not in self.by and self.by != OWN_ROW
