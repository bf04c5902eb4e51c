import json
import runpy
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

import fmpipe
from fmpipe.pipeline.run import run


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = shutil.copytree(Path(__file__).parents[1] / "examples", tmp_path_factory.mktemp("copy") / "examples")
    runpy.run_path(str(folder / "make_data.py"), run_name="__main__")
    return folder


@pytest.mark.drill
@pytest.mark.parametrize(
    ("name", "columns", "decisive"),
    [
        ("churn", ["customer", "score", "reasons"], "plans.plan"),
        ("several_tables", ["customer", "reviewed_at", "score"], "tickets.subject"),
        ("click", ["impression", "customer", "shown_at", "score"], "topic"),
        ("top_k", ["customer", "offer", "rank", "score"], "topic"),
        ("messages", ["message", "customer", "sent_at", "score"], "body"),
    ],
)
def test_an_example_learns_and_writes_its_table(examples, space, name, columns, decisive):
    small = {"train.ensemble": 1, "train.epochs": 1, "model.window": 4, "model.trees": 30}
    result = run(fmpipe.load_job(examples / f"{name}.toml", small), space)
    assert result.train.metrics.test["auc"] > 0.7
    assert result.train.warnings == []
    assert next(iter(result.train.importance)) == decisive
    assert list(pd.read_parquet(result.score.path)) == [*columns, "model_version", "score_date"]


@pytest.mark.drill
def test_the_recipes_own_feature_lowers_the_loss_of_the_typed_readings(examples, space):
    plain, own = (run(fmpipe.load_job(examples / f"{name}.toml"), space) for name in ("readings", "own_feature"))
    assert "where sensor = vibration" in plain.train.inputs[0].name
    assert own.train.metrics.test["log_loss"] < 0.95 * plain.train.metrics.test["log_loss"]


@pytest.mark.drill
def test_the_ranking_example_beats_its_rules(examples, space):
    result = run(fmpipe.load_job(examples / "recommend.toml", {"train.ensemble": 1, "train.epochs": 3}), space)
    assert result.train.metrics.test["ndcg"] > max(rule.test["ndcg"] for rule in result.train.rules.values())
    assert list(pd.read_parquet(result.score.path))[:4] == ["customer", "product", "rank", "score"]


@pytest.mark.drill
def test_the_bars_recipe_learns_a_plain_table(examples, space):
    small = {"train.batch_size": 512, "train.embedding_l2": 1e-3, "model.deep_sizes": [64, 64]}
    result = run(fmpipe.load_job(examples / "bars.toml", small), space)
    assert result.train.metrics.test["auc"] > 0.7
    assert list(pd.read_parquet(result.score.path)) == ["row_number", "score", "model_version"]


@pytest.mark.drill
@pytest.mark.charts
@pytest.mark.filterwarnings("error:.*too good to judge")
def test_the_notebook_goes_from_a_frame_to_a_backtest_and_a_registered_model(examples, workspace, monkeypatch):
    monkeypatch.syspath_prepend(examples)
    monkeypatch.setenv("FMPIPE_WORKSPACE", str(workspace))
    monkeypatch.setenv("IPYTHONDIR", str(examples / "ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    cells = json.loads((examples / "churn.ipynb").read_text())["cells"]
    try:
        with capture_output() as shown:
            runs = [shell.run_cell("".join(cell["source"])) for cell in cells if cell["cell_type"] == "code"]
        for each in runs:
            each.raise_error()
        names = shell.user_ns
    finally:
        InteractiveShell.clear_instance()
    html = " ".join(output.data.get("text/html", "") for output in shown.outputs)
    html += " ".join(each.result._repr_html_() for each in runs if each.result is not None)
    for text in ("<progress", "on_the_free_plan", "median threshold", "&lt;svg", "<th>valid</th>"):
        assert text in html
    assert (names["version"], [fold.metrics["auc"] > 0.7 for fold in names["backtest"].folds]) == (1, [True, True])
    assert "plans.plan is free; typical is paid" in set(names["scores"]["why"])
