"""What a column's name and cells suggest that it is."""

import re

from fmpipe.events.column_stats import ColumnStats
from fmpipe.events.conventions import CHANGE_TIMES, ENDS, is_loaders
from fmpipe.job.values import fold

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
_START = frozenset({"start", "started", "starts", "begin", "began", "begins"})
_END = frozenset(
    {"end", "ended", "ends", "until", "to", "thru", "through", "till", "stop", "stopped", "closed", "resolved"}
    | {"cancelled", "canceled", "churned", "terminated", "expired", "expires", "expiry", "expiration", "deleted"}
)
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
    return bool(words(column) & _SINCE) or fold(column.name) in (*ENDS, *CHANGE_TIMES)


def named_as_beginning(column: ColumnStats) -> bool:
    """Whether the name suggests the start of something, which may be a state or an event that lasts."""
    return bool(words(column) & _START)


def may_be_an_end(column: ColumnStats) -> bool:
    """Whether a column holds times at which rows end, by its name or by a date that stands for never."""
    is_foreign = is_loaders(column.name) and fold(column.name) not in ENDS.values()
    return is_time(column) and not is_foreign and bool(words(column) & _END or column.far_future)


def is_snapshots_own(column: ColumnStats) -> bool:
    return fold(column.name) in (*ENDS, *CHANGE_TIMES)


def has_unit(column: ColumnStats) -> bool:
    """Whether a column holds numbers that are written as $1,299.00 or 15% are."""
    return column.numbers < NEARLY_ALL <= column.amounts and not named_as_key(column)


def may_count_days(column: ColumnStats) -> bool:
    return column.numbers == 1 and column.day_counts and bool(words(column) & {"date", "at", "on", "day", "dt"})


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
    is_own = not (is_loaders(column.name) or words(column) & _NOT_OF_THE_EVENT)
    return is_time(column) and column.values > 1 and is_own


def is_amount(column: ColumnStats) -> bool:
    names_things = column.codes or named_as_key(column) or named_as_subject(column) or named_as_item(column)
    return column.numbers == 1 and not (column.whole and names_things)


def may_name_things(column: ColumnStats) -> bool:
    """Whether a column could hold ids: it has text or whole numbers, and more than one value."""
    is_other = column.lists or is_time(column) or is_loaders(column.name) or has_unit(column)
    return column.values > 1 and (column.whole or column.numbers < 1) and not is_other
