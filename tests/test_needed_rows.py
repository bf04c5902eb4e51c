"""Scoring keeps only the rows that its days need, and gives what the whole log gives."""

from dataclasses import replace
from datetime import date

import pandas as pd
import pytest

from fmpipe.queries.day_fingerprints import day_fingerprints
from tests.logs import DAY, FORECAST, job_over, shop
from tests.stages import assert_same, prepare, scorer_for


def long_log(seed):
    """Seven more years, of which most users have left. Some old events were later moved to another user."""
    years = [shop(seed + n, users=400, rows=300) for n in range(8)]
    for n, log in enumerate(years):
        log[["at", "known"]] -= pd.Timedelta(days=365 * n)
        log["id"] += 1_000 * n
    moved = years[3].dropna(subset="known").drop_duplicates("id")
    moved = moved.assign(user=moved["user"] + 500, known=moved["known"] + pd.Timedelta(days=9))
    return pd.concat([*years, moved])


@pytest.mark.parametrize("kind", [{}, FORECAST], ids=["events", "forecast"])
@pytest.mark.drill_after(1)
def test_a_day_needs_a_part_of_a_long_log_and_scores_as_from_all_of_it(tmp_path, kind):
    bundle = prepare(job_over(tmp_path, shop(), kind | {"model.window": 20})).train()
    for seed in (1, 2):
        job = job_over(tmp_path, long_log(seed), kind)
        # A run that may be asked about the log's first day needs every row.
        scorers = [scorer_for(bundle, job, first) for first in (date(2017, 1, 1), DAY)]
        assert_same(*(scorer.table(DAY).to_pandas() for scorer in scorers))
    whole, part = (scorer.log for scorer in scorers)
    prints, same_prints = (day_fingerprints(scorer.warehouse, scorer.kind, [DAY]) for scorer in scorers)
    assert whole.events == long_log(seed)["id"].nunique()
    assert part.events < 0.6 * whole.events
    counts = {name: getattr(whole, name) for name in ("events", "pending", "entities", "fingerprint", "activity")}
    assert (replace(part, **counts), same_prints) == (whole, prints)
