"""How each `target.kind` is read: from a column of the events, or from a forecast's aggregate."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from fmpipe.events.casting import Cast, RawColumns
from fmpipe.job import Target
from fmpipe.job.values import Kind
from fmpipe.tables.warehouse import identifier, literal

BINARY_ADVICE = "A binary label is true/false, yes/no, 1/0 or 1/-1. Map it in {}, or set target.kind = 'multiclass'."

_KEY = "target.column"
_NO_FLAG = Cast("NULL::DOUBLE")


@dataclass(frozen=True)
class LabelKind:
    from_column: Callable[[RawColumns, str], tuple[Cast, Cast]]
    """Return the casts of the label and of `flag`, the number that a binary label was written as."""
    from_aggregate: str
    """SQL that makes a label of the value at `{}`."""
    without_events: str | float
    """The label of a horizon whose aggregate is null."""
    advice: str
    """What to tell the user about a value that is no such label."""
    has_classes: bool = True
    varies: bool = True
    """Whether labels that are all the same leave nothing to learn."""

    @property
    def role(self) -> str:
        """The role of the label as a field of the history."""
        return "categorical" if self.has_classes else "numeric"

    def casts(self, cells: RawColumns, column: str | None) -> dict[str, Cast]:
        """Return the casts of `label` and `flag`. Without a `column` both are null."""
        nulls = Cast("NULL::VARCHAR" if self.has_classes else "NULL::DOUBLE"), _NO_FLAG
        label, flag = self.from_column(cells, column) if column else nulls
        return {"label": label, "flag": flag}


def _binary(cells: RawColumns, name: str) -> tuple[Cast, Cast]:
    cell = cells.find(name, _KEY)
    if cells.types[cell.column] == "BOOLEAN":
        return Cast(f"{cell.sql}::VARCHAR"), _NO_FLAG
    label = replace(
        cell, sql=f"as_flag({cell.sql})", fault="is not binary", advice=BINARY_ADVICE.format(cells.events.key("sql"))
    )
    return label, Cast(f"flag_number({cell.sql})")


def _multiclass(cells: RawColumns, name: str) -> tuple[Cast, Cast]:
    return cells.text(name, _KEY), _NO_FLAG


def _regression(cells: RawColumns, name: str) -> tuple[Cast, Cast]:
    number = cells.number(name, _KEY)
    return replace(number, sql=f"finite({number.sql})", fault="is not a finite number"), _NO_FLAG


LABEL_KINDS: dict[Kind, LabelKind] = {
    "binary": LabelKind(_binary, "as_flag({})", "false", BINARY_ADVICE.format("the aggregate")),
    "multiclass": LabelKind(_multiclass, "canonical({})", "(none)", "A multiclass label is the name of a class."),
    "regression": LabelKind(
        _regression, "finite(as_number({}))", 0.0, "A regression label is a finite number.", has_classes=False
    ),
    # A query's label holds its days until the event, and how many horizons are over.
    "survival": LabelKind(_regression, "{}", 0.0, "", has_classes=False),
    # Each target has a label of its own.
    "several": LabelKind(_regression, "{}", 0.0, "", has_classes=False, varies=False),
    # The items are a column of their own. A query's label is their number.
    "ranking": LabelKind(_regression, "{}", 0.0, "", has_classes=False, varies=False),
}


def of_value(target: Target, prefix: str = "") -> str | None:
    """Return the condition that a row has the one value of a forecast's `for_each`, if it has one."""
    if (value := target.only_value) is None:
        return None
    return f"as_category({prefix}{identifier(str(target.for_each))}::VARCHAR) = as_category({literal(value)})"
