"""What there is to tell about a dataset and a trained model: warnings, unchecked features, bad rows and the report."""

import csv

from fmpipe.events.log import EventLog
from fmpipe.queries.task import QueryKind
from fmpipe.storage import files
from fmpipe.storage.workspace import Workspace

_MOST_IMPORTANT = 3


def unchecked_features(kind: QueryKind, log: EventLog) -> list[str]:
    """Return the features that come from side tables or fixed attributes or, in a table without times, all of them."""
    return list(dict.fromkeys([*_undeclared(kind, log), *_fixed_attributes(kind)]))


def unchecked_warnings(kind: QueryKind, log: EventLog) -> list[str]:
    """Warn about those features, unless an ASOF JOIN or a section of fixed attributes shows that the user knows."""
    if not (names := [name for name in _undeclared(kind, log) if not log.side_features.get(name)]):
        return []
    origin = "They come from events.tables" if kind.has_days else "The table has no events.time"
    return [
        f"These features cannot be checked for leaks: {_listed(names)}. {origin}, so fmpipe cannot tell when their "
        "values became known. A value of today, such as a total, puts the future into past rows."
    ]


def importance_warnings(kind: QueryKind, log: EventLog, importance: dict[str, float]) -> list[str]:
    """Warn if a trained model depends much on one of them."""
    top = [name for name, rise in list(importance.items())[:_MOST_IMPORTANT] if rise > 0]
    if not (
        names := [name for name in top if name in unchecked_features(kind, log) and not log.side_features.get(name)]
    ):
        return []
    fix = "keep one row per change, in a related table with since" if kind.has_days else "leave it out"
    return [
        f"Among the most important features is {_listed(names)}, which cannot be checked for leaks. If a value was not "
        f"yet known at the time of its row, the metrics are too good to be true: {fix}."
    ]


def _undeclared(kind: QueryKind, log: EventLog) -> list[str]:
    return list(log.side_features) if kind.has_days else [feature.name for feature in kind.features]


def _fixed_attributes(kind: QueryKind) -> list[str]:
    return [table.named(feature.name) for table in kind.related if not table.has_days for feature in table.features]


def _listed(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:20]) + f" and {len(names) - 20} more" * bool(names[20:])


def save_bad_rows(log: EventLog, workspace: Workspace, name: str) -> list[str]:
    """Replace the job's file of rows that were set aside, or remove it if there are none. Return where it is."""
    file = workspace.bad_rows(name)
    if not log.bad_rows:
        file.unlink(missing_ok=True)
        return []
    with (
        files.replacing(file, workspace.folder("bad_rows") / ".drafts") as draft,
        draft.open("w", encoding="utf-8", newline="") as out,
    ):
        csv.writer(out).writerows([("place", "cause"), *log.bad_rows])
    return [f"The rows that were set aside are listed in {file}."]
