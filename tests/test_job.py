from datetime import UTC, datetime
from pathlib import Path

import pytest

import fmpipe
from fmpipe.job.days import due_day
from fmpipe.job.reading import parse_override
from fmpipe.models.catalog import notices, settings_for

TEXT = """
name = "shop"
events = { path = "log.csv", entity = "user", time = "at" }
features = { categorical = ["item"] }
target = { kind = "binary", column = "clicked" }
"""
FORECAST = {"kind": "binary", "aggregate": "count(*) > 0", "horizon": "30d"}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "job.toml").write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    return tmp_path / "job.toml"


def test_paths_are_relative_to_the_file_and_overrides_to_the_current_folder(path):
    assert fmpipe.load_job(path).events.path == path.with_name("log.csv")
    assert fmpipe.load_job(path, {"events.path": "x.csv"}).events.path == Path.cwd() / "x.csv"


@pytest.mark.parametrize(("text", "value"), [("a.b=3", 3), ("a.b=[1, 2]", [1, 2]), ("a.b=30 days", "30 days")])
def test_an_override_is_toml_or_bare_text(text, value):
    assert parse_override(text) == ("a.b", value)


def test_a_models_own_table_wins_and_another_models_key_gets_a_notice(path):
    keys = {"model.embedding_size": 4, "model.fm_lstm.embedding_size": 8, "model.transformer_num_layers": 3}
    lstm, llama = (fmpipe.load_job(path, keys | {"model.name": name}).model for name in ("fm_lstm", "fm_llama"))
    assert (settings_for(lstm).embedding_size, settings_for(llama).embedding_size) == (8, 4)
    assert (len(notices(lstm)), notices(llama)) == (1, [])


@pytest.mark.parametrize(("horizon", "grid"), [("30d", "7 days"), ("36 Hours", "2 days"), ("1 month", "7 days")])
def test_the_default_grid_is_the_horizon_up_to_a_week(path, horizon, grid):
    assert fmpipe.load_job(path, {"target": FORECAST | {"horizon": horizon}}).target.grid == grid


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.epoch": 3}, "unknown key 'train.epoch'. Did you mean 'epochs'"),
        ({"trian.epochs": 3}, "Did you mean 'train'"),
        ({"model.embeding_size": 3}, "Did you mean 'embedding_size'"),
        ({"model.name": "fm_lsmt"}, "Did you mean 'fm_lstm'"),
        ({"model.attention_num_heads": 5}, "multiple of attention_num_heads"),
        ({"candidates": {"path": "a", "id": "b", "topk": 1}}, "Did you mean 'top_k'"),
        ({"name": "../up"}, "letters, digits"),
        ({"events.timezone": "Mars"}, "not a time zone"),
        ({"events.time": None}, "need time"),
        ({"events.tables": {"a": "b.csv"}}, "only read by sql"),
        ({"features.outcomes": ["x"]}, "must also be listed"),
        ({"features.numeric": ["Item"]}, "listed twice"),
        ({"split.valid_from": "2024-01-01"}, "give both"),
        ({"split": {"valid_from": 20240101, "test_from": 20240201}}, "as a date"),
        ({"split.test_share": 0.2}, "would leak"),
        ({"target.horizon": "3 days"}, "horizon goes with aggregate"),
        ({"target.aggregate": "count(*)"}, "either column"),
        ({"target": FORECAST | {"horizon": 30}}, "such as '30 days'"),
        ({"target": FORECAST | {"every": "5 hours"}}, "whole days"),
        ({"target": FORECAST, "split.column": "part"}, "split by time"),
        ({"target": FORECAST, "candidates": {"path": "a", "id": "b"}}, "needs events.entity and target.column"),
    ],
)
def test_a_mistake_is_named_with_its_fix(path, overrides, message):
    with pytest.raises(fmpipe.UserError, match=message):
        fmpipe.load_job(path, overrides)


def test_a_wrong_override_is_named_and_a_wrong_file_is_blamed_whatever_the_overrides(path):
    for key, value in {"train.epoch": 1, "model.name": "fm_lsmt"}.items():
        with pytest.raises(fmpipe.UserError, match=f"^--set {key}: "):
            fmpipe.load_job(path, {"train.seed": 3, key: value})
    path.write_text(f"{path.read_text()}\n[nmae]")
    with pytest.raises(fmpipe.UserError, match=f"^{path}: unknown key 'nmae'"):
        fmpipe.load_job(path, {"train.seed": 3})


@pytest.mark.parametrize(
    ("example", "keys", "day"),
    [("click", {}, 1), ("click", {"schedule.day": "today"}, 2), ("churn", {}, 2), ("top_k", {}, 2)],
)
def test_a_schedule_scores_a_day_whose_queries_exist(example, keys, day):
    job = fmpipe.load_job(Path(__file__).parents[1] / f"examples/{example}.toml", keys)
    assert due_day(job, datetime(2025, 5, 2, 3, tzinfo=UTC)).day == day
