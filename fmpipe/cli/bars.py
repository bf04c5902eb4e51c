"""Progress bars, one per stage."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from fmpipe.runtime import progress


@contextmanager
def progress_bars(console: Console) -> Iterator[None]:
    """Show live bars on a terminal. Elsewhere, print the finished bars once, unless the command fails."""
    columns: list[str | ProgressColumn] = [
        SpinnerColumn(finished_text="✓"),
        "{task.description}",
        BarColumn(20),
        TimeElapsedColumn(),
    ]
    bars = Progress(*columns, TextColumn("{task.fields[note]}"), console=console, refresh_per_second=4)
    running: dict[str, TaskID] = {}

    def listen(stage: str, done: int, total: int, note: str) -> None:
        if stage not in running:
            running[stage] = bars.add_task(stage, note=note)
        bars.update(running.pop(stage) if done == total else running[stage], completed=done, total=total, note=note)

    with progress.listening(listen):
        if console.is_terminal:
            with bars:
                yield
        else:
            yield
            if bars.tasks:
                console.print(bars)
