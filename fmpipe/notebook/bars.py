"""A progress bar for a notebook or a terminal."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from html import escape
from typing import Any

from rich.console import Console

from fmpipe.cli.bars import progress_bars
from fmpipe.runtime import progress

_SECONDS_BETWEEN_UPDATES = 0.25


def progress_shown() -> AbstractContextManager[None]:
    if (ipython := sys.modules.get("IPython")) and ipython.get_ipython() and not sys.stderr.isatty():
        return _in_a_cell(ipython.display)
    return progress_bars(Console(stderr=True, markup=False)) if sys.stderr.isatty() else nullcontext()


@contextmanager
def _in_a_cell(display: Any) -> Iterator[None]:
    """Show one bar that follows the current stage. It is plain HTML, so it needs no widgets."""
    bar, last = display.DisplayHandle(), ("", 0.0)

    def html(stage: str, done: int, total: int, note: str) -> dict[str, str]:
        text = f"{stage} {note}".strip()
        return {"text/html": f'<progress value="{done}" max="{total}"></progress> {escape(text)}', "text/plain": text}

    def listen(stage: str, done: int, total: int, note: str) -> None:
        nonlocal last
        if stage != last[0] or time.monotonic() > last[1] + _SECONDS_BETWEEN_UPDATES:
            bar.update(html(stage, done, total, note), raw=True)
            last = (stage, time.monotonic())

    bar.display(html("Starting", 0, 1, ""), raw=True)
    with progress.listening(listen):
        yield
    bar.update(html("Done", 1, 1, ""), raw=True)
