"""What a column's name and cells suggest that it is."""

import re

from fmpipe.events.column_stats import ColumnStats

NEARLY_ALL = 0.95

_KEY = frozenset({"id", "uid", "uuid", "guid", "key", "no", "nr", "number", "code", "sku", "upc", "zip", "postcode"})
_SUBJECT = frozenset(
    {"user", "customer", "client", "account", "member", "subscriber", "visitor", "patient", "player", "student"}
    | {"person", "entity", "device", "card", "machine", "store", "household", "shopper", "buyer", "guest", "payer"}
    | {"borrower", "employee", "driver", "rider", "seller", "merchant", "vendor", "company", "tenant", "donor"}
)
_ITEM = frozenset(
    {"item", "product", "sku", "article", "stock", "asin", "upc", "movie", "film", "book", "song", "track", "video"}
    | {"content", "offer", "course", "game", "app", "title"}
)
_SINCE = frozenset({"since", "from", "valid", "effective"})
_TIME = frozenset({"time", "timestamp", "ts", "date", "datetime", "dt", "day", "hour", "at", "on", "when", "epoch"})
_NOT_OF_THE_EVENT = frozenset({"birth", "birthday", "birthdate", "born", "dob", "due", "expiry", "expires"})
_LABEL = frozenset({"label", "target", "y", "outcome", "response"})
_DEED = frozenset({"click", "clicked", "churn", "churned", "fraud", "converted", "conversion", "default", "rating"})


def words(column: ColumnStats) -> set[str]:
    """Split a column's name into words, so that CustomerID, customer_id and customerid all give the same."""
    found = {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", column.name)}
    joined = found & {f"{subject}id" for subject in _SUBJECT | _ITEM}
    return found - joined | {part for word in joined for part in (word[:-2], "id")}


def named_as_key(column: ColumnStats) -> bool:
    return bool(words(column) & _KEY) and not words(column) & {"of", "count"}


def named_as_subject(column: ColumnStats) -> bool:
    """Whether the name suggests an entity, as user_id does and user_age does not."""
    rest = words(column) - _KEY - {"name"}
    return bool(rest) and rest <= _SUBJECT


def named_as_item(column: ColumnStats) -> bool:
    """Whether the name suggests what an entity buys, reads or plays."""
    name = words(column)
    return bool(name & _ITEM) and name <= _ITEM | _KEY | {"name"}


def named_as_start(column: ColumnStats) -> bool:
    """Whether the name suggests the time from which a state holds."""
    return bool(words(column) & _SINCE)


def label_rank(column: ColumnStats) -> int:
    """Return how strongly the column suggests a label, or 0 if not at all."""
    name = words(column)
    deed = name & _DEED and (column.binary or name <= _DEED)
    return 4 * bool(name and name <= _LABEL) + 2 * bool(deed) + column.binary


def is_time(column: ColumnStats) -> bool:
    """Whether a column holds times. Numbers and unreadable dates count only if the column's name suggests a time."""
    named = bool(words(column) & _TIME)
    if column.times >= NEARLY_ALL:
        return named or column.numbers < NEARLY_ALL
    return named and column.dated


def may_be_of_the_event(column: ColumnStats) -> bool:
    return is_time(column) and column.values > 1 and not words(column) & _NOT_OF_THE_EVENT


def is_amount(column: ColumnStats) -> bool:
    return column.numbers == 1 and not (column.whole and (column.codes or named_as_key(column)))


def may_name_things(column: ColumnStats) -> bool:
    """Whether a column could hold ids: it has text or whole numbers, and more than one value."""
    return column.values > 1 and (column.whole or column.numbers < 1) and not (column.lists or is_time(column))
