"""A job's versions and aliases in the MLflow model registry. MLflow is imported only when it is needed."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.request import url2pathname

from fmpipe.inference.bundle_format import verify
from fmpipe.registry.embedded import DATABASE, back_up, is_embedded, prepare_embedded, read_aliases, read_artifact_uri
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.faults import explain_faults
from fmpipe.runtime.terms import command
from fmpipe.storage.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

CHAMPION, CHALLENGER = "champion", "challenger"
REFIT_OF = "refit_of"
REPORT = "report.html"
BUNDLE = "model/artifacts/bundle"
"""Where a run's artifacts hold the bundle."""


@dataclass(frozen=True)
class Registry:
    workspace: Workspace
    name: str

    @property
    def configured(self) -> str | None:
        return os.environ.get("MLFLOW_TRACKING_URI") or None

    @property
    def uri(self) -> str:
        return self.configured or self.workspace.sqlite(DATABASE)

    @property
    def registry_uri(self) -> str:
        return os.environ.get("MLFLOW_REGISTRY_URI") or self.uri

    @property
    def server(self) -> str | None:
        return _server(self.uri)

    @property
    def is_database(self) -> bool:
        """Whether runs go straight into a database, so that no server stores their artifacts."""
        return self.uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))

    @property
    def tracks_in_workspace(self) -> bool:
        return is_embedded(self.uri, self.workspace)

    @property
    def embedded(self) -> bool:
        """Whether both the runs and the versions are in the workspace's own store."""
        return self.tracks_in_workspace and is_embedded(self.registry_uri, self.workspace)

    @cached_property
    def client(self) -> "MlflowClient":
        from mlflow import MlflowClient

        if self.server and self.uri == self.registry_uri == self.workspace.served().get("mlflow"):
            user, _, password = self.workspace.password().partition(":")
            os.environ.update(MLFLOW_TRACKING_USERNAME=user, MLFLOW_TRACKING_PASSWORD=password)
        # Two processes that create one SQLite store at once leave it broken for good.
        with self.workspace.lock("mlflow"):
            if self.tracks_in_workspace:
                prepare_embedded(self.workspace)
            return MlflowClient(self.uri, self.registry_uri)

    def aliases(self) -> dict[str, int]:
        """Return the versions by alias, without creating a store that does not exist yet."""
        if self.embedded:
            return read_aliases(self.workspace, self.name)
        # This is every command's first request to the server.
        with explain_faults(), ignoring("RESOURCE_DOES_NOT_EXIST"):
            return {alias: int(n) for alias, n in self.client.get_registered_model(self.name).aliases.items()}
        return {}

    def exists(self, version: int) -> bool:
        """Whether the version was registered, and has not been deleted."""
        return bool(self._artifact_uri(version))

    def versions(self) -> "list[ModelVersion]":
        """Return all versions, oldest first."""
        found = all_pages(partial(self.client.search_model_versions, f"name = '{self.name}'", 1_000))
        return sorted(found, key=lambda each: int(each.version))

    def challenger(self) -> int:
        if (version := self.aliases().get(CHALLENGER)) is None:
            raise UserError(f"'{self.name}' has no challenger in {self._place}. Run {command('train')} first.")
        return version

    def resolve(self, version: int | None) -> int:
        """Return `version` if it exists or, without one, the champion."""
        aliases = self.aliases()
        if version is None and CHAMPION not in aliases:
            fix = command("promote") if CHALLENGER in aliases else f"{command('train')}, then {command('promote')}"
            raise UserError(
                f"'{self.name}' has no champion in {self._place}. Run {fix}. If it was deleted, {command('rollback')} "
                "goes back to the one before."
            )
        if version is None:
            return aliases[CHAMPION]
        if not self.exists(version):
            raise UserError(f"'{self.name}' has no version {version} in {self._place}. See `fmpipe status`.")
        return version

    def download(self, version: int, folder: Path) -> Path:
        """Copy the version's bundle under `folder`, verify it, and return its path."""
        source = self._artifact_uri(self.resolve(version)) or ""
        if own := self._own_folder(source):
            with suppress(FileNotFoundError):  # `verify` says what is missing
                shutil.copytree(own / BUNDLE, folder / "bundle")
        elif self.client.list_artifacts(self.run_of(version), BUNDLE):
            from mlflow.artifacts import download_artifacts

            folder.mkdir(parents=True, exist_ok=True)
            # Given a run id in place of the address, MLflow would hide why a download failed.
            download_artifacts(f"{source}/{BUNDLE}", dst_path=str(folder), tracking_uri=self.uri)
        verify(folder / "bundle", f"Version {version} of '{self.name}' in {self._place}")
        return folder / "bundle"

    def run_of(self, version: int) -> str:
        return str(self.client.get_model_version(self.name, str(version)).run_id)

    def run_page(self, run_id: str, artifact: str = "") -> str | None:
        """Return the address of a run's page or of one of its artifacts, if an MLflow UI is known."""
        if not (ui := self._ui(self.uri)):
            return None
        page = f"experiments/{self.client.get_run(run_id).info.experiment_id}/runs/{run_id}"
        # Without its workflow type, MLflow opens the view for generative AI.
        return f"{ui}/#/{page}{artifact and '/artifacts/'}{artifact}?workflowType=machine_learning"

    def version_page(self, version: int) -> str | None:
        ui = self._ui(self.registry_uri)
        return ui and f"{ui}/#/models/{self.name}/versions/{version}?workflowType=machine_learning"

    def log_text(self, run_id: str, text: str, path: str) -> None:
        """Store a text among a run's artifacts.

        MLflow's client remembers their folder by run id, which a copy of a workspace shares with its original. So the
        embedded store's files are written directly.
        """
        if folder := self._own_folder(self.client.get_run(run_id).info.artifact_uri):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, encoding="utf-8")
        else:
            self.client.log_text(run_id, text, path)

    def back_up(self) -> None:
        if self.tracks_in_workspace:
            back_up(self.workspace)

    def tags(self, version: int) -> dict[str, str]:
        return self.client.get_model_version(self.name, str(version)).tags

    def original_of(self, version: int) -> int:
        """Return the version that holds its validated model. Only a refit of 0.2.0 or earlier has that in another."""
        return int(self.tags(version).get(REFIT_OF, version))

    def distinct_challenger(self) -> int | None:
        """Return the challenger, unless the champion is that version or its refit."""
        challenger = self.aliases().get(CHALLENGER)
        return challenger if challenger and not self.is_champion(challenger) else None

    def is_champion(self, version: int) -> bool:
        """Whether the champion is this version or its refit."""
        champion = self.aliases().get(CHAMPION)
        return bool(champion and version in (champion, self.original_of(champion)))

    def point(self, alias: str, version: int) -> None:
        self.client.set_registered_model_alias(self.name, alias, str(version))

    def tag(self, version: int, key: str, value: str) -> None:
        self.client.set_model_version_tag(self.name, str(version), key, value)

    def _artifact_uri(self, version: int) -> str | None:
        if self.embedded:
            return read_artifact_uri(self.workspace, self.name, version)
        with ignoring("RESOURCE_DOES_NOT_EXIST"):
            return self.client.get_run(self.run_of(version)).info.artifact_uri
        return None

    def _own_folder(self, uri: str) -> Path | None:
        """Return the folder of a run's artifacts, if the workspace's store keeps them as local files."""
        local = self.tracks_in_workspace and uri.startswith("file://")
        return Path(url2pathname(uri.removeprefix("file://"))) if local else None

    def _ui(self, uri: str) -> str | None:
        found = os.environ.get("FMPIPE_MLFLOW_UI") or _server(uri) or self.workspace.served().get("mlflow")
        return found and re.sub(r"//[^/]*@", "//", found).rstrip("/")

    @property
    def _place(self) -> str:
        if self.embedded:
            return f"the workspace {self.workspace.root}"
        return f"the registry at MLFLOW_{'TRACKING' if self.registry_uri == self.uri else 'REGISTRY'}_URI"


@contextmanager
def ignoring(code: str) -> Iterator[None]:
    """Suppress MLflow's errors with this code."""
    from mlflow import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.error_code != code:
            raise


def all_pages(search: Callable[..., Any]) -> list[Any]:
    found = list(page := search())
    while page.token:
        found += (page := search(page_token=page.token))
    return found


def _server(uri: str) -> str | None:
    return uri if uri.startswith(("http://", "https://")) else None
