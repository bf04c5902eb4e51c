"""The columns of the score table that belong to one head, and those that depend on a whole day."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fmpipe.job.targets import column_of
from fmpipe.targets.metrics import rounding_margin


class ScoredPart(NamedTuple):
    """Some rows of scores, and for each whether its entity is in the holdout, and its day."""

    table: pa.Table
    held_out: NDArray[np.bool_]
    day: NDArray[np.int32]


def with_percentiles(parts: list[ScoredPart], heads: list[str]) -> Iterator[ScoredPart]:
    """Add each score's place within its day, from 0 for the lowest to 100. Equal scores share a place."""
    days = np.concatenate([part.day for part in parts])
    ends, places = np.cumsum([len(part.day) for part in parts])[:-1], {}
    for head in heads:
        scores = np.concatenate([part.table[column_of(head)].to_numpy() for part in parts])
        found = np.empty(len(scores))
        for day in np.unique(days):
            found[days == day] = _percentiles(scores[days == day])
        places[head] = np.split(found, ends)
    for n, part in enumerate(parts):
        table = part.table
        for head in heads:
            table = table.append_column(column_of(head, "percentile"), pa.array(places[head][n]))
        yield part._replace(table=table)


def _percentiles(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give each score the mean place of those that equal it. Rounding them instead would part some equal ones."""
    distinct, position, counts = np.unique(scores, return_inverse=True, return_counts=True)
    below, margin = np.append(0, counts.cumsum()), rounding_margin(distinct)
    first = below[distinct.searchsorted(distinct - margin)]
    last = below[distinct.searchsorted(distinct + margin, "right")] - 1
    return (50 * (first + last) / (len(scores) - 1))[position] if len(scores) > 1 else np.full(1, 50.0)


def as_only_head(rows: pa.Table, head: str, keys: list[str]) -> pa.Table:
    """Return the `keys` and one head's columns, under the names that they have if it is the only one."""
    if not head:
        return rows
    own = {name.removeprefix(f"{head}_"): rows[name] for name in rows.column_names if name.startswith(f"{head}_")}
    return pa.table(own | {name: rows[name] for name in keys} | {"score": rows[head]}).select(
        list(dict.fromkeys([*keys, "score", *own]))
    )


def head_metadata(metadata: dict[str, str], head: str) -> dict[str, str]:
    """Return a day's metadata as it is if this head is the only one."""
    return metadata | {key.removeprefix(f"{head}/"): own for key, own in metadata.items() if key.startswith(f"{head}/")}


def metadata_key(head: str, key: str) -> str:
    return f"{head}/{key}" if head else key


def stored_targets(metadata: dict[str, str]) -> dict[str, str]:
    """Return by head the JSON of the targets that a day was scored for."""
    named = {key.removesuffix("/target"): own for key, own in metadata.items() if key.endswith("/target")}
    return named or {"": metadata.get("target", "")}
