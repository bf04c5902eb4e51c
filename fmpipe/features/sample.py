"""Some training queries with their labels, on which candidate features are tried before any is computed for all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmpipe.events.labels import LABEL_KINDS
from fmpipe.features.arrays import Floats, Indices
from fmpipe.features.coding import positions
from fmpipe.features.encoding import Categories, Field, Summary, by_subject
from fmpipe.features.engine import Engine
from fmpipe.features.summaries import plain_numbers, windows_of
from fmpipe.queries.building import Queries
from fmpipe.queries.task import Task
from fmpipe.tables.warehouse import Connection

MOST_QUERIES, _MOST_CLASSES, _BINS = 12_000, 3, 12

_HASH = "hash(entity, cutoff, time, id)"
DRAWN = f"{_HASH}, content, query"
"""The SQL that puts queries in a random order, which is the same in every run. A plain table has only content."""


def drawn(task: Task, rows: str, most: int) -> str:
    """Return a SELECT of `most` of the queries `rows`, with their plain label and their `turn` in a random order.

    A rare class, or a rare positive amount, comes as if it had a quarter of the rows, since it tells most. Only the
    first rows of each kind are sorted.
    """
    first = "label[1]" if task.spec.targets else "label"
    kind = "label" if LABEL_KINDS[task.spec.target.kind].has_classes else f"{first} > 0"
    return f"""
        WITH labelled AS NOT MATERIALIZED (
            SELECT *, {kind} AS kind FROM (SELECT * REPLACE ({task.target.plain_label} AS label) FROM {rows})
        ), kinds AS (
            SELECT kind AS counted, greatest(count(*), sum(count(*)) OVER () / 4) AS size,
                min({_HASH}, {most})[-1] AS last
            FROM labelled GROUP BY kind
        )
        SELECT labelled.* EXCLUDE (kind), row_number() OVER (PARTITION BY kind ORDER BY {DRAWN}) / size AS turn
        FROM labelled JOIN kinds ON kind IS NOT DISTINCT FROM counted
        WHERE {_HASH} <= last
        ORDER BY turn, {DRAWN} LIMIT {most}"""


def label_columns(labels: pa.ChunkedArray, most_classes: int) -> tuple[Floats, list[str]]:
    """Return labels as numbers (N, K), and the class of each column if they are classes.

    The largest classes get a column of 0 and 1 each. Amounts are standardised, without their farthest tails.
    """
    if pa.types.is_list(labels.type):  # of several targets, with nulls where one is masked
        table = pc.list_flatten(labels).to_numpy().reshape(len(labels), -1)[:, :most_classes]
        return np.column_stack([_standardised(own) for own in table.T]), []
    if not pa.types.is_string(labels.type):
        return _standardised(labels.to_numpy())[:, None], []
    classes, codes, counts = np.unique(labels.to_numpy(), return_inverse=True, return_counts=True)
    kept = [1] if len(classes) == 2 else np.argsort(-counts, kind="stable")[:most_classes]
    return (codes[:, None] == kept) * 1.0, classes[kept].tolist()


def _standardised(labels: Floats) -> Floats:
    if not len(known := labels[np.isfinite(labels)]):
        return np.zeros(len(labels))
    labels = np.nan_to_num(labels, nan=known.mean())
    amounts = labels.clip(*np.quantile(known, [0.005, 0.995], method="nearest"))
    amounts = amounts if np.ptp(amounts) else labels
    amounts = amounts / (np.abs(amounts).max() or 1)
    return (amounts - amounts.mean()) / (amounts.std() or 1)


@dataclass(frozen=True)
class Sample:
    db: Connection
    queries: Queries
    rows: Indices
    """The queries' numbers, ascending."""
    labels: Floats
    """(len(rows), K), with no column if the target has no single label."""
    recency: Floats
    """From 0 for the oldest query to 1 for the newest."""
    groups: list[Indices]
    """The queries numbered by entity, by day and one by one, since the errors within the first two are alike."""

    chosen: ClassVar[str] = "query IN (SELECT query FROM sampled_queries)"

    @classmethod
    def draw(cls, db: Connection, queries: Queries) -> Self:
        columns = "query, entity, cutoff, time, id, content, COLUMNS('^label'), split"
        narrow = f"(SELECT {columns} FROM training_queries WHERE weight > 0)"
        db.execute(f"""CREATE OR REPLACE TEMP TABLE sampled_queries AS
                       SELECT queries.* REPLACE (drawn.label AS label)
                       FROM queries JOIN ({drawn(queries.task, narrow, MOST_QUERIES)}) AS drawn USING (query)""")
        found = db.sql(f"""SELECT query, label, percent_rank() OVER (ORDER BY cutoff, hash(entity), {DRAWN}) AS recency,
                               dense_rank() OVER (ORDER BY entity) AS number, dense_rank() OVER (ORDER BY day) AS day
                           FROM sampled_queries ORDER BY query""").to_arrow_table()
        has_labels = queries.task.target.has_rules and len(found)
        labels = label_columns(found["label"], _MOST_CLASSES)[0] if has_labels else np.empty((len(found), 0))
        rows, recency, *groups = (found[name].to_numpy() for name in ("query", "recency", "number", "day"))
        return cls(db, queries, rows, labels, recency, [*groups, np.arange(len(rows))])

    @property
    def has_labels(self) -> bool:
        return bool(self.labels.size)

    def of_summaries(self, summaries: Sequence[Summary]) -> Floats:
        engine = Engine.prepare(self.db, self.queries, list(map(windows_of, by_subject(summaries))))
        return plain_numbers(self.db, engine, summaries, self.rows, self.chosen)

    def of_fields(self, fields: Sequence[Field]) -> Floats:
        """Return a number as it is, and a category as its rank by frequency."""
        columns = ", ".join(["query", *(field.column for field in fields)])
        cells = self.db.sql(f"SELECT {columns} FROM sampled_queries ORDER BY query").to_arrow_table().columns[1:]
        found = (
            positions(own, field.values, len(field.values)) if isinstance(field, Categories) else own.to_numpy()
            for field, own in zip(fields, cells, strict=True)
        )
        return np.column_stack([np.empty((len(self.rows), 0)), *found])

    def explained_by_each(self, values: Floats) -> Floats:
        """Return for each column how much of the labels' variance the means of its bins explain, beyond chance."""
        centred, found = self.labels - self.labels.mean(axis=0), np.zeros(values.shape[1])
        for n, own in enumerate(values.T):
            edges = np.unique(np.sort(own)[np.linspace(0, len(own) - 1, _BINS).astype(int)])
            bins = np.searchsorted(edges, own) + np.searchsorted(edges, own, "right")
            counts = np.bincount(bins)
            between = sum((np.bincount(bins, each) ** 2 / counts.clip(1)).sum() for each in centred.T)
            found[n] = between - np.count_nonzero(counts) * centred.var(axis=0).sum()
        return found
