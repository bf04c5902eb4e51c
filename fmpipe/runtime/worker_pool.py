"""The interface of a pool of workers that run the shards of a step."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

R = TypeVar("R")


class WorkerPool(ABC):
    @abstractmethod
    def size(self) -> int:
        """Return how many workers there are now."""

    @abstractmethod
    def map(self, name: str, work: Callable[[int], R], shards: int) -> list[R]:
        """Return `work` of every shard's number, in order. If a worker dies, another runs its shard again."""

    @cached_property
    def shards(self) -> int:
        """How many shards to use: two per worker, so that a quick one can take a second."""
        return 2 * max(self.size(), 1)
