"""Names such as device.category, which reach into a struct, a map or a JSON object."""

import json
from collections.abc import Iterator, Sequence

import duckdb

from fmpipe.job.values import fold
from fmpipe.tables.parts import Columns, describe
from fmpipe.tables.warehouse import Connection, identifier, literal, only_row

_BEFORE, _AFTER = "before", "after"
"""A Debezium message has a row's state under these names. That of a deletion has only the first."""


def roots_of(name: str) -> set[str]:
    """Return the folded names of the columns that a job's name may be, or be a member of."""
    root = fold(name.partition(".")[0])
    return {fold(name), root, *[_BEFORE] * (root == _AFTER and "." in name)}


def with_members(db: Connection, rows: str, names: Sequence[str], has_all_rows: bool) -> str:
    """Return a SELECT of `rows`, with a column for each of `names` that is a member of one of theirs.

    JSON has no schema, so where all rows are at hand, a member that none of them has is left missing.
    """
    columns = describe(db, f"FROM {rows}") if any("." in name for name in names) else {}
    added = {}
    for name, cell, is_json in _members(db, rows, columns, names):
        is_there = f"SELECT EXISTS (FROM {rows} WHERE {cell} IS NOT NULL)"
        if not (is_json and has_all_rows) or only_row(db.execute(is_there))[0]:
            added[fold(name)] = f", {cell} AS {identifier(name)}"
    return f"SELECT *{''.join(added.values())} FROM {rows}"


def _members(db: Connection, rows: str, columns: Columns, names: Sequence[str]) -> Iterator[tuple[str, str, bool]]:
    spelled = {fold(name): name for name in columns}
    for name in (name for name in names if fold(name) not in spelled):
        root, *path = name.split(".")
        if not (path and (column := spelled.get(fold(root)))):
            continue
        cell = identifier(column)
        if fold(root) == _AFTER and columns.get(spelled.get(_BEFORE, "")) == columns[column]:
            cell = f"coalesce({cell}, {identifier(spelled[_BEFORE])})"
        if columns[column] in ("VARCHAR", "JSON"):
            pointer = literal("$" + "".join(f".{json.dumps(part, ensure_ascii=False)}" for part in path))
            yield name, f"json_extract_string(try_cast({cell} AS JSON), {pointer})", True
        elif columns[column].startswith(("STRUCT", "MAP")):
            member = cell + "".join(f"[{literal(part)}]" for part in path)
            try:
                describe(db, f"SELECT {member} FROM {rows}")
            except duckdb.BinderException:
                continue
            yield name, member, columns[column].startswith("MAP")
