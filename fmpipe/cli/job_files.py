"""`check --no-data`: a job file in each of its environments, on a machine that has no data."""

import tomllib
from pathlib import Path

from fmpipe.cli.options import load
from fmpipe.cli.session import Session
from fmpipe.job.environments import ENV, without_variables
from fmpipe.job.reading import read_text
from fmpipe.models.catalog import notices
from fmpipe.pipeline.check import check_without_data
from fmpipe.results import JobFileResult
from fmpipe.runtime.errors import UserError


def check_job_files(session: Session, files: list[Path], overrides: list[str] | None, env: str | None) -> None:
    def check(file: Path) -> JobFileResult:
        check_without_data(job := load(file, overrides, env))
        names = [env] if env else list(tomllib.loads(read_text(file, "the job file")).get(ENV, {}))
        for name in names:
            try:
                check_without_data(load(file, overrides, name))
            except UserError as error:
                raise UserError(f"In [env.{name}]: {error}") from None
        return JobFileResult(name=job.name, environments=names, warnings=notices(job.model))

    with without_variables():
        session.show_each(files, check, lambda file: load(file, overrides, env).name)
