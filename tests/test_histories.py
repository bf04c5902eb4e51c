"""The SQL that decides what a query sees, against the same rules written as loops."""

import numpy as np
import pandas as pd
import pytest

from fmpipe.runtime.errors import UserError
from tests import stages
from tests.logs import job_over, shop
from tests.stages import prepare


def visible(log, cutoff):
    known = log[log["known"] < cutoff].sort_values("known").drop_duplicates("id", keep="last")
    return known.sort_values(["known", "at", "id"])


@pytest.fixture(scope="module", params=["day", "event"])
def prepared(request, tmp_path_factory):
    return prepare(job_over(tmp_path_factory.mktemp("log"), shop(), {"target.as_of": request.param}))


def some_queries(prepared):
    rows = prepared.table("SELECT query, id::INT AS id, cutoff::TIMESTAMP AS cutoff FROM queries ORDER BY query")
    return rows.merge(shop().drop_duplicates("id"), on="id").sample(60, random_state=0).itertuples()


@pytest.mark.drill_after(1)
def test_a_query_sees_the_last_versions_known_strictly_before_it(prepared):
    log, arrays = shop(), prepared.arrays
    history_events = prepared.table(
        "SELECT id::INT AS id, h.label FROM history_events h JOIN revisions USING (revision) ORDER BY event_number"
    )
    for query in some_queries(prepared):
        expected = visible(log, query.cutoff).query(f"user == {query.user}").tail(6)
        seen = history_events[arrays.start(query.query) : arrays.end[query.query]].tail(6)
        assert seen["id"].tolist() == expected["id"].tolist()
        assert (seen["label"] == "true").tolist() == expected["clicked"].tolist()


def test_summaries_count_and_average_the_visible_events_of_their_span(prepared):
    log, encoding = shop(), prepared.encoding
    assert {tuple(summary.by) for summary in encoding.summaries} == {
        ("entity",),
        ("entity", "field_0"),
        (),
        ("field_0",),
    }
    for query in some_queries(prepared):
        known = visible(log, query.cutoff)
        for summary, place in zip(encoding.summaries, encoding.summary_places, strict=True):
            like = known[known["known"] >= query.cutoff - pd.Timedelta(seconds=summary.seconds)]
            for name in ({"entity": "user", "field_0": "item"}[column] for column in summary.by):
                like = like[like[name] == getattr(query, name)]
            covered = np.clip((query.cutoff.value / 1e9 - summary.since / 1e6) / summary.seconds, 0.02, 1)
            signal, pull = summary.signals[0], 10 if summary.across_entities else 1
            hits = (like["clicked"] == (signal.equals == "true")).sum()
            rate = (hits + pull * signal.prior) / (len(like) + pull)
            raw = np.array([np.log1p(len(like) / covered), np.log((rate + 0.001) / (1.001 - rate))])
            expected = (raw - summary.centres[:2]) / summary.scales[:2]
            assert prepared.arrays.summary[query.query, place][:2] == pytest.approx(expected, abs=1e-3)


def test_a_query_never_has_its_own_outcomes_or_label(prepared):
    fields = zip(prepared.encoding.fields, prepared.encoding.places, strict=True)
    hidden = {field.name for field, place in fields if not prepared.arrays.query_index[:, place].any()}
    assert hidden == {"dwell", "clicked"}


def test_a_label_counts_only_if_it_was_known_before_the_next_split(prepared):
    final = shop().dropna(subset="known").sort_values("known").drop_duplicates("id", keep="last")
    valid, test = pd.Timestamp("2024-04-01"), pd.Timestamp("2024-04-10")
    assert prepared.dataset.rows.model_dump() == {
        "train": (final["known"] < valid).sum(),
        "valid": ((final["at"] >= valid) & (final["known"] < test)).sum(),
        "test": (final["at"] >= test).sum(),
    }


@pytest.mark.parametrize(("split", "days"), [({}, (5, 5)), ({"valid_days": 7, "test_days": 3}, (7, 3))])
def test_relative_splits_count_back_from_the_newest_label(tmp_path, split, days):
    found = prepare(job_over(tmp_path, shop(), {"split": split, "features.summaries": False})).dataset.spec.split
    end = pd.Timestamp("2024-04-20", tz="UTC")
    assert (found.valid_from, found.test_from) == (end - pd.Timedelta(days=sum(days)), end - pd.Timedelta(days=days[1]))


def test_days_begin_in_the_jobs_time_zone_through_a_clock_change(tmp_path):
    log = shop(messy=False)
    log[["at", "known"]] = log[["at", "known"]].apply(lambda times: times.dt.tz_localize("UTC"))
    job = job_over(tmp_path, log, {"events.timezone": "America/New_York", "features.summaries": False})
    found = prepare(job).table("SELECT id::INT AS id, cutoff FROM queries").merge(log, on="id")
    assert (found["cutoff"] == found["at"].dt.tz_convert("America/New_York").dt.normalize()).all()


def test_summary_spans_follow_the_pace_of_the_log(tmp_path):
    log = shop(messy=False)
    start = log["at"].min()
    quick = log.assign(**{name: start + (log[name] - start) / 600 for name in ("at", "known")})
    slow = log.assign(**{name: start + (log[name] - start) * 10 for name in ("at", "known")})
    jobs = (job_over(tmp_path, rows, {"split": {}, "target.as_of": "event"}) for rows in (quick, slow))
    minutes, months = ({summary.seconds for summary in prepare(job).encoding.summaries} for job in jobs)
    assert max(minutes) <= 3 * 3_600 < min(months)
    assert (min(minutes), max(months)) == (300, 365 * 86_400)


def load(tmp_path, log):
    return stages.load(job_over(tmp_path, log)).log


def test_rows_without_entity_or_time_are_counted_and_set_aside(tmp_path):
    log = shop(messy=False)
    found = load(tmp_path, log.assign(user=log["user"].mask(log["id"] < 3), at=log["at"].mask(log["id"] == 9)))
    assert found.events == len(log) - 4
    assert [warning.split(": ")[1] for warning in found.warnings] == ["3.", "1."]


def test_rows_that_conflict_or_are_known_too_early_are_refused(tmp_path):
    log = shop(messy=False)
    with pytest.raises(UserError, match=r"1 of the values of 'id', such as '0'"):
        load(tmp_path / "a", pd.concat([log, log.head(1).assign(price=-1.0)]))
    with pytest.raises(UserError, match="'known' is before 'at' in 2,000"):
        load(tmp_path / "b", log.assign(known=log["at"] - pd.Timedelta(hours=1)))
