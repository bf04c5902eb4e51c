"""What every sampler and target must hold. The inputs of a model are compared, which is stricter than its scores."""

from datetime import timedelta

import pandas as pd
import pytest

from fmpipe.events.store import EventStore
from fmpipe.job.data_spec import DataSpec
from fmpipe.queries.sampler import Sampler
from fmpipe.storage.workspace import Workspace
from fmpipe.targets.target import Target
from fmpipe.tasks import SAMPLERS, TARGETS, task_of
from tests.jobs import KINDS, KNOWN_AT, Case, day_inputs, differing, implementations, with_other_values
from tests.logs import DAY
from tests.stages import session_for

MIDNIGHT = pd.Timestamp(DAY)


@pytest.fixture(scope="module", params=KINDS)
def case(request, tmp_path_factory):
    return Case(request.param, tmp_path_factory.mktemp("case"))


def test_every_sampler_and_target_is_listed_and_has_a_job_here(tmp_path):
    specs = [DataSpec.of(Case(name, tmp_path).job()) for name in KINDS]
    tasks = [task_of(each) for spec in specs for each in (spec, spec.for_scoring())]
    assert set(implementations(Sampler)) == set(SAMPLERS) == {type(task.sampler) for task in tasks}
    assert set(implementations(Target)) == set(TARGETS) == {type(task.target) for task in tasks}


def cutoff_and_own_rows(case):
    """A cutoff of the day, and the rows of the log that are its queries."""
    log, task = case.tables["log"], case.dataset.task
    today = log["at"].dt.date == DAY
    if task.spec.target.as_of == "event":
        moment = log["at"][today].mode()[0]
        return moment, log["at"] == moment
    return MIDNIGHT, today & task_of(task.spec.for_scoring()).sampler.is_event


def test_nothing_that_became_known_at_or_after_a_cutoff_reaches_its_query(case):
    moment, own = cutoff_and_own_rows(case)
    changed = {}
    for name, rows in ((name, rows) for name, rows in case.tables.items() if name in KNOWN_AT):
        unknown = ~(KNOWN_AT[name](rows) < moment)
        if name == "log":  # a query keeps its own fields, and not its outcomes
            rows, unknown = with_other_values(name, rows, unknown & own, ["clicked", "dwell"]), unknown & ~own
        deleted = unknown & (rows.index % 3 == 0) & (name != "labels")
        changed[name] = with_other_values(name, rows, unknown)[~deleted]
    asked = [key for key in case.expected if case.dataset.spec.target.as_of != "event" or key[2] == moment]
    found = case.inputs(changed)
    assert not differing({key: case.expected[key] for key in asked}, {key: found[key] for key in asked})


@pytest.mark.drill_after(3)
def test_what_was_known_before_the_cutoff_does_reach_it(case):
    names = [name for name in case.tables if name in KNOWN_AT]
    if case.name == "dated table":  # whose rows have no history
        names.remove("log")
    if case.name == "labels of active entities":  # which scoring does not read
        names.remove("labels")
    rows = case.tables[name := names[-1]]
    lately = KNOWN_AT[name](rows).between(MIDNIGHT - timedelta(9), MIDNIGHT, "left") & (
        rows.get("at", MIDNIGHT - timedelta(1)) < MIDNIGHT
    )
    assert differing(case.inputs({name: with_other_values(name, rows, lately)}), case.expected)


@pytest.mark.drill_after(3)
def test_the_order_of_rows_and_the_other_days_of_a_run_change_nothing(case):
    shuffled = {name: rows.sample(frac=1, random_state=0) for name, rows in case.tables.items()}
    within = None if case.name == "candidates" else (DAY - timedelta(4), DAY + timedelta(1))
    assert not differing(case.inputs(shuffled, within=within, every_row=True), case.expected)


@pytest.mark.drill_after(3)
def test_a_replay_at_midnight_equals_the_backfill_unless_queries_see_their_own_day(case):
    replayed = case.inputs(as_of=DAY)
    assert bool(differing(replayed, case.expected)) == (case.dataset.spec.target.as_of == "event")


@pytest.mark.drill_after(3)
def test_a_morning_that_starts_from_yesterdays_cache_equals_a_whole_read(case, tmp_path):
    log, folder, space = case.tables["log"], tmp_path / "log", Workspace(tmp_path / "workspace")
    arrived = log["known"].fillna(log["at"]).clip(MIDNIGHT - timedelta(3), MIDNIGHT).dt.date
    job = case.job(keys={"events.path": folder})
    folder.mkdir()
    for day, rows in log.groupby(arrived):
        if day == DAY:  # yesterday's morning, before a file is written again and today's comes
            with EventStore.of_morning(job, space) as store:
                session_for(job, store).notes(
                    task_of(case.bundle.manifest.spec.reading(job).for_scoring()), "use", None
                )
            log[arrived == DAY - timedelta(1)].to_parquet(folder / f"{DAY - timedelta(1)}.parquet")
        rows[: -5 if day == DAY - timedelta(1) else None].to_parquet(folder / f"{day}.parquet")
    with EventStore.of_morning(job, space) as store:
        found = day_inputs(case.bundle, job, store=store)[0]
    cache = next(iter(store.caches.values()))
    assert cache.parts_read < cache.parts
    assert not differing(found, case.expected)
