"""Each query's best items, from a vector for every query and item, and separate scores for an entity's own items."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fmpipe.batches.arrays import Arrays, Floats, Indices
from fmpipe.batches.items import NEVER
from fmpipe.batches.own_items import MOST_LINES, had_items
from fmpipe.inference.top_k import best_in_rows, best_products
from fmpipe.objectives.ranking import Ranking

ItemVectors = Callable[[Indices, int], Tensor]
"""Return the vectors of these versions, with the counts of this row."""


@dataclass(frozen=True)
class Lists:
    arrays: Arrays
    objective: Ranking

    def best_own(self, rows: Indices, query: Tensor, item: Tensor, scores: Tensor) -> Tensor:
        """Return the best of the pairs, which are sorted by query, as predictions (len(rows), outputs) in float64."""
        items, sizes = self.arrays.ranked, torch.bincount(query, minlength=len(rows))
        withheld = items.offered[item.cpu().numpy()] >= items.cutoff[rows][query.cpu().numpy()]
        place = query, torch.arange(len(query), device=query.device) - (sizes.cumsum(0) - sizes)[query]
        shape = len(rows), int(sizes.max())
        scores = scores.masked_fill(torch.from_numpy(withheld).to(scores.device), -torch.inf)
        table, names = scores.new_full(shape, -torch.inf).index_put_(place, scores), item.new_zeros(shape)
        best, names = best_in_rows(table, names.index_put_(place, item), self.objective.top_k)
        return torch.cat([names.double(), best.double()], dim=1)

    def best(self, rows: Indices, queries: Tensor, vectors: ItemVectors, own: Tensor | None) -> Floats:
        """Return predictions. With `own`, from `best_own`, an entity's own items compete with those scores."""
        items, k = self.arrays.ranked, self.objective.top_k
        most_left_out = NEVER if not self.objective.repeat else 0 if own is None else MOST_LINES
        predictions, order = np.empty((len(rows), 2 * k)), np.argsort(items.count_day[rows], kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(items.count_day[rows][order])) + 1):
            part, on_device = rows[places], torch.from_numpy(places).to(queries.device)
            cutoff = items.cutoff[part]
            versions = np.flatnonzero((items.version_from < cutoff.max()) & (items.version_until >= cutoff.min()))
            left_out = partial(self._left_out, part, versions, most_left_out, bool(np.ptp(cutoff)), queries.device)
            table = vectors(versions, int(items.count_day[part[0]]))
            scores, columns = best_products(queries[on_device], table, k, left_out)
            names = np.append(items.version_item[versions], -1)[columns.cpu().numpy().clip(max=len(versions))]
            found = scores, torch.from_numpy(names).to(queries.device)
            if own is not None:
                own_names, own_scores = own[on_device].split(k, dim=1)
                both = torch.cat([scores, own_scores.float()], dim=1), torch.cat([found[1], own_names.long()], dim=1)
                found = best_in_rows(*both, k)
            best, names = (each.cpu().numpy() for each in found)
            predictions[places] = np.hstack([np.where(best == -np.inf, -1, names), np.where(best == -np.inf, 0, best)])
        return predictions

    def _left_out(
        self, rows: Indices, versions: Indices, most: int, within_day: bool, device: torch.device, part: slice
    ) -> tuple[Tensor, Tensor]:
        """Return the cells of the entities' last `most` lines, and those of versions that do not hold at a cutoff."""
        items, cutoff = self.arrays.ranked, self.arrays.ranked.cutoff[rows[part]]
        query, item = had_items(self.arrays, rows[part], most)
        version = items.version_at(item, cutoff[query])
        column = np.searchsorted(versions, version)
        competes = versions[column.clip(max=len(versions) - 1)] == version if len(versions) else column < 0
        query, column = query[competes], column[competes]
        if within_day:
            late, columns = items.outside(items.version_from[versions], versions, cutoff)
            query, column = np.append(query, late), np.append(column, columns)
        return torch.from_numpy(query).to(device), torch.from_numpy(column).to(device)
