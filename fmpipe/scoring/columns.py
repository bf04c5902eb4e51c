"""The columns of the score table that belong to one head, and those that depend on a whole day."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fmpipe.job.targets import column_of
from fmpipe.targets.metrics import mid_ranks


class ScoredPart(NamedTuple):
    """Some rows of scores, and for each whether its entity is in the holdout, and its day."""

    table: pa.Table
    held_out: NDArray[np.bool_]
    day: NDArray[np.int32]


def with_percentiles(parts: list[ScoredPart], heads: list[str]) -> Iterator[ScoredPart]:
    """Add each score's place within its day, from 0 for the lowest to 100. Equal scores share a place."""
    _, day, sizes = np.unique(np.concatenate([part.day for part in parts]), return_inverse=True, return_counts=True)
    ends, places = np.cumsum([len(part.day) for part in parts])[:-1], {}
    for head in heads:
        scores = np.concatenate([part.table[column_of(head)].to_numpy() for part in parts])
        ranks = mid_ranks(scores, day) - 1 if len(day) else scores
        places[head] = np.split(np.where(sizes[day] > 1, 100 * ranks / (sizes[day] - 1).clip(1), 50.0), ends)
    for n, part in enumerate(parts):
        table = part.table
        for head in heads:
            table = table.append_column(column_of(head, "percentile"), pa.array(places[head][n]))
        yield part._replace(table=table)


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
