"""Time and memory of a day's lists: the top 10 of 100,000 items for each of 100,000 entities.

    python benchmarks/top_k.py [ITEMS [ENTITIES]]

A model is trained for one epoch on a simulated log. A new process then scores one day, from reading the log on.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import duckdb
import torch
from speed import hardware, matrix_rate

import fmpipe
from fmpipe.inference.devices import choose_device
from fmpipe.targets.ranking import lists

LINES = """
    COPY (
        SELECT
            n % {entities} AS customer,
            if(n < 2 * {items}, n % {items}, (hash(n) % {items}) ** 2 // {items})::BIGINT AS product,
            TIMESTAMP '2025-01-01' + to_seconds(n * 90 * 86400 // {lines}) AS "at"
        FROM range({lines}) AS numbers (n)
    ) TO '{file}'
"""


def train(folder: Path) -> None:
    target = {"kind": "ranking", "item": "product", "horizon": "3 days", "every": "28 days"}
    events = {"path": folder / "lines.parquet", "entity": "customer", "time": "at"}
    split, settings = {"valid_days": 28, "test_days": 7}, {"epochs": 1, "ensemble": 1}
    job = fmpipe.load_job({"name": "lists", "events": events, "target": target, "split": split, "train": settings})
    fmpipe.fit(job).save(folder / "model")


def score(folder: Path) -> list[str]:
    spent, operations, best_products, device = 0.0, 0, lists.best_products, choose_device("auto")

    def timed(queries: torch.Tensor, items: torch.Tensor, *others: object) -> object:
        nonlocal spent, operations
        began, found = time.perf_counter(), best_products(queries, items, *others)
        found[0].cpu()
        spent, operations = spent + time.perf_counter() - began, operations + 2 * queries.numel() * len(items)
        return found

    lists.best_products, began = timed, time.perf_counter()
    rows = len(fmpipe.load_model(folder / "model").predict())
    whole, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    share = operations / spent / matrix_rate(device)
    return [hardware(device), f"{rows:,}", f"{whole:.0f}", f"{peak:.1f}", f"{spent:.1f}", f"{share:.0%}"]


def main() -> None:
    items, entities = [*map(int, sys.argv[1:]), 100_000, 100_000][:2]
    with tempfile.TemporaryDirectory() as name:
        file, lines = Path(name) / "lines.parquet", 10 * max(items, entities)
        duckdb.execute(LINES.format(items=items, entities=entities, lines=lines, file=file))
        for step in (train, score):
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                figures = process.submit(step, Path(name)).result()
    print("| Machine | Rows | Whole day, s | Peak GB | Products and choosing, s | Of the matrix rate |")
    print("|---|---|---|---|---|---|\n|", " | ".join(figures), "|")


if __name__ == "__main__":
    main()
