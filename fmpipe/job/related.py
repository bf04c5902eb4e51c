"""The sections `[related.NAME]`: further tables, and the columns by which a query finds its rows in them."""

import re
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from fmpipe.job.data import ROLES, Features, TableKeys
from fmpipe.job.values import Columns, Delay, fold
from fmpipe.storage.locations import Location

LABELS = "labels"
"""The name of the table of labels among the related tables."""

POPULATION = "population"
"""The name of the population's table among them."""

RECORDED_AT, RECORDED_DELETION = "fmpipe_recorded_at", "fmpipe_deleted"
"""The columns that the record of a table has besides the table's own."""

TableKind = Literal["events", "changing attributes", "fixed attributes", "planned", "labels", "treatments"]


class Related(TableKeys):
    on: dict[str, str] = {}
    """This table's key columns, by the columns that they equal."""
    planned: bool = False
    since: str | None = None
    until: str | None = None
    deleted: str | None = None
    record: Location | None = None
    allowed_lag: Delay | None = None
    categorical: Columns = []
    numeric: Columns = []
    multi_valued: Columns = []
    text: Columns = []
    separator: str | None = Field(default=None, min_length=1)

    _has_default_key: ClassVar[bool] = False

    @property
    def kind(self) -> TableKind:
        if self.planned:
            return "planned"
        return "events" if self.time else "changing attributes" if self.since else "fixed attributes"

    @property
    def names(self) -> list[str]:
        return [name for role in ROLES for name in getattr(self, role)]

    def as_read(self) -> "Related":
        """Return the table that a model reads: this one, or else its record."""
        if not self.record:
            return self
        kept = {"on", *ROLES, "separator", "decimal", "allowed_lag"}
        return Related(**self.model_dump(include=kept), path=self.record, since=RECORDED_AT, deleted=RECORDED_DELETION)

    def features(self, main: Features) -> Features:
        """Return this table's roles, with the vocabulary settings of `[features]`."""
        roles = self.model_dump(include={*ROLES, "separator"})
        return main.model_copy(update=roles | {"outcomes": [], "groups": {}, "crosses": []})

    @field_validator("on", mode="before", json_schema_input_type=str | list[str] | dict[str, str | dict[str, str]])
    @classmethod
    def _as_pairs(cls, on: Any) -> Any:
        """Read a column, a list or pairs. TOML makes nested tables of `{ products.brand = "name" }`."""
        if not isinstance(on, dict):
            names = on if isinstance(on, list) else [on]
            if not all(isinstance(name, str) for name in names):
                raise ValueError("write a column, a list of columns, or pairs such as { customer = 'client_id' }")
            return {name: name for name in names}
        nested = {f"{table}.{name}": own[name] for table, own in on.items() if isinstance(own, dict) for name in own}
        return {name: own for name, own in on.items() if not isinstance(own, dict)} | nested

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if not (self.on or self.planned or self._has_default_key):
            raise ValueError("on is missing. Name the column by which a query finds its rows in this table")
        if self.planned and not self.time:
            raise ValueError("planned rows are known before their time. Name that time's column as time")
        if self.planned and (self.text or self.allowed_lag):
            raise ValueError("a planned table takes neither text nor allowed_lag")
        if self.time and self.since:
            raise ValueError("give time for events, or since for attributes that change, and not both")
        if (self.until or self.deleted) and not self.since:
            raise ValueError("until and deleted end a row that holds from a time. Name that time's column as since")
        if self.record and (self.time or self.since):
            raise ValueError("record dates a table that has only today's values. Remove it, or remove time and since")
        if end := next((name for name in self.names if fold(name) == fold(self.until or "")), None):
            raise ValueError(f"'{end}' says when a row ends, which lies in a query's future. It cannot be a feature")
        if self.id and not self.time:
            raise ValueError("id ties together the revisions of an event, so it needs time. Remove it, or add time")
        if self.known_at and not (self.time or self.since):
            raise ValueError("known_at needs time or since. For attributes that hold once known, rename it to since")
        if self.allowed_lag and not (self.time or self.since):
            raise ValueError("allowed_lag needs time or since. A table without times is never late")
        folded = list(map(fold, self.names))
        if twice := next((name for name in self.names if folded.count(fold(name)) > 1), None):
            raise ValueError(f"'{twice}' is listed twice; give it one role")
        return self


def section_of(table: str) -> str:
    """Return the section of the job that describes a related table."""
    return table if table == POPULATION else f"related.{table}"


class Link(NamedTuple):
    """One column of a related table's key."""

    table: str | None
    """The attribute table that the query's value comes from, or None for the events."""
    column: str
    own: str
    """The related table's own name for it."""


def links_of(name: str, tables: Mapping[str, Related]) -> list[Link]:
    """Return the key of the table `name`. A column that begins with another table's name and a dot is that table's."""
    links = []
    for written, own in tables[name].on.items():
        table, _, column = written.partition(".")
        if column and table in tables:
            links.append(Link(table, column, column if own == written else own))
        else:
            links.append(Link(None, written, own))
    return links


def in_hop_order(tables: Mapping[str, Related]) -> list[str]:
    """Return the names of the tables, each after those that its key comes from."""
    sources = {name: [link.table for link in links_of(name, tables) if link.table] for name in tables}
    try:
        return list(TopologicalSorter(sources).static_order())
    except CycleError as error:
        raise ValueError(f"the keys of {' and '.join(error.args[1][1:])} depend on each other") from None


def is_named_in(sql: str, table: str) -> bool:
    """Whether SQL names a column of a related table, as `table.column`."""
    return fold(f"{table}.") in fold(sql.replace('"', ""))


def tables_read(tables: Mapping[str, Related], formulas: str) -> dict[str, Related]:
    """Return the tables as a model reads them. One that is recorded, and of which nothing is used yet, is left out."""
    hops = {link.table for name in tables for link in links_of(name, tables)}
    return {
        name: own.as_read()
        for name, own in tables.items()
        if not own.record or own.names or name == POPULATION or name in hops or is_named_in(formulas, name)
    }


def undated_remedies(undated: Mapping[str, str]) -> str:
    """Return the ways on for features that are not dated. Each comes with the setting that vouches for it."""
    return (
        f"If it is never overwritten, vouch for it: {' and '.join(dict.fromkeys(undated.values()))}. Otherwise date "
        "its table, with a row per change and since, or with record; or leave the column out."
    )


def check_related(tables: Mapping[str, Related]) -> None:
    """Refuse names that cannot be used, and second hops that lead nowhere."""
    for name in tables:
        if not re.fullmatch(r"\w[\w-]{0,63}", name) or name in ("events", LABELS):
            raise ValueError(f"name '{name}' with letters, digits, '_' and '-', and not 'events' or '{LABELS}'")
        for link in links_of(name, tables):
            if link.table and tables[link.table].time:
                raise ValueError(
                    f"{name}.on names a column of '{link.table}', which holds events. A second hop goes through "
                    "an attribute table"
                )
    in_hop_order(tables)
