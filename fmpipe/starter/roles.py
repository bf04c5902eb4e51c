"""Proposing the entity, time, target and features. Each step builds on the earlier ones and on the user's flags."""

from collections import Counter

from fmpipe.events.casting import OUTPUT_COLUMNS
from fmpipe.events.column_stats import ColumnStats, TableStats
from fmpipe.events.conventions import is_last_change, is_loaders
from fmpipe.job import Model
from fmpipe.job.data import ROLES
from fmpipe.job.values import fold
from fmpipe.runtime.errors import UserError
from fmpipe.starter import hints
from fmpipe.starter.draft import Draft, quoted
from fmpipe.tables.warehouse import identifier

_KEYS = ("events.entity", "events.time", "events.known_at", "events.id", "target.column", "target.item")
_OTHER_USES = ("target.weight", "target.group", "split.column")
_MOST_CLASSES_OF_NUMBERS, _MOST_CANNED = 10, 30
_FEWEST_ITEMS, _FEW_REPEATS = 20, 0.01
_LINES_PER_BASKET, _BASKETS_IN_WINDOW, _WIDEST_WINDOW = 1.5, 6, 64
_ROLE_COMMENTS = {
    "categorical": "Compared as text.",
    "numeric": "Amounts. Move a number that is really a code to categorical.",
    "multi_valued": "Sets of items.",
    "text": "Free text, of which the words count.",
}


class Proposer:
    def __init__(self, stats: TableStats, draft: Draft, roles: dict[str, str], shared: Counter[str]) -> None:
        """`roles` holds what the flags say of single columns: one of `ROLES`, or "ignore".

        `shared` counts, by folded name, the other tables that have a column.
        """
        self.stats, self.draft, self.shared = stats, draft, shared
        self.roles = {stats.find(name, f"--{role.replace('_', '-')}").name: role for name, role in roles.items()}

    def propose_keys(self, has_fixed_order: bool) -> None:
        self._entity_and_time()
        self._known_at()
        self._id(needed=not (has_fixed_order or self.draft.get("events.entity")))
        self._baskets()

    def propose_target_and_features(self) -> None:
        if not (self.draft.get("target.path") or self.draft.get("target.horizons")):
            self._target()
        self._features()
        self._outcomes()

    @property
    def _ranks(self) -> bool:
        return bool(self.draft.get("target.item")) or self.draft.get("target.kind") == "ranking"

    def _given(self, *keys: str) -> list[ColumnStats]:
        own = (key for key in keys if not (key.startswith("target.") and self.draft.get("target.path")))
        return [self.stats.find(name, key) for key in own for name in self.draft.names(key)]

    def _free(self) -> list[ColumnStats]:
        return [column for column in self._unused() if not is_loaders(column.name)]

    def _unused(self) -> list[ColumnStats]:
        taken = self._given(*_KEYS, *_OTHER_USES, "features.outcomes", *(f"features.{role}" for role in ROLES))
        return [column for column in self.stats.columns if column not in taken and column.name not in self.roles]

    def _entity_and_time(self) -> None:
        rows, free = self.stats.rows, [c for c in self._free() if c.name.lower() not in OUTPUT_COLUMNS]
        times = [c for c in free if hints.may_be_of_the_event(c) and c.filled >= hints.NEARLY_ALL * rows]
        times = self._given("events.time") or ([] if self.draft.get("events.time") == "" else times)
        entities = sorted(filter(self._may_be_entity, free), key=self._entity_rank, reverse=True) if times else []
        others = f" Also possible: {_listed(entities[1:4])}." if entities[1:] else ""
        comment = f"Whose history a prediction sees: a column or a list. Leave it out for a plain table.{others}"
        self.draft.propose("events.entity", entities and entities[0].name, comment)
        if entity := self._given("events.entity"):
            # Such as a sign-up date, which is the same in all of an entity's rows.
            fixed = self.stats.combinations(*entity)
            times.sort(
                key=lambda time: (
                    time.times < hints.NEARLY_ALL,
                    self.stats.combinations(time, *entity) == fixed,
                    hints.may_be_an_end(time) or is_last_change(time.name),
                )
            )
        self.draft.propose("events.time", times and times[0].name, "When the event happened.")
        if times:
            self.draft.propose("events.timezone", "UTC", "Where days begin, and the zone of times that name none.")

    def _entity_rank(self, column: ColumnStats) -> tuple[bool, int, bool, int]:
        return hints.named_as_subject(column), self.shared[fold(column.name)], hints.named_as_key(column), column.values

    def _may_be_entity(self, column: ColumnStats) -> bool:
        """Whether a column could be the entity. Many nulls are allowed only if its name suggests one."""
        full = column.filled >= hints.NEARLY_ALL * self.stats.rows and column.values >= 10
        plausible = hints.named_as_subject(column) or (full and not hints.is_amount(column))
        return plausible and hints.may_name_things(column) and column.filled >= 1.5 * column.values

    def _known_at(self) -> None:
        if self._given("events.entity") and (time := self._given("events.time")):
            later = (c for c in self._free() if hints.may_be_of_the_event(c) and self.stats.follows(c, time[0]))
            comment = "When its label and outcomes became known. Until then, no prediction sees the event."
            self.draft.propose("events.known_at", next((column.name for column in later), None), comment)

    def _id(self, needed: bool) -> None:
        """Where an id is `needed`, any text that differs in every row will do."""
        free, first = self._free(), next((c for c in self.stats.columns if not is_loaders(c.name)), None)
        keys = [c for c in free if hints.named_as_key(c) or (c is first and c.whole and c.values == c.filled)]
        if needed:
            keys += [c for c in free if c.values == self.stats.rows and c.numbers < 1]
        found = (c.name for c in keys if c.name.lower() not in OUTPUT_COLUMNS and self._names_events(c))
        self.draft.propose("events.id", next(found, None), "Names a row in the scores. Rows with one id are one event.")

    def _names_events(self, column: ColumnStats) -> bool:
        """Whether a column could be the id.

        Rows may share one if they are copies, or revisions with their own known_at.
        """
        stats = self.stats
        if column.filled < stats.rows or 3 * column.values < stats.rows or not hints.may_name_things(column):
            return False
        return column.values == stats.rows or (
            stats.combinations(column, *self._given("events.time")) == column.values
            and stats.combinations(column, *self._given("events.known_at")) == stats.combinations(*stats.columns)
        )

    def _baskets(self) -> None:
        """Notice rows that are lines of a basket: a key that an entity's rows of one time share."""
        stats, moment = self.stats, self._given("events.entity", "events.time")
        keys = (c for c in self._free() if hints.named_as_key(c) and c.filled >= _LINES_PER_BASKET * c.values)
        baskets = (
            c for c in keys if self._given("events.entity") and stats.combinations(c, *moment) <= 1.05 * c.values
        )
        if not (basket := next(baskets, None)):
            return
        lines = basket.filled / basket.values
        self.roles[basket.name] = "which names a basket"
        if self._ranks:  # which reads a basket as one step
            return
        self.draft.note(
            "events",
            f"The rows are lines of a basket: about {lines:.0f} share each {quoted(basket.name)}. So count(*) counts "
            f"lines, and count(DISTINCT {identifier(basket.name)}) baskets. To make baskets events, group in sql.",
        )
        window = min(max(round(_BASKETS_IN_WINDOW * lines), Model().window), _WIDEST_WINDOW)
        self.draft.propose("model.window", window, f"In lines: about {window / lines:.0f} baskets.")

    def _target(self) -> None:
        draft = self.draft
        if self._ranks:
            return self._ranking()
        free = [c for c in reversed(self._free()) if c.values > 1 and not (c.lists or hints.is_time(c))]
        labels = sorted(filter(hints.label_rank, free), key=hints.label_rank, reverse=True)
        if draft.get("target.aggregate") or (not (labels or draft.get("target.column")) and draft.get("events.entity")):
            return self._forecast()
        others = f" Also possible: {_listed(labels[1:4])}." if labels[1:] else ""
        draft.propose("target.column", next((c.name for c in labels or free), None), f"What to predict.{others}")
        if not (given := self._given("target.column")):
            raise UserError("No column looks like a label. Name it with --target.")
        draft.propose("target.kind", kind_of_label(given[0]), "binary, multiclass or regression.")
        if draft.get("events.entity"):
            comment = (
                'A prediction sees what was known at the midnight before its event; with "event", up to the event.'
            )
            draft.propose("target.as_of", "day", comment)
        return self._scheduled_day(given[0])

    def _scheduled_day(self, label: ColumnStats) -> None:
        """Only a table that has the coming day's rows, without their labels, can be scored for today."""
        for time in [] if self.draft.get("candidates") else self._given("events.time"):
            if self.stats.missing_on_last_day(label, time) < 0.9:
                comment = 'The day that each morning scores. Use "today" if the rows of a day are there when it begins.'
                self.draft.propose("schedule.day", "yesterday", comment)

    def _forecast(self) -> None:
        comment = "A forecast, as SQL over an entity's coming events. For a label on each row, use column instead."
        self.draft.propose("target.aggregate", "count(*) > 0", comment)
        self.draft.propose("target.horizon", self._horizon(), "How far ahead it looks from each midnight.")
        self.draft.propose("target.kind", "binary", "binary, multiclass or regression.")
        if items := self._items():
            self.draft.note(
                "target",
                f"To recommend from these events instead, run `fmpipe init` with --item {quoted(items[0].name)}.",
            )

    def _ranking(self) -> None:
        draft, items = self.draft, self._items()
        others = f" Also possible: {_listed(items[1:4])}." if items[1:] else ""
        draft.propose("target.item", items and items[0].name, f"What to recommend.{others}")
        if not (item := self._given("target.item")):
            raise UserError("No column looks like an item. Name it with --item.")
        draft.propose(
            "target.kind", "ranking", "Each entity gets a list of the items that it is likeliest to have next."
        )
        if not draft.get("split.column"):
            draft.propose(
                "target.horizon", self._horizon(), "Leave it out to predict the next basket, whenever it comes."
            )
        draft.propose("target.top_k", 10, "The length of a list.")
        again = 1 - self.stats.combinations(*item, *self._given("events.entity")) / self.stats.rows
        comment = f"Whether a list may hold what the entity has had. {again:.0%} of the rows are such repeats."
        draft.propose("target.repeat", again >= _FEW_REPEATS, comment)

    def _items(self) -> list[ColumnStats]:
        """Return the columns that could name an item, the likeliest first. An entity has several of them."""
        entity = self._given("events.entity")
        keys = (c for c in self._free() if hints.may_name_things(c) and c.values >= _FEWEST_ITEMS)
        named = (c for c in keys if hints.named_as_item(c) or role_of(c) == "categorical")
        found = [c for c in named if self.stats.combinations(c, *entity) > 1.5 * self.stats.combinations(*entity)]
        return sorted(found, key=lambda c: (hints.named_as_item(c), hints.named_as_key(c), c.values), reverse=True)

    def _horizon(self) -> str:
        """Return one that is short enough to leave room for three splits."""
        days = max(map(self.stats.days, self._given("events.time")), default=0)
        return "30 days" if days >= 240 else "7 days" if days >= 56 else "1 day"

    def _features(self) -> None:
        free = self._unused() + [c for c in self._given("features.outcomes") if c not in self._given("target.column")]
        listed = self._given(*(f"features.{role}" for role in ROLES))
        found = {c.name: role_of(c) for c in free if c not in listed} | self.roles
        propose_roles(self.draft, "features", found)

    def _outcomes(self) -> None:
        """Propose as outcomes the features that are missing only where the label is, since they arrive with it."""
        features = self._given(*(f"features.{role}" for role in ROLES))
        late = [
            column.name
            for label in self._given("target.column")
            for column in features
            if column.filled < self.stats.rows and self.stats.missing_with(column, label) >= hints.NEARLY_ALL
        ]
        self.draft.add_outcomes(late)


def propose_roles(draft: Draft, section: str, found: dict[str, str]) -> None:
    """List columns under their roles, and note why the others are left out."""
    if draft.names("target.item"):
        found = {name: "text, which a ranking does not read" if why == "text" else why for name, why in found.items()}
    for role in ROLES:
        comment = _ROLE_COMMENTS[role] if section == "features" else ""
        draft.propose(f"{section}.{role}", [name for name in found if found[name] == role], comment)
    for name, why in ((name, why) for name, why in found.items() if why not in ROLES):
        draft.note(section, f"Left out: {quoted(name)}, {'as asked' if why == 'ignore' else why}.")


def kind_of_label(label: ColumnStats) -> str:
    if label.binary:
        return "binary"
    if hints.has_unit(label):
        return "regression"
    amount = hints.is_amount(label) and (label.values > _MOST_CLASSES_OF_NUMBERS or not label.whole)
    return "regression" if amount else "multiclass"


def role_of(column: ColumnStats) -> str:
    """Return a column's role as a feature, or else the reason why it has none."""
    if column.values < 2:
        return "which has one value" if column.values else "which is empty"
    if is_loaders(column.name):
        return "which a loader has added"
    if hints.is_time(column):
        return "a time"
    if hints.may_count_days(column):
        return "which may count days. To read it as a time, set time_format to 'epoch_d', 'spreadsheet' or 'julian'"
    if hints.has_unit(column):
        return f"which holds numbers with a unit, such as {quoted(str(column.word)[:40])}. Take the unit off in sql"
    if column.kind.startswith(("STRUCT", "MAP", "BLOB")):
        return f"which is not flat. List a member of it as {quoted(f'{column.name}.NAME')}"
    if column.prose and column.values > _MOST_CANNED:
        return "text"
    if column.lists:
        return "multi_valued"
    if hints.is_amount(column) and not column.binary:
        return "numeric"
    if hints.NEARLY_ALL <= column.numbers < 1 and not (column.codes or hints.named_as_key(column)):
        return f"which holds numbers and also {quoted(str(column.word)[:40])}"
    return "whose values hardly repeat" if column.values > 0.8 * column.filled else "categorical"


def _listed(columns: list[ColumnStats]) -> str:
    return ", ".join(quoted(column.name) for column in columns)
