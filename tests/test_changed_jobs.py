"""A job file or a source that has changed since its champion was trained."""

from datetime import timedelta

import pandas as pd
import pytest
from sklearn.metrics import log_loss

from fmpipe.pipeline.daily import daily
from fmpipe.pipeline.monitor import monitor
from fmpipe.pipeline.promote import promote, rollback
from fmpipe.pipeline.run import run
from fmpipe.pipeline.score import score
from fmpipe.pipeline.status import status
from fmpipe.pipeline.train import train
from fmpipe.runtime.errors import UserError
from fmpipe.scoring.score_table import day_file
from tests.logs import FORECAST, TEST_FROM, job_over, shop

LOG = shop(users=150, rows=4_000, messy=False).assign(known=lambda log: log["at"])
QUICK = {"features.summaries": False, "model.name": "lr"}


def champion(job, space):
    train(job, space)
    return promote(job, space, forced_because="a test")


@pytest.mark.drill
def test_another_question_is_named_by_every_command_and_each_day_is_judged_by_its_own(space, tmp_path, hook):
    changes = FORECAST | QUICK | {"name": "question", "target.every": "1 day", "schedule.webhook": hook.url}
    old, new = (job_over(tmp_path, LOG, changes | {"target.horizon": days}) for days in ("2 days", "5 days"))
    first, second = TEST_FROM, TEST_FROM + timedelta(1)
    champion(old, space)
    assert status(old, space).warnings == score(old, space, first).warnings == []
    for result in (run(new, space, first, release=True).score, daily(new, space, first), status(new, space)):
        assert "champion, answers another question" in result.warnings[0]
        assert "target.horizon is '2 days' for it, and '5 days'" in result.warnings[0]

    hook.messages.clear()
    promote(new, space, forced_because="the new question")
    assert [(message["kind"], "5 days" in message["text"]) for message in hook.messages] == [("alert", True)]
    assert status(new, space).warnings == score(new, space, second).warnings == []
    measured = pd.read_parquet(monitor(new, space).path).query("measure == 'log_loss'").set_index("day")["value"]
    for day, horizon in [(first, 2), (second, 5)]:
        found = pd.read_parquet(day_file(space.scores("question"), day))
        within = LOG["at"].dt.date.between(day, day + timedelta(horizon), "left")
        assert measured[day] == pytest.approx(
            log_loss(found["user"].isin(LOG["user"][within & LOG["clicked"]]), found["score"])
        )
    assert "answers another question than version 2" in rollback(new, space).warnings[0]


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("sql", [None, "SELECT * REPLACE (price * 2 AS price) FROM source"])
def test_a_renamed_column_is_the_champions_need_and_rename_serves_it(space, tmp_path, sql):
    changes = QUICK | {"name": f"renamed-{bool(sql)}"}
    if sql:
        (tmp_path / "events.sql").write_text(sql)
    champion(job := job_over(tmp_path, LOG, changes | ({"events.sql": tmp_path / "events.sql"} if sql else {})), space)
    before = pd.read_parquet(file := day_file(score(job, space, TEST_FROM).path, TEST_FROM))
    renamed, changes = LOG.rename(columns={"price": "net"}), changes | {"features.numeric": ["net", "dwell"]}
    with pytest.raises(UserError, match=r"the champion, needs the column 'price'.*events\.rename"):
        score(job_over(tmp_path, renamed, changes), space, TEST_FROM)
    score(job_over(tmp_path, renamed, changes | {"events.rename": {"net": "price"}}), space, TEST_FROM)
    assert pd.read_parquet(file).equals(before)
