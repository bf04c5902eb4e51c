"""A workspace with three versions and a week of scores, made once and copied for each test that changes it."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from fmpipe.pipeline.promote import promote
from fmpipe.pipeline.score import score
from fmpipe.pipeline.train import train
from fmpipe.registry.store import Registry
from fmpipe.storage.workspace import Workspace
from tests.logs import TEST_FROM, job_over, shop

LOG = shop(users=100, rows=5_000, messy=False)
WEEK = [TEST_FROM + timedelta(n) for n in range(7)]
NEXT = WEEK[-1] + timedelta(1)
QUICK = {
    "features.summaries": False,
    "model.name": "lr",
    "promotion": {"margin": -0.9, "confidence": 0, "refit": False},
}


@dataclass(frozen=True)
class Trained:
    folder: Path

    @property
    def space(self):
        return Workspace(self.folder / "workspace")

    @property
    def registry(self):
        return Registry(self.space, "shop")

    @property
    def table(self):
        return self.space.scores("shop")

    def job(self, changes=None, log=None):
        return job_over(self.folder, log, QUICK | (changes or {}))


_MADE = []


def copy_of_trained(tmp_path_factory):
    """Versions 1, 2 and 3 were champions in turn, and 2 scored `WEEK`."""
    if not _MADE:
        made = Trained(tmp_path_factory.mktemp("trained"))
        for _ in range(3):
            train(made.job(log=LOG), made.space)
            promote(made.job(), made.space, forced_because="a test")
        score(made.job(), made.space, WEEK[0], WEEK[-1], version=2)
        _MADE.append(made.folder)
    return Trained(shutil.copytree(_MADE[0], tmp_path_factory.mktemp("copy") / "site"))


def files(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@contextmanager
def publishing_nothing(space):
    def published():
        registry = Registry(space, "shop")
        return registry.aliases(), len(registry.client.search_model_versions()), files(space.scores("shop"))

    before = published()
    yield
    assert published() == before
