"""Scoring keeps only the rows that its days need, and gives what the whole log gives."""

from dataclasses import replace

import pandas as pd
import pytest

from fmpipe.warehouse.database import Warehouse
from fmpipe.warehouse.events.loading import load_events
from fmpipe.warehouse.events.needed_rows import NeededRows
from fmpipe.warehouse.queries.day_fingerprints import day_fingerprints
from tests.logs import DAY, FORECAST, job_over, shop
from tests.stages import assert_same, prepare, scores


def long_log(seed):
    """Seven more years, of which most users have left. Some old events were later moved to another user."""
    years = [shop(seed + n, users=400, rows=300) for n in range(8)]
    for n, log in enumerate(years):
        log[["at", "known"]] -= pd.Timedelta(days=365 * n)
        log["id"] += 1_000 * n
    moved = years[3].dropna(subset="known").drop_duplicates("id")
    moved = moved.assign(user=moved["user"] + 500, known=moved["known"] + pd.Timedelta(days=9))
    return pd.concat([*years, moved])


@pytest.mark.parametrize("task", [{}, FORECAST], ids=["events", "forecast"])
def test_a_day_needs_a_part_of_a_long_log_and_scores_as_from_all_of_it(tmp_path, task):
    bundle = prepare(job_over(tmp_path, shop(), task | {"model.window": 20})).train()
    for seed in (1, 2):
        job = job_over(tmp_path, long_log(seed), task)
        assert_same(scores(bundle, job, DAY), scores(bundle, job, DAY, whole_log=True))
    spec, found = bundle.manifest.spec.for_scoring(), []
    for needed in (None, NeededRows.of(bundle.manifest.encoding, DAY)):
        warehouse = Warehouse.of(job, tmp_path / str(len(found)))
        found.append((load_events(warehouse, spec, None, needed), day_fingerprints(warehouse, spec, [DAY])))
    (whole, prints), (part, same_prints) = found
    assert part.events < 0.6 * whole.events
    counts = {name: getattr(whole, name) for name in ("events", "pending", "entities", "fingerprint")}
    assert (replace(part, **counts), same_prints) == (whole, prints)
