"""Proposing, for a folder of several tables, the main log, the related tables and any table of labels."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from fmpipe.events.column_stats import ColumnStats, TableStats
from fmpipe.events.conventions import is_last_change
from fmpipe.job.data import ROLES
from fmpipe.job.related import LABELS, POPULATION
from fmpipe.job.values import fold
from fmpipe.starter import hints
from fmpipe.starter.draft import Draft, quoted
from fmpipe.starter.roles import kind_of_label, propose_roles, role_of

_LEAST_FOUND = 0.5
"""The share of one side's values that the other must have, for two columns to count as one key."""
_LEAST_OPEN = 0.2
_HORIZONS = ((30, 60, 90), (7, 14, 28))
_UNDATED = (
    "A model that leans on them is not promoted until you name those that never change in fixed. Remove the others, or "
    "set record to keep their history from now on."
)


@dataclass(frozen=True)
class Profiled:
    name: str
    path: str
    stats: TableStats

    @property
    def times(self) -> list[ColumnStats]:
        """The columns that may say when a row happened."""
        full = (column for column in self.stats.columns if column.filled >= hints.NEARLY_ALL * self.stats.rows)
        return list(filter(hints.may_be_of_the_event, full))

    @property
    def start(self) -> ColumnStats | None:
        """The column that says when a row happened, or from when it holds."""
        if own := next((c for c in self.stats.columns if hints.is_snapshots_own(c) and hints.is_time(c)), None):
            return own

        def rank(time: ColumnStats) -> tuple[bool, ...]:
            named = hints.named_as_start(time), hints.named_as_beginning(time)
            return not hints.may_be_an_end(time), *named, not is_last_change(time.name)

        return max((time for time in self.times if not time.far_future), key=rank, default=None)

    def end_of(self, start: ColumnStats) -> ColumnStats | None:
        """Return the column that says when a row stops holding."""
        ends = (c for c in self.stats.columns if hints.may_be_an_end(c) and self.stats.follows(c, start, 0.05))
        alike = hints.words(start)
        return max(ends, key=lambda end: (len(hints.words(end) & alike), end.far_future, end.filled), default=None)

    @property
    def keys(self) -> list[ColumnStats]:
        return [c for c in self.stats.columns if hints.may_name_things(c) and not (hints.is_amount(c) or c.binary)]

    @property
    def named_as_labels(self) -> bool:
        return bool(re.search(r"(?i)label|target", self.name))


def main_log(tables: list[Profiled]) -> Profiled:
    """Return the largest table, among those with a time and a likely entity if there are any."""

    def rank(table: Profiled) -> tuple[bool, bool, bool, bool, int]:
        stats = table.stats
        repeats = any(hints.named_as_subject(key) and key.values < key.filled for key in table.keys)
        has_events = not (table.start and hints.named_as_start(table.start))
        return not table.named_as_labels, bool(table.times), has_events, repeats, stats.rows * len(stats.columns)

    return max(tables, key=rank)


def propose_labels(draft: Draft, tables: list[Profiled]) -> None:
    """Propose the first table that is named as one of labels, and has the entity, a time and one column more."""
    entity = set(map(fold, draft.names("events.entity")))
    if not entity or any(draft.get(f"target.{key}") for key in ("aggregate", "path", "item")):
        return
    for table in (table for table in tables if table.named_as_labels and table.times):
        others = [c for c in table.stats.columns if fold(c.name) not in entity and not hints.is_time(c)]
        asked = [c for c in others if fold(c.name) == fold(draft.get("target.column") or c.name)]
        if asked and entity <= {fold(column.name) for column in table.stats.columns}:
            label, days = max(asked, key=hints.label_rank), table.stats.usual_days_apart(table.times[0])
            draft.propose("target.path", table.path, "A table of labels: each of its rows is one query.")
            draft.propose("target.time", table.times[0].name, "Each row's cutoff.")
            draft.propose("target.column", label.name, "What to predict.")
            draft.propose("target.kind", kind_of_label(label), "binary, multiclass or regression.")
            guess = "How long after its cutoff a label is known. This is only the usual time between cutoffs: check it."
            draft.propose("target.horizon", f"{days} days", guess)
            return


def propose_population(draft: Draft, main: Profiled, tables: list[Profiled]) -> Profiled | None:
    """Propose a table of subscriptions as the population, and its exits as the target, unless a target is given."""
    entity, times = draft.names("events.entity"), draft.names("events.time")
    if draft.get("target") or not (entity and times):
        return None
    days = main.stats.days(main.stats.find(times[0], "events.time"))
    horizons = next((own for own in _HORIZONS if days >= 3 * own[-1]), None)
    for table in (table for table in tables if re.search(r"(?i)subscri|member|contract", table.name)):
        has_entity = set(map(fold, entity)) <= {fold(column.name) for column in table.stats.columns}
        if has_entity and table.start and (end := table.end_of(table.start)) and horizons:
            key = [table.stats.find(name, "events.entity") for name in entity]
            if _holds_from(table, key, table.start, end) and not _propose_table(
                draft, table, {"": (main, main.keys)}, POPULATION
            ):
                draft.note(POPULATION, "Who is predicted: each entity for which a row holds, with or without events.")
                draft.propose("target.kind", "survival", "Predicts when something happens, and not only whether.")
                draft.propose("target.of", POPULATION, "Its exits: a row ends, and no other holds.")
                draft.propose("target.horizons", [f"{each} days" for each in horizons], "Each gets a probability.")
                return table
    return None


def propose_related(draft: Draft, main: Profiled, tables: list[Profiled]) -> None:
    """Propose a section for each table that the log, or else one of its attribute tables, has a key for."""
    hidden = [*draft.names("features.outcomes"), *([] if draft.get("target.path") else draft.names("target.column"))]
    reachable = {"": (main, [key for key in main.keys if fold(key.name) not in map(fold, hidden)])}
    reasons = {table.name: "which may hold labels" for table in tables if table.named_as_labels}
    waiting = [table for table in tables if not table.named_as_labels]
    while waiting and reachable:
        sources, reachable = reachable, {}
        for table in list(waiting):
            reasons[table.name] = _propose_table(draft, table, sources) or ""
            if not reasons[table.name]:
                waiting.remove(table)
                name = _section_name(table)
                reachable |= {} if draft.get(f"related.{name}.time") else {f"{name}.": (table, table.keys)}
            elif reasons[table.name] != _NO_KEY:
                waiting.remove(table)
    for table in (table for table in tables if reasons[table.name] and table.path != draft.get("target.path")):
        draft.note("events", f"Left out: the table {quoted(table.name)}, {reasons[table.name]}.")


_NO_KEY = "which shares no key with the others"
_Sources = dict[str, tuple[Profiled, list[ColumnStats]]]
"""The tables that a key can come from with their usable columns, by the prefix that `on` gives those."""


def _propose_table(draft: Draft, table: Profiled, sources: _Sources, section: str = "") -> str | None:
    """Propose one section, or return why there is none."""
    pairs, stats = dict(_shared_keys(table, sources)), table.stats
    if not pairs:
        return _NO_KEY
    time = table.start if draft.get("events.time") else None
    on = _best_key(table, pairs, draft.names("events.entity"), time)
    key, section = list(on.values()), section or f"related.{_section_name(table)}"
    is_unique = stats.combinations(*key) == stats.rows
    if (
        is_unique
        and time
        and not hints.named_as_start(time)
        and (is_last_change(time.name) or hints.may_be_an_end(time))
    ):
        time = None  # whether a query found the row would tell it of the next change
    if not (is_unique or time):
        return f"in which {_listed(key)} repeats, and no time says which row holds. Reduce it with sql"
    end = table.end_of(time) if time else None
    holds = bool(time and (is_unique or _holds_from(table, key, time, end)))
    roles = {c.name: role_of(c) for c in stats.columns if c not in (*key, time, end if holds else None)}
    for column in stats.columns:
        if (
            time
            and (holds or end)
            and roles.get(column.name) in ROLES
            and stats.tells_of_the_end(column, key * holds, time, end)
        ):
            roles[column.name] = "which shows whether a row has ended since, and so holds the future"
    if not time and not set(ROLES) & set(roles.values()):
        return "which has no column to learn from"
    same_names = all(name == column.name for name, column in on.items())
    written = (key[0].name if not key[1:] else list(on)) if same_names else {name: c.name for name, c in on.items()}
    draft.propose(f"{section}.path", table.path, "")
    draft.propose(f"{section}.on", written, "")
    if is_unique:
        draft.note(section, f"Attributes: one row per {_listed(key)}, so with today's values. {_UNDATED}")
    elif holds:
        draft.note(section, f"Attributes that hold from a time: one row per {_listed(key)} and time.")
    else:
        draft.note(section, f"Events: {_listed(key)} repeats, and each row has a time.")
    if time and holds:
        draft.propose(f"{section}.since", time.name, "No query sees a row before this.")
        draft.propose(f"{section}.until", end and end.name, "Nor after this, which no earlier query learns.")
    elif time:
        draft.propose(f"{section}.time", time.name, "If a row arrives or is filled in later, add known_at.")
    propose_roles(draft, section, roles)
    return None


def _holds_from(table: Profiled, key: list[ColumnStats], time: ColumnStats, end: ColumnStats | None) -> bool:
    """Whether the rows of a key are states. Sessions also begin and end, but few keys are in the middle of one."""
    if hints.named_as_start(time):
        return bool(end) or table.stats.combinations(time, *key) == table.stats.rows
    return bool(end and hints.named_as_beginning(time) and table.stats.share_open(end, key) >= _LEAST_OPEN)


def _shared_keys(table: Profiled, sources: _Sources) -> Iterator[tuple[str, ColumnStats]]:
    """Yield the name that `on` would give, and the table's column, for each pair that agrees in name and in values."""
    for prefix, (source, columns) in sources.items():
        for theirs, ours in ((theirs, ours) for theirs in columns for ours in table.keys):
            singular = fold(table.name).removesuffix("s")
            is_own_id = fold(ours.name) == "id" and re.sub(r"[\W_]", "", fold(theirs.name)) in (
                singular,
                f"{singular}id",
            )
            if (is_own_id or fold(theirs.name) == fold(ours.name) != "id") and (
                table.stats.share_found(ours, source.stats.sample(theirs)) >= _LEAST_FOUND
                or source.stats.share_found(theirs, table.stats.sample(ours)) >= _LEAST_FOUND
            ):
                yield prefix + theirs.name, ours


def _best_key(
    table: Profiled, pairs: dict[str, ColumnStats], entity: list[str], time: ColumnStats | None
) -> dict[str, ColumnStats]:
    """Choose the entity, or else a column that names each row, or else the finest one that recurs over time."""
    stats = table.stats
    own = {name: column for name, column in pairs.items() if fold(name) in map(fold, entity)}
    if entity and len(own) == len(entity) and (time or stats.combinations(*own.values()) == stats.rows):
        return own

    def rank(name: str) -> tuple[bool, bool, int]:
        column = pairs[name]
        recurs = bool(time and stats.combinations(column, time) > column.values)
        return column.values == stats.rows, recurs, column.values

    best = max(pairs, key=rank)
    all_together = not (time or rank(best)[0]) and stats.combinations(*pairs.values()) == stats.rows
    return pairs if all_together else {best: pairs[best]}


def _section_name(table: Profiled) -> str:
    return f"{table.name}_table" if table.name in ("events", LABELS) else table.name


def _listed(columns: list[ColumnStats]) -> str:
    return " and ".join(quoted(column.name) for column in columns)
