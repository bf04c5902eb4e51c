"""The features that fmpipe cannot check for leaks, because it does not know when their values became known."""

from fmpipe.events.log import EventLog
from fmpipe.queries.task import Task

_MOST_IMPORTANT = 3


def unchecked_features(task: Task, log: EventLog) -> list[str]:
    """Return the features that come from side tables or fixed attributes or, in a table without times, all of them."""
    return list(dict.fromkeys([*_undeclared(task, log), *_fixed_attributes(task)]))


def unchecked_warnings(task: Task, log: EventLog) -> list[str]:
    """Warn about those features, unless an ASOF JOIN or a section of fixed attributes shows that the user knows."""
    if not (names := [name for name in _undeclared(task, log) if not log.side_features.get(name)]):
        return []
    origin = "They come from events.tables" if task.has_days else "The table has no events.time"
    return [
        f"These features cannot be checked for leaks: {_listed(names)}. {origin}, so fmpipe cannot tell when their "
        "values became known. A value of today, such as a total, puts the future into past rows."
    ]


def importance_warnings(task: Task, log: EventLog, importance: dict[str, float]) -> list[str]:
    """Warn if a trained model depends much on one of them."""
    top = [name for name, rise in list(importance.items())[:_MOST_IMPORTANT] if rise > 0]
    if not (
        names := [name for name in top if name in unchecked_features(task, log) and not log.side_features.get(name)]
    ):
        return []
    fix = "keep one row per change, in a related table with since" if task.has_days else "leave it out"
    return [
        f"Among the most important features is {_listed(names)}, which cannot be checked for leaks. If a value was not "
        f"yet known at the time of its row, the metrics are too good to be true: {fix}."
    ]


def _undeclared(task: Task, log: EventLog) -> list[str]:
    return list(log.side_features) if task.has_days else [feature.name for feature in task.schema.features]


def _fixed_attributes(task: Task) -> list[str]:
    return [table.named(feature.name) for table in task.related if not table.has_days for feature in table.features]


def _listed(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:20]) + (f" and {len(names) - 20} more" if names[20:] else "")
