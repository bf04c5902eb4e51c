"""Workers that take the shards of a stage, as the stages see them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

R = TypeVar("R")

ROWS_PER_SHARD, MOST_SHARDS = 5_000_000, 512


class WorkerPool(ABC):
    @abstractmethod
    def size(self) -> int:
        """How many workers there are now."""

    @abstractmethod
    def map(self, name: str, work: Callable[[int], R], shards: int) -> list[R]:
        """The result of every shard, in order. If a worker dies, its shard is begun again by another."""

    def shards_for(self, rows: int) -> int:
        """At least two per worker, so that one that is quick with its first can take a second."""
        return min(max(2 * self.size(), -(-rows // ROWS_PER_SHARD), 2), MOST_SHARDS)
