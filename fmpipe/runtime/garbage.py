"""Garbage collector settings for processes that fmpipe owns. A program that imports fmpipe keeps its own."""

import atexit
import gc

_ALLOCATIONS_PER_COLLECTION = 100_000


def collect_less_often() -> None:
    """Collect garbage rarely, and not at exit.

    Importing torch, MLflow and Prefect creates about a million objects that never become garbage. By default they are
    scanned again and again, which takes seconds.
    """
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)
