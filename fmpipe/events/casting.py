"""Finding the job's columns in the view `raw`, whatever their case or stray spaces, and casting them by role."""

import itertools
import re
from dataclasses import dataclass, replace
from datetime import date, datetime
from zoneinfo import ZoneInfo

from fmpipe.events.formula_columns import is_formula_link
from fmpipe.events.raw_rows import RawRows
from fmpipe.events.schema import Feature, Schema
from fmpipe.job import Events
from fmpipe.job.values import fold
from fmpipe.runtime.errors import MissingColumn, UserError, suggest
from fmpipe.tables.warehouse import Connection, identifier, is_number, joined_key, literal, run

OUTPUT_COLUMNS = ("score", "prediction", "probabilities", "rank", "reasons", "model_version", "score_date")

_PER_SECOND = {"epoch_s": 1, "epoch_ms": 1_000, "epoch_us": 1_000_000, "epoch_ns": 1_000_000_000}
_DAY_NUMBERS = {
    "epoch_d": "after_days('1970-01-01', {})::TIMESTAMPTZ",
    "spreadsheet": "after_days('1899-12-30', {})::TIMESTAMPTZ",
    "julian": "timezone('UTC', after_days('1970-01-01', as_written_number({}::VARCHAR) - 2440587.5))",
}
_TIME_TYPES = ("TIMESTAMP", "DATE")
_ZONE_AT_END = re.compile(r" ?(%[zZ]|(?<!%)(Z|[A-Z]{3,4}|[-+]\d\d:?\d\d))$")
"""A zone in `events.time_format`. strptime would skip a literal one, and read the time in the job's zone."""
_FORM = "ENUM ('date', 'local', 'zoned')"
_BITS = {"FLOAT": 24, "DOUBLE": 53}
_NUMBER_MACROS = {None: "as_written_number", ".": "as_point_number", ",": "as_comma_number"}


@dataclass(frozen=True)
class Cast:
    """An SQL expression that gives NULL for a cell it cannot read, and the words for the error message."""

    sql: str
    key: str = ""
    column: str = ""
    fault: str = ""
    """What is wrong with a cell that cannot be read. Empty if every cell can be."""
    advice: str = ""
    sign: str = ""
    """The macro that infers a cell's format, if the job does not state it."""
    parts: tuple["Cast", ...] = ()


class RawColumns:
    """The columns of `raw`. Each method takes a column's name, and the job's key that names it, for messages."""

    def __init__(self, db: Connection, schema: Schema, raw: RawRows) -> None:
        self.schema, self.events, self.raw = schema, schema.events, raw
        self.types: dict[str, str] = {row[0]: row[1] for row in db.execute("DESCRIBE raw").fetchall()}
        self.used: set[str] = set()
        """The folded names of the columns that were asked for."""

    def has(self, name: str) -> bool:
        return fold(name) in map(fold, self.types)

    def find(self, name: str, key: str) -> Cast:
        """Return the column without a cast, or refuse a name that is missing or ambiguous."""
        matches = [name] if name in self.types else [column for column in self.types if fold(column) == fold(name)]
        if len(matches) > 1:
            raise UserError(f"{key}: '{name}' could be any of the columns {matches}. Give its exact name.")
        if not matches:
            no_header = not self.used and not self.schema.sql and any(part.delimiter for part in self.raw.parts)
            hint = (
                f" If that is not the header, set {self.events.key('skip_rows')} or {self.events.key('delimiter')}."
                * no_header
            )
            raise MissingColumn(
                f"{key}: there is no column '{name}' in {self.raw.place}. {suggest(name, self.types)}{hint}",
                name,
                self.events.key("rename"),
            )
        self.used.add(fold(name))
        return Cast(identifier(matches[0]), key, matches[0])

    def key_cells(self, names: list[str], key: str) -> list[str]:
        """Return the SQL names of key columns, which go into the scores unchanged."""
        if taken := next((name for name in names if fold(name) in OUTPUT_COLUMNS), None):
            raise UserError(
                f"{key}: the column '{taken}' of {self.raw.place} names a row, so it goes into the score table, which "
                f"has its own '{fold(taken)}'. Rename it, in the file or in {self.events.key('sql')}."
            )
        return [self.find(name, key).sql for name in names]

    def joined(self, names: list[str], key: str) -> Cast:
        """Join several columns into one text key, which is null if any of them is.

        Each part follows its length, so that ('a', 'bc') differs from ('ab', 'c').
        """
        parts = tuple(self.text(name, key) for name in names)
        return Cast(joined_key(part.sql for part in parts), parts=parts)

    def feature(self, feature: Feature) -> Cast:
        casts = {"categorical": self.category, "numeric": self.number, "multi_valued": self.items}
        if cast := (casts | {"text": self.prose, "time": self.time}).get(feature.role):
            return cast(feature.name, self.events.key(feature.role))
        return (self.prose if is_formula_link(feature) else self.text)(feature.name, feature.role)

    def prose(self, name: str, key: str) -> Cast:
        """The cell as it is written, or null if it is blank."""
        cell = self.find(name, key).sql
        return Cast(f"CASE WHEN NOT is_blank({cell}::VARCHAR) THEN {cell}::VARCHAR END")

    def text(self, name: str, key: str) -> Cast:
        cell, kind = self._typed(name, key)
        if kind.endswith("]"):
            raise UserError(
                f"{key}: the column '{name}' holds lists. Only {self.events.key('multi_valued')} takes those."
            )
        if kind in _BITS:
            fault = "is a floating-point number too large to keep its last digits"
            advice = f"Store it as text or as an integer in every file, or cast it in {self.events.key('sql')}."
            return replace(cell, sql=f"canonical_float({cell.sql}, {_BITS[kind]})", fault=fault, advice=advice)
        if kind.startswith("DECIMAL"):
            return Cast(f"canonical_decimal({cell.sql})")
        return Cast(f"{cell.sql}::VARCHAR" if is_number(kind) else f"canonical({cell.sql})")

    def category(self, name: str, key: str) -> Cast:
        cell, kind = self._typed(name, key)
        return Cast(f"as_category({cell.sql})") if kind == "VARCHAR" else self.text(name, key)

    def items(self, name: str, key: str) -> Cast:
        found, kind = self._typed(name, key)
        cell, separator = found.sql, self.schema.roles.separator
        if kind.endswith("]"):
            return Cast(f"as_items({cell}::VARCHAR[])")
        pieces = f"string_split({cell}::VARCHAR, {literal(separator)})" if separator else f"split_items({cell})"
        return Cast(f"as_items(coalesce(printed_list({cell}), {pieces}))")

    def number(self, name: str, key: str) -> Cast:
        cell, kind = self._typed(name, key)
        decimal = self.events.decimal
        other_mark = (
            f", or change {self.events.key('decimal')} if the decimal mark is not '{decimal}'" if decimal else ""
        )
        cell = replace(cell, advice=f"Correct it in the file or in {self.events.key('sql')}{other_mark}.")
        if kind == "INTERVAL":
            return Cast(f"epoch({cell.sql})")
        if kind != "VARCHAR":
            return replace(cell, sql=f"as_number({cell.sql})", fault="" if is_number(kind) else "is not a number")
        sign = "" if decimal else "number_sign"
        return replace(cell, sql=f"{_NUMBER_MACROS[decimal]}({cell.sql})", fault="is not a number", sign=sign)

    def time(self, name: str, key: str) -> Cast:
        cell, kind = self._typed(name, key)
        form = self.events.time_format
        sql, sign = time_sql(cell.sql, kind, form)
        if kind.startswith(_TIME_TYPES):
            return Cast(sql)
        advice = (
            f"Say how it is written in {self.events.key('time_format')}, such as '%d-%b-%y %H:%M', '%m/%d/%y' or "
            "'epoch_s'. For a count of days: 'epoch_d' for days since 1970, 'spreadsheet' or 'julian'. "
            "A zone abbreviation that may mean several zones is read only if events.timezone uses it."
        )
        fault = f"is not a time of the form {form}" if form else "is not a time of a usual form"
        return replace(cell, sql=sql, fault=fault, advice=advice, sign=sign)

    def time_form(self, name: str, key: str) -> Cast:
        """Whether each cell of a time column is a 'date', a 'local' time or a 'zoned' one."""
        (cell, kind), form = self._typed(name, key), self.events.time_format
        if kind.startswith(_TIME_TYPES):
            same = "date" if kind == "DATE" else "zoned" if "ZONE" in kind else "local"
        elif form:
            same = "zoned" if form in (*_PER_SECOND, "julian") or _zoned_time_sql("", form) else "local"
        else:
            return Cast(f"written_form({cell.sql}::VARCHAR)::{_FORM}")
        return Cast(f"'{same}'::{_FORM}")

    def _typed(self, name: str, key: str) -> tuple[Cast, str]:
        cell = self.find(name, key)
        return cell, self.types[cell.column]


def time_sql(cell: str, kind: str, form: str | None) -> tuple[str, str]:
    """Return the SQL that reads a time from a cell of this type, and the macro that infers its format."""
    if kind.startswith(_TIME_TYPES):
        return f"{cell}::TIMESTAMPTZ" if "ZONE" in kind else f"{cell}::TIMESTAMP::TIMESTAMPTZ", ""
    if form in _PER_SECOND:
        return f"as_epoch_time({cell}, {_PER_SECOND[form]})", ""
    if form in _DAY_NUMBERS:
        return _DAY_NUMBERS[form].format(cell), ""
    if form and (zoned := _zoned_time_sql(f"trim({cell}::VARCHAR)", form)):
        return zoned, ""
    if form:
        return f"try_strptime(trim({cell}::VARCHAR), {literal(form)})::TIMESTAMPTZ", ""
    if is_number(kind):
        return f"as_digits_time({cell})", "epoch_sign"
    return f"as_written_time({cell}::VARCHAR)", "time_sign"


def _zoned_time_sql(text: str, form: str) -> str | None:
    """Return the SQL that reads `text` in the zone that it states, or None if the format has no zone."""
    words = form.split()
    if (n := next((n for n in reversed(range(len(words))) if _ZONE_AT_END.search(words[n])), None)) is None:
        return None
    if words[n + 1 :]:  # the word with the zone moves to the end, in the format and in the cell
        form = " ".join([*words[:n], *words[n + 1 :], words[n]])
        moved = f"array_to_string(words[:{n}] || words[{n + 2}:] || [words[{n + 1}]], ' ')"
        text = f"list_transform([regexp_split_to_array({text}, ' +')], lambda words: {moved})[1]"
    offset_form = literal(_ZONE_AT_END.sub("", form.rstrip()) + " %z")
    with_offset = f"try_strptime(spaced_offset(with_offset({text})), {offset_form})"
    with_name = f"CASE WHEN regexp_matches({text}, '\\pL/\\pL') THEN try_strptime({text}, {literal(form)}) END"
    return f"coalesce({with_offset}, {with_name}::TIMESTAMPTZ)"


def packed(cells: list[str]) -> Cast:
    members = ", ".join(f"key_{n} := {cell}" for n, cell in enumerate(cells))
    return Cast(f"struct_pack({members})" if cells else "NULL::VARCHAR")


_COMMON_ZONES = (
    "America/New_York",
    "America/Denver",
    "America/Los_Angeles",
    "Europe/Berlin",
    "Europe/Athens",
    "Asia/Tokyo",
)
"""Zones whose abbreviations rarely mean anything else. Those such as BST, CST and IST do."""


def create_macros(db: Connection, events: Events) -> None:
    """Create the macros, and set the variables that they read, which last only as long as the connection."""
    run(db, "macros")
    run(db, "events/cell_formats")
    _set_zone_offsets(db, events.timezone)


def _set_zone_offsets(db: Connection, timezone: str) -> None:
    """Tell the macros which zone abbreviations they can read. Those of the job's own zone win."""
    offsets = dict.fromkeys(["Z", "UTC", "GMT"], "+0000")
    for zone, year, month in itertools.product([*_COMMON_ZONES, timezone], (2010, date.today().year), (1, 7)):
        noon = datetime(year, month, 1, 12, tzinfo=ZoneInfo(zone))
        offsets[f"{noon:%Z}"] = f"{noon:%z}"
    db.execute("SET VARIABLE zone_offsets = map(?, ?)", [list(offsets), list(offsets.values())])
