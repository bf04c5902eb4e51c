"""A column that shows today's value to every past query has to earn trust: at the gate, and on later mornings."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from fmpipe.evaluation.unchecked import undated_features
from fmpipe.guards.memory import Memory
from fmpipe.pipeline.forget import forget
from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.scoring.holds import Held
from fmpipe.storage.workspace import Workspace
from tests.logs import DAY, START, job_over
from tests.stages import prepare

USERS = 600
RANDOM = np.random.default_rng(0)
LEAVES = START + pd.to_timedelta(RANDOM.integers(10, 110, USERS), unit="D")
LOG = pd.DataFrame({"user": RANDOM.integers(USERS, size=15_000)})
LOG["at"] = START + pd.to_timedelta(RANDOM.integers(50 * 86_400, size=len(LOG)), unit="s")
LOG = LOG[LOG["at"] < LEAVES[LOG["user"]]].assign(price=1.0)
CRM = pd.DataFrame({"user": range(USERS), "region": RANDOM.choice(list("abc"), USERS), "joined": START - timedelta(9)})
CRM["status"] = np.where(START + timedelta(50) > LEAVES, "cancelled", "active")
CHURN = {
    "events.id": None,
    "events.known_at": None,
    "features": {},
    "target": {
        "kind": "binary",
        "aggregate": "count(*) = 0",
        "horizon": "5 days",
        "active_within": "4 days",
        "every": "2 days",
    },
    "split": {"valid_from": "2024-03-28", "test_from": "2024-04-06"},
    "model": {"name": "lightgbm"},
}


def job_with(folder, table=CRM, **keys):
    table.to_parquet(folder / "crm.parquet")
    section = {"path": folder / "crm.parquet", "on": "user", "categorical": ["region", "status"], **keys}
    return job_over(folder, LOG, CHURN | {"related": {"crm": section}})


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("dated", [{}, {"since": "joined"}], ids=["without times", "since the sign-up"])
def test_the_gate_refuses_a_model_that_leans_on_todays_status_until_the_user_vouches(tmp_path, dated):
    space = Workspace(tmp_path / "workspace")
    assert train(job_with(tmp_path, **dated), space).unchecked == ["crm.region", "crm.status"]
    for keys in ({}, {"fixed": ["region"]}):
        refusal = promote(job_with(tmp_path, **dated, **keys), space)
        assert not refusal.promoted
        assert "above all 'crm.status'." in refusal.reason
        assert all(way in refusal.reason for way in ("related.crm.fixed", "since", "leave the column out"))
    assert promote(job_with(tmp_path, **dated, fixed=["status"]), space).promoted


def undated(job):
    dataset = prepare(job).dataset
    return set(undated_features(dataset.task, dataset.log))


@pytest.mark.drill
def test_neither_a_side_table_a_second_hop_a_stray_row_nor_a_time_of_the_last_change_dates_a_column(tmp_path):
    (tmp_path / "join.sql").write_text("SELECT source.*, status FROM source JOIN crm USING (user)")
    news = LOG[["at"]].assign(status=RANDOM.choice(["active", "cancelled"], len(LOG)), tone=RANDOM.random(len(LOG)))
    news.to_parquet(tmp_path / "news.parquet")
    job = job_with(tmp_path, categorical=[], since="joined")
    hop = {"path": tmp_path / "news.parquet", "on": "crm.status", "time": "at", "numeric": ["tone"]}
    related = {"crm": job.related["crm"].model_dump(), "news": hop}
    assert undated(job_over(tmp_path, LOG, CHURN | {"related": related})) == {"news.tone", "news.(age)"}
    side = CHURN | {"events.sql": tmp_path / "join.sql", "events.tables": {"crm": tmp_path / "crm.parquet"}}
    side |= {"features": {"categorical": ["status"]}}
    assert undated(job_over(tmp_path, LOG, side)) == {"status"}
    assert not undated(job_over(tmp_path, LOG, side | {"events.fixed": ["status"]}))
    again = pd.concat([CRM, CRM[:2].assign(joined=START)]).rename(columns={"joined": "updated_at"})
    assert undated(job_with(tmp_path, again, since="updated_at", fixed=["region"])) == {"crm.status", "crm.(age)"}


@pytest.mark.drill
def test_a_fixed_column_that_changes_holds_the_day_once_its_changes_add_up(tmp_path):
    def changed(keys):
        return job_with(tmp_path, CRM.assign(region=CRM["region"].mask(CRM["user"] < keys, "z")), fixed=True)

    space = Workspace(tmp_path / "workspace")
    train(changed(0), space)
    promote(changed(0), space)
    assert score(changed(4), space, DAY).rows
    with pytest.raises(Held, match=r"'region' is listed as fixed, and has changed for 8 of 600 keys.* 'crm'"):
        score(changed(8), space, DAY + timedelta(1))
    score(changed(8), space, DAY + timedelta(1), release=True)
    assert score(changed(10), space, DAY + timedelta(2)).rows
    forget(changed(10), space, ["7"])
    assert len(Memory.load(space, "shop").tables["crm/whole"].marks) == USERS - 1
