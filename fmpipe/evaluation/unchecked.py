"""The features that fmpipe cannot check for leaks, because it does not know when their values became known."""

from fmpipe.events.conventions import is_last_change
from fmpipe.events.formula_columns import named_columns
from fmpipe.events.log import EventLog
from fmpipe.events.related import RelatedTable, related_tables
from fmpipe.job.data import Events
from fmpipe.job.related import undated_remedies
from fmpipe.job.values import fold
from fmpipe.queries.task import Task

_MOST_IMPORTANT = 3


def undated_features(task: Task, log: EventLog) -> dict[str, str]:
    """Return the features that show today's value in every past query, and that nobody has vouched for.

    Each comes with the job's setting that would. A table that is reached through such a column is no better.
    """
    found = {name: _setting(task.spec.events, name) for name in _undated_columns(task.spec.events, log, [])}
    doubted_links = {link.column: found[link.name] for link in task.schema.links if link.name in found}
    doubted: dict[tuple[str | None, str], str] = {(None, fold(name)): setting for name, setting in found.items()}
    found = {feature.name: found[feature.name] for feature in task.schema.features if feature.name in found}
    for table in related_tables(task.spec):
        own = _of_table(table, log.related[table.name], doubted_links)
        doubted |= {(table.name, fold(name)): setting for name, setting in own.items()}
        doubted_links |= {link.column: own[link.name] for link in table.links if link.name in own}
        found |= {table.named(each.name): own[each.name] for each in (*table.features, *table.ages) if each.name in own}
    for name, formula in task.spec.derived.items():
        read = ((each.table, fold(each.column)) for each in named_columns(task.spec, f"derived.{name}", formula))
        if setting := next((doubted[column] for column in read if column in doubted), None):
            found[name] = setting
    return found


def unchecked_features(task: Task, log: EventLog) -> list[str]:
    """Return the features of side tables and undated attributes or, in a table without times, all of them."""
    attributes = (
        table.named(feature.name)
        for table in related_tables(task.spec)
        for feature in table.features
        if not log.related[table.name].records_changes
    )
    return list(dict.fromkeys([*_undeclared(task, log), *attributes]))


def unchecked_warnings(task: Task, log: EventLog) -> list[str]:
    """Warn about those of a plain table or of side tables, unless an ASOF JOIN or `fixed` settles it."""
    names = _undeclared(task, log)
    if task.has_days:
        names = [name for name in names if name in undated_features(task, log)]
    if not names:
        return []
    origin = "They come from events.tables" if task.has_days else "The table has no events.time"
    return [
        f"These features cannot be checked for leaks: {_listed(names)}. {origin}, so fmpipe cannot tell when their "
        "values became known. A value of today, such as a total, puts the future into past rows."
    ]


def has_suspects(task: Task, log: EventLog) -> bool:
    """Whether `importance_warnings` could have anything to say."""
    return bool(undated_features(task, log)) or not task.has_days


def importance_warnings(task: Task, log: EventLog, importance: dict[str, float]) -> list[str]:
    """Warn if a trained model depends much on one of them."""
    top = [name for name, rise in list(importance.items())[:_MOST_IMPORTANT] if rise > 0]
    undated = undated_features(task, log)
    if not (
        names := [name for name in top if name in undated or (not task.has_days and name in _undeclared(task, log))]
    ):
        return []
    fix = (
        undated_remedies({name: undated[name] for name in names if name in undated})
        if task.has_days
        else "Leave it out."
    )
    return [
        f"Among the most important features is {_listed(names)}, which cannot be checked for leaks. If a value was not "
        f"yet known at the time of its row, the metrics are too good to be true. {fix}"
    ]


def _of_table(table: RelatedTable, log: EventLog, doubted_links: dict[str, str]) -> dict[str, str]:
    names = [each.name for each in table.columns]
    if setting := next((doubted_links[link.column] for link in table.key if link.column in doubted_links), None):
        return dict.fromkeys([*names, *(age.name for age in table.ages)], setting)
    found = {name: _setting(table.events, name) for name in _undated_columns(table.events, log, names)}
    since = table.events.time or ""
    if not (log.records_changes or table.events.is_fixed(since)) and is_last_change(since):  # so the start moves too
        found |= {age.name: _setting(table.events, since) for age in table.ages}
    return found


def _undated_columns(keys: Events, log: EventLog, names: list[str]) -> list[str]:
    """Return those that a plain join to a side table gives, and all `names` of a table that records no changes."""
    joined = [name for name, is_timed in log.side_columns.items() if not is_timed and keys.time]
    return [name for name in (joined if log.records_changes else names) if not keys.is_fixed(name)]


def _setting(keys: Events, column: str) -> str:
    return f"name '{column}' in {keys.key('fixed')}"


def _undeclared(task: Task, log: EventLog) -> list[str]:
    if not task.has_days:
        return [feature.name for feature in task.schema.features]
    own = [each.name for each in task.schema.features if each.name in log.side_columns]
    return own + [
        table.named(each.name)
        for table in related_tables(task.spec)
        for each in table.features
        if each.name in log.related[table.name].side_columns
    ]


def _listed(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:20]) + (f" and {len(names) - 20} more" if names[20:] else "")
