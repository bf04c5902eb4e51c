"""The test queries that two models share, on which the gate compares them."""

import numpy as np

from fmpipe.batches.arrays import Indices
from fmpipe.warehouse.database import Warehouse, script


def rows_in_common(ours: Warehouse, theirs: Warehouse) -> tuple[Indices, Indices, bool]:
    """Return the numbers, in each warehouse, of the queries that both hold, and whether all their labels agree."""
    key = "coalesce(id, nullif(entity, '') || ' ' || epoch_us(time), keys::VARCHAR)"
    query = f"SELECT query, label, {key} AS key FROM queries"
    with theirs.connect() as db:
        their_tests = db.sql(query).to_arrow_table()
    with ours.connect() as db:
        db.register("their_tests", their_tests)
        db.execute(f"CREATE TEMP VIEW our_tests AS {query}")
        pairs = db.sql(script("queries/rows_in_common")).to_arrow_table()
    return pairs["ours"].to_numpy(), pairs["theirs"].to_numpy(), bool(np.all(pairs["same_label"].to_numpy()))
