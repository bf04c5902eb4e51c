"""Fitting a linear model to each text, whose scores become summaries.

A training query gets the scores of a model that has not seen its fold. Otherwise they would look better in training
than they will be, and the trees would lean on them too much.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fmpipe.events.related import RelatedEvents, RelatedTable
from fmpipe.events.schema import Feature
from fmpipe.features.arrays import REFIT_ONLY, Arrays, Floats, Indices, spans
from fmpipe.features.encoding import Encoding, Statistic, Statistics
from fmpipe.features.engine import Engine, table_rows, visible_cells
from fmpipe.features.sample import DRAWN, Sample, drawn, label_columns
from fmpipe.features.summaries import compressed, windows_of
from fmpipe.features.summary_plan import summary_frames
from fmpipe.features.windows import OWN_ROW
from fmpipe.features.words import MOST_CHARACTERS, Words, term_counts, tf_idf
from fmpipe.queries.visibility import append
from fmpipe.tables.warehouse import ROWS_AT_ONCE, Connection, only_row

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_FOLDS, _MOST_CLASSES, _LEAST_ENTITIES = 5, 20, 50
_MOST_TERMS, _LEAST_TEXTS = 100_000, 3
_CHARACTERS, _TEXTS_PER_QUERY = 8_000_000, 8
"""A model learns from about so many characters, and from so many of the texts in a query's window."""
_CELLS_TO_TUNE = 5_000_000
_LOOSENESS = (0.02, 0.1, 0.4, 1.5, 6.0)
"""The inverse strengths of regularisation that are tried."""


def plan_texts(sample: Sample) -> list[Statistics]:
    """Return the summaries of all texts. Create the table `out_of_fold_<n>` for the nth of them."""
    found: list[Statistics] = []
    for table, frame, feature in _sources(sample):
        if fitted := _TextFit(sample, table, frame, feature).run(f"out_of_fold_{len(found)}"):
            found.append(fitted)
    return found


def write_out_of_fold(db: Connection, encoding: Encoding, arrays: Arrays, part: slice) -> None:
    """Give the training queries in `part` the scores of their folds, before standardising."""
    places = zip(encoding.summaries, encoding.summary_places, strict=True)
    for n, (summary, place) in enumerate((s, place) for s, place in places if isinstance(s, Statistics) and s.words):
        found = db.sql(f"FROM out_of_fold_{n} WHERE query >= {part.start} AND query < {part.stop}")
        for cells in found.to_arrow_reader(ROWS_AT_ONCE):
            rows, *values = (column.to_numpy(zero_copy_only=False) for column in cells.columns)
            for m, own in enumerate(values):
                arrays.summary[rows, place.start + m] = compressed(summary, m, own, rows)


def _sources(sample: Sample) -> Iterator[tuple[RelatedTable | None, Statistics, Feature]]:
    """Yield each text in a query's own cells, and each in its recent rows, with an empty summary."""
    task, own_row = sample.queries.task, Statistics(name="", by=list(OWN_ROW), seconds=0, since=0, statistics=[])
    for table in [None, *task.related]:
        features = table.prefixed(table.features) if table else task.schema.features
        is_log = isinstance(table, RelatedEvents)
        in_history = task.sampler.has_history and (not table or (table.describes_events and not table.by_entity))
        for feature in (each for each in features if each.role == "text"):
            if not feature.outcome:
                yield table, own_row, feature
            if task.spec.features.summaries and (is_log or in_history):
                for frame in summary_frames(sample.db, task, table if is_log else None)[:2]:
                    yield table, frame, feature


@dataclass(frozen=True)
class _TextFit:
    sample: Sample
    table: RelatedTable | None
    frame: Statistics
    feature: Feature

    @property
    def is_own(self) -> bool:
        return tuple(self.frame.by) == OWN_ROW

    def run(self, scores_table: str) -> Statistics | None:
        """Return None if no term is frequent, or if the texts of recent rows say nothing about the label."""
        db = self.sample.db
        self._create_folds()
        drawn = db.sql("SELECT query, fold, label FROM drawn_queries ORDER BY query").to_arrow_table()
        texts, shares = self._texts(drawn["query"].to_numpy())
        if not len(seen := np.flatnonzero(shares.getnnz(axis=1))):
            return None
        counts, (labels, classes) = term_counts(texts), label_columns(drawn["label"].take(seen), _MOST_CLASSES)
        frequency = (counts > 0).T @ shares.getnnz(axis=0)
        frequent = np.flatnonzero(frequency >= _LEAST_TEXTS)
        terms = np.sort(frequent[np.argsort(-frequency[frequent], kind="stable")[:_MOST_TERMS]])
        folds = drawn["fold"].to_numpy()[seen]
        if not len(terms) or len(set(folds)) < 2:
            return None
        idf = (1 + np.log((1 + shares.nnz) / (1 + frequency[terms]))).astype(np.float16).astype(np.float64)
        vectors = shares[seen] @ tf_idf(counts, terms, idf)
        weights = _cross_fitted(vectors, labels, folds, bool(classes))
        if not (self.is_own or _says_something(vectors, labels, folds, weights)):
            return None
        summaries = [self._summary(Words.of(terms, idf, each, classes if classes[1:] else [])) for each in weights]
        self._write_scores(scores_table, summaries)
        return self._summary(Words.of(terms, idf, weights.mean(axis=0), classes if classes[1:] else []))

    def _summary(self, words: Words) -> Statistics:
        about = {"name": self.feature.name, "column": self.feature.column, "spread": 4.0, "magnitude": 16.0}
        statistics = [
            Statistic.model_validate(about | {"function": function, "output": n})
            for n in range(len(words.intercepts))
            for function in (["last"] if self.is_own else ["mean", "max"])
        ]
        return self.frame.model_copy(update={"name": self.feature.name, "statistics": statistics, "words": words})

    def _create_folds(self) -> None:
        """Queries that may read one text share a fold. It is a span of time, unless an entity's texts are its own."""
        db, task = self.sample.db, self.sample.queries.task
        rows = "sampled_queries" if self.is_own else table_rows(task, self._rows_of, [self.feature.column])
        (length,) = only_row(
            db.execute(f"SELECT avg(least(length({self.feature.column}), {MOST_CHARACTERS})) FROM {rows}")
        )
        most = int(_CHARACTERS / max(length or 0, 40) / (1 if self.is_own else _TEXTS_PER_QUERY))
        is_shared = isinstance(self.table, RelatedEvents) and not self.table.by_entity
        by_time = f"ntile({_FOLDS}) OVER (ORDER BY cutoff, {DRAWN}) - 1"
        is_read_once = self.is_own and not self.table and task.sampler.has_own_values
        fold = (
            by_time
            if is_shared or is_read_once or self.sample.groups[0].max() < _LEAST_ENTITIES
            else f"hash(entity) % {_FOLDS}"
        )
        rows = f"(SELECT *, ({fold})::BIGINT AS fold FROM queries WHERE split IN ('train', '{REFIT_ONLY}'))"
        db.execute(f"""CREATE OR REPLACE TEMP TABLE text_queries AS
                       SELECT query, entity, cutoff, time, id, content, COLUMNS('^label'), split, weight, fold
                       FROM {rows}""")
        learned = f"(FROM text_queries WHERE split = 'train' AND weight > 0 AND {self._sees_any})"
        db.execute(f"CREATE OR REPLACE TEMP TABLE drawn_queries AS {drawn(task, learned, max(most, 2_000))}")

    @property
    def _sees_any(self) -> str:
        """The condition that a query's latest related row is in the span. Where such rows are rare, few meet it."""
        if not (table := self._rows_of):
            return "true"
        return f"query IN (SELECT query FROM queries WHERE {table.ages[-1].column} <= {self.frame.seconds})"

    @property
    def _rows_of(self) -> RelatedTable | None:
        return self.table if self.frame.table else None

    def _texts(self, queries: Indices) -> tuple[list[str], "csr_matrix"]:
        """Return the distinct texts that the ascending `queries` see, and each one's share in each query's mean."""
        from scipy.sparse import csr_matrix
        from sklearn.preprocessing import normalize

        number = Statistic(name="", function="mean", column=self.feature.column)
        (window,) = windows_of([self.frame.model_copy(update={"statistics": [number]})])
        chosen, rows, cells = (
            "query IN (SELECT query FROM drawn_queries)",
            [queries[:0]],
            [np.empty(0, object)],
        )
        for block, visible, texts in visible_cells(self.sample.db, self.sample.queries.task, window, chosen):
            visible = visible.of(np.flatnonzero(texts.is_valid()))
            own = texts.drop_null().to_numpy(zero_copy_only=False)
            drawn = pd.util.hash_array(own) + pd.util.hash_array(block.rows["known"].to_numpy()[visible.rows])
            kept = np.flatnonzero(drawn / 2.0**64 * visible.count()[visible.start] < _TEXTS_PER_QUERY)
            lengths = (visible.stop - visible.start)[kept]
            pairs = (spans(visible.start[kept], lengths), np.repeat(kept, lengths))
            of_points = csr_matrix((np.ones(lengths.sum()), pairs), shape=(visible.points, len(own)))
            query, text = of_points[block.point_of_query].nonzero()
            rows.append(np.searchsorted(queries, block.queries["query"].to_numpy()[query]))
            cells.append(own[text])
        codes, distinct = pd.factorize(np.concatenate(cells), sort=True)
        shares = csr_matrix((np.ones(len(codes)), (np.concatenate(rows), codes)), shape=(len(queries), len(distinct)))
        return distinct.tolist(), normalize(shares, "l1") if len(codes) else shares

    def _write_scores(self, name: str, by_fold: list[Statistics]) -> None:
        db, columns = self.sample.db, [f"score_{n}" for n in range(by_fold[0].width)]
        db.execute(f"CREATE OR REPLACE TABLE {name} (query BIGINT, {' DOUBLE, '.join(columns)} DOUBLE)")
        for fold, summary in enumerate(by_fold):
            engine = Engine.prepare(db, self.sample.queries, [windows_of([summary])])
            for found in engine.compute(db, f"query IN (SELECT query FROM text_queries WHERE fold = {fold})"):
                values = (column[found.point_of_query] for column in found.columns)
                append(db, name, {"query": found.queries, **dict(zip(columns, values, strict=True))})


def _cross_fitted(vectors: "csr_matrix", labels: Floats, folds: Indices, has_classes: bool) -> Floats:
    """Return the weights (folds, terms + 1, outputs), each fitted without one fold. Some folds choose the penalty."""
    size, judged = (
        vectors.power(2).sum() / len(labels) or 1.0,
        np.unique(folds)[::-1][: max(_CELLS_TO_TUNE // vectors.nnz, 1)],
    )

    def loss(looseness: float, held_out: np.ndarray) -> float:
        weights, label = _linear(vectors[~held_out], labels[~held_out, 0], looseness, has_classes), labels[held_out, 0]
        scores = vectors[held_out] @ weights[:-1] + weights[-1]
        return float((np.logaddexp(0, scores) - label * scores if has_classes else (scores - label) ** 2).sum())

    best = min((each / size for each in _LOOSENESS), key=lambda each: sum(loss(each, folds == fold) for fold in judged))
    others = (folds != fold for fold in range(_FOLDS))
    return np.stack(
        [np.column_stack([_linear(vectors[own], each, best, has_classes) for each in labels[own].T]) for own in others]
    )


def _linear(vectors: "csr_matrix", labels: Floats, looseness: float, has_classes: bool) -> Floats:
    """Return the weights and then the intercept of a logit, or of an amount."""
    from sklearn.linear_model import LogisticRegression, Ridge

    if not np.ptp(labels):
        constant = np.log(len(labels) + 1) * (2 * labels[0] - 1) if has_classes else labels[0]
        return np.append(np.zeros(vectors.shape[1]), constant)
    if has_classes:
        model = LogisticRegression(C=looseness, solver="liblinear", intercept_scaling=10, tol=1e-3, random_state=0)
    else:
        model = Ridge(alpha=4 / looseness, solver="lsqr")
    model.fit(vectors, labels)
    return np.append(model.coef_, model.intercept_)


def _says_something(vectors: "csr_matrix", labels: Floats, folds: Indices, weights: Floats) -> bool:
    """Whether some output's out-of-fold scores go with its label, by two standard errors."""
    products = np.zeros(labels.shape)
    for fold in set(folds):
        scores, own = vectors[folds == fold] @ weights[fold, :-1], labels[folds == fold]
        products[folds == fold] = (scores - scores.mean(axis=0)) * (own - own.mean(axis=0))
    return bool((products.sum(axis=0) > 2 * np.linalg.norm(products, axis=0)).any())
