"""Statistics by type: for each frequent value of a category, of the rows that have it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from fmpipe.events.related import RelatedEvents, RelatedTable
from fmpipe.events.schema import Feature
from fmpipe.features.encoding import Categories, Field, LevelByType, Statistic, Statistics, Type
from fmpipe.features.engine import table_rows
from fmpipe.features.sample import Sample
from fmpipe.features.screening import Screen
from fmpipe.features.summary_plan import summary_frames
from fmpipe.job.values import DAY
from fmpipe.tables.warehouse import only_row

_MOST_CATEGORIES, _MOST_NUMBERS, _MOST_TYPES = 12, 12, 1_000
_LEAST_ROWS, _LEAST_KEYS = 20, 5
"""A type that so many entities share identifies none of them, so a reason may name it."""

_MOST_PROBES, _MOST_CANDIDATE_CELLS = 3_000, 8_000_000
_FEW_TYPES, _OTHER_SCALE, _MOST_ESSENTIAL = 6, 3, 12
_MOST_SCALED_TYPES, _COVERED = 200, 0.9


class _Spread(NamedTuple):
    centre: float
    spread: float
    magnitude: float

    @classmethod
    def of(cls, quantiles: Sequence[float]) -> "_Spread":
        """From the minimum, the 0.1, 16, 50, 84 and 99.9 percent quantiles, and the maximum."""
        least, low, lower, centre, upper, high, most = quantiles
        magnitude = max(abs(low), abs(high)) or max(abs(least), abs(most)) or 1.0
        return cls(centre, upper / 2 - lower / 2, magnitude)


_UNSCALED = _Spread(0.0, 1.0, 1.0)


@dataclass(frozen=True)
class _Subject:
    """A type in one table, with one of its numbers or else as a count."""

    frames: tuple[Statistics, ...]
    """An empty summary for each of the table's spans."""
    type: Type
    share: float
    """Of the table's rows."""
    number: Feature | None = None
    scale: _Spread = _UNSCALED
    adds_up: bool = False
    is_essential: bool = False
    """Whether its mean is taken without screening."""

    def statistics(self, frame: Statistics) -> Iterator[Statistic]:
        """The first of them is the probe. Only the longest span has those that describe the last row."""
        is_longest = frame is self.frames[-1]
        if not self.number:
            yield Statistic(name=self.type.name, function="count", where=self.type)
            if is_longest:
                yield Statistic(name=self.type.name, function="age", where=self.type, spread=frame.seconds / DAY / 50)
            return
        centre, spread, magnitude = self.scale.centre, self.scale.spread or self.scale.magnitude, self.scale.magnitude
        scales = dict.fromkeys(["mean", "min", "max", "first", *["last"] * is_longest], (centre, spread))
        scales |= {"trend": (0.0, spread)} | ({"sum": (0.0, max(abs(centre), spread))} if self.adds_up else {})
        about = {"name": self.number.name, "column": self.number.column, "where": self.type, "magnitude": magnitude}
        for function, (centre, spread) in scales.items():
            yield Statistic.model_validate(about | {"function": function, "centre": centre, "spread": spread})


@dataclass(frozen=True)
class Types:
    """The frequent types of the log and of related events, among the rows of a sample's keys."""

    subjects: list[_Subject]
    levels: list[LevelByType]
    """For histories: the numbers whose meaning depends on the type."""

    @classmethod
    def find(cls, sample: Sample, fields: list[Field]) -> "Types":
        task, found = sample.queries.task, cls([], [])
        of_others = {field.column for field in fields if isinstance(field, Categories) and field.holds_keys}
        tables: list[RelatedTable | None] = [None] * task.sampler.has_history
        for table in tables + [table for table in task.related if isinstance(table, RelatedEvents)]:
            own = table.prefixed(table.features) if table else task.schema.features
            joined = (
                []
                if table
                else [each for each in task.attribute_tables if each.describes_events and not each.by_entity]
            )
            features = own + [feature for each in joined for feature in each.prefixed(each.features)]
            categories = [
                f for f in features if f.role in ("categorical", "multi_valued") and f.column not in of_others
            ]
            numbers = [each for each in features if each.role == "numeric"][:_MOST_NUMBERS]
            if categories and (frames := tuple(summary_frames(sample.db, task, table))):
                found._add(sample, table, frames, categories[:_MOST_CATEGORIES], numbers, own)
        return found

    def chosen(self, screen: Screen, most: int) -> list[Statistics]:
        """Return the essential means, and up to `most` further statistics that help.

        If there are too many to try, one probe of each subject decides whose are. Frequent types go first among equals.
        """
        subjects = sorted(self.subjects, key=lambda each: -each.share)[:_MOST_PROBES]
        widths = np.array([len(_statistics([each])) for each in subjects])
        if widths.sum() > (room := min(_MOST_CANDIDATE_CELLS // len(screen.sample.rows), 1_500)):
            probes = [(each.frames[-1], next(each.statistics(each.frames[-1]))) for each in subjects]
            order = _by_frame(probes)
            promise = screen.promise(screen.sample.of_summaries(_summaries([probes[n] for n in order])))
            ranked = np.array(order)[np.argsort(-promise, kind="stable")]
            subjects = [subjects[n] for n in ranked[widths[ranked].cumsum() <= room]]
        candidates = _statistics(subjects)
        kept = screen.choose(screen.sample.of_summaries(_summaries(candidates)), most)
        found = [candidates[n] for n in kept]
        means = [(each.frames[0], next(each.statistics(each.frames[0]))) for each in self.subjects if each.is_essential]
        found += [each for each in means[:_MOST_ESSENTIAL] if each not in found]
        return _summaries([found[n] for n in _by_frame(found)])

    def _add(
        self,
        sample: Sample,
        table: RelatedTable | None,
        frames: tuple[Statistics, ...],
        categories: list[Feature],
        numbers: list[Feature],
        own: list[Feature],
    ) -> None:
        db, columns = sample.db, [each.column for each in categories + numbers]
        db.execute(f"""CREATE OR REPLACE TEMP TABLE sampled_rows AS
                       SELECT entity, {", ".join(columns)} FROM {table_rows(sample.queries.task, table, columns)}
                       WHERE known < (SELECT max(cutoff) FROM training_queries)
                           AND entity IN (SELECT {table.key_sql if table else "entity"} FROM sampled_queries)""")
        shares = "[0, 0.001, 0.16, 0.5, 0.84, 0.999, 1]"
        quantiles = "".join(f", quantile_disc(finite({each.column}), {shares})" for each in numbers)
        rows, keys, *overall = only_row(
            db.execute(f"SELECT count(*), count(DISTINCT entity){quantiles} FROM sampled_rows")
        )
        least = _LEAST_KEYS if not table or table.by_entity else min(_LEAST_KEYS, keys // 2)
        for category in categories:
            cell = f"unnest({category.column})" if category.role == "multi_valued" else category.column
            found = db.execute(f"""SELECT value, count(*) AS copies, count(DISTINCT entity) AS keys{quantiles}
                                   FROM (SELECT *, {cell} AS value FROM sampled_rows)
                                   WHERE value IS NOT NULL GROUP BY value
                                   HAVING copies >= {_LEAST_ROWS} AND keys >= {least}
                                   ORDER BY copies DESC, value LIMIT {_MOST_TYPES}""").fetchall()
            # If each key keeps to one type, the pooled statistics say it all.
            if sum(each[1] for each in found) > _COVERED * rows and sum(each[2] for each in found) <= 1.02 * keys:
                continue
            added = []
            for value, copies, _, *own_quantiles in found:
                kind = Type(name=category.name, column=category.column, value=value)
                added.append(_Subject(frames, kind, copies / rows))
                added += [
                    _Subject(frames, kind, copies / rows, number, _Spread.of(each), adds_up=number in own)
                    for number, each in zip(numbers, own_quantiles, strict=True)
                    if each
                ]
            mixed = [number for number in numbers if _differ([each for each in added if each.number == number])]
            self.subjects.extend(replace(each, is_essential=each.number in mixed) for each in added)
            for number, pooled in (
                zip(numbers, overall, strict=True) if not table and category.role == "categorical" else ()
            ):
                if pooled and all(each.column != number.column for each in self.levels):
                    self.levels.extend(_scaled([each for each in added if each.number == number], _Spread.of(pooled)))


def _differ(subjects: list[_Subject]) -> bool:
    """Whether a number is a different quantity in each of a few types, so that its pooled mean says little.

    Screening can miss such a mean where the label is rare.
    """
    spreads = [each.scale.spread for each in subjects if each.scale.spread]
    return 1 < len(spreads) == len(subjects) <= _FEW_TYPES and max(spreads) > _OTHER_SCALE * min(spreads)


def _scaled(subjects: list[_Subject], pooled: _Spread) -> Iterator[LevelByType]:
    """Yield a field if one number varies much less within most rows' types than between them."""
    subjects = subjects[:_MOST_SCALED_TYPES]
    narrow = sum(each.share for each in subjects if 0 < each.scale.spread < pooled.spread / 2)
    if narrow > 0.5 and (number := subjects[0].number):
        yield LevelByType(
            name=number.name,
            column=number.column,
            in_query=False,
            in_history=True,
            type_column=subjects[0].type.column,
            values=[each.type.value for each in subjects],
            centres=[each.scale.centre for each in subjects],
            spreads=[each.scale.spread or each.scale.magnitude for each in subjects],
        )


_Candidate = tuple[Statistics, Statistic]
"""A statistic, after the empty summary of its table and span."""


def _by_frame(candidates: list[_Candidate]) -> list[int]:
    """Return the order in which the engine is quickest: by table, span and type."""
    keys = [
        (frame.table or "", frame.seconds, each.where.column, each.where.value)
        for frame, each in candidates
        if each.where
    ]
    return sorted(range(len(keys)), key=keys.__getitem__)


def _statistics(subjects: list[_Subject]) -> list[_Candidate]:
    found = [(frame, each) for subject in subjects for frame in subject.frames for each in subject.statistics(frame)]
    return [found[n] for n in _by_frame(found)]


def _summaries(candidates: list[_Candidate]) -> list[Statistics]:
    return [
        frame.model_copy(update={"name": "(types)", "statistics": [each for _, each in run]})
        for frame, run in groupby(candidates, key=lambda candidate: candidate[0])
    ]
