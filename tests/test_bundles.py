"""A model stored by the first release, which every later one must score as it did."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from fmpipe.evaluation.drift_baseline import DriftBaseline
from fmpipe.registry.frames import FrameScorer
from fmpipe.runtime.errors import Damaged, UserError
from tests.logs import DAY
from tests.stages import assert_same

STORED = Path(__file__).parent / "data" / "format-1"
"""Never make these files again. A new format gets a folder beside them."""


@pytest.fixture
def bundle(tmp_path):
    return shutil.copytree(STORED / "bundle", tmp_path / "bundle")


def test_a_stored_model_gives_its_stored_scores():
    found = FrameScorer(str(STORED / "bundle"))(pd.read_parquet(STORED / "events.parquet"), {"date": DAY})
    assert_same(found, pd.read_parquet(STORED / "scores.parquet"))
    assert set(DriftBaseline.load(STORED / "bundle").importance) >= {"item", "price"}


def test_a_newer_format_is_refused(bundle):
    (bundle / "bundle.json").write_text('{"format_version": 5}')
    with pytest.raises(UserError, match="has format 5, and this fmpipe reads up to 4"):
        FrameScorer(str(bundle))


@pytest.mark.parametrize("name", ["bundle.json", "weights.safetensors", "profile.json"])
@pytest.mark.parametrize("damage", ["cut off", "one bit", "missing"])
def test_damage_to_any_file_is_refused(bundle, name, damage):
    content = bytearray((bundle / name).read_bytes())
    content[-20] ^= 1
    (bundle / name).write_bytes(content[:100] if damage == "cut off" else content)
    if damage == "missing":
        (bundle / name).unlink()
    with pytest.raises(Damaged, match=f"is damaged: {name} is"):
        FrameScorer(str(bundle))
