"""The frequent values and the quantiles of columns. Many are read at once, since planning a query takes the longer the
more columns its table has.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from fmpipe.features.arrays import Floats
from fmpipe.tables.warehouse import Connection, only_row

_COLUMNS_AT_ONCE, _CELLS_AT_ONCE = 48, 20_000_000


def frequent_values(db: Connection, table: str, columns: Sequence[str], least: int, most: int) -> dict[str, list[str]]:
    """Return for each column up to `most` of the values that it has at `least` that often, the most frequent first."""
    found: dict[str, list[str]] = {column: [] for column in columns}
    for group in _groups(db, table, columns):
        which = " ".join(f"WHEN {column} IS NOT NULL THEN {n}" for n, column in enumerate(group))
        counted = f"""SELECT CASE {which} END AS place, coalesce({", ".join(group)}) AS category, count(*) AS copies
                      FROM {table} GROUP BY GROUPING SETS ({", ".join(group)}) HAVING copies >= $least"""
        kept = f"""SELECT place, category, row_number() OVER (PARTITION BY place ORDER BY copies DESC, category) AS rank
                   FROM ({counted}) WHERE category IS NOT NULL QUALIFY rank <= $most ORDER BY place, rank"""
        for place, category, _ in db.execute(kept, {"least": least, "most": most}).fetchall():
            found[group[place]].append(category)
    return found


def sorted_numbers(db: Connection, table: str, columns: Sequence[str]) -> Iterator[tuple[str, Floats]]:
    """Yield each column with its finite numbers, ascending."""
    for group in _groups(db, table, columns):
        cells = db.sql(f"SELECT {', '.join(group)} FROM {table}").to_arrow_table()
        for column, own in zip(group, cells.columns, strict=True):
            numbers = np.sort(own.to_numpy())
            yield column, numbers[np.searchsorted(numbers, -np.inf, "right") : np.searchsorted(numbers, np.inf)]


def quantiles(numbers: Floats, shares: Sequence[float]) -> tuple[list[float], list[float]]:
    """Return the distinct values at these shares of sorted numbers, and the mid-rank share of each."""
    if not (count := len(numbers)):
        return [], []
    values = np.unique(numbers[np.minimum((np.array(shares) * count + 1e-6).astype(np.int64), count - 1)]) + 0.0
    below, up_to = (np.searchsorted(numbers, values, side) / count for side in ("left", "right"))
    return values.tolist(), ((below + up_to) / 2).tolist()


def typical_gap(db: Connection, rows: str, first: int, last: int) -> float | None:
    """Return the geometric mean of the seconds between one key's times, or None if no key has two.

    `rows` is a SELECT of `key` and `known`, which lies from `first` to `last` microseconds. A hash of the key and the
    time each get half of one integer, which sorts many times faster than the pair, and is exact enough to choose spans.
    """
    unit = 10 ** len(str((last - first) >> 32))
    packed = f"(hash(key) >> 32 << 32) + ((epoch_us(known) - {first}) // {unit})::UBIGINT"
    times = np.sort(db.sql(f"SELECT {packed} FROM ({rows}) WHERE key IS NOT NULL").to_arrow_table()[0].to_numpy())
    gaps = np.diff(times)[(times[1:] >> 32 == times[:-1] >> 32) & (times[1:] > times[:-1])]
    return float(np.exp(np.log(gaps * (unit / 1e6)).mean().round(3))) if len(gaps) else None


def _groups(db: Connection, table: str, columns: Sequence[str]) -> list[Sequence[str]]:
    (rows,) = only_row(db.execute(f"SELECT count(*) FROM {table}")) if columns[1:] else (0,)
    size = min(_CELLS_AT_ONCE // (rows + 1) + 1, _COLUMNS_AT_ONCE)
    return [columns[first : first + size] for first in range(0, len(columns), size)]
