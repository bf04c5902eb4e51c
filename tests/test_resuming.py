"""What one training leaves for the next: checkpoints and features."""

import numpy as np
import pytest

import fmpipe
from fmpipe.pipeline.train import train
from fmpipe.registry.tracking import Run
from fmpipe.training import optimiser
from fmpipe.training.loop import Stopped
from tests.logs import job_over, shop
from tests.random_arrays import random_arrays, trained


@pytest.mark.parametrize(("name", "large_table"), [("fm_lstm", 2**20), ("fnn", 2**20), ("deepfm", 10)])
@pytest.mark.parametrize("after", [1, 5])
def test_an_interrupted_training_ends_as_an_uninterrupted_one(tmp_path, monkeypatch, name, large_table, after):
    monkeypatch.setattr(optimiser, "LARGE_TABLE", large_table)
    arrays, rows, whole, seen, resumed = random_arrays(tmp_path / "arrays"), np.arange(50), [], [], []
    settings = {"epochs": 3, "batch_size": 32, "patience": 100, "plateau_factor": 0.5}

    def interrupt(point):
        seen.append(point)
        if len(seen) == after:
            raise Stopped

    def counted(self, rate):
        steps.append(self.steps)
        begin(self, rate)

    steps, begin = [], optimiser.Optimiser.begin
    monkeypatch.setattr(optimiser.Optimiser, "begin", counted)
    expected = trained(name, arrays, on_validation=whole.append, **settings).predict(arrays, rows)
    uninterrupted = steps.copy()
    steps.clear()
    with pytest.raises(Stopped):
        trained(name, arrays, on_validation=interrupt, folder=tmp_path, **settings)
    assert list(tmp_path.glob("*.pt"))
    model = trained(name, arrays, on_validation=resumed.append, folder=tmp_path, **settings)
    assert steps == uninterrupted  # the two runs together took each step once
    assert resumed == whole
    assert model.predict(arrays, rows).tolist() == expected.tolist()


@pytest.mark.drill
def test_a_job_goes_on_from_its_checkpoint_and_reuses_features_until_their_data_changes(space, tmp_path, monkeypatch):
    log, changes = shop(rows=800), {"name": "resumed", "features.summaries": False}
    job, cache = job_over(tmp_path, log, changes), space.cache("resumed")

    def built():
        (record,) = cache.glob("train/*/features.json")
        return record, record.stat().st_mtime_ns

    def fail(*_):
        raise fmpipe.UserError("interrupted")

    with monkeypatch.context() as patch:
        patch.setattr(Run, "log_validation", fail)
        with pytest.raises(fmpipe.UserError, match="interrupted"):
            train(job, space)
    first, resumed = built(), train(job, space)
    assert not list(cache.rglob("*.pt"))
    shuffled = train(job_over(tmp_path, log.sample(frac=1, random_state=0), changes), space)
    assert ["resumed" in " ".join(result.warnings) for result in (resumed, shuffled)] == [True, False]
    assert (shuffled.metrics, built()) == (resumed.metrics, first)
    log.loc[500, "price"] += 1
    train(job_over(tmp_path, log, changes), space)
    assert built()[0] != first[0]


CHANGES = {"loss": "tweedie", "negatives": 9, "warmup_steps": 3, "max_gradient_norm": 9, "start_at_base_rate": False}


@pytest.mark.drill_after(1)
@pytest.mark.parametrize("setting", CHANGES)
def test_a_checkpoint_is_not_resumed_under_another_setting(space, tmp_path, monkeypatch, setting):
    keys = {"name": "unresumed", "model.name": "lr", "features": {"categorical": ["item"], "summaries": False}}
    keys |= {"target": {"kind": "regression", "column": "price"}, "train.loss": "squared"}

    def fail(*_):
        raise fmpipe.UserError("interrupted")

    with monkeypatch.context() as patch:
        patch.setattr(Run, "log_validation", fail)
        with pytest.raises(fmpipe.UserError, match="interrupted"):
            train(job_over(tmp_path, shop(rows=400), keys), space)
    assert list(space.cache("unresumed").rglob("*.pt"))
    changed = job_over(tmp_path, None, keys | {f"train.{setting}": CHANGES[setting]})
    assert "resumed from" not in " ".join(train(changed, space).warnings)
