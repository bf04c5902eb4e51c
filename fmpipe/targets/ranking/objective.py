"""A set of items, learned by a softmax and judged by the list of the best `top_k`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fmpipe.features.arrays import Arrays, Floats, Indices, Predictions, Truth
from fmpipe.features.encoding import RESERVED, Encoding
from fmpipe.inference.members import RulePredictor
from fmpipe.inference.predictor import Predictor
from fmpipe.job import Target
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.values import Section
from fmpipe.layers.settings import StepEncoderSettings
from fmpipe.models.network import Network, SequenceNetwork
from fmpipe.results import Metrics
from fmpipe.targets.metrics import list_metrics, metrics_by_list
from fmpipe.targets.objective import Objective, Setup
from fmpipe.targets.ranking.items import ALWAYS, Items, empty_lists
from fmpipe.targets.ranking.network import Ranker
from fmpipe.targets.ranking.predictor import ITEM_COUNTS, OWN_ITEMS, ListPredictor
from fmpipe.targets.ranking.rules import ListRule

if TYPE_CHECKING:
    import pyarrow as pa

    from fmpipe.reports.scores import ScoreView


class Ranking(Objective):
    """A prediction is a list, as `empty_lists` makes. The labels are `items`, and how many `choices` competed.

    Only a query with an item has a label. It stands for `lists` of its day's published lists.
    """

    criterion = "ndcg"
    loss_name = "softmax"
    rule_class = ListRule

    kind: str = "ranking"
    item: str
    """The column's name."""
    top_k: int
    repeat: bool

    @classmethod
    def fit(cls, target: Target, arrays: Arrays, setup: Setup) -> Objective:
        return cls(item=str(target.item), top_k=target.top_k, repeat=target.repeat)

    @property
    def outputs(self) -> int:
        return self.top_k

    def with_head(
        self, encoder: Callable[[int], Network], settings: Section, encoding: Encoding, spec: DataSpec
    ) -> Network:
        assert isinstance(settings, StepEncoderSettings)
        sequence = encoder(settings.combination_size)
        assert isinstance(sequence, SequenceNetwork)
        return Ranker(sequence, settings, _items_of(encoding), reads_popularity=spec.features.summaries)

    def predictor(self, network: Network, window: int, encoding: Encoding) -> Predictor:
        return ListPredictor(network, self, window, _items_of(encoding))

    def fit_rules(self, encoding: Encoding, arrays: Arrays) -> dict[str, RulePredictor]:
        names = ["most_popular", "buys_again"] if self.repeat else ["most_popular"]
        return {
            name: ListRule.model_validate({"name": name, "top_k": self.top_k, "repeat": self.repeat}) for name in names
        }

    def further_inputs(self, encoding: Encoding, spec: DataSpec) -> list[str]:
        read = {ITEM_COUNTS: spec.features.summaries, OWN_ITEMS: self.repeat}
        return [*(field.name for field in _items_of(encoding).fields), *(name for name in read if read[name])]

    def view(self) -> "ScoreView":
        from fmpipe.targets.ranking.report import ListView

        return ListView(self)

    def losses(self, raw: Tensor, labels: Tensor) -> Tensor:
        """The network computes them, since it alone has the scores of all items."""
        return raw[:, 0]

    def scores(self, predictions: Predictions) -> Floats:
        return predictions["score"]

    def hits(self, predictions: Predictions, truth: Truth) -> NDArray[np.bool_]:
        return truth.labels["items"].hold(predictions["item"])

    def can_judge(self, truth: Truth) -> bool:
        return True

    def row_errors(self, predictions: Predictions, truth: Truth) -> Floats:
        return metrics_by_list(predictions["item"], truth.labels["items"])["ndcg"]

    def metrics(self, predictions: Predictions, truth: Truth) -> Metrics:
        return list_metrics(predictions["item"], truth.labels["items"], int(truth.labels["choices"].max()))

    def resampled_metrics(self, predictions: Predictions, truth: Truth) -> dict[str, Callable[[Floats], float]]:
        found = metrics_by_list(predictions["item"], truth.labels["items"])

        def mean_of(name: str) -> Callable[[Floats], float]:
            return lambda draws: float(np.average(found[name], weights=draws))

        return {name: mean_of(name) for name in ("ndcg", "recall")}

    def constant_predictions(self, arrays: Arrays, rows: Indices) -> Predictions:
        """Return the most frequent items of the training period, which come first in the vocabulary."""
        items, lists = Items.of(arrays), empty_lists(len(rows), self.top_k)
        row = items.version_index[items.version_since == ALWAYS, 0]
        best = np.argsort(np.where(row > RESERVED, row, np.inf), kind="stable")[: self.top_k]
        lists["item"][:, : len(best)] = best
        return lists

    def scores_and_hits(self, predictions: Predictions, truth: Truth) -> tuple[Floats, Floats]:
        return predictions["score"].mean(axis=1), self.hits(predictions, truth).mean(axis=1)

    def label_column(self, predictions: Predictions, truth: Truth, classes: list[str]) -> Any:
        return self.hits(predictions, truth)[predictions["item"] >= 0] * 1.0

    def score_rows(
        self, predictions: Predictions, arrays: Arrays, classes: list[str]
    ) -> tuple[Indices, dict[str, Any]]:
        query, place = np.nonzero(predictions["item"] >= 0)
        keys = Items.of(arrays).names["key"].combine_chunks().take(predictions["item"][query, place])
        return query, {self.item: keys, "rank": place + 1, "score": predictions["score"][query, place]}

    def from_score_rows(
        self, rows: "pa.Table", source: Indices, arrays: Arrays, classes: list[str]
    ) -> Predictions | None:
        import pyarrow.compute as pc  # a host that only trains need not have it

        keys, place = Items.of(arrays).names["key"].combine_chunks(), rows["rank"].to_numpy() - 1
        lists = empty_lists(source.max() + 1, self.top_k)
        lists["item"][source, place] = pc.index_in(rows[self.item].cast(keys.type), keys).fill_null(-1).to_numpy()
        lists["score"][source, place] = rows["score"].to_numpy()
        return lists


def _items_of(encoding: Encoding) -> Encoding:
    assert encoding.items is not None
    return encoding.items
