"""The one definition of a feature over earlier rows. Summaries, statistics and the aggregates of rules are all this."""

from dataclasses import dataclass
from typing import Literal

Function = Literal["count", "sum", "mean", "min", "max", "distinct", "share"]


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
    magnitude: float | None = None
    """The size of the largest usual values, from which the precision of sums follows. None for whole numbers."""

    @property
    def across_entities(self) -> bool:
        return not self.table and "entity" not in self.by
