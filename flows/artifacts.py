"""What a run shows in Prefect's UI: its progress, and a summary with a link to MLflow."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact

from fmpipe.registry.store import Registry
from fmpipe.reports import views
from fmpipe.results import Result
from fmpipe.runtime import progress

_SECONDS_BETWEEN_UPDATES = 3


def show_markdown(name: str, text: str, description: str | None = None) -> None:
    """Create an artifact. Its key is `name` in the characters that Prefect allows: small letters, digits and dashes."""
    create_markdown_artifact(text, key=re.sub("[^a-z0-9]", "-", name.lower()), description=description)


def summarise(registry: Registry, what: str, results: list[Result], run_id: str) -> None:
    warnings = [f"Warning: {warning}" for result in results for warning in views.warnings(result)]
    text = views.markdown([*(part for result in results for part in views.render(result)), *warnings])
    link = registry.link(run_id)
    where = f"[The run in MLflow]({link})" if link else f"MLflow run {run_id}"
    show_markdown(f"{registry.name}-{what}", f"{text}\n\n{where}", "Summary")


@contextmanager
def progress_shown() -> Iterator[None]:
    """Show one progress bar in Prefect's UI, which follows the current stage."""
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
