"""A reason not to trust a day's scores, and its words."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from enum import Enum, auto

from fmpipe.job.related import LABELS, POPULATION

SCORES = "scores"
"""What a doubt about the result has in place of a table's name."""

_PLACES = {
    POPULATION: "the population",
    "events": "the events",
    LABELS: "the table of labels",
    "candidates": "the candidates",
    SCORES: "the scores",
}
_MOST_SHOWN = 3


class Sign(Enum):
    THIN = auto()
    """Rows are lacking, and may still arrive."""
    BUSY = auto()
    """There are more rows than usual, as in a sale."""
    COPIED = auto()
    LASTING = auto()
    """It also spoils later days, whose own rows would look normal."""
    SHORT = auto()
    """The table has lost its oldest days."""
    RESPELLED = auto()
    ODD = auto()


@dataclass(frozen=True)
class Doubt:
    table: str
    column: str
    text: str
    sign: Sign = Sign.ODD
    day: date | None = None
    """The day of the table that looks wrong, if it is one day."""

    def __str__(self) -> str:
        return f"{self.text} (in {place_of(self.table)})"


def place_of(table: str) -> str:
    return _PLACES.get(table, f"the related table '{table}'")


def describe(doubts: Mapping[date, list[Doubt]]) -> str:
    """Return the first few causes of the first few days as one text."""
    texts = [f"{day}: {'; '.join(map(str, own[:_MOST_SHOWN]))}." for day, own in doubts.items()]
    more = f" {len(texts) - _MOST_SHOWN} more days are in doubt." if texts[_MOST_SHOWN:] else ""
    return " ".join(texts[:_MOST_SHOWN]) + more
