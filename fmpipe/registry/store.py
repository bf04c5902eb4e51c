"""A job's versions and aliases in the MLflow model registry. MLflow is imported only when it is needed."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.request import url2pathname

from fmpipe.inference.bundle_format import verify
from fmpipe.registry.embedded import DATABASE, is_embedded, open_embedded, read_aliases, read_artifact_uri
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.faults import explain_faults
from fmpipe.storage.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient

CHAMPION, CHALLENGER = "champion", "challenger"
REFIT_OF = "refit_of"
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
    def server(self) -> str | None:
        return self.uri if self.uri.startswith(("http://", "https://")) else None

    @property
    def embedded(self) -> bool:
        return is_embedded(self.uri, self.workspace)

    @cached_property
    def client(self) -> "MlflowClient":
        from mlflow import MlflowClient

        # Two processes that create one SQLite store at once leave it broken for good.
        with self.workspace.lock("mlflow"):
            return open_embedded(self.workspace) if self.embedded else MlflowClient(self.uri, self.uri)

    def aliases(self) -> dict[str, int]:
        """Return the versions by alias, without creating a store that does not exist yet."""
        if self.embedded:
            return read_aliases(self.workspace, self.name)
        from mlflow import MlflowException

        try:
            with explain_faults():  # this is every command's first request to the server
                found = self.client.get_registered_model(self.name).aliases
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return {}
        return {alias: int(version) for alias, version in found.items()}

    def challenger(self) -> int:
        if (version := self.aliases().get(CHALLENGER)) is None:
            raise UserError(f"'{self.name}' has no challenger in {self._place}. Run `fmpipe train` first.")
        return version

    def resolve(self, version: int | None) -> int:
        """Return `version` if it exists or, without one, the champion."""
        aliases = self.aliases()
        if version is None and CHAMPION not in aliases:
            fix = "`fmpipe promote`" if CHALLENGER in aliases else "`fmpipe train`, then `fmpipe promote`"
            raise UserError(f"'{self.name}' has no champion in {self._place}. Run {fix}.")
        if version is None:
            return aliases[CHAMPION]
        if not aliases or not self._artifact_uri(version):
            raise UserError(f"'{self.name}' has no version {version} in {self._place}. See `fmpipe status`.")
        return version

    def download(self, version: int, folder: Path) -> Path:
        """Copy the version's bundle under `folder`, verify it, and return its path."""
        source = self._artifact_uri(version) or ""
        if self.embedded and source.startswith("file://"):
            with suppress(FileNotFoundError):  # `verify` says what is missing
                shutil.copytree(Path(url2pathname(source.removeprefix("file://")), BUNDLE), folder / "bundle")
        elif self.client.list_artifacts(self.run_of(version), BUNDLE):
            from mlflow.artifacts import download_artifacts

            folder.mkdir(parents=True, exist_ok=True)
            # Given a run id in place of the address, MLflow would hide why a download failed.
            download_artifacts(f"{source}/{BUNDLE}", dst_path=str(folder), tracking_uri=self.uri)
        verify(folder / "bundle", f"Version {version} of '{self.name}' in {self._place}")
        return folder / "bundle"

    def run_of(self, version: int) -> str:
        return str(self.client.get_model_version(self.name, str(version)).run_id)

    def link(self, run_id: str) -> str | None:
        """Return the address of the run's page, if an MLflow UI is known."""
        if not (ui := os.environ.get("FMPIPE_MLFLOW_UI") or self.server or self.workspace.served().get("mlflow")):
            return None
        return f"{ui.rstrip('/')}/#/experiments/{self.client.get_run(run_id).info.experiment_id}/runs/{run_id}"

    def tags(self, version: int) -> dict[str, str]:
        return self.client.get_model_version(self.name, str(version)).tags

    def original_of(self, version: int) -> int:
        """Return the version that a refit was made from, or `version` itself if it is no refit."""
        return int(self.tags(version).get(REFIT_OF, version))

    def distinct_challenger(self) -> int | None:
        """Return the challenger, unless the champion is that version or its refit."""
        aliases = self.aliases()
        challenger, champion = aliases.get(CHALLENGER), aliases.get(CHAMPION)
        return None if champion and challenger in (champion, self.original_of(champion)) else challenger

    def point(self, alias: str, version: int) -> None:
        self.client.set_registered_model_alias(self.name, alias, str(version))

    def tag(self, version: int, key: str, value: str) -> None:
        self.client.set_model_version_tag(self.name, str(version), key, value)

    def _artifact_uri(self, version: int) -> str | None:
        if self.embedded:
            return read_artifact_uri(self.workspace, self.name, version)
        found = self.client.search_model_versions(f"name = '{self.name}' AND version_number = {version}")
        return self.client.get_run(str(found[0].run_id)).info.artifact_uri if found else None

    @property
    def _place(self) -> str:
        return "the registry at MLFLOW_TRACKING_URI" if self.configured else f"the workspace {self.workspace.root}"
