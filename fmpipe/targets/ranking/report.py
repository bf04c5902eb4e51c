"""What reports show of lists."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from fmpipe.evaluation.periods import Period
from fmpipe.features.arrays import Predictions, Truth
from fmpipe.reports.page import Chart
from fmpipe.reports.parts import Part
from fmpipe.reports.scores import ScoreView
from fmpipe.targets.ranking.objective import Ranking
from fmpipe.targets.ranking.predictor import ITEM_COUNTS, OWN_ITEMS


@dataclass(frozen=True)
class ListView(ScoreView):
    objective: Ranking

    meanings = {
        OWN_ITEMS: "is the entity's own interaction count with each item, and its recency",
        ITEM_COUNTS: "is each item's recent interaction count, over all entities",
    }

    def of_test_split(self, classes: list[str], predictions: Predictions, truth: Truth) -> list[Chart]:
        return [_rank_chart(self.objective.hits(predictions, truth), "On the test split.")]

    def of_backtest(self, periods: list[Period], top: int | None) -> tuple[list[Part], list[Chart]]:
        hits = np.concatenate([self.objective.hits(period.predictions, period.truth) for period in periods])
        some = f"{hits.any(axis=1).mean():.1%} of the lists held at least one item that the entity went on to have."
        return [some], [_rank_chart(hits, "Over all periods.")]


def _rank_chart(hits: NDArray[np.bool_], where: str) -> Chart:
    def draw(axes: Axes) -> None:
        axes.plot(np.arange(hits.shape[1]) + 1, 100 * hits.mean(axis=0), "o-")
        axes.set(xlabel="rank", ylabel="% of lists", ylim=(0, None))

    return Chart("Hit rate by rank", f"{where} How often the entity went on to have the item at each rank.", draw)
