"""What a run shows in Prefect's UI: its progress, and a summary with links to MLflow."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact

from fmpipe.registry.store import REPORT, Registry
from fmpipe.reports import views
from fmpipe.reports.parts import Part, ReportPath, markdown
from fmpipe.results import (
    CompareResult,
    DailyResult,
    MonitorResult,
    PromoteResult,
    Result,
    RunResult,
    ScoreResult,
    TrainResult,
)
from fmpipe.runtime import progress

_SECONDS_BETWEEN_UPDATES = 3


def show_markdown(name: str, text: str, description: str | None = None) -> None:
    """Create an artifact. Its key is `name` in the characters that Prefect allows: small letters, digits and dashes."""
    create_markdown_artifact(text, key=re.sub("[^a-z0-9]", "-", name.lower()), description=description)


def summarise(registry: Registry, what: str, results: list[Result], failure: str = "") -> dict[str, str]:
    """Show the results on the run's page, below links to their reports and versions. Return those links."""
    links = {name: url for result in results for name, url in _links(registry, result).items() if url}
    parts: list[Part] = [failure] if failure else []
    parts += [part for result in results for part in views.render(result)]
    parts += [f"Warning: {warning}" for result in results for warning in views.warnings(result)]
    shown = (part for part in parts if not (links and isinstance(part, ReportPath)))
    text = markdown(shown)
    header = " · ".join(f"[{name}]({url})" for name, url in links.items())
    show_markdown(f"{registry.name}-{what}", f"{header}\n\n{text}".strip(), "Summary")
    return links


def _links(registry: Registry, result: Result) -> dict[str, str | None]:
    match result:
        case RunResult():
            return _links(registry, result.train) | _links(registry, result.score)
        case TrainResult():
            pages = {"Training report": REPORT, "Training run": ""}
            return {name: registry.run_page(result.run_id, artifact) for name, artifact in pages.items()}
        case CompareResult():
            return {"Comparison run": registry.run_page(result.run_id), **_version_link(registry, result.version)}
        case PromoteResult():
            return _version_link(registry, result.champion if result.promoted else result.challenger)
        case MonitorResult():
            return {"Monitoring report": registry.run_page(result.run_id, REPORT)}
        case DailyResult(monitor=MonitorResult() as monitored):
            return _links(registry, monitored) | _version_link(registry, result.version)
        case ScoreResult():
            return _version_link(registry, result.version)
    return {}


def _version_link(registry: Registry, version: int | None) -> dict[str, str | None]:
    return {f"Model version {version}": registry.version_page(version)} if version else {}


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
