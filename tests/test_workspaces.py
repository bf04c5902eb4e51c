"""A workspace that is copied, damaged or of a newer format, and runs that fail in it."""

import shutil
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from mlflow import MlflowClient

from fmpipe.pipeline.promote import promote, rollback
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.registry.store import BUNDLE, Registry
from fmpipe.runtime.errors import Damaged, UserError
from fmpipe.scoring.score_table import day_file
from fmpipe.storage.owner_locks import scratch_in
from tests.stages import assert_same
from tests.trained import WEEK, Trained, files, publishing_nothing


def test_a_diverging_loss_registers_nothing(operated):
    with publishing_nothing(operated.space), pytest.raises(UserError, match="diverged"):
        train(operated.job({"train.learning_rate": 1e30, "model.name": "fm"}), operated.space)


def test_a_damaged_model_does_not_score_and_does_not_become_the_champion(operated):
    job, space = operated.job(), operated.space
    weights = next(space.root.glob(f"artifacts/shop/{operated.registry.run_of(2)}/**/weights.safetensors"))
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x7f")
    for attempt in (
        lambda: score(job, space, WEEK[0], version=2),
        lambda: promote(job, space, forced_because="a test", version=2),
        lambda: rollback(job, space),
    ):
        with publishing_nothing(space), pytest.raises(Damaged, match=r"Version 2 .* weights\.safetensors is not as"):
            attempt()
    shutil.rmtree(space.root / "artifacts")
    with pytest.raises(Damaged, match=r"bundle\.json is missing"):
        score(job, space, WEEK[0])


def test_a_score_table_of_a_newer_format_is_not_written_to(operated):
    newest = day_file(operated.table, WEEK[-1])
    pq.write_table(pq.ParquetFile(newest).read().replace_schema_metadata({"fmpipe.format_version": "2"}), newest)
    with publishing_nothing(operated.space), pytest.raises(UserError, match="has format 2, newer than"):
        score(operated.job(), operated.space, WEEK[0])


def test_a_moved_workspace_needs_nothing_of_its_old_place(operated, tmp_path):
    before = pd.read_parquet(day_file(operated.table, WEEK[0]))
    operated.registry.download(2, tmp_path / "before")  # MLflow now remembers where it was
    moved = Trained(operated.folder.rename(tmp_path / "moved 100%"))
    score(moved.job(), moved.space, WEEK[0], version=2)
    trained = train(moved.job(), moved.space)
    assert not operated.folder.exists()
    assert_same(pd.read_parquet(day_file(moved.table, WEEK[0])), before)
    client = MlflowClient(moved.space.sqlite("mlflow.db"))
    for version in (1, trained.version):
        assert client.get_model_version_download_uri("shop", str(version)).startswith(moved.space.root.as_uri())


def test_the_embedded_store_is_read_as_mlflow_reads_it_also_after_a_deletion(operated, tmp_path):
    registry = operated.registry
    registry.point("champion", 1)
    registry.point("challenger", 2)
    registry.client.delete_model_version("shop", "2")
    assert registry.aliases() == registry.client.get_registered_model("shop").aliases == {"champion": 1}
    with pytest.raises(UserError, match="has no version 2"):
        registry.resolve(2)
    ours = registry.download(registry.resolve(1), tmp_path / "ours")
    theirs = Path(registry.client.download_artifacts(registry.run_of(1), BUNDLE))
    assert [files(ours)[ours / file.name] for file in files(theirs)] == list(files(theirs).values()) != []
    assert Registry(operated.space, "Shop").aliases() == {}


def test_scratch_that_is_in_use_or_not_fmpipes_is_not_pruned(tmp_path):
    (tmp_path / "fmpipe-notes").mkdir()
    (tmp_path / "fmpipe-notes.lock").touch()
    with scratch_in(tmp_path) as first, scratch_in(tmp_path):
        assert first.is_dir()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fmpipe-notes", "fmpipe-notes.lock"]
