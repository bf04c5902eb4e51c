"""The features that fmpipe cannot check for leaks, because it does not know when their values became known."""

from fmpipe.warehouse.events.loading import EventLog
from fmpipe.warehouse.query_kind import QueryKind

_MOST_IMPORTANT = 3


def unchecked_features(kind: QueryKind, log: EventLog) -> list[str]:
    """Return the features that come from `events.tables` or, in a table without times, all of them."""
    return list(log.side_features) if kind.has_days else [feature.name for feature in kind.features]


def unchecked_warnings(kind: QueryKind, log: EventLog) -> list[str]:
    """Warn about those features, except where an ASOF JOIN shows that the user has taken time into account."""
    if not (names := _without_time(kind, log)):
        return []
    origin = "They come from events.tables" if kind.has_days else "The table has no events.time"
    return [
        f"These features cannot be checked for leaks: {_listed(names)}. {origin}, so fmpipe cannot tell when their "
        "values became known. A value of today, such as a total, puts the future into past rows."
    ]


def importance_warnings(kind: QueryKind, log: EventLog, importance: dict[str, float]) -> list[str]:
    """Warn if a trained model depends much on one of them."""
    top = [name for name, rise in list(importance.items())[:_MOST_IMPORTANT] if rise > 0]
    if not (names := [name for name in top if name in _without_time(kind, log)]):
        return []
    fix = "keep one row per change in events.tables and use an ASOF JOIN" if kind.has_days else "leave it out"
    return [
        f"Among the most important features is {_listed(names)}, which cannot be checked for leaks. If a value was not "
        f"yet known at the time of its row, the metrics are too good to be true: {fix}."
    ]


def _without_time(kind: QueryKind, log: EventLog) -> list[str]:
    return [name for name in unchecked_features(kind, log) if not log.side_features.get(name)]


def _listed(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:20]) + f" and {len(names) - 20} more" * bool(names[20:])
