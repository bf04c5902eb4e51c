"""The sections `[derived]` and `[rules]`, whose entries share one grammar."""

import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator

from fmpipe.job.related import Related
from fmpipe.job.values import Duration, Section
from fmpipe.runtime.errors import suggest

CUTOFF, DAYS_SINCE_LAST = "cutoff", "days_since_last"
"""The names that a formula may use besides columns."""

AGGREGATES = {
    "count_star": ("sum", "1"),
    "count": ("sum", "({} IS NOT NULL)::INTEGER"),
    "count_if": ("sum", "{}::BOOLEAN::INTEGER"),
    "countif": ("sum", "{}::BOOLEAN::INTEGER"),
    "bool_or": ("max", "{}::BOOLEAN::INTEGER"),
    "bool_and": ("min", "{}::BOOLEAN::INTEGER"),
    "sum": ("sum", "{}"),
    "avg": ("mean", "{}"),
    "mean": ("mean", "{}"),
    "min": ("min", "{}"),
    "max": ("max", "{}"),
}
"""By SQL function: the statistic, and its argument for one row."""


class Formula(Section):
    """One number per query, in SQL: a feature of the user's own, or a rule that the model is compared with."""

    value: str
    over: Duration | None = None
    ahead: Duration | None = None
    of: str | None = None

    @property
    def span(self) -> str | None:
        return self.over or self.ahead

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, keys: Any) -> Any:
        return {"value": keys} if isinstance(keys, str) else keys

    @model_validator(mode="after")
    def _one_span(self) -> Self:
        if self.over and self.ahead:
            raise ValueError("give over for the past or ahead for the future, and not both")
        if self.of and not self.span:
            raise ValueError("of names the table that an aggregate reads, so it needs over or ahead")
        return self


def by_key(derived: Mapping[str, Formula], rules: Mapping[str, Formula]) -> dict[str, Formula]:
    """Return all formulas by their key in the job, such as `derived.days_left`. The derived features come first."""
    sections = {"derived": derived, "rules": rules}
    return {f"{section}.{name}": each for section, own in sections.items() for name, each in own.items()}


def formula_faults(
    formulas: Mapping[str, Formula], tables: Mapping[str, Related], has_entity: bool
) -> dict[str, object]:
    """Return by message whether each fault is there."""
    faults: dict[str, object] = {}
    for key, formula in formulas.items():
        section, _, name = key.partition(".")
        table = tables.get(formula.of or "")
        advice = suggest(formula.of or "", tables) if tables else f"Add [related.{formula.of}]"
        faults |= {
            f"name each of [{section}] with up to 64 letters, digits, '_' and '-', unlike '{name}'": not re.fullmatch(
                r"[\w-]{1,64}", name
            ),
            f"{key}.of: there is no related table '{formula.of}'. {advice}": formula.of and not table,
            f"{key}.of: '{formula.of}' holds attributes. Name its column as \"{formula.of}.NAME\", without of": table
            and not table.time,
            f"{key}.ahead: only a table with planned = true is known ahead. Name one in of": formula.ahead
            and not (table and table.planned),
            f"{key}: over looks at an entity's events, so it needs events.entity, or a table in of": formula.over
            and not (formula.of or has_entity),
        }
    return faults
