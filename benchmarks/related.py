"""Time and memory of building features as a related table grows, also when one key holds half of its rows.

    python benchmarks/related.py [MILLIONS_OF_ROWS ...]

The main log and its queries stay the same. Each run has a process of its own, whose peak resident memory is reported.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import duckdb

import fmpipe
from fmpipe.job.data_spec import DataSpec
from fmpipe.session import Session
from fmpipe.storage.workspace import Workspace

CUSTOMERS, ORDERS = 5_000, 50_000
ROWS = """
    COPY (
        SELECT
            if(hash(n, 'busy') % 100 < {busy}, 0, hash(n, 'who') % {customers}) AS customer,
            TIMESTAMP '2025-01-01' + to_seconds((hash(n, {rows}) % (200 * 86400))::BIGINT) AS "at",
            (hash(n, 'topic') % 50)::VARCHAR AS topic,
            hash(n, 'amount') % 10000 / 100 AS amount
        FROM range({rows}) AS numbers (n)
    ) TO '{file}'
"""


def measure(folder: Path) -> tuple[float, float]:
    roles = {"time": "at", "categorical": ["topic"], "numeric": ["amount"]}
    job = fmpipe.load_job(
        {
            "name": "related",
            "events": {"path": folder / "orders.parquet", "entity": "customer", "time": "at"},
            "related": {"visits": {"path": folder / "visits.parquet", "on": "customer", **roles}},
            "target": {"kind": "binary", "aggregate": "count(*) > 0", "horizon": "14 days"},
            "resources": {"memory_limit": "2GB"},
        }
    )
    began = time.perf_counter()
    with Session.of_job(job, Workspace(folder / "workspace")) as session:
        session.dataset(DataSpec.of(job))
    return time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main() -> None:
    print("| Related rows | The busiest key has | Seconds | Peak GB |\n|---|---|---|---|")
    for busy in (0, 50):
        for millions in map(float, sys.argv[1:] or ["0.5", "5"]):
            with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1, get_context("spawn")) as process:
                folder = Path(name)
                for table, rows, share in (("orders", ORDERS, 0), ("visits", int(millions * 1e6), busy)):
                    file = folder / f"{table}.parquet"
                    duckdb.execute(ROWS.format(busy=share, customers=CUSTOMERS, rows=rows, file=file))
                seconds, memory = process.submit(measure, folder).result()
            print(f"| {millions:g}M | {'half' if busy else 'its share'} | {seconds:.0f} | {memory:.1f} |", flush=True)


if __name__ == "__main__":
    main()
