"""What reports show of lists."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from fmpipe.evaluation.periods import Period
from fmpipe.features.arrays import Predictions, Truth
from fmpipe.reports.page import Chart
from fmpipe.reports.parts import Part, grid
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
        lists = sum(period.truth.labels["lists"].sum() for period in periods)
        lengths = sorted({1, min(top or 1, hits.shape[1]), hits.shape[1]})
        found = ((n, hits[:, :n].any(axis=1).sum()) for n in lengths)
        rows = ([n, f"{count / lists:.1%}", f"{count / len(hits):.1%}"] for n, count in found)
        about = (
            f"Of {lists:,.0f} lists, {len(hits):,} were for an entity that went on to have any item. Every metric on "
            "this page is over those alone. A list hits if it holds one of that entity's items."
        )
        if round(lists) == len(hits):
            about += " Each day's published lists also go to entities that will have none, so fewer of those hit."
        table = grid(["top N of a list", "hits, of all lists", "hits, of those with any item"], rows)
        return [about, table], [_rank_chart(hits, "Over all periods.")]

    def of_segment(self, predictions: Predictions, truth: Truth) -> dict[str, float]:
        return {"lists that hit": float(self.objective.hits(predictions, truth).any(axis=1).mean())}


def _rank_chart(hits: NDArray[np.bool_], where: str) -> Chart:
    def draw(axes: Axes) -> None:
        axes.plot(np.arange(hits.shape[1]) + 1, 100 * hits.mean(axis=0), "o-")
        axes.set(xlabel="rank", ylabel="% of lists", ylim=(0, None))

    return Chart(
        "Hit rate by rank",
        f"{where} Of the entities that went on to have any item, how many had the one at each rank.",
        draw,
    )
