"""What a run shows in Prefect's UI: its progress, and a summary with a link to MLflow."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from uuid import UUID

from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact

from fmpipe.registry.store import Registry
from fmpipe.reports import views
from fmpipe.results import Result
from fmpipe.runtime import progress

_SECONDS_BETWEEN_UPDATES = 3


def artifact_key(job: str, what: str) -> str:
    """Prefect allows only small letters, digits and dashes."""
    return re.sub("[^a-z0-9]", "-", f"{job}-{what}".lower())


def markdown(parts: Iterable[views.Part]) -> str:
    def text(words: str) -> str:
        return re.sub(r"([\\`*\[\]<>|#&])", r"\\\1", words)

    def block(part: views.Part) -> str:
        if isinstance(part, str):
            return text(part)
        lines = [part.header, ["---"] * len(part.header), *part.rows]
        return "\n".join(f"| {' | '.join(map(text, line))} |" for line in lines)

    return "\n\n".join(map(block, parts))


def summarise(registry: Registry, what: str, results: list[Result], run_id: str) -> None:
    warnings = [f"Warning: {warning}" for result in results for warning in views.warnings(result)]
    text = markdown([*(part for result in results for part in views.render(result)), *warnings])
    link = registry.link(run_id)
    where = f"[The run in MLflow]({link})" if link else f"MLflow run {run_id}"
    create_markdown_artifact(f"{text}\n\n{where}", key=artifact_key(registry.name, what), description="Summary")


@contextmanager
def progress_shown() -> Iterator[None]:
    """One bar, for the stage that is under way."""
    bar, last = create_progress_artifact(0, description="Starting"), ("", 0.0)
    assert isinstance(bar, UUID)

    def listen(stage: str, done: int, total: int, note: str) -> None:
        nonlocal last
        if stage != last[0] or time.monotonic() > last[1] + _SECONDS_BETWEEN_UPDATES:
            update_progress_artifact(bar, 100 * done / total, description=f"{stage} {note}".strip())
            last = (stage, time.monotonic())

    with progress.listening(listen):
        yield
    update_progress_artifact(bar, 100, description="Done")
