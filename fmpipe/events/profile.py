"""A table's profile: a few sums for each day and column, which the guards compare. It holds no key and no cell."""

from datetime import date
from typing import Literal, NamedTuple

from pydantic import BaseModel

View = Literal["queries", "outcomes", "known", "whole"]
"""Which rows a profile counts on a day:

- `queries`: those whose time is on it, pending or not, without their outcomes;
- `outcomes`: the outcomes that became known on it;
- `known`: the rows that became known on it;
- `whole`: all rows, as if of the one day `WHOLE`.
"""

WHOLE = date(1970, 1, 1)
PARTS = 9
NULL_PART, NEGATIVE_PART, ZERO_PART, POSITIVE_PART = range(4)
"""The parts of a number. After the null part, a time has the quarters of its day, and a text eight groups by hash."""


class Column(NamedTuple):
    name: str
    role: Literal["key", "time", "number", "text"]
    is_filled_later: bool = False
    """Whether a null may rightly become a value, as an outcome does in a table without `known_at`."""


class ColumnDay(NamedTuple):
    parts: tuple[int, ...]
    """How many rows each of the `PARTS` has."""
    size: float
    spread: float
    """The mean and deviation of the logarithms of a number's absolute values. A change of unit moves only the mean."""
    values: int
    new_values: int
    """Of a text: how many distinct values the day has, and how many of them no earlier day had."""
    cells: int
    sketch: tuple[int, ...]
    """The distinct cells each add 1 or -1 to one of these sums, by their hash.

    The squared distance of two sketches estimates how many cells only one of them has (Alon, Matias and Szegedy 1996).
    """


class Day(NamedTuple):
    rows: int = 0
    step: int = 1
    """A large day is sampled: each of its `rows` stands for this many."""
    copies: int = 0
    """The rows without an id that repeat another row."""
    columns: tuple[ColumnDay, ...] = ()

    @property
    def total(self) -> int:
        return self.rows * self.step


class Profile(BaseModel):
    table: str
    view: View
    columns: list[Column]
    form: str
    """A hash of how it was taken. Only profiles of one form can be compared."""
    forgotten: int = 0
    """How many entities were left out, since they are forgotten."""
    first: date
    """The first whole day that it covers."""
    days: dict[date, Day]
    marks: dict[int, str] = {}
    """Of a sample of an attribute table's rows: by a hash of the key, two hexadecimal digits per column but the key."""

    @property
    def name(self) -> str:
        return f"{self.table}/{self.view}"

    def before(self, end: date) -> "Profile":
        """Return its days before `end`, the empty ones too. A whole table's one day becomes `end`."""
        if self.view == "whole":
            return self.model_copy(update={"days": {end: self.days.get(WHOLE, Day())}})
        days = map(date.fromordinal, range(self.first.toordinal(), end.toordinal()))
        return self.model_copy(update={"days": {day: self.days.get(day, Day()) for day in days}})
