"""A set of items, learned by a softmax and judged by the list of the best `top_k`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fmpipe.features.arrays import Arrays, Floats, Indices, Truth
from fmpipe.features.encoding import RESERVED
from fmpipe.results import Metrics
from fmpipe.targets.objective import Objective
from fmpipe.targets.ranking.items import ALWAYS, ItemSets

if TYPE_CHECKING:
    import pyarrow as pa


class Ranking(Objective):
    """A prediction is the numbers of `top_k` items, the best first, and then their scores. -1 fills a short list."""

    criterion = "ndcg"
    loss_name = "softmax"

    item: str
    """The column's name."""
    top_k: int
    repeat: bool

    @property
    def outputs(self) -> int:
        return 2 * self.top_k

    def losses(self, raw: Tensor, labels: Tensor) -> Tensor:
        """The network computes them, since it alone has the scores of all items."""
        return raw[:, 0]

    def listed(self, predictions: Floats) -> Indices:
        return predictions[:, : self.top_k].astype(np.int64)

    def hits(self, predictions: Floats, truth: Truth) -> NDArray[np.bool_]:
        assert truth.wanted is not None
        return truth.wanted.hold(self.listed(predictions))

    def row_errors(self, predictions: Floats, truth: Truth) -> Floats:
        return _by_query(self.hits(predictions, truth), truth.label.astype(np.int64))["ndcg"]

    def metrics(self, predictions: Floats, truth: Truth) -> Metrics:
        assert truth.wanted is not None
        return list_metrics(self.listed(predictions), truth.wanted)

    def resampled_metrics(self, predictions: Floats, truth: Truth) -> dict[str, Callable[[Floats], float]]:
        found = _by_query(self.hits(predictions, truth), truth.label.astype(np.int64))

        def mean_of(name: str) -> Callable[[Floats], float]:
            return lambda draws: float(np.average(found[name], weights=draws))

        return {name: mean_of(name) for name in ("ndcg", "recall")}

    def constant_predictions(self, arrays: Arrays, rows: Indices) -> Floats:
        """Return the most frequent items of the training period, which come first in the vocabulary."""
        row = arrays.ranked.version_index[arrays.ranked.version_since == ALWAYS, 0]
        best = np.argsort(np.where(row > RESERVED, row, np.inf), kind="stable")[: self.top_k]
        listed = np.pad(best, (0, self.top_k - len(best)), constant_values=-1)
        return np.tile(np.append(listed, np.zeros(self.top_k)), (len(rows), 1))

    def scores_and_hits(self, predictions: Floats, truth: Truth) -> tuple[Floats, Floats]:
        return predictions[:, self.top_k :].mean(axis=1), self.hits(predictions, truth).mean(axis=1)

    def label_column(self, predictions: Floats, truth: Truth, classes: list[str]) -> Any:
        return self.hits(predictions, truth)[self.listed(predictions) >= 0] * 1.0

    def score_rows(self, predictions: Floats, arrays: Arrays, classes: list[str]) -> tuple[Indices, dict[str, Any]]:
        query, place = np.nonzero((listed := self.listed(predictions)) >= 0)
        keys = arrays.ranked.names["key"].combine_chunks().take(listed[query, place])
        return query, {self.item: keys, "rank": place + 1, "score": predictions[query, self.top_k + place]}

    def from_score_rows(self, rows: "pa.Table", source: Indices, arrays: Arrays, classes: list[str]) -> Floats | None:
        import pyarrow.compute as pc  # a host that only trains need not have it

        keys, place = arrays.ranked.names["key"].combine_chunks(), rows["rank"].to_numpy() - 1
        predictions = np.tile([-1.0] * self.top_k + [0.0] * self.top_k, (source.max() + 1, 1))
        predictions[source, place] = pc.index_in(rows[self.item].cast(keys.type), keys).fill_null(-1).to_numpy()
        predictions[source, self.top_k + place] = rows["score"].to_numpy()
        return predictions


def list_metrics(listed: Indices, wanted: ItemSets) -> Metrics:
    """Return the means over the queries of recall, NDCG and MAP, and the share of the items that are in some list."""
    means = {name: float(own.mean()) for name, own in _by_query(wanted.hold(listed), wanted.sizes).items()}
    return means | {"coverage": min(len(np.unique(listed[listed >= 0])) / max(int(wanted.choices.max()), 1), 1.0)}


def _by_query(hits: NDArray[np.bool_], sizes: Indices) -> dict[str, Floats]:
    ranks = np.arange(1, hits.shape[1] + 1)
    discounts, possible = 1 / np.log2(ranks + 1), np.minimum(sizes, len(ranks))
    return {
        "recall": hits.sum(axis=1) / sizes,
        "ndcg": hits @ discounts / discounts.cumsum()[possible - 1],
        "map": (hits * hits.cumsum(axis=1) / ranks).sum(axis=1) / possible,
    }
