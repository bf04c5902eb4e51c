"""The interface of a pool of workers that run the shards of a step."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

R = TypeVar("R")

ROWS_PER_SHARD, MOST_SHARDS = 5_000_000, 512


class WorkerPool(ABC):
    @abstractmethod
    def size(self) -> int:
        """Return how many workers there are now."""

    @abstractmethod
    def map(self, name: str, work: Callable[[int], R], shards: int) -> list[R]:
        """Return `work` of every shard's number, in order. If a worker dies, another runs its shard again."""

    def shards_for(self, rows: int) -> int:
        """Return how many shards to use: at least two per worker, so that a quick one can take a second."""
        return min(max(2 * self.size(), -(-rows // ROWS_PER_SHARD), 2), MOST_SHARDS)
