"""Predicting lists with a network."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from fmpipe.batches.batch import Batch
from fmpipe.batches.feed import Feed
from fmpipe.features.arrays import Arrays, Indices, Predictions
from fmpipe.features.encoding import PADDING, Encoding
from fmpipe.inference.devices import explain_out_of_memory, full_precision
from fmpipe.inference.members import Withheld
from fmpipe.inference.predictor import Predictor
from fmpipe.job import Train
from fmpipe.targets.ranking.batches import Negatives, RankingBatch, RankingFeed
from fmpipe.targets.ranking.items import Items, empty_lists
from fmpipe.targets.ranking.lists import Lists
from fmpipe.targets.ranking.network import Ranker

if TYPE_CHECKING:
    from fmpipe.targets.ranking.objective import Ranking

ITEM_COUNTS, OWN_ITEMS = "(item counts)", "(own items)"
"""The names of these inputs in importance."""

_ROWS_AT_ONCE = 50_000
_VECTOR_WEIGHTS = ((0, 0), (0.3, 0), (0.6, 0), (1, 0), (0.3, 0.3), (0.6, 0.6), (1, 1))
"""The choices of `Ranker.vector_weights`, from the least use of the vectors to the most."""
_MOST_CHOICE_ROWS = 4_000


@dataclass(frozen=True)
class ListPredictor(Predictor):
    """An item's score is the mean over the members of an ensemble."""

    objective: "Ranking"
    items: Encoding

    def feed(self, arrays: Arrays, reads: float) -> Feed:
        return RankingFeed(arrays, self.device, repeat=self.objective.repeat)

    def training_feed(self, arrays: Arrays, settings: Train, graphed: bool) -> Feed:
        by_day = self._members[0].counts.reads_popularity
        negatives = Negatives(arrays, settings.negatives, settings.field_dropout, by_day=by_day)
        return RankingFeed(arrays, self.device, repeat=self.objective.repeat, negatives=negatives)

    def choose(self, arrays: Arrays, rows: Indices) -> None:
        """Take the first weights that come within half a standard error of the best, since vectors go stale."""
        (member,) = self._members
        if not (member.counts.reads_popularity or self.objective.repeat):  # the vectors are all there is
            return
        rows = _of_few_days(arrays, rows)
        choices = member.chosen.new_tensor([pair for pair in _VECTOR_WEIGHTS if self.objective.repeat or not pair[1]])
        truth, lists = arrays.truth(rows), self._lists(arrays, rows, Withheld(arrays.unseen), choices[None])
        found = [self.objective.row_errors(each, truth) for each in lists]
        behind = max(found, key=np.sum) - np.array(found)
        close = behind.sum(axis=1) <= behind.std(axis=1) * len(rows) ** 0.5 / 2
        member.chosen.copy_(choices[int(close.argmax())])

    def predict(self, arrays: Arrays, rows: Indices, withheld: Withheld | None = None) -> Predictions:
        withheld = withheld or Withheld(arrays.unseen)
        weights = torch.stack([member.chosen[None] for member in self._members])
        parts = (rows[first : first + _ROWS_AT_ONCE] for first in range(0, len(rows), _ROWS_AT_ONCE))
        found = [self._lists(arrays, part, withheld, weights)[0] for part in parts]
        return np.concatenate([empty_lists(0, self.objective.top_k), *found])

    @property
    def _members(self) -> list[Ranker]:
        return [member for member in self.network.members() if isinstance(member, Ranker)]

    def _without(self, withheld: Withheld, index: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Return the items' fields, with the withheld one as unseen."""
        items = self.items
        places = [
            place for field, place in zip(items.fields, items.places, strict=True) if field.name in withheld.names
        ]
        index = index.clone() if places else index
        for slot in (slot for place in places for slot in range(place.start, place.stop)):
            index[:, slot] = torch.where(index[:, slot] == PADDING, PADDING, items.unseen[slot])
        return index, value * (index != PADDING)

    @explain_out_of_memory()
    @full_precision()
    @torch.inference_mode()
    def _lists(self, arrays: Arrays, rows: Indices, withheld: Withheld, weights: Tensor) -> list[Predictions]:
        """Return predictions for each of N choices of `weights` (members, N, 2), from one pass of the networks."""
        lists, items, members = (
            Lists(arrays, self.objective.top_k, self.objective.repeat),
            Items.of(arrays),
            self._members,
        )
        reads_counts, size = ITEM_COUNTS not in withheld.names, 2 * self.objective.top_k

        def queries_and_own(batch: Batch, own_rows: Indices) -> Tensor:
            batch = withheld.from_batch(batch)
            assert isinstance(batch, RankingBatch)
            index, value = self._without(withheld, batch.item_index, batch.item_value)
            counts, queries, scores = batch.pair_popularity * reads_counts, [], []
            batch = replace(batch, item_index=index, item_value=value, pair_popularity=counts)
            for member, choices in zip(members, weights, strict=True):
                vectors = member.item_vectors(batch.item_index, batch.item_value)
                queries.append(member.queries(batch, vectors))
                scores.append(member.own_scores(batch, queries[-1], vectors, choices))
            means = torch.stack(scores).mean(0)
            own = [lists.best_own(own_rows, batch.pair_query, batch.pair_item, each) for each in means]
            return torch.cat([*own, *queries], dim=1)

        found = self._in_order(queries_and_own, arrays, rows)
        index, value = (torch.tensor(each, device=self.device) for each in (items.version_index, items.version_value))
        tables = [member.item_vectors(*self._without(withheld, index.long(), value)) for member in members]

        def vectors(choice: int, versions: Indices, day: int) -> Tensor:
            counts = items.popularity(day, items.version_item[versions]) * reads_counts
            chosen, features = (torch.from_numpy(each).to(self.device) for each in (versions, counts))
            parts = [
                member.other_vectors(own.index_select(0, chosen), features, choices[choice])
                for member, own, choices in zip(members, tables, weights, strict=True)
            ]
            return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1).div_(len(parts))

        width, uses_own = weights.shape[1] * size, self.objective.repeat and OWN_ITEMS not in withheld.names
        owns, queries = found[:, :width].split(size, dim=1), found[:, width:].float()
        keys = [tuple(each) for each in weights[..., 0].T.tolist()]  # choices may differ only for own items
        others = {
            key: lists.best_others(rows, queries, partial(vectors, keys.index(key)), with_own=uses_own)
            for key in set(keys)
        }
        return [lists.merged(others[key], own if uses_own else None) for key, own in zip(keys, owns, strict=True)]


def _of_few_days(arrays: Arrays, rows: Indices) -> Indices:
    """Return a fixed sample of the rows that fills whole days first, since each day needs its own table of items."""
    random, day = np.random.default_rng(0), Items.of(arrays).count_day[rows]
    order = np.lexsort((random.random(len(rows)), random.permutation(day.max() + 1)[day]))
    return np.sort(rows[order[:_MOST_CHOICE_ROWS]])
