"""The fields and summaries that a network reads, and the rows of the embedding table that each field owns.

Row 0 is padding. After it, each field owns a block: its null row, its unseen row, then its own rows. A field fills one
slot of an encoded event or query, or several if it is multi-valued.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict
from pydantic import Field as Tagged

from fmpipe.features.windows import Function
from fmpipe.features.words import Words

PADDING = 0
NULL, UNSEEN, RESERVED = 0, 1, 2
"""Positions within a field's block."""

GAP = 0
"""The slot that holds the time since the step before."""

MANY_VALUES = 30
"""A field with more values than this may be one that tells entities apart."""


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class _Field(_Frozen):
    name: str
    """The user's column, or the name of a derived field."""
    column: str
    """The warehouse column that it is read from."""
    in_query: bool
    in_history: bool
    slots: int = 1

    @property
    def from_user(self) -> bool:
        """Whether it is one of the job's features."""
        return self.column.startswith("field_")


class Categories(_Field):
    """One row per category. Any other value is hashed into the `buckets` rows after those, or else is unseen."""

    kind: Literal["categorical", "multi_valued"] = "categorical"
    values: list[str]
    buckets: int = 0
    spare: int = 0
    """Further rows, which a refit gives to the values that are new since the training period."""
    shared: list[str] | None = None
    """Those of the most frequent values that many entities had. None in older models, and for derived fields."""
    holds_keys: bool = False
    """Whether the values are the keys of other entities."""

    def with_values_of(self, later: "Categories") -> Self:
        """Return it with the most frequent of `later`'s new values in its spare rows."""
        known = set(self.values)
        new = [value for value in later.values if value not in known][: self.spare]
        shared = self.shared if self.shared is None else [*self.shared, *set(new).intersection(later.shared or ())]
        changes = {"values": self.values + new, "spare": self.spare - len(new), "shared": shared and sorted(shared)}
        return self.model_copy(update=changes) if new else self

    def is_common(self, value: str) -> bool:
        """Whether a value identifies nobody. Where that was not recorded, only a field with few values is trusted."""
        if self.shared is None:
            return not self.from_user or len(self.values) <= MANY_VALUES
        return value in self.shared

    @property
    def size(self) -> int:
        return len(self.values) + self.buckets


class Bins(_Field):
    """One row per range of a number. A bin includes its upper edge."""

    kind: Literal["bins"] = "bins"
    edges: list[float]

    @property
    def size(self) -> int:
        return len(self.edges) + 1


class Level(_Field):
    """One row, scaled by a number's normal score: `scores` interpolated between `knots`, and flat beyond them."""

    kind: Literal["level"] = "level"
    knots: list[float]
    scores: list[float]

    @property
    def size(self) -> int:
        return 1


class LevelByType(_Field):
    """One row, scaled by how unusual a number is for its event's type. A pulse of 80 is usual, a temperature is not."""

    kind: Literal["level_by_type"] = "level_by_type"
    type_column: str
    values: list[str]
    centres: list[float]
    spreads: list[float]
    """Of the number among the events of each of the `values`."""

    @property
    def size(self) -> int:
        return 1


SCALED = (Level, LevelByType)

Field = Annotated[Categories | Bins | Level | LevelByType, Tagged(discriminator="kind")]


class Signal(_Frozen):
    """A number from 0 to 1 per event: if `column` has the value `equals`, or where it lies from `low` to `high`."""

    name: str
    column: str
    equals: str | None = None
    low: float = 0.0
    high: float = 1.0
    prior: float = 0.5
    """Its mean in training. An average over few events is pulled towards it."""


class _Summary(_Frozen):
    """Numbers about the rows with the query's key that became known in the last `seconds`."""

    name: str
    by: list[str]
    """The warehouse columns that are the query's key."""
    seconds: int
    since: int
    """When its table began in training, in microseconds."""
    table: str | None = None
    """The related table, or None for the main log."""
    ahead: bool = False
    """Whether its span lies after the cutoff, as it may in a planned table."""
    centres: list[float] = []
    scales: list[float] = []


class Averages(_Summary):
    """How many events there were, scaled up while the span reaches past `since`, then each signal's average."""

    signals: list[Signal]

    @property
    def width(self) -> int:
        return 1 + len(self.signals)

    @property
    def across_entities(self) -> bool:
        return "entity" not in self.by

    @property
    def owners(self) -> list[str]:
        """The feature that each number counts as part of, in importance and reasons."""
        return [self.name, *(signal.name if self.by == ["entity"] else self.name for signal in self.signals)]


class Type(_Frozen):
    """The rows that have one value of a category."""

    name: str
    column: str
    value: str


class Statistic(_Frozen):
    name: str
    """The feature that it is about."""
    function: Function
    column: str = ""
    equals: str | None = None
    """The category of a share."""
    where: Type | None = None
    output: int = 0
    """Of the summary's `words`."""
    centre: float = 0.0
    spread: float = 1.0
    """A network reads asinh((x - centre) / spread), which is linear for usual values and logarithmic beyond."""
    magnitude: float = 1.0
    """The size of the column's largest usual values, from which the precision of its sums follows."""


class Term(Statistic):
    """An aggregate in a rule."""

    sql: str
    """Its argument for one event, or null for an event that it leaves out."""


class Rule(_Frozen):
    """One number per query that a simple rule would predict from: a summary, an SQL `value`, or a mean of rates."""

    name: str
    owner: str
    """The feature that it counts as part of, in importance and reasons."""
    summary: int | None = None
    value: str | None = None
    terms: list[Term] = []
    """The aggregates that `value` names as "(term 0)", "(term 1)", ..., over the last `seconds` of `table`."""
    seconds: int = 0
    table: str | None = None
    by: list[str] = ["entity"]
    ahead: bool = False
    rates_of: list[int] = []
    """The rules whose sums, each brought to the length `seconds`, it averages."""
    since: int = 1
    """The first day of its table in training, as `date.toordinal` counts."""
    repeats: str | None = None
    """The field whose value it is, if it is no more than that."""
    head: str = ""
    """The one of several targets whose past it is."""
    is_own: bool = False
    """Whether the user wrote it."""
    from_features: bool = True
    """Whether it reads only columns that scoring is sure to have, so that a prediction may depend on it."""


class Statistics(_Summary):
    statistics: list[Statistic]
    words: Words | None = None
    """If they are about text: the model that makes numbers of it."""
    formula: Rule | None = None
    """If it is a derived feature: what computes its one number, in place of a window."""

    across_entities: ClassVar[bool] = False
    """Even under a key that many share, such as an airport, a network does better when it reads them in full."""

    @property
    def width(self) -> int:
        return len(self.statistics)

    @property
    def owners(self) -> list[str]:
        return [statistic.name for statistic in self.statistics]


Summary = Averages | Statistics


class Encoding(_Frozen):
    """The fitted vocabularies and scalers, which turn events and queries into arrays."""

    fields: list[Field]
    summaries: list[Summary] = []
    """The summaries within an entity, then those across entities."""
    rules: list[Rule] = []
    classes: list[str]
    """The label's classes in output order; none for regression."""
    head_classes: dict[str, list[str]] = {}
    """Those of each of several targets."""
    head: str = ""
    """Which of those `classes` is of."""
    groups: list[list[int]] = []
    crosses: list[list[int]] = []
    """Like `groups`, lists of positions among the flat fields: `own_fields`, then `subjects`."""
    items: "Encoding | None" = None
    """In a ranking, the fields of an item, which have a table of their own: its name, then its attributes."""

    def with_values_of(self, later: "Encoding") -> Self:
        """Return it with the categories that are new in `later`. Every row of the embedding table keeps its meaning."""
        theirs = {field.column: field for field in later.fields if isinstance(field, Categories)}
        fields = [
            field.with_values_of(theirs[field.column]) if isinstance(field, Categories) else field
            for field in self.fields
        ]
        items = self.items.with_values_of(later.items) if self.items and later.items else None
        return self.model_copy(update={"fields": fields, "items": items})

    def of_head(self, name: str) -> Self:
        return self.model_copy(update={"head": name, "classes": self.head_classes[name]}) if name else self

    @property
    def own_rules(self) -> dict[int, Rule]:
        """By position, the rules apart from those of other heads."""
        return {n: rule for n, rule in enumerate(self.rules) if rule.head in ("", self.head)}

    @property
    def own_fields(self) -> list[Field]:
        return [field for field in self.fields if field.in_query]

    @property
    def subjects(self) -> list[list[Summary]]:
        return by_subject(self.summaries)

    @property
    def starts(self) -> list[int]:
        """The first row of each field's block, then the size of the table."""
        return list(accumulate(self.blocks, initial=PADDING + 1))

    @property
    def blocks(self) -> list[int]:
        """How many rows each field owns."""
        return [RESERVED + field.size + (field.spare if isinstance(field, Categories) else 0) for field in self.fields]

    @property
    def unseen(self) -> list[int]:
        """The row that stands in for each slot when its value is withheld."""
        starts = self.starts[:-1]
        rows = (
            PADDING if isinstance(field, SCALED) else at + UNSEEN for field, at in zip(self.fields, starts, strict=True)
        )
        return [row for row, field in zip(rows, self.fields, strict=True) for _ in range(field.slots)]

    @property
    def places(self) -> list[slice]:
        """Each field's slots."""
        return _consecutive([field.slots for field in self.fields])

    @property
    def scaled(self) -> list[int]:
        """The slots whose factors can be other than 1."""
        scaled = (
            p
            for f, p in zip(self.fields, self.places, strict=True)
            if isinstance(f, SCALED) or f.kind == "multi_valued"
        )
        return [slot for place in scaled for slot in range(place.start, place.stop)]

    @property
    def derived(self) -> dict[int, Statistics]:
        """The user's own features, by their position among the numbers of all summaries."""
        places = zip(self.summaries, self.summary_places, strict=True)
        return {place.start: each for each, place in places if isinstance(each, Statistics) and each.formula}

    @property
    def summary_places(self) -> list[slice]:
        return _consecutive([summary.width for summary in self.summaries])


def by_subject(summaries: Sequence[Summary]) -> list[list[Summary]]:
    """Group the summaries into subjects, whose members differ only in span. Each span ahead is one of its own."""
    runs = groupby(summaries, lambda each: (type(each), each.name, each.table, each.by, each.ahead and each.seconds))
    return [list(run) for _, run in runs]


def _consecutive(widths: Sequence[int]) -> list[slice]:
    return [slice(end - width, end) for width, end in zip(widths, accumulate(widths), strict=True)]


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """All that a network needs to know about the data."""

    features: int
    slots: tuple[int, ...]
    """How many slots each field has."""
    blocks: tuple[int, ...] = ()
    """How many rows each field owns."""
    hidden: tuple[int, ...] = ()
    """The fields that no query has."""
    subjects: tuple[int, ...] = ()
    """How many summaries each subject has."""
    across_entities: int = 0
    """How many of the summaries, the last ones, are across entities."""
    derived: tuple[int, ...] = ()
    """The positions of the user's own features among the summaries."""
    groups: tuple[tuple[int, ...], ...] = ()
    crosses: tuple[tuple[int, ...], ...] = ()
    window: int
    outputs: int
    """One per class for multiclass; otherwise one."""
    regression: bool = False

    @classmethod
    def of(cls, encoding: Encoding, *, window: int, outputs: int, regression: bool) -> Self:
        return cls(
            features=encoding.starts[-1],
            slots=tuple(field.slots for field in encoding.fields),
            blocks=tuple(encoding.blocks),
            hidden=tuple(n for n, field in enumerate(encoding.fields) if not field.in_query),
            subjects=tuple(sum(summary.width for summary in subject) for subject in encoding.subjects),
            across_entities=sum(summary.width for summary in encoding.summaries if summary.across_entities),
            derived=tuple(encoding.derived),
            groups=tuple(map(tuple, encoding.groups)),
            crosses=tuple(map(tuple, encoding.crosses)),
            window=window,
            outputs=outputs,
            regression=regression,
        )

    @property
    def summaries(self) -> int:
        return sum(self.subjects)

    @property
    def own_slots(self) -> list[int]:
        places = (place for n, place in enumerate(_consecutive(self.slots)) if n not in self.hidden)
        return [slot for place in places for slot in range(place.start, place.stop)]

    @property
    def flat_slots(self) -> list[int]:
        """How many slots each flat field has: the query's own fields, then the subjects."""
        return [width for n, width in enumerate(self.slots) if n not in self.hidden] + list(self.subjects)

    @property
    def flat_places(self) -> list[range]:
        return [range(place.start, place.stop) for place in _consecutive(self.flat_slots)]
