"""A program that uses every public name as the first release documented it. Add to it, and change nothing in it."""

import datetime
import inspect
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

import fmpipe
from fmpipe.job import (
    Candidates,
    Events,
    Features,
    Job,
    Model,
    Monitor,
    Output,
    Promotion,
    Resources,
    Schedule,
    Split,
    Target,
    Train,
)
from fmpipe.models import FMLlamaModel, FMLSTMAttentionModel
from tests.logs import ITEMS, shop

SIGNATURES = {
    "load_job": "path overrides",
    "train": "job * as_of workspace",
    "promote": "job * force reason approve as_of workspace",
    "score": "job date until * version as_of workspace",
    "run": "job date until * as_of workspace",
}
RESULT_FIELDS = {
    "train": "version model run_id rows metrics baseline importance epochs seconds report warnings",
    "promote": "promoted champion challenger reason rows metrics evidence",
    "score": "rows dates version path warnings",
}
JOB_FILE = """
name = "public-file"
events = { path = "log.parquet", entity = "user", time = "at", id = "id", known_at = "known" }
features = { categorical = ["item"], numeric = ["price"], summaries = false }
target = { kind = "binary", column = "clicked" }
model = { name = "lr" }
train = { epochs = 2, learning_rate = 0.05 }
"""


@pytest.fixture
def folder(tmp_path):
    shop(messy=False).to_parquet(tmp_path / "log.parquet")
    ITEMS.to_parquet(tmp_path / "items.parquet")
    (tmp_path / "job.toml").write_text(JOB_FILE)
    return tmp_path


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_function_keeps_its_arguments(name):
    positional, _, keywords = (part.split() for part in SIGNATURES[name].partition("*"))
    parameters = inspect.signature(getattr(fmpipe, name)).parameters
    assert list(parameters)[: len(positional)] == positional
    assert set(keywords) <= set(parameters)
    assert {*SIGNATURES, "Job", "UserError"} <= set(fmpipe.__all__)


@pytest.mark.drill
def test_a_job_file_is_trained_promoted_and_scored_step_by_step(folder, workspace):
    job = fmpipe.load_job(str(folder / "job.toml"), overrides={"train.ensemble": 1})
    assert (isinstance(job, fmpipe.Job), job.train.ensemble, job.events.path) == (True, 1, folder / "log.parquet")
    with pytest.raises(fmpipe.UserError, match="no champion") as raised:
        fmpipe.score(job, workspace=workspace)
    assert isinstance(raised.value, ValueError)

    trained = fmpipe.train(job, as_of="2024-04-18", workspace=str(workspace))
    assert (trained.version, trained.model, trained.report.is_file()) == (1, "lr", True)
    assert trained.metrics.test["log_loss"] < trained.baseline.test["log_loss"]
    assert min(trained.rows.train, trained.rows.valid, trained.rows.test) > 0
    assert 0 < trained.seconds.features + trained.seconds.fit <= trained.seconds.total

    promoted = fmpipe.promote(folder / "job.toml", force=True, reason="the first", approve=False, workspace=workspace)
    assert (promoted.promoted, promoted.champion, promoted.challenger) == (True, 1, 1)

    first, last = datetime.date(2024, 4, 15), datetime.datetime(2024, 4, 16, 12)
    scored = fmpipe.score(job, date=first, until=last, version=1, as_of="2024-04-18", workspace=workspace)
    assert (scored.dates, scored.version, isinstance(scored.path, Path)) == ([first, last.date()], 1, True)
    assert len(pd.read_parquet(scored.path)) == scored.rows > 0


@pytest.mark.drill
def test_a_job_built_from_its_sections_runs(folder, workspace):
    job = Job(
        name="public-classes",
        events=Events(path=folder / "log.parquet", entity=["user"], time="at", id="id", known_at="known"),
        features=Features(categorical=["item"], numeric=["price"], summaries=False),
        target=Target(kind="binary", column="clicked"),
        split=Split(valid_from="2024-04-01", test_from="2024-04-10"),
        model=Model(name="fm", window=4, embedding_size=4),
        train=Train(epochs=2, ensemble=1, learning_rate=0.05),
        candidates=Candidates(path=folder / "items.parquet", id="item", top_k=2),
        output=Output(path=folder / "out", reasons=1),
        schedule=Schedule(retries=0),
        promotion=Promotion(min_rows=10),
        monitor=Monitor(tolerance=2),
        resources=Resources(memory_limit="1GB"),
    )
    result = fmpipe.run(job, "2024-04-15", workspace=workspace)
    for part, names in RESULT_FIELDS.items():
        assert set(names.split()) <= set(getattr(result, part).model_dump())
    assert (result.promote.promoted, result.score.path) == (True, folder / "out" / "public-classes")
    columns = ["user", "item", "rank", "score", "reasons", "model_version", "score_date"]
    assert list(pd.read_parquet(result.score.path)) == columns


@pytest.mark.parametrize("model_class", [FMLSTMAttentionModel, FMLlamaModel])
@pytest.mark.parametrize("classify", [True, False])
def test_the_reference_models_keep_their_constructor_and_methods(model_class, classify):
    model = model_class(
        problem_type=classify, feature_size=9, field_size=3, seq_size=4, config=SimpleNamespace(class_size=2)
    )
    index, value, label = (
        torch.randint(9, (6, 4, 3)),
        torch.rand(6, 4, 3),
        torch.arange(6) % 2 * (1 if classify else 1.0),
    )
    predicted = model.eval().predict(feat_index=index, feat_value=value)
    assert predicted.shape == ((6, 2) if classify else (6,))
    assert model(index, value, label) == model.loss(pred=predicted, label=label)
    assert model.predict_and_evaluate(index, value, label) == model.evaluate(predicted, label)
